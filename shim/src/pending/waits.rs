//! The launches that `--kernel` and `--launches` pick, and the waits for them of `--check sync`.

use super::Flight;
use crate::capture::Capture;
use crate::causes;
use crate::driver::{Driver, function};
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::explain::order::{self, Evidence};
use gputrace_trace::explain::{Finding, Invocation, Launched};
use gputrace_trace::kernel::KernelId;
use gputrace_trace::table;
use std::sync::atomic::Ordering::Relaxed;

impl Thread {
    /// Counts a launch that `--kernel` picks, and gives its number if `--launches` picks it too.
    pub fn pick(&self, kernel: &gputrace_trace::kernel::Kernel) -> Option<u64> {
        let (settings, descriptions) = (self.settings(), &self.tracer.descriptions);
        let mut kernels = kernel.description.holds.iter().map(|held| &descriptions[held.0 as usize]).chain([kernel]);
        let is_named = |kernel: &gputrace_trace::kernel::Kernel| {
            let names = [kernel.signature().short_name(), &kernel.signature().name, &kernel.description.symbol];
            settings.kernels.iter().any(|glob| names.iter().any(|name| glob.matches(name)))
        };
        (settings.kernels.is_empty() || kernels.any(is_named)).then_some(())?;
        let number = self.process.pending.picked.fetch_add(1, Relaxed) + 1;
        settings.launches.as_ref().is_none_or(|range| range.contains(&number)).then_some(number)
    }

    /// At exit, so that a mistyped name does not pass for a clean check.
    pub fn report_unpicked(&mut self) {
        let (settings, picked) = (self.settings(), self.process.pending.picked.load(Relaxed));
        let first = settings.launches.as_ref().map_or(u64::from(!settings.kernels.is_empty()), |range| *range.start());
        if (settings.checks.sync || settings.reads_buffers())
            && picked < first
            && self.process.owners().next().is_some()
        {
            self.notice(format!("--kernel and --launches have picked no launch; {picked} had a matching kernel"));
        }
    }

    /// Why a wait for a launch's stream would harm the program.
    pub fn obstacle(&mut self, capture: &Capture, flight: &Flight) -> Option<&'static str> {
        let pending = &self.process.pending;
        if capture.plan.function.library == Library::Cuda && pending.captures.any_open() {
            return Some("while a stream is being captured");
        }
        if capture.kernel().is_some_and(|(_, kernel)| kernel.signature().short_name().starts_with("nccl")) {
            return Some("for NCCL's kernels, which wait for other GPUs");
        }
        let Some(at) = flight.track else { return Some("on a stream that is not valid") };
        (!pending.gates.of_tracks(1 << at).is_empty()).then_some("behind a user event that is not set")
    }

    /// Gives the status of the wait, if there is one. The launch is still in progress, so that a crash shows it.
    pub fn wait_for_launch(&mut self, capture: &Capture, flight: &Flight) -> Option<i32> {
        (capture.code == 0 && self.settings().checks.sync).then_some(())?;
        let kernel = capture.kernel()?.1;
        flight.is_picked.unwrap_or_else(|| self.pick(kernel).is_some()).then_some(())?;
        let (process, driver, at) = (self.process, Driver(capture.target), usize::from(flight.track?));
        let (track, library) = (process.track(at), capture.plan.function.library);
        let (is_cuda, count) = (library == Library::Cuda, track.launched.load(Relaxed));
        if let Some(obstacle) = self.obstacle(capture, flight) {
            self.notice(format!("--check sync does not wait {obstacle}"));
            return None;
        }
        let wait = function!(self.remembered(driver), if is_cuda { "cuStreamSynchronize" } else { "clFinish" }, (stream: u64))?;
        let code = self.beside_captures(capture, || wait(flight.stream));
        if code == 0 {
            track.finish(count);
        }
        Some(code)
    }

    pub(super) fn report_fault(
        &mut self,
        capture: &Capture,
        at: usize,
        code: i32,
        call: Invocation,
        kernel: Option<KernelId>,
    ) {
        let (process, library) = (self.process, capture.plan.function.library);
        let (stack, meaning) = (self.stack(capture, Depth::Whole), causes::meaning(capture, code));
        let what = format!("the wait after a launch gave {}: {meaning}", capture.plan.status_name(code));
        let (launches, evidence) = match process.suspects(library) {
            (launches, _) if launches.iter().map(|launched| launched.count).sum::<u64>() <= 1 => {
                let stream = process.track(at).stream(table::dictionary());
                (vec![Launched { call, kernel, stream, count: 1, stack }], Evidence::Checked)
            }
            suspects => suspects,
        };
        let explanation =
            order::fault(&what, None, launches, evidence, if library == Library::Cuda { "fault" } else { "sync" });
        let call = Some(Invocation { function: capture.plan.id, values: Vec::new() });
        // The launch has its own stack in the list, if it is the one.
        self.find(Finding { call, stack: stack.filter(|_| evidence != Evidence::Checked), explanation }, 0);
    }
}
