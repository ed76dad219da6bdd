//! The shortest way for `clSetKernelArg` of a number or a handle, which is most of an OpenCL program's calls.

use super::quick::{Left, finish_slowly, quick};
use crate::arch::{self, Frame};
use crate::capture::{self, Arguments, Capture, Setter};
use crate::route::Route;
use crate::thread;
use gputrace_trace::record::{Outcome, Ticks};
use std::hint::cold_path;

/// # Safety
/// As [`quick`], for a function whose setter is [`Setter::PLAIN`].
pub unsafe extern "C-unwind" fn argument<const RECORDS: bool>(route: &'static Route, frame: *mut Frame) -> u64 {
    let (local, id) = (thread::local(), route.plan.id);
    // SAFETY: the caller's promise.
    let capture = Capture::new(route, unsafe { Arguments::in_registers(frame) });
    let begun = local.with_ready_thread(
        false,
        #[inline(always)]
        |thread| {
            let kernel = capture.kernel_given_word(thread.tracer)?;
            thread.is_argument_fine(&capture, &Setter::PLAIN).then_some(())?;
            let mut slot = thread.lane.slot(0)?;
            let ((len, leading), start) = match RECORDS {
                true => (capture.word_entry(kernel, slot.values())?, arch::ticks()),
                false => (Default::default(), Ticks(1)),
            };
            Some((slot.publish(id, len, start), start, leading, thread.tracer))
        },
    );
    let Some((mark, start, leading, tracer)) = begun else {
        cold_path();
        // SAFETY: as above.
        return unsafe { quick::<RECORDS, false>(route, frame) };
    };
    let entered = local.enclosing.enter_first(route, frame);
    // SAFETY: all the arguments are in the frame's registers, and the target is what the program called.
    let result = unsafe { arch::invoke_with_registers(frame, route.target) };
    drop(entered);
    let now = if RECORDS { arch::ticks() } else { start };
    let has_ended = result as i32 == 0
        && (!RECORDS
            || local
                .with_ready_thread(
                    false,
                    #[inline(always)]
                    |thread| {
                        (thread.is_prepared(now) && thread.lane.is_in_call()).then_some(())?;
                        let how = (Outcome::default(), None);
                        thread.lane.call(
                            0,
                            id,
                            now,
                            now.since(start),
                            how,
                            #[inline(always)]
                            |out, slot| {
                                leading.copy(slot.unwrap_or_default(), out);
                                capture.write_word(tracer, out);
                            },
                        );
                        Some(())
                    },
                )
                .is_some());
    if !has_ended {
        cold_path();
        let left = Left { mark, start, leading: RECORDS.then_some(leading), filled: None, launch: None };
        return finish_slowly(route, frame, left, result);
    }
    mark.clear();
    capture::keep_argument(tracer, &capture, &Setter::PLAIN);
    result
}
