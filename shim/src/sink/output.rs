//! The live log. Each entry is one `write`, which keeps it in order with the program's own output,
//! whole beside other processes' lines, and safe from a kill.

use super::stream::{Place, Stream};
use crate::guard::Uncancellable;
use crate::startup;
use gputrace_trace::event::ProcessInfo;
use gputrace_trace::options::{self, Settings, Topic};
use std::io;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

/// After this many more entries, the first failure has left the screen.
const BURYING_ENTRIES: usize = 24;

pub struct Output {
    settings: &'static Settings,
    file: Option<PathBuf>,
    /// Opened at the first line, so that a process with nothing to say creates nothing.
    stream: OnceLock<Option<Stream>>,
    is_stopped: AtomicBool,
    first_failure: Option<FirstFailure>,
}

/// Hands the first failure to `run`, if more lines bury it.
struct FirstFailure {
    path: PathBuf,
    line: OnceLock<Vec<u8>>,
    later_entries: AtomicUsize,
}

/// The stream of `run`, or else the one that this process started with.
fn standard_stream(settings: &Settings, fd: i32) -> Option<Place> {
    let of_run = settings.run.as_ref().and_then(|run| Place::behind(run.stream_link(fd), fd));
    of_run.or_else(|| startup::get().streams[fd as usize - 1].clone())
}

pub fn is_terminal(settings: &Settings) -> bool {
    settings.output.descriptor().and_then(|fd| standard_stream(settings, fd)).is_some_and(|place| place.is_terminal())
}

/// For trouble with the log itself.
pub fn say(message: &str) {
    let (Some(stderr), line) = (&startup::get().streams[1], format!("gputrace: {message}\n")) else { return };
    let write = |allowance| Stream::new(stderr.clone(), allowance).write(line.as_bytes());
    // One line may dip into the disk's reserve, but not pass the size limit.
    if write(0).is_err_and(|why| why.kind() == io::ErrorKind::StorageFull) {
        let _ = write(i64::MAX);
    }
}

impl Output {
    pub fn new(settings: &'static Settings, process: &ProcessInfo) -> Output {
        let file = match &settings.output {
            options::Output::File(pattern) => Some(pattern.for_process(process)),
            _ => None,
        };
        let repeats_failure = settings.topics().has(Topic::Errors) && settings.format == options::Format::Text;
        let first_failure = settings.run.as_ref().filter(|_| repeats_failure).map(|run| FirstFailure {
            path: run.buried_failure_file(),
            line: OnceLock::new(),
            later_entries: AtomicUsize::new(0),
        });
        Output { settings, file, stream: OnceLock::new(), is_stopped: AtomicBool::new(false), first_failure }
    }

    pub fn write(&self, lines: &[u8], is_failure: bool) {
        if let Some(stream) = self.stream.get_or_init(|| self.open())
            && !self.is_stopped.load(Relaxed)
            && let Err(why) = stream.write(lines)
            && !self.is_stopped.swap(true, Relaxed)
            && why.kind() != io::ErrorKind::BrokenPipe
        {
            say(&format!("the log stops here: {why}; the program goes on"));
        }
        if let Some(first_failure) = &self.first_failure {
            first_failure.follow(lines, is_failure);
        }
    }

    fn open(&self) -> Option<Stream> {
        let file = self.file.as_ref().and_then(|path| {
            Place::create(path)
                .inspect_err(|why| say(&format!("cannot write the log to {path:?}: {why}; it goes to stderr")))
                .ok()
        });
        let place = file.or_else(|| {
            standard_stream(self.settings, self.settings.output.descriptor().unwrap_or(libc::STDERR_FILENO))
        });
        place.map(|place| Stream::new(place, 0))
    }
}

impl FirstFailure {
    fn follow(&self, lines: &[u8], is_failure: bool) {
        let Some(line) = self.line.get() else {
            if is_failure {
                // The call's own line may come first, and the stack, which is indented, follows.
                let start = lines.windows(2).rposition(|pair| pair[0] == b'\n' && pair[1] != b' ');
                self.line.get_or_init(|| lines[start.map_or(0, |at| at + 1)..].into());
            }
            return;
        };
        if self.later_entries.load(Relaxed) <= BURYING_ENTRIES
            && self.later_entries.fetch_add(1, Relaxed) == BURYING_ENTRIES
        {
            let _uncancellable = Uncancellable::begin();
            // Another process may have been first, or `run` may be gone.
            let _ = gputrace_trace::files::create(&self.path, line);
        }
    }
}
