//! Lines up two recordings, thread by thread.

use super::first_line;
use super::steps::{self, Step, What};
use crate::printable;
use crate::reading::Runs;
use anyhow::{Result, anyhow};
use gputrace_trace::words::grouped;
use serde_json::Value;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{SyncSender, sync_channel};

const BATCH: usize = 4096;

/// The steps of one thread that wait for their twins, in A and in B, and the last call that agreed.
#[derive(Default)]
struct Lane {
    waiting: [VecDeque<Step>; 2],
    last_call: Option<Step>,
}

#[derive(Default)]
struct Lanes {
    lanes: BTreeMap<usize, Lane>,
    calls: u64,
    launches: u64,
    /// The launches whose outputs were hashed in both runs.
    hashed: u64,
}

/// Where two values first differ, such as `args.size`.
fn path_to_difference(one: &Value, other: &Value) -> Vec<String> {
    let inner = match (one, other) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().map(|(key, a)| (key.clone(), a, &other[key])).find(|(_, a, b)| a != b)
        }
        (Value::Array(items), Value::Array(_)) => {
            items.iter().enumerate().map(|(at, a)| (at.to_string(), a, &other[at])).find(|(_, a, b)| a != b)
        }
        _ => None,
    };
    inner.map_or(Vec::new(), |(key, a, b)| [vec![key], path_to_difference(a, b)].concat())
}

/// What differs, and any lines that say more.
fn difference(one: &What, other: &What) -> Option<(String, String)> {
    match (one, other) {
        (What::Call(a), What::Call(b)) if a == b => None,
        (What::Call(a), What::Call(b)) => {
            let [a, b]: [Value; 2] = [a, b].map(|json| serde_json::from_slice(json).unwrap_or_default());
            let what = match ["function", "result"].map(|key| a[key] == b[key]) {
                [false, _] => "a call".into(),
                [_, false] => "a result".into(),
                _ => format!("a call's {}", printable(path_to_difference(&a, &b).join("."))),
            };
            Some((what, String::new()))
        }
        (What::Source(a), What::Source(b)) => first_line([a, b]).map(|lines| ("a source".into(), lines + "\n")),
        (What::Outputs(a), What::Outputs(b)) => {
            let differing =
                a.iter().filter(|one| b.iter().any(|other| other.place == one.place && one.differs_from(other)));
            let lines = String::from_iter(
                differing.map(|one| printable(format!("  {} differs, in {}", one.buffer, one.argument)) + "\n"),
            );
            let advice = "  --capture with --launches saves both, and `gputrace diff` of those shows the elements\n";
            (!lines.is_empty()).then(|| ("a launch's output".into(), lines + advice))
        }
        _ => Some(("a call".into(), String::new())),
    }
}

impl Lanes {
    /// Gives the report, once there is a difference.
    fn add(&mut self, side: usize, step: Step) -> Option<String> {
        let lane = self.lanes.entry(step.thread).or_default();
        lane.waiting[side].push_back(step);
        while let [Some(one), Some(other)] = lane.waiting.each_ref().map(VecDeque::front) {
            // One run may have hashed a launch that the other has not.
            let hashed = [one, other].map(|step| matches!(step.what, What::Outputs(_)));
            if hashed[0] != hashed[1] {
                lane.waiting[usize::from(hashed[1])].pop_front();
                continue;
            } else if let Some((what, more)) = difference(&one.what, &other.what) {
                return Some(report(&what, self.calls, lane, [one.line(), other.line()]) + &more);
            }
            self.launches += u64::from(one.is_launch);
            match lane.waiting.each_mut().map(VecDeque::pop_front) {
                [call @ Some(Step { what: What::Call(_), .. }), _] => {
                    (self.calls, lane.last_call) = (self.calls + 1, call)
                }
                _ => self.hashed += u64::from(hashed[0]),
            }
        }
        None
    }

    fn leftover(&self) -> Option<String> {
        self.lanes.values().find_map(|lane| {
            let next =
                lane.waiting.each_ref().map(|steps| steps.iter().find(|step| !matches!(step.what, What::Outputs(_))));
            let lines = next.map(|step| step.map_or("(its thread makes no more calls)".into(), Step::line));
            next.iter().any(Option::is_some).then(|| report("the end of a thread", self.calls, lane, lines))
        })
    }
}

fn report(what: &str, calls: u64, lane: &Lane, [one, other]: [String; 2]) -> String {
    let last = lane.last_call.as_ref().map(|call| format!("  after {}\n", call.line())).unwrap_or_default();
    format!(
        "the runs part at {what}, when {} calls have agreed:\n{last}  A:    {one}\n  B:    {other}\n",
        grouped(calls)
    )
}

/// In batches, as waking the other thread for each step costs more than the step.
fn send_steps(path: &Path, runs: Option<Runs>, sender: &SyncSender<Vec<Step>>) -> Result<()> {
    let (mut batch, send) = (Vec::new(), |batch| sender.send(batch).map_err(|_| anyhow!("no more is needed")));
    steps::for_each(path, runs, |step| {
        batch.push(step);
        if batch.len() < BATCH { Ok(()) } else { send(std::mem::take(&mut batch)) }
    })?;
    send(batch)
}

pub fn differ(paths: &[PathBuf; 2], runs: Option<Runs>) -> Result<bool> {
    let mut lanes = Lanes::default();
    let (found, ends) = std::thread::scope(|scope| {
        let readers = paths.each_ref().map(|path| {
            let (sender, batches) = sync_channel(4);
            (batches, scope.spawn(move || send_steps(path, runs, &sender)))
        });
        let pairs = std::iter::repeat_with(|| readers.each_ref().map(|reader| reader.0.recv().ok()));
        let mut batches =
            pairs.take_while(|pair| pair.iter().any(Option::is_some)).flat_map(|pair| pair.into_iter().enumerate());
        let found = batches.find_map(|(side, batch)| batch?.into_iter().find_map(|step| lanes.add(side, step)));
        (found, readers.map(|reader| reader.1).map(|thread| thread.join().expect("a reader does not panic")))
    });
    if found.is_none() {
        ends.into_iter().collect::<Result<()>>()?;
    }
    let found = found.or_else(|| lanes.leftover());
    let outputs = match [lanes.hashed, lanes.launches] {
        [0, _] => "; no output was compared, which takes a finished launch with --hash in both runs".into(),
        [hashed, all] if hashed == all => format!(" or in the outputs of {} launches", grouped(all)),
        [hashed, all] => {
            format!(" or in the outputs of {} of {} launches; the rest were not hashed", grouped(hashed), grouped(all))
        }
    };
    print!("{}", found.as_ref().unwrap_or(&format!("no difference in {} calls{outputs}\n", grouped(lanes.calls))));
    Ok(found.is_some())
}
