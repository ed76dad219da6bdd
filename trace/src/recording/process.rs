//! One process of a recording, with all that its records refer to.

use super::board::Board;
use super::merge::sorted_children;
use super::stream::{Progress, Stream};
use super::{BOARD, BlobId, Blobs, KERNELS, LANE_PREFIX, Manifest, STACKS, SYMBOLS};
use crate::explain::{Invocation, Launched};
use crate::files;
use crate::kernel::{Kernel, KernelId};
use crate::record::{Body, Cursor, Entry};
use crate::render::Store;
use crate::stack::{Item, ItemId, Module, Node, Place, Role, Stacks, Symbol, Symbolizer};
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub struct Process {
    pub manifest: Manifest,
    /// Index into [`super::Recording::dictionaries`].
    pub dictionary: usize,
    /// Its job's number, and the moment from which that one's times count.
    pub job: usize,
    pub start_unix_ns: u64,
    /// Which of the folders that were opened it is in.
    pub source: usize,
    pub(super) progress: Option<Progress>,
    pub folder: PathBuf,
    blobs: Blobs,
    kernels: FxHashMap<KernelId, Kernel>,
    nodes: FxHashMap<ItemId, Node>,
    symbolizer: Arc<Mutex<Symbolizer>>,
}

/// What a line that is missing or damaged would have described is shown with less detail.
fn lines<T: DeserializeOwned>(path: PathBuf, notes: &mut Vec<String>) -> Vec<T> {
    let text = files::read(&path, super::MOST_LARGE).unwrap_or_else(|error| {
        notes.extend((error.kind() != io::ErrorKind::NotFound).then(|| format!("cannot read {path:?}: {error}")));
        Vec::new()
    });
    let (lines, mut is_whole) = (text.split_inclusive(|&byte| byte == b'\n'), true);
    let items = lines.filter_map(|line| serde_json::from_slice(line).map_err(|_| is_whole = false).ok()).collect();
    notes.extend((!is_whole).then(|| format!("cannot read all of {path:?}, so some names are missing")));
    items
}

impl Process {
    pub(super) fn new(
        folder: &Path,
        manifest: Manifest,
        dictionary: usize,
        source: usize,
        blobs: Blobs,
        symbolizer: Arc<Mutex<Symbolizer>>,
        notes: &mut Vec<String>,
    ) -> Process {
        let kernels = lines(folder.join(KERNELS), notes)
            .into_iter()
            .map(|(id, description)| (id, Kernel::new(description)))
            .collect();
        let nodes: FxHashMap<ItemId, Node> = lines::<(ItemId, Item)>(folder.join(STACKS), notes)
            .into_iter()
            .map(|(id, item)| (id, item.into()))
            .collect();
        for (id, frames) in lines::<(ItemId, _)>(folder.join(SYMBOLS), notes) {
            nodes.get(&id).map(|node| node.frames.set(frames));
        }
        let (job, start_unix_ns, progress) = (0, manifest.process.start_unix_ns, None);
        Process {
            manifest,
            dictionary,
            job,
            start_unix_ns,
            source,
            progress,
            folder: folder.into(),
            blobs,
            kernels,
            nodes,
            symbolizer,
        }
    }

    /// The lanes' numbers, and their segments' starts. Both are in order.
    fn lane_files(&self) -> anyhow::Result<Vec<(u32, Option<u64>)>> {
        let parse = |path: &PathBuf| {
            let number = path.file_stem()?.to_str()?.strip_prefix(LANE_PREFIX)?.parse().ok()?;
            Some((number, path.extension().map_or(Some(None), |start| start.to_str()?.parse().ok().map(Some))?))
        };
        let mut files = Vec::from_iter(sorted_children(&self.folder)?.iter().filter_map(parse));
        files.sort();
        files.dedup();
        Ok(files)
    }

