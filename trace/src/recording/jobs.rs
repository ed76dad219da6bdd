//! Tells which processes belong together. A launcher starts each rank under a `run` of its own, or
//! under none, and a folder may have been recorded into more than once.

use super::Process;
use std::collections::{HashMap, HashSet};

/// A launcher starts the ranks of a job within this of each other.
const STAGGER_NS: u64 = 3_000_000_000;

/// The processes under one `run`, or else one with its descendants; and then a job of such.
#[derive(Default)]
struct Group {
    start_ns: u64,
    /// The last end that is known, and whether any is not.
    end_ns: u64,
    is_open: bool,
    ranks: HashSet<u32>,
    /// Each host, with the folder that it was found in.
    places: HashSet<(usize, String)>,
    /// Under the library alone, the parent of the first.
    parent: Option<u32>,
}

impl Group {
    fn absorb(&mut self, other: Group) {
        (self.end_ns, self.is_open) = (self.end_ns.max(other.end_ns), self.is_open | other.is_open);
        self.ranks.extend(other.ranks);
        self.places.extend(other.places);
    }

    fn admits(&self, next: &Group) -> bool {
        let is_over = |margin_ns| !self.is_open && self.end_ns.saturating_add(margin_ns) < next.start_ns;
        match (self.ranks.is_empty(), next.ranks.is_empty()) {
            _ if !self.ranks.is_disjoint(&next.ranks) => false,
            _ if self.places.is_disjoint(&next.places) => true,
            (false, false) => !is_over(STAGGER_NS),
            (true, true) => self.parent.is_some() && self.parent == next.parent && !is_over(0),
            _ => false,
        }
    }
}

/// Numbers the jobs from 0, the oldest first, and has the times of each count from its start. Gives how many there are.
pub fn assign(processes: &mut [Process]) -> usize {
    processes.sort_by_key(|process| process.manifest.process.start_unix_ns);
    let (mut groups, mut runs, mut pids) = (Vec::<Group>::new(), HashMap::new(), HashMap::new());
    for process in &mut *processes {
        let (info, run, ending) = (&process.manifest.process, process.manifest.run, process.ending());
        let own = Group {
            start_ns: info.start_unix_ns,
            end_ns: ending.map_or(0, |ending| ending.unix_ns),
            is_open: ending.is_none(),
            ranks: info.rank.into_iter().collect(),
            places: [(process.source, info.host.clone())].into(),
            parent: run.is_none().then_some(info.parent),
        };
        // A forked child has its parent's start, and so may come before it.
        let kin = [info.pid, info.parent].map(|pid| pids.get(&(info.host.clone(), pid))).into_iter().flatten().next();
        let is_alive = |&&at: &&usize| groups[at].is_open || groups[at].end_ns >= own.start_ns;
        process.job = runs
            .get(&run.unwrap_or(own.start_ns))
            .or(kin.filter(is_alive).filter(|_| run.is_none()))
            .copied()
            .unwrap_or(groups.len());
        runs.insert(run.unwrap_or(own.start_ns), process.job);
        pids.insert((info.host.clone(), info.pid), process.job);
        match groups.get_mut(process.job) {
            Some(group) => group.absorb(own),
            None => groups.push(own),
        }
    }
    let mut jobs = Vec::<Group>::new();
    let numbers = Vec::from_iter(groups.into_iter().map(|group| {
        match jobs.last_mut().filter(|job| job.admits(&group)) {
            Some(job) => job.absorb(group),
            None => jobs.push(group),
        }
        jobs.len() - 1
    }));
    for process in processes {
        (process.job, process.start_unix_ns) = (numbers[process.job], jobs[numbers[process.job]].start_ns);
    }
    jobs.len()
}
