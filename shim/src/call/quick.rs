//! The short way for calls that are nothing but their record: queries and kernel arguments, which are most calls.
//! At the first sign of anything more, a call goes on by the long way.

use super::{Call, dispatch};
use crate::arch::{self, Frame};
use crate::capture::{self, Arguments, Capture, Outputs};
use crate::route::Route;
use crate::sink::Mark;
use crate::thread::{self, Thread};
use crate::tracer::{Plan, Tracer};
use gputrace_api::{Shape, Status};
use gputrace_trace::options::{Settings, Topic};
use gputrace_trace::record::{Outcome, Ticks};

/// The entry point for a function's calls.
pub fn entry_for(plan: &Plan, settings: &Settings) -> unsafe extern "C" fn() {
    let (records, sums, function) = (settings.record.is_some(), settings.topics().has(Topic::Summary), plan.function);
    let is_plain =
        !(plan.is_eventful || plan.is_printed || plan.watch.has_more || plan.inout.is_some() || plan.events.is_some());
    let is_in_registers =
        plan.stack_words == 0 && !function.params.iter().any(|param| matches!(param.shape, Shape::Float { .. }));
    match (records, sums) {
        _ if !is_plain || !is_in_registers || function.status != Status::Returned => arch::traced_entry,
        (true, true) => arch::recording_and_summing_entry,
        (true, false) => arch::recording_entry,
        _ if matches!(plan.steps.outputs, Outputs::Other) => arch::traced_entry,
        (false, true) => arch::summing_entry,
        (false, false) => arch::watching_entry,
    }
}

/// What a call has from its start.
#[derive(Clone, Copy)]
struct Begun {
    tracer: &'static Tracer,
    mark: Mark,
    start: Ticks,
    leading: usize,
}

/// # Safety
/// `frame` must be the frame of a call that took `route`, whose entry is from [`entry_for`].
pub unsafe extern "C-unwind" fn quick<const RECORDS: bool, const SUMS: bool>(
    route: &'static Route,
    frame: *mut Frame,
) -> u64 {
    let (local, plan) = (thread::local(), route.plan);
    // SAFETY: the caller's promise.
    let capture = Capture::new(route, unsafe { Arguments::new(frame, plan) });
    let Some(begun) = local.with_ready_thread::<RECORDS, _>(|thread| begin::<RECORDS, SUMS>(thread, &capture)) else {
        // SAFETY: as above.
        return unsafe { dispatch(route, frame) };
    };
    let is_lent = RECORDS && capture.lend_count();
    let entered = local.enclosing.enter(route, frame, 0);
    // SAFETY: all the arguments are in the frame's registers, and the target is what the program called.
    let result = unsafe { arch::invoke_with_registers(frame, route.target) };
    drop(entered);
    if result as i32 != 0 || (!RECORDS && !capture.gave_known_handles(begun.tracer)) {
        return finish_slowly(route, frame, begun, RECORDS, is_lent.then(|| capture.filled.get()), result);
    }
    if RECORDS || SUMS {
        let now = arch::ticks();
        if local.with_ready_thread::<RECORDS, _>(|thread| end::<RECORDS, SUMS>(thread, &capture, begun, now)).is_none()
        {
            return finish_slowly(route, frame, begun, RECORDS, is_lent.then(|| capture.filled.get()), result);
        }
    } else {
        begun.mark.clear();
    }
    plan.setter.as_ref().map(|setter| capture::keep_argument(begun.tracer, &capture, setter));
    result
}

#[inline(always)]
fn begin<const RECORDS: bool, const SUMS: bool>(thread: &mut Thread, capture: &Capture) -> Option<Begun> {
    let (plan, tracer) = (capture.plan, thread.tracer);
    (thread.are_objects_fine(capture) && (RECORDS || !capture.asks_for_handle(tracer))).then_some(())?;
    let mut slot = thread.lane.slot(0)?;
    let (len, leading) = if RECORDS { capture.entry(tracer, slot.values()) } else { (0, 0) };
    let start = if RECORDS || SUMS { arch::ticks() } else { Ticks(1) };
    Some(Begun { tracer, mark: slot.publish(plan.id, len, start), start, leading })
}

#[inline(always)]
fn end<const RECORDS: bool, const SUMS: bool>(
    thread: &mut Thread,
    capture: &Capture,
    begun: Begun,
    now: Ticks,
) -> Option<()> {
    let (id, duration) = (capture.plan.id, now.since(begun.start));
    thread.is_prepared(now).then_some(())?;
    if SUMS {
        thread.profile?.add_quickly(id, thread.lane.cursor.anchor.duration_ns(duration))?;
    }
    if RECORDS {
        thread.lane.call(0, id, now, duration, (Outcome::default(), None), |out, slot| {
            capture.exit(begun.tracer, out, capture::Stage::Succeeded, slot.map(|slot| (slot, begun.leading)), 0);
        });
    } else {
        begun.mark.clear();
    }
    Some(())
}

/// `filled` is the count that the driver has written, if the call was lent a place for it.
#[cold]
#[inline(never)]
fn finish_slowly(
    route: &'static Route,
    frame: *mut Frame,
    begun: Begun,
    has_values: bool,
    filled: Option<u64>,
    result: u64,
) -> u64 {
    // SAFETY: it is still the call's frame.
    let mut call = unsafe { Call::new(route, frame, 0) };
    (call.start, call.mark, call.leading) = (begun.start, Some(begun.mark), has_values.then_some(begun.leading));
    if let Some(((_, count), filled)) = route.plan.filled.zip(filled) {
        call.capture.filled.set(filled);
        call.capture.arguments.set(count, call.capture.filled.as_ptr() as u64);
    }
    call.finish(route, begun.tracer, result)
}
