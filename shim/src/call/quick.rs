//! The short way for most calls: queries and kernel arguments, which are nothing but their record.
//! At the first sign of anything more, a call goes on by the long way.

use super::{Call, dispatch};
use crate::arch::{self, Frame};
use crate::capture::{self, Arguments, Capture, Launched, Leading, Outputs, Setter, Stage};
use crate::kernels::given_function;
use crate::pending::Flight;
use crate::route::Route;
use crate::sink::Mark;
use crate::thread::{self, Thread};
use crate::tracer::{Plan, Tracer};
use gputrace_api::{Shape, Status};
use gputrace_trace::options::{Settings, Topic};
use gputrace_trace::record::work::Work;
use gputrace_trace::record::{Outcome, Ticks};

/// The entry point for a function's calls.
pub fn entry_for(plan: &Plan, settings: &Settings) -> unsafe extern "C" fn() {
    let (records, sums, function) = (settings.record.is_some(), settings.topics().has(Topic::Summary), plan.function);
    let is_bare = !(plan.is_printed || plan.inout.is_some() || plan.events.is_some())
        && function.status == Status::Returned
        && !function.params.iter().any(|param| matches!(param.shape, Shape::Float { .. }));
    let is_plain =
        is_bare && (!plan.is_eventful || plan.gets_function) && !plan.watch.has_more && plan.stack_words == 0;
    let is_launch = plan.launch_mask.is_some() && plan.work.is_some();
    match (records, sums) {
        (true, false) if is_bare && is_launch && !plan.has_extras => arch::recording_launch_entry,
        (false, false) if is_bare && is_launch && !plan.has_extras => arch::watching_launch_entry,
        _ if !is_plain => arch::traced_entry,
        (true, false) if plan.template.is_some() => arch::recording_query_entry,
        (false, false) if plan.template.is_some() => arch::watching_query_entry,
        (true, false) if plan.setter == Some(Setter::PLAIN) => arch::recording_argument_entry,
        (false, false) if plan.setter == Some(Setter::PLAIN) => arch::watching_argument_entry,
        (true, true) => arch::recording_and_summing_entry,
        (true, false) => arch::recording_entry,
        _ if matches!(plan.steps.outputs, Outputs::Other) && !plan.gets_function => arch::traced_entry,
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
    leading: Leading,
    /// What `cuKernelGetFunction` should give.
    function: Option<u64>,
}

/// # Safety
/// `frame` must be the frame of a call that took `route`, whose entry is from [`entry_for`].
#[inline(never)]
pub unsafe extern "C-unwind" fn quick<const RECORDS: bool, const SUMS: bool>(
    route: &'static Route,
    frame: *mut Frame,
) -> u64 {
    let (local, plan) = (thread::local(), route.plan);
    // SAFETY: the caller's promise.
    let capture = Capture::new(route, unsafe { Arguments::new(frame, plan) });
    let Some(begun) = local.with_ready_thread(
        RECORDS,
        #[inline(always)]
        |thread| begin::<RECORDS, SUMS>(thread, &capture),
    ) else {
        // SAFETY: as above.
        return unsafe { dispatch(route, frame) };
    };
    let is_lent = (RECORDS || SUMS) && capture.lend_count();
    let entered = local.enclosing.enter_first(route, frame);
    // SAFETY: all the arguments are in the frame's registers, and the target is what the program called.
    let result = unsafe { arch::invoke_with_registers(frame, route.target) };
    drop(entered);
    let has_ended = result as i32 == 0
        && (RECORDS || capture.gave_known_handles(begun.tracer))
        && (begun.function.is_none() || begun.function == given_function(&capture))
        && if RECORDS || SUMS {
            let now = arch::ticks();
            local
                .with_ready_thread(
                    RECORDS,
                    #[inline(always)]
                    |thread| end::<RECORDS, SUMS>(thread, &capture, &begun, now),
                )
                .is_some()
        } else {
            begun.mark.clear();
            true
        };
    if !has_ended {
        let Begun { mark, start, leading, .. } = begun;
        let (leading, filled) = (RECORDS.then_some(leading), is_lent.then(|| capture.filled.get()));
        return finish_slowly(route, frame, Left { mark, start, leading, filled, launch: None }, result);
    }
    plan.setter.as_ref().map(|setter| capture::keep_argument(begun.tracer, &capture, setter));
    result
}

#[inline(always)]
fn begin<const RECORDS: bool, const SUMS: bool>(thread: &mut Thread, capture: &Capture) -> Option<Begun> {
    let (plan, tracer) = (capture.plan, thread.tracer);
    (thread.are_objects_fine(capture) && (RECORDS || !capture.asks_for_handle(tracer))).then_some(())?;
    let function = if plan.gets_function { Some(thread.expected_function(capture)?) } else { None };
    let mut slot = thread.lane.slot(0)?;
    let (len, leading) = if RECORDS { capture.entry(tracer, slot.values()) } else { Default::default() };
    let start = if RECORDS || SUMS { arch::ticks() } else { Ticks(1) };
    Some(Begun { tracer, mark: slot.publish(plan.id, len, start), start, leading, function })
}

#[inline(always)]
fn end<const RECORDS: bool, const SUMS: bool>(
    thread: &mut Thread,
    capture: &Capture,
    begun: &Begun,
    now: Ticks,
) -> Option<()> {
    let (id, duration) = (capture.plan.id, now.since(begun.start));
    thread.is_prepared(now).then_some(())?;
    if SUMS {
        thread.profile?.add_quickly(id, thread.lane.cursor.anchor.duration_ns(duration))?;
    }
    if RECORDS {
        thread.lane.call(
            0,
            id,
            now,
            duration,
            (Outcome::default(), None),
            #[inline(always)]
            |out, slot| {
                capture.exit(begun.tracer, out, Stage::Succeeded, slot.map(|slot| (slot, begun.leading)), 0);
            },
        );
    } else {
        begun.mark.clear();
    }
    Some(())
}

/// What the long way needs of a call that began on the short one.
pub(super) struct Left {
    pub mark: Mark,
    pub start: Ticks,
    pub leading: Option<Leading>,
    /// The count that the driver has written, if the call was lent a place for it.
    pub filled: Option<u64>,
    pub launch: Option<(Flight, Option<Launched>)>,
}

#[cold]
#[inline(never)]
pub(super) fn finish_slowly(route: &'static Route, frame: *mut Frame, left: Left, result: u64) -> u64 {
    // SAFETY: it is still the call's frame.
    let mut call = unsafe { Call::new(route, frame, 0) };
    (call.start, call.mark, call.leading) = (left.start, Some(left.mark), left.leading);
    if let Some((flight, launched)) = left.launch {
        (call.flight, call.work, call.capture.launched) = (Some(flight), Some(Work::default()), launched);
    }
    if let Some(((_, count), filled)) = route.plan.filled.zip(left.filled) {
        call.capture.filled.set(filled);
        call.capture.arguments.set(count, call.capture.filled.as_ptr() as u64);
    }
    call.finish(route, crate::tracer::get(), result)
}
