//! The functions of a file without debug info. PyTorch's names take 150 MB, so only those that are asked for are read.

use crate::files;
use object::read::elf::{ElfFile64, SectionHeader, Sym};
use object::{
    Endianness, Object, ObjectSection, ObjectSymbol, ReadRef, SymbolKind, SymbolMap, SymbolMapEntry, SymbolScope,
};
use std::cmp::Reverse;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MAX_NAME: u64 = 1 << 20;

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

/// It keeps no descriptor, as it may live in a program that closes them.
pub struct Functions {
    path: PathBuf,
    version: [i64; 4],
    names_offset: u64,
    map: SymbolMap<Function>,
}

/// Differs once the file has been changed or replaced.
fn version(file: &File) -> Option<[i64; 4]> {
    file.metadata().ok().map(|found| [found.ino() as i64, found.len() as i64, found.mtime(), found.mtime_nsec()])
}

impl Functions {
    /// `elf` is that of `file`, which is at `path`.
    pub fn read<'a>(path: &Path, file: &File, elf: &ElfFile64<'a, Endianness, impl ReadRef<'a>>) -> Option<Functions> {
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
        Some(Functions {
            path: path.into(),
            version: version(file)?,
            names_offset: elf.elf_section_table().section(table.string_section()).ok()?.sh_offset(elf.endian()),
            map: SymbolMap::new(ranked.into_iter().map(|(function, _)| function).collect()),
        })
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        let (function, mut name) = (self.map.containing(address)?, Vec::new());
        let mut file = files::open(&self.path).ok().filter(|file| version(file) == Some(self.version))?;
        file.seek(SeekFrom::Start(self.names_offset.checked_add(function.name.into())?)).ok()?;
        BufReader::with_capacity(512, file.take(MAX_NAME)).read_until(0, &mut name).ok()?;
        Some(String::from_utf8_lossy(name.strip_suffix(&[0])?).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::ReadCache;

    fn read(path: &Path) -> Functions {
        let file = File::open(path).unwrap();
        Functions::read(path, &file, &ElfFile64::parse(&ReadCache::new(&file)).unwrap()).unwrap()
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
                assert_eq!(own.name_at(address).as_deref(), theirs.find_symbol(address), "{path:?} at {address:#x}");
                named += usize::from(own.name_at(address).is_some());
            }
        }
        assert!(named > 1000, "{named}");
    }

    #[test]
    fn a_file_that_was_replaced_gives_no_name() {
        let (folder, libc) =
            (tempfile::tempdir().unwrap(), loaded_files().into_iter().find(|path| path.ends_with("libc.so.6")));
        let (path, other) = (folder.path().join("library"), folder.path().join("other"));
        std::fs::copy(libc.unwrap(), &path).unwrap();
        let functions = read(&path);
        let address = functions.map.symbols()[0].address;
        assert!(functions.name_at(address).is_some());
        std::fs::copy(&path, &other).and_then(|_| std::fs::rename(&other, &path)).unwrap();
        assert_eq!(functions.name_at(address), None);
    }
}
