//! The part of gputrace that needs no driver and no interposition.
//!
//! The shim turns each call into a [`record`]. A [`recording`] keeps records on disk, and
//! [`render`] turns them into the log, live or later. [`options`] steer all three.
#![deny(unsafe_code)]

pub mod buffers;
pub mod device_clock;
pub mod diagnostics;
pub mod disk;
pub mod dump;
pub mod event;
pub mod explain;
pub mod files;
pub mod image;
pub mod kernel;
pub mod machine;
pub mod objects;
pub mod options;
pub mod record;
pub mod recording;
pub mod render;
pub mod run;
pub mod stack;
pub mod summary;
pub mod table;
pub mod words;

/// Property tests draw the same cases in every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
