//! The encoding of values. Each says what it is, so a reader needs names but no types.
//!
//! A value starts with a *head*: a tag in the high half of a byte, and a number. The low half is
//! the count of little-endian bytes that hold the number (0 to 8), or is 8 plus a number from 1 to 7.

use gputrace_api::{Dictionary, KindId, MAX_KINDS, SetId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Unsigned,
    /// The number is the value's magnitude.
    Negative,
    /// Zero is NULL.
    Address,
    /// A pointer whose pointee was not written yet, or could not be read.
    Unread,
    Float32,
    Float64,
    /// The number is [`Handle::pack`].
    Handle,
    /// The number is a set of constants; an integer follows.
    Constant,
    /// The number is twice the count of bytes that follow, plus one if they were cut short.
    Text,
    /// As `Text`.
    Bytes,
    /// Values follow up to an `End`. If the number is one, they are keys and values in turn.
    List,
    /// The number is twice a kernel's id, plus one for a launch. Its handle follows, and for a
    /// launch a list of arguments: bytes, a handle, an address, the size of local memory, or -1 if unset.
    Kernel,
    /// The number is how many items were left out.
    End,
    /// The number is a struct; a value follows for each member.
    Struct,
    /// Two values follow. The number is one of the constants below, and says what they are.
    Pair,
    /// The number is an OpenCL `cl_version`.
    Version,
}

/// A value before the call and after it.
pub const CHANGE: u64 = 0;
/// An allocation's handle, and an offset into it.
pub const POINTER: u64 = 1;
/// A kernel argument's bytes, and a list of the offsets in them that hold pointers, each with its pointer.
pub const BYTES_WITH_POINTERS: u64 = 2;

const TAGS: [Tag; 16] = {
    use Tag::*;
    [
        Unsigned, Negative, Address, Unread, Float32, Float64, Handle, Constant, Text, Bytes, List, Kernel, End,
        Struct, Pair, Version,
    ]
};

/// A driver object's stable name, such as `mem#3`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle {
    pub kind: KindId,
    pub number: u64,
}

impl Handle {
    pub fn pack(self) -> u64 {
        self.number * MAX_KINDS as u64 + u64::from(self.kind)
    }

    /// A kind that the dictionary lacks is `?`.
    pub fn name(self, dictionary: &Dictionary) -> String {
        format!("{}#{}", dictionary.kinds.get(usize::from(self.kind)).map_or("?", |kind| kind), self.number)
    }

    pub fn unpack(packed: u64) -> Handle {
        Handle { kind: (packed % MAX_KINDS as u64) as KindId, number: packed / MAX_KINDS as u64 }
    }
}

#[inline(always)]
pub fn signed_head(value: i64) -> (Tag, u64) {
    (if value < 0 { Tag::Negative } else { Tag::Unsigned }, value.unsigned_abs())
}

/// Writes into a buffer that the caller has made large enough: see [`Writer::room`].
pub struct Writer<'a> {
    buffer: &'a mut [u8],
    /// Too narrow for a sum to overflow, which saves a check at each value.
    len: u32,
}

impl<'a> Writer<'a> {
    /// Continues after the first `len` bytes of `buffer`.
    #[inline(always)]
    pub fn new(buffer: &'a mut [u8], len: usize) -> Self {
        Writer { buffer, len: len as u32 }
    }

    #[inline(always)]
    pub fn position(&self) -> usize {
        self.len as usize
    }

    /// The bytes left. A head needs nine, however few of them it keeps.
    #[inline(always)]
    pub fn room(&self) -> usize {
        self.buffer.len() - self.position()
    }

    /// Branches, rather than a count of leading zeros, let the processor run ahead to the next value.
    #[inline(always)]
    pub fn head(&mut self, tag: Tag, number: u64) {
        match number {
            0 => self.sized_head(tag, 0, 0, 0),
            1..8 => self.sized_head(tag, 8 + number as u8, 0, 0),
            8..0x100 => self.sized_head(tag, 1, number, 1),
            0x100..0x1_0000 => self.sized_head(tag, 2, number, 2),
            _ => {
                let size = 4 + 2 * (u8::from(number >> 32 != 0) + u8::from(number >> 48 != 0));
                self.sized_head(tag, size, number, 8);
                self.len -= u32::from(8 - size);
            }
        }
    }

    /// Gives the place of its number, which is to be filled in later.
    pub fn blank_head(&mut self, tag: Tag, size: u8) -> u8 {
        self.sized_head(tag, size, 0, size.into());
        self.len as u8 - size
    }

    /// For what is soon overwritten, where time counts and size does not.
    #[inline(always)]
    pub fn wide_head(&mut self, tag: Tag, number: u64) {
        self.sized_head(tag, 8, number, 8);
    }

