//! The calls that have more to them than their record: they fail, make or release objects, add or
//! wait for work, or have a hook.

use super::Call;
use crate::arch;
use crate::guard::Uncancellable;
use crate::hooks::{self, Detour, Hook, Hooked};
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::explain::order;
use gputrace_trace::record::work::Block;
use gputrace_trace::record::{Outcome, Ticks};

impl Call {
    /// After the arguments have been written, so that released objects still have their names.
    #[inline(never)]
    pub(super) fn prepare(&mut self, thread: &mut Thread) {
        let (plan, capture, process) = (self.plan(), &self.capture, thread.process);
        if let Some(code) = plan.faults.inject(&process.matched) {
            self.detour = Some(Box::new(Detour { answer: Some(code), is_injected: true, ..Detour::default() }));
            return;
        }
        if plan.watch.releases {
            thread.begin_releases(capture, &mut self.begun);
        }
        if plan.ends_times {
            thread.end_times(capture);
        }
        if let Some(work) = &plan.work {
            self.flight = Some(thread.begin_work(capture, work));
            if let Some((parent, stack)) = process.forked_after(plan.function.library)
                && plan.function.library == Library::OpenCl
                && process.is_new_notice("OpenCL after fork")
            {
                thread.warn(capture, order::fork("OpenCL", process.info.pid, parent, stack));
            }
        }
        if process.tracer.follows_gates {
            let flight = self.flight.unwrap_or_default();
            let gates = thread.find_gates(capture, &flight);
            if thread.settings().hang.is_some() {
                let values = thread.lane.in_progress(self.depth).to_vec();
                thread.watch_call(capture, &flight, self.depth, values, gates);
            }
        }
        if let Some(flight) = self.flight.as_mut().filter(|_| plan.is_checked && thread.settings().reads_buffers()) {
            let inspection = thread.begin_inspection(capture, flight);
            self.detour = inspection.is_some().then(|| Box::new(Detour { inspection, ..Detour::default() }));
        }
        if let Some(effort) = &plan.effort {
            self.work = thread.begin_effort(capture, effort);
            thread.lane.set_site(self.depth, self.work.and_then(|work| work.site));
            if plan.is_timed {
                let detour = self.detour.get_or_insert_default();
                detour.timing = thread.begin_timing(capture, effort, &mut detour.rewrites);
            }
        }
        match plan.hook {
            Some(Hook::Around(before)) => self.hook_before(thread, before),
            _ => self.restart(thread),
        }
    }

    #[cold]
    fn hook_before(&mut self, thread: &mut Thread, before: fn(&mut Hooked) -> Option<hooks::Sequel>) {
        let (_uncancellable, mut detour) = (Uncancellable::begin(), Box::<Detour>::default());
        detour.sequel =
            before(&mut Hooked { call: self, thread, detour: &mut detour, code: 0, duration_ns: 0, result: 0 });
        // Unless the hook has done the call's work.
        if detour.answer.is_none() {
            self.restart(thread);
        }
        self.detour = Some(detour);
    }

    /// Leaves gputrace's own time out of the call's.
    fn restart(&mut self, thread: &mut Thread) {
        if self.plan().is_captured {
            self.start = arch::ticks();
            thread.lane.restart(self.depth, self.start);
        }
    }

    #[inline(never)]
    pub(super) fn conclude(&mut self, thread: &mut Thread, mut outcome: Outcome, result: &mut u64) {
        let (plan, flight) = (self.plan(), self.flight);
        let now = (plan.is_captured || outcome.is_failure()).then(arch::ticks);
        let timing = self.detour.as_mut().and_then(|detour| thread.mark_end(&self.capture, detour.timing.take()?));
        thread.unwatch_call(self.depth);
        thread.settle_objects(&self.capture, &self.begun, outcome, *result);
        if let Some((work, flight)) = plan.work.as_ref().zip(flight.as_ref()) {
            thread.end_work(&self.capture, work, flight);
            if thread.tracer.follows_gates {
                thread.pass_gates_on(&self.capture, flight);
            }
        }
        let waited =
            flight.filter(|_| plan.is_checked).and_then(|flight| thread.wait_for_launch(&self.capture, &flight));
        if plan.takes_stack {
            outcome.stack = thread.stack(&self.capture, Depth::Whole);
        }
        let work = match (&plan.effort, self.work, now) {
            (Some(effort), Some(work), Some(now)) if outcome.code == 0 => {
                Some(thread.end_effort(&self.capture, effort, work, now.since(self.start)))
            }
            _ => None,
        };
        let fresh = outcome.is_failure().then(|| thread.judge(&self.capture, outcome)).flatten();
        let (mut values, mut duration) = (Vec::new(), Ticks(0));
        match now.filter(|_| plan.is_captured || fresh.is_some()) {
            Some(now) => {
                let written = self.end(thread, now, outcome, work, *result);
                duration = now.since(self.start);
                values.extend_from_slice(if fresh.is_some() || plan.is_checked {
                    thread.lane.bytes(written)
                } else {
                    &[]
                });
            }
            None => thread.lane.free(self.depth),
        }
        if let Some((timing, work)) = timing.zip(work) {
            let cursor = &thread.lane.cursor;
            let (called_ns, duration_ns) =
                (cursor.anchor.time_ns(cursor.ticks.since(duration)), cursor.anchor.duration_ns(duration));
            thread.await_timing(&self.capture, timing, work.task, called_ns, duration_ns);
        }
        if thread.settings().time && outcome.code == 0 {
            let has_waited = work.is_some_and(|work| work.block == Block::Waits);
            if has_waited || plan.work.as_ref().is_some_and(|work| work.shows_progress()) {
                thread.read_times(&self.capture, !has_waited);
            }
        }
        if plan.hook.is_some() {
            *result = self.hook_after(thread, duration, *result);
        }
        thread.log_changes();
        // First of all, as an error may end the process.
        if let Some(flight) = flight.filter(|_| plan.is_checked) {
            if let Some(inspection) = self.detour.as_mut().and_then(|detour| detour.inspection.take()) {
                thread.end_inspection(&self.capture, &flight, inspection, values.clone());
            }
            thread.check_launched(
                &self.capture,
                &flight,
                if fresh.is_some() { values.clone() } else { std::mem::take(&mut values) },
                waited,
            );
        }
        match fresh {
            Some(fresh) => thread.explain_failure(&self.capture, outcome, fresh, values),
            None if outcome.code == 0 => thread.check_retries(&self.capture),
            None => {}
        }
        if plan.hook.is_some() {
            thread.forget_build();
        }
    }

    #[cold]
    fn hook_after(&mut self, thread: &mut Thread, duration: Ticks, result: u64) -> u64 {
        let (_uncancellable, mut detour) = (Uncancellable::begin(), self.detour.take().unwrap_or_default());
        let (sequel, duration_ns) = (detour.sequel.take(), thread.lane.cursor.anchor.duration_ns(duration));
        let mut hooked =
            Hooked { call: self, thread, detour: &mut detour, code: self.capture.code, duration_ns, result };
        match (self.plan().hook, sequel) {
            (Some(Hook::After(after)), _) if hooked.code == 0 => drop(after(&mut hooked)),
            (_, Some(sequel)) => sequel(&mut hooked),
            _ => {}
        }
        hooked.result
    }
}
