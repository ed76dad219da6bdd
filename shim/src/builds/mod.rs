//! Sources, images and builds, whichever compiler they are for.
//!
//! An altered build must never reach a program's cache on disk. So a program that asks for a binary
//! gets the one that it would have had untraced, and the altered one is put in its place when that
//! comes back to be loaded: see [`Product`].

pub mod caches;
mod dump;
mod input;
mod replace;

pub use dump::Files;
pub use input::{Input, size_of_image};
pub use replace::report_unused_edits;

use crate::kernels::Signatures;
use crate::shared::Shared;
use crate::thread::Thread;
use gputrace_trace::dump::{Edits, Use};
use gputrace_trace::event::{Build, BuildLog, Event, Source};
use gputrace_trace::options::Topic;
use gputrace_trace::recording::BlobId;
use gputrace_trace::{diagnostics, image};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

#[derive(Default)]
pub struct Builds {
    shown: Shared<HashSet<BlobId>>,
    products: Shared<HashMap<BlobId, Product>>,
    dumped: Shared<HashSet<String>>,
    edits: OnceLock<Option<Edits>>,
    used_edits: Shared<HashSet<(String, Use)>>,
    /// The lines of the dump's index, and whether there was one when this process first looked.
    index: OnceLock<(Shared<HashSet<String>>, bool)>,
}

/// A binary that this process has built and handed to the program.
#[derive(Clone, Default)]
pub struct Product {
    /// What built it, such as `program#1`.
    pub object: String,
    /// The dump's folders for all that went into it.
    pub folders: Vec<String>,
    pub signatures: Vec<Arc<Signatures>>,
    /// What to load in its place. A driver may keep the pointer, so it is never freed.
    pub altered: Option<&'static [u8]>,
    /// That is PTX from the dump, rather than an altered build of the same format.
    pub is_edited_ptx: bool,
    pub was_loaded: bool,
}

impl Product {
    /// Has this PTX, which ends in a NUL, loaded in its place.
    pub fn use_ptx(&mut self, text: &'static [u8]) {
        (self.altered, self.is_edited_ptx) = (Some(text), true);
        self.signatures.insert(0, Arc::new(Signatures::of_ptx(text, None)));
    }
}

/// Beyond this many, those that only give argument names are forgotten.
const MAX_PRODUCTS: usize = 1 << 14;

impl Builds {
    /// Gives the names of both if it cannot be told from one that stands for other code.
    pub fn add_product(&self, binary: &[u8], product: Product) -> Option<String> {
        let (mut products, id) = (self.products.lock(), content_id(binary));
        if products.len() >= MAX_PRODUCTS && products.len().is_power_of_two() {
            products.retain(|_, product| product.altered.is_some());
        }
        let rival = products
            .get(&id)
            .filter(|old| !old.was_loaded && old.object != product.object && old.altered != product.altered);
        let names = rival.map(|rival| format!("{} and {}", rival.object, product.object));
        if product.altered.is_some() || products.get(&id).is_none_or(|old| old.altered.is_none() || old.was_loaded) {
            products.insert(id, product);
        }
        names
    }
}

/// Programs drop and add terminators and padding, which are no part of an image.
fn content_id(bytes: &[u8]) -> BlobId {
    BlobId::of(&bytes[..image::inspect(&bytes).map_or(bytes.len(), |image| image.size)])
}

pub fn build_log(device: Option<String>, text: String, source: Option<&[u8]>, headers: &[(&str, &[u8])]) -> BuildLog {
    let excerpts = source.map(|source| diagnostics::excerpts(&text, source, headers)).unwrap_or_default();
    BuildLog { device, text, excerpts }
}

impl Thread {
    fn is_new_content(&self, id: BlobId) -> bool {
        self.settings().wants(Topic::Source) && self.process.builds.shown.lock().insert(id)
    }

    pub fn report_source(&mut self, object: &str, language: &str, name: Option<String>, text: &[u8]) {
        let id = (self.settings().wants(Topic::Source) && !text.is_empty()).then(|| BlobId::of(text));
        if let Some(id) = id.filter(|&id| self.is_new_content(id)) {
            self.event(
                &Event::Source(Source { object: object.into(), language: language.into(), name, id }),
                &[(id, text)],
            );
        }
    }

    /// `folder` is the dump's for the program, and `outputs` gives the files that the build made.
    pub fn report_build(
        &mut self,
        mut build: Build,
        folder: Option<&str>,
        is_altered: bool,
        outputs: impl FnOnce() -> Files,
    ) {
        build.logs.retain(|log| !log.text.trim().is_empty());
        if let Some(folder) = folder.filter(|_| self.settings().dump.is_some()) {
            self.dump_build(folder, is_altered, &build, if build.succeeded { outputs() } else { Files::default() });
        }
        self.note_build(&build);
        self.event(&Event::Build(build), &[]);
    }

    pub fn warn_of_altered_output(&mut self, object: &str) {
        self.notice(format!(
            "the original of {object} does not build, so the program gets the altered binary. \
             If it keeps a cache of kernels on disk that gputrace does not know, empty that afterwards"
        ));
    }

    pub fn add_product(&mut self, binary: &[u8], product: Product) {
        if let Some(both) = self.process.builds.add_product(binary, product) {
            self.notice(format!("{both} build to the same binary, so a load of either gets the altered build"));
        }
    }
}
