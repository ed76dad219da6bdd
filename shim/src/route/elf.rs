//! An ELF object's dynamic tables, read where the dynamic linker has mapped them.
//!
//! `dlsym` would take the linker's lock, which a constructor may hold while it waits for the
//! calling thread, and would clear the program's pending `dlerror`.

use crate::arch;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use std::ffi::{CStr, c_char};
use std::ops::Range;
use std::slice;

const PAGE: usize = 4096;

const DT_NEEDED: i64 = 1;
const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_SONAME: i64 = 14;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_VERSYM: i64 = 0x6fff_fff0;
const DT_VERDEF: i64 = 0x6fff_fffc;
const DT_VERNEED: i64 = 0x6fff_fffe;
const STT_GNU_IFUNC: u8 = 10;
const VERSION_HIDDEN: u16 = 0x8000;

#[repr(C)]
struct Rela {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

#[repr(C)]
struct Verneed {
    version: u16,
    count: u16,
    file: u32,
    first: u32,
    next: u32,
}

#[repr(C)]
struct Vernaux {
    hash: u32,
    flags: u16,
    index: u16,
    name: u32,
    next: u32,
}

#[repr(C)]
struct Verdef {
    version: u16,
    flags: u16,
    index: u16,
    count: u16,
    hash: u32,
    /// Leads to the offset of its name.
    first: u32,
    next: u32,
}

/// An object that stays loaded for `'a`. Reading its tables is sound because the dynamic linker
/// trusts and walks the same ones.
pub struct Elf<'a> {
    pub path: &'a CStr,
    pub base: usize,
    /// How many objects the dynamic linker has unloaded so far.
    pub unloads: u64,
    segments: &'a [Elf64_Phdr],
}

/// A place where the dynamic linker stores a symbol's address.
pub struct Reference<'a> {
    pub name: &'a CStr,
    pub place: *mut usize,
    pub value: usize,
    /// It is only called through, so the linker may fill it at the first call.
    pub is_call: bool,
    symbol: usize,
}

/// Follows a list in which each entry holds the distance to the next.
///
/// # Safety
/// `first` must be such a list.
unsafe fn chain<'a, T>(first: *const T, next: fn(&T) -> u32) -> impl Iterator<Item = &'a T>
where
    T: 'a,
{
    // SAFETY: the caller's promise.
    unsafe {
        let entries = std::iter::successors(Some(first), move |&entry| {
            (next(&*entry) != 0).then(|| entry.byte_add(next(&*entry) as usize))
        });
        entries.map(|entry| &*entry)
    }
}

impl<'a> Elf<'a> {
    /// # Safety
    /// `info` must come from `dl_iterate_phdr`, whose callback is still running.
    pub unsafe fn new(info: &'a dl_phdr_info) -> Elf<'a> {
        // SAFETY: the caller's promise.
        let (path, segments) =
            unsafe { (CStr::from_ptr(info.dlpi_name), slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into())) };
        Elf { path, base: info.dlpi_addr as usize, unloads: info.dlpi_subs, segments }
    }

