//! One process of a recording, with all that its records refer to.

use super::{BlobId, Blobs, KERNELS, Manifest, STACKS, SYMBOLS};
use crate::kernel::{Kernel, KernelId};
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
    pub(super) folder: PathBuf,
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
        blobs: Blobs,
        symbolizer: Rc<RefCell<Symbolizer>>,
    ) -> Process {
        let kernels = lines(folder.join(KERNELS)).map(|(id, description)| (id, Kernel::new(description))).collect();
        let nodes: HashMap<ItemId, Node> =
            lines::<(ItemId, Item)>(folder.join(STACKS)).map(|(id, item)| (id, item.into())).collect();
        for (id, frames) in lines::<(ItemId, _)>(folder.join(SYMBOLS)) {
            nodes.get(&id).map(|node| node.frames.set(frames));
        }
        Process { manifest, dictionary, folder: folder.into(), blobs, kernels, nodes, symbolizer }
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
