//! Tests that need no GPU. Run them with `scripts/test`.

mod abi;
mod builds;
mod docs;
mod doctor;
mod evidence;
mod exports;
mod failures;
mod formats;
mod harm;
mod images;
mod jobs;
mod launcher;
mod launches;
mod log;
mod memory;
mod misuse;
mod reactions;
mod real_programs;
mod recording;
mod replace;
mod routes;
mod stacks;
mod talk;
mod time;
