//! The CUDA stream captures that are open.

use crate::capture::Capture;
use crate::driver::{Driver, function};
use crate::failures::Wreck;
use crate::hooks::{Hooked, Sequel};
use crate::objects;
use crate::shared::Shared;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::explain::order;
use gputrace_trace::stack::StackId;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

const CU_STREAM_CAPTURE_MODE_RELAXED: u32 = 2;
const CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD: i32 = 908;

#[derive(Default)]
pub struct Captures {
    /// Counted from before a capture begins, so that no check gets in between.
    count: AtomicUsize,
    /// By stream.
    open: Shared<Vec<(u64, order::Capture)>>,
    /// For the failure of the call that ends one.
    last_ended: Shared<Option<order::Capture>>,
}

impl Captures {
    #[inline]
    pub fn any_open(&self) -> bool {
        self.count.load(SeqCst) > 0
    }

    pub fn note_failure(&self, call: &Capture, tid: u32, stack: Option<StackId>) {
        if self.any_open()
            && call.plan.function.library == Library::Cuda
            && !call.plan.function.name.contains("EndCapture")
        {
            for (_, capture) in &mut *self.open.lock() {
                capture.breaker.get_or_insert_with(|| (call.plan.function.name.clone(), tid, stack));
            }
        }
    }

    /// That of the call's stream, or else of its thread, or else the first.
    pub fn concerning(&self, call: &Capture, tid: u32) -> Option<order::Capture> {
        if call.plan.function.name.contains("EndCapture") && call.code != CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD {
            return self.last_ended.lock().clone();
        }
        let (open, stream) = (self.open.lock(), call.arg("hStream"));
        open.iter()
            .min_by_key(|(own, capture)| (*own != stream, capture.tid != tid))
            .map(|(_, capture)| capture.clone())
    }
}

pub fn begin(call: &mut Hooked) -> Option<Sequel> {
    let captures = &call.thread.process.pending.captures;
    captures.count.fetch_add(1, SeqCst);
    Some(Box::new(|call| {
        if call.code != 0 {
            captures.count.fetch_sub(1, SeqCst);
            return;
        }
        let (raw, process) = (call.arg("hStream"), call.thread.process);
        let stream = process
            .tracer
            .handles
            .find(process.tracer.kinds.stream, raw)
            .map_or("the default stream".into(), objects::name);
        let stack = call.thread.stack(&call.call.capture, Depth::Whole);
        captures.open.lock().push((raw, order::Capture { stream, tid: call.thread.tid, stack, breaker: None }));
        process.mend(Wreck::Capture);
        call.param("hGraph").and_then(|_| objects::capturing_to_graph(call.thread, call.arg("hGraph")));
    }))
}

/// A capture that has been invalidated ends too, with a failure.
pub fn end(_: &mut Hooked) -> Option<Sequel> {
    Some(Box::new(|call| {
        let (captures, stream, tid) = (&call.thread.process.pending.captures, call.arg("hStream"), call.thread.tid);
        let mut open = captures.open.lock();
        // A thread's default stream has the same handle in all of them.
        let found = open.iter().position(|(own, capture)| {
            *own == stream && (stream > crate::driver::CU_STREAM_PER_THREAD || capture.tid == tid)
        });
        if let Some(at) = found.filter(|_| call.code != CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD) {
            *captures.last_ended.lock() = Some(open.remove(at).1);
            captures.count.fetch_sub(1, SeqCst);
        }
    }))
}

impl Thread {
    /// While `work` runs, this thread's calls invalidate no other's capture.
    pub fn beside_captures<T>(&mut self, capture: &Capture, work: impl FnOnce() -> T) -> T {
        let is_cuda = capture.plan.function.library == Library::Cuda;
        self.beside_captures_of(is_cuda.then_some(Driver(capture.target)), |_| work())
    }

    pub fn beside_captures_of<T>(&mut self, cuda: Option<Driver>, work: impl FnOnce(&mut Thread) -> T) -> T {
        let exchange = cuda
            .and_then(|cuda| function!(self.remembered(cuda), "cuThreadExchangeStreamCaptureMode", (mode: &mut u32)));
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        let is_relaxed = exchange.as_ref().is_some_and(|exchange| exchange(&mut mode) == 0);
        let result = work(self);
        exchange.filter(|_| is_relaxed).map(|exchange| exchange(&mut mode));
        result
    }
}
