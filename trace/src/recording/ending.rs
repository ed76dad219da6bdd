//! How a process has ended.

use super::{ENDED, LOST, Process};
use crate::files;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::{fs, io};

/// The process writes it when it exits. Otherwise `run` does, with as much as it knows.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub status: Option<u8>,
    pub signal: Option<i32>,
    pub unix_ns: u64,
    /// Neither is known, but the program around it has succeeded.
    pub unmissed: bool,
}

impl Ending {
    pub fn now(status: Option<u8>, signal: Option<i32>) -> Ending {
        Ending { status, signal, unix_ns: crate::run::unix_ns(), unmissed: false }
    }

    /// It fails if the process's folder has one.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        files::create(&folder.join(ENDED), &serde_json::to_vec(self)?).map(drop)
    }
}

impl Process {
    pub fn ending(&self) -> Option<Ending> {
        serde_json::from_slice(&files::read(&self.folder.join(ENDED), super::MOST_SMALL).ok()?).ok()
    }

    pub fn is_local(&self) -> bool {
        crate::run::host_name() == self.manifest.process.host
    }

    /// On this host. Its pid alone could be another's by now, but no other has its files mapped.
    pub fn is_running(&self) -> bool {
        let maps = fs::read(format!("/proc/{}/maps", self.manifest.process.pid)).unwrap_or_default();
        let file = self.folder.join(LOST).canonicalize();
        file.is_ok_and(|file| memchr::memmem::find(&maps, file.as_os_str().as_encoded_bytes()).is_some())
    }
}
