//! Sends each call to the library that it would have reached untraced.
//!
//! A program reaches a driver through the dynamic linker's binding, which now leads to one of the
//! [`exports`], or through a pointer that it was handed, which is swapped for one of the [`thunks`].

mod elf;
pub mod exports;
pub mod icd;
pub mod linker;
pub mod object;
mod rebind;
pub mod scope;
pub mod symbols;
pub mod thunks;

use crate::arch;
use crate::tracer::{self, Plan};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use symbols::Symbol;

/// One way from a symbol to a real function. Never freed.
#[repr(C)]
pub struct Route {
    /// Where the entry point jumps.
    pub entry: usize,
    /// For an export: the return addresses that this route serves.
    pub callers_start: usize,
    pub callers_len: usize,
    pub next: *const Route,
    /// Zero if no library has the function.
    pub target: usize,
    pub plan: &'static Plan,
    /// For a thunk: its address.
    thunk: usize,
    /// For an export: the objects of caller and target, to notice when they are unloaded.
    objects: [Option<object::Id>; 2],
    /// For an export: it has been seen to that the target stays loaded as long as it must.
    is_kept: AtomicBool,
}

impl Route {
    /// The caller has its pointer from a lookup, and not from the dynamic linker.
    pub fn is_looked_up(&self) -> bool {
        self.thunk != 0
    }

    fn new(symbol: Symbol, target: usize) -> Route {
        let tracer = tracer::get();
        Route {
            entry: match target {
                _ if tracer.is_idle() => target,
                0 => arch::traced_entry as *const () as usize,
                _ => crate::call::entry_for(symbol.plan(), &tracer.settings) as usize,
            },
            callers_start: 0,
            callers_len: 0,
            next: ptr::null(),
            target,
            plan: symbol.plan(),
            thunk: 0,
            objects: [None; 2],
            is_kept: AtomicBool::new(false),
        }
    }
}

/// A list that takes no lock, as a fork may come at any moment.
#[repr(transparent)]
pub struct Routes(AtomicPtr<Route>);

impl Routes {
    const fn new() -> Routes {
        Routes(AtomicPtr::new(ptr::null_mut()))
    }

    fn push(&self, route: Route) -> &'static Route {
        let route = Box::leak(Box::new(route));
        let _ = self.0.try_update(Ordering::AcqRel, Ordering::Acquire, |first| {
            route.next = first;
            Some(route)
        });
        route
    }

    fn iter(&self) -> impl Iterator<Item = &'static Route> + use<> {
        // SAFETY: each pointer is null or a leaked box.
        unsafe { std::iter::successors(self.0.load(Ordering::Acquire).as_ref(), |route| route.next.as_ref()) }
    }

    fn clear(&self) {
        self.0.store(ptr::null_mut(), Ordering::Release);
    }
}
