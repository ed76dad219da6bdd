//! One traced call, from entry to return. This is the hot path.

use crate::arch::{self, Frame};
use crate::capture::{self, Arguments, Capture, Stage, memory};
use crate::guard::Uncancellable;
use crate::hooks::Finished;
use crate::route::Route;
use crate::thread::{self, Local, Thread};
use crate::tracer::Plan;
use gputrace_api::{Flow, Member, Status, family};
use gputrace_trace::record::{Outcome, Ticks};
use std::cell::Cell;

/// The traced call that a thread is in. Calls nest: callbacks and drivers make calls too.
#[derive(Clone, Copy)]
pub struct Enclosing {
    pub route: Option<&'static Route>,
    frame: *mut Frame,
    depth: usize,
}

impl Enclosing {
    pub const NONE: Enclosing = Enclosing { route: None, frame: std::ptr::null_mut(), depth: 0 };
}

pub struct Call {
    pub route: &'static Route,
    pub arguments: Arguments,
    local: &'static Local,
    outer: Enclosing,
    start: Ticks,
    /// What the call's slot in the lane holds of its record already.
    prefix: capture::Prefix,
    /// What the inout parameter pointed to.
    before: Cell<Option<u64>>,
    /// Where the driver writes the outputs that the program did not ask for.
    status: Cell<i32>,
    filled: Cell<u64>,
}

/// # Safety
/// `frame` must be the frame of a call that took `route`.
pub unsafe extern "C-unwind" fn dispatch(route: &'static Route, frame: *mut Frame) -> u64 {
    let local = thread::local();
    let mut call = Call {
        route,
        // SAFETY: the caller's promise.
        arguments: unsafe { Arguments::new(frame, route.plan) },
        local,
        outer: local.enclosing.get(),
        start: Ticks(0),
        prefix: capture::Prefix::default(),
        before: Cell::new(None),
        status: Cell::new(0),
        filled: Cell::new(u64::MAX),
    };
    if call.is_passed_on() || local.with_thread(|thread| call.begin(thread)).is_none() {
        return call.forward();
    }
    let mut result = {
        let _entered = call.enter(frame);
        call.forward()
    };
    let outcome = call.outcome(result);
    if route.plan.is_captured || outcome.is_failure() {
        let now = arch::ticks();
        local.with_thread(|thread| call.end(thread, now, outcome, &mut result));
    }
    result
}

/// Restores the enclosing call, also when a callback throws.
struct Entered(&'static Local, Enclosing);

impl Drop for Entered {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.enclosing.set(self.1);
    }
}

