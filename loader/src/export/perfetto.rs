//! A recording as a Perfetto trace. The viewer sorts by time, so each lane is written as it is read.

use super::Reader;
use super::protobuf::*;
use crate::batches::{self, Feed, Scratch};
use crate::output::Output;
use crate::reading;
use anyhow::{Result, ensure};
use gputrace_api::{Dictionary, FunctionId};
use gputrace_trace::event::Event;
use gputrace_trace::objects::Change;
use gputrace_trace::options::Settings;
use gputrace_trace::record::wire::Damaged;
use gputrace_trace::record::work::{Span, Stream, Task};
use gputrace_trace::record::{Body, Call, Entry};
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::render::{Log, Memo, stream_name, task_name};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::hash::BuildHasher;
use std::path::Path;

/// The names of annotations, by their ids from 1. The first marks the file as gputrace's.
const ANNOTATIONS: [&str; 4] = ["written by gputrace", "call", "bytes", "text"];
const CALL: u64 = 2;
const BYTES: u64 = 3;
const TEXT: u64 = 4;
/// No kernel gives a larger id, so a process that has another's on another host is moved up by this.
const PID_LIMIT: i32 = 1 << 22;
/// Of one stream or one thread's ranges, for slices that overlap.
const MOST_ROWS: usize = 1024;
/// More between two calls of a thread is not the clock's doing, but a damaged record's.
const MOST_OVERLAP_NS: u64 = 1_000_000;

/// The file as a whole.
struct Trace<'a, 'f> {
    feed: &'f mut Feed<Slice<'a>>,
    /// Of tracks and names.
    last_id: u64,
}

/// Where a call goes, which depends on those before it. The rest is left to the workers.
struct Slice<'a> {
    process: &'a Process,
    name_iid: u64,
    track: u64,
    start_ns: u64,
    flow: Option<u64>,
}

/// One process's part.
struct Writer<'a, 'f, 't> {
    trace: &'t mut Trace<'a, 'f>,
    process: &'a Process,
    dictionary: &'a Dictionary,
    log: &'a Log<'a>,
    track: u64,
    shift: i32,
    names: FxHashMap<(Task, FunctionId), u64>,
    /// Each with its track, and the start and end of its last call.
    threads: FxHashMap<u32, (u64, u64, u64)>,
    /// Each row's track, with the end of its last task or with its open range.
    streams: FxHashMap<(Stream, u64), Vec<(u64, u64)>>,
    ranges: FxHashMap<u32, Vec<(u64, Option<String>)>>,
    counters: FxHashMap<Vec<u8>, u64>,
}

pub fn export(recording: &Recording, settings: &Settings, path: &Path, reader: &mut Reader) -> Result<()> {
    let mut output = Output::create(path, ANNOTATIONS[0])?;
    ensure!(!output.is_terminal(), "a Perfetto trace is binary; give -o a file");
    let logs = reading::logs(recording, settings, false);
    let ((), damaged) = batches::write(
        (&mut output, "the trace"),
        |slice: Slice, entry, scratch, bytes| slice.encode(entry, &logs[slice.process.dictionary], scratch, bytes),
        |feed| add_processes(recording, &logs, Trace { feed, last_id: 0 }, reader),
    )?;
    reader.damaged += damaged;
    output.finish()
}

fn add_processes<'a>(
    recording: &'a Recording,
    logs: &'a [Log],
    mut trace: Trace<'a, '_>,
    reader: &mut Reader,
) -> Result<()> {
    let names = (1..).zip(ANNOTATIONS).map(|(iid, name)| InternedName { iid, name: name.into() });
    let interned_data = Some(Box::new(InternedData { debug_annotation_names: names.collect(), event_names: None }));
    trace.put(&mut TracePacket { interned_data, sequence_flags: INCREMENTAL_STATE_CLEARED, ..TracePacket::default() });
    let mut pids = FxHashSet::default();
    for process in &recording.processes {
        let (info, dictionary) = (&process.manifest.process, recording.dictionary_of(process));
        let shift = (0..i32::MAX - PID_LIMIT)
            .step_by(PID_LIMIT as usize)
            .find(|shift| pids.insert(shift.wrapping_add(info.pid as i32)))
            .unwrap_or(0);
        let rank = info.rank.map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        let process_name = format!("{rank}{} on {}", gputrace_trace::stack::file_name(&info.program), info.host);
        let descriptor = Some(ProcessDescriptor { pid: shift.wrapping_add(info.pid as i32), process_name });
        let track = trace.track(TrackDescriptor { process: descriptor, ..TrackDescriptor::default() });
        let (log, (names, threads, streams, ranges, counters)) = (&logs[process.dictionary], Default::default());
        let mut writer = Writer {
            trace: &mut trace,
            process,
            dictionary,
            log,
            track,
            shift,
            names,
            threads,
            streams,
            ranges,
            counters,
        };
        reader.for_each(process, |entry| writer.add(entry))?;
    }
    Ok(())
}

