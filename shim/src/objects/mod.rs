//! The objects of both APIs: what is alive, how large it is, and where it was made and released.
//!
//! Before a call, [`checks`] looks at the objects that it is given, and [`ending`] takes away a
//! reference: once the call has returned, another thread may have been given the same handle.
//! After it, [`making`] adds new objects, and [`ending`] settles or undoes what it began.

pub mod addresses;
pub mod census;
mod checks;
mod context;
mod devices;
mod ending;
mod facts;
mod making;
mod peers;
mod slot;
mod table;
mod watch;

pub use devices::{Device, Location};
pub use ending::{capturing_to_graph, conditional_created, context_ended, primary_context_retained};
pub use peers::set_peer_access;
pub use slot::{ARGUMENT, Object, Slot};
pub use table::Handles;
pub use watch::{Kinds, Watch, kind_id};

use crate::capture::{Capture, Stage};
use crate::driver::CU_STREAM_PER_THREAD;
use crate::shared::Shared;
use crate::thread::Thread;
use devices::{DeviceId, Usage};
use gputrace_api::Verb;
use gputrace_trace::objects::{Change, Group};
use gputrace_trace::record::wire::Handle;
use gputrace_trace::record::{Note, Outcome};
use gputrace_trace::stack::StackId;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

/// One process's part. The table of handles is the tracer's, as a forked child keeps the names.
pub struct Objects {
    addresses: Shared<addresses::Addresses>,
    has_freed: AtomicBool,
    /// An address in the CUDA driver, once it has given a context.
    cuda: AtomicUsize,
    usages: Box<[Usage]>,
    adding_device: Shared<()>,
    /// The launches, copies and waits so far, by their weights: the clock by which a leak grows.
    pub work: AtomicU64,
    /// A bit for each kind of which the driver has accepted a handle that no traced call gave. Such
    /// a handle may have the address of one that is gone, so no use of those is reported.
    strangers: AtomicU64,
    /// The latest of the buffers that were kernels' arguments, and that the driver has destroyed.
    destroyed: Shared<(HashMap<Handle, Object>, VecDeque<Handle>)>,
    /// What was never released, and went with its context.
    abandoned: Shared<BTreeMap<census::Key, Group>>,
    /// Which GPUs may reach the memory of which, and whether memory is on more than one.
    peers: Shared<HashSet<[Option<DeviceId>; 2]>>,
    has_several_gpus: AtomicBool,
}

impl Default for Objects {
    fn default() -> Objects {
        Objects {
            addresses: Default::default(),
            has_freed: Default::default(),
            cuda: Default::default(),
            usages: (0..DeviceId::MAX.get()).map(|_| Usage::default()).collect(),
            adding_device: Default::default(),
            work: Default::default(),
            strangers: Default::default(),
            destroyed: Default::default(),
            abandoned: Default::default(),
            peers: Default::default(),
            has_several_gpus: Default::default(),
        }
    }
}

/// One thread's part.
#[derive(Default)]
pub struct Tracker {
    /// Not yet added to [`Objects::work`], which threads would contend for.
    work: u64,
    /// That of the OpenCL queue or object that it used last.
    device: Option<DeviceId>,
    /// The releases that the calls in progress have begun.
    releases: Vec<ending::Release>,
    /// They are logged after the call that made them.
    changes: Vec<Change<'static>>,
    /// So many objects have been made that it is time to look for a leak.
    is_check_due: bool,
}

/// What one call carries from its start to its end.
#[derive(Default)]
pub struct Begun {
    /// Its first in [`Tracker::releases`].
    first_release: Option<usize>,
    /// A bit for each kind of which it was given an unknown handle.
    pub strangers: u64,
    is_launch_unchecked: bool,
}

impl Thread {
    /// Before the call's arguments are written.
    #[inline(always)]
    pub fn check_objects(&mut self, capture: &Capture, begun: &mut Begun) {
        let (watch, handles) = (&capture.plan.watch, &self.tracer.handles);
        for &(offset, kind) in &watch.handles {
            let raw = capture.arguments.word(offset);
            if raw != 0 && handles.slot(kind, raw).is_none_or(|slot| slot.life().is_gone()) {
                begun.strangers |= self.check_handle(capture, kind, raw);
            }
        }
        if let Some(setter) = &capture.plan.setter {
            if setter.size.is_none_or(|size| capture.arguments.word(size) == 8) {
                self.check_argument(capture, setter);
            }
        } else if watch.has_more {
            begun.strangers |= self.check_more(capture, begun);
        }
    }

