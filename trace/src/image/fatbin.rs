//! NVIDIA's container of code for several architectures.
//!
//! After a header of (u32 magic, u16 version, u16 header size, u64 body size) come the entries. The
//! layout is not documented; the tests compare what is read here with `cuobjdump`.

use super::{Bytes, Format, Image, MAX_PART, Packing, Part};

pub const MAGIC: u32 = 0xba55_ed50;

const ENTRY_HEADER: usize = 64;
const MAX_ENTRIES: usize = 4096;

/// Several entries that `nvcc --concat` has compressed together.
const KIND_GROUP: usize = 0x100;
const FLAG_LZ4: usize = 0x2000;
const FLAG_ZSTD: usize = 0x8000;
/// LTO IR is scrambled.
const FLAG_OPAQUE: usize = 0x1_0000;
const FLAG_ARCHITECTURE: usize = 0x10_0000;
const FLAG_FAMILY: usize = 0x20_0000;

struct Entry<'a>(&'a [u8]);

impl Entry<'_> {
    fn field(&self, at: usize, size: usize) -> usize {
        self.0.number(at, size).unwrap_or(0)
    }

    fn kind(&self) -> usize {
        self.field(0, 2)
    }

    /// From the entry's start; in a group, from the start of what the group unpacks to.
    fn payload_offset(&self) -> usize {
        self.field(4, 4)
    }

    fn padded_size(&self) -> usize {
        self.field(8, 8).min(MAX_PART)
    }

    fn flags(&self) -> usize {
        self.field(40, 8)
    }

    /// With the size of the stored bytes.
    fn packing(&self) -> (Packing, usize) {
        let (packed, plain) = (self.field(16, 4).min(self.padded_size()), self.field(56, 8).min(MAX_PART));
        match self.flags() {
            flags if flags & FLAG_OPAQUE != 0 => (Packing::Plain, self.padded_size()),
            flags if flags & FLAG_LZ4 != 0 => (Packing::Lz4(plain), packed),
            flags if flags & FLAG_ZSTD != 0 => (Packing::Zstd(plain), packed),
            _ => (Packing::Plain, self.padded_size()),
        }
    }

    /// The header is followed by the compiler's options and by a name, each terminated and padded.
    fn header_size(&self) -> usize {
        let options = Some(self.field(20, 4)).filter(|&at| at != 0);
        let strings = options.into_iter().chain([32]).map(|at| (self.field(at, 4), self.field(at + 4, 4)));
        strings
            .filter(|&(at, _)| at != 0)
            .map(|(at, len)| (at + len + 1).next_multiple_of(8))
            .fold(ENTRY_HEADER, usize::max)
    }

    /// `holder` is the entry whose payload, at `start`, has the bytes: this one, or its group.
    fn part(&self, holder: &Entry, start: usize) -> Option<Part> {
        let format = match self.kind() {
            1 => Format::Ptx,
            2 => Format::Cubin,
            8 => Format::LtoIr,
            _ => return None,
        };
        let suffix =
            [(FLAG_ARCHITECTURE, "a"), (FLAG_FAMILY, "f")].into_iter().find(|(flag, _)| self.flags() & flag != 0);
        let (packing, size) = holder.packing();
        let within =
            (holder.kind() == KIND_GROUP).then(|| self.payload_offset()..self.payload_offset() + self.padded_size());
        let (sm, suffix) = (self.field(28, 4) as u32, suffix.map_or("", |suffix| suffix.1));
        Some(Part { format, sm, suffix, stored: start..start + size, packing, within })
    }
}

pub fn inspect(bytes: &impl Bytes) -> Option<Image> {
    let mut at = bytes.number(6, 2)?;
    let size = at.checked_add(bytes.number(8, 8)?)?;
    bytes.get(size.checked_sub(1)?..size)?;
    let mut parts = Vec::new();
    for _ in 0..MAX_ENTRIES {
        if at + ENTRY_HEADER > size {
            break;
        }
        let header = bytes.get(at..at + ENTRY_HEADER)?;
        let entry = Entry(&header);
        let start = at + entry.payload_offset();
        if entry.payload_offset() < ENTRY_HEADER || start + entry.padded_size() > size {
            return None;
        }
        if entry.kind() == KIND_GROUP {
            // The count of members, the size of their headers, and those headers.
            let members = bytes.get(at + ENTRY_HEADER + 8..start)?;
            let mut rest = &members[..];
            while rest.len() >= ENTRY_HEADER && parts.len() < MAX_ENTRIES {
                parts.extend(Entry(rest).part(&entry, start));
                rest = rest.split_at(Entry(rest).header_size().min(rest.len())).1;
            }
        }
        parts.extend(entry.part(&entry, start));
        at = start + entry.padded_size();
    }
    Some(Image { format: Format::Fatbin, size, parts })
}
