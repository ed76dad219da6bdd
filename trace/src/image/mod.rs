//! Tells what a GPU binary is and what it holds. Any bytes may be given: a damaged image is
//! unrecognised, or has fewer parts.

mod cubin;
mod fatbin;
pub mod ptx;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

/// An image whose end may not be known. Only what is asked for is read, as one can be huge.
pub trait Bytes {
    fn get(&self, range: Range<usize>) -> Option<Cow<'_, [u8]>>;

    /// From the start to the first NUL, or to the end.
    fn text(&self) -> Option<Cow<'_, [u8]>>;

    /// A little-endian integer of `size` bytes.
    fn number(&self, at: usize, size: usize) -> Option<usize> {
        Some(self.get(at..at.checked_add(size)?)?.iter().rev().fold(0, |number, &byte| number << 8 | usize::from(byte)))
    }
}

impl Bytes for &[u8] {
    fn get(&self, range: Range<usize>) -> Option<Cow<'_, [u8]>> {
        <[u8]>::get(self, range).map(Cow::Borrowed)
    }

    fn text(&self) -> Option<Cow<'_, [u8]>> {
        Some(until_nul(self).into())
    }
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())]
}

/// No part is taken to be larger than this, whatever its header says.
const MAX_PART: usize = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Ptx,
    Cubin,
    Fatbin,
    LtoIr,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Format::Ptx => "PTX",
            Format::Cubin => "cubin",
            Format::Fatbin => "fatbin",
            Format::LtoIr => "LTO IR",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Format::Ptx => "ptx",
            Format::Cubin => "cubin",
            Format::Fatbin => "fatbin",
            Format::LtoIr => "ltoir",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Image {
    pub format: Format,
    pub size: usize,
    pub parts: Vec<Part>,
}

/// The code for one architecture.
#[derive(Clone, Debug)]
pub struct Part {
    pub format: Format,
    /// 90 for `sm_90`.
    pub sm: u32,
    /// The `a` of `sm_90a`.
    pub suffix: &'static str,
    /// Where it is in the image.
    pub stored: Range<usize>,
    packing: Packing,
    /// Where it is in what that unpacks to, if it shares that with other parts.
    within: Option<Range<usize>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Packing {
    Plain,
    /// With the unpacked size.
    Lz4(usize),
    Zstd(usize),
    /// PTX with NUL for newline, in a `-lineinfo` cubin.
    DebugText,
}

/// Goes by magic alone: any of these can come through any function.
pub fn inspect(bytes: &impl Bytes) -> Option<Image> {
    match bytes.number(0, 4)? as u32 {
        fatbin::MAGIC => fatbin::inspect(bytes),
        cubin::MAGIC => cubin::inspect(bytes),
        _ => ptx::inspect(bytes),
    }
}

/// The name and file extension of a format that is not looked into.
pub fn foreign_format(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    let formats: [(&[u8], _, _); 7] = [
        (b"\x03\x02\x23\x07", "SPIR-V", "spv"),
        (b"BC\xc0\xde", "LLVM bitcode", "bc"),
        (b"\xed\x43\x4e\x7f", "LTO IR", "ltoir"),
        (b"poclbin", "PoCL binary", "bin"),
        (b"!<arch>\n", "static library", "a"),
        (b"\x7fELF\x02\x01\x01\x00", "ELF object", "o"),
        (b"\x7fELF\x02\x01\x01\x40", "AMD code object", "hsaco"),
    ];
    formats.into_iter().find(|format| bytes.starts_with(format.0)).map(|(_, name, extension)| (name, extension))
}

impl Image {
    /// The files that the parts become, in their order. A name says the architecture.
    pub fn file_names(&self) -> Vec<String> {
        let mut counts = HashMap::new();
        let name = |part: &Part| {
            let (architecture, extension) = (part.architecture(), part.format.extension());
            match counts.entry((architecture.clone(), extension)).and_modify(|count| *count += 1).or_insert(1) {
                1 => format!("{architecture}.{extension}"),
                count => format!("{architecture}-{count}.{extension}"),
            }
        };
        self.parts.iter().map(name).collect()
    }

