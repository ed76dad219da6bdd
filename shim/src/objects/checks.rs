//! Reports a misuse before the driver sees it: some drivers crash where they could refuse.

use super::slot::{LENT, Object, Slot};
use super::{Begun, Objects, addresses};
use crate::capture::memory::{Memory, Pages};
use crate::capture::{Capture, Launched, Setter, argument_addresses};
use crate::driver::{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_STREAM_PER_THREAD, CUDA_ERROR_INVALID_VALUE, Driver};
use crate::thread::Thread;
use crate::{kernels, room};
use gputrace_api::{KindId, Library, Storage, Verb, family};
use gputrace_trace::explain::arguments;
use gputrace_trace::explain::misuse::{self, Ending, Misuse};
use gputrace_trace::kernel::{Kernel, KernelId};
use gputrace_trace::words::size;
use std::sync::atomic::Ordering::Relaxed;

/// Where there are launches, copies hardly count: a pool is filled by copies.
const LAUNCH_WEIGHT: u64 = 1 << 16;
/// A thread adds its work to the process's this often.
const WORK_BATCH: u64 = 64;

impl Objects {
    pub(super) fn has_strangers(&self, kind: KindId) -> bool {
        self.strangers.load(Relaxed) & 1 << kind != 0
    }
}

fn argument_of(kernel: &Kernel, index: usize) -> String {
    format!("`{}` with {}", kernel.signature().short_name(), arguments::argument(kernel, index))
}

/// Nothing if it has one, or if its arguments are not on the stack.
#[inline(never)]
fn has_no_freed_pointer(launched: &Launched) -> Option<()> {
    let (stack, [array, extra]) = (room::stack_in_use(), launched.lists);
    let read = |address| stack.word(address);
    let address_of = argument_addresses(array, extra, read);
    for (index, param) in launched.params.unwrap_or_default().iter().enumerate() {
        if param.size == 8
            && addresses::find(read(address_of.get(index, param, read))?).is_some_and(|to| !to.is_alive())
        {
            return None;
        }
    }
    Some(())
}

impl Thread {
    /// Gives its kind's bit if the handle is unknown.
    #[cold]
    pub(super) fn check_handle(&mut self, capture: &Capture, kind: KindId, raw: u64) -> u64 {
        let (process, library) = (self.process, capture.plan.function.library);
        let Some(slot) = process.tracer.handles.slot(kind, raw) else {
            return u64::from(raw > CU_STREAM_PER_THREAD) << kind;
        };
        let life = slot.life();
        if life.is_gone() && process.objects.has_strangers(kind) {
            process.tracer.handles.find_or_name(kind, raw, library);
        } else if life.is_gone() && !life.has(LENT) {
            self.report(capture, Misuse::Use(life.ending()), Ok((slot.object(), 0)));
        }
        0
    }

    /// An argument of eight bytes, if it can be read at once. The driver reads one that it has taken at that size before.
    #[inline(always)]
    pub(super) fn argument_word(&self, capture: &Capture, setter: &Setter) -> Option<u64> {
        let word = |offset| capture.arguments.word(offset);
        if let Some(found) = self.pages.sure_word(word(setter.value), false) {
            return Some(found);
        }
        let values = capture.slot(self.tracer, self.tracer.kinds.kernel, setter.kernel)?.values()?;
        self.pages.sure_word(word(setter.value), values.has_word(word(setter.index) as u32 as usize))
    }

    /// Whether [`Thread::check_argument`] surely has nothing to say.
    #[inline(always)]
    pub fn is_argument_fine(&self, capture: &Capture, setter: &Setter) -> bool {
        let (Some(size), tracer) = (setter.size, self.tracer) else { return false };
        if capture.arguments.word(size) != 8 || capture.arguments.word(setter.value) == 0 {
            return true;
        }
        let Some(raw) = self.argument_word(capture, setter) else { return false };
        !matches!(tracer.handles.slot(tracer.kinds.mem, raw), Some(slot) if slot.life().is_gone())
    }

