//! What is wrong although no call has returned an error.

use super::ledger::{CauseId, Key};
use super::{stop, tally, wreck_of};
use crate::capture::Capture;
use crate::room::with_room;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_trace::event::Event;
use gputrace_trace::explain::{Explanation, Finding, Invocation, Kind};

impl Thread {
    /// Reports something that is wrong with a call, before the driver sees it.
    pub fn warn(&mut self, capture: &Capture, explanation: Explanation) {
        if capture.plan.faults.ignores(None) {
            return;
        }
        let stack = self.stack(capture, Depth::Whole);
        let call = Some(Invocation { function: capture.plan.id, values: Vec::new() });
        self.recent.warned = self.find(Finding { call, stack, explanation }, 0).map(|cause| (cause, stack));
    }

    /// Reports a finding, unless it is a repeat with the same `subject`.
    pub fn find(&mut self, finding: Finding, subject: u64) -> Option<CauseId> {
        let (process, kind, stack) = (self.process, finding.explanation.kind, finding.stack);
        let function = finding.call.as_ref().map(|call| process.tracer.plans[usize::from(call.function)].function);
        let key = Key {
            function: finding.call.as_ref().map(|call| call.function),
            origin: process.origin_of(stack),
            what: Err(kind),
            subject,
        };
        let (cause, is_new) = process.with_ledger(|ledger| {
            let new = || tally(kind, function.map(|function| &function.name), None, stack);
            let (cause, is_new) = ledger.count(key, kind == Kind::KernelFault, new)?;
            // A driver that is too old for one runtime still serves the rest of the program.
            let wreck =
                function.filter(|_| kind != Kind::WrongDriver).and_then(|function| wreck_of(kind, function.library));
            ledger.wrecks.extend(wreck.map(|wreck| (wreck, cause)));
            Some((cause, is_new))
        })?;
        if is_new {
            with_room(|| self.event(&Event::Finding(finding), &[]));
            if !matches!(kind, Kind::Hang | Kind::Leak) {
                stop::on_error(self);
            }
        }
        Some(cause)
    }
}
