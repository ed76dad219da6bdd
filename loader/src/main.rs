//! The `gputrace` command.

// Rust's own start-up ignores SIGPIPE and fills closed standard streams, and the traced program
// must inherit both as they were. It also lets `show | head` end quietly.
#![no_main]

mod aftermath;
mod batches;
mod captures;
mod child;
mod cli;
mod diff;
mod doctor;
mod drafts;
mod export;
mod library;
mod manual;
mod output;
mod reading;
mod replay;
mod report;
mod run;
mod show;

use gputrace_trace::render::printable;
use rustix::process::{Resource, getrlimit};
use std::ffi::{OsString, c_char, c_int};
use std::fmt::Display;
use std::io::Write;

/// gputrace's own failure, as `env` and `timeout` report theirs.
const FAILURE: i32 = 125;
/// Of `ulimit -v`.
const TIGHT_ADDRESS_SPACE: u64 = 2 << 30;

fn say(message: impl Display) {
    // With no stderr there is nobody to tell.
    let _ = writeln!(std::io::stderr(), "gputrace: {message}");
}

#[unsafe(no_mangle)]
extern "C" fn main(_: c_int, _: *const *const c_char) -> c_int {
    if getrlimit(Resource::As).current.is_some_and(|limit| limit < TIGHT_ADDRESS_SPACE) {
        // SAFETY: it only tunes malloc, which would reserve 64 MiB for each thread.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    let matches = cli::command().try_get_matches().unwrap_or_else(|error| {
        let _ = error.print();
        let first = std::env::args_os().nth(1);
        if error.use_stderr() && first.is_some_and(|first| cli::command().find_subcommand(first).is_none()) {
            say("to trace a program: gputrace run [OPTIONS] -- PROGRAM");
        }
        std::process::exit(if error.use_stderr() { FAILURE } else { 0 })
    });
    let result = match matches.subcommand() {
        Some(("run", matches)) => run::run(matches),
        Some(("show", matches)) => show::show(matches).map(|()| 0),
        Some(("report", matches)) => report::report(matches).map(|()| 0),
        Some(("export", matches)) => export::export(matches).map(|()| 0),
        Some(("diff", matches)) => diff::diff(matches),
        Some(("replay", matches)) => replay::replay(matches),
        Some(("doctor", _)) => doctor::doctor(),
        Some(("man", _)) => manual::man().map(|()| 0),
        Some(("reference", _)) => manual::reference().map(|()| 0),
        Some(("completions", matches)) => {
            manual::completions(*matches.get_one("shell").expect("it is required")).map(|()| 0)
        }
        Some(("probe", matches)) => {
            let [api, library] =
                ["api", "library"].map(|name| matches.get_one::<OsString>(name).cloned().unwrap_or_default());
            doctor::probe::main(&api.to_string_lossy(), &library).map(|()| 0).map_err(Into::into)
        }
        _ => library::print().map(|()| 0),
    };
    std::process::exit(result.unwrap_or_else(|error| {
        say(Vec::from_iter(format!("{error:#}").lines().map(printable)).join("\n"));
        FAILURE
    }))
}
