//! Notices when a program mends a failure by trying again.

use super::ledger::CauseId;
use crate::capture::Capture;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::FunctionId;
use gputrace_trace::event::Event;
use gputrace_trace::explain::Kind;

const MOST_RETRIES: usize = 8;

/// A failure that a later call of the same function may mend.
pub struct Retry {
    function: FunctionId,
    kernel: Option<&'static str>,
    cause: CauseId,
    launches: u64,
    /// The program, if it is a build.
    object: Option<String>,
}

impl Capture {
    fn kernel_name(&self) -> Option<&'static str> {
        Some(self.kernel()?.1.signature().short_name())
    }
}

impl Thread {
    /// `build` is the program that the failed call was about.
    pub(super) fn await_retry(&mut self, capture: &Capture, cause: CauseId, kind: Kind, build: Option<String>) {
        let retries = &mut self.recent.retries;
        retries.retain(|retry| retry.cause != cause);
        if kind.may_be_retried() {
            retries.truncate(MOST_RETRIES);
            let (function, launches) = (capture.plan.id, self.launcher.launches);
            let object = build.filter(|_| kind != Kind::OutOfMemory && kind != Kind::LaunchLimit);
            retries.insert(0, Retry { function, kernel: capture.kernel_name(), cause, launches, object });
        }
    }

    /// After a call that has succeeded.
    #[inline]
    pub fn check_retries(&mut self, capture: &Capture) {
        self.recent.warned = None;
        if self.recent.retries.iter().any(|retry| retry.function == capture.plan.id) {
            self.settle_retries(capture);
        }
    }

    /// A retry is at the same line, or else of the same kernel or program, or an allocation that comes
    /// before any launch has gone on without the memory.
    #[cold]
    fn settle_retries(&mut self, capture: &Capture) {
        let (process, kernel, object, launches) =
            (self.process, capture.kernel_name(), capture.code_object(), self.launcher.launches);
        let origin = process.origin_of(self.stack(capture, Depth::Whole));
        let is_meant = |retry: &mut Retry| retry.function == capture.plan.id && retry.kernel == kernel;
        for retry in Vec::from_iter(self.recent.retries.extract_if(.., is_meant)) {
            let stack = process.failures.ledger.lock().causes[retry.cause].stack;
            let is_same = if retry.object.is_some() {
                retry.object == object
            } else {
                kernel.is_some() || retry.launches == launches
            };
            let is_retry = is_same || process.origin_of(stack) == origin;
            let recovered = process.with_ledger(|ledger| {
                let cause = &mut ledger.causes[retry.cause];
                cause.recovered = is_retry && cause.followers.is_empty();
                cause.recovered
            });
            if recovered {
                self.event(&Event::Retry { stack, recovered }, &[]);
            }
        }
    }
}

impl super::Recent {
    /// Whether a success would change nothing in it.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.warned.is_none() && self.retries.is_empty()
    }
}
