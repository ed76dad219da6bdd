//! The CUDA driver's modules, links and graphs.

pub mod graphs;
pub mod jit;
pub mod link;
pub mod modules;
