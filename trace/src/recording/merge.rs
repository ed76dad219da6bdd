//! Opens a recording, and merges its lanes into one sequence.

use super::stream::Stream;
use super::{BlobId, Blobs, LOST, MANIFEST, Manifest, Process, VERSION};
use crate::record::Entry;
use crate::stack::Symbolizer;
use anyhow::{Context, Result, bail, ensure};
use gputrace_api::Dictionary;
use serde::Deserialize;
use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BinaryHeap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub struct Recording {
    blobs: Blobs,
    symbolizer: Rc<RefCell<Symbolizer>>,
    pub dictionaries: Vec<(BlobId, Dictionary)>,
    pub processes: Vec<Process>,
    /// What is missing or unusual, for the user to be told.
    pub notes: Vec<String>,
}

pub(super) fn sorted_children(folder: &Path) -> Result<Vec<PathBuf>> {
    let children = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut children: Vec<_> = children.with_context(|| format!("cannot read the folder {folder:?}"))?;
    children.sort();
    Ok(children)
}

impl Recording {
    pub fn open(folder: &Path) -> Result<Recording> {
        ensure!(!folder.is_file(), "{folder:?} is a file; a recording is the folder that was given to --record");
        ensure!(
            !folder.join(MANIFEST).exists(),
            "{folder:?} is one process's part; the recording is the folder above it"
        );
        let blobs = Blobs::in_recording(folder);
        let mut recording = Recording {
            blobs,
            symbolizer: Rc::default(),
            dictionaries: Vec::new(),
            processes: Vec::new(),
            notes: Vec::new(),
        };
        for child in sorted_children(folder)?.into_iter().filter(|child| child.join(MANIFEST).is_file()) {
            if let Err(error) = recording.add_process(&child) {
                recording.notes.push(format!("cannot read {child:?}: {error:#}"));
            }
        }
        if recording.processes.is_empty() {
            let none = format!("{folder:?} holds no recording: either it is not one, or the program made no GPU call");
            bail!(recording.notes.pop().unwrap_or(none));
        }
        let runs: HashSet<_> = recording.processes.iter().map(|process| process.manifest.run).collect();
        if runs.len() > 1 {
            recording.notes.push(format!("{folder:?} holds {} runs; the times of each start at zero", runs.len()));
        }
        Ok(recording)
    }

    fn add_process(&mut self, folder: &Path) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            gputrace: u32,
        }
        let text = fs::read(folder.join(MANIFEST))?;
        let version = serde_json::from_slice::<Versioned>(&text).context(MANIFEST)?.gputrace;
        ensure!(version <= VERSION, "it has format {version}, and this gputrace reads up to {VERSION}: upgrade it");
        let manifest: Manifest = serde_json::from_slice(&text).context(MANIFEST)?;
        let id = manifest.dictionary;
        let dictionary = match self.dictionaries.iter().position(|known| known.0 == id) {
            Some(at) => at,
            None => {
                let json = self.blobs.read(id).with_context(|| format!("its dictionary {:?}", self.blobs.path(id)))?;
                self.dictionaries.push((id, serde_json::from_slice(&json)?));
                self.dictionaries.len() - 1
            }
        };
        self.processes.push(Process::new(folder, manifest, dictionary, self.blobs.clone(), self.symbolizer.clone()));
        Ok(())
    }

    /// Visits all entries in the order in which they were logged live, and then the calls that never
    /// returned. A lane that cannot be read to its end gives what is whole, and a note.
    pub fn for_each(&self, mut visit: impl FnMut(&Process, &Entry) -> Result<()>) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let mut lanes = Vec::new();
        for process in &self.processes {
            lanes.extend(process.lanes(&mut notes)?.into_iter().map(|stream| (process, stream)));
        }

        let mut advance = |(process, stream): &mut (&Process, Stream)| match stream.advance() {
            Ok(time) => time.map(|time| time.saturating_add(process.manifest.process.start_unix_ns)),
            Err(error) => {
                notes.push(format!("cannot read all of {:?}: {error:#}", stream.path));
                None
            }
        };
        let firsts = lanes.iter_mut().enumerate().filter_map(|(at, lane)| Some(Reverse((advance(lane)?, at))));
        let mut queue: BinaryHeap<_> = firsts.collect();
        while let Some(mut next) = queue.peek_mut() {
            let lane = &mut lanes[next.0.1];
            lane.1.current().map_or(Ok(()), |entry| visit(lane.0, &entry))?;
            match advance(lane) {
                Some(time) => next.0.0 = time,
                None => drop(PeekMut::pop(next)),
            }
        }

        for (process, stream) in &lanes {
            stream.unfinished().try_for_each(|entry| visit(process, &entry))?;
        }
        let lost_by =
            |process: &Process| Some(u64::from_le_bytes(*fs::read(process.folder.join(LOST)).ok()?.first_chunk()?));
        let lost = self.processes.iter().filter_map(lost_by).fold(0, u64::saturating_add);
        if lost > 0 {
            notes.push(format!("{lost} calls are missing: they could not be written"));
        }
        for path in self.symbolizer.borrow().missing() {
            notes.push(format!("{path:?} is gone or has changed since it was recorded, so its frames have no names"));
        }
        Ok(notes)
    }
}
