//! The record of a call that has succeeded, ready but for a few small numbers.

use super::wire::{Tag, Writer};
use super::{Cursor, Ticks, begin, finish};
use gputrace_api::FunctionId;

/// A place past any blank's end, for a number that is not wanted.
pub const NOWHERE: u8 = 30;
const ELAPSED: usize = 4;
const DURATION: usize = 8;

pub struct Blank {
    bytes: [u8; 32],
    size: u8,
}

impl Blank {
    /// `values` writes them with [`Writer::blank_head`].
    pub fn new(function: FunctionId, values: impl FnOnce(&mut Writer)) -> Blank {
        let mut bytes = [0; 64];
        let mut out = begin(&mut bytes, function);
        assert_eq!([3, 2].map(|size| usize::from(out.blank_head(Tag::Unsigned, size))), [ELAPSED, DURATION]);
        out.signed(0);
        values(&mut out);
        let end = out.position();
        assert!(end <= NOWHERE.into());
        Blank { size: finish(&mut bytes, end) as u8, bytes: *bytes.first_chunk().expect("it is longer") }
    }
}

impl Cursor {
    /// Writes a whole record with each number in its place, and gives its size. Nothing if one is too large:
    /// the first has two bytes, and the others one.
    #[inline(always)]
    pub fn write_blank<const N: usize>(
        &mut self,
        buffer: &mut [u8; 32],
        blank: &Blank,
        (start, end): (Ticks, Ticks),
        mut numbers: [(u8, u64); N],
    ) -> Option<usize> {
        let (elapsed, duration) = (end.0.wrapping_sub(self.ticks.0), end.0.wrapping_sub(start.0));
        let high = (numbers[0].0 + 1, numbers[0].1 >> 8);
        numbers[0].1 &= 0xff;
        if numbers.iter().fold(elapsed >> 16 | duration >> 8 | high.1, |bits, number| bits | number.1) > 0xff {
            return None;
        }
        (*buffer, self.ticks) = (blank.bytes, end);
        buffer[ELAPSED..][..3].copy_from_slice(&elapsed.to_le_bytes()[..3]);
        buffer[DURATION..][..2].copy_from_slice(&duration.to_le_bytes()[..2]);
        for (place, number) in numbers {
            buffer[usize::from(place % 32)] = number as u8;
        }
        buffer[usize::from(high.0 % 32)] = high.1 as u8;
        Some(blank.size.into())
    }
}
