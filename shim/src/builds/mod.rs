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
use gputrace_trace::dump::Edits;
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
    edits: OnceLock<Option<Edits>>,
    used_edits: Shared<HashSet<String>>,
    indexed: Shared<Option<HashSet<String>>>,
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
}

/// Programs drop and add terminators and padding, which are no part of an image.
fn content_id(bytes: &[u8]) -> BlobId {
    BlobId::of(&bytes[..image::inspect(&bytes).map_or(bytes.len(), |image| image.size)])
}

pub fn build_log(device: Option<String>, text: String, source: Option<&[u8]>) -> BuildLog {
    let source = source.filter(|_| !text.trim().is_empty());
    let excerpts =
        source.map(|source| diagnostics::excerpts(&text, &String::from_utf8_lossy(source))).unwrap_or_default();
    BuildLog { device, text, excerpts }
}

impl Thread {
    fn is_new_content(&self, id: BlobId) -> bool {
        self.settings().wants(Topic::Source) && self.process.builds.shown.lock().insert(id)
    }

    pub fn report_source(&mut self, object: &str, language: &str, name: Option<String>, text: &[u8]) {
        if let Some(id) = Some(BlobId::of(text)).filter(|&id| !text.is_empty() && self.is_new_content(id)) {
            self.event(
                &Event::Source(Source { object: object.into(), language: language.into(), name, id }),
                &[(id, text)],
            );
        }
    }

    /// `folder` is the dump's for the program, and `outputs` gives the files that the build made.
    pub fn report_build(&mut self, mut build: Build, folder: Option<&str>, outputs: impl FnOnce() -> Files) {
        build.logs.retain(|log| !log.text.trim().is_empty());
        if let Some(folder) = folder.filter(|_| self.settings().dump.is_some()) {
            self.dump_build(folder, &build, if build.succeeded { outputs() } else { Files::default() });
        }
        self.event(&Event::Build(build), &[]);
    }

    pub fn warn_of_altered_output(&mut self, object: &str) {
        self.notice(format!(
            "the original of {object} does not build, so the program gets the altered binary. \
             If it keeps a cache of kernels on disk that gputrace does not know, empty that afterwards"
        ));
    }

    pub fn add_product(&self, binary: &[u8], product: Product) {
        self.process.builds.products.lock().insert(content_id(binary), product);
    }
}
