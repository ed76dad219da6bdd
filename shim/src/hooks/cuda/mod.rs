//! The CUDA driver's modules, links and graphs.

pub mod graphs;
mod jit;
pub mod link;
pub mod modules;