impl Slice<'_> {
    #[inline]
    fn encode(&self, entry: &Entry, log: &Log, scratch: &mut Scratch, bytes: &mut Vec<u8>) -> Result<(), Damaged> {
        let Body::Call(call) = &entry.body else { unreachable!("only calls are pushed") };
        scratch.text.clear();
        log.bare_call(entry, call, self.process, &mut scratch.memo, &mut scratch.text)?;
        let string_value = std::mem::take(&mut scratch.text);
        let debug_annotations = Some(DebugAnnotation { name_iid: CALL, uint_value: None, string_value });
        let begin =
            TrackEvent { name_iid: self.name_iid, flow_ids: self.flow, debug_annotations, ..TrackEvent::default() };
        scratch.text = begin.append(self.start_ns, SLICE_BEGIN, self.track, bytes).unwrap_or_default();
        if call.end.is_some() {
            TrackEvent::default().append(entry.end_ns().max(self.start_ns), SLICE_END, self.track, bytes);
        }
        Ok(())
    }
}

impl Trace<'_, '_> {
    fn put(&mut self, packet: &mut TracePacket) {
        packet.append(self.feed.ready());
    }

    fn track(&mut self, descriptor: TrackDescriptor) -> u64 {
        self.last_id += 1;
        let track_descriptor = Some(Box::new(TrackDescriptor { uuid: self.last_id, ..descriptor }));
        self.put(&mut TracePacket { track_descriptor, ..TracePacket::default() });
        self.last_id
    }

    fn event(&mut self, time_ns: u64, kind: u32, track: u64, event: TrackEvent) {
        event.append(time_ns, kind, track, self.feed.ready());
    }
}

