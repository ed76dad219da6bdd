//! The shortest way, for queries that have a template. They are nine in ten of PyTorch's calls, and meet caches that the
//! program has filled, so what counts is that the code is a few lines long and takes no jump.

use super::quick::{Left, finish_slowly, quick};
use crate::arch::{self, Frame};
use crate::capture::{Arguments, Capture};
use crate::route::Route;
use crate::thread;
use gputrace_trace::record::Ticks;
use std::hint::cold_path;

/// # Safety
/// As [`quick`].
pub unsafe extern "C-unwind" fn tiny<const RECORDS: bool>(route: &'static Route, frame: *mut Frame) -> u64 {
    let (local, plan) = (thread::local(), route.plan);
    // SAFETY: the caller's promise.
    let capture = Capture::new(route, unsafe { Arguments::in_registers(frame) });
    let begun = local.with_ready_thread(
        false,
        #[inline(always)]
        |thread| {
            let template = plan.template.as_ref()?;
            let (words, mut slot) = (template.admit(&capture)?, thread.lane.slot(0)?);
            let (len, start) =
                if RECORDS { (template.entry(words, slot.values()), arch::ticks()) } else { (0, Ticks(1)) };
            Some((template, slot.publish(template.id, len, start), start, thread.tracer))
        },
    );
    let Some((template, mark, start, tracer)) = begun else {
        cold_path();
        // SAFETY: as above.
        return unsafe { quick::<RECORDS, false>(route, frame) };
    };
    let entered = local.enclosing.enter_first(route, frame);
    // SAFETY: all the arguments are in the frame's registers, and the target is what the program called.
    let result = unsafe { arch::invoke_with_registers(frame, route.target) };
    drop(entered);
    let has_ended = result as i32 == 0
        && if RECORDS {
            let now = arch::ticks();
            local
                .with_ready_thread(
                    false,
                    #[inline(always)]
                    |thread| {
                        thread.is_prepared(now).then_some(())?;
                        let handle = template.given_handle(&capture, local, thread.tracer)?;
                        thread.lane.blank_call(&template.blank, (start, now), template.numbers(&capture, handle)?)
                    },
                )
                .is_some()
        } else {
            template.given_handle(&capture, local, tracer).is_some() || template.given(&capture) == Some(0)
        };
    if !has_ended {
        cold_path();
        return finish_slowly(route, frame, Left { mark, start, leading: None, filled: None, launch: None }, result);
    }
    mark.clear();
    result
}
