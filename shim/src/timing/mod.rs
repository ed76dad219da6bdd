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
use gputrace_trace::record::work::{Span, Stream, Task};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// With so many unfinished, further tasks are not timed.
const MOST_UNFINISHED: usize = 1 << 16;
/// Without a wait, the finished ones are looked for after so many.
const BATCH: usize = 32;

/// One process's part.
#[derive(Default)]
pub struct Timers {
    /// By the handle of a CUDA context or an OpenCL queue.
    all: Shared<FxHashMap<u64, Arc<Timer>>>,
    /// The program's own OpenCL events of which gputrace has a reference.
    pub held: Shared<FxHashSet<u64>>,
    is_watching_exit: AtomicBool,
}

pub struct Timer {
    driver: Driver,
    /// `None` for OpenCL.
    context: Option<&'static Slot>,
    device: &'static str,
    unfinished: AtomicUsize,
    new: Shared<Vec<Marked>>,
    /// CUDA's events, to be used again.
    spare: Shared<Vec<u64>>,
    /// It is held across calls of the driver, and so is never waited for.
    reader: Mutex<Reader>,
}

#[derive(Default)]
struct Reader {
    /// Each has its oldest first, and the end of the last that has finished.
    streams: FxHashMap<Stream, (VecDeque<Marked>, u64)>,
    clock: DeviceClock,
    /// The CUDA event that others are measured from, and its time on the device.
    base: Option<(u64, i64)>,
    /// The least time that recording one has taken, by which `clock` is early.
    lead_ns: Option<u64>,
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
            let (unfinished, new, spare, reader) = Default::default();
            let context = Some(slot).filter(|_| capture.plan.function.library == Library::Cuda);
            let device = slot.device().map_or("the device", |device| &process.device(device).0.label);
            let timer = Timer { driver: Driver(capture.target), context, device, unfinished, new, spare, reader };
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
        let is_due = new.len() >= BATCH;
        drop(new);
        if is_due {
            self.read_timer(&timer, false);
        }
    }

    /// Logs what has finished in the call's context or queue, or else in every queue.
    pub fn read_times(&mut self, capture: &Capture) {
        let all = &self.process.timers.all;
        let timers = match (capture.plan.function.library, capture.arg("command_queue")) {
            (Library::Cuda, _) => Vec::from_iter(
                self.current_context(Driver(capture.target)).and_then(|context| all.get(&context.object().raw)),
            ),
            (_, 0) => all.lock().values().filter(|timer| timer.context.is_none()).cloned().collect(),
            (_, queue) => Vec::from_iter(all.get(&queue)),
        };
        timers.iter().for_each(|timer| self.read_timer(timer, false));
    }

    /// Before a call that may end a context or a queue, and with it the events.
    pub fn end_times(&mut self, capture: &Capture) {
        if capture.plan.function.library == Library::Cuda {
            return self.end_cuda_times(capture);
        }
        self.read_times(capture);
        let is_idle = |timer: &Arc<Timer>| Arc::strong_count(timer) == 1 && timer.unfinished.load(Relaxed) == 0;
        self.process.timers.all.lock().retain(|_, timer| timer.context.is_some() || !is_idle(timer));
    }

    /// It stops at each stream's first unfinished task, unless it `is_last`: a queue may be out of order.
    fn read_timer(&mut self, timer: &Timer, is_last: bool) {
        let is_cuda = timer.context.is_some();
        let is_wanted = timer.unfinished.load(Relaxed) > 0 && !(is_cuda && self.process.pending.captures.any_open());
        let Some(mut reader) = is_wanted.then(|| timer.reader.try_lock().ok()).flatten() else { return };
        let mut streams = std::mem::take(&mut reader.streams);
        for marked in timer.new.lock().drain(..) {
            streams.entry(marked.stream).or_default().0.push_back(marked);
        }
        self.beside_captures_of(is_cuda.then_some(timer.driver), |thread| {
            for (queue, end_ns) in streams.values_mut() {
                while let Some(mut marked) = queue.pop_front() {
                    let reading = match is_cuda {
                        true => thread.read_cuda(timer, &mut reader, &mut marked, *end_ns),
                        false => thread.read_opencl(timer, &mut reader.clock, &marked),
                    };
                    match reading {
                        Reading::Unfinished if !is_last => {
                            queue.push_front(marked);
                            break;
                        }
                        Reading::Over(Some((start_ns, duration_ns))) => {
                            let (Marked { function, tid, task, stream, called_ns, .. }, device) =
                                (marked, timer.device.as_bytes());
                            *end_ns = start_ns + duration_ns;
                            thread.note(Note::Span(&Span {
                                function,
                                tid,
                                called_ns,
                                task,
                                stream,
                                device,
                                start_ns,
                                duration_ns,
                            }));
                        }
                        _ => {}
                    }
                    timer.unfinished.fetch_sub(1, Relaxed);
                }
            }
        });
        streams.retain(|_, (queue, _)| !queue.is_empty());
        reader.streams = streams;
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
