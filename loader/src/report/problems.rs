//! The failures and findings of all processes, each once.

use gputrace_api::Dictionary;
use gputrace_trace::event::Event;
use gputrace_trace::explain::{Follower, Kind, Tally};
use gputrace_trace::options::{Format, Settings};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::Process;
use gputrace_trace::render::Log;
use gputrace_trace::stack::StackId;
use serde::Serialize;
use serde_json::{Map, Value};
use std::collections::HashMap;

/// A process explains no more than this itself.
const MOST: usize = 2000;

#[derive(Serialize)]
pub struct Problem {
    /// As the JSON log has it, from the process that had it first.
    #[serde(flatten)]
    pub fields: Map<String, Value>,
    /// As the text log has it.
    pub text: String,
    pub count: u64,
    pub recovered: bool,
    pub followers: Vec<Follower>,
    /// Places in the report's list.
    pub processes: Vec<usize>,
    #[serde(skip)]
    time_ns: u64,
    #[serde(skip)]
    headline: String,
    #[serde(skip)]
    is_failure: bool,
}

/// One process's events, in no order.
#[derive(Default)]
pub struct Troubles {
    errors: Vec<(Entry<'static>, Vec<u8>, Kind, Option<StackId>)>,
    tallies: Vec<Tally>,
    /// When the failure at each stack was last mended, or came back.
    retries: HashMap<Option<StackId>, (u64, bool)>,
}

impl Troubles {
    pub fn add(&mut self, entry: &Entry, event: Event) {
        let (kind, stack) = match event {
            Event::Error(failure) => (failure.explanation.kind, failure.stack),
            Event::Finding(finding) => (finding.explanation.kind, finding.stack),
            Event::Tally { errors } => return self.tallies = errors,
            Event::Retry { stack, recovered } => {
                let last = self.retries.entry(stack).or_default();
                return *last = (entry.time_ns, recovered).max(*last);
            }
            _ => return,
        };
        if self.errors.len() < MOST {
            self.errors.push((Entry { body: Body::Event(&[]), ..*entry }, entry.body.bytes().into(), kind, stack));
        }
    }
}

#[derive(Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    /// Gives the time and headline of each failure that no retry has mended.
    pub fn add(
        &mut self,
        mut troubles: Troubles,
        at: usize,
        dictionary: &Dictionary,
        process: &Process,
        colour: bool,
    ) -> Vec<(u64, String)> {
        let logs = [Format::Text, Format::Json]
            .map(|format| Log::new(&Settings::default().with_format(format), dictionary, colour));
        let mut failures = Vec::new();
        troubles.errors.sort_by_key(|error| error.0.time_ns);
        for (entry, json, kind, stack) in troubles.errors {
            let [text, json] = logs.each_ref().map(|log| {
                let mut lines = Vec::new();
                let _ = log.render(
                    &Entry { body: Body::Event(&json), ..entry },
                    process,
                    &mut Default::default(),
                    &mut lines,
                );
                String::from_utf8_lossy_owned(lines)
            });
            let Ok(fields) = serde_json::from_str::<Map<String, Value>>(&json) else { continue };
            let word = |name| fields.get(name).and_then(Value::as_str);
            let what = match fields.get("result") {
                Some(code) => format!(
                    "{} from {}",
                    word("result").map_or(code.to_string(), String::from),
                    word("function").unwrap_or_default()
                ),
                None => word("kind").unwrap_or_default().replace('_', " "),
            };
            let headline = what + &super::job::site_of(process, stack);
            let is_own =
                |tally: &Tally| (tally.stack, tally.kind, tally.function.as_deref()) == (stack, kind, word("function"));
            let tally = troubles.tallies.iter().position(is_own).map(|at| troubles.tallies.remove(at));
            let retry = troubles.retries.get(&stack).copied().filter(|_| kind.may_be_retried());
            let (count, followers) = tally.map_or((1, Vec::new()), |tally| (tally.count, tally.followers));
            let (time_ns, recovered) = retry.unwrap_or((entry.time_ns, false));
            let is_failure = !recovered && !matches!(kind, Kind::Leak | Kind::Hang);
            failures.extend(is_failure.then(|| (time_ns, headline.clone())));
            self.merge(Problem {
                fields,
                text,
                count,
                recovered,
                followers,
                processes: vec![at],
                time_ns,
                headline,
                is_failure,
            });
        }
        failures
    }

    fn merge(&mut self, mut new: Problem) {
        let is_twin = |old: &&mut Problem| {
            (&old.headline, old.recovered) == (&new.headline, new.recovered)
                && old.processes.last() != new.processes.last()
        };
        let has_room = self.0.len() < MOST;
        let Some(old) = self.0.iter_mut().find(is_twin) else { return self.0.extend(has_room.then_some(new)) };
        new.processes = [std::mem::take(&mut old.processes), new.processes].concat();
        (old.processes, old.count) = (new.processes.clone(), old.count.saturating_add(new.count));
        if new.time_ns < old.time_ns {
            *old = Problem { count: old.count, ..new };
        }
    }

    /// Failures come first, by time.
    pub fn finish(mut self) -> Vec<Problem> {
        self.0.sort_by_key(|problem| (problem.recovered, !problem.is_failure, problem.time_ns));
        self.0
    }
}
