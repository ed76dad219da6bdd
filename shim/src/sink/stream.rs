//! A file that the log is written to, followed by identity rather than by descriptor: the program
//! may close or redirect any descriptor, and its own files must never get gputrace's lines.

use crate::guard::Uncancellable;
use gputrace_trace::disk;
use std::ffi::{CStr, CString, OsStr};
use std::fs::{self, File};
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, AtomicI64, Ordering::Relaxed};

#[derive(Clone, Copy, PartialEq, Eq)]
struct Identity {
    device: (u32, u32),
    inode: u64,
    file_type: u32,
}

/// Asks for no times: that would make the kernel keep finer ones, and slow every write.
fn status(fd: RawFd, path: &CStr, wanted: u32) -> Option<libc::statx> {
    // SAFETY: it is plain data, which the call fills.
    unsafe {
        let mut found = zeroed();
        (libc::statx(fd, path.as_ptr(), libc::AT_EMPTY_PATH, wanted, &mut found) == 0).then_some(found)
    }
}

fn identity(fd: RawFd, path: &CStr) -> Option<Identity> {
    let found = status(fd, path, libc::STATX_INO | libc::STATX_TYPE)?;
    let (device, file_type) = ((found.stx_dev_major, found.stx_dev_minor), u32::from(found.stx_mode) & libc::S_IFMT);
    Some(Identity { device, inode: found.stx_ino, file_type })
}

/// A file, with the descriptor that it may still have and a path that may still lead to it.
#[derive(Clone)]
pub struct Place {
    identity: Identity,
    fd: RawFd,
    path: PathBuf,
}

impl Place {
    /// What the descriptor is now.
    pub fn of_descriptor(fd: RawFd) -> Option<Place> {
        Some(Place {
            identity: identity(fd, c"")?,
            fd,
            path: fs::read_link(format!("/proc/self/fd/{fd}")).unwrap_or_default(),
        })
    }

    /// What `link` leads to, which `fd` is too unless it has been redirected.
    pub fn behind(link: PathBuf, fd: RawFd) -> Option<Place> {
        Some(Place { identity: identity_at(link.as_os_str())?, fd, path: link })
    }

    pub fn create(path: &Path) -> io::Result<Place> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let fd = open_high(path, true)?;
        Ok(Place { identity: identity(fd, c"").ok_or_else(io::Error::last_os_error)?, fd, path: path.into() })
    }

    pub fn is_terminal(&self) -> bool {
        // SAFETY: it only reads the descriptor's state.
        self.is_at(self.fd) && unsafe { libc::isatty(self.fd) } == 1
    }

    fn is_at(&self, fd: RawFd) -> bool {
        identity(fd, c"") == Some(self.identity)
    }
}

fn identity_at(path: &OsStr) -> Option<Identity> {
    identity(libc::AT_FDCWD, &CString::new(path.as_bytes()).ok().filter(|path| !path.is_empty())?)
}

/// Opens for appending, at a high number so that the program's own descriptors keep theirs.
fn open_high(path: &Path, create: bool) -> io::Result<RawFd> {
    let _uncancellable = Uncancellable::begin();
    // Opening a pipe again would wait for ever if its reader has gone.
    let flags = libc::O_NOCTTY | if create { 0 } else { libc::O_NONBLOCK };
    let file = File::options().append(true).create(create).mode(0o600).custom_flags(flags).open(path)?;
    let duplicate = |lowest: i32| {
        // SAFETY: it only acts on the new descriptor.
        Some(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest) }).filter(|&fd| fd >= 0)
    };
    [960, 3].into_iter().find_map(duplicate).ok_or_else(io::Error::last_os_error)
}

pub struct Stream {
    place: Place,
    fd: AtomicI32,
    /// Bytes that may be written before the disk is checked again.
    allowance: AtomicI64,
}

impl Stream {
    pub fn new(place: Place, allowance: i64) -> Stream {
        Stream { fd: place.fd.into(), place, allowance: allowance.into() }
    }

    /// Drops the bytes while the file is out of reach: the program may yet restore its stream.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let (fd, len) = (self.fd.load(Relaxed), bytes.len() as u64);
        let Some(fd) = Some(fd).filter(|&fd| self.place.is_at(fd)).or_else(|| self.reopen()) else { return Ok(()) };
        match self.place.identity.file_type {
            libc::S_IFIFO | libc::S_IFSOCK => return without_sigpipe(|| write_all(fd, bytes)),
            libc::S_IFREG if self.allowance.fetch_sub(len as i64, Relaxed) < len as i64 => {
                let size = status(fd, c"", libc::STATX_SIZE).map_or(0, |found| found.stx_size);
                // SAFETY: it is only asked which disk it is on.
                let file = unsafe { BorrowedFd::borrow_raw(fd) };
                self.allowance.store(disk::check_room(file, len, size + len)? as i64, Relaxed);
            }
            _ => {}
        }
        write_all(fd, bytes)
    }

    fn reopen(&self) -> Option<RawFd> {
        let path = Some(&self.place.path).filter(|path| identity_at(path.as_os_str()) == Some(self.place.identity))?;
        open_high(path, false).ok().inspect(|&fd| self.fd.store(fd, Relaxed))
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