    pub(super) fn check_argument(&mut self, capture: &Capture, setter: &Setter) -> Option<()> {
        let (tracer, value) = (self.tracer, capture.arguments.word(setter.value));
        if setter.size.is_none() {
            return self.check_address(capture, value, Misuse::Use);
        }
        let raw = self.argument_word(capture, setter).or_else(|| self.pages.word(value))?;
        tracer.handles.slot(tracer.kinds.mem, raw).filter(|slot| slot.life().is_gone())?;
        // A sampler may have its address now, and a number its value.
        let kernel = tracer.handles.slot(tracer.kinds.kernel, capture.arguments.word(setter.kernel))?.kernel()?;
        let params = tracer.descriptions[kernel as usize].description.params.as_ref()?;
        let ty = params.get(capture.arguments.word(setter.index) as u32 as usize)?.ty.as_deref();
        let is_other = tracer.argument_kinds.iter().any(|&kind| tracer.handles.find_alive(kind, raw).is_some());
        (!is_other && ty.is_none_or(|ty| ty.ends_with('*') || ty.starts_with("image"))).then_some(())?;
        self.check_handle(capture, tracer.kinds.mem, raw);
        Some(())
    }

    #[inline(always)]
    pub fn count_work(&mut self, is_launch: bool) {
        self.tracker.work += if is_launch { LAUNCH_WEIGHT } else { 1 };
        if self.tracker.work >= WORK_BATCH * LAUNCH_WEIGHT || self.tracker.work % LAUNCH_WEIGHT >= WORK_BATCH {
            self.work_so_far();
        }
    }

    /// Otherwise only [`Thread::check_launch`] can tell that a launch is fine.
    #[inline(always)]
    pub fn is_on_one_gpu(&self) -> bool {
        !self.process.objects.has_several_gpus.load(Relaxed)
    }

    /// Whether it surely has no freed memory among its arguments.
    #[inline(always)]
    pub fn is_launch_fine(&self, launched: &Launched) -> bool {
        !self.process.objects.has_freed.load(Relaxed) || has_no_freed_pointer(launched).is_some()
    }

    /// Gives a bit for each kind of which a list holds an unknown handle.
    pub(super) fn check_more(&mut self, capture: &Capture, begun: &mut Begun) -> u64 {
        let (watch, tracer, arguments) = (&capture.plan.watch, self.tracer, &capture.arguments);
        let first =
            watch.handles.first().map(|&(offset, kind)| (kind, tracer.handles.slot(kind, arguments.word(offset))));
        if watch.is_work {
            self.count_work(watch.is_launch);
            if let Some((_, Some(queue))) = first.filter(|first| first.0 == tracer.kinds.queue) {
                self.tracker.device = queue.device();
            }
        }
        if watch.callback.is_some_and(|callback| arguments.get(callback) != 0) {
            match (&capture.plan.function.role, first) {
                // The callback of a link sees its program before gputrace does.
                (Some(role), Some(_)) if !watch.releases => self.process.objects.expect_strangers(1 << role.kind),
                (_, Some((kind, Some(slot)))) if kind != tracer.kinds.mem => slot.mark(LENT),
                _ => {}
            }
        }
        for param in &watch.addresses {
            self.check_address(capture, arguments.get(param), Misuse::Use);
        }
        if let Some(kernel) = watch.launch {
            begun.is_launch_unchecked = self.check_launch(capture, arguments.get(kernel), None) == Some(false);
        }
        let mut strangers = 0;
        for &(list, count, kind) in &watch.lists {
            for at in 0..arguments.get(count) {
                let Some(raw) = self.pages.item(arguments.get(list), at) else { break };
                // The driver reads no further than the first bad one.
                if tracer.handles.find_alive(kind, raw).is_none() {
                    strangers |= self.check_handle(capture, kind, raw);
                    break;
                }
            }
        }
        strangers
    }

