//! What is left to say when the process exits.

use crate::{builds, process, thread};
use gputrace_trace::options::Topic;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// Unlike `atexit`, this does not tie the handler to this library's own destructors, and gives it the status.
fn at_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
    }
    // SAFETY: the library is never unloaded.
    unsafe { on_exit(handler, data) };
}

/// Handlers run last to first, so this one runs before those that the drivers and runtimes have by now.
pub fn before_drivers_end(handler: fn()) {
    extern "C" fn run(_: c_int, handler: *mut c_void) {
        // SAFETY: it is the one that was given below.
        unsafe { std::mem::transmute::<*mut c_void, fn()>(handler)() }
    }
    at_exit(run, handler as *mut c_void);
}

pub fn watch_for_beginning() {
    static IS_WATCHING: AtomicBool = AtomicBool::new(false);
    if !IS_WATCHING.swap(true, Relaxed) {
        before_drivers_end(|| HAS_BEGUN.store(true, Relaxed));
    }
}

pub fn has_begun() -> bool {
    HAS_BEGUN.load(Relaxed)
}

extern "C" fn conclude(status: c_int, _: *mut c_void) {
    thread::local().with_thread(|thread| {
        if thread.settings().replace.is_some() {
            builds::report_unused_edits(thread);
        }
        thread.resume();
        thread.report_leaks(0);
        if thread.settings().wants(Topic::Mem) {
            thread.take_census(None);
        }
        thread.report_unpicked();
        thread.report_uninjected();
        if let Some(lost @ 1..) = thread.process.lost_calls().map(|lost| lost.load(Relaxed)) {
            thread.notice(format!("{lost} calls could not be recorded"));
        }
        thread.report_summary();
        thread.report_tallies();
        if let Some(Ok(files)) = thread.process.files() {
            files.mark_exit(status as u8);
        }
    });
}

/// Other libraries' destructors run after this one, and release what they hold. A handler that is
/// added now runs after them all.
#[used]
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = {
    extern "C" fn destruct() {
        if process::has_started() {
            at_exit(conclude, ptr::null_mut());
        }
    }
    destruct
};
