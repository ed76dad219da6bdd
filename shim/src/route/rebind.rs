//! Keeps two copies of one library apart, such as NVRTC 12 and 13, whoever makes the call.
//!
//! An export tells callers apart by return address, which a tail call or a copied pointer hides.
//! That is harmless while there is one library to go to. Once there are two, each object's own
//! references are pointed at thunks. This is done at `dlsym`, which comes between loading a library
//! and using it; a process with one copy of each library is never touched.

use super::object::{self, Object};
use super::symbols::Symbol;
use super::{linker, scope, thunks};
use gputrace_api::Library;
use once_cell::race::OnceNonZeroUsize;
use std::ffi::{CStr, c_void};
use std::num::NonZero;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

/// For each library, a function that every version of it has.
const PROBES: [(Library, &CStr); 4] = [
    (Library::Cuda, c"cuInit"),
    (Library::Nvrtc, c"nvrtcVersion"),
    (Library::JitLink, c"nvJitLinkCreate"),
    (Library::OpenCl, c"clGetPlatformIDs"),
];

/// For each library, its probe in the copy that a call with a misleading return address would reach.
static FIRST_COPIES: [OnceNonZeroUsize; 4] = [const { OnceNonZeroUsize::new() }; 4];
static CONTESTED: AtomicUsize = AtomicUsize::new(0);
/// The last handle that was probed, mixed with the count of loads at the time.
static PROBED: AtomicU64 = AtomicU64::new(0);
/// The count of loads, and what was contested, when references were last rebound.
static REBOUND: AtomicU64 = AtomicU64::new(0);

pub fn before_lookup_in(handle: *mut c_void) {
    let loads = object::count_of_loads();
    let visit = handle as u64 ^ loads << 48;
    if PROBED.swap(visit, Relaxed) == visit {
        return;
    }
    for (at, (_, probe)) in PROBES.iter().enumerate() {
        let Some(copy) = linker::definition_in(handle, probe) else { continue };
        let first = FIRST_COPIES[at].get_or_try_init(|| {
            Symbol::find(probe.to_bytes()).and_then(scope::anywhere).and_then(NonZero::new).ok_or(())
        });
        if first.is_ok_and(|first| first.get() != copy) {
            CONTESTED.fetch_or(1 << at, Relaxed);
        }
    }
    let contested = CONTESTED.load(Relaxed);
    let state = loads << PROBES.len() | contested as u64;
    if contested != 0 && REBOUND.swap(state, Relaxed) != state {
        let libraries: Vec<_> =
            (0..).zip(PROBES).filter(|(at, _)| contested >> at & 1 == 1).map(|(_, probe)| probe.0).collect();
        Object::all().iter().for_each(|object| rebind(object, &libraries));
    }
}

fn rebind(object: &Object, libraries: &[Library]) {
    let Some(opened) = object.open().filter(|_| !object.is_shim()) else { return };
    if !PROBES.iter().any(|(library, probe)| libraries.contains(library) && object.lookup(probe).is_some()) {
        return;
    }
    for reference in opened.references() {
        let Some(symbol) = Symbol::find(reference.name.to_bytes()) else { continue };
        let first = linker::first_definition(symbol.name());
        // A lazy reference still points into its own object.
        let is_ours = Some(reference.value) == first || (reference.is_call && object.span.contains(&reference.value));
        if is_ours
            && first.is_some_and(object::is_in_shim)
            && libraries.contains(&symbol.plan().function.library)
            && let Some(target) = scope::resolve(symbol, Some(object))
        {
            // SAFETY: the place holds this function's address, and the thunk stands for the same function.
            unsafe { object.overwrite(reference.place, thunks::wrap(symbol, target)) };
        }
    }
}
