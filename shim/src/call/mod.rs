//! One traced call, from entry to return. This is the long way, which any call can take.

mod argument;
mod eventful;
mod launch;
mod quick;
mod sites;
mod tiny;

pub use argument::argument;
pub use launch::launch;
pub use quick::{entry_for, quick};
pub use sites::Sites;
pub use tiny::tiny;

use crate::arch::{self, Frame};
use crate::capture::{self, Arguments, Capture, Leading, Stage, memory};
use crate::hooks::Detour;
use crate::objects::Begun;
use crate::pending::Flight;
use crate::room::with_room;
use crate::route::Route;
use crate::sink::Mark;
use crate::thread::{self, Thread};
use crate::tracer::{Plan, Tracer};
use gputrace_api::{Flow, Member, Status, family};
use gputrace_trace::record::work::Work;
use gputrace_trace::record::{Body, Outcome, Ticks};
use std::cell::Cell;
use std::ops::Range;

/// The traced call that a thread is in. Calls nest: callbacks and drivers make calls too.
pub struct Enclosing {
    pub route: Cell<Option<&'static Route>>,
    frame: Cell<*mut Frame>,
    depth: Cell<usize>,
}

impl Enclosing {
    pub const fn none() -> Enclosing {
        Enclosing { route: Cell::new(None), frame: Cell::new(std::ptr::null_mut()), depth: Cell::new(0) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.depth.get() == 0
    }

    #[inline(always)]
    fn enter(&self, route: &'static Route, frame: *mut Frame, depth: usize) -> Entered<'_> {
        self.depth.set(depth + 1);
        Entered { enclosing: self, route: self.route.replace(Some(route)), frame: self.frame.replace(frame), depth }
    }

    /// If it `is_empty`.
    #[inline(always)]
    fn enter_first(&self, route: &'static Route, frame: *mut Frame) -> Entered<'_> {
        self.depth.set(1);
        self.route.set(Some(route));
        self.frame.set(frame);
        Entered { enclosing: self, route: None, frame: std::ptr::null_mut(), depth: 0 }
    }
}

/// Restores the enclosing call, also when a callback throws.
struct Entered<'a> {
    enclosing: &'a Enclosing,
    route: Option<&'static Route>,
    frame: *mut Frame,
    depth: usize,
}

impl Drop for Entered<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.enclosing.route.set(self.route);
        self.enclosing.frame.set(self.frame);
        self.enclosing.depth.set(self.depth);
    }
}

pub struct Call {
    pub capture: Capture,
    pub stage: Stage,
    depth: usize,
    start: Ticks,
    /// If it has a slot.
    leading: Option<Leading>,
    /// Where the driver writes a status that the program did not ask for.
    status: Cell<i32>,
    detour: Option<Box<Detour>>,
    begun: Begun,
    flight: Option<Flight>,
    work: Option<Work>,
    /// Shows in the lane that the call is in progress.
    mark: Option<Mark>,
}

/// # Safety
/// `frame` must be the frame of a call that took `route`.
pub unsafe extern "C-unwind" fn dispatch(route: &'static Route, frame: *mut Frame) -> u64 {
    let local = thread::local();
    let depth = local.enclosing.depth.get();
    // SAFETY: the caller's promise.
    let mut call = unsafe { Call::new(route, frame, depth) };
    if depth > 0 && call.is_passed_on(&local.enclosing) {
        return call.forward(route.target);
    }
    let Some(tracer) = local.with_thread(|thread| call.begin(thread)) else {
        call.abandon();
        return call.forward(route.target);
    };
    let entered = local.enclosing.enter(route, frame, depth);
    let result = if call.detour.is_none() { call.forward(route.target) } else { call.take_detour() };
    drop(entered);
    call.finish(route, tracer, result)
}

