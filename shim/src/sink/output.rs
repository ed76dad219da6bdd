//! The live log. Each entry is one `write`, which keeps it in order with the program's own output,
//! whole beside other processes' lines, and safe from a kill.

use super::disk;
use crate::guard::Uncancellable;
use crate::startup;
use gputrace_trace::event::ProcessInfo;
use gputrace_trace::options::{self, Settings, Topic};
use gputrace_trace::record::{Body, Entry};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::mem::zeroed;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicI64, AtomicUsize, Ordering::Relaxed};

/// After this many more entries, the first failure has left the screen.
const BURYING_ENTRIES: usize = 24;

/// A mark on gputrace's open file, to tell it from one that the program opens under the same
/// number after closing all descriptors. A file without `O_ASYNC` never sends the signal.
const MARK: i32 = 61;
const F_SETSIG: i32 = 10;
const F_GETSIG: i32 = 11;

pub struct Output {
    place: options::Output,
    file: Option<PathBuf>,
    /// Opened at the first line, so that a process with nothing to say creates nothing.
    stream: OnceLock<Stream>,
    first_failure: Option<FirstFailure>,
}

struct Stream {
    fd: AtomicI32,
    /// The file, if gputrace opened it, and what it reads as the mark.
    own: Option<(PathBuf, i32)>,
    file_type: libc::mode_t,
    /// Bytes that may be written before the disk is checked again.
    allowance: AtomicI64,
    is_stopped: AtomicBool,
}

/// Hands the first failure to `run`, if more lines bury it.
struct FirstFailure {
    path: PathBuf,
    line: OnceLock<Vec<u8>>,
    later_entries: AtomicUsize,
}

pub fn is_terminal(place: &options::Output) -> bool {
    match place {
        options::Output::Stderr => io::stderr().is_terminal(),
        options::Output::Stdout => io::stdout().is_terminal(),
        options::Output::File(_) => false,
    }
}

/// For trouble with the log itself.
pub fn say(message: &str) {
    let (stderr, line) = (Stream::inherited(libc::STDERR_FILENO), format!("gputrace: {message}\n"));
    // One line may dip into the disk's reserve, but not pass the size limit.
    if stderr.write(line.as_bytes()).is_err_and(|why| why.kind() == io::ErrorKind::StorageFull) {
        let _ = write_all(libc::STDERR_FILENO, line.as_bytes());
    }
}

impl Output {
    pub fn new(settings: &Settings, process: &ProcessInfo) -> Output {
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
        Output { place: settings.output.clone(), file, stream: OnceLock::new(), first_failure }
    }

    pub fn write(&self, lines: &[u8], entry: &Entry) {
        let stream = self.stream.get_or_init(|| self.open());
        if let Err(why) = stream.write(lines)
            && !stream.is_stopped.swap(true, Relaxed)
            && why.kind() != io::ErrorKind::BrokenPipe
        {
            say(&format!("the log stops here: {why}; the program goes on"));
        }
        if let Some(first_failure) = &self.first_failure {
            first_failure.follow(lines, entry);
        }
    }

    fn open(&self) -> Stream {
        if let Some(path) = &self.file {
            match open_marked(path) {
                // SAFETY: it only reads the descriptor's state.
                Ok(fd) => return Stream::new(fd, Some((path.clone(), unsafe { libc::fcntl(fd, F_GETSIG) }))),
                Err(why) => say(&format!("cannot write the log to {path:?}: {why}; it goes to stderr")),
            }
        }
        Stream::inherited(if self.place == options::Output::Stdout { libc::STDOUT_FILENO } else { libc::STDERR_FILENO })
    }
}

/// Opens for appending, at a high number so that the program's own descriptors keep theirs.
fn open_marked(path: &Path) -> io::Result<RawFd> {
    let _uncancellable = Uncancellable::begin();
    let file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let duplicate = |lowest: i32| {
        // SAFETY: these only act on the new descriptor.
        Some(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) }).filter(|&fd| fd >= 0)
    };
    let fd = [960, 3].into_iter().find_map(duplicate).ok_or_else(io::Error::last_os_error)?;
    // SAFETY: as above.
    unsafe { libc::fcntl(fd, F_SETSIG, MARK) };
    Ok(fd)
}

