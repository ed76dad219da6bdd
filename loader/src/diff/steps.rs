//! A recording as the steps that two runs of one program should share: no queries, no polling, no
//! times and no addresses.

use crate::reading::{self, Runs};
use anyhow::Result;
use gputrace_trace::buffers::digest::Output;
use gputrace_trace::event::Event;
use gputrace_trace::options::{Format, Settings};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::render::{Log, Memo, Store};
use rustc_hash::FxHashMap;
use serde_json::Value;
use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::Arc;

/// Besides the queries. How often these are called depends on timing, or on which thread came first.
const NOISE: [&str; 5] = ["cuEventQuery", "cuStreamQuery", "cuGetProcAddress", "cuCtxSetCurrent", "clFlush"];
/// The fields of a call that are not compared. Sources are steps of their own.
const UNSTABLE: [&str; 10] =
    ["pid", "tid", "time_ns", "duration_ns", "stack", "site", "strings", "lengths", "src", "pointers"];

const MOST_SETTLED: usize = 4096;

pub enum What {
    /// As JSON.
    Call(Arc<str>),
    Source(Vec<u8>),
    Outputs(Vec<Output>),
}

pub struct Step {
    /// The thread's place among all, by process and then by age.
    pub thread: usize,
    pub what: What,
    pub is_launch: bool,
    /// As `show` prints it.
    pub line: String,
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

/// Numbers objects in the order in which one thread meets them, as the others may make theirs at any time.
#[derive(Default)]
struct Names {
    numbers: HashMap<String, usize>,
    /// What has been made of recent calls, by their function, status and values.
    settled: FxHashMap<Key, Arc<str>>,
}

impl Names {
    /// `keeps_hex` says that a hex number here is a value rather than an address.
    fn settle(&mut self, value: &mut Value, keeps_hex: bool) {
        match value {
            Value::Object(fields) => {
                fields.retain(|key, _| !UNSTABLE.contains(&&key[..]));
                fields.iter_mut().for_each(|(key, value)| self.settle(value, key == "arg_value"));
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.settle(item, false)),
            // Untyped bytes may be padding.
            Value::String(text) if text.starts_with('<') || (text.starts_with("0x") && !keeps_hex) => text.clear(),
            Value::String(text) => {
                let (name, offset) = text.split_once('+').unwrap_or((text, ""));
                if let Some((kind, _)) = name.split_once('#').filter(|(_, number)| number.parse::<u64>().is_ok()) {
                    let next = self.numbers.len();
                    *text = format!("{kind}#{}+{offset}", self.numbers.entry(name.into()).or_insert(next));
                }
            }
            _ => {}
        }
    }
}

/// Visits each step in the order of time, and tells the user of any trouble with the recording.
pub fn for_each(path: &Path, runs: Option<Runs>, mut visit: impl FnMut(Step) -> Result<()>) -> Result<()> {
    let recording = reading::pick(Recording::open(path)?, runs, Runs::Last)?;
    let tell = |note| crate::say(format_args!("{path:?}: {note}"));
    recording.notes.iter().for_each(tell);
    let key = |process: &Process, entry: &Entry| {
        (process.job, process.manifest.process.rank, entry.pid, std::ptr::from_ref(process), entry.tid)
    };
    let mut threads = BTreeSet::new();
    recording.for_each(|process, entry| {
        threads.extend(is_step(&recording, process, entry).then(|| key(process, entry)));
        Ok(())
    })?;
    let mut threads: HashMap<_, _> =
        threads.into_iter().enumerate().map(|(at, key)| (key, (at, Names::default()))).collect();

    let [texts, jsons] = [Format::Text, Format::Json].map(|format| {
        let settings = Settings::default().with_format(format);
        Vec::from_iter(recording.dictionaries.iter().map(|(_, names)| Log::new(&settings, names, false)))
    });
    let mut memo = Memo::default();
    let notes = recording.for_each(|process, entry| {
        let Some((thread, names)) = threads.get_mut(&key(process, entry)) else { return Ok(()) };
        let render = |logs: &[Log], memo: &mut Memo| {
            let mut lines = Vec::new();
            logs[process.dictionary].render(entry, process, memo, &mut lines).ok().map(|()| lines)
        };
        let functions = &recording.dictionaries[process.dictionary].1.functions;
        let function = if let Body::Call(call) = entry.body { functions.get(usize::from(call.function)) } else { None };
        let is_launch = function.is_some_and(|function| function.has_class("launch"));
        let what = match entry.body {
            Body::Call(call) if is_step(&recording, process, entry) => {
                let key = (call.function, call.end.map(|(end, _)| (end.code, end.injected)), call.values.to_vec());
                if names.settled.len() >= MOST_SETTLED {
                    names.settled.clear();
                }
                What::Call(names.settled.get(&key).cloned().unwrap_or_else(|| {
                    let json = render(&jsons, &mut Memo::default());
                    let mut call: Value = json.and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
                    names.settle(&mut call, false);
                    names.settled.entry(key).or_insert(call.to_string().into()).clone()
                }))
            }
            Body::Event(json) => match Event::read(json) {
                Ok(Event::Source(source)) => {
                    let what = What::Source(process.blob(source.id).unwrap_or_default().into());
                    return visit(Step {
                        thread: *thread,
                        is_launch,
                        what,
                        line: crate::printable(format!("the source of {}", source.object)),
                    });
                }
                Ok(Event::Hashes { buffers, .. }) => What::Outputs(buffers),
                _ => return Ok(()),
            },
            _ => return Ok(()),
        };
        let lines = render(&texts, &mut memo).unwrap_or("(a damaged record)".into());
        let line = String::from_utf8_lossy(&lines).lines().next().unwrap_or_default().into();
        visit(Step { thread: *thread, is_launch, what, line })
    })?;
    notes.iter().for_each(tell);
    Ok(())
}
