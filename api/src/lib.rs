//! Describes every traced function, once.
//!
//! `headers/*.txt` is generated from the vendors' headers, and `notes/*.txt` adds by hand what
//! headers lack. [`compile`] merges the two at build time into an [`Api`], which tells the shim how
//! to read arguments, and a [`Dictionary`], which tells any reader what to call them.

mod constants;
mod dictionary;
mod functions;
mod model;
mod roles;
mod shapes;
pub mod syntax;

pub use dictionary::*;
pub use model::*;
pub use roles::{Role, Storage, Verb};

/// The generated tables.
pub const HEADERS: &str = concat!(
    include_str!("../headers/cuda.txt"),
    include_str!("../headers/compilers.txt"),
    include_str!("../headers/opencl.txt"),
);

const NOTES: &str = concat!(
    include_str!("../notes/cuda.txt"),
    include_str!("../notes/cuda-queries.txt"),
    include_str!("../notes/compilers.txt"),
    include_str!("../notes/opencl.txt"),
    include_str!("../notes/opencl-queries.txt"),
);

/// Merges the headers with the notes. A note that matches nothing is an error.
pub fn compile() -> anyhow::Result<(Api, Dictionary)> {
    functions::compile(&syntax::Headers::parse(HEADERS)?, &syntax::Notes::parse(NOTES)?)
}