    /// Gives false if a CUDA launch's arguments cannot be read yet. After the call, `memory` reads them.
    pub(super) fn check_launch(&mut self, capture: &Capture, raw: u64, memory: Option<Memory>) -> Option<bool> {
        let (process, tracer) = (self.process, self.tracer);
        if raw == 0 && capture.plan.function.library == Library::OpenCl {
            let explanation = misuse::null_kernel(&capture.plan.function.name);
            self.warn(
                capture,
                explanation.place("a call that would have made one failed", process.failed_making(tracer.kinds.kernel)),
            );
        }
        let slot = tracer.handles.live_slot(tracer.kinds.kernel, raw)?;
        if capture.plan.function.library == Library::OpenCl {
            let kernel = &tracer.descriptions[slot.kernel()? as usize];
            for (index, name, offset) in slot.values()?.released_objects() {
                let Some(object) = process.objects.destroyed.lock().0.get(&name).copied() else { continue };
                self.report(
                    capture,
                    Misuse::Argument(Ending::Released, argument_of(kernel, index)),
                    Ok((object, offset)),
                );
            }
            return Some(true);
        }
        let has_several_gpus = process.objects.has_several_gpus.load(Relaxed);
        (has_several_gpus || process.objects.has_freed.load(Relaxed)).then_some(())?;
        let kernel = &tracer.descriptions[slot.kernel().or_else(|| self.describe_early(capture, slot, raw))? as usize];
        let [params, extra] = capture.argument_lists();
        let read = |pages: &mut Pages, address| {
            memory.map_or_else(|| pages.sure_word(address, false), |memory| memory.word(address))
        };
        let address_of = argument_addresses(params, extra, |address| read(&mut self.pages, address));
        let words = || kernel.description.params.iter().flatten().enumerate().filter(|(_, param)| param.size == 8);
        let value_of = |pages: &mut Pages, (index, param)| {
            let address = address_of.get(index, param, |address| read(pages, address));
            read(pages, address)
        };
        for (index, param) in words() {
            let Some(value) = value_of(&mut self.pages, (index, param)) else { return Some(false) };
            let Some(pointer) = addresses::find(value) else { continue };
            if pointer.is_alive() {
                if let Some(gpus) = has_several_gpus.then(|| self.out_of_reach(capture, &pointer)).flatten() {
                    self.report(
                        capture,
                        Misuse::OtherGpu(argument_of(kernel, index), gpus),
                        Ok((pointer.slot.object(), pointer.offset)),
                    );
                }
                continue;
            }
            // With another argument in the allocation just below, it may be that one's end.
            let allocation = |address| addresses::find_alive(address).map(|pointer| pointer.name);
            let below = allocation(value - 1);
            if below.is_none() || !words().any(|other| value_of(&mut self.pages, other).and_then(allocation) == below) {
                self.check_address(capture, value, |ending| Misuse::Argument(ending, argument_of(kernel, index)));
            }
        }
        Some(true)
    }