impl Call {
    #[inline(always)]
    pub fn plan(&self) -> &'static Plan {
        self.route.plan
    }

    #[inline(always)]
    fn enter(&self, frame: *mut Frame) -> Entered {
        self.local.enclosing.set(Enclosing { route: Some(self.route), frame, depth: self.outer.depth + 1 });
        Entered(self.local, self.outer)
    }

    /// Whether this is the enclosing call again, on its way from a loader or wrapper to the driver.
    #[inline(always)]
    fn is_passed_on(&self) -> bool {
        self.outer.route.is_some_and(|outer| self.repeats(outer))
    }

    #[cold]
    fn repeats(&self, outer: &Route) -> bool {
        let (own, theirs) = (self.plan().function, outer.plan.function);
        // After a `longjmp` out of a callback, the enclosing call is gone and its frame is not above.
        if family(&own.name) != family(&theirs.name) || self.outer.frame <= self.arguments.frame() {
            return false;
        }
        // SAFETY: the frame is further up this thread's stack.
        let enclosing = unsafe { Arguments::new(self.outer.frame, outer.plan) };
        let is_input = |param: &Member| param.shape.pointer().is_none_or(|pointer| pointer.flow == Flow::In);
        let mut inputs = own.params.iter().zip(&theirs.params).filter(|(own, _)| is_input(own));
        inputs.all(|(own, theirs)| self.arguments.get(own) == enclosing.get(theirs))
    }

    #[inline(always)]
    fn begin(&mut self, thread: &mut Thread) {
        let plan = self.plan();
        if let Some(param) = plan.inout {
            self.before.set(capture::read_inout(&self.arguments, param));
        }
        if plan.is_captured {
            let slot = thread.lane.slot(self.outer.depth);
            if let Some(mut slot) = slot {
                let (len, prefix) = self.capture(thread.process.tracer, Stage::Entered).entry(slot.values());
                self.prefix = prefix;
                self.start = arch::ticks();
                slot.publish(plan.id, len, self.start);
            } else {
                self.start = arch::ticks();
            }
        }
        if plan.function.status == Status::LastParam
            && let Some(param) = plan.function.params.last()
        {
            self.lend(param, self.status.as_ptr() as u64);
        }
        // With both NULL the call is an error, which must stay one.
        if let Some((_, count)) = plan.filled.filter(|(array, _)| self.arguments.get(array) != 0) {
            self.lend(count, self.filled.as_ptr() as u64);
        }
    }

    #[inline(always)]
    fn lend(&self, param: &Member, place: u64) {
        if self.arguments.get(param) == 0 {
            self.arguments.set(param, place);
        }
    }

    #[inline(always)]
    fn capture(&self, tracer: &'static crate::tracer::Tracer, stage: Stage) -> Capture<'_> {
        Capture {
            tracer,
            plan: self.plan(),
            arguments: &self.arguments,
            stage,
            before: self.before.get(),
            lent: self.filled.as_ptr() as u64,
        }
    }

    #[inline(always)]
    fn forward(&self) -> u64 {
        match self.route.target {
            0 => self.refuse(self.plan().function.no_driver),
            // SAFETY: the frame holds the program's arguments, and the target is what it called.
            target => unsafe { arch::invoke(self.arguments.frame(), self.plan().stack_words, target) },
        }
    }

    /// Fails with `code`, in the function's own way.
    #[cold]
    fn refuse(&self, code: i32) -> u64 {
        let function = self.plan().function;
        if let (Status::LastParam, Some(param)) = (function.status, function.params.last()) {
            // SAFETY: the program gave this pointer for the driver to write through.
            unsafe { memory::write(self.arguments.get(param), code) };
        }
        if function.status == Status::Returned { code as u64 } else { 0 }
    }

    #[inline(always)]
    fn outcome(&self, result: u64) -> Outcome {
        let function = self.plan().function;
        let code = match (function.status, function.params.last()) {
            (Status::Returned, _) => result as i32,
            // SAFETY: the driver has written through the pointer, which is the program's or a lent one.
            (Status::LastParam, Some(param)) => unsafe { (self.arguments.get(param) as *const i32).read_unaligned() },
            (Status::NonNull, _) => (result == 0).into(),
            _ => 0,
        };
        Outcome { code, routine: code != 0 && function.routine.contains(&code) }
    }

    #[inline(always)]
    fn end(&self, thread: &mut Thread, now: Ticks, outcome: Outcome, result: &mut u64) {
        let plan = self.plan();
        let tracer = thread.process.tracer;
        let duration = if plan.is_captured { now.since(self.start) } else { Ticks(0) };
        let capture = self.capture(tracer, if outcome.code == 0 { Stage::Succeeded } else { Stage::Failed });
        thread.prepare(now);
        let values = thread.lane.call(self.outer.depth, plan.id, now, duration, outcome, |out, slot| {
            capture.exit(out, self.prefix, slot, *result);
        });
        if tracer.log.prints_calls_of(plan.id) || outcome.is_failure() {
            let entry = thread.lane.cursor.call(plan.id, duration, outcome, thread.lane.bytes(values));
            thread.printer.print(&entry, &[]);
        }
        if let Some(hook) = plan.hook {
            let _uncancellable = Uncancellable::begin();
            let duration_ns = thread.lane.cursor.anchor.duration_ns(duration);
            hook(&mut Finished { call: self, thread, code: outcome.code, duration_ns, result });
        }
    }
}
