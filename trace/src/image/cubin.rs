//! An ELF file of code for one GPU architecture. The driver is given no length for one, so it is
//! read piece by piece, which an ELF library cannot do.

use super::{Bytes, Format, Image, MAX_PART, Packing, Part, until_nul};
use std::ops::Range;

pub const MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");

const EM_CUDA: usize = 190;
const SHT_NOBITS: usize = 8;
const SECTION_HEADER: usize = 64;
/// From this ABI version on, the architecture is the flags' second byte, not the first.
const NEW_FLAGS: usize = 8;
const OLD_FLAG_ARCHITECTURE: usize = 0x800;
/// The attribute in `.nv.compat` that makes `sm_90` into `sm_90a`.
const ARCHITECTURE_SPECIFIC: [u8; 4] = [2, 9, 1, 0];

struct Section {
    name: Vec<u8>,
    extent: Range<usize>,
}

/// The table whose offset, entry size and count are at these places in the file's header.
fn table(header: &[u8], offset: usize, entry_size: usize, count: usize) -> Option<Range<usize>> {
    let start = header.number(offset, 8).filter(|&start| start < MAX_PART)?;
    Some(start..start + header.number(entry_size, 2)? * header.number(count, 2)?)
}

fn sections(bytes: &impl Bytes, header: &[u8]) -> Option<Vec<Section>> {
    header.number(58, 2).filter(|&size| size == SECTION_HEADER)?;
    let stored = bytes.get(table(header, 40, 58, 60)?)?;
    let (headers, _) = stored.as_chunks::<SECTION_HEADER>();
    let extent = |section: &[u8]| {
        let (start, size) = (section.number(24, 8)?.min(MAX_PART), section.number(32, 8)?.min(MAX_PART));
        // Shared memory and the like take no room in the file.
        let is_stored = section.number(4, 4)? != SHT_NOBITS && section.number(4, 4)? < 0x7000_0000
            || start + size <= header.number(40, 8)?;
        Some(if is_stored { start..start + size } else { 0..0 })
    };
    let names = bytes.get(extent(headers.get(header.number(62, 2)?)?)?)?;
    let section = |section: &[u8]| {
        let name = until_nul(names[..].get(section.number(0, 4)?..)?).into();
        Some(Section { name, extent: extent(section)? })
    };
    headers.iter().map(|header| section(header)).collect()
}

pub fn inspect(bytes: &impl Bytes) -> Option<Image> {
    let header = &bytes.get(0..64)?[..];
    header.number(18, 2).filter(|&machine| machine == EM_CUDA)?;
    let sections = sections(bytes, header)?;
    let tables = [table(header, 40, 58, 60)?, table(header, 32, 54, 56)?];
    let size = sections.iter().map(|section| &section.extent).chain(&tables).map(|extent| extent.end).max()?;
    bytes.get(size.checked_sub(1)?..size)?;

    let find = |name: &str| {
        sections.iter().find(|section| section.name == name.as_bytes()).map(|section| section.extent.clone())
    };
    let flags = header.number(48, 4)?;
    let (sm, is_specific) = if header.number(8, 1)? >= NEW_FLAGS {
        let attributes = find(".nv.compat").and_then(|extent| bytes.get(extent)).unwrap_or_default();
        (flags >> 8, attributes.chunks(4).any(|attribute| attribute == ARCHITECTURE_SPECIFIC))
    } else {
        (flags, flags & OLD_FLAG_ARCHITECTURE != 0)
    };
    let code = Part::plain(Format::Cubin, sm as u32 & 0xff, if is_specific { "a" } else { "" }, 0..size);
    let ptx = find(".nv_debug_ptx_txt").map(|stored| Part {
        format: Format::Ptx,
        stored,
        packing: Packing::DebugText,
        ..code.clone()
    });
    Some(Image { format: Format::Cubin, size, parts: [code].into_iter().chain(ptx).collect() })
}

/// Each kernel, and no other function, has a constant bank for its parameters.
pub fn kernels(bytes: &[u8]) -> Vec<String> {
    let sections = sections(&bytes, bytes).unwrap_or_default();
    let names = sections.iter().filter_map(|section| section.name.strip_prefix(b".nv.constant0."));
    names.map(|name| String::from_utf8_lossy(name).into()).collect()
}
