//! The short way for CUDA's launches: of a kernel that has been described, on a stream that has a track.

use super::dispatch;
use super::quick::{Left, finish_slowly};
use crate::arch::{self, Frame, Words};
use crate::capture::{Arguments, Capture, Leading, Stage};
use crate::pending::Flight;
use crate::route::Route;
use crate::sink::Mark;
use crate::thread::{self, Thread};
use gputrace_trace::record::wire::Writer;
use gputrace_trace::record::work::{Task, Work};
use gputrace_trace::record::{Outcome, Ticks};
use std::hint::cold_path;

/// What a launch has from its start.
#[derive(Clone, Copy)]
struct Begun {
    site: usize,
    mark: Mark,
    start: Ticks,
    leading: Leading,
    flight: Flight,
}

/// # Safety
/// As [`super::quick`].
pub unsafe extern "C-unwind" fn launch<const RECORDS: bool>(route: &'static Route, frame: *mut Frame) -> u64 {
    let local = thread::local();
    let Some(begun) = local.with_ready_thread(
        true,
        #[inline(always)]
        // SAFETY: the caller's promise.
        |thread| unsafe { begin::<RECORDS>(thread, route, frame) },
    ) else {
        cold_path();
        // SAFETY: as above.
        return unsafe { dispatch(route, frame) };
    };
    let entered = local.enclosing.enter_first(route, frame);
    // SAFETY: the frame holds the program's arguments, and the target is what it called.
    let result = unsafe { Words::of(frame, route.plan.stack_words).invoke(route.target) };
    drop(entered);
    let now = if RECORDS { arch::ticks() } else { begun.start };
    let has_ended = result as i32 == 0
        && local
            .with_ready_thread(
                RECORDS,
                #[inline(always)]
                // SAFETY: as above.
                |thread| unsafe { end::<RECORDS>(thread, route, frame, &begun, now) },
            )
            .is_some();
    if !has_ended {
        cold_path();
        let Begun { site, mark, start, leading, flight } = begun;
        let launched = local.with_thread(|thread| Some(thread.sites.get(site)?.launched)).flatten();
        let left =
            Left { mark, start, leading: RECORDS.then_some(leading), filled: None, launch: Some((flight, launched)) };
        return finish_slowly(route, frame, left, result);
    }
    result
}

/// # Safety
/// As [`launch`].
#[inline(always)]
unsafe fn begin<const RECORDS: bool>(thread: &mut Thread, route: &'static Route, frame: *mut Frame) -> Option<Begun> {
    (thread.recent.is_settled() && thread.is_on_one_gpu() && !thread.process.pending.captures.any_open())
        .then_some(())?;
    // SAFETY: the caller's promise.
    let at = unsafe { thread.find_site(route, frame) }?;
    thread.is_launch_fine(&thread.sites.get(at)?.launched).then_some(())?;
    thread.count_work(true);
    let (site, mut slot) = (thread.sites.get(at)?, thread.lane.slot(0)?);
    let (len, leading, start) = if RECORDS {
        *slot.values().first_chunk_mut()? = site.entry;
        (site.entry_len, site.leading, arch::ticks())
    } else {
        (0, Leading::default(), Ticks(1))
    };
    Some(Begun { site: at, mark: slot.publish(route.plan.id, len, start), start, leading, flight: site.way.flight() })
}

/// # Safety
/// As [`launch`], and it must have succeeded.
#[inline(always)]
unsafe fn end<const RECORDS: bool>(
    thread: &mut Thread,
    route: &'static Route,
    frame: *mut Frame,
    begun: &Begun,
    now: Ticks,
) -> Option<()> {
    (!RECORDS || thread.is_prepared(now)).then_some(())?;
    let (site, plan) = (thread.sites.get(begun.site)?, route.plan);
    let kernel = Some(site.launched.id);
    thread.launcher.add(site.way.track, plan.id, kernel);
    if !RECORDS {
        begun.mark.clear();
        return Some(());
    }
    let work = Work { task: Task::Launch(kernel), ..Work::default() };
    thread.lane.call(
        0,
        plan.id,
        now,
        now.since(begun.start),
        (Outcome::default(), Some(&work)),
        #[inline(always)]
        |out, _| {
            if plan.steps.ahead.is_some() && plan.steps.rest.is_empty() {
                out.lend(|room| site.launched.write(room));
                site.leading.copy(&site.entry, out);
            } else {
                // SAFETY: the caller's promise.
                let capture = Capture::new(route, unsafe { Arguments::new(frame, plan) });
                out.lend(|room| write_any(&Capture { launched: Some(site.launched), ..capture }, room));
            }
        },
    );
    Some(())
}

#[inline(never)]
fn write_any(capture: &Capture, room: &mut [u8]) -> usize {
    let mut out = Writer::new(room, 0);
    capture.exit(crate::tracer::get(), &mut out, Stage::Succeeded, None, 0);
    out.position()
}
