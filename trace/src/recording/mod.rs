//! A recording: a folder for each process, with a lane file for each of its threads, and a store
//! of blobs that all processes share. `docs/recording.md` gives the layout.

mod blobs;
pub mod board;
mod ending;
mod jobs;
pub mod lane;
mod merge;
mod process;
mod stream;

pub use blobs::{BlobId, Blobs};
pub use ending::Ending;
pub use merge::Recording;
pub use process::Process;
pub use stream::{Progress, Stream};

use crate::event::ProcessInfo;
use serde::{Deserialize, Serialize};

/// The format that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;

/// The most bytes of a file that holds a few fields, and of any other that is read whole.
const MOST_SMALL: u64 = 1 << 20;
const MOST_LARGE: u64 = 256 << 20;

/// In each process's folder.
pub const MANIFEST: &str = "process.json";
/// The count of calls that could not be written, in eight bytes.
pub const LOST: &str = "lost";
/// A line of JSON for each kernel: its id and its [`crate::kernel::Description`].
pub const KERNELS: &str = "kernels.jsonl";
/// The same for each [`crate::stack::Item`].
pub const STACKS: &str = "stacks.jsonl";
/// The same for the frames at each place in the user's own modules, which may be rebuilt before it is read.
pub const SYMBOLS: &str = "symbols.jsonl";
/// A [`board::Board`].
pub const BOARD: &str = "pending";
/// An [`Ending`].
pub const ENDED: &str = "ended";
pub const LANE_PREFIX: &str = "lane-";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The format's version.
    pub gputrace: u32,
    /// The names behind the numbers in this process's records.
    pub dictionary: BlobId,
    pub process: ProcessInfo,
    /// The `run` that started it: the same for all the processes of one.
    pub run: Option<u64>,
    /// The bytes that `--keep` allows it.
    pub keep: Option<u64>,
}