    /// Parts that were compressed together are decompressed once.
    pub fn unpack_all<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (&'a Part, Option<Vec<u8>>)> {
        self.parts.chunk_by(|a, b| a.stored == b.stored).flat_map(move |group| {
            let plain = bytes.get(group[0].stored.clone()).and_then(|stored| group[0].decompress(stored));
            group.iter().map(move |part| (part, plain.as_deref().and_then(|plain| part.extract(plain))))
        })
    }
}

impl Part {
    fn plain(format: Format, sm: u32, suffix: &'static str, stored: Range<usize>) -> Part {
        Part { format, sm, suffix, stored, packing: Packing::Plain, within: None }
    }

    pub fn architecture(&self) -> String {
        format!("sm_{}{}", self.sm, self.suffix)
    }

    pub fn is_compressed(&self) -> bool {
        matches!(self.packing, Packing::Lz4(_) | Packing::Zstd(_))
    }

    /// Turns the bytes at [`Part::stored`] into the file that the vendor's tools open.
    pub fn unpack(&self, stored: &[u8]) -> Option<Vec<u8>> {
        self.extract(&self.decompress(stored)?)
    }

    fn decompress(&self, stored: &[u8]) -> Option<Vec<u8>> {
        Some(match self.packing {
            // LZ4 cannot shrink anything by more than this.
            Packing::Lz4(size) if size > stored.len().saturating_mul(256) => return None,
            Packing::Lz4(size) => lz4_flex::block::decompress(stored, size).ok()?,
            Packing::Zstd(size) => {
                let mut bytes = Vec::new();
                let decoder = ruzstd::decoding::StreamingDecoder::new(stored).ok()?;
                std::io::Read::read_to_end(&mut std::io::Read::take(decoder, size as u64), &mut bytes).ok()?;
                bytes
            }
            Packing::Plain => stored.into(),
            Packing::DebugText => stored.iter().map(|&byte| if byte == 0 { b'\n' } else { byte }).collect(),
        })
    }

    fn extract(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let bytes = self.within.clone().map_or(Some(plain), |within| plain.get(within))?;
        // A fatbin pads its entries.
        let len = match self.format {
            Format::Ptx => until_nul(bytes).len(),
            Format::Cubin => cubin::inspect(&bytes).map_or(bytes.len(), |cubin| cubin.size),
            _ => bytes.len(),
        };
        Some(bytes[..len].into())
    }

    /// The symbols of the kernels in what [`Part::unpack`] gave.
    pub fn kernels(&self, unpacked: &[u8]) -> Vec<String> {
        match self.format {
            Format::Ptx => ptx::entries(unpacked).map(|entry| entry.0).collect(),
            Format::Cubin => cubin::kernels(unpacked),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A fatbin with one entry of each packing.
    fn sample() -> Vec<u8> {
        let text = b".version 8.0\n.target sm_90\n.entry k(.param .u32 n) { ret; }\n";
        let zstd = ruzstd::encoding::compress_to_vec(&text[..], ruzstd::encoding::CompressionLevel::Fastest);
        let mut body = Vec::new();
        for (flags, stored) in [(0, text.to_vec()), (0x2000, lz4_flex::block::compress(text)), (0x8000, zstd)] {
            let len = stored.len() as u32;
            let header = [1, 64, len, 0, len, 0, 0, 90, 0, 0, flags, 0, 0, 0, text.len() as u32, 0];
            body.extend(header.into_iter().flat_map(u32::to_le_bytes).chain(stored));
        }
        [fatbin::MAGIC, 0x10_0001, body.len() as u32, 0].into_iter().flat_map(u32::to_le_bytes).chain(body).collect()
    }

    fn kernels(bytes: &[u8]) -> Vec<String> {
        let parts = inspect(&bytes).into_iter().flat_map(|image| image.parts);
        parts
            .filter_map(|part| Some(part.kernels(&part.unpack(bytes[..].get(part.stored.clone())?)?)))
            .flatten()
            .collect()
    }

    #[test]
    fn each_packing_unpacks() {
        assert_eq!(kernels(&sample()), ["k", "k", "k"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 3000, ..crate::seeded() })]

        #[test]
        fn the_parts_of_a_damaged_fatbin_lie_inside_it(changes in prop::collection::vec((0..400usize, any::<u8>()), 1..6), cut in 0..800usize) {
            let mut bytes = sample();
            let len = bytes.len();
            changes.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
            bytes.truncate(cut);
            for image in inspect(&&bytes[..]).iter() {
                prop_assert!(image.size <= bytes.len() && image.parts.iter().all(|part| part.stored.end <= image.size));
            }
            kernels(&bytes);
        }
    }
}