fn stat(fd: RawFd) -> libc::stat {
    // SAFETY: it is plain data, which the call fills or leaves zeroed.
    unsafe {
        let mut stat = zeroed();
        libc::fstat(fd, &mut stat);
        stat
    }
}

impl Stream {
    fn new(fd: RawFd, own: Option<(PathBuf, i32)>) -> Stream {
        let file_type = stat(fd).st_mode & libc::S_IFMT;
        Stream {
            fd: fd.into(),
            own,
            file_type,
            allowance: AtomicI64::new(0),
            is_stopped: AtomicBool::new(file_type == 0),
        }
    }

    fn inherited(fd: RawFd) -> Stream {
        Stream::new(if startup::get().has_stream[fd as usize - 1] { fd } else { -1 }, None)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if self.is_stopped.load(Relaxed) {
            return Ok(());
        }
        if let Some((path, mark)) = &self.own
            // SAFETY: it only reads the descriptor's state.
            && unsafe { libc::fcntl(self.fd.load(Relaxed), F_GETSIG) } != *mark
        {
            self.fd.store(open_marked(path)?, Relaxed);
        }
        let fd = self.fd.load(Relaxed);
        match self.file_type {
            libc::S_IFIFO | libc::S_IFSOCK => return without_sigpipe(|| write_all(fd, bytes)),
            libc::S_IFREG if self.allowance.fetch_sub(bytes.len() as i64, Relaxed) < bytes.len() as i64 => {
                let (len, size) = (bytes.len() as u64, stat(fd).st_size as u64);
                self.allowance.store(disk::check_room(fd, len, size + len)? as i64, Relaxed);
            }
            _ => {}
        }
        write_all(fd, bytes)
    }
}

/// By bare system calls, which are no cancellation points.
fn write_all(fd: RawFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        // SAFETY: the pointer and length are a slice's.
        match usize::try_from(unsafe { libc::syscall(libc::SYS_write, fd, bytes.as_ptr(), bytes.len()) }) {
            Ok(written) => bytes = &bytes[written..],
            Err(_) => match io::Error::last_os_error() {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error if error.kind() == io::ErrorKind::WouldBlock => {
                    let _uncancellable = Uncancellable::begin();
                    // SAFETY: it is given one valid entry.
                    unsafe { libc::poll(&mut libc::pollfd { fd, events: libc::POLLOUT, revents: 0 }, 1, -1) };
                }
                error => return Err(error),
            },
        }
    }
    Ok(())
}

/// A reader that has gone away must not kill a program that would never have written to it.
fn without_sigpipe(write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    // SAFETY: the sets are plain data, and the thread's mask is put back.
    unsafe {
        let (mut pipe, mut old) = (zeroed(), zeroed());
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut old);
        let result = write();
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            let _uncancellable = Uncancellable::begin();
            libc::sigtimedwait(&pipe, std::ptr::null_mut(), &zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        result
    }
}

impl FirstFailure {
    fn follow(&self, lines: &[u8], entry: &Entry) {
        let Some(line) = self.line.get() else {
            if matches!(entry.body, Body::Call(call) if call.end.is_some_and(|(outcome, _)| outcome.is_failure())) {
                self.line.get_or_init(|| {
                    lines.split_inclusive(|&byte| byte == b'\n').next_back().unwrap_or_default().into()
                });
            }
            return;
        };
        if self.later_entries.load(Relaxed) <= BURYING_ENTRIES
            && self.later_entries.fetch_add(1, Relaxed) == BURYING_ENTRIES
        {
            let _uncancellable = Uncancellable::begin();
            // Another process may have been first, or `run` may be gone.
            let _ = File::create_new(&self.path).and_then(|mut file| file.write_all(line));
        }
    }
}
