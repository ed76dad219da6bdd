//! The page's timeline. Past a budget, neighbours that are short merge into blocks, so that ten
//! million calls take no more room than a hundred thousand.

use gputrace_api::Dictionary;
use gputrace_trace::event::Event;
use gputrace_trace::record::wire::Damaged;
use gputrace_trace::record::work::{Span, Task};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::Process;
use gputrace_trace::render::{stream_name, task_name};
use serde_json::{Value, json};
use std::collections::HashMap;

const MOST_SLICES: usize = 200_000;
/// In each process. Further ones share a track.
const MOST_TRACKS: usize = 48;
const MOST_NAMES: usize = 20_000;

#[derive(Clone, Copy)]
struct Slice {
    start_ns: u64,
    end_ns: u64,
    /// That of the longest in it, and that one's duration.
    name: (u64, usize),
    count: u64,
    busy_ns: u64,
    has_failed: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Row {
    Ranges(u32),
    Thread(u32),
    Device(String),
    Others,
}

#[derive(Default)]
pub struct Timeline {
    tracks: Vec<(usize, Row, Vec<Slice>)>,
    names: HashMap<String, usize>,
    /// For the process at hand: the track that was last used, and the name of each function's calls and each kernel.
    process: usize,
    last_track: usize,
    function_names: Vec<Option<usize>>,
    kernel_names: HashMap<u32, usize>,
    /// Slices merge while they span no more than this.
    resolution_ns: u64,
    count: usize,
    /// How many were left after the last merge.
    kept: usize,
}

impl Slice {
    #[inline]
    fn absorb(&mut self, other: &Slice, resolution_ns: u64) -> bool {
        let (start_ns, end_ns) = (self.start_ns.min(other.start_ns), self.end_ns.max(other.end_ns));
        let fits = end_ns - start_ns < resolution_ns;
        if fits {
            let (count, busy_ns) = (self.count + other.count, self.busy_ns.saturating_add(other.busy_ns));
            *self = Slice {
                start_ns,
                end_ns,
                name: self.name.max(other.name),
                count,
                busy_ns,
                has_failed: self.has_failed | other.has_failed,
            };
        }
        fits
    }
}

impl Timeline {
    fn name(&mut self, name: &str) -> usize {
        let (next, name) = (
            self.names.len(),
            if self.names.len() < MOST_NAMES || self.names.contains_key(name) { name } else { "(other)" },
        );
        *self.names.entry(name.into()).or_insert(next)
    }

