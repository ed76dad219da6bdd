//! Opens the recordings that a command is given, picks the run, and shows how far reading has got.

use anyhow::{Result, ensure};
use clap::ArgMatches;
use gputrace_trace::options::Settings;
use gputrace_trace::recording::Recording;
use gputrace_trace::render::Log;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

/// Less is read in a moment.
const LONG_WORK: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runs {
    All,
    Last,
    /// From 1, the oldest first.
    Number(usize),
}

impl Runs {
    pub fn parse(text: &str) -> Result<Runs, &'static str> {
        match &text.trim().to_lowercase()[..] {
            "all" => Ok(Runs::All),
            "last" => Ok(Runs::Last),
            number => number
                .parse()
                .ok()
                .filter(|&number| number > 0)
                .map(Runs::Number)
                .ok_or("it must be a number from 1, last or all"),
        }
    }
}

pub fn folders(matches: &ArgMatches) -> Vec<&PathBuf> {
    matches.get_many("recording").into_iter().flatten().collect()
}

pub fn open(matches: &ArgMatches, default: Runs) -> Result<Recording> {
    pick(Recording::open_all(&folders(matches))?, matches.get_one("run").copied(), default)
}

pub fn pick(mut recording: Recording, given: Option<Runs>, default: Runs) -> Result<Recording> {
    let (count, runs) = (recording.jobs, given.unwrap_or(default));
    let lasts: HashMap<_, _> = recording.processes.iter().map(|process| (process.source, process.job)).collect();
    if let Runs::Number(number) = runs {
        ensure!(number <= count, "--run {number}: the recording's runs are numbered up to {count}");
    }
    recording.processes.retain(|process| match runs {
        Runs::All => true,
        Runs::Last => lasts.values().any(|&job| job == process.job),
        Runs::Number(number) => process.job == number - 1,
    });
    if count > 1 && given.is_none() {
        let which = match runs {
            Runs::All => "the times of each start at zero",
            _ if lasts.len() > 1 => "this is the last of each folder",
            _ => "this is the last",
        };
        recording
            .notes
            .push(format!("the recording holds {count} runs, and {which}; --run picks one by its number, or all"));
    }
    Ok(recording)
}

/// One for each dictionary, to be indexed by a process's.
pub fn logs<'a>(recording: &'a Recording, settings: &Settings, is_terminal: bool) -> Vec<Log<'a>> {
    recording.dictionaries.iter().map(|(_, names)| Log::new(settings, names, is_terminal)).collect()
}

/// It is drawn only if stderr is a terminal.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn of(recording: &mut Recording) -> Progress {
        let style = ProgressStyle::with_template("{wide_bar} {percent:>3}% of {total_bytes}, {eta} left");
        let bar = ProgressBar::hidden().with_style(style.expect("it is valid")).with_finish(ProgressFinish::AndClear);
        if std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            let own = bar.clone();
            bar.set_length(recording.follow(Arc::new(move |bytes| own.inc(bytes))));
        }
        if bar.length() > Some(LONG_WORK) {
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        Progress(bar)
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
