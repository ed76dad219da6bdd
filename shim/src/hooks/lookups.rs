//! Calls that hand out function pointers.

use super::{Finished, opencl};
use crate::capture::memory::{self, Memory};
use crate::route::symbols::Symbol;
use crate::route::{icd, linker, object, thunks};
use gputrace_api::family;

const MAX_NAME: usize = 256;

fn untraced(call: &mut Finished, name: &[u8]) {
    let name = String::from_utf8_lossy(name);
    call.thread
        .notice(format!("calls of {name} reach the driver but are not traced: gputrace has no description of it"));
}

/// One name has several ABIs, so the pointer, which is always that of an export, says which it is.
pub fn cuda(call: &mut Finished) {
    let (Some(memory), place) = (call.accepted(), call.arg("pfn")) else { return };
    let (Some(pointer @ 1..), Some(name)) = (memory.word(place), memory.string(call.arg("symbol"), MAX_NAME)) else {
        return;
    };
    let target = thunks::unwrap(pointer as usize, call.library());
    let name_text = String::from_utf8_lossy(&name);
    let mut forms = Symbol::starting_with(family(&name_text).as_bytes());
    match forms
        .find(|symbol| object::definition_beside(target, symbol.name()) == Some(target))
        .or_else(|| linker::symbol_at(target))
    {
        // SAFETY: the driver has just written there.
        Some(symbol) => unsafe { memory::write(place, thunks::wrap(symbol, target)) },
        None => untraced(call, &name),
    }
}

pub fn opencl(call: &mut Finished) {
    let Some(name) = Memory::CHECKED.string(call.arg("func_name"), MAX_NAME).filter(|_| *call.result != 0) else {
        return;
    };
    match Symbol::find(&name) {
        Some(symbol) => {
            *call.result = thunks::wrap(symbol, thunks::unwrap(*call.result as usize, call.library())) as u64
        }
        None => untraced(call, &name),
    }
}

/// Only a loader that gputrace cannot see makes this call in the open.
pub fn platforms(call: &mut Finished) {
    let Some(memory) = call.accepted() else { return };
    let found = memory.read(call.arg("num_platforms"), 4).map_or(0, |count| memory::unsigned(&count, 4));
    for platform in memory.words(call.arg("platforms"), found.min(call.arg("num_entries"))) {
        if let Some(version) = opencl::platform_version(platform) {
            icd::trace_dispatch_table(platform, call.library(), &version);
        }
    }
}
