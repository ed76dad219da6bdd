//! `--hang`: a thread of gputrace's own looks at the calls in progress. It runs only while there are any.

use super::work::Act;
use super::{Flight, Tracks};
use crate::capture::Capture;
use crate::objects::Slot;
use crate::process::Process;
use crate::shared::Shared;
use crate::stacks::Depth;
use crate::thread::{self, Thread};
use gputrace_api::Library;
use gputrace_trace::explain::{Finding, Invocation, order};
use gputrace_trace::stack::StackId;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

pub struct InProgress {
    tid: u32,
    start: Instant,
    call: Invocation,
    stack: Option<StackId>,
    /// What it waits for.
    tracks: Tracks,
    gates: Vec<u64>,
    is_reported: bool,
}

/// One thread's, the outermost first.
pub type Calls = Arc<Shared<Vec<InProgress>>>;

#[derive(Default)]
pub struct Watch {
    threads: Shared<Vec<Calls>>,
    is_running: AtomicBool,
}

impl Thread {
    /// `values` are the call's arguments.
    pub fn watch_call(&mut self, capture: &Capture, flight: &Flight, depth: usize, values: Vec<u8>, gates: Vec<u64>) {
        let (process, plan) = (self.process, capture.plan);
        let mut tracks = flight.track.map_or(0, |at| 1 << at);
        if plan.work.as_ref().is_some_and(|work| work.act == Act::WaitForEvents) {
            let position = |raw| process.tracer.handles.slot(process.tracer.kinds.event, raw).and_then(Slot::position);
            self.awaited_events(capture, |raw| tracks |= position(raw).map_or(0, |(at, _)| 1 << at));
        }
        // Many of CUDA's calls wait for the whole device.
        if tracks == 0 && plan.function.library == Library::Cuda {
            tracks = Tracks::MAX;
        }
        let stack = if plan.is_query { None } else { self.stack(capture, Depth::Whole) };
        let (watch, call) = (&process.pending.watch, Invocation { function: plan.id, values });
        let calls = self.launcher.calls.get_or_insert_with(|| {
            let calls = Calls::default();
            watch.threads.lock().push(calls.clone());
            calls
        });
        let mut calls = calls.lock();
        calls.truncate(depth);
        calls.push(InProgress { tid: self.tid, start: Instant::now(), call, stack, tracks, gates, is_reported: false });
        drop(calls);
        if !watch.is_running.load(SeqCst) && !watch.is_running.swap(true, SeqCst) {
            start_watchdog(process);
        }
    }

    pub fn unwatch_call(&mut self, depth: usize) {
        self.launcher.calls.iter().for_each(|calls| calls.lock().truncate(depth));
    }

    fn report_hang(&mut self, blocked: InProgress) {
        let (process, InProgress { tid, start, call, stack, tracks, gates, .. }) = (self.process, blocked);
        let function = process.tracer.plans[usize::from(call.function)].function;
        let (launches, _) = process.unfinished(tracks & process.tracks_of(function.library));
        let gates = process.pending.gates.describe(&gates);
        let explanation = order::hang(tid, &function.name, start.elapsed(), launches, &gates);
        self.find(Finding { call: Some(call), stack, explanation }, tid.into());
    }
}

/// It takes none of the program's signals.
fn start_watchdog(process: &'static Process) {
    // SAFETY: the sets are plain data, and the thread's mask is put back.
    unsafe {
        let (mut all, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        if std::thread::Builder::new().name("gputrace-hang".into()).spawn(|| watch(process)).is_err() {
            process.pending.watch.is_running.store(false, SeqCst);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
    }
}

fn watch(process: &Process) {
    let (watch, limit) = (&process.pending.watch, process.tracer.settings.hang.unwrap_or_default());
    let is_busy = || watch.threads.lock().iter().any(|calls| !calls.lock().is_empty());
    loop {
        std::thread::sleep((limit / 10).clamp(Duration::from_millis(1), Duration::from_millis(500)));
        let threads = watch.threads.lock().clone();
        for calls in threads {
            let mut calls = calls.lock();
            let Some(call) = calls.last_mut().filter(|call| !call.is_reported && call.start.elapsed() >= limit) else {
                continue;
            };
            call.is_reported = true;
            let blocked = InProgress { call: call.call.clone(), gates: call.gates.clone(), ..*call };
            drop(calls);
            thread::local().with_thread(|thread| thread.report_hang(blocked));
        }
        // It must not keep a process alive whose own threads have all ended.
        if !is_busy() {
            watch.is_running.store(false, SeqCst);
            if !is_busy() || watch.is_running.swap(true, SeqCst) {
                return;
            }
        }
    }
}
