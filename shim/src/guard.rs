//! Keeps gputrace's own code from showing in the program: by re-entry, `errno`, a panic or a
//! thread cancellation.

use std::cell::Cell;
use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_OFF: AtomicBool = AtomicBool::new(false);

/// One for each thread.
pub struct Guard {
    inside: Cell<bool>,
    errno: Cell<*mut c_int>,
}

impl Guard {
    pub const fn new() -> Guard {
        Guard { inside: Cell::new(false), errno: Cell::new(std::ptr::null_mut()) }
    }

    /// Runs `work`, unless this thread is in gputrace's code already or tracing is off.
    /// GPU calls that `work` makes go to the driver untraced.
    #[inline(always)]
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.enter_with(true, work)
    }

    /// Unless it `keeps_errno`, `work` must leave that alone.
    #[inline(always)]
    pub fn enter_with<T>(&self, keeps_errno: bool, work: impl FnOnce() -> T) -> Option<T> {
        if self.inside.get() || IS_OFF.load(Relaxed) { None } else { self.run(keeps_errno, work) }
    }

    pub fn is_held(&self) -> bool {
        self.inside.get()
    }

    /// # Safety
    /// The work that it is held for must never go on.
    pub unsafe fn leave(&self) {
        self.inside.set(false);
    }

    /// Runs `work` even then: for what the program cannot go on without.
    #[inline(always)]
    pub fn always<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        self.run(true, work)
    }

    #[inline(always)]
    fn run<T>(&self, keeps_errno: bool, work: impl FnOnce() -> T) -> Option<T> {
        let was_inside = self.inside.replace(true);
        if keeps_errno && self.errno.get().is_null() {
            // SAFETY: it has no preconditions.
            self.errno.set(unsafe { libc::__errno_location() });
        }
        // SAFETY: a thread's `errno` lasts as long as the thread.
        let errno = keeps_errno.then(|| unsafe { &*self.errno.get().cast::<Cell<c_int>>() });
        let saved = errno.map(|errno| (errno, errno.get()));
        let work = AssertUnwindSafe(work);
        let result = panic::catch_unwind(
            #[inline(always)]
            || ({ work }.0)(),
        )
        .ok();
        if let Some((errno, value)) = saved {
            errno.set(value);
        }
        self.inside.set(was_inside);
        result
    }
}

/// The library has a standard library of its own, so this leaves a Rust program's hook alone.
pub fn stop_tracing_on_panic() {
    panic::set_hook(Box::new(|info| {
        turn_off(format_args!("tracing is off after a bug in gputrace; the program goes on: {info}"))
    }));
}

/// For good. Only the first `reason` is said.
pub fn turn_off(reason: std::fmt::Arguments) {
    if !IS_OFF.swap(true, Relaxed) {
        crate::sink::say(&reason.to_string());
    }
}

pub fn is_off() -> bool {
    IS_OFF.load(Relaxed)
}

/// While one lives, the thread acts on no `pthread_cancel`. File calls would, and the unwinding
/// could not cross [`Guard`].
pub struct Uncancellable(c_int);

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, old: &mut c_int) -> c_int;
}

impl Uncancellable {
    pub fn begin() -> Uncancellable {
        let mut old = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut old);
        Uncancellable(old)
    }
}

impl Drop for Uncancellable {
    fn drop(&mut self) {
        pthread_setcancelstate(self.0, &mut 0);
    }
}
