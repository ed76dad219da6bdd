//! `gputrace show`: the log, from a recording.

use crate::{cli, say};
use anyhow::{Context, Result};
use clap::ArgMatches;
use gputrace_trace::options::Settings;
use gputrace_trace::recording::Recording;
use gputrace_trace::render::Log;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

const BATCH: usize = 64 << 10;

pub fn show(matches: &ArgMatches) -> Result<()> {
    let mut settings = Settings::default();
    cli::apply_flags(matches, &mut settings, Path::new(""))?;
    let recording = Recording::open(matches.get_one::<PathBuf>("recording").context("no recording")?)?;
    let mut stdout = io::stdout().lock();
    let logs: Vec<_> =
        recording.dictionaries.iter().map(|(_, names)| Log::new(&settings, names, stdout.is_terminal())).collect();

    let (mut lines, mut damaged) = (Vec::new(), 0u64);
    let notes = recording.for_each(|process, entry| {
        damaged += u64::from(logs[process.dictionary].render(entry, process, &mut lines).is_err());
        if lines.len() >= BATCH {
            stdout.write_all(&lines).context("cannot write the log")?;
            lines.clear();
        }
        Ok(())
    })?;
    stdout.write_all(&lines).context("cannot write the log")?;
    recording.notes.iter().chain(&notes).for_each(say);
    if damaged > 0 {
        say(format_args!("{damaged} records are damaged, and were left out"));
    }
    Ok(())
}
