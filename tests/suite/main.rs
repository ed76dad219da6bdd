//! Tests that need no GPU. Run them with `scripts/test`.

mod abi;
mod builds;
mod images;
mod launcher;
mod log;
mod memory;
mod misuse;
mod real_programs;
mod recording;
mod replace;
mod routes;
mod stacks;
mod talk;
