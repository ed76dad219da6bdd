//! Keeps gputrace from filling a disk, and from earning the program a SIGXFSZ.

use crate::words;
use rustix::process::{Resource, getrlimit};
use std::io;
use std::os::fd::AsFd;

/// Free space that is left to the program: this, or a twentieth of a small disk.
const RESERVE: u64 = 256 << 20;

/// What a log writes unchecked comes out of the reserve if others have taken the room meanwhile.
/// So each may write only so small a part of it that it takes this many logs to fill the disk.
const UNCHECKED_SHARES: u64 = 256;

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
    // Some network and FUSE file systems report no size at all.
    let (reserve, free) = if size == 0 { (RESERVE, u64::MAX) } else { (RESERVE.min(size / 20), free) };
    match free.checked_sub(reserve + growth) {
        None => Err(io::Error::new(
            io::ErrorKind::StorageFull,
            format!("its disk is down to the last {}, which gputrace leaves free", words::size(reserve)),
        )),
        Some(_) if limit.is_some() => Ok(0),
        Some(spare) => Ok(spare.min(reserve / UNCHECKED_SHARES)),
    }
}