    pub fn lanes(&self) -> anyhow::Result<Vec<Stream>> {
        let (info, mut numbers) =
            (&self.manifest.process, Vec::from_iter(self.lane_files()?.into_iter().map(|file| file.0)));
        numbers.dedup();
        // The first that is missing is enough to tell of.
        let missing = (0..)
            .zip(&numbers)
            .find(|(wanted, found)| wanted != *found)
            .map(|found| found.0)
            .or(numbers.is_empty().then_some(0));
        let offset_ns = info.start_unix_ns.saturating_sub(self.start_unix_ns);
        let cursor = Cursor { pid: info.pid, rank: info.rank, offset_ns, ..Cursor::default() };
        let open = |number| {
            let path = self.folder.join(format!("{LANE_PREFIX}{number}"));
            (number, Stream::open(path, cursor, self.manifest.keep.is_some()))
        };
        let (lanes, files) = (Vec::from_iter(numbers.into_iter().chain(missing).map(open)), self.lane_files()?);
        let complete = |(number, mut lane): (u32, Stream)| {
            let own = files[files.partition_point(|file| file.0 < number)..].iter().take_while(|file| file.0 == number);
            lane.set_segments(own.filter_map(|file| file.1));
            lane.progress = self.progress.clone();
            lane
        };
        Ok(lanes.into_iter().map(complete).collect())
    }

    /// Whether `--keep` has dropped its oldest calls.
    pub fn has_dropped(&self) -> bool {
        self.manifest.keep.is_some() && self.lanes().is_ok_and(|lanes| lanes.iter().any(Stream::has_dropped))
    }

    /// Visits one lane after another, each with its unfinished calls last. That is faster than merging them.
    pub fn for_each(
        &self,
        notes: &mut Vec<String>,
        mut visit: impl FnMut(&Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for mut lane in self.lanes()? {
            lane.find_map(|entry| visit(entry).err()).map_or(Ok(()), Err)?;
            notes.extend(lane.complaint());
            lane.unfinished().try_for_each(|entry| visit(&entry))?;
        }
        Ok(())
    }

    /// The calls that had not returned, each with its thread. It reads no more of a lane than it must.
    pub fn unfinished_calls(&self) -> Vec<(u32, Invocation)> {
        let mut calls = Vec::new();
        for mut lane in self.lanes().unwrap_or_default() {
            lane.skip_to_end();
            let call = |entry: Entry| match entry.body {
                Body::Call(call) => {
                    Some((entry.tid, Invocation { function: call.function, values: call.values.into() }))
                }
                _ => None,
            };
            calls.extend(lane.unfinished().filter_map(call));
        }
        calls
    }

    /// The launches that no wait has covered.
    pub fn pending(&self, dictionary: &gputrace_api::Dictionary) -> Vec<Launched> {
        let (board, mut launches) =
            (Board::read(&files::read(&self.folder.join(BOARD), super::MOST_SMALL).unwrap_or_default()), Vec::new());
        for track in &board.tracks {
            track.list(dictionary, &mut launches);
        }
        launches
    }

    /// Looks up the frames in the user's own modules, and adds them to the recording.
    pub fn save_symbols(&self) -> io::Result<()> {
        let mut text = Vec::new();
        for (&id, _) in self.nodes.iter().filter(|(_, node)| matches!(node.item, Item::Native { .. })) {
            if let Some(place) = Place::new(self, id).filter(|place| place.role() == Role::User) {
                serde_json::to_writer(&mut text, &(id, place.frames()))?;
                text.push(b'\n');
            }
        }
        if text.is_empty() {
            return Ok(());
        }
        files::create(&self.folder.join(SYMBOLS), &text).map(drop)
    }
}

impl Store for Process {
    fn start_unix_ns(&self) -> u64 {
        self.start_unix_ns
    }

    fn blob(&self, id: BlobId) -> Option<Cow<'_, [u8]>> {
        self.blobs.read(id).ok().map(Cow::Owned)
    }

    fn kernel(&self, id: KernelId) -> Option<&Kernel> {
        self.kernels.get(&id)
    }
}

impl Stacks for Process {
    fn node(&self, id: ItemId) -> Option<&Node> {
        self.nodes.get(&id)
    }

    fn symbols(&self, module: &Module, offset: u64) -> Vec<Symbol> {
        self.symbolizer.lock().expect("no reader panics").symbols(module, offset)
    }
}
