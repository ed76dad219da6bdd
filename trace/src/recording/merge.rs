//! Opens a recording, and merges its lanes into one sequence.

use super::jobs;
use super::stream::{Progress, Stream};
use super::{BlobId, Blobs, LOST, MANIFEST, MOST_SMALL, Manifest, Process, VERSION};
use crate::record::Entry;
use crate::stack::Symbolizer;
use crate::{files, table};
use anyhow::{Context, Result, ensure};
use gputrace_api::Dictionary;
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub struct Recording {
    symbolizer: Arc<Mutex<Symbolizer>>,
    pub dictionaries: Vec<(BlobId, &'static Dictionary)>,
    pub processes: Vec<Process>,
    /// How many runs or jobs it holds.
    pub jobs: usize,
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
        Recording::open_all(&[folder])
    }

    /// Each of `folders` is a recording, or holds several.
    pub fn open_all(folders: &[impl AsRef<Path>]) -> Result<Recording> {
        let (symbolizer, dictionaries, processes, notes) = Default::default();
        let (mut recording, mut seen) =
            (Recording { symbolizer, dictionaries, processes, jobs: 0, notes }, HashSet::new());
        let is_process = |folder: &PathBuf| [MANIFEST, LOST].iter().any(|file| folder.join(file).is_file());
        for (source, folder) in folders.iter().map(AsRef::as_ref).enumerate() {
            ensure!(!folder.is_file(), "{folder:?} is a file; a recording is the folder that was given to --record");
            ensure!(
                !is_process(&folder.into()),
                "{folder:?} is one process's part; the recording is the folder above it"
            );
            let (mut found, others): (Vec<_>, _) = sorted_children(folder)?.into_iter().partition(is_process);
            let inner = others.iter().filter(|other| Blobs::in_recording(other).folder.is_dir());
            found.extend(inner.flat_map(|inner| sorted_children(inner).unwrap_or_default()).filter(is_process));
            ensure!(
                !found.is_empty(),
                "{folder:?} holds no recording: either it is not one, or the program made no GPU call"
            );
            for child in found {
                if let Err(error) = recording.add_process(&child, source, &mut seen) {
                    recording.notes.push(format!("cannot read {child:?}: {error:#}"));
                }
            }
        }
        ensure!(!recording.processes.is_empty(), recording.notes.pop().unwrap_or_default());
        recording.jobs = jobs::assign(&mut recording.processes);
        Ok(recording)
    }

    /// Has reading tell `progress`, and gives the bytes that there are to read.
    pub fn follow(&mut self, progress: Progress) -> u64 {
        let sizes = self.processes.iter_mut().map(|process| {
            process.progress = Some(progress.clone());
            process.lanes().unwrap_or_default().iter().map(Stream::unread_bytes).fold(0, u64::saturating_add)
        });
        sizes.fold(0, u64::saturating_add)
    }

    pub fn dictionary_of(&self, process: &Process) -> &Dictionary {
        self.dictionaries[process.dictionary].1
    }

    /// `seen` has those that were added, as a folder may have been copied twice.
    fn add_process(&mut self, folder: &Path, source: usize, seen: &mut HashSet<(BlobId, OsString)>) -> Result<()> {
        #[derive(Deserialize)]
        struct Versioned {
            gputrace: u32,
        }
        let text = files::read(&folder.join(MANIFEST), MOST_SMALL).context(MANIFEST)?;
        let version = serde_json::from_slice::<Versioned>(&text).context(MANIFEST)?.gputrace;
        ensure!(version <= VERSION, "it has format {version}, and this gputrace reads up to {VERSION}: upgrade it");
        let manifest: Manifest = serde_json::from_slice(&text).context(MANIFEST)?;
        if !seen.insert((BlobId::of(&text), folder.file_name().unwrap_or_default().into())) {
            return Ok(());
        }
        let (id, blobs) = (manifest.dictionary, Blobs::in_recording(folder.parent().unwrap_or(folder)));
        let dictionary = match self.dictionaries.iter().position(|known| known.0 == id) {
            Some(at) => at,
            None if id == table::dictionary_id() => {
                self.dictionaries.push((id, table::dictionary()));
                self.dictionaries.len() - 1
            }
            None => {
                let json = blobs.read(id).with_context(|| format!("its dictionary {:?}", blobs.path(id)))?;
                let dictionary: Box<Dictionary> = serde_json::from_slice(&json)?;
                ensure!(dictionary.is_plain(), "its dictionary is damaged");
                self.dictionaries.push((id, Box::leak(dictionary)));
                self.dictionaries.len() - 1
            }
        };
        self.processes.push(Process::new(
            folder,
            manifest,
            dictionary,
            source,
            blobs,
            self.symbolizer.clone(),
            &mut self.notes,
        ));
        Ok(())
    }

    /// Visits all entries in the order in which they were logged live, and then the calls that never
    /// returned. A lane that cannot be read to its end gives what is whole, and a note.
    pub fn for_each<'a>(&'a self, mut visit: impl FnMut(&'a Process, &Entry) -> Result<()>) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        let mut lanes = Vec::new();
        for process in &self.processes {
            lanes.extend(process.lanes()?.into_iter().map(|stream| (process, stream)));
        }

        let advance =
            |(process, stream): &mut (&Process, Stream)| Some(stream.advance()?.saturating_add(process.start_unix_ns));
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
            notes.extend(stream.complaint());
            stream.unfinished().try_for_each(|entry| visit(process, &entry))?;
        }
        Ok(notes)
    }

    /// What is known only once all has been read.
    pub fn closing_notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        let lost_by = |process: &Process| {
            Some(u64::from_le_bytes(*files::read(&process.folder.join(LOST), 8).ok()?.first_chunk()?))
        };
        let lost = self.processes.iter().filter_map(lost_by).fold(0, u64::saturating_add);
        if lost > 0 {
            notes.push(format!("{lost} calls are missing: they could not be written"));
        }
        if self.processes.iter().any(Process::has_dropped) {
            notes.push("--keep has dropped the oldest calls, so counts and times are of the rest".into());
        }
        let symbolizer = self.symbolizer.lock().expect("no reader panics");
        let missing = Vec::from_iter(symbolizer.missing().map(|path| format!("{path:?}")).collect::<BTreeSet<_>>());
        if let [first, rest @ ..] = &missing[..] {
            let more = if rest.is_empty() { String::new() } else { format!("; so it is with {} more", rest.len()) };
            notes.push(format!(
                "{first} is gone or has changed since it was recorded, so its frames have no names{more}"
            ));
        }
        notes
    }
}
