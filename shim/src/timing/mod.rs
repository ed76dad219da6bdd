//! `--time`: each task is marked with events, which are read once they are found finished. Nothing waits for them.

mod cuda;
mod opencl;

use crate::capture::Capture;
use crate::driver::Driver;
use crate::effort::Effort;
use crate::objects::Slot;
use crate::shared::Shared;
use crate::thread::{self, Thread};
use crate::{arch, exit, process};
use gputrace_api::{FunctionId, Library, Member};
use gputrace_trace::device_clock::DeviceClock;
use gputrace_trace::record::Note;
use gputrace_trace::record::wire::Handle;
use gputrace_trace::record::work::{Span, Stream, Task};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// With so many unfinished, further tasks are not timed.
const MOST_UNFINISHED: usize = 1 << 16;
/// Without a wait, the finished ones are looked for after so many, or so long.
const BATCH: usize = 32;
/// Each look at a GPU that is at work costs the launching thread over 100 µs.
const CUDA_BATCH: usize = 2048;
const BATCH_NS: u64 = 20_000_000;

/// One process's part.
#[derive(Default)]
pub struct Timers {
    /// By the handle of a CUDA context, or the name of an OpenCL queue.
    all: Shared<FxHashMap<u64, Arc<Timer>>>,
    /// The program's own OpenCL events of which gputrace has a reference.
    pub held: Shared<FxHashSet<u64>>,
    /// Counts those of OpenCL's queues and contexts.
    releases: AtomicUsize,
    is_watching_exit: AtomicBool,
}

pub struct Timer {
    driver: Driver,
    /// CUDA's context, or else OpenCL's queue with its name.
    context: Option<&'static Slot>,
    queue: Option<(&'static Slot, Handle)>,
    device: &'static str,
    unfinished: AtomicUsize,
    /// Until then polls do not read it, as the device was found at work.
    next_poll_ns: AtomicU64,
    new: Shared<Vec<Marked>>,
    /// CUDA's events, to be used again.
    spare: Shared<Vec<u64>>,
    /// It is held across calls of the driver, and so is never waited for.
    reader: Mutex<Reader>,
}

#[derive(Default)]
struct Reader {
    streams: FxHashMap<Stream, Line>,
    /// How many were left when all were last looked at.
    left: usize,
    clock: DeviceClock,
    /// The CUDA event that others are measured from, and its time on the device.
    base: Option<(u64, i64)>,
    /// The least time that recording one has taken, by which `clock` is early.
    lead_ns: Option<u64>,
}

#[derive(Default)]
struct Line {
    /// The oldest first.
    tasks: VecDeque<Marked>,
    /// The end of CUDA's last, by the device's clock and by the host's.
    end: Option<(i64, u64)>,
}

struct Marked {
    function: FunctionId,
    tid: u32,
    task: Task,
    stream: Stream,
    /// CUDA's first and last. OpenCL's one, and whether it is the program's.
    events: [u64; 2],
    marked_ns: u64,
    called_ns: u64,
    call_duration_ns: u64,
}

/// What a call carries from its start to its end.
pub struct Timing {
    timer: Arc<Timer>,
    raw_stream: u64,
    stream: Stream,
    /// The driver writes the first, where OpenCL is lent a place for an event.
    events: Box<[u64; 2]>,
    marked: gputrace_trace::record::Ticks,
}

/// What has become of a task.
enum Reading {
    Unfinished,
    /// Its start on the host's clock and its duration, unless it has failed.
    Over(Option<(u64, u64)>),
}

impl Thread {
    fn timer(&mut self, capture: &Capture, owner: u64, slot: &'static Slot) -> Option<Arc<Timer>> {
        let (process, timers) = (self.process, &self.process.timers);
        let timer = timers.all.get(&owner).unwrap_or_else(|| {
            if !timers.is_watching_exit.swap(true, Relaxed) {
                exit::before_drivers_end(read_at_exit);
            }
            let (unfinished, next_poll_ns, new, spare, reader) = Default::default();
            let context = (capture.plan.function.library == Library::Cuda).then_some(slot);
            let device = slot.device().map_or("the device", |device| &process.device(device).0.label);
            let queue = context.is_none().then(|| (slot, slot.object().name));
            let timer = Timer {
                driver: Driver(capture.target),
                context,
                queue,
                device,
                unfinished,
                next_poll_ns,
                new,
                spare,
                reader,
            };
            timers.all.lock().entry(owner).or_insert(Arc::new(timer)).clone()
        });
        if timer.unfinished.load(Relaxed) >= MOST_UNFINISHED {
            self.read_timer(&timer, false);
            self.notice(format!("--time leaves out the work that has {MOST_UNFINISHED} unfinished tasks before it"));
            return None;
        }
        Some(timer)
    }

