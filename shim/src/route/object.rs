//! The objects that the program has loaded.

use super::elf::Elf;
use crate::guard::Uncancellable;
use libc::dl_phdr_info;
use std::ffi::{CStr, CString, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// glibc does not free its lock on the list of objects in a forked child, so forks and walks of the
/// list wait for each other. Neither waits for long: each may hold a lock that the other needs.
static WALKS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

fn wait_a_while_for(others: &AtomicUsize, pause: impl Fn()) {
    (0..1000).take_while(|_| others.load(SeqCst) > 0).for_each(|_| pause());
}

fn pause() {
    std::thread::sleep(Duration::from_micros(100));
}

pub fn keep_forks_out_of_walks() {
    extern "C" fn before() {
        let _uncancellable = Uncancellable::begin();
        FORKS.fetch_add(1, SeqCst);
        wait_a_while_for(&WALKS, pause);
    }
    extern "C" fn in_parent() {
        FORKS.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKS.store(0, SeqCst);
        WALKS.store(0, SeqCst);
    }
    // SAFETY: the library is never unloaded.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

/// Gathers what `each` makes of the objects, in the order of loading. It must call no `dl` function.
pub fn survey<T>(mut each: impl FnMut(&Elf) -> Option<T>) -> Vec<T> {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, visitor: *mut c_void) -> c_int {
        // SAFETY: glibc passes a valid entry, and the closure below.
        unsafe { (*visitor.cast::<&mut dyn FnMut(&Elf)>())(&Elf::new(&*info)) };
        0
    }
    let mut found = Vec::new();
    let mut visitor: &mut dyn FnMut(&Elf) = &mut |elf| found.extend(each(elf));
    let _uncancellable = Uncancellable::begin();
    WALKS.fetch_add(1, SeqCst);
    wait_a_while_for(&FORKS, || {
        WALKS.fetch_sub(1, SeqCst);
        pause();
        WALKS.fetch_add(1, SeqCst);
    });
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut visitor).cast()) };
    WALKS.fetch_sub(1, SeqCst);
    found
}

/// What `read` makes of the object that holds `address`.
pub fn with_object_at<T>(address: usize, mut read: impl FnMut(&Elf) -> Option<T>) -> Option<T> {
    survey(|elf| elf.span().contains(&address).then(|| read(elf))?).pop()
}

pub fn unloads() -> u64 {
    survey(|elf| Some(elf.unloads)).pop().unwrap_or(0)
}

/// It allocates nothing, as `dladdr` is called from signal handlers and allocators.
pub fn is_in_shim(address: usize) -> bool {
    unsafe extern "C" {
        // The linker defines these for the object that it links.
        safe static __ehdr_start: u8;
        safe static _end: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address)
}

/// Whether `address` is in the program itself, or in an earlier preload.
pub fn precedes_shim(address: usize) -> bool {
    survey(|elf| Some(elf.span())).iter().take_while(|span| !is_in_shim(span.start)).any(|span| span.contains(&address))
}

/// Tells an object from one that is later loaded at its address.
pub type Id = u64;

pub fn id(elf: &Elf) -> Id {
    let mut hasher = DefaultHasher::new();
    (elf.path, elf.span()).hash(&mut hasher);
    hasher.finish()
}

pub struct Object {
    /// Empty for the program itself.
    pub path: CString,
    pub span: Range<usize>,
    pub id: Id,
}

impl Object {
    pub fn at(address: usize) -> Option<Object> {
        with_object_at(address, |elf| Some(Object { path: elf.path.into(), span: elf.span(), id: id(elf) }))
    }
}

/// The definition of `name` in the object that holds `address`.
pub fn definition_beside(address: usize, name: &CStr) -> Option<usize> {
    with_object_at(address, |elf| elf.definition(name, None))
}
