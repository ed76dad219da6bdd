//! The content of a launch's buffers: its type, its hashes, its NaNs, and how two differ.

pub mod compare;
pub mod digest;
mod element;
pub mod finite;
pub mod manifest;
pub mod npy;
pub mod types;

pub use element::Element;

/// Changes are found in blocks of this many bytes, to which PyTorch and CuPy align their tensors.
/// Content may come in pieces, and all but the last must be whole blocks.
pub const BLOCK: usize = 512;
