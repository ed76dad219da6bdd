//! Adds up the entries of one process, by the numbers that its records use.

use super::histogram::Histogram;
use crate::event::{Build, Event};
use crate::kernel::KernelId;
use crate::record::wire::Damaged;
use crate::record::work::{Block, Route, Span, Task, Work};
use crate::record::{Body, Call, Entry};
use crate::recording::BlobId;
use crate::stack::StackId;
use gputrace_api::FunctionId;
use rustc_hash::FxHashMap;

/// Names such as `step 123` would otherwise grow with the calls.
const MOST_RANGES: usize = 1000;
const OTHER_RANGES: &str = "(other ranges)";
/// A wait that comes so soon after a copy shows that the program had nothing to do meanwhile.
const AT_ONCE_NS: u64 = 100_000;

#[derive(Clone, Default)]
pub struct Calls {
    pub times: Histogram,
    pub errors: u64,
    pub routine: u64,
}

#[derive(Default)]
pub struct Launches {
    pub count: u64,
    pub device: Histogram,
}

#[derive(Default)]
pub struct Copies {
    pub count: u64,
    pub bytes: u64,
    pub timed_bytes: u64,
    pub device: Histogram,
}

#[derive(Default)]
pub struct Waits {
    pub times: Histogram,
    /// The count and the time of those that the thread followed with a wait at once.
    pub harmless: (u64, u64),
}

pub struct Builds {
    pub first: Build,
    pub failures: u64,
    pub times: Histogram,
}

/// The function, the sources, the options and the place.
pub type BuildKey<Place> = (String, Vec<BlobId>, String, Place);
pub type WaitKey = (FunctionId, Block, Option<StackId>);

#[derive(Default)]
pub struct Profile {
    /// By function.
    pub(super) calls: Vec<Calls>,
    /// A kernel that is not known goes by the function that launched it.
    pub(super) launches: FxHashMap<Result<KernelId, FunctionId>, Launches>,
    pub(super) copies: [Copies; Route::ALL.len()],
    pub(super) waits: FxHashMap<WaitKey, Waits>,
    pub(super) builds: FxHashMap<BuildKey<Option<StackId>>, Builds>,
    pub(super) ranges: FxHashMap<String, Histogram>,
    /// By thread, if its last work was a copy that should not have blocked: that one's start and duration.
    stalls: FxHashMap<u32, (WaitKey, u64, u64)>,
}

pub(super) fn range<'a>(ranges: &'a mut FxHashMap<String, Histogram>, name: &str) -> &'a mut Histogram {
    let has_room = ranges.len() < MOST_RANGES || ranges.contains_key(name);
    ranges.entry(if has_room { name } else { OTHER_RANGES }.into()).or_default()
}

impl Profile {
    /// Gives the event that the entry holds, if any.
    #[inline]
    pub fn add(&mut self, entry: &Entry) -> Result<Option<Event>, Damaged> {
        match &entry.body {
            Body::Call(call) => self.add_call(entry, call),
            Body::Span(bytes) => self.add_span(&Span::read(entry.time_ns, bytes)?),
            Body::Change(_) => {}
            Body::Event(json) => return Ok(Some(Event::read(json).inspect(|event| self.add_event(event))?)),
        }
        Ok(None)
    }

    #[inline]
    pub fn add_duration(&mut self, function: FunctionId, duration_ns: u64) {
        if usize::from(function) >= self.calls.len() {
            self.calls.resize(usize::from(function) + 1, Calls::default());
        }
        self.calls[usize::from(function)].times.add(duration_ns);
    }

    /// One that has not returned is not counted.
    #[inline]
    pub fn add_call(&mut self, entry: &Entry, call: &Call) {
        let Some((outcome, duration_ns)) = call.end else { return };
        self.add_duration(call.function, duration_ns);
        if outcome.code != 0 {
            let calls = &mut self.calls[usize::from(call.function)];
            *if outcome.routine { &mut calls.routine } else { &mut calls.errors } += 1;
        }
        if let Some(work) = &call.work {
            self.add_work(entry, call.function, work, duration_ns);
        }
    }

    fn add_work(&mut self, entry: &Entry, function: FunctionId, work: &Work, duration_ns: u64) {
        match work.task {
            Task::Nothing => {}
            Task::Launch(kernel) => self.launches.entry(kernel.ok_or(function)).or_default().count += 1,
            Task::Copy(route, bytes) => {
                let copies = &mut self.copies[route as usize];
                (copies.count, copies.bytes) = (copies.count + 1, copies.bytes.saturating_add(bytes));
            }
        }
        if !self.stalls.is_empty()
            && let Some((key, start_ns, stall_ns)) = self.stalls.remove(&entry.tid)
            && work.block == Block::Waits
            && entry.time_ns.saturating_sub(start_ns).saturating_sub(stall_ns) < AT_ONCE_NS
        {
            let harmless = &mut self.waits.entry(key).or_default().harmless;
            *harmless = (harmless.0 + 1, harmless.1.saturating_add(stall_ns));
        }
        let key = (function, work.block, work.site);
        if work.block != Block::No {
            self.waits.entry(key).or_default().times.add(duration_ns);
        }
        if matches!(work.block, Block::Pageable | Block::Stalled) {
            self.stalls.insert(entry.tid, (key, entry.time_ns, duration_ns));
        }
    }

    pub fn add_span(&mut self, span: &Span) {
        match span.task {
            Task::Nothing => {}
            Task::Launch(kernel) => {
                self.launches.entry(kernel.ok_or(span.function)).or_default().device.add(span.duration_ns)
            }
            Task::Copy(route, bytes) => {
                let copies = &mut self.copies[route as usize];
                copies.timed_bytes = copies.timed_bytes.saturating_add(bytes);
                copies.device.add(span.duration_ns);
            }
        }
    }

    pub fn add_event(&mut self, event: &Event) {
        match event {
            Event::Build(build) => {
                let key = (build.function.clone(), build.sources.clone(), build.options.clone(), build.stack);
                let new = || Builds { first: build.clone(), failures: 0, times: Histogram::default() };
                let builds = self.builds.entry(key).or_insert_with(new);
                builds.failures += u64::from(!build.succeeded);
                builds.times.add(build.duration_ns);
            }
            Event::RangeEnd { name, duration_ns } => range(&mut self.ranges, name).add(*duration_ns),
            _ => {}
        }
    }
}
