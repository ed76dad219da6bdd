//! `gputrace export`: a recording in another tool's format.

mod columns;
mod parquet;
mod perfetto;
mod protobuf;

use crate::reading::{self, Progress, Runs};
use crate::{cli, say};
use anyhow::{Context, Result};
use clap::ArgMatches;
use gputrace_trace::options::Settings;
use gputrace_trace::record::Entry;
use gputrace_trace::record::wire::Damaged;
use gputrace_trace::recording::Process;
use std::path::{Path, PathBuf};

pub fn export(matches: &ArgMatches) -> Result<()> {
    let mut settings = Settings::default();
    cli::apply_flags(matches, &mut settings, Path::new(""))?;
    let (mut recording, mut reader) = (reading::open(matches, Runs::Last)?, Reader::default());
    let path = matches.get_one::<PathBuf>("destination").context("no destination")?;
    let progress = Progress::of(&mut recording);
    match matches.get_one::<String>("to").is_some_and(|to| to.eq_ignore_ascii_case("parquet")) {
        true => parquet::export(&recording, settings, path, &mut reader)?,
        false => perfetto::export(&recording, &settings, path, &mut reader)?,
    }
    drop(progress);
    recording.notes.iter().chain(&reader.notes).chain(&recording.closing_notes()).for_each(say);
    if reader.damaged > 0 {
        say(format_args!("{} records are damaged, and were left out", reader.damaged));
    }
    Ok(())
}

#[derive(Default)]
struct Reader {
    notes: Vec<String>,
    damaged: u64,
}

impl Reader {
    /// Goes on past a damaged record, and stops at any other error.
    fn for_each(&mut self, process: &Process, mut visit: impl FnMut(&Entry) -> Result<()>) -> Result<()> {
        process.for_each(&mut self.notes, |entry| {
            visit(entry).or_else(|error| error.downcast().map(|Damaged| self.damaged += 1))
        })
    }
}
