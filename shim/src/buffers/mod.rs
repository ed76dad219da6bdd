//! Looks at a launch's buffers before and after it, for `--check nan`, `--hash` and `--capture`.

mod code;
mod read;
mod regions;
mod save;
mod wait;

use crate::capture::Capture;
use crate::guard::Uncancellable;
use crate::pending::Flight;
use crate::shared::Shared;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_trace::buffers::digest::Digest;
use gputrace_trace::buffers::finite::Spots;
use gputrace_trace::buffers::{BLOCK, Element, types};
use gputrace_trace::event::Event;
use gputrace_trace::explain::numbers::{NotFinite, not_finite};
use gputrace_trace::explain::{Finding, Invocation};
use gputrace_trace::kernel::Kernel;
use gputrace_trace::words::listed;
use read::Reader;
use regions::{Given, Region};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// One process's part.
#[derive(Default)]
pub struct Buffers {
    /// Whether an infinity has been reported, and a NaN.
    has_reported: [AtomicBool; 2],
    /// The streams that did not finish in time.
    stuck: Shared<Vec<u64>>,
    store: Shared<save::Store>,
}

/// What is kept of a buffer's content.
#[derive(Default)]
struct Look {
    digest: Digest,
    spots: Spots,
}

/// A launch that is in progress.
pub struct Inspection {
    number: u64,
    kernel: &'static Kernel,
    given: Given,
    /// For each region, the type to look for NaNs in.
    floats: Vec<Option<Element>>,
    is_all_checked: bool,
    before: Vec<Look>,
    saving: Option<save::Saving>,
    reader: Reader,
}

impl Inspection {
    fn name(&self) -> &'static str {
        self.kernel.signature().short_name()
    }

    fn look(&mut self, hashes: bool) -> Result<Vec<Look>, String> {
        let look = |(region, float): (&Region, &Option<Element>)| {
            let mut look = Look::default();
            if hashes || float.is_some() {
                self.reader.visit(region, &mut |piece| {
                    for blocks in piece.chunks(2 * BLOCK) {
                        crate::arch::prefetch_after(blocks);
                        hashes.then(|| look.digest.add(blocks));
                        float.inspect(|&element| look.spots.add(element, blocks));
                    }
                })?;
            }
            let ty = self.kernel.signature().params[region.argument].0.ty.as_ref();
            if !self.reader.is_cuda && ty.is_some_and(|ty| ty.ends_with("3*")) {
                look.spots.drop_padding();
            }
            Ok(look)
        };
        self.given.regions.iter().zip(&self.floats).map(look).collect()
    }
}

impl Thread {
    fn skip(&mut self, name: &str, why: &str) {
        self.notice(format!("the buffers of `{name}` are not looked at: {why}"));
    }

    /// Before a launch.
    #[cold]
    pub fn begin_inspection(&mut self, capture: &Capture, flight: &mut Flight) -> Option<Inspection> {
        let (_uncancellable, settings) = (Uncancellable::begin(), self.settings());
        capture.plan.watch.kernel?;
        let Some(kernel) = self.kernel_before_launch(capture) else {
            self.notice("the buffers of a launch are not looked at: its kernel came from no traced call".into());
            return None;
        };
        let number = self.pick(kernel);
        flight.is_picked = Some(number.is_some());
        let number = number?;
        if capture.plan.watch.launch.is_none() {
            self.notice("the buffers of kernels in a graph or a command buffer are not looked at".into());
            return None;
        }
        let checks = settings.checks.nan && !self.process.buffers.has_reported[1].load(Relaxed);
        let saves = self.has_room_to_capture();
        (checks || saves || settings.hash).then_some(())?;
        let result = self.look_before(capture, flight, kernel, number, [checks, saves]);
        result.map_err(|why| self.skip(kernel.signature().short_name(), &why)).ok()
    }

