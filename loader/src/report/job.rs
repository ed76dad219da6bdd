//! How each process stands, which failed first, and where a stuck one differs from the others.

use crate::aftermath::{is_crash, signal_name};
use gputrace_api::Dictionary;
use gputrace_trace::explain::{grouped, listed};
use gputrace_trace::record::work::Task;
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Ending, Process};
use gputrace_trace::render::{Store, duration, site, task_name};
use gputrace_trace::stack::{Stack, StackId};
use gputrace_trace::summary::{Profile, Totals};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const MOST_NAMED: usize = 3;
const MOST_GROUPS: usize = 8;
/// `run` looks for ranks that have died about this often.
const SAME_MOMENT_NS: u64 = 2 * crate::child::TICK.as_nanos() as u64;

#[derive(Default, Serialize)]
pub struct Member {
    /// `rank 2`, or else `process 4121`.
    pub label: String,
    pub rank: Option<u32>,
    pub host: String,
    pub pid: u32,
    pub program: String,
    pub calls: u64,
    pub launches: u64,
    pub device_ns: u64,
    pub blocked_ns: u64,
    pub last_ns: u64,
    /// Such as `exited with 1`.
    pub state: String,
    is_running: bool,
    ending: Option<Ending>,
    /// The calls that it is in, and the kernels that no wait has covered.
    unfinished: Vec<String>,
    pending: Vec<String>,
    #[serde(skip)]
    parent: u32,
    /// It is a child that has inherited its parent's rank.
    #[serde(skip)]
    is_helper: bool,
    /// Such as `mpirun`, which looks for devices, and fails when a rank does.
    #[serde(skip)]
    is_launcher: bool,
    #[serde(skip)]
    ended_ns: u64,
    #[serde(skip)]
    failure: Option<(u64, String)>,
    #[serde(skip)]
    last_wait: (u64, Option<StackId>),
    #[serde(skip)]
    whereabouts: String,
    #[serde(skip)]
    kernels: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct FirstFailure {
    /// Its place in the report's list.
    process: usize,
    rank: Option<u32>,
    time_ns: u64,
    pub message: String,
}

/// Nothing for a library's own thread.
pub fn site_of(process: &Process, stack: Option<StackId>) -> String {
    let stack = Stack::new(process, stack);
    site(stack.has_program().then(|| stack.site(1).first().copied()).flatten())
}

impl Member {
    pub fn new(process: &Process) -> Member {
        let (info, ending) = (process.manifest.process.clone(), process.ending());
        Member {
            rank: info.rank,
            host: info.host,
            pid: info.pid,
            parent: info.parent,
            program: info.program,
            ending,
            ended_ns: ending.map_or(0, |ending| ending.unix_ns.saturating_sub(process.start_unix_ns)),
            is_running: ending.is_none() && process.is_running(),
            ..Member::default()
        }
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry, dictionary: &Dictionary, process: &Process) {
        self.last_ns = self.last_ns.max(entry.end_ns());
        let Body::Call(call) = &entry.body else { return };
        let site = call.work.and_then(|work| work.site);
        if call.end.is_none() {
            self.unfinished.push(
                task_name(Task::Nothing, call.function, dictionary, process).into_owned() + &site_of(process, site),
            );
        } else if site.is_some() {
            self.last_wait = self.last_wait.max((entry.time_ns, site));
        }
    }

