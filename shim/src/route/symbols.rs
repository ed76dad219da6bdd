//! The exported names. The table holds no pointers, so loading the library relocates none of it.
#![allow(non_snake_case)]

use crate::tracer::{self, Plan};
use gputrace_api::FunctionId;
use std::ffi::CStr;

struct Row {
    start: u32,
    len: u8,
    function: FunctionId,
}

include!(concat!(env!("OUT_DIR"), "/symbols.rs"));

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Symbol(pub usize);

impl Row {
    fn name(&self) -> &'static [u8] {
        &NAMES[self.start as usize..][..self.len.into()]
    }
}

impl Symbol {
    /// By exact name: a prefix such as `cu` would catch cuDNN.
    pub fn find(name: &[u8]) -> Option<Symbol> {
        ROWS.binary_search_by(|row| row.name().cmp(name)).ok().map(Symbol)
    }

    pub fn starting_with(prefix: &[u8]) -> impl Iterator<Item = Symbol> {
        let first = ROWS.partition_point(|row| row.name() < prefix);
        (first..COUNT).take_while(move |&at| ROWS[at].name().starts_with(prefix)).map(Symbol)
    }

    pub fn name(self) -> &'static CStr {
        CStr::from_bytes_until_nul(&NAMES[ROWS[self.0].start as usize..]).unwrap_or_default()
    }

    pub fn plan(self) -> &'static Plan {
        &tracer::get().plans[usize::from(ROWS[self.0].function)]
    }
}
