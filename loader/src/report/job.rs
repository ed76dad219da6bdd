//! How each process of a job stands, and what it is called.

use crate::aftermath::signal_name;
use gputrace_api::Dictionary;
use gputrace_trace::record::work::Task;
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Ending, Process};
use gputrace_trace::render::{Store, site, task_name};
use gputrace_trace::stack::{Stack, StackId};
use gputrace_trace::summary::{Profile, Totals};
use gputrace_trace::words::listed;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const MOST_NAMED: usize = 3;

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
    pub is_running: bool,
    pub ending: Option<Ending>,
    /// The calls that it is in, and the kernels that no wait has covered.
    unfinished: Vec<String>,
    pending: Vec<String>,
    #[serde(skip)]
    parent: u32,
    /// It is a child that has inherited its parent's rank.
    #[serde(skip)]
    pub is_helper: bool,
    /// Such as `mpirun`, which looks for devices, and fails when a rank does.
    #[serde(skip)]
    pub is_launcher: bool,
    /// When it ended, or now if it runs. Zero if that is not known.
    #[serde(skip)]
    pub until_ns: u64,
    /// How long its unfinished calls have lasted.
    #[serde(skip)]
    pub stuck_ns: u64,
    #[serde(skip)]
    pub last_work_ns: u64,
    /// With their times, those that no retry has mended.
    #[serde(skip)]
    pub failures: Vec<(u64, String)>,
    #[serde(skip)]
    last_wait: (u64, Option<StackId>),
    #[serde(skip)]
    pub whereabouts: String,
    #[serde(skip)]
    pub kernels: BTreeMap<String, u64>,
    /// `--keep` has dropped none of its launches.
    #[serde(skip)]
    pub has_all: bool,
}

/// Nothing for a library's own thread.
pub fn site_of(process: &Process, stack: Option<StackId>) -> String {
    let stack = Stack::new(process, stack);
    site(stack.has_program().then(|| stack.site(1).first().copied()).flatten())
}

impl Member {
    pub fn new(process: &Process) -> Member {
        let (info, ending) = (process.manifest.process.clone(), process.ending());
        let is_running = ending.is_none() && process.is_running();
        let until = ending.map(|ending| ending.unix_ns).or(is_running.then(gputrace_trace::run::unix_ns));
        Member {
            rank: info.rank,
            host: info.host,
            pid: info.pid,
            parent: info.parent,
            program: info.program,
            ending,
            until_ns: until.map_or(0, |until| until.saturating_sub(process.start_unix_ns)),
            is_running,
            ..Member::default()
        }
    }

    #[inline]
    pub fn add(&mut self, entry: &Entry, dictionary: &Dictionary, process: &Process) {
        self.last_ns = self.last_ns.max(entry.end_ns());
        let Body::Call(call) = &entry.body else { return };
        let site = call.work.and_then(|work| work.site);
        if call.work.is_some_and(|work| matches!(work.task, Task::Launch(_))) {
            self.last_work_ns = self.last_work_ns.max(entry.time_ns);
        }
        if call.end.is_none() {
            self.stuck_ns = self.stuck_ns.max(self.until_ns.saturating_sub(entry.time_ns));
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
        failures: Vec<(u64, String)>,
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
        self.has_all = !process.has_dropped();
        for row in own.kernels {
            let name = if row.is_graph { &row.name } else { gputrace_trace::kernel::base_name(&row.name) };
            *self.kernels.entry(name.into()).or_default() += row.launches;
        }
        self.failures = failures;
        self.state = match self.ending {
            Some(Ending { signal: Some(signal), .. }) => format!("died by {}", signal_name(signal)),
            Some(Ending { status: Some(status), .. }) => format!("exited with {status}"),
            _ if self.is_running => "running".into(),
            _ if self.has_ended_well() => "ended".into(),
            None if !process.is_local() => "not known to have ended".into(),
            _ => "ended without exiting".into(),
        };
        if self.has_exited() || (self.has_ended_well() && self.unfinished.is_empty()) {
            return self.unfinished.clear();
        }
        self.blocked_ns = self.blocked_ns.saturating_add(self.stuck_ns);
        let name = |launched: gputrace_trace::explain::Launched| match launched.kernel.and_then(|id| process.kernel(id))
        {
            Some(kernel) if !kernel.is_graph() => kernel.signature().short_name().to_owned(),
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

    pub fn has_exited(&self) -> bool {
        self.ending.is_some_and(|ending| ending.status.is_some())
    }

    pub fn has_ended_well(&self) -> bool {
        self.ending.is_some_and(|ending| ending.status == Some(0) || ending.unmissed)
    }

    pub fn has_vanished(&self) -> bool {
        !self.is_running && self.ending.is_none_or(|ending| ending.status.is_none() && ending.signal.is_none())
    }
}

pub fn some_of(items: impl ExactSizeIterator<Item = String>) -> String {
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
            None if one.is_launcher => {
                format!("process {} ({})", one.pid, gputrace_trace::stack::file_name(&one.program))
            }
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
