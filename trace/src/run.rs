//! What `gputrace run` and the processes under it tell each other.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

/// Set by `run` for the library alone to read.
pub const VARIABLE: &str = "GPU_TRACE_RUN";

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    /// Times in the log count from here, in every process.
    pub start_unix_ns: u64,
    /// It lasts as long as `run` does, and no other user can list it.
    pub folder: PathBuf,
}

impl Run {
    pub fn parse(value: &OsStr) -> Option<Run> {
        let (start, folder) = value.to_str()?.split_once(':')?;
        Some(Run { start_unix_ns: start.parse().ok()?, folder: folder.into() })
    }

    pub fn to_value(&self) -> OsString {
        let mut value = OsString::from(format!("{}:", self.start_unix_ns));
        value.push(&self.folder);
        value
    }

    /// A link to the stdout or stderr of `run` itself, for a process whose own has been redirected.
    pub fn stream_link(&self, fd: i32) -> PathBuf {
        self.folder.join(format!("stream-{fd}"))
    }

    /// Where processes show their calls in progress, unless there is a recording.
    pub fn board_folder(&self) -> PathBuf {
        self.folder.join("live")
    }

    /// Holds a file for each process that has had a real failure. It exists only if `run` asks.
    /// A process that has become another user may write there too, and only the variable gives its name away.
    pub fn failures_folder(&self) -> PathBuf {
        self.folder.join(format!("failures-{}", self.start_unix_ns))
    }

    /// Holds a file for each recorded process that has a rank, named by its id.
    pub fn ranks_folder(&self) -> PathBuf {
        self.folder.join("ranks")
    }

    /// Exists once any process has made a GPU call.
    pub fn called_file(&self) -> PathBuf {
        self.folder.join("called")
    }

    /// Exists once the edits in this folder of the dump have got that far in any process.
    pub fn use_file(&self, folder: &str, stage: crate::dump::Use) -> PathBuf {
        self.folder.join(format!("{stage:?}-{}", folder.replace('/', "-")))
    }

    /// Holds the first failure's log line, once later lines have buried it.
    pub fn buried_failure_file(&self) -> PathBuf {
        self.folder.join("buried-failure")
    }
}

pub fn unix_ns() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
