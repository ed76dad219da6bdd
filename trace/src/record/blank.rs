//! The record of a call that has succeeded, ready but for a few small numbers.

use super::wire::{Tag, Writer};
use super::{Cursor, Ticks, begin, finish};
use gputrace_api::FunctionId;

/// A place past any blank's end, for a number that is not wanted.
const NOWHERE: u8 = 30;
pub const NUMBERS: usize = 3;
/// So much that no place needs a check.
pub const ROOM: usize = 258;
const ELAPSED: usize = 4;
const DURATION: usize = 8;

pub struct Blank {
    bytes: [u8; 32],
    places: [u8; NUMBERS],
    size: u8,
}

impl Blank {
    /// `values` writes them with [`Writer::blank_head`], and sets the place of each number.
    pub fn new(function: FunctionId, values: impl FnOnce(&mut Writer, &mut [u8; NUMBERS])) -> Blank {
        let (mut bytes, mut places) = ([0; 64], [NOWHERE; NUMBERS]);
        let mut out = begin(&mut bytes, function);
        assert_eq!([3, 2].map(|size| usize::from(out.blank_head(Tag::Unsigned, size))), [ELAPSED, DURATION]);
        out.signed(0);
        values(&mut out, &mut places);
        let end = out.position();
        assert!(end <= NOWHERE.into());
        Blank { size: finish(&mut bytes, end) as u8, places, bytes: *bytes.first_chunk().expect("it is longer") }
    }
}

impl Cursor {
    /// Writes a whole record with each number in its place, and gives its size. Nothing if one is too large:
    /// the first has two bytes, and the others one.
    #[inline(always)]
    pub fn write_blank(
        &mut self,
        buffer: &mut [u8; ROOM],
        blank: &Blank,
        (start, end): (Ticks, Ticks),
        numbers: [u64; NUMBERS],
    ) -> Option<usize> {
        let (elapsed, duration) = (end.0.wrapping_sub(self.ticks.0), end.0.wrapping_sub(start.0));
        let [first, second, third] = numbers;
        if (elapsed >> 8 | duration | first) >> 8 | second | third > 0xff {
            return None;
        }
        buffer[..32].copy_from_slice(&blank.bytes);
        self.ticks = end;
        buffer[ELAPSED..][..3].copy_from_slice(&elapsed.to_le_bytes()[..3]);
        buffer[DURATION..][..2].copy_from_slice(&duration.to_le_bytes()[..2]);
        let [a, b, c] = blank.places.map(usize::from);
        buffer[a..a + 2].copy_from_slice(&first.to_le_bytes()[..2]);
        (buffer[b], buffer[c]) = (second as u8, third as u8);
        Some(blank.size.into())
    }
}
