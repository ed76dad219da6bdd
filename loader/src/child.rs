//! Runs the program such that neither it nor whoever started gputrace can tell the difference.

use std::io;
use std::mem::zeroed;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::ptr::null_mut;
use std::time::Duration;

/// Job control stops gputrace together with the program.
const LEFT_ALONE: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

pub const TICK: Duration = Duration::from_millis(20);

/// Waits for the program, and passes on the signals that were meant for it. Meanwhile it calls `tick` at each [`TICK`].
pub fn supervise(command: &mut Command, mut tick: Option<impl FnMut()>) -> io::Result<ExitStatus> {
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
        let (mut witness, mut sent_to_group) = (Witness::start(awaited), 0u64);
        let mut child = command.spawn()?;
        let pid = child.id() as libc::pid_t;
        loop {
            let mut info: libc::siginfo_t = zeroed();
            let timeout = libc::timespec { tv_sec: 0, tv_nsec: TICK.subsec_nanos().into() };
            let signal = libc::sigtimedwait(&awaited, &mut info, tick.as_ref().map_or(std::ptr::null(), |_| &timeout));
            tick.iter_mut().for_each(|tick| tick());
            if signal == libc::SIGCHLD
                && let Some(status) = child.try_wait()?
            {
                return Ok(status);
            }
            if signal < 0 || signal == libc::SIGCHLD {
                continue;
            }
            if let Some(had) = witness.as_ref().map(Witness::signals).filter(|&had| had != 0) {
                (sent_to_group, witness) = (sent_to_group | had, Witness::start(awaited));
            }
            let went_to_group = sent_to_group >> (signal - 1) & 1 == 1;
            if went_to_group {
                sent_to_group &= !(1 << (signal - 1));
                // `timeout` signals its child and then the group, which the program would take as one.
                libc::sigtimedwait(&only(signal), null_mut(), &zeroed());
            }
            if info.si_pid() != pid && !(went_to_group && libc::getpgid(pid) == libc::getpgrp()) {
                libc::kill(pid, signal);
            }
        }
    }
}

fn only(signal: i32) -> libc::sigset_t {
    // SAFETY: the set is plain data.
    unsafe {
        let mut set = zeroed();
        libc::sigaddset(&mut set, signal);
        set
    }
}

/// An idle process that nobody signals by its id. A signal that it gets too was sent to the whole
/// group, by a terminal or a supervisor, so the program has had it already. To many programs a
/// second one means "do not clean up".
struct Witness(Child);

impl Witness {
    /// It is not a fork of gputrace, so that `pkill gputrace` misses it.
    fn start(blocked: libc::sigset_t) -> Option<Witness> {
        let mut command = Command::new("/bin/cat");
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the call is signal-safe.
        unsafe {
            command.pre_exec(move || {
                libc::sigprocmask(libc::SIG_SETMASK, &blocked, null_mut());
                Ok(())
            })
        };
        command.spawn().ok().map(Witness)
    }

    /// Those that it has had, with bit 0 for signal 1.
    fn signals(&self) -> u64 {
        // The sender may still be on its way through the group.
        std::thread::sleep(Duration::from_millis(20));
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap_or_default();
        let pending =
            status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
        pending.unwrap_or(0)
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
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
        libc::sigprocmask(libc::SIG_UNBLOCK, &only(signal), null_mut());
        libc::raise(signal);
    }
    // The first process of a container cannot be killed from within.
    128 + signal
}
