//! `--on-error`.

use crate::thread::{self, Thread};
use gputrace_trace::options::OnError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

fn is_debugged() -> bool {
    let status = std::fs::read_to_string("/proc/thread-self/status").unwrap_or_default();
    status.lines().any(|line| line.strip_prefix("TracerPid:").is_some_and(|pid| pid.trim() != "0"))
}

/// No lock may be held.
pub fn on_error(thread: &mut Thread) {
    let action = thread.settings().on_error;
    if action == OnError::Continue || thread.process.failures.has_stopped.swap(true, Relaxed) {
        return;
    }
    // SAFETY: these only change how the process ends, or who may debug it. `exit` never returns to
    // the work that the guard was held for.
    unsafe {
        match action {
            OnError::Exit => {
                // The program's exit handlers make calls too.
                thread::local().guard.leave();
                libc::exit(1)
            }
            OnError::Abort => {
                let mut limit = std::mem::zeroed::<libc::rlimit>();
                libc::getrlimit(libc::RLIMIT_CORE, &mut limit);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
                libc::signal(libc::SIGABRT, libc::SIG_DFL);
                libc::abort()
            }
            _ if is_debugged() => {}
            _ => {
                // Otherwise only an ancestor may attach. It must still be the same user.
                libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY);
                thread.notice(format!("waiting for a debugger: gdb -p {} -ex continue", std::process::id()));
                while !is_debugged() {
                    std::thread::sleep(Duration::from_millis(100));
                }
                libc::prctl(libc::PR_SET_PTRACER, 0);
            }
        }
    }
    crate::arch::breakpoint();
}