    #[inline(always)]
    fn sized_head(&mut self, tag: Tag, low: u8, number: u64, size: usize) {
        let place = self.ahead(9);
        place[0] = (tag as u8) << 4 | low;
        place[1..][..size].copy_from_slice(&number.to_le_bytes()[..size]);
        self.len += 1 + size as u32;
    }

    #[inline(always)]
    fn ahead(&mut self, count: usize) -> &mut [u8] {
        let at = self.position();
        &mut self.buffer[at..at + count]
    }

    /// Lets `write` fill some of the room and say how much, so that this writer can stay in registers.
    #[inline(always)]
    pub fn lend(&mut self, write: impl FnOnce(&mut [u8]) -> usize) {
        self.len += write(&mut self.buffer[self.len as usize..]) as u32;
    }

    #[inline(always)]
    pub fn signed(&mut self, value: i64) {
        let (tag, number) = signed_head(value);
        self.head(tag, number);
    }

    #[inline(always)]
    pub fn constant(&mut self, set: SetId, value: i64) {
        self.head(Tag::Constant, set.into());
        self.signed(value);
    }

    /// `tag` is `Text` or `Bytes`.
    #[inline(always)]
    pub fn string(&mut self, tag: Tag, bytes: &[u8], cut: bool) {
        self.head(tag, bytes.len() as u64 * 2 + u64::from(cut));
        // The sizes of kernel arguments, for which the copy is then one instruction.
        match bytes.len() {
            4 => self.raw(&bytes[..4]),
            8 => self.raw(&bytes[..8]),
            _ => self.raw(bytes),
        }
    }

    #[inline(always)]
    pub fn raw(&mut self, bytes: &[u8]) {
        self.ahead(bytes.len()).copy_from_slice(bytes);
        self.len += bytes.len() as u32;
    }

    /// Writes `bytes[..len]`. Copying a fixed size, and keeping part of it, saves calling `memcpy`.
    #[inline(always)]
    pub fn raw_prefix(&mut self, bytes: &[u8], len: usize) {
        match (bytes.first_chunk::<48>(), self.buffer[self.len as usize..].first_chunk_mut()) {
            (Some(from), Some(to)) if len <= from.len() => {
                *to = *from;
                self.len += len as u32;
            }
            _ => self.raw(&bytes[..len]),
        }
    }
}

/// A record does not follow the format.
#[derive(Debug, PartialEq, Eq)]
pub struct Damaged;

impl std::fmt::Display for Damaged {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("it is damaged")
    }
}

impl std::error::Error for Damaged {}

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn raw(&mut self, count: usize) -> Result<&'a [u8], Damaged> {
        self.0.split_off(..count).ok_or(Damaged)
    }

    #[inline(always)]
    pub fn head(&mut self) -> Result<(Tag, u64), Damaged> {
        let first = self.raw(1)?[0];
        let number = match first & 15 {
            0 => 0,
            1 => self.raw(1)?[0].into(),
            2 => u16::from_le_bytes(self.raw(2)?.as_chunks().0[0]).into(),
            size @ 3..=8 => self.raw(size.into())?.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)),
            small => u64::from(small - 8),
        };
        Ok((TAGS[usize::from(first >> 4)], number))
    }

    /// The next value's tag.
    #[inline]
    pub fn peek(&self) -> Option<Tag> {
        self.0.first().map(|first| TAGS[usize::from(first >> 4)])
    }

    #[inline(always)]
    pub fn unsigned(&mut self) -> Result<u64, Damaged> {
        match self.head()? {
            (Tag::Unsigned, number) => Ok(number),
            _ => Err(Damaged),
        }
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Result<i64, Damaged> {
        match self.head()? {
            (Tag::Unsigned, number) => Ok(number as i64),
            (Tag::Negative, number) => Ok((number as i64).wrapping_neg()),
            _ => Err(Damaged),
        }
    }

    /// The bytes behind a `Text` or `Bytes` head, and whether they were cut short.
    #[inline]
    pub fn string(&mut self, number: u64) -> Result<(&'a [u8], bool), Damaged> {
        Ok((self.raw((number / 2) as usize)?, number % 2 == 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn heads_survive_the_round_trip(heads in prop::collection::vec((0..16usize, any::<u64>(), 0..64u32), 0..50)) {
            let heads: Vec<_> = heads.into_iter().map(|(tag, number, shift)| (TAGS[tag], number >> shift)).collect();
            let mut buffer = [0; 500];
            let mut writer = Writer::new(&mut buffer, 0);
            heads.iter().for_each(|&(tag, number)| writer.head(tag, number));
            let len = writer.position();
            let mut reader = Reader(&buffer[..len]);
            for head in heads {
                prop_assert_eq!(reader.head(), Ok(head));
            }
            prop_assert_eq!(reader.head(), Err(Damaged));
        }
    }
}
