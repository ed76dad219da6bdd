//! What can be told of processes that ended without exiting: when and how, the call that each thread
//! was in, and the launches that were pending.

use gputrace_trace::options::Settings;
use gputrace_trace::recording::{Ending, Process, Recording};
use gputrace_trace::render::Log;
use gputrace_trace::run::Run;
use std::collections::HashMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// A job of many ranks is killed as one.
const MOST_PROCESSES: usize = 8;

/// When each rank was first seen to be gone. A launcher reaps them, so their signals cannot be known,
/// but their order tells the one that crashed from those that were then killed.
#[derive(Default)]
pub struct Deaths(HashMap<u32, Ending>);

impl Deaths {
    pub fn look(&mut self, run: &Run) {
        let files = std::fs::read_dir(run.ranks_folder()).into_iter().flatten().flatten();
        for pid in files.filter_map(|file| file.file_name().to_str()?.parse().ok()) {
            // A zombie has no program any more.
            if !self.0.contains_key(&pid) && std::fs::read_link(format!("/proc/{pid}/exe")).is_err() {
                self.0.insert(pid, Ending::now(None, None));
            }
        }
    }

    /// Adds to the recording what a process could not. `status` is the program's.
    pub fn record(&self, process: &Process, status: ExitStatus) {
        let info = &process.manifest.process;
        let ending = match info.parent == std::process::id() {
            true => Some(Ending::now(status.code().map(|code| code as u8), status.signal())),
            false if process.is_running() => None,
            false if status.success() => Some(Ending { unmissed: true, ..Ending::now(None, None) }),
            false => self.0.get(&info.pid).copied(),
        };
        // It fails for a process that has written its own.
        let _ = ending.map(|ending| ending.write(&process.folder));
    }
}

pub fn is_crash(signal: Option<i32>) -> bool {
    matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS | libc::SIGABRT | libc::SIGILL | libc::SIGFPE))
}

/// Such as `signal: 11 (SIGSEGV)`.
pub fn signal_name(signal: i32) -> String {
    ExitStatus::from_raw(signal & 0x7f).to_string()
}

/// `signal` has ended the process itself if `how` says so, and otherwise what was around it.
fn tell(
    recording: &Recording,
    process: &Process,
    settings: &Settings,
    signal: Option<i32>,
    how: Option<String>,
) -> Option<String> {
    (!process.is_running()).then_some(())?;
    let (info, dictionary) = (&process.manifest.process, recording.dictionary_of(process));
    let (calls, launches) = (process.unfinished_calls(), process.pending(dictionary));
    (!calls.is_empty() || (signal.is_some() && !launches.is_empty()) || (is_crash(signal) && how.is_some()))
        .then_some(())?;
    let how = how.map_or("ended without exiting".into(), |how| format!("died by {how}"));
    let rank = info.rank.map(|rank| format!(", rank {rank},")).unwrap_or_default();
    let idle = if calls.is_empty() { "  no thread was in a GPU call\n" } else { "" };
    let details = Log::new(settings, dictionary, false).last_moments(&calls, &launches, process);
    Some(format!("process {} ({:?}){rank} {how}:\n{idle}{details}", info.pid, info.program).trim_end().into())
}

/// `status` is that of the program, which may be a shell or a launcher around the one that died.
pub fn of_run(run: &Run, settings: &Settings, status: ExitStatus) -> Vec<String> {
    let folder = settings.record.clone().unwrap_or(run.board_folder());
    let Some(recording) = (!status.success()).then(|| Recording::open(&folder).ok()).flatten() else {
        return Vec::new();
    };
    let signal = status.signal().or(status.code().filter(|&code| code > 128).map(|code| code - 128));
    let own =
        recording.processes.iter().filter(|one| one.manifest.run == Some(run.start_unix_ns) && one.ending().is_none());
    let how = |process: &Process| (process.manifest.process.parent == std::process::id()).then(|| status.to_string());
    own.filter_map(|process| tell(&recording, process, settings, signal, how(process))).take(MOST_PROCESSES).collect()
}

pub fn of_recording(recording: &Recording, settings: &Settings) -> Vec<String> {
    let told = recording.processes.iter().filter_map(|process| {
        let ending = process.ending();
        let signal = ending.and_then(|ending| ending.signal);
        ending.map_or(process.is_local(), |ending| ending.status.is_none()).then_some(())?;
        let was_killed = ending.is_none_or(|ending| !ending.unmissed);
        tell(recording, process, settings, signal.or(was_killed.then_some(libc::SIGKILL)), signal.map(signal_name))
    });
    told.take(MOST_PROCESSES).collect()
}
