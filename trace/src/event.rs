//! All that the log holds besides calls. Events are rare, so a record stores one as JSON.

use crate::recording::BlobId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    /// A process made its first GPU call.
    Process(ProcessInfo),
    Source(Source),
    Build(Build),
    /// Something that the user should know about the trace itself.
    Notice {
        message: String,
    },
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub object: String,
    pub function: String,
    pub options: String,
    pub duration_ns: u64,
    pub succeeded: bool,
    pub logs: Vec<BuildLog>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildLog {
    pub device: Option<String>,
    pub text: String,
}
