//! The dynamic linker's functions: the hooks on them, and gputrace's own use of the real ones.
//!
//! `dlopen` is not hooked: glibc takes the search path from its caller.

use super::object::{self, Object};
use super::symbols::Symbol;
use super::{exports, rebind, scope, thunks};
use crate::{arch, thread};
use gputrace_api::Library;
use libc::{Dl_info, RTLD_DEFAULT, RTLD_NEXT};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{transmute, zeroed};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// Defines a function that gives the address that `$find` finds. It allocates nothing and takes no
/// lock: allocators and sanitizers call `dlsym` while they start.
macro_rules! real {
    ($name:ident: $ty:ty = $find:expr) => {
        fn $name() -> $ty {
            static ADDRESS: AtomicUsize = AtomicUsize::new(0);
            // SAFETY: glibc has each of these, with this signature.
            unsafe {
                if ADDRESS.load(Relaxed) == 0 {
                    ADDRESS.store($find as usize, Relaxed);
                }
                transmute::<usize, $ty>(ADDRESS.load(Relaxed))
            }
        }
    };
}
real!(glibc_dlsym: Dlsym = libc::dlvsym(RTLD_NEXT, c"dlsym".as_ptr(), arch::DL_VERSION.as_ptr()));
// Another preload may hook these too.
real!(next_dlsym: Dlsym = glibc_dlsym()(RTLD_NEXT, c"dlsym".as_ptr()));
real!(next_dlclose: unsafe extern "C" fn(*mut c_void) -> c_int = glibc_dlsym()(RTLD_NEXT, c"dlclose".as_ptr()));
real!(next_dladdr: unsafe extern "C" fn(usize, *mut Dl_info) -> c_int = glibc_dlsym()(RTLD_NEXT, c"dladdr".as_ptr()));

/// Clears the error of a miss, which the program must not find in `dlerror`.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() {
        // SAFETY: it has no preconditions.
        unsafe { libc::dlerror() };
    }
    (!address.is_null()).then(|| address.addr())
}

/// The first definition in the global scope, which may be this library's.
pub fn first_definition(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    found(unsafe { glibc_dlsym()(RTLD_DEFAULT, name.as_ptr()) })
}

/// The first definition in the global scope after this library's.
pub fn next_definition(name: &CStr, version: Option<&CStr>) -> Option<usize> {
    // SAFETY: both are C strings.
    found(unsafe {
        match version {
            Some(version) => libc::dlvsym(RTLD_NEXT, name.as_ptr(), version.as_ptr()),
            None => glibc_dlsym()(RTLD_NEXT, name.as_ptr()),
        }
    })
}

/// A definition that `handle` reaches, other than this library's.
pub(super) fn definition_in(handle: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the handle is open, or is one that the program is about to pass to `dlsym` itself.
    found(unsafe { glibc_dlsym()(handle, name.as_ptr()) }).filter(|&address| !object::is_in_shim(address))
}

/// An address in the object that `handle` is for: that of its dynamic section.
pub(super) fn address_in(handle: *mut c_void) -> Option<usize> {
    let mut link_map: *const [usize; 3] = std::ptr::null();
    // SAFETY: the handle is open, and the third field of a `link_map` is `l_ld`.
    unsafe { (libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut link_map).cast()) == 0).then(|| (*link_map)[2]) }
}

/// The symbol that some library exports at `address`.
pub fn symbol_at(address: usize) -> Option<Symbol> {
    // SAFETY: the result is plain data, and a name in it is a C string in that library.
    unsafe {
        let mut info: Dl_info = zeroed();
        let is_named = next_dladdr()(address, &mut info) != 0 && info.dli_saddr.addr() == address;
        is_named.then(|| Symbol::find(CStr::from_ptr(info.dli_sname).to_bytes()))?
    }
}

/// The symbol that this library exports at `address`.
pub fn export_at(address: usize) -> Option<Symbol> {
    object::is_in_shim(address).then(|| symbol_at(address))?
}

pub struct Handle(pub *mut c_void);

pub fn open_loaded(path: &CStr) -> Option<Handle> {
    // SAFETY: it loads nothing.
    found(unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        .map(|handle| Handle(handle as *mut c_void))
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: `open_loaded` opened it.
        unsafe { next_dlclose()(self.0) };
    }
}

