//! Where records go: into a lane of the recording, and onto the live log.

mod lane;
pub mod mapping;
mod output;
mod printer;
mod recorder;
mod segments;
mod stream;

pub use lane::{Lane, Mark};
pub use output::{Output, is_terminal, say};
pub use printer::{Blob, Live, Printer};
pub use recorder::Recorder;
pub use stream::Place;
