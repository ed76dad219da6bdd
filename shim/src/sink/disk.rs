//! Keeps gputrace from filling a disk, and from earning the program a SIGXFSZ.

use std::io;
use std::mem::zeroed;
use std::os::fd::RawFd;

/// Free space that is left to the program: this, or a twentieth of a small disk.
const RESERVE: u64 = 256 << 20;

/// Checks that the file at `fd` may grow by `growth` bytes to the size `end`. Gives how many more
/// may follow without another check.
pub fn check_room(fd: RawFd, growth: u64, end: u64) -> io::Result<u64> {
    // SAFETY: both are plain data, which the calls fill.
    let (limit, disk) = unsafe {
        let (mut limit, mut disk) = (zeroed::<libc::rlimit>(), zeroed::<libc::statfs>());
        libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit);
        libc::fstatfs(fd, &mut disk);
        (limit.rlim_cur, disk)
    };
    if end > limit {
        return Err(io::Error::other("the file would pass the process's size limit (ulimit -f)"));
    }
    let bytes = |blocks: u64| blocks.saturating_mul(disk.f_bsize as u64);
    let reserve = RESERVE.min(bytes(disk.f_blocks) / 20);
    // Some network and FUSE file systems report no size at all.
    let free = if disk.f_blocks == 0 { u64::MAX } else { bytes(disk.f_bavail) };
    match free.checked_sub(reserve + growth) {
        None => Err(io::Error::new(
            io::ErrorKind::StorageFull,
            format!("its disk is down to the last {} MiB, which gputrace leaves free", reserve >> 20),
        )),
        Some(_) if limit != libc::RLIM_INFINITY => Ok(0),
        Some(spare) => Ok(spare.min(1 << 20)),
    }
}