    /// Just before the call. It may add to the call's `rewrites`.
    pub fn begin_timing(
        &mut self,
        capture: &Capture,
        effort: &Effort,
        rewrites: &mut Vec<(&'static Member, u64)>,
    ) -> Option<Timing> {
        let raw_stream = self.running_stream(capture, &effort.stream)?;
        match capture.plan.function.library {
            Library::Cuda => self.mark_cuda_start(capture, raw_stream),
            _ => self.ask_for_event(capture, raw_stream, rewrites),
        }
    }

    /// As soon as the call has returned. Nothing if its work is not marked.
    pub fn mark_end(&mut self, capture: &Capture, timing: Timing) -> Option<Timing> {
        match timing.timer.context {
            Some(_) => self.mark_cuda_end(capture, timing),
            None => self.keep_event(capture, timing),
        }
    }

    /// After the call's record, which has these times.
    pub fn await_timing(
        &mut self,
        capture: &Capture,
        timing: Timing,
        task: Task,
        called_ns: u64,
        call_duration_ns: u64,
    ) {
        let (Timing { timer, stream, events, marked, .. }, function, tid) = (timing, capture.plan.id, self.tid);
        let marked_ns = self.lane.cursor.anchor.time_ns(marked);
        timer.unfinished.fetch_add(1, Relaxed);
        let mut new = timer.new.lock();
        new.push(Marked { function, tid, task, stream, events: *events, marked_ns, called_ns, call_duration_ns });
        let batch = if timer.context.is_some() { CUDA_BATCH } else { BATCH };
        let is_due = new.len() >= batch || marked_ns > new[0].marked_ns + BATCH_NS;
        drop(new);
        if is_due {
            self.read_timer(&timer, false);
        }
    }

    /// Logs what has finished in the call's context or queue, or else in every queue.
    pub fn read_times(&mut self, capture: &Capture, is_poll: bool) {
        let all = &self.process.timers.all;
        let timers = match (capture.plan.function.library, capture.arg("command_queue")) {
            (Library::Cuda, _) => Vec::from_iter(
                self.current_context(Driver(capture.target)).and_then(|context| all.get(&context.object().raw)),
            ),
            (_, 0) => all.lock().values().filter(|timer| timer.context.is_none()).cloned().collect(),
            _ => Vec::from_iter(self.queue_key(capture).and_then(|key| all.get(&key))),
        };
        let now_ns = self.now_ns();
        for timer in timers.iter().filter(|timer| !is_poll || now_ns >= timer.next_poll_ns.load(Relaxed)) {
            self.read_timer(timer, false);
            timer.next_poll_ns.store(if timer.unfinished.load(Relaxed) == 0 { 0 } else { now_ns + BATCH_NS }, Relaxed);
        }
    }

    /// Before a call that may end a context or a queue, and with it the events.
    pub fn end_times(&mut self, capture: &Capture) {
        match capture.plan.function.library {
            Library::Cuda => self.end_cuda_times(capture),
            _ => self.end_opencl_times(capture),
        }
    }

    /// What is unfinished is given up if it `is_last`.
    fn read_timer(&mut self, timer: &Timer, is_last: bool) {
        let (is_cuda, count) = (timer.context.is_some(), timer.unfinished.load(Relaxed));
        let is_wanted = count > 0 && !(is_cuda && self.process.pending.captures.any_open());
        let Some(mut reader) = is_wanted.then(|| timer.reader.try_lock().ok()).flatten() else { return };
        // A stream finishes its tasks in order, but a queue may not.
        let looks_at_all = is_last || (!is_cuda && count > 2 * reader.left.max(BATCH));
        let mut streams = std::mem::take(&mut reader.streams);
        for marked in timer.new.lock().drain(..) {
            streams.entry(marked.stream).or_default().tasks.push_back(marked);
        }
        self.beside_captures_of(is_cuda.then_some(timer.driver), |thread| {
            for Line { tasks, end } in streams.values_mut() {
                for _ in 0..if is_cuda { thread.count_finished(timer, tasks, is_last) } else { tasks.len() } {
                    let reading = match is_cuda {
                        true => thread.read_cuda(timer, &mut reader, &mut tasks[0], end),
                        false => thread.read_opencl(timer, &mut reader.clock, &tasks[0], is_last),
                    };
                    match reading {
                        Reading::Unfinished if looks_at_all => tasks.rotate_left(1),
                        Reading::Unfinished => break,
                        Reading::Over(times) => thread.log_span(timer, tasks.pop_front(), times),
                    }
                }
            }
        });
        streams.retain(|_, line| !line.tasks.is_empty());
        let left = timer.unfinished.load(Relaxed);
        (reader.streams, reader.left) = (streams, if looks_at_all { left } else { reader.left.min(left) });
    }

    fn log_span(&mut self, timer: &Timer, marked: Option<Marked>, times: Option<(u64, u64)>) {
        timer.unfinished.fetch_sub(1, Relaxed);
        if let Some((Marked { function, tid, task, stream, called_ns, .. }, (start_ns, duration_ns))) =
            marked.zip(times)
        {
            let (device, start_ns) = (timer.device.as_bytes(), start_ns.max(called_ns));
            self.note(Note::Span(&Span { function, tid, called_ns, task, stream, device, start_ns, duration_ns }));
        }
    }

    fn now_ns(&self) -> u64 {
        self.lane.cursor.anchor.time_ns(arch::ticks())
    }
}

fn read_at_exit() {
    if process::has_started() {
        thread::local().with_thread(|thread| {
            let timers = Vec::from_iter(thread.process.timers.all.lock().values().cloned());
            timers.iter().for_each(|timer| thread.read_timer(timer, true));
        });
    }
}