    pub fn finish(
        &mut self,
        profile: &Profile,
        failure: Option<(u64, String)>,
        dictionary: &Dictionary,
        process: &Process,
    ) {
        let mut totals = Totals::default();
        totals.add(profile, 0, dictionary, process);
        let (own, sum) =
            (totals.summary(), |numbers: &mut dyn Iterator<Item = u64>| numbers.fold(0, u64::saturating_add));
        let on_device = own.kernels.iter().map(|row| row.device).chain(own.copies.iter().map(|row| row.device));
        self.device_ns = sum(&mut on_device.flatten().map(|times| times.total_ns));
        self.calls = sum(&mut own.calls.iter().map(|row| row.times.count));
        self.launches = sum(&mut own.kernels.iter().map(|row| row.launches));
        self.blocked_ns = sum(&mut own.waits.iter().map(|row| row.times.total_ns));
        for row in own.kernels {
            let name = if row.is_graph { &row.name } else { gputrace_trace::kernel::base_name(&row.name) };
            *self.kernels.entry(name.into()).or_default() += row.launches;
        }
        self.failure = failure;
        self.state = match self.ending {
            Some(Ending { signal: Some(signal), .. }) => format!("died by {}", signal_name(signal)),
            Some(Ending { status: Some(status), .. }) => format!("exited with {status}"),
            _ if self.is_running => "running".into(),
            _ => "ended without exiting".into(),
        };
        if self.ending.is_some_and(|ending| ending.status.is_some()) {
            return self.unfinished.clear();
        }
        let name = |launched: gputrace_trace::explain::Launched| match launched.kernel.and_then(|id| process.kernel(id))
        {
            Some(kernel) if !kernel.description.symbol.is_empty() => kernel.signature().short_name().to_owned(),
            _ => task_name(Task::Launch(launched.kernel), launched.call.function, dictionary, process).into(),
        };
        self.pending = Vec::from_iter(BTreeSet::from_iter(process.pending(dictionary).into_iter().map(name)));
        self.unfinished.sort();
        self.unfinished.dedup();
        self.whereabouts = match (&self.unfinished[..], &site_of(process, self.last_wait.1)[..]) {
            ([], "") => ", in no GPU call".into(),
            ([], site) => format!(", in no GPU call, after a wait{site}"),
            (calls, _) => format!(", in {}", some_of(calls.iter().cloned())),
        };
        if !self.pending.is_empty() {
            self.whereabouts +=
                &format!(", with {} pending", some_of(self.pending.iter().map(|name| format!("`{name}`"))));
        }
    }

    fn has_exited_well(&self) -> bool {
        self.ending.is_some_and(|ending| ending.status == Some(0))
    }

    fn has_vanished(&self) -> bool {
        !self.is_running && self.ending.is_none_or(|ending| ending.status.is_none() && ending.signal.is_none())
    }
}

fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
    let more = items.len().checked_sub(MOST_NAMED).filter(|&more| more > 0).map(|more| format!("{more} more"));
    listed(items.take(MOST_NAMED).chain(more))
}

pub fn label(members: &mut [Member]) {
    let launches = BTreeMap::from_iter(members.iter().map(|one| ((one.host.clone(), one.pid, one.rank), one.launches)));
    let has_ranks = members.iter().any(|one| one.rank.is_some());
    let has_hosts = members.iter().any(|one| one.host != members[0].host);
    for one in members {
        // Under Slurm the launcher has a rank too, but does no work.
        one.is_helper =
            launches.get(&(one.host.clone(), one.parent, one.rank)).is_some_and(|&parents| parents >= one.launches);
        one.is_launcher = has_ranks && one.rank.is_none() && one.launches == 0;
        one.label = match one.rank {
            Some(rank) if one.is_helper => format!("process {} of rank {rank}", one.pid),
            Some(rank) => format!("rank {rank}"),
            None if has_hosts => format!("process {} on {}", one.pid, one.host),
            None => format!("process {}", one.pid),
        };
    }
}

/// `ranks 0-2 and 5`, or else their labels.
pub fn names<'a>(members: impl IntoIterator<Item = &'a Member>) -> String {
    let members = Vec::from_iter(members);
    let ranks: Option<BTreeSet<_>> = members.iter().map(|one| one.rank.filter(|_| !one.is_helper)).collect();
    let Some(ranks) = ranks.map(Vec::from_iter).filter(|ranks| ranks.len() > 1) else {
        return some_of(members.iter().map(|one| one.label.clone()));
    };
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).flat_map(|run| match run {
        [first, _, .., last] => vec![format!("{first}-{last}")],
        _ => run.iter().map(u32::to_string).collect(),
    });
    format!("ranks {}", listed(runs))
}

