//! The report as one screen.

use super::problems::Problem;
use super::{Report, job};
use crate::printable;
use gputrace_trace::render::{Table, duration, site};
use gputrace_trace::words::{counted, grouped, listed, size};
use std::collections::BTreeSet;

/// A problem takes about as many lines as so many rows.
const ROWS_FOR_A_PROBLEM: usize = 2;

pub fn headline(report: &Report) -> String {
    let (members, calls) =
        (&report.processes, report.processes.iter().map(|one| one.calls).fold(0, u64::saturating_add));
    let programs = BTreeSet::from_iter(members.iter().map(|one| gputrace_trace::stack::file_name(&one.program)));
    let hosts = BTreeSet::from_iter(members.iter().map(|one| &one.host)).len();
    format!(
        "{}: {} in {}, from {} on {}",
        listed(programs.into_iter().take(3)),
        counted(calls, "call", "calls"),
        duration(report.duration_ns),
        counted(members.len() as u64, "process", "processes"),
        if hosts == 1 { members[0].host.clone() } else { format!("{hosts} hosts") },
    )
}

/// What has become of a problem, and who has had it.
pub fn aftermath(report: &Report, problem: &Problem) -> String {
    let followers: u128 = problem.followers.iter().map(|follower| u128::from(follower.count)).sum();
    let parts = [
        (problem.count > 1).then(|| format!("{} times", grouped(problem.count))),
        (report.processes.len() > 1)
            .then(|| format!("in {}", job::names(problem.processes.iter().map(|&at| &report.processes[at])))),
        (followers > 0)
            .then(|| format!("with {} that followed from it", counted(followers, "later error", "later errors"))),
        problem.recovered.then(|| "and a retry succeeded".into()),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    if parts.is_empty() { String::new() } else { format!("it happened {}", parts.join(", ")) }
}

/// Each table has at most `most` rows.
pub fn screen(report: &Report, most: usize, colour: bool) -> String {
    let line = |text: &str| printable(text) + "\n";
    let mut text = line(&headline(report));
    text.extend(report.first_failure.iter().map(|first| line(&first.message)));
    text.extend(report.standing.iter().map(|standing| line(&format!("  {standing}"))));

    let (shown, rest) = report.problems.split_at(report.problems.len().min(most.div_ceil(ROWS_FOR_A_PROBLEM)));
    for problem in shown {
        text += &format!("\n{}", problem.text.replacen("gputrace: ", "", 1));
        text.extend(
            Some(aftermath(report, problem)).filter(|words| !words.is_empty()).map(|words| line(&format!("  {words}"))),
        );
    }
    match (shown, rest) {
        ([], []) if report.first_failure.is_none() => text += "no GPU call failed\n",
        (_, []) => {}
        _ => text += &format!("and {} more; --top shows more, and `gputrace show -t errors` all\n", rest.len()),
    }
    if !report.summary.slow.is_empty() {
        text += &format!("\n{}", report.summary.slow_text(most, colour));
    }
    text += &report.summary.tables_text(most, colour);
    for table in tables(report).map(|table| table.text(most, colour)).iter().filter(|table| !table.is_empty()) {
        text += &format!("\n{table}");
    }
    let hint = (report.processes.iter().all(|one| one.device_ns == 0) && !report.summary.kernels.is_empty())
        .then(|| "record with --time for the times of kernels and the bandwidth of copies".to_owned());
    let notes = String::from_iter(report.notes.iter().chain(&hint).map(|note| line(&format!("note: {note}"))));
    if notes.is_empty() { text } else { format!("{text}\n{notes}") }
}

fn tables(report: &Report) -> [Table; 4] {
    let (has_many, unless_zero) = (
        report.processes.len() > 1,
        |number, show: fn(u64) -> String| if number == 0 { String::new() } else { show(number) },
    );
    let memory = Table::new(["peak", "at the end", "allocations", "memory"], &report.memory, |row| {
        let name = row.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let owner = if has_many { format!("{}, ", report.processes[row.process].label) } else { String::new() };
        [size(row.peak_bytes), size(row.live_bytes), grouped(row.allocations), format!("{owner}{}{name}", row.device)]
    });
    let holders = report.memory.first().map_or(&[][..], |device| &device.at_peak);
    let holders = Table::new(["at the peak", "allocations", "held by"], holders, |row| {
        [size(row.bytes), grouped(row.count), format!("memory{}", site(row.site.as_ref()))]
    });
    let leaks = Vec::from_iter(report.alive.iter().filter(|row| row.growing));
    let leaks = Table::new(["leaked", "bytes", "objects"], &leaks, |row| {
        [
            grouped(row.count),
            unless_zero(row.bytes, size),
            format!("{} from {}{}", row.kind, row.function, site(row.site.as_ref())),
        ]
    });
    let members = if has_many { &report.processes[..] } else { &[] };
    let processes = Table::new(["calls", "launches", "on device", "blocked", "process"], members, |row| {
        let [device, blocked] = [row.device_ns, row.blocked_ns].map(|ns| unless_zero(ns, duration));
        [grouped(row.calls), grouped(row.launches), device, blocked, format!("{}, {}", row.label, row.state)]
    });
    [memory, holders, leaks, processes]
}
