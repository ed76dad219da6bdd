//! Writes a captured launch. All but its outputs is on disk before it runs, as it may end the process.

use super::code::Code;
use super::{Inspection, Look};
use crate::capture::Capture;
use crate::objects::addresses;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_trace::buffers::manifest::{self, Buffer, Manifest};
use gputrace_trace::buffers::{Element, npy};
use gputrace_trace::files;
use gputrace_trace::stack::Stack;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

/// Without `--launches`, no launch is begun past either of these.
const MOST_LAUNCHES: u64 = 100;
const MOST_BYTES: u64 = 2 << 30;
const MOST_REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Store {
    launches: u64,
    bytes: u64,
    has_failed: bool,
    /// The files that have been written, by their header and the hash of their content.
    files: HashMap<(Vec<u8>, u64), Stored>,
}

#[derive(Clone)]
struct Stored {
    path: PathBuf,
    has_pointers: bool,
}

pub struct Saving {
    folder: PathBuf,
}

fn header(buffer: &Buffer) -> Vec<u8> {
    let element =
        buffer.element.filter(|element| buffer.bytes.is_multiple_of(element.size() as u64)).unwrap_or(Element::Uint8);
    let count = buffer.bytes / element.size() as u64;
    match buffer.image.map(|image| image.size) {
        Some([width, height, 1]) => npy::header(element, &[height, width, count / width / height]),
        Some([width, height, depth]) => npy::header(element, &[depth, height, width, count / width / height / depth]),
        None => npy::header(element, &[count]),
    }
}

impl Thread {
    pub(super) fn has_room_to_capture(&mut self) -> bool {
        let store = self.process.buffers.store.lock();
        if self.settings().capture.is_none() || store.has_failed {
            return false;
        }
        let has_room =
            self.settings().launches.is_some() || (store.launches < MOST_LAUNCHES && store.bytes < MOST_BYTES);
        drop(store);
        if !has_room {
            self.notice(format!("--capture stops at {MOST_LAUNCHES} launches or 2 GiB, and leaves out the rest: ask for those with --launches"));
        }
        has_room
    }

    fn give_up(&mut self, folder: &Path, why: &io::Error) {
        self.process.buffers.store.lock().has_failed = true;
        self.notice(format!("cannot write {folder:?}: {why}; no more launches are captured, and the program goes on"));
    }

    /// Content that has been stored before is linked to. Gives whether it holds pointers.
    fn store(
        &mut self,
        capture: &Capture,
        inspection: &mut Inspection,
        at: usize,
        hash: u64,
        path: PathBuf,
    ) -> io::Result<bool> {
        let (store, region) = (&self.process.buffers.store, &inspection.given.regions[at]);
        let key = (header(&region.buffer), hash);
        if let Some(stored) =
            store.lock().files.get(&key).cloned().filter(|stored| fs::hard_link(&stored.path, &path).is_ok())
        {
            return Ok(stored.has_pointers);
        }
        let (file, mut end, mut written, mut has_pointers) =
            (files::create(&path, &key.0)?, key.0.len() as u64, Ok(()), false);
        let is_pointer = |&word: &[u8; 8]| addresses::find_alive(u64::from_le_bytes(word)).is_some();
        let mut write = |piece: &[u8]| {
            if written.is_ok() {
                written = files::write_at(&file, piece, end);
                end += piece.len() as u64;
                has_pointers =
                    has_pointers || (region.buffer.address.is_some() && piece.as_chunks().0.iter().any(is_pointer));
            }
        };
        let read = self.beside_captures(capture, || inspection.reader.visit(region, &mut write));
        read.map_err(io::Error::other).and(written).inspect_err(|_| drop(fs::remove_file(&path)))?;
        let mut store = store.lock();
        if store.files.len() >= MOST_REMEMBERED {
            store.files.clear();
        }
        store.bytes += end;
        store.files.insert(key, Stored { path, has_pointers });
        Ok(has_pointers)
    }

    pub(super) fn save_before(&mut self, capture: &Capture, inspection: &mut Inspection) -> Option<Saving> {
        let parent = self.settings().capture.as_ref()?;
        self.process.buffers.store.lock().launches += 1;
        let name =
            String::from_iter(inspection.name().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '_').take(64));
        let folder = files::new_folder(parent, &format!("{:04}-{name}", inspection.number));
        let folder = folder.map_err(|why| self.give_up(parent, &why)).ok()?;
        match self.write_inputs(capture, inspection, &folder) {
            Ok(left_out) => left_out.iter().for_each(|gap| self.notice(format!("in the capture of `{name}`, {gap}"))),
            Err(why) => {
                self.give_up(&folder, &why);
                return fs::remove_dir_all(folder).ok().and(None);
            }
        }
        Some(Saving { folder })
    }

    /// Gives what a replay will lack, besides the memory that was cut.
    fn write_inputs(
        &mut self,
        capture: &Capture,
        inspection: &mut Inspection,
        folder: &Path,
    ) -> io::Result<Vec<String>> {
        let (code, run) = Code::of(self.process, capture);
        let mut gaps = [code.gaps, inspection.given.gaps.clone()].concat();
        for (name, content) in &code.files {
            files::create(&folder.join(name), content)?;
            self.process.buffers.store.lock().bytes += content.len() as u64;
        }
        let buffers = Vec::from_iter(inspection.given.regions.iter().map(|region| region.buffer.clone()));
        for (at, buffer) in buffers.iter().enumerate() {
            if self.store(capture, inspection, at, inspection.before[at].digest.whole(), folder.join(&buffer.before))? {
                gaps.push(format!(
                    "the memory behind {} holds pointers, which a replay cannot follow",
                    buffer.argument
                ));
            }
        }
        let site = Stack::new(self.process, self.stack(capture, Depth::Whole))
            .origin()
            .first()
            .and_then(|frame| Some(format!("{}:{}", frame.file.as_ref()?, frame.line?)));
        let manifest = Manifest {
            gputrace: manifest::VERSION,
            kernel: inspection.kernel.signature().name.clone(),
            symbol: inspection.kernel.description.symbol.clone(),
            launch: inspection.number,
            device: code.device,
            site,
            run,
            arguments: inspection.given.arguments.clone(),
            buffers,
            left_out: [&inspection.given.cuts[..], &gaps].concat(),
        };
        files::create(&folder.join(manifest::FILE), (serde_json::to_string_pretty(&manifest)? + "\n").as_bytes())?;
        Ok(gaps)
    }

    pub(super) fn save_after(
        &mut self,
        capture: &Capture,
        inspection: &mut Inspection,
        Saving { folder }: &Saving,
        after: &[Look],
    ) {
        let saved = after.iter().enumerate().try_for_each(|(at, look)| {
            let path = folder.join(&inspection.given.regions[at].buffer.after);
            self.store(capture, inspection, at, look.digest.whole(), path).map(drop)
        });
        saved.unwrap_or_else(|why| self.give_up(folder, &why));
    }
}
