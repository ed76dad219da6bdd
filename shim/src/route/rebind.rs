//! Keeps two copies of one library apart, such as NVRTC 12 and 13, whoever makes the call.
//!
//! An export tells callers apart by return address, which a tail call or a copied pointer hides.
//! That is harmless while there is one library to go to. The references of a plugin that is owed
//! a second copy are pointed at thunks. This is done at `dlsym`, which comes between loading a library
//! and using it; a process with one copy of each library is never touched.

use super::symbols::Symbol;
use super::{linker, object, scope, thunks};
use gputrace_api::Library;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// For each library, a function that every version of it has.
const PROBES: [(Library, &CStr); 4] = [
    (Library::Cuda, c"cuInit"),
    (Library::Nvrtc, c"nvrtcVersion"),
    (Library::JitLink, c"nvJitLinkCreate"),
    (Library::OpenCl, c"clGetPlatformIDs"),
];

/// The last handle that was probed.
static PROBED: AtomicUsize = AtomicUsize::new(0);

/// After a `dlclose`, the same handle may be another library's.
pub fn forget_handles() {
    PROBED.store(0, Relaxed);
}

pub fn before_lookup_in(handle: *mut c_void) {
    if PROBED.swap(handle.addr(), Relaxed) == handle.addr() {
        return;
    }
    for (library, probe) in PROBES {
        // The copy that was loaded first is where a call with a misleading return address goes.
        if let Some(copy) = linker::definition_in(handle, probe)
            && Symbol::find(probe.to_bytes()).and_then(scope::first_loaded).is_some_and(|first| first != copy)
            && let Some(root) = linker::address_in(handle)
        {
            scope::dependencies(root).into_iter().for_each(|object| rebind(object, library));
        }
    }
}

fn rebind(caller: usize, library: Library) {
    let unbound = object::with_object_at(caller, |elf| {
        let span = elf.span();
        // A lazy reference still points into its own object.
        let ours =
            elf.references().filter(|to| object::is_in_shim(to.value) || (to.is_call && span.contains(&to.value)));
        let ours = ours.filter(|to| !thunks::is_thunk(to.value));
        Some(ours.filter_map(|to| Some((Symbol::find(to.name.to_bytes())?, to.place))).collect::<Vec<_>>())
    });
    for (symbol, place) in unbound.unwrap_or_default() {
        if symbol.plan().function.library == library
            && linker::first_definition(symbol.name()).is_some_and(object::is_in_shim)
            && let Some(target) = scope::bound(symbol, caller)
        {
            let thunk = thunks::wrap(symbol, target);
            object::with_object_at(caller, |elf| {
                // SAFETY: the place holds this function's address, and the thunk stands for the same function.
                unsafe { elf.overwrite(place, thunk) };
                Some(())
            });
        }
    }
}
