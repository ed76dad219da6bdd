//! Calls that the dynamic linker has bound to this library's exports.
//!
//! Two callers of one symbol can be owed different libraries, so each export has a route for each
//! object that calls it, found by return address.

use super::object::{self, Object};
use super::symbols::{COUNT, Symbol};
use super::{Route, Routes, linker, scope};
use crate::arch::{self, Frame};
use crate::room::with_room;
use crate::{call, thread};
use std::cell::LazyCell;
use std::ffi::CString;
use std::sync::atomic::Ordering;

pub static BINDINGS: [Routes; COUNT] = [const { Routes::new() }; COUNT];

/// Makes the first call of an export from one object.
///
/// # Safety
/// `bindings` must be in [`BINDINGS`], and `frame` that of a call of its symbol.
pub unsafe extern "C-unwind" fn bind(bindings: &'static Routes, frame: *mut Frame) -> u64 {
    let symbol = Symbol((std::ptr::from_ref(bindings).addr() - BINDINGS.as_ptr().addr()) / size_of::<Routes>());
    // SAFETY: the caller's promise.
    let return_address = unsafe { (*frame).return_address };
    let route = thread::local().guard.always(|| with_room(|| new_route(symbol, return_address)));
    // Without a route there is no function to call, and no result to make up.
    let route = route.unwrap_or_else(|| std::process::abort());
    // SAFETY: as above.
    unsafe {
        match route.entry == route.target && route.target != 0 {
            true => arch::invoke(frame, route.plan.stack_words, route.target),
            false => call::dispatch(route, frame),
        }
    }
}

fn new_route(symbol: Symbol, return_address: usize) -> &'static Route {
    let Some(target) = scope::bound(symbol, return_address) else {
        // Only a weak reference gets here. The route is not bound, as a driver may yet be loaded.
        return super::thunks::route(symbol, 0);
    };
    let caller = Object::at(return_address);
    // Code made at run time is in no object.
    let page = return_address & !0xfff..(return_address | 0xfff) + 1;
    let callers = caller.as_ref().map_or(page, |caller| caller.span.clone());
    BINDINGS[symbol.0].push(Route {
        callers_start: callers.start,
        callers_len: callers.len(),
        objects: [caller, Object::at(target)].map(|object| object.map(|object| object.id)),
        ..Route::new(symbol, target)
    })
}

/// The linker keeps a library loaded for a caller that is bound to it without depending on it.
pub fn keep_borrowed_libraries() {
    let mut seen = Vec::new();
    for route in BINDINGS.iter().flat_map(Routes::iter).filter(|route| !route.is_kept.swap(true, Ordering::Relaxed)) {
        if !seen.contains(&route.objects) && scope::is_borrowed(route.target, route.callers_start) {
            let name = CString::new(&*route.plan.function.name).unwrap_or_default();
            let is_global = linker::next_definition(&name, None) == Some(route.target);
            std::mem::forget(
                Object::at(route.target).filter(|_| is_global).and_then(|library| linker::open_loaded(&library.path)),
            );
        }
        seen.push(route.objects);
    }
}

/// Drops the routes from and to objects that are gone: their addresses will be used again.
pub fn forget_unloaded() {
    let loaded = LazyCell::new(|| object::survey(|elf| Some(object::id(elf))));
    for bindings in &BINDINGS {
        if !bindings.iter().flat_map(|route| route.objects).flatten().all(|id| loaded.contains(&id)) {
            bindings.clear();
        }
    }
}