    fn look_before(
        &mut self,
        capture: &Capture,
        flight: &Flight,
        kernel: &'static Kernel,
        number: u64,
        [checks, saves]: [bool; 2],
    ) -> Result<Inspection, String> {
        let signature = kernel.signature();
        self.wait_for_work(capture, flight)?;
        let reader = Reader::new(capture, flight).ok_or("no queue can be made to read them")?;
        let given = regions::find(capture, kernel)?;
        let written = checks.then(|| types::written_by_pytorch(signature)).flatten();
        let element = |region: &Region| written.or(region.buffer.element);
        let floats =
            given.regions.iter().map(|region| element(region).filter(|element| checks && element.is_float())).collect();
        let untyped = given.regions.iter().filter(|region| checks && element(region).is_none());
        let (name, mut untyped) = (signature.short_name(), Vec::from_iter(untyped.map(|region| region.argument)));
        untyped.sort();
        untyped.dedup();
        if !untyped.is_empty() {
            let (which, s) = (listed(untyped.iter().map(usize::to_string)), if untyped.len() > 1 { "s" } else { "" });
            self.notice(format!("unchecked for NaN, as the type is not known: argument{s} {which} of `{name}`"));
        }
        given.cuts.iter().for_each(|cut| self.notice(format!("`{name}`: {cut}")));
        let is_all_checked = untyped.is_empty() && given.regions.iter().all(|region| region.buffer.address.is_none());
        let mut inspection =
            Inspection { number, kernel, given, floats, is_all_checked, before: Vec::new(), saving: None, reader };
        inspection.before =
            self.beside_captures(capture, || inspection.look(saves || crate::tracer::get().settings.hash))?;
        if saves {
            inspection.saving = self.save_before(capture, &mut inspection);
        }
        Ok(inspection)
    }

    /// After the launch has been logged with these `values`.
    #[cold]
    pub fn end_inspection(&mut self, capture: &Capture, flight: &Flight, mut inspection: Inspection, values: Vec<u8>) {
        let (_uncancellable, hashes) = (Uncancellable::begin(), self.settings().hash);
        if capture.code != 0 {
            return;
        }
        let saving = inspection.saving.take();
        let waited = self.wait_for_work(capture, flight);
        let after =
            match waited.and_then(|()| self.beside_captures(capture, || inspection.look(hashes || saving.is_some()))) {
                Ok(after) => after,
                Err(why) => return self.skip(inspection.name(), &why),
            };
        if let Some(saving) = saving {
            self.save_after(capture, &mut inspection, &saving, &after);
        }
        if hashes {
            let looks = inspection.given.regions.iter().zip(inspection.before.iter().zip(&after));
            let buffers =
                looks.map(|(Region { buffer, .. }, (before, after))| after.digest.since(&before.digest, buffer));
            let (launch, kernel) = (inspection.number, inspection.name().into());
            self.event(&Event::Hashes { launch, kernel, buffers: buffers.collect() }, &[]);
        }
        // An infinity may be meant, as in a mask, so the search goes on until the first NaN.
        let Some(facts) = [true, false].into_iter().find_map(|is_nan| added(&inspection, &after, is_nan)) else {
            return;
        };
        if !self.process.buffers.has_reported[usize::from(facts.is_nan)].swap(true, Relaxed) {
            let (call, subject) = (Some(Invocation { function: capture.plan.id, values }), facts.is_nan.into());
            let stack = self.stack(capture, Depth::Whole);
            self.find(Finding { call, stack, explanation: not_finite(facts) }, subject);
        }
    }
}

fn added(inspection: &Inspection, after: &[Look], is_nan: bool) -> Option<NotFinite> {
    let Inspection { given: Given { regions, .. }, before, floats, .. } = inspection;
    let (at, added) = (0..after.len()).find_map(|at| Some((at, after[at].spots.since(&before[at].spots, is_nan)?)))?;
    let (buffer, tainted) =
        (&regions[at].buffer, regions.iter().zip(before).filter(|(_, look)| !look.spots.is_finite()));
    Some(NotFinite {
        is_nan,
        launch: inspection.number,
        kernel: inspection.name().into(),
        argument: buffer.argument.clone(),
        added,
        elements: buffer.address.is_none().then_some(buffer.bytes / floats[at]?.size() as u64),
        tainted: inspection.is_all_checked.then(|| tainted.map(|(region, _)| region.buffer.argument.clone()).collect()),
    })
}