impl Writer<'_, '_, '_> {
    fn add(&mut self, entry: &Entry) -> Result<()> {
        match entry.body {
            Body::Call(call) if self.log.prints_calls_of(call.function) => return self.call(entry, &call),
            Body::Call(call) => _ = self.dictionary.function(call.function).ok_or(Damaged)?,
            Body::Span(bytes) => self.span(&Span::read(entry.time_ns, bytes)?),
            Body::Change(bytes) => self.change(entry, &Change::read(bytes)?),
            Body::Event(json) => self.event(entry, Event::read(json)?)?,
        }
        self.trace.feed.send_if_full()
    }

    fn name(&mut self, task: Task, function: FunctionId) -> u64 {
        let task = if let Task::Copy(route, _) = task { Task::Copy(route, 0) } else { task };
        *self.names.entry((task, function)).or_insert_with(|| {
            self.trace.last_id += 1;
            let name = InternedName {
                iid: self.trace.last_id,
                name: task_name(task, function, self.dictionary, self.process).into(),
            };
            let interned_data = Some(Box::new(InternedData { event_names: Some(name), ..InternedData::default() }));
            self.trace.put(&mut TracePacket {
                interned_data,
                sequence_flags: NEEDS_INCREMENTAL_STATE,
                ..TracePacket::default()
            });
            self.trace.last_id
        })
    }

    fn thread(&mut self, entry: &Entry) -> &mut (u64, u64, u64) {
        self.threads.entry(entry.tid).or_insert_with(|| {
            let [pid, tid] = [entry.pid, entry.tid].map(|id| self.shift.wrapping_add(id as i32));
            (
                self.trace.track(TrackDescriptor {
                    thread: Some(ThreadDescriptor { pid, tid: tid.into() }),
                    ..TrackDescriptor::default()
                }),
                0,
                0,
            )
        })
    }

    /// What ties a call to its task on the device.
    fn flow(&self, tid: u32, called_ns: u64) -> Option<u64> {
        Some(FxBuildHasher.hash_one((self.track, tid, called_ns)))
    }

    fn call(&mut self, entry: &Entry, call: &Call) -> Result<()> {
        let name_iid = self.name(Task::Nothing, call.function);
        let (track, last_start_ns, last_end_ns) = self.thread(entry);
        // The clock's corrections can put a call a moment before the end of the last, which would nest them.
        let overlap_ns = if entry.time_ns > *last_start_ns { last_end_ns.saturating_sub(entry.time_ns) } else { 0 };
        let start_ns = entry.time_ns + if overlap_ns <= MOST_OVERLAP_NS { overlap_ns } else { 0 };
        (*last_start_ns, *last_end_ns) = (start_ns, entry.end_ns().max(start_ns));
        let (track, has_task) = (*track, call.work.is_some_and(|work| work.task != Task::Nothing));
        let flow = self.flow(entry.tid, entry.time_ns).filter(|_| has_task);
        self.trace.feed.push(Slice { process: self.process, name_iid, track, start_ns, flow }, entry)
    }

    fn span(&mut self, span: &Span) {
        let (name_iid, end_ns) = (self.name(span.task, span.function), span.start_ns.saturating_add(span.duration_ns));
        let terminating_flow_ids = self.flow(span.tid, span.called_ns);
        let rows = self.streams.entry((span.stream, FxBuildHasher.hash_one(span.device))).or_default();
        let at = rows.iter().position(|row| row.1 <= span.start_ns).unwrap_or(rows.len().min(MOST_ROWS));
        if at == rows.len() {
            let name =
                format!("{}, {}", String::from_utf8_lossy(span.device), stream_name(span.stream, self.dictionary));
            rows.push((
                self.trace.track(TrackDescriptor { name, parent_uuid: self.track, ..TrackDescriptor::default() }),
                0,
            ));
        }
        rows[at].1 = end_ns;
        let bytes = if let Task::Copy(_, bytes) = span.task { Some(bytes) } else { None };
        let debug_annotations =
            bytes.map(|_| DebugAnnotation { name_iid: BYTES, uint_value: bytes, string_value: Vec::new() });
        let begin = TrackEvent { name_iid, terminating_flow_ids, debug_annotations, ..TrackEvent::default() };
        self.trace.event(span.start_ns, SLICE_BEGIN, rows[at].0, begin);
        self.trace.event(end_ns, SLICE_END, rows[at].0, TrackEvent::default());
    }

    fn change(&mut self, entry: &Entry, change: &Change) {
        let track = *self.counters.entry(change.device.into()).or_insert_with(|| {
            let (name, counter) = (
                format!("memory on {}", String::from_utf8_lossy(change.device)),
                Some(CounterDescriptor { unit: UNIT_SIZE_BYTES }),
            );
            self.trace.track(TrackDescriptor { name, counter, parent_uuid: self.track, ..TrackDescriptor::default() })
        });
        self.trace.event(
            entry.time_ns,
            COUNTER,
            track,
            TrackEvent { counter_value: Some(change.live as i64), ..TrackEvent::default() },
        );
    }

    /// Each open range has a row, as those of Python's tasks need not nest.
    fn event(&mut self, entry: &Entry, event: Event) -> Result<(), Damaged> {
        let name = match event {
            Event::RangeBegin { name } => {
                let rows = self.ranges.entry(entry.tid).or_default();
                let at = rows.iter().position(|row| row.1.is_none()).unwrap_or(rows.len().min(MOST_ROWS));
                if at == rows.len() {
                    let name = format!("ranges of thread {}", entry.tid);
                    rows.push((
                        self.trace.track(TrackDescriptor {
                            name,
                            parent_uuid: self.track,
                            ..TrackDescriptor::default()
                        }),
                        None,
                    ));
                }
                rows[at].1 = Some(name.clone());
                self.trace.event(
                    entry.time_ns,
                    SLICE_BEGIN,
                    rows[at].0,
                    TrackEvent { name: Some(name), ..TrackEvent::default() },
                );
                return Ok(());
            }
            Event::RangeEnd { name, .. } => {
                if let Some(row) =
                    self.ranges.entry(entry.tid).or_default().iter_mut().rfind(|row| row.1.as_ref() == Some(&name))
                {
                    row.1 = None;
                    self.trace.event(entry.time_ns, SLICE_END, row.0, TrackEvent::default());
                }
                return Ok(());
            }
            Event::Error(failure) => format!("error: {}", failure.explanation.message),
            Event::Finding(finding) => format!("error: {}", finding.explanation.message),
            Event::Message { text, .. } => text,
            _ => return Ok(()),
        };
        let (track, mut string_value) = (self.thread(entry).0, Vec::new());
        self.log.render(entry, self.process, &mut Memo::default(), &mut string_value)?;
        let debug_annotations = Some(DebugAnnotation { name_iid: TEXT, uint_value: None, string_value });
        self.trace.event(
            entry.time_ns,
            INSTANT,
            track,
            TrackEvent { name: Some(name), debug_annotations, ..TrackEvent::default() },
        );
        Ok(())
    }
}