/// Of several processes. A signal that others send, or that all get together, is no failure of one's own.
pub fn first_failure(members: &[Member]) -> Option<FirstFailure> {
    let ends = || members.iter().filter(|one| one.ending.is_some() && !one.has_exited_well() && !one.is_launcher);
    let is_alone = |one: &Member| {
        let others = members.iter().filter(|other| {
            !std::ptr::eq(*other, one) && !other.has_exited_well() && !other.is_helper && !other.is_launcher
        });
        others.into_iter().all(|other| other.ending.is_some() && other.ended_ns > one.ended_ns + SAME_MOMENT_NS)
    };
    let earliest_end = ends().filter(|one| !one.is_helper).map(|one| one.ended_ns).min();
    let failure = |one: &Member| {
        let ending = one.ending.filter(|_| !one.has_exited_well()).and_then(|ending| match ending {
            Ending { status: Some(_), .. } => Some(format!("it {}", one.state)),
            _ if is_crash(ending.signal) => Some(format!("it {}{}", one.state, one.whereabouts)),
            _ if one.is_helper || Some(one.ended_ns) != earliest_end || !is_alone(one) => None,
            Ending { signal: Some(_), .. } => Some(format!("it {}{}", one.state, one.whereabouts)),
            _ => Some(format!("it ended without exiting, likely by a crash or a kill{}", one.whereabouts)),
        });
        one.failure.clone().or(ending.map(|what| (one.ended_ns, what)))
    };
    let failures = members
        .iter()
        .enumerate()
        .filter(|(_, one)| !one.is_launcher)
        .filter_map(|(at, one)| Some((failure(one)?, at)));
    let ((time_ns, what), process) = failures.min().filter(|_| members.len() > 1)?;
    let (first, mut doubts) = (&members[process], String::new());
    let may_be_earlier = |one: &&Member| {
        !std::ptr::eq(*one, first)
            && !one.is_helper
            && one.has_vanished()
            && one.ended_ns < time_ns
            && one.last_ns < time_ns
    };
    if first.failure.is_none() && members.iter().any(|one| may_be_earlier(&one)) {
        doubts = format!(
            "; but {} ended without exiting, perhaps before that",
            names(members.iter().filter(may_be_earlier))
        );
    }
    let clocks = if members.iter().any(|one| one.host != first.host) { " by the hosts' clocks" } else { "" };
    let place =
        if first.rank.is_some() { format!(" (process {} on {})", first.pid, first.host) } else { String::new() };
    let message = format!("{}{place} failed first{clocks}, at {}: {what}{doubts}", first.label, duration(time_ns));
    Some(FirstFailure { process, rank: first.rank, time_ns, message })
}

/// A line for each group that stands alike, the smallest first. Then how the ranks' launches differ.
pub fn standing(members: &[Member]) -> Vec<String> {
    // Python's workers always end by `_exit`.
    let is_ordinary =
        |one: &&Member| one.is_launcher || (one.is_helper && one.has_vanished() && one.unfinished.is_empty());
    let (members, mut groups) =
        (Vec::from_iter(members.iter().filter(|one| !is_ordinary(one))), BTreeMap::<_, Vec<_>>::new());
    if members.iter().all(|one| one.has_exited_well()) {
        return Vec::new();
    }
    members.iter().for_each(|&one| groups.entry(format!("{}{}", one.state, one.whereabouts)).or_default().push(one));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| (group.len(), group[0].rank));
    let lines =
        groups.iter().take(MOST_GROUPS).map(|(state, group)| format!("{}: {state}", names(group.iter().copied())));
    lines.chain(differences(&members)).collect()
}

fn differences(members: &[&Member]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&Member>>::new();
    for &one in members.iter().filter(|one| one.rank.is_some() && !one.is_helper) {
        groups.entry(&one.kernels).or_default().push(one);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| (group.len(), group[0].launches));
    let Some((usual, most)) = groups.pop() else { return Vec::new() };
    let differences = groups.iter().take(MOST_GROUPS).map(|(own, group)| {
        let count = |kernels: &BTreeMap<String, u64>, name| kernels.get(name).copied().unwrap_or(0);
        let all = BTreeSet::from_iter(own.keys().chain(usual.keys()));
        let differing = Vec::from_iter(all.into_iter().filter(|&name| count(own, name) != count(usual, name)));
        let counts = differing
            .iter()
            .map(|&name| format!("`{name}` {} against {}", grouped(count(own, name)), grouped(count(usual, name))));
        format!(
            "launches of {}, against {}: {}",
            names(group.iter().copied()),
            names(most.iter().copied()),
            some_of(counts)
        )
    });
    differences.collect()
}