static UNLOADS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);

/// Changes when the program has unloaded an object, whose addresses may then be used again.
#[inline]
pub fn unloads() -> u64 {
    UNLOADS.load(std::sync::atomic::Ordering::Relaxed)
}

/// What the `dlsym` export does next: return `value`, or jump to `dlsym` with it as the handle.
#[repr(C)]
pub struct Answer {
    value: *mut c_void,
    dlsym: Option<Dlsym>,
}

enum Lookup {
    Found(usize),
    /// Only this library has the name.
    Missing,
    NotOurs,
}

/// # Safety
/// The arguments must be those of a call of `dlsym`.
pub unsafe extern "C" fn on_dlsym(handle: *mut c_void, name: *const c_char, return_address: usize) -> Answer {
    // SAFETY: `dlsym` would read the name too.
    let symbol = Symbol::find(unsafe { CStr::from_ptr(name) }.to_bytes());
    let is_library = handle != RTLD_DEFAULT && handle != RTLD_NEXT;
    let lookup = (symbol.is_some() || is_library).then(|| {
        thread::local().guard.enter(|| {
            // A driver that looks into its own parts is no second copy.
            if is_library && thread::local().enclosing.route.get().is_none() {
                rebind::before_lookup_in(handle);
            }
            symbol.map_or(Lookup::NotOurs, |symbol| look_up(handle, symbol, return_address))
        })
    });
    match lookup.flatten().unwrap_or(Lookup::NotOurs) {
        Lookup::Found(address) => Answer { value: address as *mut c_void, dlsym: None },
        // A real miss, so that `dlerror` has a message. The C library is never unloaded.
        Lookup::Missing => {
            Answer { value: open_loaded(c"libc.so.6").map_or(handle, |libc| libc.0), dlsym: Some(next_dlsym()) }
        }
        Lookup::NotOurs => Answer { value: handle, dlsym: Some(next_dlsym()) },
    }
}

fn look_up(handle: *mut c_void, symbol: Symbol, return_address: usize) -> Lookup {
    if handle == RTLD_NEXT {
        // The caller is an interposer. What it passes on was traced on its way in, or will be here.
        let finds_only_ours = object::precedes_shim(return_address) && next_definition(symbol.name(), None).is_none();
        return if finds_only_ours { Lookup::Missing } else { Lookup::NotOurs };
    }
    // SAFETY: it is the program's own lookup.
    let Some(mut target) = found(unsafe { next_dlsym()(handle, symbol.name().as_ptr()) }) else {
        return Lookup::NotOurs;
    };
    if export_at(target).is_some() {
        // A lookup, unlike a binding, asks for no version and sees the scopes as they are now.
        let local = || (handle == RTLD_DEFAULT).then(|| scope::local(symbol, return_address))?;
        match next_definition(symbol.name(), None).or_else(local) {
            Some(real) => target = real,
            None => return Lookup::Missing,
        }
    }
    Lookup::Found(if is_loaders_own(symbol, target) { target } else { thunks::wrap(symbol, target) })
}

/// Whether an OpenCL loader, in the middle of a traced call, is looking into a vendor's library.
fn is_loaders_own(symbol: Symbol, target: usize) -> bool {
    thread::local().enclosing.route.get().is_some_and(|route| {
        [route.plan, symbol.plan()].iter().all(|plan| plan.function.library == Library::OpenCl)
            && Object::at(route.target).is_some_and(|loader| !loader.span.contains(&target))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    let guard = &thread::local().guard;
    guard.enter(exports::keep_borrowed_libraries);
    // SAFETY: it is the program's own call.
    let result = unsafe { next_dlclose()(handle) };
    rebind::forget_handles();
    guard.always(|| UNLOADS.fetch_max(object::unloads(), std::sync::atomic::Ordering::Relaxed));
    guard.always(exports::forget_unloaded);
    result
}

/// Programs find a library's folder from one of its functions: NVRTC's, to find its headers.
#[unsafe(no_mangle)]
unsafe extern "C" fn dladdr(address: usize, info: *mut Dl_info) -> c_int {
    let real = thread::local().guard.enter(|| thunks::unwrap(address, 0));
    // SAFETY: it is the program's own call.
    unsafe { next_dladdr()(real.unwrap_or(address), info) }
}