    /// `at` is the place of the entry's process in the report. Those come in order. An unfinished call lasts `until_ns`.
    pub fn add(
        &mut self,
        (at, until_ns): (usize, u64),
        entry: &Entry,
        event: Option<&Event>,
        dictionary: &Dictionary,
        process: &Process,
    ) -> Result<(), Damaged> {
        if at != self.process || self.function_names.is_empty() {
            (self.process, self.function_names, self.kernel_names) =
                (at, vec![None; dictionary.functions.len()], HashMap::new());
        }
        match (&entry.body, event) {
            (Body::Call(call), _) => {
                let function = usize::from(call.function);
                let name = self
                    .function_names
                    .get(function)
                    .ok_or(Damaged)?
                    .unwrap_or_else(|| self.name(&dictionary.functions[function].name));
                self.function_names[function] = Some(name);
                let has_failed = call.end.is_none_or(|(outcome, _)| outcome.is_failure());
                self.push(
                    Row::Thread(entry.tid),
                    entry.time_ns,
                    entry.end_ns().max(call.end.map_or(until_ns, |_| 0)),
                    name,
                    has_failed,
                );
            }
            (Body::Span(bytes), _) => {
                let span = Span::read(entry.time_ns, bytes)?;
                let kernel = if let Task::Launch(kernel) = span.task { kernel } else { None };
                let known = kernel.and_then(|kernel| self.kernel_names.get(&kernel).copied());
                let name =
                    known.unwrap_or_else(|| self.name(&task_name(span.task, span.function, dictionary, process)));
                self.kernel_names.extend(kernel.map(|kernel| (kernel, name)));
                let row = Row::Device(format!(
                    "{}, {}",
                    String::from_utf8_lossy(span.device),
                    stream_name(span.stream, dictionary)
                ));
                self.push(row, span.start_ns, span.start_ns.saturating_add(span.duration_ns), name, false);
            }
            (_, Some(Event::RangeEnd { name, duration_ns })) => {
                let name = self.name(name);
                self.push(
                    Row::Ranges(entry.tid),
                    entry.time_ns.saturating_sub(*duration_ns),
                    entry.time_ns,
                    name,
                    false,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn track(&mut self, row: Row) -> usize {
        let first = self.tracks.partition_point(|track| track.0 < self.process);
        let find = |row: &Row| self.tracks[first..].iter().position(|track| track.1 == *row).map(|at| first + at);
        let kin = self.tracks[first..]
            .iter()
            .filter(|track| std::mem::discriminant(&track.1) == std::mem::discriminant(&row));
        let row = if kin.count() < MOST_TRACKS || find(&row).is_some() { row } else { Row::Others };
        find(&row).unwrap_or_else(|| {
            self.tracks.push((self.process, row, Vec::new()));
            self.tracks.len() - 1
        })
    }

    #[inline]
    fn push(&mut self, row: Row, start_ns: u64, end_ns: u64, name: usize, has_failed: bool) {
        if self.tracks.get(self.last_track).is_none_or(|track| (track.0, &track.1) != (self.process, &row)) {
            self.last_track = self.track(row);
        }
        let (slices, busy_ns) = (&mut self.tracks[self.last_track].2, end_ns - start_ns);
        let slice = Slice { start_ns, end_ns, name: (busy_ns, name), count: 1, busy_ns, has_failed };
        if !slices.last_mut().is_some_and(|last| last.absorb(&slice, self.resolution_ns)) {
            slices.push(slice);
            self.count += 1;
            if self.count > MOST_SLICES.max(self.kept + self.kept / 4) {
                self.coarsen();
            }
        }
    }

    fn coarsen(&mut self) {
        while self.count > MOST_SLICES * 3 / 4 && self.resolution_ns < u64::MAX {
            self.resolution_ns = self.resolution_ns.saturating_add(self.resolution_ns / 2).max(100);
            for (.., slices) in &mut self.tracks {
                slices.dedup_by(|next, last| last.absorb(next, self.resolution_ns));
                slices.shrink_to_fit();
            }
            self.count = self.tracks.iter().map(|track| track.2.len()).sum();
        }
        self.kept = self.count;
    }

    /// A slice is five numbers: its start after that of the one before, its duration, twice its name
    /// plus one if it has failed, its count, and how much of it was idle.
    pub fn finish(mut self) -> Value {
        self.tracks.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
        let tracks = self.tracks.into_iter().map(|(process, row, mut slices)| {
            slices.sort_by_key(|slice| (slice.start_ns, std::cmp::Reverse(slice.end_ns)));
            let mut last_ns = 0;
            let numbers = slices.iter().flat_map(|slice| {
                let (gap_ns, span_ns) =
                    (slice.start_ns - std::mem::replace(&mut last_ns, slice.start_ns), slice.end_ns - slice.start_ns);
                [
                    gap_ns,
                    span_ns,
                    slice.name.1 as u64 * 2 + u64::from(slice.has_failed),
                    slice.count,
                    span_ns.saturating_sub(slice.busy_ns),
                ]
            });
            let (kind, name) = match row {
                Row::Ranges(tid) => ("ranges", format!("ranges of thread {tid}")),
                Row::Thread(tid) => ("thread", format!("thread {tid}")),
                Row::Device(name) => ("device", name),
                Row::Others => ("thread", "others".into()),
            };
            json!({"process": process, "kind": kind, "name": name, "slices": numbers.collect::<Value>()})
        });
        let mut names = Vec::from_iter(self.names);
        names.sort_by_key(|name| name.1);
        let names = names.into_iter().map(|name| name.0);
        json!({"tracks": tracks.collect::<Value>(), "names": names.collect::<Value>(), "resolution_ns": self.resolution_ns})
    }
}