    /// Whether [`Thread::check_objects`] surely has nothing to say or note of the call's own handles, and of a kernel's argument that it sets.
    #[inline(always)]
    pub fn are_objects_fine(&self, capture: &Capture) -> bool {
        for &(offset, kind) in capture.plan.watch.handles.iter().rev() {
            let raw = capture.arguments.word(offset);
            if raw == 0 {
                continue;
            }
            match self.tracer.handles.slot(kind, raw) {
                Some(slot) if !slot.life().is_gone() => capture.found.set(Some((offset, slot))),
                None if raw <= CU_STREAM_PER_THREAD => {}
                _ => return false,
            }
        }
        match &capture.plan.setter {
            Some(setter) => self.is_argument_fine(capture, setter),
            None => true,
        }
    }

    pub fn begin_releases(&mut self, capture: &Capture, begun: &mut Begun) {
        begun.first_release = Some(self.tracker.releases.len());
        self.release_subjects(capture);
    }

    /// Before the call's results are written.
    pub fn settle_objects(&mut self, capture: &Capture, begun: &Begun, outcome: Outcome, result: u64) {
        if begun.strangers != 0 && outcome.code == 0 {
            self.process.objects.expect_strangers(begun.strangers);
        }
        if let Some(kernel) = capture.plan.watch.launch.filter(|_| begun.is_launch_unchecked) {
            let memory = capture.argument_memory(if outcome.code == 0 { Stage::Succeeded } else { Stage::Failed });
            self.check_launch(capture, capture.arguments.get(kernel), Some(memory));
        }
        let Some(role) = &capture.plan.function.role else { return };
        match role.verb {
            // A link that fails still gives a program, for its log.
            Verb::Makes(storage) if outcome.code == 0 || role.param.is_none() => {
                self.make_subjects(capture, storage, result)
            }
            Verb::Retains if outcome.code == 0 => self.retain_subject(capture),
            // A driver that has shut down refuses a release that the program did make.
            Verb::Releases | Verb::Frees(_) if let Some(first) = begun.first_release => {
                self.end_releases(first, outcome.code == 0 || capture.plan.function.routine.contains(&outcome.code))
            }
            _ => {}
        }
    }

    pub fn log_changes(&mut self) {
        for at in 0..self.tracker.changes.len() {
            self.note(Note::Change(&{ self.tracker.changes[at] }));
        }
        self.tracker.changes.clear();
        if std::mem::take(&mut self.tracker.is_check_due) {
            self.report_leaks(census::LEAK_WHILE_RUNNING);
        }
    }

    /// The reading of [`Objects::work`].
    pub fn work_so_far(&mut self) -> u64 {
        match std::mem::take(&mut self.tracker.work) {
            0 => self.process.objects.work.load(Relaxed),
            own => self.process.objects.work.fetch_add(own, Relaxed) + own,
        }
    }

    /// Counts an object of this process's as it comes or goes.
    fn account(&mut self, object: &Object, is_free: bool, stack: Option<StackId>) {
        let (Some(storage), Some(device), true) = (object.storage, object.device, object.pid == self.process.info.pid)
        else {
            return;
        };
        let (tracer, (device, usage)) = (self.tracer, self.process.device(device));
        let live = if is_free { usage.subtract(object.room()) } else { usage.add(object.room()) };
        if tracer.logs_memory {
            let address = if [tracer.kinds.buf, tracer.kinds.map].contains(&object.name.kind) { object.raw } else { 0 };
            let (object, bytes, device) = (object.name, object.bytes, device.label.as_bytes());
            self.tracker.changes.push(Change { is_free, object, storage, bytes, address, device, live, stack });
        }
    }
}

/// Such as `mem#3`.
pub fn name(handle: Handle) -> String {
    handle.name(gputrace_trace::table::dictionary())
}

impl Objects {
    fn expect_strangers(&self, kinds: u64) {
        if self.strangers.load(Relaxed) & kinds != kinds {
            self.strangers.fetch_or(kinds, Relaxed);
        }
    }
}
