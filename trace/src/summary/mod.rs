//! Where the time went. A [`Profile`] adds up entries, live or from a recording; [`Totals`] merges
//! profiles; and a [`Summary`] is their tables.

mod histogram;
mod profile;
mod slow;
mod totals;

pub use histogram::Times;
pub use profile::Profile;
pub use totals::Totals;

use crate::event::BuildLog;
use crate::record::work::{Block, Route};
use crate::recording::BlobId;
use crate::stack::Frame;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub slow: Vec<Slow>,
    pub calls: Vec<CallRow>,
    pub kernels: Vec<KernelRow>,
    pub copies: Vec<CopyRow>,
    pub waits: Vec<WaitRow>,
    pub builds: Vec<BuildRow>,
    pub ranges: Vec<RangeRow>,
}

/// Time that the program has wasted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slow {
    pub message: String,
    pub fix: String,
    pub site: Option<Frame>,
    pub total_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallRow {
    pub function: String,
    pub errors: u64,
    /// Failures that healthy programs provoke. They are not among the `errors`.
    pub routine: u64,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRow {
    pub name: String,
    pub is_graph: bool,
    pub launches: u64,
    /// Further runs, inside graphs. Their time is the graph's.
    pub in_graphs: u64,
    pub device: Option<Times>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CopyRow {
    pub route: Route,
    pub count: u64,
    pub bytes: u64,
    pub bytes_per_second: Option<u64>,
    pub device: Option<Times>,
}

/// The calls of one function at one line that held up their thread.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WaitRow {
    pub function: String,
    pub site: Option<Frame>,
    /// They are copies that were not meant to block.
    pub is_async: bool,
    #[serde(flatten)]
    pub times: Times,
    #[serde(skip)]
    block: Block,
    #[serde(skip)]
    harmless: (u64, u64),
}

/// The builds of the same sources with the same options at one line.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BuildRow {
    pub function: String,
    pub sources: Vec<BlobId>,
    pub options: String,
    pub site: Option<Frame>,
    pub failures: u64,
    pub processes: u64,
    /// These two are of the first.
    pub object: String,
    pub logs: Vec<BuildLog>,
    #[serde(flatten)]
    pub times: Times,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RangeRow {
    pub name: String,
    #[serde(flatten)]
    pub times: Times,
}
