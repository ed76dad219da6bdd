//! A file that a command writes. It appears whole or not at all, only its user can read it, and it
//! neither fills the disk nor replaces a file that lacks the mark of its kind.

use crate::drafts;
use anyhow::{Context, Result, ensure};
use gputrace_trace::disk;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// A file that gputrace may replace has its mark in so many first bytes.
const MARKED_BYTES: u64 = 512;

pub struct Output {
    file: File,
    written: u64,
    /// The draft and where it goes. A pipe or a device has none.
    paths: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// `-` is stdout.
    pub fn create(path: &Path, mark: &str) -> Result<Output> {
        let open = || {
            let found = fs::metadata(path).ok();
            if path == Path::new("-") || path == Path::new("/dev/stdout") {
                return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), None));
            } else if found.as_ref().is_some_and(|found| !found.is_file()) {
                return Ok((File::options().write(true).open(path)?, None));
            } else if found.is_some() {
                let mut start = Vec::new();
                File::open(path)?.take(MARKED_BYTES).read_to_end(&mut start)?;
                let is_own = start.is_empty() || start.windows(mark.len()).any(|part| part == mark.as_bytes());
                ensure!(is_own, "it exists, and gputrace did not write it; remove it, or choose another name");
            }
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let folder = path.parent().filter(|folder| folder.is_dir()).context("its folder does not exist")?;
            let (file, draft) = drafts::create(folder)?;
            Ok((file, Some((draft, path))))
        };
        let (file, paths) = open().with_context(|| format!("cannot write {path:?}"))?;
        Ok(Output { file, written: 0, paths })
    }

    pub fn is_terminal(&self) -> bool {
        io::IsTerminal::is_terminal(&self.file)
    }

    /// Whether someone may be reading as it is written.
    pub fn is_pipe(&self) -> bool {
        !self.file.metadata().is_ok_and(|found| found.is_file())
    }

    pub fn finish(self) -> Result<()> {
        self.paths
            .map_or(Ok(()), |(draft, path)| draft.persist(&path).with_context(|| format!("cannot write {path:?}")))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_pipe() {
            disk::check_room(&self.file, bytes.len() as u64, self.written + bytes.len() as u64)?;
        }
        self.file.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
