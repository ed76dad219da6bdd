//! Which process of a job failed first, and where a stuck one differs from the others.

use super::job::{Member, names, some_of};
use crate::aftermath::is_crash;
use gputrace_trace::recording::Ending;
use gputrace_trace::render::duration;
use gputrace_trace::words::grouped;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const MOST_GROUPS: usize = 8;
/// Two of `run`'s looks for ranks that have died.
const SAME_MOMENT_NS: u64 = 2 * crate::child::TICK.as_nanos() as u64;

#[derive(Serialize)]
pub struct FirstFailure {
    /// Its place in the report's list.
    process: usize,
    rank: Option<u32>,
    time_ns: u64,
    pub message: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Suspect {
    /// It is an error that the process went on after.
    is_survived: bool,
    time_ns: u64,
    /// It may have been a quiet `_exit`.
    is_doubtful: bool,
    at: usize,
    what: String,
}

/// A signal that all get together, or that a launcher sends once another has ended, is no failure of one's own.
fn own_end(one: &Member, ranks: &[&Member]) -> Option<String> {
    // A launcher may kill a rank with its `run`, and then its end is not known.
    let is_later = |other: &&Member| match other.ending {
        _ if other.has_ended_well() || other.is_running => Some(true),
        None => None,
        Some(Ending { status: Some(_), .. }) => Some(other.until_ns + SAME_MOMENT_NS > one.until_ns),
        Some(_) => Some(other.until_ns > one.until_ns + SAME_MOMENT_NS),
    };
    let is_first =
        ranks.iter().filter(|other| !std::ptr::eq(**other, one)).filter_map(is_later).min().unwrap_or(ranks.len() == 1);
    match one.ending.filter(|_| !one.has_ended_well())? {
        Ending { status: Some(_), .. } => Some(format!("it {}", one.state)),
        Ending { signal, .. } if !is_crash(signal) && (one.is_helper || !is_first) => None,
        Ending { signal: Some(_), .. } => Some(format!("it {}{}", one.state, one.whereabouts)),
        _ => Some(format!("it ended by a crash, a kill or _exit{}", one.whereabouts)),
    }
}

/// Of several processes.
pub fn first_failure(members: &[Member]) -> Option<FirstFailure> {
    let (ranks, mut suspects) =
        (Vec::from_iter(members.iter().filter(|one| !one.is_helper && !one.is_launcher)), Vec::new());
    for (at, one) in members.iter().enumerate().filter(|(_, one)| members.len() > 1 && !one.is_launcher) {
        suspects.extend(one.failures.iter().map(|(time_ns, what)| {
            let is_survived = one.has_ended_well() || one.last_work_ns > *time_ns;
            Suspect { is_survived, time_ns: *time_ns, is_doubtful: false, at, what: what.clone() }
        }));
        // Its end may have been seen a moment late.
        let (is_doubtful, lateness) = (one.has_vanished(), if one.has_exited() { 0 } else { SAME_MOMENT_NS });
        let time_ns = one.until_ns.saturating_sub(lateness).max(one.last_ns);
        suspects.extend(own_end(one, &ranks).map(|what| Suspect {
            is_survived: false,
            time_ns,
            is_doubtful,
            at,
            what,
        }));
    }
    suspects.sort();
    let (suspect, rest) = suspects.split_first()?;
    let (first, time_ns) = (&members[suspect.at], suspect.time_ns);
    let tell = |one: &Suspect| format!("{} at {}: {}", members[one.at].label, duration(one.time_ns), one.what);
    let unseen = Vec::from_iter(
        ranks.iter().copied().filter(|one| one.ending.is_none() && !one.is_running && one.last_ns < time_ns),
    );
    let more =
        if let Some(next) = rest.iter().find(|next| suspect.is_doubtful && !next.is_doubtful && !next.is_survived) {
            format!("; next was {}", tell(next))
        } else if let Some(earlier) = rest.iter().find(|other| other.time_ns < time_ns) {
            format!("; before that, and survived, was {}", tell(earlier))
        } else if first.failures.is_empty() && !unseen.is_empty() {
            format!("; but it is not known when {} ended", names(unseen))
        } else {
            String::new()
        };
    let clocks = if members.iter().any(|one| one.host != first.host) { " by the hosts' clocks" } else { "" };
    let place =
        if first.rank.is_some() { format!(" (process {} on {})", first.pid, first.host) } else { String::new() };
    let message =
        format!("{}{place} failed first{clocks}, at {}: {}{more}", first.label, duration(time_ns), suspect.what);
    Some(FirstFailure { process: suspect.at, rank: first.rank, time_ns, message })
}

/// A line for each group that stands alike, the smallest first. Then how the ranks' launches differ.
pub fn standing(members: &[Member]) -> Vec<String> {
    let ranks = BTreeSet::from_iter(members.iter().filter_map(|one| one.rank));
    // Python's workers always end by `_exit`.
    let is_ordinary = |one: &&Member| one.is_launcher || (one.is_helper && one.has_vanished() && one.stuck_ns == 0);
    let members = Vec::from_iter(members.iter().filter(|one| !is_ordinary(one)));
    if members.iter().all(|one| one.has_ended_well()) {
        return Vec::new();
    }
    let mut groups = BTreeMap::<_, Vec<&Member>>::new();
    members.iter().for_each(|&one| groups.entry(format!("{}{}", one.state, one.whereabouts)).or_default().push(one));
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, group)| (group.len(), group[0].rank));
    let lines = groups.iter().take(MOST_GROUPS).map(|(state, group)| {
        let stuck = group.iter().map(|one| one.stuck_ns).min().filter(|&ns| ns > SAME_MOMENT_NS);
        format!(
            "{}: {state}{}",
            names(group.iter().copied()),
            stuck.map(|ns| format!(", for {}", duration(ns))).unwrap_or_default()
        )
    });
    let absent =
        Vec::from_iter((0..ranks.last().copied().unwrap_or(0)).filter(|rank| !ranks.contains(rank)).take(MOST_GROUPS));
    let absent = (!absent.is_empty()).then(|| {
        format!(
            "not here, so with no GPU call or in another folder: {}",
            some_of(absent.iter().map(|rank| format!("rank {rank}")))
        )
    });
    lines.chain(absent).chain(differences(&members)).collect()
}

fn differences(members: &[&Member]) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<&Member>>::new();
    for &one in members.iter().filter(|one| one.rank.is_some() && !one.is_helper && one.has_all) {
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
