//! The program's loaded ELF objects, read where the dynamic linker has mapped them.

use super::linker;
use crate::arch;
use libc::{Elf64_Phdr, Elf64_Sym, dl_phdr_info};
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::{ControlFlow, Range};
use std::slice;

const PAGE: usize = 4096;

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_VERSYM: i64 = 0x6fff_fff0;
const DT_VERDEF: i64 = 0x6fff_fffc;
const DT_VERNEED: i64 = 0x6fff_fffe;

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

/// Tells an object from one that is later loaded at its address.
pub type Id = u64;

pub struct Object {
    /// Empty for the program itself.
    pub path: CString,
    pub span: Range<usize>,
    /// Objects that were loaded later have higher ones.
    pub order: usize,
    base: usize,
    segments: Vec<Elf64_Phdr>,
}

fn visit<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(mut each: F) {
    unsafe extern "C" fn call<F: FnMut(&dl_phdr_info) -> ControlFlow<()>>(
        info: *mut dl_phdr_info,
        _: usize,
        each: *mut c_void,
    ) -> c_int {
        // SAFETY: glibc passes a valid entry, and the closure that `visit` gave it.
        unsafe { (*each.cast::<F>())(&*info).is_break().into() }
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call::<F>), (&raw mut each).cast()) };
}

/// Goes up whenever an object is loaded.
pub fn count_of_loads() -> u64 {
    let mut loads = 0;
    visit(|info| {
        loads = info.dlpi_adds;
        ControlFlow::Break(())
    });
    loads
}

/// It allocates nothing, as `dladdr` is called from signal handlers and allocators.
pub fn is_in_shim(address: usize) -> bool {
    unsafe extern "C" {
        // The linker defines these for the object that it links.
        safe static __ehdr_start: u8;
        safe static _end: u8;
    }
    ((&raw const __ehdr_start).addr()..(&raw const _end).addr()).contains(&address)
}

fn extent(base: usize, segment: &Elf64_Phdr) -> Range<usize> {
    base + segment.p_vaddr as usize..base + (segment.p_vaddr + segment.p_memsz) as usize
}

impl Object {
    pub fn all() -> Vec<Object> {
        Object::matching(|_| true)
    }

    pub fn at(address: usize) -> Option<Object> {
        Object::matching(|span| span.contains(&address)).pop()
    }

    fn matching(wanted: impl Fn(&Range<usize>) -> bool) -> Vec<Object> {
        let (mut objects, mut order) = (Vec::new(), 0);
        visit(|info| {
            // SAFETY: glibc keeps the object loaded during the visit.
            let (segments, path) = unsafe {
                (slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()), CStr::from_ptr(info.dlpi_name))
            };
            let base = info.dlpi_addr as usize;
            let loaded =
                segments.iter().filter(|segment| segment.p_type == libc::PT_LOAD).map(|segment| extent(base, segment));
            let span = loaded.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).filter(&wanted);
            objects.extend(span.map(|span| Object { path: path.into(), span, order, base, segments: segments.into() }));
            order += 1;
            ControlFlow::Continue(())
        });
        objects
    }

    pub fn id(&self) -> Id {
        let mut hasher = DefaultHasher::new();
        (&self.path, &self.span).hash(&mut hasher);
        hasher.finish()
    }

    pub fn is_shim(&self) -> bool {
        is_in_shim(self.span.start)
    }

    pub fn precedes_shim(&self) -> bool {
        Object::at(is_in_shim as *const () as usize).is_some_and(|shim| self.order < shim.order)
    }

    /// Keeps the object loaded.
    pub fn open(&self) -> Option<Opened<'_>> {
        linker::open_loaded(&self.path).map(|handle| Opened { object: self, handle })
    }

    /// A definition in the object or its dependencies, other than this library's.
    pub fn lookup(&self, name: &CStr) -> Option<usize> {
        linker::definition_in(self.open()?.handle.0, name)
    }

    fn segment(&self, kind: u32, wanted: impl Fn(&Range<usize>) -> bool) -> Option<(Range<usize>, u32)> {
        let of_kind = self.segments.iter().filter(|segment| segment.p_type == kind);
        of_kind.map(|segment| (extent(self.base, segment), segment.p_flags)).find(|(range, _)| wanted(range))
    }

    /// Stores `value`, also where the linker has since made the object's data read-only.
    ///
    /// # Safety
    /// `place` must hold a function's address that `value` can stand in for.
    pub unsafe fn overwrite(&self, place: *mut usize, value: usize) {
        static PROTECTION: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let page = place.addr() & !(PAGE - 1);
        let flags = self.segment(libc::PT_LOAD, |range| range.contains(&place.addr())).map(|(_, flags)| flags);
        if flags.is_some_and(|flags| flags & libc::PF_W == 0) {
            return;
        }
        // The linker protects only the whole pages of this segment.
        let is_protected = self
            .segment(libc::PT_GNU_RELRO, |range| (range.start & !(PAGE - 1)..range.end & !(PAGE - 1)).contains(&page))
            .is_some();
        let _turn = PROTECTION.lock();
        // SAFETY: the caller's promise; the page gets its protection back.
        unsafe {
            let protect = |access| !is_protected || libc::mprotect(page as *mut c_void, PAGE, access) == 0;
            if protect(libc::PROT_READ | libc::PROT_WRITE) {
                place.write_volatile(value);
                protect(libc::PROT_READ);
            }
        }
    }
}

