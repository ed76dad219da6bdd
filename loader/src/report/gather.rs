//! Reads each process once, and keeps only what does not grow with its calls.

use super::html::Extras;
use super::job::{self, Member};
use super::memory::Memory;
use super::problems::{Problems, Troubles};
use super::{Report, verdict};
use anyhow::Result;
use gputrace_trace::event::Event;
use gputrace_trace::objects::Change;
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::Recording;
use gputrace_trace::summary::{Profile, Totals};

const MOST_NOTES: usize = 20;

/// The timeline and the sources are gathered only `for_page`.
pub fn gather(recording: &Recording, colour: bool, for_page: bool) -> Result<(Report, Extras)> {
    let (mut totals, mut problems, mut memory) = (Totals::default(), Problems::default(), Memory::default());
    let (mut members, mut extras, mut notes, mut notices) =
        (Vec::new(), Extras::default(), recording.notes.clone(), Vec::new());
    let (mut damaged, mut processes) = (0u64, Vec::from_iter(&recording.processes));
    processes.sort_by_key(|process| {
        (process.job, process.manifest.process.rank.unwrap_or(u32::MAX), process.manifest.process.pid)
    });
    for (at, process) in processes.into_iter().enumerate() {
        let (dictionary, mut member) = (recording.dictionary_of(process), Member::new(process));
        let (mut profile, mut troubles) = (Profile::default(), Troubles::default());
        let mut add = |entry: &Entry| {
            member.add(entry, dictionary, process);
            if let (Body::Call(call), false) = (&entry.body, for_page) {
                profile.add_call(entry, call);
                return Ok(());
            }
            let event = profile.add(entry)?;
            if for_page {
                extras.timeline.add((at, member.until_ns), entry, event.as_ref(), dictionary, process)?;
            }
            match (entry.body, event) {
                (Body::Change(bytes), _) => memory.add(at, entry.time_ns, &Change::read(bytes)?),
                (_, None) => {}
                (_, Some(Event::Memory(census))) if census.message.is_none() => memory.add_census(at, &census, process),
                (_, Some(Event::Source(source))) if for_page => extras.add_source(source, process),
                (_, Some(Event::Notice { message })) if notices.len() < MOST_NOTES && !notices.contains(&message) => {
                    notices.push(message)
                }
                (_, Some(event)) => troubles.add(entry, event),
            }
            Ok::<(), gputrace_trace::record::wire::Damaged>(())
        };
        process.for_each(&mut notes, |entry| {
            damaged += u64::from(add(entry).is_err());
            Ok(())
        })?;
        memory.end_process(at, process);
        totals.add(&profile, at, dictionary, process);
        let failures = problems.add(troubles, at, dictionary, process, colour);
        member.finish(&profile, failures, dictionary, process);
        members.push(member);
    }
    notes.extend(notices.into_iter().chain(recording.closing_notes()));
    notes.extend((damaged > 0).then(|| format!("{damaged} records are damaged, and were left out")));
    job::label(&mut members);
    let (devices, alive) = memory.finish(&mut extras.memory);
    let report = Report {
        recordings: Vec::new(),
        start_unix_ns: recording.processes.iter().map(|process| process.start_unix_ns).min().unwrap_or(0),
        duration_ns: members
            .iter()
            .map(|member| member.last_ns.max(member.until_ns * u64::from(member.stuck_ns > 0)))
            .max()
            .unwrap_or(0),
        first_failure: verdict::first_failure(&members),
        standing: verdict::standing(&members),
        problems: problems.finish(),
        summary: totals.summary(),
        memory: devices,
        alive,
        processes: members,
        notes,
    };
    Ok((report, extras))
}