    /// The extent and flags of each segment of one kind.
    fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.segments.iter().filter(move |segment| segment.p_type == kind).map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            (start..start + segment.p_memsz as usize, segment.p_flags)
        })
    }

    pub fn span(&self) -> Range<usize> {
        self.segments(libc::PT_LOAD)
            .map(|(range, _)| range)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }

    /// From `address` to the end of the segment that holds it.
    fn mapped_from(&self, address: usize) -> Option<&'a [u8]> {
        let is_readable = |(range, flags): &(Range<usize>, u32)| range.contains(&address) && flags & libc::PF_R != 0;
        let (range, _) = self.segments(libc::PT_LOAD).find(is_readable)?;
        // SAFETY: see the type.
        Some(unsafe { slice::from_raw_parts(address as *const u8, range.end - address) })
    }

    /// `.eh_frame_hdr`, and what starts with `.eh_frame`.
    pub fn unwind_tables(&self) -> Option<[&'a [u8]; 2]> {
        const VERSION_AND_RELATIVE_I32: [u8; 2] = [1, 0x1b];
        let (range, _) = self.segments(libc::PT_GNU_EH_FRAME).next()?;
        let header = self.mapped_from(range.start)?.get(..range.len())?;
        let distance = i32::from_le_bytes(*header.strip_prefix(&VERSION_AND_RELATIVE_I32)?.get(2..)?.first_chunk()?);
        Some([header, self.mapped_from((range.start + 4).checked_add_signed(distance as isize)?)?])
    }

    pub fn build_id(&self) -> Option<&'a [u8]> {
        self.segments(libc::PT_NOTE).find_map(|(range, _)| {
            gputrace_trace::stack::build_id_in(self.mapped_from(range.start)?.get(..range.len())?)
        })
    }

    fn dynamic(&self, tag: i64) -> impl Iterator<Item = usize> {
        let entries = self.segments(libc::PT_DYNAMIC).flat_map(|(range, _)| {
            // SAFETY: the segment is an array of tags and values.
            unsafe { slice::from_raw_parts(range.start as *const [i64; 2], range.len() / 16) }
        });
        entries.take_while(|entry| entry[0] != 0).filter(move |entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// glibc relocates some of these entries in place, and not others.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        self.dynamic(tag).next().map(|at| if at < self.base { at + self.base } else { at } as *const T)
    }

    fn string(&self, offset: usize) -> Option<&'a CStr> {
        // SAFETY: see the type.
        Some(unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add(offset)) })
    }

    pub fn soname(&self) -> Option<&'a CStr> {
        self.string(self.dynamic(DT_SONAME).next()?)
    }

    pub fn needed(&self) -> impl Iterator<Item = &'a CStr> {
        self.dynamic(DT_NEEDED).filter_map(|name| self.string(name))
    }

    /// The address of the object's own `name`, if it suits a reference that asks for `version`.
    pub fn definition(&self, name: &CStr, version: Option<&CStr>) -> Option<usize> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        // SAFETY: see the type. An IFUNC's value is a function that gives the address.
        unsafe {
            let matches = |index: usize| {
                let symbol = &*symbols.add(index);
                symbol.st_shndx != 0
                    && self.string(symbol.st_name as usize) == Some(name)
                    && self.has_version(index, version)
            };
            let symbol = &*symbols.add(self.find_by_hash(name.to_bytes(), matches)?);
            let address = self.base + symbol.st_value as usize;
            Some(if symbol.st_info & 15 == STT_GNU_IFUNC {
                std::mem::transmute::<usize, extern "C" fn() -> usize>(address)()
            } else {
                address
            })
        }
    }

    fn find_by_hash(&self, name: &[u8], matches: impl Fn(usize) -> bool) -> Option<usize> {
        let gnu = self.table::<u32>(DT_GNU_HASH);
        let table = gnu.or_else(|| self.table(DT_HASH))?;
        // SAFETY: see the type.
        let word = |at: usize| unsafe { *table.add(at) } as usize;
        let count = Some(word(0)).filter(|&count| count > 0)?;
        if gnu.is_none() {
            let step = |hash: u32, &byte: &u8| (hash << 4).wrapping_add(byte.into());
            let hash =
                name.iter().fold(0, |hash, byte| (step(hash, byte) ^ (step(hash, byte) >> 24 & 0xf0)) & 0x0fff_ffff);
            let indexes =
                std::iter::successors(Some(word(2 + hash as usize % count)), |&index| Some(word(2 + count + index)));
            return indexes.take_while(|&index| index != 0).find(|&index| matches(index));
        }
        let hash = name.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into())) as usize;
        let buckets = 4 + 2 * word(2);
        let first = Some(word(buckets + hash % count)).filter(|&first| first != 0)?;
        let link = |index: usize| word(buckets + count + index - word(1));
        let mut indexes = std::iter::successors(Some(first), |&index| (link(index) & 1 == 0).then_some(index + 1));
        indexes.find(|&index| link(index) | 1 == hash | 1 && matches(index))
    }

    fn version_index(&self, symbol: usize) -> Option<u16> {
        // SAFETY: see the type.
        Some(unsafe { *self.table::<u16>(DT_VERSYM)?.add(symbol) })
    }

    fn has_version(&self, symbol: usize, wanted: Option<&CStr>) -> bool {
        let index = self.version_index(symbol).unwrap_or(1);
        let (Some(wanted), Some(definitions), 2..) = (wanted, self.table::<Verdef>(DT_VERDEF), index & !VERSION_HIDDEN)
        else {
            return index & VERSION_HIDDEN == 0;
        };
        // SAFETY: see the type.
        unsafe {
            let name =
                |definition: &Verdef| *std::ptr::from_ref(definition).byte_add(definition.first as usize).cast::<u32>();
            let own = chain(definitions, |definition| definition.next)
                .find(|definition| definition.index == index & !VERSION_HIDDEN);
            own.and_then(|own| self.string(name(own) as usize)) == Some(wanted)
        }
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'a>> {
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(|(table, size)| {
            // SAFETY: see the type.
            Some(unsafe {
                slice::from_raw_parts(self.table::<Rela>(table)?, self.dynamic(size).next()? / size_of::<Rela>())
            })
        });
        let (symbols, strings) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table::<c_char>(DT_STRTAB));
        let plain =
            tables.flatten().filter(|rela| arch::RELOCATIONS_OF_ADDRESSES.contains(&rela.kind) && rela.addend == 0);
        plain.filter_map(move |rela| {
            let (place, symbol) = ((self.base + rela.offset) as *mut usize, rela.symbol as usize);
            // SAFETY: see the type.
            let (name, value) = unsafe {
                (CStr::from_ptr(strings?.add((*symbols?.add(symbol)).st_name as usize)), place.read_unaligned())
            };
            Some(Reference { name, place, value, is_call: rela.kind == arch::RELOCATION_CALL, symbol })
        })
    }

    /// The version of `name` that the object was linked against.
    pub fn wanted_version(&self, name: &CStr) -> Option<&'a CStr> {
        let index =
            self.version_index(self.references().find(|reference| reference.name == name)?.symbol)? & !VERSION_HIDDEN;
        // SAFETY: see the type.
        let mut versions = unsafe {
            let files = chain(self.table::<Verneed>(DT_VERNEED)?, |file| file.next);
            files.flat_map(|file| {
                chain(std::ptr::from_ref(file).byte_add(file.first as usize).cast::<Vernaux>(), |version| version.next)
            })
        };
        self.string(versions.find(|version| version.index == index)?.name as usize)
    }

    /// Stores `value`, also where the linker has since made the object's data read-only. Visits of
    /// the loaded objects take turns, so no two threads change a page's protection at once.
    ///
    /// # Safety
    /// `place` must hold a function's address that `value` can stand in for.
    pub unsafe fn overwrite(&self, place: *mut usize, value: usize) {
        let whole = |address: usize| address & !(PAGE - 1);
        if self.segments(libc::PT_LOAD).any(|(range, flags)| range.contains(&place.addr()) && flags & libc::PF_W == 0) {
            return;
        }
        // The linker protects only the whole pages of this segment.
        let is_protected = self
            .segments(libc::PT_GNU_RELRO)
            .any(|(range, _)| (whole(range.start)..whole(range.end)).contains(&place.addr()));
        // SAFETY: the caller's promise; the page gets its protection back.
        unsafe {
            let protect = |access| !is_protected || libc::mprotect(whole(place.addr()) as *mut _, PAGE, access) == 0;
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                place.write_volatile(value);
                protect(libc::PROT_READ);
            }
        }
    }
}