    pub fn kernel_before_launch(&self, capture: &Capture) -> Option<&'static Kernel> {
        let (tracer, (offset, kind)) = (self.tracer, capture.plan.watch.kernel?);
        let raw = capture.arguments.word(offset);
        let slot = tracer.handles.live_slot(kind, raw)?;
        Some(&tracer.descriptions[slot.kernel().or_else(|| self.describe_early(capture, slot, raw))? as usize])
    }

    /// Only a kernel that a traced call has given, from a module that is still loaded.
    #[cold]
    fn describe_early(&self, capture: &Capture, slot: &Slot, raw: u64) -> Option<KernelId> {
        self.process.kernel_origin(raw)?;
        let id = kernels::cuda::describe(self.process, Driver(capture.target), raw, true)?;
        slot.set_kernel(Some(id));
        Some(id)
    }

    #[inline]
    fn check_address(&mut self, capture: &Capture, address: u64, misuse: impl FnOnce(Ending) -> Misuse) -> Option<()> {
        let pointer = addresses::find(address).filter(|pointer| !pointer.is_alive())?;
        let (life, object) = (pointer.slot.life(), pointer.slot.object());
        let is_empty = || capture.param_named("ByteCount N size").is_some_and(|size| capture.arguments.get(size) == 0);
        (object.name == pointer.name && !life.has(LENT) && !is_empty()).then_some(())?;
        self.is_dangling(capture, address, pointer.offset).then_some(())?;
        self.report(capture, misuse(life.ending()), Ok((object, pointer.offset)))
    }

    /// Whether an address in freed memory has not been given to anything else since.
    #[cold]
    fn is_dangling(&mut self, capture: &Capture, address: u64, offset: u64) -> bool {
        match capture.plan.function.library {
            // The driver cannot be asked, and `malloc` may have the range now. It would hardly give its start.
            Library::OpenCl => offset == 0,
            _ => self.is_unknown_to_cuda(capture, address) && Memory::CHECKED.read(address, 1).is_none(),
        }
    }

    fn is_unknown_to_cuda(&mut self, capture: &Capture, address: u64) -> bool {
        let found = self.pointer_attribute(Driver(capture.target), CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address);
        found == Err(Some(CUDA_ERROR_INVALID_VALUE))
    }

    /// Whether `address` is a live allocation of one of these kinds.
    pub(super) fn check_free(&mut self, capture: &Capture, storages: &[Storage], address: u64) -> bool {
        let (tracer, function) = (self.tracer, capture.plan.function);
        let (slot, is_cuda) = (tracer.handles.slot(tracer.kinds.buf, address), function.library == Library::Cuda);
        let (misuse, object) = match (slot.map(|slot| (slot.life(), slot.object())), addresses::find_alive(address)) {
            _ if address == 0 => return false,
            (Some((life, Object { storage: Some(storage), .. })), _)
                if life.is_alive() && storages.contains(&storage) =>
            {
                return true;
            }
            (Some((life, object @ Object { storage: Some(storage), .. })), _) if life.is_alive() => {
                let frees =
                    |role: &gputrace_api::Role| matches!(&role.verb, Verb::Frees(all) if all.contains(&storage));
                let right = tracer.api.functions.iter().find(|function| function.role.as_ref().is_some_and(frees));
                (Misuse::WrongFree(storage, right.map_or("no call", |right| family(&right.name))), Ok((object, 0)))
            }
            (_, Some(pointer)) if !pointer.slot.life().is_tracked() => return false,
            (_, Some(pointer)) => (Misuse::Inside(pointer.offset), Ok((pointer.slot.object(), 0))),
            _ if is_cuda && !self.is_unknown_to_cuda(capture, address) => return false,
            (Some((life, object)), _) if life.is_gone() => (Misuse::DoubleRelease(life.ending()), Ok((object, 0))),
            // A graph's memory is not mapped until it is launched.
            _ if function.name.contains("Async") || self.process.is_forked() => return false,
            _ => (Misuse::NeverAllocated, Err(address)),
        };
        self.report(capture, misuse, object);
        false
    }

    /// Of an object and an offset into it, or else of an address.
    #[cold]
    pub(super) fn report(
        &mut self,
        capture: &Capture,
        misuse: Misuse,
        object: Result<(Object, u64), u64>,
    ) -> Option<()> {
        let function = &capture.plan.function.name;
        let explanation = match object {
            Ok((Object { name, bytes, storage, made, released, .. }, offset)) => {
                let offset = if offset == 0 { String::new() } else { format!("+{offset}") };
                let (name, bytes) =
                    (super::name(name), storage.map(|_| format!(" ({})", size(bytes))).unwrap_or_default());
                let explanation = misuse.explain(function, &format!("{name}{offset}{bytes}"));
                explanation.place(format!("{name} was made"), made).place(format!("{name} was released"), released)
            }
            Err(address) => misuse.explain(function, &format!("{address:#x}")),
        };
        self.warn(capture, explanation);
        None
    }
}
