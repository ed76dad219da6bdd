//! Takes references away, and ends the objects that have none left.

use super::devices::Location;
use super::slot::{ARGUMENT, LENT, Object, Slot};
use crate::capture::Capture;
use crate::driver::{Driver, function, ok};
use crate::exit;
use crate::hooks::{self, Hooked};
use crate::process::{self, Process};
use crate::stacks::Depth;
use crate::thread::{self, Thread};
use gputrace_api::{KindId, Library, Shape, Verb};
use gputrace_trace::explain::misuse::Misuse;
use gputrace_trace::stack::StackId;
use std::sync::atomic::Ordering::Relaxed;

const MOST_DESTROYED: usize = 4096;

type Member = (&'static Slot, Object);

/// One that the driver may yet refuse.
pub struct Release {
    slot: &'static Slot,
    object: Object,
    has_ended: bool,
    /// What ends with a CUDA context.
    members: Vec<Member>,
}

impl Process {
    fn bury(&self, argument: Object) {
        let mut destroyed = self.objects.destroyed.lock();
        let (objects, order) = &mut *destroyed;
        objects.insert(argument.name, argument);
        order.push_back(argument.name);
        if let Some(oldest) = (order.len() > MOST_DESTROYED).then(|| order.pop_front()).flatten() {
            objects.remove(&oldest);
        }
    }
}

impl Thread {
    pub(super) fn release_subjects(&mut self, capture: &Capture) -> Option<()> {
        let (function, handles) = (capture.plan.function, &self.tracer.handles);
        let role = function.role.as_ref()?;
        let param = &function.params[usize::from(role.param?)];
        let word = capture.arguments.get(param);
        match (&role.verb, param.shape.pointer().map(|pointer| &pointer.to)) {
            // With a callback, the program frees them itself.
            (Verb::Frees(storages), Some(Shape::Array { .. })) if capture.arg("pfn_free_func") == 0 => {
                for at in 0..capture.arg("num_svm_pointers") {
                    let address = self.pages.item(word, at)?;
                    if self.check_free(capture, storages, address) {
                        // It stays good until the queue gets that far.
                        handles.slot(role.kind, address)?.mark(LENT);
                        self.release(capture, role.kind, address);
                    }
                }
                Some(())
            }
            (Verb::Frees(storages), None) => {
                self.check_free(capture, storages, word).then(|| self.release(capture, role.kind, word))?
            }
            (Verb::Frees(_), _) => None,
            (_, Some(_)) => self.release(capture, role.kind, capture.before?.1),
            // One call may unmap several mappings.
            _ if role.kind == self.tracer.kinds.map => {
                let (mut start, end) = (word, word.saturating_add(capture.arg("size")));
                while start < end {
                    let bytes = handles.slot(role.kind, start).filter(|map| map.life().is_alive())?.object().bytes;
                    self.release(capture, role.kind, start);
                    start = start.checked_add(bytes.max(1))?;
                }
                Some(())
            }
            _ => self.release(capture, role.kind, word),
        }
    }

    fn release(&mut self, capture: &Capture, kind: KindId, raw: u64) -> Option<()> {
        let slot = self.tracer.handles.slot(kind, raw)?;
        let life = Some(slot.life()).filter(|life| life.is_tracked())?;
        match life.references() {
            // A wrapper is passing the release on to another function.
            0 if self.tracker.releases.iter().any(|outer| outer.object.name == slot.object().name) => return None,
            0 if self.process.objects.has_strangers(kind) => return None,
            0 => return self.report(capture, Misuse::DoubleRelease(life.ending()), Ok((slot.object(), 0))),
            1 => slot.set_released(self.stack(capture, capture.plan.watch.depth)),
            _ => {}
        }
        let object = slot.object();
        let life = slot.release()?;
        if life.references() == 0 && life.has(ARGUMENT) && !life.has(LENT) {
            self.await_destruction(Driver(capture.target), object);
        }
        let is_context = kind == self.tracer.kinds.ctx && capture.plan.function.library == Library::Cuda;
        let members = (is_context && life.is_gone()).then(|| self.members(|context| std::ptr::eq(context, slot)));
        self.tracker.releases.push(Release {
            slot,
            object,
            has_ended: life.is_gone(),
            members: members.unwrap_or_default(),
        });
        Some(())
    }

    /// Whether a kernel keeps its arguments alive is up to the driver, so that is asked to tell.
    fn await_destruction(&mut self, driver: Driver, argument: Object) {
        extern "C" fn destroyed(_: u64, argument: Box<Object>) {
            thread::local().guard.always(|| process::get().bury(*argument));
        }
        if argument.name.kind != self.tracer.kinds.mem {
            return self.process.bury(argument);
        }
        let set = function!(self.remembered(driver), "clSetMemObjectDestructorCallback", (
            object: u64, callback: extern "C" fn(u64, Box<Object>), data: Box<Object>
        ));
        set.map(|set| set(argument.raw, destroyed, Box::new(argument)));
    }

    pub(super) fn end_releases(&mut self, first: usize, has_succeeded: bool) {
        while self.tracker.releases.len() > first
            && let Some(Release { slot, object, has_ended, members }) = self.tracker.releases.pop()
        {
            if !has_succeeded {
                slot.undo_release(&object);
            } else if has_ended {
                self.finish(&object, object.released);
                self.abandon(members, object.released);
                if object.name.kind == self.tracer.kinds.ctx {
                    self.process.end_tracks(|context| std::ptr::eq(context, slot));
                }
            }
        }
    }

    /// Does what follows from an object's end, which the call at `stack` has caused.
    fn finish(&mut self, object: &Object, stack: Option<StackId>) {
        let (process, plan) = (self.process, &self.tracer.plans[usize::from(object.function)]);
        self.account(object, true, stack);
        if object.name.kind == process.tracer.kinds.buf {
            process.objects.addresses.lock().retire(object);
            process.objects.has_freed.store(true, Relaxed);
        } else if plan.hook.is_some() {
            hooks::forget(process, object.name, object.raw);
        }
        if let Some(parent) = object.parent.filter(|_| !plan.watch.is_bound) {
            let held = parent.object();
            if parent.let_go() {
                self.finish(&held, stack);
            }
        }
    }

    fn members(&self, is_context: impl Fn(&Slot) -> bool) -> Vec<Member> {
        let tracer = self.tracer;
        let alive = tracer.handles.slots().filter(|slot| slot.life().is_alive()).map(|slot| (slot, slot.object()));
        let is_bound = |object: &Object| tracer.plans[usize::from(object.function)].watch.is_bound;
        alive.filter(|(_, object)| is_bound(object) && object.parent.is_some_and(&is_context)).collect()
    }

    /// Ends a context's members. What the runtime tears down at exit stays, as that is what the
    /// program has left.
    fn abandon(&mut self, members: Vec<Member>, stack: Option<StackId>) {
        if members.is_empty() || exit::has_begun() {
            return;
        }
        let ends = |(slot, object): &Member| slot.has(object.name) && slot.end_with_owner(stack);
        let mut objects: Vec<_> = members.into_iter().filter(ends).map(|(_, object)| object).collect();
        objects.sort_by_key(|object| object.name.pack());
        objects.iter().for_each(|object| self.finish(object, stack));
        self.count_abandoned(objects);
    }
}

pub fn primary_context_retained(call: &mut Hooked) -> Option<()> {
    exit::watch_for_beginning();
    let (process, driver) = (call.thread.process, call.driver());
    process.objects.cuda.store(driver.0, Relaxed);
    let context = process.tracer.handles.slot(process.tracer.kinds.ctx, call.memory().word(call.arg("pctx"))?)?;
    context.set_device(process.device_id(Location::Cuda(call.arg("dev") as i32), driver));
    Some(())
}

/// After a reset or a release of a device's primary context. Libraries also hold that in private.
pub fn context_ended(thread: &mut Thread, capture: &Capture) -> Option<()> {
    let (ordinal, mut is_active) = (capture.arg("dev") as i32, 0);
    if !capture.plan.function.name.contains("Reset") {
        let get = function!(Driver(capture.target), "cuDevicePrimaryCtxGetState", (
            device: i32, flags: &mut u32, is_active: &mut i32
        ))?;
        ok(get(ordinal, &mut 0, &mut is_active)).filter(|()| is_active == 0)?;
    }
    let (device, stack) = (thread.process.find_device(&Location::Cuda(ordinal))?, thread.stack(capture, Depth::Whole));
    let is_primary = |context: &Slot| !context.life().is_tracked() && context.device() == Some(device);
    thread.abandon(thread.members(is_primary), stack);
    thread.process.end_tracks(is_primary);
    thread.log_changes();
    Some(())
}

/// A conditional node comes with graphs of its own, which no output of the table's describes.
pub fn conditional_created(call: &mut Hooked) -> Option<()> {
    let process = call.thread.process;
    process.objects.expect_strangers(1 << process.tracer.kind("graph"));
    Some(())
}

/// The end of the capture gives this graph back, and makes none.
pub fn capturing_to_graph(thread: &Thread, graph: u64) -> Option<()> {
    let tracer = thread.tracer;
    tracer.handles.find_or_name(tracer.kind("graph"), graph, Library::Cuda).map(|graph| graph.mark(LENT))
}
