//! Looks addresses up in the files that they came from.

use super::Module;
use super::symtab::Functions;
use crate::{files, kernel};
use addr2line::Loader;
use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{ElfFile64, NoteIterator};
use object::{Endianness, Object, ReadCache};
use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Symbol {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// Opens each module once.
#[derive(Default)]
pub struct Symbolizer(HashMap<Module, Option<Source>>);

enum Source {
    DebugInfo(Box<Loader>),
    /// A file may have no table of them.
    Symbols(Option<Functions>),
}

type Elf<'a> = ElfFile64<'a, Endianness, &'a ReadCache<&'a File>>;

/// Reads a segment of notes.
pub fn build_id_in(notes: &[u8]) -> Option<&[u8]> {
    let endian = Endianness::default();
    let mut notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, 4, notes).ok()?.map_while(Result::ok);
    notes.find(|note| note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID).map(|note| note.desc())
}

impl Module {
    /// The build id in hex, or for a file without one its size and the time of its last change.
    pub fn stamp(path: &Path, build_id: Option<&[u8]>) -> String {
        match build_id {
            Some(id) => hex::encode(id),
            None => fs::metadata(path)
                .map(|found| format!("{}@{}.{}", found.len(), found.mtime(), found.mtime_nsec()))
                .unwrap_or_default(),
        }
    }

    /// `None` unless `path` is this build of the module.
    fn inspect<T>(&self, path: &Path, look: impl FnOnce(&File, &Elf) -> Option<T>) -> Option<T> {
        let file = files::open(path).ok()?;
        let data = ReadCache::new(&file);
        let elf = Elf::parse(&data).ok()?;
        (Module::stamp(path, elf.build_id().ok().flatten()) == self.stamp).then(|| look(&file, &elf))?
    }

    /// Looks for separate debug info where gdb does.
    fn open(&self) -> Option<Source> {
        let path = Path::new(&self.path);
        self.inspect(path, |file, elf| {
            let link = elf.gnu_debuglink().ok().flatten().map(|(name, _)| String::from_utf8_lossy(name));
            let beside = link.iter().flat_map(|name| [name.to_string(), format!(".debug/{name}")]);
            let by_id = self.stamp.split_at_checked(2).map(|(a, b)| format!("/usr/lib/debug/.build-id/{a}/{b}.debug"));
            let mut candidates = beside.map(|name| path.with_file_name(name)).chain(by_id.map(PathBuf::from));
            let separate = candidates.find(|candidate| self.inspect(candidate, |_, _| Some(())).is_some());
            match separate.as_deref().or(elf.has_debug_symbols().then_some(path)) {
                Some(path) => Some(Source::DebugInfo(Box::new(Loader::new(path).ok()?))),
                None => Some(Source::Symbols(Functions::read(file, elf))),
            }
        })
    }
}

fn demangled(symbol: &str) -> String {
    match rustc_demangle::try_demangle(symbol) {
        Ok(name) => format!("{name:#}"),
        // What follows a dot names a part or a copy that the optimiser made.
        Err(_) => {
            let symbol = symbol.split('.').next().unwrap_or(symbol);
            kernel::demangle(symbol).map_or(symbol.into(), |(name, _)| name)
        }
    }
}

impl Symbolizer {
    /// The functions at `offset`, the innermost inlined one first.
    pub fn symbols(&mut self, module: &Module, offset: u64) -> Vec<Symbol> {
        let loader = match self.0.entry(module.clone()).or_insert_with(|| module.open()) {
            Some(Source::DebugInfo(loader)) => loader,
            Some(Source::Symbols(functions)) => {
                let function = functions.as_ref().and_then(|functions| functions.name_at(offset)).map(demangled);
                return vec![Symbol { function, ..Symbol::default() }];
            }
            None => return Vec::new(),
        };
        let (mut symbols, mut frames) = (Vec::new(), loader.find_frames(offset).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(String::from), at.line));
            let function = frame.function.and_then(|function| Some(demangled(&function.raw_name().ok()?)));
            symbols.push(Symbol { function, file, line: line.filter(|&line| line > 0) });
        }
        symbols.resize_with(symbols.len().max(1), Symbol::default);
        if let Some(last) = symbols.last_mut().filter(|last| last.function.is_none()) {
            last.function = loader.find_symbol(offset).map(demangled);
        }
        symbols
    }

    /// The paths of the modules that were needed, and are gone or have changed.
    pub fn missing(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, source)| source.is_none()).map(|(module, _)| &module.path[..])
    }
}
