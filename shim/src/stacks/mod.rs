//! Takes call stacks. A stack that the thread has met before costs a walk and a hash; only a new
//! one is described, and no symbol is looked up until a line needs it.

mod native;
mod python;

use crate::arch::Caller;
use crate::capture::Capture;
use crate::guard::Uncancellable;
use crate::process::Process;
use crate::room::with_room;
use crate::route::linker;
use crate::shared::Shared;
use crate::thread::Thread;
use gputrace_trace::recording::STACKS;
use gputrace_trace::stack::{Item, ItemId, Module, Node, StackId, Symbol, Symbolizer};
use rustc_hash::FxHashMap;
use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_64;

/// Recursion can make every stack a new one. Past this many items, only the innermost frames of
/// a new stack are kept, and past twice as many none.
const MOST_ITEMS: usize = 1 << 17;
const FEW_FRAMES: usize = 4;
const MOST_KNOWN: usize = 1 << 14;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Depth {
    /// Enough to find the user's line behind a wrapper or two.
    Origin,
    #[default]
    Whole,
}

/// One process's part. The items are the tracer's, as a forked child's objects refer to them.
#[derive(Default)]
pub struct Stacks {
    ids: Shared<HashMap<Item, ItemId>>,
    /// The work that was done when each stack was first met.
    first_met: Shared<FxHashMap<StackId, u64>>,
    modules: native::Modules,
    symbolizer: Shared<Symbolizer>,
}

/// One thread's part.
pub struct Walker {
    unloads: u64,
    unwinder: native::Unwinder,
    python: Option<python::Interpreter>,
    /// By a hash of their frames.
    known: FxHashMap<u64, Option<StackId>>,
    native_frames: Vec<native::Frame>,
    python_frames: Vec<python::Frame>,
    keys: Vec<[u8; 8]>,
}

impl Process {
    fn item_id(&self, item: Item) -> ItemId {
        *self.stacks.ids.lock().entry(item).or_insert_with_key(|item| {
            let id = ItemId::MIN.saturating_add(self.tracer.items.push(Node::from(item.clone())) as u32);
            if let Some(Ok(recorder)) = self.recorder() {
                // If this fails the lanes will too, and say so.
                let _ = recorder.describe(STACKS, id.get(), item);
            }
            id
        })
    }

    pub fn first_met(&self, stack: StackId) -> u64 {
        self.stacks.first_met.lock().get(&stack).copied().unwrap_or(0)
    }
}

impl gputrace_trace::stack::Stacks for Process {
    fn node(&self, id: ItemId) -> Option<&Node> {
        self.tracer.items.get(id.get() as usize - 1)
    }

    fn symbols(&self, module: &Module, offset: u64) -> Vec<Symbol> {
        let _uncancellable = Uncancellable::begin();
        with_room(|| self.stacks.symbolizer.lock().symbols(module, offset))
    }
}

impl Thread {
    /// The stack of the call's caller.
    pub fn stack(&mut self, capture: &Capture, depth: Depth) -> Option<StackId> {
        self.stack_of(capture.arguments.caller(), depth)
    }

    pub fn stack_of(&mut self, caller: Caller, depth: Depth) -> Option<StackId> {
        with_room(|| self.walk(caller, depth))
    }

    fn walk(&mut self, caller: Caller, depth: Depth) -> Option<StackId> {
        let (process, unloads) = (self.process, linker::unloads());
        let walker = match &mut self.walker {
            Some(walker) if walker.unloads == unloads => walker,
            stale => stale.insert(Walker::new(process, unloads)),
        };
        let hash = walker.walk(process, caller, depth);
        walker.known.get(&hash).copied().unwrap_or_else(|| self.describe_stack(hash))
    }

    #[cold]
    fn describe_stack(&mut self, hash: u64) -> Option<StackId> {
        let (_uncancellable, process, work) = (Uncancellable::begin(), self.process, self.work_so_far());
        let walker = self.walker.as_mut()?;
        let id = walker.describe(process).inspect(|&id| {
            process.stacks.first_met.lock().entry(id).or_insert(work);
        });
        if walker.known.len() >= MOST_KNOWN {
            walker.known.clear();
        }
        walker.known.insert(hash, id);
        id
    }
}

impl Walker {
    #[cold]
    fn new(process: &Process, unloads: u64) -> Box<Walker> {
        let unwinder = native::Unwinder::new(&process.stacks.modules, unloads);
        let (known, native_frames, python_frames, keys) = Default::default();
        Box::new(Walker { unloads, unwinder, python: None, known, native_frames, python_frames, keys })
    }

    fn walk(&mut self, process: &Process, caller: Caller, depth: Depth) -> u64 {
        // An interpreter that is loaded later brings a module that is new to some stack.
        if self.unwinder.walk(process, caller, depth, &mut self.native_frames) {
            self.python = self.python.or_else(python::Interpreter::find);
        }
        self.python_frames.clear();
        if let Some(python) = &self.python {
            python.walk(depth, &mut self.python_frames);
        }
        self.keys.clear();
        self.keys.extend(self.native_frames.iter().map(|frame| frame.address.to_le_bytes()));
        self.keys.extend(self.python_frames.iter().map(|frame| frame.key.to_le_bytes()));
        xxh3_64(self.keys.as_flattened())
    }

    /// Of the last walk. Each Python frame goes just inside the native one that runs it.
    fn describe(&mut self, process: &Process) -> Option<StackId> {
        let most = match process.tracer.items.count() / MOST_ITEMS {
            0 => usize::MAX,
            1 => FEW_FRAMES,
            _ => return None,
        };
        let (mut items, mut python) = (Vec::new(), self.python_frames.iter().take(most).peekable());
        let describe = |frame: &python::Frame| self.python.as_ref()?.describe(frame);
        for frame in self.native_frames.iter().take(most) {
            items
                .extend(std::iter::from_fn(|| python.next_if(|python| python.anchor < frame.top)).filter_map(describe));
            items.push(self.unwinder.describe(process, frame));
        }
        items.extend(python.filter_map(describe));
        Some(process.item_id(Item::Stack(items.into_iter().map(|item| process.item_id(item)).collect())))
    }
}
