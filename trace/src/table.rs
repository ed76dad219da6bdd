//! The API table of this build.

use crate::recording::BlobId;
use gputrace_api::{Api, Dictionary};
use once_cell::race::OnceBox;

/// [`dictionary`], as a recording stores it.
pub const DICTIONARY_JSON: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/dictionary.json"));

pub fn dictionary_id() -> BlobId {
    static ID: OnceBox<BlobId> = OnceBox::new();
    *ID.get_or_init(|| BlobId::of(DICTIONARY_JSON).into())
}

pub fn load_api() -> Api {
    postcard::from_bytes(include_bytes!(concat!(env!("OUT_DIR"), "/api.bin"))).expect("the build script wrote it")
}

pub fn dictionary() -> &'static Dictionary {
    // A cell that never blocks: a fork can strand one that another thread is filling.
    static DICTIONARY: OnceBox<Dictionary> = OnceBox::new();
    let bytes = include_bytes!(concat!(env!("OUT_DIR"), "/dictionary.bin"));
    DICTIONARY.get_or_init(|| postcard::from_bytes(bytes).expect("the build script wrote it"))
}

#[test]
fn a_later_build_accepts_this_ones_dictionary() {
    assert!(dictionary().is_plain());
}
