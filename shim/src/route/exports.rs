//! Calls that the dynamic linker has bound to this library's exports.
//!
//! Two callers of one symbol can be owed different libraries, so each export has a route for each
//! object that calls it, found by return address.

use super::object::Object;
use super::symbols::{COUNT, Symbol};
use super::{Route, Routes, scope};
use crate::arch::Frame;
use crate::{call, thread};

pub static BINDINGS: [Routes; COUNT] = [const { Routes::new() }; COUNT];

/// Makes the first call of an export from one object.
///
/// # Safety
/// `bindings` must be in [`BINDINGS`], and `frame` that of a call of its symbol.
pub unsafe extern "C-unwind" fn bind(bindings: &'static Routes, frame: *mut Frame) -> u64 {
    let symbol = Symbol((std::ptr::from_ref(bindings).addr() - BINDINGS.as_ptr().addr()) / size_of::<Routes>());
    // SAFETY: the caller's promise.
    let return_address = unsafe { (*frame).return_address };
    let route = thread::local().guard.always(|| new_route(symbol, return_address));
    // SAFETY: as above. Without a route there is no function to call, and no result to make up.
    unsafe { call::dispatch(route.unwrap_or_else(|| std::process::abort()), frame) }
}

fn new_route(symbol: Symbol, return_address: usize) -> &'static Route {
    let caller = Object::at(return_address);
    let Some(target) = scope::resolve(symbol, caller.as_ref()).or_else(|| scope::anywhere(symbol)) else {
        // Only a weak reference gets here. The route is not bound, as a driver may yet be loaded.
        return super::thunks::route(symbol, 0);
    };
    // Code made at run time is in no object.
    let callers =
        caller.as_ref().map_or(return_address & !0xfff..(return_address | 0xfff) + 1, |caller| caller.span.clone());
    BINDINGS[symbol.0].push(Route {
        callers_start: callers.start,
        callers_len: callers.len(),
        objects: [caller, Object::at(target)].map(|object| object.map(|object| object.id())),
        ..Route::new(symbol, target)
    })
}

/// Drops the routes from and to objects that are gone: their addresses will be used again.
pub fn forget_unloaded() {
    let mut loaded = None;
    for bindings in &BINDINGS {
        let mut is_loaded =
            |id| loaded.get_or_insert_with(|| Object::all().iter().map(Object::id).collect::<Vec<_>>()).contains(&id);
        if !bindings.iter().flat_map(|route| route.objects).flatten().all(&mut is_loaded) {
            bindings.clear();
        }
    }
}
