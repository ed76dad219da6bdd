//! `gputrace report`: a recording as one screen, one object of JSON or one page.

mod gather;
mod html;
mod job;
mod memory;
mod peak;
mod problems;
mod text;
mod timeline;
mod verdict;

use crate::output::Output;
use crate::reading::{self, Progress, Runs};
use crate::{cli, say};
use anyhow::{Context, Result};
use clap::ArgMatches;
use gputrace_trace::options::{Format, Settings};
use gputrace_trace::render::uses_colour;
use gputrace_trace::summary::Summary;
use serde::Serialize;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Serialize)]
pub struct Report {
    recordings: Vec<String>,
    start_unix_ns: u64,
    duration_ns: u64,
    first_failure: Option<verdict::FirstFailure>,
    /// How the processes stand, where that is not just that all have exited well.
    standing: Vec<String>,
    problems: Vec<problems::Problem>,
    #[serde(flatten)]
    summary: Summary,
    memory: Vec<memory::Device>,
    alive: Vec<memory::Alive>,
    processes: Vec<job::Member>,
    notes: Vec<String>,
}

pub fn report(matches: &ArgMatches) -> Result<()> {
    let mut settings = Settings::default();
    cli::apply_flags(matches, &mut settings, Path::new(""))?;
    let mut recording = reading::open(matches, Runs::Last)?;
    let page = matches.get_one::<PathBuf>("html");
    let mut output = Output::create(page.map_or(Path::new("-"), |page| page), html::MARK)?;
    let (colour, names) = (page.is_none() && uses_colour(output.is_terminal()), reading::folders(matches));

    let progress = Progress::of(&mut recording);
    let (mut report, extras) = gather::gather(&recording, colour, page.is_some())?;
    drop(progress);
    report.recordings = names.iter().map(|name| name.display().to_string()).collect();
    let content = match (page, settings.format) {
        (Some(_), _) => html::page(&report, extras)?,
        (_, Format::Json) => serde_json::to_string(&report)? + "\n",
        _ => text::screen(&report, *matches.get_one("top").context("it has a default")?, colour),
    };
    output.write_all(content.as_bytes()).context("cannot write the report")?;
    output.finish()?;
    report.notes.iter().filter(|_| page.is_some()).map(crate::printable).for_each(say);
    Ok(())
}
