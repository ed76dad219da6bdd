//! Merges profiles by the names behind their numbers, which differ from process to process.

use super::histogram::Histogram;
use super::profile::{self, BuildKey, Calls, Copies, Launches, Profile};
use super::{BuildRow, CallRow, CopyRow, KernelRow, RangeRow, Summary, WaitRow, slow};
use crate::record::work::{Block, Route, Task};
use crate::render::{Store, task_name};
use crate::stack::{Frame, Stack, StackId};
use gputrace_api::{Dictionary, FunctionId};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// A line, which the optimiser may have made several calls of.
type Position = Option<(Option<String>, Option<u64>)>;

#[derive(Default)]
struct Kernel {
    own: Launches,
    in_graphs: u64,
    is_graph: bool,
}

#[derive(Default)]
pub struct Totals {
    calls: BTreeMap<String, Calls>,
    kernels: BTreeMap<String, Kernel>,
    copies: [Copies; Route::ALL.len()],
    waits: BTreeMap<(String, u8, Position), (WaitRow, Histogram)>,
    /// Each with the last process that had any.
    builds: BTreeMap<BuildKey<Position>, (BuildRow, Histogram, Option<usize>)>,
    ranges: FxHashMap<String, Histogram>,
}

fn sorted<T, K: Ord>(rows: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by_key(|row| Reverse(key(row)));
    rows
}

impl Totals {
    /// `process` is any number of the profile's process. The profiles of one must come together.
    pub fn add(&mut self, profile: &Profile, process: usize, dictionary: &Dictionary, store: &dyn Store) {
        let name_of = |function: FunctionId| task_name(Task::Nothing, function, dictionary, store).into_owned();
        let site_of = |stack: Option<StackId>| -> (Option<Frame>, Position) {
            let site = Stack::new(store, stack).site(1).first().copied();
            (site.cloned(), site.map(Frame::position).map(|(file, line)| (file.map(String::from), line)))
        };
        for (function, own) in (0..=FunctionId::MAX).zip(&profile.calls).filter(|(_, own)| own.times.times().count > 0)
        {
            let calls = self.calls.entry(name_of(function)).or_default();
            calls.times.merge(&own.times);
            (calls.errors, calls.routine) = (calls.errors + own.errors, calls.routine + own.routine);
        }
        for (&key, own) in &profile.launches {
            let name = |kernel| task_name(Task::Launch(kernel), key.err().unwrap_or(0), dictionary, store).into_owned();
            let description = key.ok().and_then(|id| store.kernel(id)).map(|kernel| &kernel.description);
            let kernel = self.kernels.entry(name(key.ok())).or_default();
            kernel.own.count += own.count;
            kernel.own.device.merge(&own.device);
            kernel.is_graph = description.is_some_and(|description| description.symbol.is_empty());
            for &(held, count) in description.into_iter().flat_map(|description| &description.holds) {
                let in_graphs = &mut self.kernels.entry(name(Some(held))).or_default().in_graphs;
                *in_graphs = in_graphs.saturating_add(own.count.saturating_mul(count.into()));
            }
        }
        for (copies, own) in self.copies.iter_mut().zip(&profile.copies) {
            (copies.count, copies.bytes) = (copies.count + own.count, copies.bytes.saturating_add(own.bytes));
            copies.timed_bytes = copies.timed_bytes.saturating_add(own.timed_bytes);
            copies.device.merge(&own.device);
        }
        for (&(function, block, stack), own) in &profile.waits {
            let (function, (site, position)) = (name_of(function), site_of(stack));
            let (row, times) = self.waits.entry((function.clone(), block as u8, position)).or_insert_with(|| {
                (
                    WaitRow { function, site, is_async: block != Block::Waits, block, ..WaitRow::default() },
                    Histogram::default(),
                )
            });
            row.harmless = (row.harmless.0 + own.harmless.0, row.harmless.1.saturating_add(own.harmless.1));
            times.merge(&own.times);
        }
        let by_age = |builds: &&profile::Builds| Reverse((builds.first.object.len(), builds.first.object.clone()));
        for profile::Builds { first, failures, times: own } in sorted(profile.builds.values(), by_age) {
            let (site, position) = site_of(first.stack);
            let key = (first.function.clone(), first.sources.clone(), first.options.clone(), position);
            let (row, times, last) = self.builds.entry(key).or_insert_with_key(|key| {
                let (function, sources, options, _) = key.clone();
                let (object, logs) = (first.object.clone(), first.logs.clone());
                (
                    BuildRow { function, sources, options, object, logs, site, ..BuildRow::default() },
                    Histogram::default(),
                    None,
                )
            });
            row.failures += failures;
            row.processes += u64::from(last.replace(process) != Some(process));
            times.merge(own);
        }
        profile.ranges.iter().for_each(|(name, own)| profile::range(&mut self.ranges, name).merge(own));
    }

    /// Each table has the most time first.
    pub fn summary(self) -> Summary {
        let timed = |device: &Histogram| Some(device.times()).filter(|times| times.count > 0);
        let calls = self.calls.into_iter().map(|(function, Calls { times, errors, routine })| CallRow {
            function,
            errors,
            routine,
            times: times.times(),
        });
        let kernels = self.kernels.into_iter().map(|(name, Kernel { own, in_graphs, is_graph })| KernelRow {
            name,
            is_graph,
            launches: own.count,
            in_graphs,
            device: timed(&own.device),
        });
        let copies = Route::ALL.into_iter().zip(self.copies).filter(|(_, own)| own.count > 0).map(|(route, own)| {
            let device = timed(&own.device);
            let rate = device.filter(|times| times.total_ns > 0 && own.timed_bytes > 0 && route != Route::Map);
            let bytes_per_second = rate.map(|times| (own.timed_bytes as f64 * 1e9 / times.total_ns as f64) as u64);
            CopyRow { route, count: own.count, bytes: own.bytes, bytes_per_second, device }
        });
        let waits = self.waits.into_values().map(|(row, times)| WaitRow { times: times.times(), ..row });
        let builds = self.builds.into_values().map(|(row, times, _)| BuildRow { times: times.times(), ..row });
        let ranges =
            BTreeMap::from_iter(self.ranges).into_iter().map(|(name, own)| RangeRow { name, times: own.times() });
        let mut summary = Summary {
            slow: Vec::new(),
            calls: sorted(calls, |row| row.times.total_ns),
            kernels: sorted(kernels, |row| {
                (row.device.map(|times| times.total_ns), row.launches.saturating_add(row.in_graphs))
            }),
            copies: sorted(copies, |row| (row.device.map(|times| times.total_ns), row.bytes)),
            waits: sorted(waits, |row| row.times.total_ns),
            builds: sorted(builds, |row| row.times.total_ns),
            ranges: sorted(ranges, |row| row.times.total_ns),
        };
        summary.slow = sorted(slow::findings(&summary), |finding| finding.total_ns);
        summary
    }
}
