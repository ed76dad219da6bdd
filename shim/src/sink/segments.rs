//! The files that lanes append to. Under `--keep` they are short, and the one that was written longest ago goes first.

use crate::shared::Shared;
use gputrace_trace::recording::lane::{Head, segment_path};
use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// So much of the room is dropped at a time.
const PARTS: u64 = 8;

struct Segment {
    lane: PathBuf,
    start: u64,
    size: u64,
}

/// One process's.
pub struct Segments {
    room: Option<u64>,
    heads: AtomicU64,
    /// The bytes that they take up, and the segments by their last write.
    kept: Shared<(u64, VecDeque<Segment>)>,
}

fn open(lane: &Path, start: u64, is_new: bool) -> io::Result<File> {
    File::options().write(true).create(is_new).truncate(false).mode(0o600).open(segment_path(lane, start))
}

impl Segments {
    pub fn new(room: Option<u64>) -> Segments {
        Segments { room, heads: AtomicU64::new(0), kept: Shared::default() }
    }

    pub fn count_head(&self) {
        self.heads.fetch_add(size_of::<Head>() as u64, Relaxed);
    }

    /// Heads cannot be dropped, and half of the room is always left for segments.
    pub fn is_overfull(&self) -> bool {
        self.room.is_some_and(|room| self.heads.load(Relaxed) > room / 2)
    }

    /// The file for `growth` more bytes at `offset` of a lane, and where it starts.
    pub fn open(&self, lane: &Path, is_lasting: bool, offset: u64, growth: u64) -> io::Result<(File, u64)> {
        let Some(room) = self.room.filter(|_| !is_lasting) else { return Ok((open(lane, 0, offset == 0)?, 0)) };
        let (used, segments) = &mut *self.kept.lock();
        // One that starts here is of a write that failed.
        let goes_on = |old: &Segment| {
            old.start == offset || (old.start + old.size == offset && old.size + growth <= room / PARTS)
        };
        let old = segments.iter().rposition(|old| old.lane == lane && goes_on(old)).and_then(|at| segments.remove(at));
        let mut own = old.unwrap_or_else(|| Segment { lane: lane.into(), start: offset, size: 0 });
        let size = offset + growth - own.start;
        *used = *used + size - std::mem::replace(&mut own.size, size);
        while *used > room - self.heads.load(Relaxed).min(room / 2)
            && let Some(oldest) = segments.pop_front()
        {
            let _ = fs::remove_file(segment_path(&oldest.lane, oldest.start));
            *used -= oldest.size;
        }
        let start = own.start;
        segments.push_back(own);
        Ok((open(lane, start, start == offset)?, start))
    }
}
