//! Runs the program such that neither it nor whoever started gputrace can tell the difference.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::ptr::null_mut;

/// Job control stops gputrace together with the program.
const LEFT_ALONE: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// Waits for the program, and passes on the signals that were meant for it.
pub fn supervise(command: &mut Command) -> io::Result<ExitStatus> {
    // SAFETY: the sets and actions are plain data, and the child makes only signal-safe calls.
    unsafe {
        let (mut awaited, mut mask) = (zeroed(), zeroed());
        libc::sigfillset(&mut awaited);
        for signal in LEFT_ALONE {
            libc::sigdelset(&mut awaited, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &awaited, &mut mask);
        // An ignored SIGCHLD would lose the exit status, and spawning resets SIGPIPE.
        let actions = [libc::SIGCHLD, libc::SIGPIPE].map(|signal| (signal, libc::signal(signal, libc::SIG_DFL)));
        command.pre_exec(move || {
            // SIGKILL cannot be passed on, but whoever sends it means the program.
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            for (signal, action) in actions {
                libc::signal(signal, action);
            }
            libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
            Ok(())
        });
        let mut child = command.spawn()?;
        let pid = child.id() as libc::pid_t;
        loop {
            let mut info: libc::siginfo_t = zeroed();
            let signal = libc::sigwaitinfo(&awaited, &mut info);
            if signal == libc::SIGCHLD
                && let Some(status) = child.try_wait()?
            {
                return Ok(status);
            }
            // A terminal signals the whole group, so the program has had those already. A hangup
            // goes to a session's leader alone.
            let is_from_terminal =
                info.si_code == libc::SI_KERNEL && matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGWINCH);
            if signal > 0 && signal != libc::SIGCHLD && !is_from_terminal && info.si_pid() != pid {
                libc::kill(pid, signal);
            }
        }
    }
}

/// Dies by the signal that killed the program, or else gives its exit code.
pub fn end_like(status: ExitStatus) -> i32 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or_default() };
    // SAFETY: these only change how this process ends.
    unsafe {
        // A core dump of gputrace would overwrite the program's.
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        let mut only = zeroed();
        libc::sigaddset(&mut only, signal);
        libc::sigprocmask(libc::SIG_UNBLOCK, &only, null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot be killed from within.
    128 + signal
}