impl Call {
    /// # Safety
    /// As [`dispatch`].
    #[inline(always)]
    unsafe fn new(route: &'static Route, frame: *mut Frame, depth: usize) -> Call {
        // SAFETY: the caller's promise.
        let capture = Capture::new(route, unsafe { Arguments::new(frame, route.plan) });
        let (start, leading, status, detour, begun, flight, work, mark) = Default::default();
        Call { capture, stage: Stage::Entered, depth, start, leading, status, detour, begun, flight, work, mark }
    }

    /// Once the driver has returned `result`. Gives what the program gets.
    #[inline(always)]
    fn finish(&mut self, route: &Route, tracer: &Tracer, mut result: u64) -> u64 {
        let (local, plan) = (thread::local(), self.plan());
        let outcome = self.outcome(route, result);
        if plan.is_eventful || outcome.is_failure() || self.begun.strangers != 0 {
            local
                .with_thread(|thread| with_room(|| self.conclude(thread, outcome, &mut result)))
                .unwrap_or_else(|| self.abandon());
        } else if plan.is_captured {
            let now = arch::ticks();
            local
                .with_thread(|thread| self.end(thread, now, outcome, None, result))
                .map_or_else(|| self.abandon(), drop);
        } else if let Some(mark) = self.mark {
            mark.clear();
        }
        if let Some(setter) = plan.setter.as_ref().filter(|_| outcome.code == 0) {
            capture::keep_argument(tracer, &self.capture, setter);
        }
        result
    }

