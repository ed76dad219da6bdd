//! Tells which processes belong together. A launcher starts each rank under a `run` of its own, or
//! under none, and a folder may have been recorded into more than once.

use super::Process;
use std::collections::{HashMap, HashSet};

/// What no two runs of one job share.
#[derive(PartialEq, Eq, Hash)]
enum Claim {
    Rank(u32),
    /// A run without ranks has its host's part of a folder to itself.
    Place(usize, String),
}

/// Numbers the jobs from 0, the oldest first, and has the times of each count from its start. Gives how many there are.
pub fn assign(processes: &mut [Process]) -> usize {
    processes.sort_by_key(|process| process.manifest.process.start_unix_ns);
    let (mut starts, mut claims) = (Vec::<u64>::new(), HashSet::new());
    let (mut runs, mut pids) = (HashMap::new(), HashMap::new());
    let ranked: HashSet<_> =
        processes.iter().filter_map(|one| one.manifest.process.rank.and(one.manifest.run)).collect();
    for process in processes {
        let (info, run) = (&process.manifest.process, process.manifest.run);
        let place = || Claim::Place(process.source, info.host.clone());
        let claim = info.rank.map(Claim::Rank).or_else(|| run.is_none_or(|run| !ranked.contains(&run)).then(place));
        // Under the library alone, nothing but descent ties processes together.
        let own = match run {
            Some(run) => runs.get(&run),
            None => [info.pid, info.parent].iter().find_map(|&pid| pids.get(&(info.host.clone(), pid))),
        };
        let is_loose = run.is_none() && info.rank.is_none() && runs.is_empty();
        let job = own.copied().unwrap_or_else(|| {
            if starts.is_empty() || (!is_loose && claim.as_ref().is_some_and(|claim| claims.contains(claim))) {
                starts.push(info.start_unix_ns);
                claims.clear();
            }
            starts.len() - 1
        });
        claims.extend(claim.filter(|_| job + 1 == starts.len()));
        runs.extend(run.map(|run| (run, job)));
        pids.insert((info.host.clone(), info.pid), job);
        (process.job, process.start_unix_ns) = (job, starts[job]);
    }
    starts.len()
}
