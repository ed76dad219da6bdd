//! `--check fault`.
//!
//! Each launch is followed in its stream by a write of its number to the host's
//! memory. A fault stops all streams, so the launch after the last number is the one that was running.

use super::Flight;
use crate::capture::Capture;
use crate::causes;
use crate::driver::{Driver, function, ok};
use crate::shared::Shared;
use crate::sink::mapping;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::explain::{Invocation, Launched};
use gputrace_trace::kernel::KernelId;
use gputrace_trace::recording::board::{TRACKS, Track};
use gputrace_trace::stack::StackId;
use gputrace_trace::table;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;

/// A cache line for each track.
type Page = [[AtomicU32; 16]; TRACKS];

#[derive(Default)]
pub struct Checks {
    /// By context: a page of counters, and its address on the device.
    pages: Shared<HashMap<usize, Option<(&'static Page, u64)>>>,
}

impl Checks {
    pub(super) fn forget_pages(&self, is_gone: impl Fn(usize) -> bool) {
        self.pages.lock().retain(|&context, _| !is_gone(context));
    }
}

/// Threads may launch into one stream at the same time. So each launch, with its write, takes up a span
/// of the stream's clock, and two are in a known order only if their spans do not overlap.
#[derive(Clone, Copy)]
pub struct Ticket {
    /// The start of its span, and what it writes.
    number: u64,
    counter: u64,
}

struct Issued {
    span: Range<u64>,
    call: Invocation,
    kernel: Option<KernelId>,
    stack: Option<StackId>,
}

/// How far one stream has got.
#[derive(Default)]
pub struct Proof {
    counter: Option<(&'static AtomicU32, u64)>,
    /// The clock, and where it started.
    last: u64,
    first: u64,
    /// By the ends of their spans.
    issued: VecDeque<Issued>,
    is_broken: bool,
}

impl Proof {
    /// Drops the launches that are known to have finished, and gives the last number that was written.
    fn trim(&mut self) -> Option<u64> {
        // The counter has the low half.
        let behind = (self.last as u32).wrapping_sub(self.counter?.0.load(Relaxed));
        let reached = self.last.saturating_sub(behind.into());
        while self.issued.pop_front_if(|one| one.span.end < reached || self.is_broken).is_some() {}
        Some(reached)
    }

    /// Adds the launches that may be running. False if it cannot tell.
    pub(super) fn list_running(&mut self, track: &Track, list: &mut Vec<Launched>) -> bool {
        let Some(reached) = self.trim().filter(|_| !self.is_broken) else { return false };
        let written = self.issued.iter().find(|one| one.span.start == reached).map(|one| one.span.end);
        let written = written.unwrap_or(if reached == self.first { reached } else { u64::MAX });
        // The stream has not got past a write that is surely the next.
        let horizon = self.issued.iter().find(|one| one.span.start > written).map_or(u64::MAX, |next| next.span.end);
        let running = self.issued.iter().filter(|one| one.span.start != reached && one.span.start < horizon);
        list.extend(running.map(|one| Launched {
            call: one.call.clone(),
            kernel: one.kernel,
            stream: track.stream(table::dictionary()),
            count: 1,
            stack: one.stack,
        }));
        true
    }
}

impl Thread {
    #[cold]
    fn counter_for(&mut self, capture: &Capture, at: usize) -> Option<(&'static AtomicU32, u64)> {
        let driver = Driver(capture.target);
        let (pending, context) = (&self.process.pending, self.process.pending.owners[at].context.load(Relaxed));
        let register = || {
            let register = function!(driver, "cuMemHostRegister_v2", (page: *const Page, size: usize, flags: u32))?;
            let locate =
                function!(driver, "cuMemHostGetDevicePointer_v2", (address: &mut u64, page: *const Page, flags: u32))?;
            // SAFETY: the mapping is new, zeroed and never unmapped.
            let (page, mut address) = (unsafe { &*mapping::anonymous::<Page>() }, 0);
            ok(register(page, size_of::<Page>(), CU_MEMHOSTREGISTER_DEVICEMAP))
                .and_then(|()| ok(locate(&mut address, page, 0)))?;
            Some((page, address))
        };
        let page = pending.checks.pages.get(&context).unwrap_or_else(|| {
            let page = self.beside_captures(capture, register);
            *pending.checks.pages.lock().entry(context).or_insert(page)
        });
        if page.is_none() {
            self.notice(
                "--check fault cannot map host memory here, so a fault gets the launches since the last wait".into(),
            );
        }
        page.map(|(page, address)| (&page[at][0], address + (at * size_of_val(&page[at])) as u64))
    }

    pub(super) fn take_ticket(&mut self, capture: &Capture, at: usize) -> Option<Ticket> {
        (capture.plan.function.library == Library::Cuda).then_some(())?;
        let shared = &self.process.pending.owners[at].proof;
        let mut proof = shared.lock();
        if proof.counter.is_none() {
            drop(proof);
            let counter = self.counter_for(capture, at)?;
            proof = shared.lock();
            if proof.counter.is_none() {
                let start = counter.0.load(Relaxed).into();
                (proof.counter, proof.first, proof.last) = (Some(counter), start, start);
            }
        }
        proof.last += 1;
        Some(Ticket { number: proof.last, counter: proof.counter?.1 })
    }

    pub(super) fn mark_progress(&mut self, capture: &Capture, at: usize, stream: u64, ticket: Ticket) {
        if capture.code != 0 {
            return;
        }
        let write = function!(self.remembered(Driver(capture.target)), "cuStreamWriteValue32_v2", (
            stream: u64, address: u64, value: u32, flags: u32
        ));
        let status = write.map(|write| write(stream, ticket.counter, ticket.number as u32, 0));
        if !status.is_some_and(|status| status == 0 || causes::CUDA_FAULTS.contains(&status)) {
            self.process.pending.owners[at].proof.lock().is_broken = true;
        }
    }

    /// After a launch has been logged with these `values`. `waited` is from [`Thread::wait_for_launch`].
    pub fn check_launched(
        &mut self,
        capture: &Capture,
        flight: &Flight,
        values: Vec<u8>,
        waited: Option<i32>,
    ) -> Option<()> {
        let (process, at) = (self.process, usize::from(flight.track?));
        let (call, kernel) =
            (Invocation { function: capture.plan.id, values }, capture.kernel().and_then(|(slot, _)| slot.kernel()));
        let fault = waited.filter(|&code| code != 0).map(|code| (code, call.clone()));
        if let Some(ticket) = flight.ticket.filter(|_| capture.code == 0) {
            let stack = self.stack(capture, Depth::Origin);
            let mut proof = process.pending.owners[at].proof.lock();
            proof.last += 1;
            let span = ticket.number..proof.last;
            proof.issued.push_back(Issued { span, call, kernel, stack });
            proof.trim();
        }
        fault.map(|(code, call)| self.report_fault(capture, at, code, call, kernel))
    }
}
