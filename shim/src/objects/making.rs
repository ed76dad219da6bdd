//! Adds the objects that a call has made, and counts their references.

use super::census::LEAK_WHILE_RUNNING;
use super::slot::{LENT, Life, Object, Slot};
use crate::capture::memory::unsigned;
use crate::capture::{Capture, Stage};
use crate::thread::Thread;
use gputrace_api::{Library, Shape, Storage};

impl Capture {
    /// The handle or address that the call makes or retains, or each of them.
    fn subjects(&self, result: u64, mut visit: impl FnMut(u64)) -> Option<()> {
        let function = self.plan.function;
        let Some(param) = function.role.as_ref()?.param.map(|at| &function.params[usize::from(at)]) else {
            return (result != 0).then(|| visit(result));
        };
        let (memory, word) = (self.memory(Stage::Succeeded), self.arguments.get(param));
        match param.shape.pointer().map(|pointer| &pointer.to) {
            None => visit(word),
            Some(Shape::Array { .. }) => self.filled(param).into_iter().for_each(visit),
            Some(shape) => {
                visit(Some(unsigned(&memory.read(word, shape.size())?, shape.size())).filter(|&raw| raw != 0)?)
            }
        }
        Some(())
    }
}

impl Thread {
    pub(super) fn make_subjects(&mut self, capture: &Capture, storage: Option<Storage>, result: u64) {
        let mut made = None;
        capture.subjects(result, |raw| {
            made = made.or_else(|| self.stack(capture, capture.plan.watch.depth));
            let (tracer, kind) = (self.tracer, capture.plan.function.role.as_ref().map_or(0, |role| role.kind));
            // Memory that is opened again comes back at the same address, with one more reference.
            if storage == Some(Storage::Imported)
                && let Some(slot) = tracer.handles.slot(kind, raw).filter(|slot| slot.life().is_alive())
            {
                return slot.retain();
            }
            let is_lent = |slot: &Slot| slot.life().has(LENT) && !slot.life().is_gone();
            if capture.plan.function.name.starts_with("cuStreamEndCapture")
                && tracer.handles.slot(kind, raw).is_some_and(is_lent)
            {
                return;
            }
            let (pid, function, born) = (self.process.info.pid, capture.plan.id, self.work_so_far());
            let blank = Object::new(tracer.handles.next_name(kind), raw);
            self.tracker.is_check_due |= blank.name.number > LEAK_WHILE_RUNNING && blank.name.number.is_power_of_two();
            self.make(capture, Object { pid, function, storage, born, made, ..blank });
        });
    }

    fn make(&mut self, capture: &Capture, mut object: Object) -> Option<()> {
        let (tracer, library) = (self.tracer, capture.plan.function.library);
        let life = match library {
            Library::OpenCl => self.add_opencl_facts(capture, &mut object),
            Library::Cuda => self.add_cuda_facts(capture, &mut object),
            _ => Life::NEW,
        };
        if !capture.plan.watch.is_bound {
            object.parent = object.parent.filter(|parent| parent.hold());
        }
        let (slot, old) = tracer.handles.claim(object.name.kind, object.raw)?;
        // The driver has ended that one by itself, or has two with one handle, as textures on two GPUs.
        let replaced = old.filter(|old| old.is_alive()).map(|_| slot.object());
        slot.fill(&object, life);
        if let Some(replaced) = replaced {
            self.process.objects.expect_strangers(1 << object.name.kind);
            self.account(&replaced, true, None);
        }
        if object.name.kind == tracer.kinds.buf {
            let range = object.raw..object.raw.saturating_add(object.bytes.max(1));
            self.process.objects.addresses.lock().add(range, slot, object.name);
        }
        if life.is_tracked() {
            self.account(&object, false, object.made);
        }
        Some(())
    }

    pub(super) fn retain_subject(&mut self, capture: &Capture) {
        let (handles, role) = (&self.tracer.handles, capture.plan.function.role.as_ref());
        capture.subjects(0, |raw| {
            role.and_then(|role| handles.slot(role.kind, raw)).inspect(|slot| slot.retain());
        });
    }
}
