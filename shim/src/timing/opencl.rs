//! OpenCL's tasks are timed by their own events. `hooks::opencl::profiling` has the queues keep times.

use super::{Marked, Reading, Timer, Timing};
use crate::arch;
use crate::capture::{Capture, Stage};
use crate::driver::{function, ok};
use crate::objects::Slot;
use crate::thread::Thread;
use gputrace_api::Member;
use gputrace_trace::device_clock::DeviceClock;
use gputrace_trace::record::work::Stream;
use std::sync::atomic::Ordering::Relaxed;

const CL_PROFILING_COMMAND_QUEUED: u32 = 0x1280;
const CL_PROFILING_COMMAND_START: u32 = 0x1282;
const CL_PROFILING_COMMAND_END: u32 = 0x1283;
const FEW_QUEUES: usize = 16;

impl Thread {
    pub(super) fn ask_for_event(
        &mut self,
        capture: &Capture,
        queue: u64,
        rewrites: &mut Vec<(&'static Member, u64)>,
    ) -> Option<Timing> {
        let (tracer, [.., event]) = (self.tracer, capture.plan.events?);
        let name = tracer.handles.find_alive(tracer.kinds.queue, queue)?;
        let timer = self.timer(capture, name.pack(), tracer.handles.slot(name.kind, queue)?)?;
        let mut events = Box::new([0; 2]);
        rewrites.extend((capture.arguments.get(event) == 0).then_some((event, events.as_mut_ptr() as u64)));
        Some(Timing { timer, raw_stream: queue, stream: Stream::Named(name), events, marked: arch::ticks() })
    }

    pub(super) fn keep_event(&mut self, capture: &Capture, mut timing: Timing) -> Option<Timing> {
        let [.., event] = capture.plan.events.filter(|_| capture.code == 0)?;
        if let Some(event) = capture.memory(Stage::Succeeded).word(capture.arguments.get(event)) {
            ok(function!(self.remembered(timing.timer.driver), "clRetainEvent", (event: u64))?(event))?;
            self.process.timers.held.lock().insert(event);
            *timing.events = [event, 1];
        }
        (timing.events[0] != 0).then_some(timing)
    }

    pub(super) fn read_opencl(
        &mut self,
        timer: &Timer,
        clock: &mut DeviceClock,
        marked: &Marked,
        is_last: bool,
    ) -> Reading {
        let [event, is_programs] = marked.events;
        let status = self.remembered(timer.driver).event_status(event);
        if status > 0 && !is_last {
            return Reading::Unfinished;
        }
        let times = (status == 0).then(|| self.profiled(timer, clock, marked)).flatten();
        if is_programs != 0 {
            self.process.timers.held.lock().remove(&event);
        }
        function!(self.remembered(timer.driver), "clReleaseEvent", (event: u64)).map(|release| release(event));
        Reading::Over(times)
    }

    /// Its events must not keep a context alive that the program has let go of, along with the queue.
    pub(super) fn end_opencl_times(&mut self, capture: &Capture) {
        self.read_times(capture, false);
        let is_released = |slot: &Slot| slot.life().is_tracked() && slot.life().references() == 0;
        let is_over = |timer: &Timer| {
            timer.queue.is_some_and(|(queue, name)| {
                let is_idle = timer.unfinished.load(Relaxed) == 0;
                !queue.has(name) || (is_released(queue) && (is_idle || queue.object().parent.is_none_or(is_released)))
            })
        };
        let timers = &self.process.timers;
        let mut all = timers.all.lock();
        // Among many queues, most releases look only at their own.
        let is_turn_of_all = timers.releases.fetch_add(1, Relaxed).is_multiple_of(1 + all.len() / FEW_QUEUES);
        let over = match self.queue_key(capture).filter(|_| !is_turn_of_all) {
            Some(key) if all.get(&key).is_some_and(|timer| is_over(timer)) => Vec::from_iter(all.remove_entry(&key)),
            Some(_) => Vec::new(),
            None => Vec::from_iter(all.extract_if(|_, timer| is_over(timer))),
        };
        drop(all);
        over.iter().for_each(|(_, timer)| self.read_timer(timer, true));
    }

    /// That of the call's queue in [`super::Timers::all`].
    pub(super) fn queue_key(&self, capture: &Capture) -> Option<u64> {
        self.tracer.handles.find(self.tracer.kinds.queue, capture.arg("command_queue")).map(|name| name.pack())
    }

    fn profiled(&mut self, timer: &Timer, clock: &mut DeviceClock, marked: &Marked) -> Option<(u64, u64)> {
        let get = function!(self.remembered(timer.driver), "clGetEventProfilingInfo", (
            event: u64, key: u32, size: usize, value: &mut i64, size_ret: u64
        ))?;
        let time = |key| {
            let mut ns = 0;
            ok(get(marked.events[0], key, 8, &mut ns, 0)).map(|()| ns)
        };
        let (queued, start, end) =
            (time(CL_PROFILING_COMMAND_QUEUED)?, time(CL_PROFILING_COMMAND_START)?, time(CL_PROFILING_COMMAND_END)?);
        // It was queued during the call.
        clock.not_before(queued, marked.called_ns);
        clock.not_after(queued, marked.called_ns + marked.call_duration_ns);
        Some((clock.to_host(start), u64::try_from(end.checked_sub(start)?).ok()?))
    }
}
