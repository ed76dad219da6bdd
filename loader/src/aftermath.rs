//! What `run` can tell of processes that ended without exiting: the call that each thread was in,
//! and the launches that were pending.

use gputrace_trace::options::Settings;
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::render::Log;
use gputrace_trace::run::Run;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// A job of many ranks is killed as one.
const MOST_PROCESSES: usize = 8;

fn is_running(pid: u32) -> bool {
    // A zombie has no program any more.
    std::fs::read_link(format!("/proc/{pid}/exe")).is_ok()
}

/// `status` is that of the program, which may be a shell or a launcher around the one that died.
pub fn describe(run: &Run, settings: &Settings, status: ExitStatus) -> Vec<String> {
    let folder = settings.record.clone().unwrap_or(run.board_folder());
    let Some(recording) = (!status.success()).then(|| Recording::open(&folder).ok()).flatten() else {
        return Vec::new();
    };
    let signal = status.signal().or(status.code().filter(|&code| code > 128).map(|code| code - 128));
    let has_crashed =
        matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT | libc::SIGILL | libc::SIGFPE));
    let tell = |process: &Process| {
        let (info, dictionary) = (&process.manifest.process, &recording.dictionaries[process.dictionary].1);
        (process.manifest.run == Some(run.start_unix_ns) && !process.has_exited() && !is_running(info.pid))
            .then_some(())?;
        let (calls, mut launches) = (process.unfinished_calls(), Vec::new());
        for track in &process.board().tracks {
            track.list(dictionary, &mut launches);
        }
        let is_program = info.parent == std::process::id();
        (!calls.is_empty() || (signal.is_some() && !launches.is_empty()) || (has_crashed && is_program))
            .then_some(())?;
        let how = if is_program { format!("died by {status}") } else { "ended without exiting".into() };
        let idle = if calls.is_empty() { "  no thread was in a GPU call\n" } else { "" };
        let details = Log::new(settings, dictionary, false).last_moments(&calls, &launches, process);
        Some(format!("process {} ({:?}) {how}:\n{idle}{details}", info.pid, info.program).trim_end().into())
    };
    recording.processes.iter().filter_map(tell).take(MOST_PROCESSES).collect()
}
