//! A recording as the steps that two runs of one program should share: no queries, no polling, no
//! times and no addresses.

use super::settle::Names;
use crate::reading::{self, Runs};
use anyhow::Result;
use gputrace_trace::buffers::digest::Output;
use gputrace_trace::event::Event;
use gputrace_trace::options::{Format, Settings};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::render::{Log, Memo, Store};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

/// Besides the queries. How often these are called depends on timing, or on which thread came first or ran a callback.
const NOISE: [&str; 7] = [
    "cuEventQuery",
    "cuStreamQuery",
    "cuGetProcAddress",
    "cuCtxSetCurrent",
    "clFlush",
    "clRetainEvent",
    "clReleaseEvent",
];
const MOST_SETTLED: usize = 4096;

pub enum What {
    /// As JSON.
    Call(Arc<[u8]>),
    Source(Vec<u8>),
    Outputs(Vec<Output>),
}

pub struct Step {
    /// The thread's place among all, by process and then by age.
    pub thread: usize,
    pub what: What,
    pub is_launch: bool,
    /// As `show` prints it.
    text: Vec<u8>,
}

impl Step {
    pub fn line(&self) -> String {
        String::from_utf8_lossy(&self.text).lines().next().unwrap_or("(a damaged record)").into()
    }
}

fn is_step(recording: &Recording, process: &Process, entry: &Entry) -> bool {
    let Body::Call(call) = entry.body else { return false };
    let Some(names) = recording.dictionaries[process.dictionary].1.function(call.function) else {
        return false;
    };
    let is_noise = names.has_class("query") || NOISE.contains(&gputrace_api::family(&names.name));
    call.end.is_none_or(|(outcome, _)| if outcome.code == 0 { !is_noise } else { !outcome.routine })
}

type Key = (u16, Option<(i32, bool)>, Vec<u8>);

#[derive(Default)]
struct Thread {
    /// Its place among all.
    at: usize,
    names: Names,
    /// What has been made of recent calls, by their function, status and values.
    settled: FxHashMap<Key, Arc<[u8]>>,
}

struct Renderer<'a> {
    /// By dictionary.
    logs: Vec<Log<'a>>,
    memo: Memo,
    out: Vec<u8>,
}

impl Renderer<'_> {
    fn new(recording: &Recording, format: Format) -> Renderer<'_> {
        let settings = Settings::default().with_format(format);
        let logs = reading::logs(recording, &settings, false);
        Renderer { logs, memo: Memo::default(), out: Vec::new() }
    }

    /// Empty for a damaged record.
    fn render(&mut self, process: &Process, entry: &Entry) -> &[u8] {
        self.out.clear();
        self.logs[process.dictionary].render(entry, process, &mut self.memo, &mut self.out).map_or(&[], |()| &self.out)
    }
}

/// Visits each step in the order of time, and tells the user of any trouble with the recording.
pub fn for_each(path: &Path, runs: Option<Runs>, mut visit: impl FnMut(Step) -> Result<()>) -> Result<()> {
    let recording = reading::pick(Recording::open(path)?, runs, Runs::Last)?;
    let tell = |note| crate::say(format_args!("{path:?}: {note}"));
    recording.notes.iter().for_each(tell);
    let key = |process: &Process, entry: &Entry| {
        // Ids rise with age, and start again at the system's limit.
        let info = &process.manifest.process;
        let (pid, tid) = ((entry.pid < info.parent, entry.pid), entry.tid.wrapping_sub(entry.pid));
        (process.job, info.rank, pid, std::ptr::from_ref(process), tid)
    };
    let mut threads = BTreeSet::new();
    recording.for_each(|process, entry| {
        threads.extend(is_step(&recording, process, entry).then(|| key(process, entry)));
        Ok(())
    })?;
    let mut threads: FxHashMap<_, _> =
        threads.into_iter().enumerate().map(|(at, key)| (key, Thread { at, ..Thread::default() })).collect();

    let [mut texts, mut jsons] = [Format::Text, Format::Json].map(|format| Renderer::new(&recording, format));
    let notes = recording.for_each(|process, entry| {
        let Some(Thread { at: thread, names, settled }) = threads.get_mut(&key(process, entry)) else { return Ok(()) };
        let functions = &recording.dictionaries[process.dictionary].1.functions;
        let function = if let Body::Call(call) = entry.body { functions.get(usize::from(call.function)) } else { None };
        let is_launch = function.is_some_and(|function| function.has_class("launch"));
        let what = match entry.body {
            Body::Call(call) if is_step(&recording, process, entry) => {
                let key = (call.function, call.end.map(|(end, _)| (end.code, end.injected)), call.values.to_vec());
                let is_nvrtc = function.is_some_and(|function| function.name.starts_with("nvrtc"));
                if settled.len() >= MOST_SETTLED {
                    settled.clear();
                }
                What::Call(
                    settled
                        .entry(key)
                        .or_insert_with(|| names.settle(jsons.render(process, entry), is_nvrtc).into())
                        .clone(),
                )
            }
            Body::Event(json) => match Event::read(json) {
                Ok(Event::Source(source)) => {
                    let what = What::Source(process.blob(source.id).unwrap_or_default().into());
                    return visit(Step {
                        thread: *thread,
                        is_launch,
                        what,
                        text: crate::printable(format!("the source of {}", source.object)).into(),
                    });
                }
                Ok(Event::Hashes { buffers, .. }) => What::Outputs(buffers),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        visit(Step { thread: *thread, is_launch, what, text: texts.render(process, entry).into() })
    })?;
    notes.iter().chain(&recording.closing_notes()).for_each(tell);
    Ok(())
}
