//! Memory from the kernel: zeroed, paid for only when touched, and never given back.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

fn map<T>(count: usize, flags: i32, fd: i32) -> io::Result<*mut T> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the kernel picks an address that is not in use.
    match unsafe { libc::mmap(std::ptr::null_mut(), count * size_of::<T>(), access, flags, fd, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        address => Ok(address.cast()),
    }
}

pub fn try_anonymous<T>(count: usize) -> io::Result<*mut T> {
    map(count, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE, -1)
}

pub fn anonymous_array<T>(count: usize) -> *mut T {
    try_anonymous(count).expect("out of memory")
}

pub fn anonymous<T>() -> *mut T {
    anonymous_array(1)
}

/// The start of `file`. What is stored there reaches the file even if the process is killed.
pub fn shared<T>(file: &File) -> io::Result<*mut T> {
    map(1, libc::MAP_SHARED, file.as_raw_fd())
}
