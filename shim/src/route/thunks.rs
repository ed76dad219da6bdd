//! Stand-ins for the function pointers that a program is handed.

use super::object::Object;
use super::symbols::{self, Symbol};
use super::{Route, Routes, linker, scope};
use crate::{arch, tracer};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

/// Enough for several copies of every library.
pub const COUNT: usize = 8192;

pub static THUNK_ROUTES: [AtomicPtr<Route>; COUNT] = [const { AtomicPtr::new(ptr::null_mut()) }; COUNT];
static USED: AtomicUsize = AtomicUsize::new(0);
static BY_SYMBOL: [Routes; symbols::COUNT] = [const { Routes::new() }; symbols::COUNT];

/// The same route each time, so that pointers which were equal stay equal.
pub(super) fn route(symbol: Symbol, target: usize) -> &'static Route {
    let routes = &BY_SYMBOL[symbol.0];
    let route = routes.iter().find(|route| route.target == target).unwrap_or_else(|| {
        let index = USED.fetch_add(1, Ordering::Relaxed);
        let thunk = if index < COUNT { arch::thunks() + index * arch::THUNK_SIZE } else { target };
        routes.push(Route { thunk, ..Route::new(symbol, target) })
    });
    // Whoever hands the thunk out fills its place first, so it never runs with none.
    place_of(route.thunk).inspect(|place| place.store(ptr::from_ref(route).cast_mut(), Ordering::Release));
    route
}

fn place_of(thunk: usize) -> Option<&'static AtomicPtr<Route>> {
    THUNK_ROUTES.get(thunk.checked_sub(arch::thunks())? / arch::THUNK_SIZE)
}

pub fn is_thunk(pointer: usize) -> bool {
    place_of(pointer).is_some()
}

/// A pointer that traces its calls as `symbol`'s and passes them to `target`.
pub fn wrap(symbol: Symbol, target: usize) -> usize {
    if tracer::get().is_idle() || is_thunk(target) { target } else { route(symbol, target).thunk }
}

/// The real function behind `pointer`. A library that takes its own function's address, through
/// the dynamic linker, gets gputrace's export: `owner` is an address in that library.
pub fn unwrap(pointer: usize, owner: usize) -> usize {
    if let Some(place) = place_of(pointer) {
        // SAFETY: the pointer is null or a leaked box.
        return unsafe { place.load(Ordering::Acquire).as_ref() }.map_or(pointer, |route| route.target);
    }
    linker::export_at(pointer).and_then(|symbol| scope::bound(symbol, owner)).unwrap_or(pointer)
}

/// The target inside `object` that a thunk for `symbol` leads to.
pub fn target_in(symbol: Symbol, object: &Object) -> Option<usize> {
    BY_SYMBOL[symbol.0].iter().map(|route| route.target).find(|target| object.span.contains(target))
}
