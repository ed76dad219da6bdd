//! All that the log holds besides calls. Events are rare, so a record stores one as JSON.

use crate::buffers::digest::Output;
use crate::explain::{Failure, Finding, Tally};
use crate::objects::Census;
use crate::record::wire::Damaged;
use crate::recording::BlobId;
use crate::stack::StackId;
use crate::summary::Summary;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A process made its first GPU call.
    Process(ProcessInfo),
    Source(Source),
    Image(Image),
    Build(Build),
    Error(Failure),
    Finding(Finding),
    /// At exit, the errors of which there is more to say.
    Tally {
        errors: Vec<Tally>,
    },
    /// A retry has mended the failure at this stack, or it has failed again. It is recorded, and not printed.
    Retry {
        stack: Option<StackId>,
        recovered: bool,
    },
    Memory(Census),
    Summary(Summary),
    /// After a launch, with `--hash`.
    Hashes {
        launch: u64,
        kernel: String,
        buffers: Vec<Output>,
    },
    /// From the program's own `log`.
    Message {
        text: String,
        file: String,
        line: u32,
    },
    RangeBegin {
        name: String,
    },
    RangeEnd {
        name: String,
        duration_ns: u64,
    },
    Pause,
    Resume {
        /// The failures and findings that the live log has left out.
        hidden: u64,
    },
    /// Something that the user should know about the trace itself.
    Notice {
        message: String,
    },
}

impl Event {
    pub fn read(json: &[u8]) -> Result<Event, Damaged> {
        serde_json::from_slice(json).map_err(|_| Damaged)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub pid: u32,
    pub parent: u32,
    pub program: String,
    pub host: String,
    pub rank: Option<u32>,
    /// The moment that its times count from. Processes under one `run` share it.
    pub start_unix_ns: u64,
}

/// Kernel source that the process has not shown before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The object made from it, such as `program#1`.
    pub object: String,
    pub language: String,
    pub name: Option<String>,
    pub id: BlobId,
}

/// A binary that the process has not shown before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Image {
    pub object: String,
    /// `None` if it is unrecognised.
    pub format: Option<String>,
    pub size: Option<usize>,
    /// The library or file that holds it, or the object that built it. `None` is plain memory.
    pub origin: Option<String>,
    /// Such as `sm_90` and `sm_90 PTX`.
    pub architectures: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub object: String,
    pub function: String,
    /// Its source and then any headers. Empty for binaries and links.
    pub sources: Vec<BlobId>,
    pub options: String,
    pub duration_ns: u64,
    pub succeeded: bool,
    pub logs: Vec<BuildLog>,
    pub stack: Option<StackId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildLog {
    pub device: Option<String>,
    pub text: String,
    pub excerpts: Vec<Excerpt>,
}

/// A line of source that a log is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Excerpt {
    /// The index of the log's line that names it.
    pub after: usize,
    pub line: usize,
    pub column: Option<usize>,
    pub text: String,
}
