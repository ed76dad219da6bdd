//! The layout of a lane, which one thread at a time writes.
//!
//! The writer maps the head, so whatever it stores there outlives a SIGKILL. Records collect in the
//! head's buffer, and are appended to a segment when that is full. The lane's records are those
//! in its segments, followed by those in the buffer.

use std::path::{Path, PathBuf};

pub const MAGIC: [u8; 8] = *b"gputrace";

/// How many nested calls can be seen unfinished.
pub const SLOTS: usize = 8;
pub const SLOT_VALUES: usize = 496;
pub const BUFFER: usize = 124 << 10;
pub const MOST_RECORD: usize = 64 << 20;

/// The file of a lane's appended bytes from `start` on.
pub fn segment_path(lane: &Path, start: u64) -> PathBuf {
    lane.with_extension(start.to_string())
}

#[repr(C)]
pub struct Head {
    pub magic: [u8; 8],
    /// A [`Fill`]. One store changes both its parts, so they agree whenever the writer dies.
    pub fill: u64,
    pub slots: [Slot; SLOTS],
    pub buffer: [u8; BUFFER],
}

/// A call in progress.
#[repr(C)]
pub struct Slot {
    /// In ticks. Stored last, and zero when the slot is free.
    pub start: u64,
    pub function: u16,
    pub len: u16,
    /// The stack of a wait, or zero.
    pub site: u32,
    pub values: [u8; SLOT_VALUES],
}

/// How many bytes of records are whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    /// To its segments.
    pub appended: u64,
    pub buffered: usize,
}

impl Fill {
    const SHIFT: u32 = 20;

    #[inline]
    pub fn pack(self) -> u64 {
        self.appended << Self::SHIFT | self.buffered as u64
    }

    pub fn unpack(packed: u64) -> Fill {
        Fill { appended: packed >> Self::SHIFT, buffered: (packed % (1 << Self::SHIFT)) as usize }
    }
}
