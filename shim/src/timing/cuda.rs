//! CUDA's tasks are timed by an event before each and an event after it.

use super::{Marked, Reader, Reading, Timer, Timing};
use crate::arch;
use crate::capture::Capture;
use crate::driver::{CU_STREAM_LEGACY, CU_STREAM_PER_THREAD, CUDA_ERROR_NOT_READY, Driver, function, ok};
use crate::objects::Location;
use crate::thread::Thread;
use gputrace_trace::record::work::{Stream, Task};
use once_cell::race::OnceBool;
use std::collections::VecDeque;

/// The driver gives milliseconds as a float, which is exact enough only over so long.
const LONGEST_NS: i64 = 100_000_000;

fn launches_block() -> bool {
    static IS_SET: OnceBool = OnceBool::new();
    IS_SET.get_or_init(|| std::env::var("CUDA_LAUNCH_BLOCKING").is_ok_and(|value| value.trim() != "0"))
}

impl Thread {
    fn new_event(&mut self, timer: &Timer) -> Option<u64> {
        let spare = timer.spare.lock().pop();
        spare.or_else(|| {
            let (create, mut event) =
                (function!(self.remembered(timer.driver), "cuEventCreate", (event: &mut u64, flags: u32))?, 0);
            ok(create(&mut event, 0)).map(|()| event)
        })
    }

    /// Gives the events back if it fails.
    fn record(&mut self, timing: Timing, which: usize, is_wanted: bool) -> Option<Timing> {
        let record = function!(self.remembered(timing.timer.driver), "cuEventRecord", (event: u64, stream: u64));
        if is_wanted && record.is_some_and(|record| record(timing.events[which], timing.raw_stream) == 0) {
            return Some(timing);
        }
        timing.timer.spare.lock().extend(*timing.events);
        None
    }

    pub(super) fn mark_cuda_start(&mut self, capture: &Capture, raw_stream: u64) -> Option<Timing> {
        let tracer = self.tracer;
        let stream = match raw_stream {
            CU_STREAM_LEGACY => Stream::Default,
            CU_STREAM_PER_THREAD => Stream::PerThread(self.tid),
            _ => Stream::Named(tracer.handles.find_alive(tracer.kinds.stream, raw_stream)?),
        };
        let context = self.current_context(Driver(capture.target))?;
        let timer = self.timer(capture, context.object().raw, context)?;
        let events = Box::new([self.new_event(&timer)?, self.new_event(&timer)?]);
        self.record(Timing { timer, raw_stream, stream, events, marked: arch::ticks() }, 0, true)
    }

    pub(super) fn mark_cuda_end(&mut self, capture: &Capture, timing: Timing) -> Option<Timing> {
        self.record(timing, 1, capture.code == 0)
    }

    /// Unless it `is_exact`, it saves queries and may count only half. A task that has failed counts too.
    pub(super) fn count_finished(&mut self, timer: &Timer, tasks: &VecDeque<Marked>, is_exact: bool) -> usize {
        let query = function!(self.remembered(timer.driver), "cuEventQuery", (event: u64));
        let is_over = |task: &Marked| query.is_none_or(|query| query(task.events[1]) != CUDA_ERROR_NOT_READY);
        if is_exact {
            return tasks.partition_point(is_over);
        }
        std::iter::successors(Some(tasks.len()), |count| Some(count / 2))
            .take_while(|&count| count > 0)
            .find(|count| is_over(&tasks[count - 1]))
            .unwrap_or(0)
    }

    /// `end` is that of the task before it, and then its own.
    pub(super) fn read_cuda(
        &mut self,
        timer: &Timer,
        reader: &mut Reader,
        marked: &mut Marked,
        end: &mut Option<(i64, u64)>,
    ) -> Reading {
        let times = self.measure(timer, reader, marked, end);
        timer.spare.lock().extend(marked.events.into_iter().filter(|&event| event != 0));
        Reading::Over(times)
    }

    fn measure(
        &mut self,
        timer: &Timer,
        reader: &mut Reader,
        marked: &mut Marked,
        end: &mut Option<(i64, u64)>,
    ) -> Option<(u64, u64)> {
        let (seen_ns, [first, last], clock) = (self.now_ns(), marked.events, &mut reader.clock);
        let elapsed =
            function!(self.remembered(timer.driver), "cuEventElapsedTime", (ms: &mut f32, from: u64, to: u64))?;
        let between = |from, to| {
            let mut ms = 0.0;
            ok(elapsed(&mut ms, from, to)).map(|()| (f64::from(ms) * 1e6) as i64)
        };
        let duration = between(first, last)?.max(0);
        let start = reader.base.map_or(Some(0), |(base, base_ns)| Some(base_ns + between(base, first)?))?;
        if reader.base.is_none_or(|(_, base_ns)| start - base_ns > LONGEST_NS) {
            marked.events[0] = reader.base.replace((first, start)).map_or(0, |(old, _)| old);
        }
        clock.not_before(start, marked.marked_ns);
        clock.not_after(start + duration, seen_ns);
        // An idle stream reaches the first event at once, and a kernel only when its launch is done, which
        // may have had to load it. A graph or a copy starts sooner.
        let mark_ns = marked.called_ns.saturating_sub(marked.marked_ns);
        let lead_ns = *reader.lead_ns.insert(reader.lead_ns.map_or(mark_ns, |least| least.min(mark_ns)));
        let is_kernel = matches!(marked.task, Task::Launch(_))
            && self.tracer.plans[usize::from(marked.function)].watch.launch.is_some();
        let launched_ns = marked.called_ns + if is_kernel && !launches_block() { marked.call_duration_ns } else { 0 };
        let idle = launched_ns.saturating_sub(lead_ns + clock.to_host(start)) as i64;
        // Another thread's task may have come between the events.
        let shared = end.map_or(0, |(end, _)| end - start);
        let lead = [idle, shared].into_iter().filter(|lead| (0..duration).contains(lead)).max().unwrap_or(0);
        let start_ns = clock.to_host(start + lead).max(end.map_or(0, |end| end.1)).max(marked.called_ns);
        *end = Some((start + duration, start_ns + (duration - lead) as u64));
        Some((start_ns, (duration - lead) as u64))
    }

    /// The context may live on. Then it gets a new timer, and its unfinished tasks have no times.
    pub(super) fn end_cuda_times(&mut self, capture: &Capture) {
        let (process, given) = (self.process, capture.arg("ctx"));
        let device =
            capture.param_named("dev").map(|_| process.find_device(&Location::Cuda(capture.arg("dev") as i32)));
        let is_ending = |owner: u64, timer: &Timer| match (timer.context, device) {
            (Some(context), Some(device)) => !context.life().is_tracked() && context.device() == device,
            (context, _) => context.is_some() && (given == 0 || given == owner),
        };
        let ending = Vec::from_iter(process.timers.all.lock().extract_if(|&owner, timer| is_ending(owner, timer)));
        for (_, timer) in ending {
            self.read_timer(&timer, true);
            let mut events = std::mem::take(&mut *timer.spare.lock());
            if let Ok(mut reader) = timer.reader.try_lock() {
                let Reader { streams, base, .. } = std::mem::take(&mut *reader);
                events.extend(streams.into_values().flat_map(|line| line.tasks).flat_map(|marked| marked.events));
                events.extend(base.map(|base| base.0));
            }
            let destroy = function!(timer.driver, "cuEventDestroy_v2", (event: u64));
            destroy.inspect(|destroy| events.into_iter().for_each(|event| _ = destroy(event)));
        }
    }
}
