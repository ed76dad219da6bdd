//! The functions of a file without debug info. PyTorch's names take 150 MB, so only those that are asked for are read.

use memmap2::{Mmap, MmapOptions};
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, ReadRef, SymbolKind, SymbolMap, SymbolMapEntry, SymbolScope,
};
use std::cmp::Reverse;
use std::ffi::CStr;
use std::fs::File;

struct Function {
    address: u64,
    size: u32,
    /// An offset among the names.
    name: u32,
}

impl SymbolMapEntry for Function {
    fn address(&self) -> u64 {
        self.address
    }

    fn size(&self) -> u64 {
        self.size.into()
    }
}

pub struct Functions {
    /// Mapped, so that they outlast the file's name, and take no descriptor from a program.
    names: Mmap,
    map: SymbolMap<Function>,
}

impl Functions {
    /// `elf` is that of `file`.
    pub fn read<'a>(file: &File, elf: &ElfFile64<'a, Endianness, impl ReadRef<'a>>) -> Option<Functions> {
        let (table, symbols) = match elf.symbol_table() {
            Some(_) => (elf.elf_symbol_table(), elf.symbols()),
            None => (elf.elf_dynamic_symbol_table(), elf.dynamic_symbols()),
        };
        let mut ranked = Vec::from_iter(
            symbols.filter(|symbol| symbol.is_definition() && symbol.kind() != SymbolKind::Data).filter_map(|symbol| {
                let (section, address) = (elf.section_by_index(symbol.section_index()?).ok()?, symbol.address());
                let rest =
                    section.address().saturating_add(section.size()).checked_sub(address).filter(|&rest| rest > 0)?;
                let size = if symbol.size() == 0 { rest } else { symbol.size() }.try_into().ok()?;
                let name = Some(symbol.elf_symbol().st_name(elf.endian())).filter(|&name| name != 0)?;
                // Of those at one address, the same is taken as where there is debug info.
                let scope = [SymbolScope::Dynamic, SymbolScope::Linkage].map(|scope| symbol.scope() != scope);
                let rank =
                    (symbol.kind() != SymbolKind::Text, symbol.size() == 0, scope, Reverse(symbol.index().0 as u32));
                Some((Function { address, size, name }, rank))
            }),
        );
        ranked.sort_unstable_by_key(|(function, rank)| (function.address, *rank));
        ranked.dedup_by_key(|(function, _)| function.address);
        let (offset, size) = elf.elf_section_table().section(table.string_section()).ok()?.file_range(elf.endian())?;
        (offset.checked_add(size)? <= file.metadata().ok()?.len()).then_some(())?;
        #[expect(unsafe_code)]
        // SAFETY: a library that is written over in place ends the programs that have loaded it too. addr2line does the same.
        let names = unsafe { MmapOptions::new().offset(offset).len(size as usize).map(file) }.ok()?;
        Some(Functions { names, map: SymbolMap::new(ranked.into_iter().map(|(function, _)| function).collect()) })
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let rest = self.names.get(self.map.containing(address)?.name as usize..)?;
        CStr::from_bytes_until_nul(rest).ok()?.to_str().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::ReadCache;
    use std::path::{Path, PathBuf};

    fn read(path: &Path) -> Functions {
        let file = File::open(path).unwrap();
        Functions::read(&file, &ElfFile64::parse(&ReadCache::new(&file)).unwrap()).unwrap()
    }

    /// This program, which has all its symbols, and its libraries, of which some have only those that they export.
    fn loaded_files() -> std::collections::BTreeSet<PathBuf> {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines()
            .filter(|line| line.contains(" r-xp "))
            .filter_map(|line| Some(line[line.find('/')?..].into()))
            .collect()
    }

    #[test]
    fn names_are_those_that_addr2line_finds() {
        let mut named = 0;
        for path in loaded_files() {
            let (own, theirs) = (read(&path), addr2line::Loader::new(&path).unwrap());
            let text = theirs.get_section_range(b".text").unwrap();
            for address in (text.begin..text.end).step_by((text.end - text.begin) as usize / 1000 + 1) {
                assert_eq!(own.name_at(address), theirs.find_symbol(address), "{path:?} at {address:#x}");
                named += usize::from(own.name_at(address).is_some());
            }
        }
        assert!(named > 1000, "{named}");
    }

    #[test]
    fn names_outlast_their_file() {
        let (folder, libc) =
            (tempfile::tempdir().unwrap(), loaded_files().into_iter().find(|path| path.ends_with("libc.so.6")));
        std::fs::copy(libc.unwrap(), folder.path().join("library")).unwrap();
        let functions = read(&folder.path().join("library"));
        drop(folder);
        assert!(functions.name_at(functions.map.symbols()[0].address).is_some());
    }
}
