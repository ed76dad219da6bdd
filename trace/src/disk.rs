//! Keeps gputrace from filling a disk, and from earning the program a SIGXFSZ.

use rustix::process::{Resource, getrlimit};
use std::io;
use std::os::fd::AsFd;

/// Free space that is left to the program: this, or a twentieth of a small disk.
const RESERVE: u64 = 256 << 20;

/// Checks that the file at `fd` may grow by `growth` bytes to the size `end`. Gives how many more
/// may follow without another check.
pub fn check_room(fd: impl AsFd, growth: u64, end: u64) -> io::Result<u64> {
    let limit = getrlimit(Resource::Fsize).current;
    if limit.is_some_and(|limit| end > limit) {
        return Err(io::Error::other("the file would pass the process's size limit (ulimit -f)"));
    }
    let bytes = |disk: rustix::fs::StatFs| {
        [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_bsize as u64))
    };
    let [size, free] = rustix::fs::fstatfs(fd).map_or([0; 2], bytes);
    let reserve = RESERVE.min(size / 20);
    // Some network and FUSE file systems report no size at all.
    let free = if size == 0 { u64::MAX } else { free };
    match free.checked_sub(reserve + growth) {
        None => Err(io::Error::new(
            io::ErrorKind::StorageFull,
            format!("its disk is down to the last {} MiB, which gputrace leaves free", reserve >> 20),
        )),
        Some(_) if limit.is_some() => Ok(0),
        Some(spare) => Ok(spare.min(1 << 20)),
    }
}
