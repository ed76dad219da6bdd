//! Gives gputrace's slow paths a stack of their own where the program's may be too small: in a
//! small thread, a coroutine or a signal handler. Reading debug info and demangling recurse deeply.

use crate::arch;
use crate::guard::Uncancellable;
use crate::sink::mapping;
use std::cell::Cell;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

const NEEDED: u64 = 1 << 20;
const SIZE: usize = 2 << 20;
const GUARD: usize = 64 << 10;

#[derive(Clone, Copy)]
pub struct Room {
    /// The extent of the thread's own stack, once it is known.
    own: Option<(u64, u64)>,
    spare: *mut u8,
    /// Where the thread has left the program's stack for the spare one. Zero unless that is in use.
    left_at: u64,
}

impl Room {
    pub const UNKNOWN: Room = Room { own: None, spare: std::ptr::null_mut(), left_at: 0 };
}

#[inline(always)]
fn room() -> &'static Cell<Room> {
    &crate::thread::local().room
}

/// Empty if it cannot be found.
pub fn own_stack() -> Range<u64> {
    let (start, end) = room().get().own.unwrap_or_else(find_own_stack);
    start..end
}

/// The part of the thread's own stack that is in use, and so surely there. Not to be kept past the function that asks.
#[derive(Clone, Copy)]
pub struct InUse {
    floor: u64,
    len: u64,
}

#[inline(always)]
pub fn stack_in_use() -> InUse {
    let (Room { own, left_at, .. }, here) = (room().get(), arch::stack_pointer());
    let ((start, end), floor) = (own.unwrap_or_default(), if left_at == 0 { here } else { left_at });
    InUse { floor, len: if floor >= start { end.saturating_sub(floor) } else { 0 } }
}

impl InUse {
    #[inline(always)]
    pub fn holds(self, address: u64, bytes: u64) -> bool {
        let at = address.wrapping_sub(self.floor);
        at < self.len && bytes <= self.len - at
    }

    #[inline(always)]
    pub fn word(self, address: u64) -> Option<u64> {
        // SAFETY: it is on the stack, above this call.
        self.holds(address, 8).then(|| unsafe { (address as *const u64).read_unaligned() })
    }
}

#[cold]
fn find_own_stack() -> (u64, u64) {
    let (_uncancellable, mut start, mut size) = (Uncancellable::begin(), std::ptr::null_mut(), 0);
    // SAFETY: the attributes are plain data, and are used only once the first call has filled them.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    let own = (start as u64, start as u64 + size as u64);
    room().set(Room { own: Some(own), ..room().get() });
    own
}

/// Only under the thread's guard.
#[inline]
pub fn with_room<T>(work: impl FnOnce() -> T) -> T {
    let (room, here) = (self::room().get(), arch::stack_pointer());
    if room.left_at != 0 || room.own.is_some_and(|(start, end)| (start + NEEDED..end).contains(&here)) {
        return work();
    }
    let (mut work, mut result) = (Some(work), None);
    on_spare_stack(&mut || result = work.take().map(|work| work()));
    result.expect("it has run")
}

#[cold]
fn on_spare_stack(work: &mut dyn FnMut()) {
    let spare = Some(room().get().spare).filter(|spare| !spare.is_null()).or_else(|| {
        let spare = mapping::try_anonymous::<u8>(GUARD + SIZE).ok()?;
        // SAFETY: it is the start of the new mapping.
        unsafe { libc::mprotect(spare.cast(), GUARD, libc::PROT_NONE) };
        Some(spare)
    });
    // Finding a call's route must go on without one.
    let Some(spare) = spare else { return work() };
    room().set(Room { spare, left_at: arch::stack_pointer(), ..room().get() });
    let work = || {
        own_stack();
        panic::catch_unwind(AssertUnwindSafe(work))
    };
    // SAFETY: the stack is this thread's alone, not in use, and aligned to a page. No panic leaves it.
    let result = unsafe { psm::on_stack(spare.add(GUARD), SIZE, work) };
    room().set(Room { left_at: 0, ..room().get() });
    result.unwrap_or_else(|panic| panic::resume_unwind(panic));
}

/// For a thread that exits.
pub fn give_back() {
    let room = room().get();
    if !room.spare.is_null() && room.left_at == 0 {
        self::room().set(Room { spare: std::ptr::null_mut(), ..room });
        // SAFETY: nothing is on it.
        unsafe { libc::munmap(room.spare.cast(), GUARD + SIZE) };
    }
}
