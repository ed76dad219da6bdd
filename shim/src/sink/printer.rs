//! One thread's share of the live log.

use crate::process::Process;
use crate::room::with_room;
use gputrace_trace::kernel::{Kernel, KernelId};
use gputrace_trace::record::Entry;
use gputrace_trace::recording::BlobId;
use gputrace_trace::render::{Memo, Store};
use gputrace_trace::stack::{ItemId, Module, Node, Stacks, Symbol};
use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

pub struct Printer {
    process: &'static Process,
    lines: Vec<u8>,
    memo: Memo,
}

/// Content that an event refers to by its id.
pub type Blob<'a> = (BlobId, &'a [u8]);

impl Printer {
    pub fn new(process: &'static Process) -> Printer {
        Printer { process, lines: Vec::new(), memo: Memo::default() }
    }

    /// Whether an entry is to be left out.
    #[inline]
    pub fn is_paused(&self, is_error: bool) -> bool {
        let is_paused = self.process.is_paused.load(Relaxed);
        if is_paused && is_error {
            self.process.hidden_errors.fetch_add(1, Relaxed);
        }
        is_paused
    }

    /// Writes what the settings ask to see of `entry`, with one `write`.
    pub fn print(&mut self, entry: &Entry, blobs: &[Blob], is_failure: bool) {
        self.lines.clear();
        let process = self.process;
        with_room(|| {
            process
                .tracer
                .log
                .render(entry, &Live { process, blobs }, &mut self.memo, &mut self.lines)
                .expect("gputrace wrote the record");
            if !self.lines.is_empty() {
                process.output.write(&self.lines, is_failure);
            }
        });
    }
}

pub struct Live<'a> {
    pub process: &'a Process,
    pub blobs: &'a [Blob<'a>],
}

impl Store for Live<'_> {
    fn start_unix_ns(&self) -> u64 {
        self.process.info.start_unix_ns
    }

    fn identity(&self) -> usize {
        std::ptr::from_ref(self.process).addr()
    }

    fn blob(&self, id: BlobId) -> Option<Cow<'_, [u8]>> {
        self.blobs.iter().find(|blob| blob.0 == id).map(|blob| blob.1.into())
    }

    fn kernel(&self, id: KernelId) -> Option<&Kernel> {
        self.process.tracer.descriptions.get(id as usize)
    }
}

impl Stacks for Live<'_> {
    fn node(&self, id: ItemId) -> Option<&Node> {
        self.process.node(id)
    }

    fn symbols(&self, module: &Module, offset: u64) -> Vec<Symbol> {
        self.process.symbols(module, offset)
    }
}