pub struct Opened<'a> {
    object: &'a Object,
    handle: linker::Handle,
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

impl Opened<'_> {
    fn dynamic(&self, tag: i64) -> Option<usize> {
        let (range, _) = self.object.segment(libc::PT_DYNAMIC, |_| true)?;
        // SAFETY: the segment is an array of tags and values, and the object is kept loaded.
        let entries = unsafe { slice::from_raw_parts(range.start as *const [i64; 2], range.len() / 16) };
        entries.iter().take_while(|entry| entry[0] != 0).find(|entry| entry[0] == tag).map(|entry| entry[1] as usize)
    }

    /// glibc relocates some of these entries in place, and not others.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        self.dynamic(tag).map(|at| if at < self.object.base { at + self.object.base } else { at } as *const T)
    }

    pub fn defines_versions(&self) -> bool {
        self.dynamic(DT_VERDEF).is_some()
    }

    pub fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        let tables = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(|(table, size)| {
            // SAFETY: here and below, the linker has already walked these same tables.
            Some(unsafe { slice::from_raw_parts(self.table::<Rela>(table)?, self.dynamic(size)? / size_of::<Rela>()) })
        });
        let (symbols, strings) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table::<c_char>(DT_STRTAB));
        let plain =
            tables.flatten().filter(|rela| arch::RELOCATIONS_OF_ADDRESSES.contains(&rela.kind) && rela.addend == 0);
        plain.filter_map(move |rela| {
            let (place, symbol) = ((self.object.base + rela.offset) as *mut usize, rela.symbol as usize);
            // SAFETY: see above.
            let (name, value) = unsafe {
                (CStr::from_ptr(strings?.add((*symbols?.add(symbol)).st_name as usize)), place.read_unaligned())
            };
            Some(Reference { name, place, value, is_call: rela.kind == arch::RELOCATION_CALL, symbol })
        })
    }

    /// The version of `name` that the object was linked against.
    pub fn wanted_version(&self, name: &CStr) -> Option<CString> {
        let symbol = self.references().find(|reference| reference.name == name)?.symbol;
        // SAFETY: the linker has already walked these same tables.
        unsafe {
            let index = *self.table::<u16>(DT_VERSYM)?.add(symbol) & 0x7fff;
            let mut file = self.table::<Verneed>(DT_VERNEED)?;
            loop {
                let mut version = file.byte_add((*file).first as usize).cast::<Vernaux>();
                for _ in 0..(*file).count {
                    if (*version).index == index {
                        return Some(
                            CStr::from_ptr(self.table::<c_char>(DT_STRTAB)?.add((*version).name as usize)).into(),
                        );
                    }
                    version = version.byte_add((*version).next as usize);
                }
                file = file.byte_add(Some((*file).next as usize).filter(|&next| next != 0)?);
            }
        }
    }
}
