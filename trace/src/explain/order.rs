//! Failures that come from what happened before: a kernel's fault, a fork, a capture, a wait.

use super::{Explanation, Kind, Launched};
use crate::stack::StackId;
use crate::words::grouped;
use std::time::Duration;

/// How the launches that may have faulted are known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// They came after the last wait that succeeded, and so many earlier ones are not listed.
    SinceWait { earlier: u64 },
    /// `--check` has seen all before them finish.
    Checked,
}

/// `what` says what a kernel did, and `bearer` is the call that has heard of it.
pub fn fault(
    what: &str,
    bearer: Option<&str>,
    launches: Vec<Launched>,
    evidence: Evidence,
    can_check: &str,
) -> Explanation {
    let bearer = bearer
        .map(|bearer| format!(". {bearer} is not the cause, only the first call to hear of it"))
        .unwrap_or_default();
    let is_one = matches!(launches[..], [Launched { count: 1, .. }]);
    let (which, fix) = match evidence {
        _ if launches.is_empty() => (". No launch is pending, so it was likely an asynchronous copy".into(), None),
        Evidence::Checked if is_one => {
            (". It was in this launch:".into(), Some("check its indexes and sizes against its buffers".into()))
        }
        Evidence::Checked => (
            ". These were running side by side, and it was one of them:".into(),
            Some("--check sync runs them one at a time".into()),
        ),
        Evidence::SinceWait { earlier } => {
            let earlier = if earlier > 0 { format!(", after {} more", grouped(earlier)) } else { String::new() };
            let which = if is_one { "gives its" } else { "names the one, with its" };
            (
                format!(". Launched since the last good wait{earlier}:"),
                Some(format!("--check {can_check} {which} arguments and line")),
            )
        }
    };
    Explanation { launches, fix, ..Explanation::new(Kind::KernelFault, format!("{what}{bearer}{which}")) }
}

pub fn cancelled(event: &str, stack: Option<StackId>) -> Explanation {
    let message = format!("likely the work waited for {event}, a user event that the program has set to an error");
    Explanation::new(Kind::BadArgument, message).place(format!("{event} was set"), stack)
}

pub fn fork(api: &str, child: u32, parent: u32, stack: Option<StackId>) -> Explanation {
    let outcome = if api == "CUDA" { "cannot use it" } else { "is likely to hang or crash in it" };
    Explanation::new(Kind::Fork, format!("process {child} was forked from {parent}, which had initialised {api}, so it {outcome}"))
        .place(format!("process {parent} initialised {api}"), stack)
        .fix(format!("fork before the first use of {api}, or start workers anew: in Python, multiprocessing.set_start_method(\"spawn\")"))
}

/// A stream capture that has begun.
#[derive(Clone)]
pub struct Capture {
    pub stream: String,
    pub tid: u32,
    pub stack: Option<StackId>,
    /// The first call that failed during it, with its thread.
    pub breaker: Option<(String, u32, Option<StackId>)>,
}

const CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED: i32 = 900;
const CUDA_ERROR_STREAM_CAPTURE_INVALIDATED: i32 = 901;
const CUDA_ERROR_STREAM_CAPTURE_IMPLICIT: i32 = 906;

/// `meaning` is that of `code`, which `function` has returned on the thread `tid`.
pub fn capture(capture: &Capture, function: &str, tid: u32, code: i32, meaning: &str) -> Explanation {
    let stream = &capture.stream;
    let whose = if tid == capture.tid { String::new() } else { format!(" that thread {} began", capture.tid) };
    let say = |message| Explanation::new(Kind::Capture, message).place("the capture began", capture.stack);
    match (code, &capture.breaker) {
        (CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, _) => {
            let message = format!("{function} on thread {tid} is not allowed during the capture of {stream}{whose}, and has invalidated it");
            say(message).fix(match tid == capture.tid {
                true => "allocate, load and wait before the capture begins: a warm-up run often does that",
                false => "keep other threads idle during the capture, or begin it in the thread-local mode",
            })
        }
        (CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, _) => {
            say(format!("{function} on thread {tid} uses the legacy default stream, which would wait for the capture of {stream}{whose}"))
                .fix("pass the capturing stream, or create it as non-blocking")
        }
        (CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, Some((breaker, tid, stack))) => {
            say(format!("the capture of {stream} was invalidated, likely by {breaker} on thread {tid}")).place(format!("{breaker} failed"), *stack)
        }
        _ => say(format!("{meaning}, in the capture of {stream}{whose}")),
    }
}

/// `gates` are the user events that the work waits for and that are not set, each with where it was made.
pub fn hang(
    tid: u32,
    function: &str,
    time: Duration,
    launches: Vec<Launched>,
    gates: &[(String, Option<StackId>)],
) -> Explanation {
    let mut message = format!("thread {tid} has been in {function} for {time:.1?}");
    if !gates.is_empty() {
        let names = crate::words::listed(gates.iter().map(|gate| &gate.0));
        message += &format!(". It waits for {names}: a user event that was never set");
    }
    message += if launches.is_empty() { "" } else { ". Not known to have finished:" };
    let fix = match (gates, &launches[..]) {
        ([_, ..], _) => Some("call clSetUserEventStatus before this wait, or from another thread".into()),
        (_, [_, ..]) => Some(
            "unless it is just slow, a kernel likely loops for ever, or waits for another block, rank or stream".into(),
        ),
        _ => None,
    };
    let explanation = Explanation { launches, fix, ..Explanation::new(Kind::Hang, message) };
    gates.iter().fold(explanation, |explanation, (name, made)| explanation.place(format!("{name} was made"), *made))
}
