//! `gputrace show`: the log, from a recording.

use crate::batches::{self, Scratch};
use crate::output::Output;
use crate::reading::{self, Progress, Runs};
use crate::{aftermath, cli, say};
use anyhow::Result;
use clap::ArgMatches;
use gputrace_trace::event::Event;
use gputrace_trace::options::{Settings, Topic};
use gputrace_trace::record::{Body, Entry};
use gputrace_trace::recording::{Process, Recording};
use gputrace_trace::summary::{Profile, Totals};
use std::path::Path;

pub fn show(matches: &ArgMatches) -> Result<()> {
    let mut settings = Settings::default();
    cli::apply_flags(matches, &mut settings, Path::new(""))?;
    let (mut recording, mut stdout) = (reading::open(matches, Runs::All)?, Output::create("-".as_ref(), "")?);
    let progress = (!stdout.is_pipe()).then(|| Progress::of(&mut recording));
    let logs = reading::logs(&recording, &settings, stdout.is_terminal());

    let make = |process: &Process, entry: &Entry, scratch: &mut Scratch, lines: &mut Vec<u8>| {
        logs[process.dictionary].render(entry, process, &mut scratch.memo, lines)
    };
    let (notes, damaged) = batches::write((&mut stdout, "the log"), make, |feed| {
        let notes = recording.for_each(|process, entry| match &entry.body {
            // A worker would make nothing of it, and handing it over costs more than asking.
            Body::Call(call) if logs[process.dictionary].leaves_out(call) => Ok(()),
            _ => feed.push(process, entry),
        })?;
        drop(progress);
        for process in recording.processes.iter().filter(|_| settings.topics().has(Topic::Summary)) {
            print_summary(&recording, process, |entry| feed.push(process, entry))?;
        }
        Ok(notes)
    })?;
    let closing_notes = recording.closing_notes();
    if settings.topics().has(Topic::Errors) {
        aftermath::of_recording(&recording, &settings).iter().for_each(say);
    }
    recording.notes.iter().chain(&notes).chain(&closing_notes).for_each(say);
    if damaged > 0 {
        say(format_args!("{damaged} records are damaged, and were left out"));
    }
    Ok(())
}

/// What the process would have logged at exit, unless it did.
fn print_summary(recording: &Recording, process: &Process, print: impl FnOnce(&Entry) -> Result<()>) -> Result<()> {
    let (mut profile, mut has_own, mut time_ns) = (Profile::default(), false, 0);
    process.for_each(&mut Vec::new(), |entry| {
        has_own |= matches!(profile.add(entry), Ok(Some(Event::Summary(_))));
        time_ns = time_ns.max(entry.end_ns());
        Ok(())
    })?;
    let (mut totals, info) = (Totals::default(), &process.manifest.process);
    totals.add(&profile, 0, recording.dictionary_of(process), process);
    let json = serde_json::to_vec(&Event::Summary(totals.summary()))?;
    let entry = Entry { pid: info.pid, rank: info.rank, tid: info.pid, time_ns, body: Body::Event(&json) };
    if has_own { Ok(()) } else { print(&entry) }
}