    #[inline(always)]
    pub fn plan(&self) -> &'static Plan {
        self.capture.plan
    }

    /// It is gputrace's own, or tracing is off.
    #[cold]
    fn abandon(&self) {
        self.mark.inspect(|mark| mark.clear());
        crate::process::count_untraced_call();
    }

    /// Whether this is the enclosing call again, on its way from a loader or wrapper to the driver.
    #[cold]
    fn is_passed_on(&self, enclosing: &Enclosing) -> bool {
        let (Some(outer), frame) = (enclosing.route.get(), enclosing.frame.get()) else { return false };
        let (own, theirs) = (self.plan().function, outer.plan.function);
        // After a `longjmp` out of a callback, the enclosing call is gone and its frame is not above.
        if family(&own.name) != family(&theirs.name) || frame <= self.capture.arguments.frame() {
            return false;
        }
        // SAFETY: the frame is further up this thread's stack.
        let enclosing = unsafe { Arguments::new(frame, outer.plan) };
        let is_input = |param: &Member| param.shape.pointer().is_none_or(|pointer| pointer.flow == Flow::In);
        let mut inputs = own.params.iter().zip(&theirs.params).filter(|(own, _)| is_input(own));
        inputs.all(|(own, theirs)| self.capture.arguments.get(own) == enclosing.get(theirs))
    }

    #[inline(always)]
    fn begin(&mut self, thread: &mut Thread) -> &'static Tracer {
        let plan = self.plan();
        if let Some(param) = plan.inout {
            self.capture.before = capture::read_before(&self.capture.arguments, param);
        }
        if let Some([count, list, event]) = plan.events {
            let arguments = &self.capture.arguments;
            if arguments.get(event).wrapping_sub(arguments.get(list)) < 8 * arguments.get(count) {
                self.capture.before = capture::read_before(arguments, event);
            }
        }
        thread.check_objects(&self.capture, &mut self.begun);
        if plan.shows_arguments {
            if let Some(mut slot) = thread.lane.slot(self.depth) {
                let (len, leading) = self.capture.entry(thread.tracer, slot.values());
                (self.leading, self.start) = (Some(leading), arch::ticks());
                self.mark = Some(slot.publish(plan.id, len, self.start));
            } else {
                self.start = arch::ticks();
            }
        } else {
            self.start = if plan.is_captured { arch::ticks() } else { Ticks(1) };
            self.mark = thread.lane.slot(self.depth).map(|slot| slot.publish(plan.id, 0, self.start));
        }
        if let Some(param) = plan.status_param {
            self.lend(param, self.status.as_ptr() as u64);
        }
        self.capture.lend_count();
        self.capture.launched = self.capture.find_launched(thread.tracer);
        if plan.is_prepared {
            with_room(|| self.prepare(thread));
        }
        thread.tracer
    }

    #[cold]
    fn take_detour(&self) -> u64 {
        let (detour, arguments) = (self.detour.as_deref().expect("the caller has checked"), &self.capture.arguments);
        if let Some(code) = detour.answer {
            return self.refuse(code);
        }
        let originals: Vec<_> =
            detour.rewrites.iter().map(|&(param, _)| (param, arguments.word(param.offset))).collect();
        detour.rewrites.iter().for_each(|&(param, value)| arguments.set(param, value));
        let result = self.forward(detour.target.unwrap_or(self.capture.target));
        originals.into_iter().for_each(|(param, value)| arguments.set(param, value));
        result
    }

    #[inline(always)]
    fn lend(&self, param: &Member, place: u64) {
        if self.capture.arguments.get(param) == 0 {
            self.capture.arguments.set(param, place);
        }
    }

    #[inline(always)]
    fn forward(&self, target: usize) -> u64 {
        match target {
            0 => self.refuse(self.plan().function.no_driver),
            // SAFETY: the frame holds the program's arguments, and the target is what it called.
            target => unsafe { arch::invoke(self.capture.arguments.frame(), self.plan().stack_words, target) },
        }
    }

    /// Ends with `code`, in the function's own way.
    #[cold]
    fn refuse(&self, code: i32) -> u64 {
        let function = self.plan().function;
        if let Some(param) = self.plan().status_param {
            // SAFETY: the program gave this pointer for the driver to write through.
            unsafe { memory::write(self.capture.arguments.get(param), code) };
        }
        if function.status == Status::Returned { code as u64 } else { 0 }
    }

    #[inline(always)]
    fn outcome(&mut self, route: &Route, result: u64) -> Outcome {
        let function = self.plan().function;
        let code = match self.plan().status_param {
            // SAFETY: the driver has written through the pointer, which is the program's or a lent one.
            Some(param) => unsafe { (self.capture.arguments.get(param) as *const i32).read_unaligned() },
            None if function.status == Status::Returned => result as i32,
            None => (function.status == Status::NonNull && result == 0).into(),
        };
        (self.stage, self.capture.code) = (if code == 0 { Stage::Succeeded } else { Stage::Failed }, code);
        if code == 0 { Outcome::default() } else { self.failure(route) }
    }

    #[cold]
    fn failure(&self, route: &Route) -> Outcome {
        let injected = self.detour.as_ref().is_some_and(|detour| detour.is_injected);
        let routine = !injected && self.capture.is_routine(route.is_looked_up());
        Outcome { code: self.capture.code, routine, injected, stack: None }
    }

    /// Writes the call's record, and gives the place of its values.
    #[inline(always)]
    fn end(
        &mut self,
        thread: &mut Thread,
        now: Ticks,
        outcome: Outcome,
        work: Option<Work>,
        result: u64,
    ) -> Range<usize> {
        let (plan, tracer, stage) = (self.plan(), thread.tracer, self.stage);
        let duration = if plan.is_captured { now.since(self.start) } else { Ticks(0) };
        thread.prepare(now);
        let values = thread.lane.call(self.depth, plan.id, now, duration, (outcome, work.as_ref()), |out, slot| {
            self.capture.exit(tracer, out, stage, slot.zip(self.leading), result);
        });
        if plan.is_printed || thread.profile.is_some() {
            let entry = thread.lane.cursor.call(plan.id, duration, outcome, work, thread.lane.bytes(values.clone()));
            if let (Some(profile), Body::Call(call)) = (thread.profile, &entry.body) {
                profile.add(|profile| profile.add_call(&entry, call));
            }
            if plan.is_printed && !thread.printer.is_paused(false) {
                thread.printer.print(&entry, &[], false);
            }
        }
        values
    }
}
