//! One process of a recording, with all that its records refer to.

use super::board::Board;
use super::merge::sorted_children;
use super::stream::{Progress, Stream};
use super::{BOARD, BlobId, Blobs, KERNELS, LANE_PREFIX, Manifest, STACKS, SYMBOLS};
use crate::explain::{Invocation, Launched};
use crate::kernel::{Kernel, KernelId};
use crate::record::{Body, Cursor, Entry};
use crate::render::Store;
use crate::stack::{Item, ItemId, Module, Node, Place, Role, Stacks, Symbol, Symbolizer};
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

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
    kernels: HashMap<KernelId, Kernel>,
    nodes: HashMap<ItemId, Node>,
    symbolizer: Rc<RefCell<Symbolizer>>,
}

/// What a line that is missing or damaged would have described is shown with less detail.
fn lines<T: DeserializeOwned>(path: PathBuf) -> impl Iterator<Item = T> {
    let text = fs::read(path).unwrap_or_default();
    Vec::from_iter(text.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())).into_iter()
}

impl Process {
    pub(super) fn new(
        folder: &Path,
        manifest: Manifest,
        dictionary: usize,
        source: usize,
        blobs: Blobs,
        symbolizer: Rc<RefCell<Symbolizer>>,
    ) -> Process {
        let kernels = lines(folder.join(KERNELS)).map(|(id, description)| (id, Kernel::new(description))).collect();
        let nodes: HashMap<ItemId, Node> =
            lines::<(ItemId, Item)>(folder.join(STACKS)).map(|(id, item)| (id, item.into())).collect();
        for (id, frames) in lines::<(ItemId, _)>(folder.join(SYMBOLS)) {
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

    pub(super) fn lanes(&self, notes: &mut Vec<String>) -> anyhow::Result<Vec<Stream>> {
        let number = |path: &PathBuf| path.file_name()?.to_str()?.strip_prefix(LANE_PREFIX)?.parse::<u16>().ok();
        let last = sorted_children(&self.folder)?.iter().filter_map(number).max().unwrap_or(0);
        let info = &self.manifest.process;
        let offset_ns = info.start_unix_ns.saturating_sub(self.start_unix_ns);
        let open = |number| {
            let path = self.folder.join(format!("{LANE_PREFIX}{number}"));
            let stream =
                Stream::open(path.clone(), Cursor { pid: info.pid, rank: info.rank, offset_ns, ..Cursor::default() });
            let mut stream = stream.map_err(|error| notes.push(format!("cannot read {path:?}: {error:#}"))).ok()?;
            stream.progress = self.progress.clone();
            Some(stream)
        };
        Ok((0..=last).filter_map(open).collect())
    }

    /// Visits one lane after another, each with its unfinished calls last. That is faster than merging them.
    pub fn for_each(
        &self,
        notes: &mut Vec<String>,
        mut visit: impl FnMut(&Entry) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        for mut lane in self.lanes(notes)? {
            match lane.find_map(|entry| visit(entry).err()) {
                Ok(refusal) => refusal.map_or(Ok(()), Err)?,
                Err(error) => notes.push(lane.complaint(error)),
            }
            lane.unfinished().try_for_each(|entry| visit(&entry))?;
        }
        Ok(())
    }

    /// The calls that had not returned, each with its thread. It reads no more of a lane than it must.
    pub fn unfinished_calls(&self) -> Vec<(u32, Invocation)> {
        let mut calls = Vec::new();
        for mut lane in self.lanes(&mut Vec::new()).unwrap_or_default() {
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
        let (board, mut launches) = (Board::read(&fs::read(self.folder.join(BOARD)).unwrap_or_default()), Vec::new());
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
        File::options().write(true).create_new(true).mode(0o600).open(self.folder.join(SYMBOLS))?.write_all(&text)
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
        self.symbolizer.borrow_mut().symbols(module, offset)
    }
}
