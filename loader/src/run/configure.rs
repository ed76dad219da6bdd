//! Checks `run`'s options before the program starts, and hands them to its library.

use crate::{cli, say};
use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use gputrace_trace::options::{OPTIONS, Output, Settings, Topic};
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;

pub fn configure(matches: &ArgMatches) -> Result<Settings> {
    let cwd = env::current_dir().unwrap_or_default();
    let is_overridden =
        |name: &OsString| OPTIONS.iter().any(|option| name == option.variable && matches.contains_id(option.flag));
    let variables: Vec<_> = env::vars_os().filter(|(name, _)| !is_overridden(name)).collect();
    let (mut settings, problems) = Settings::from_variables(&variables, &cwd);
    if !problems.is_empty() {
        bail!(problems.join("\ngputrace: "));
    }
    let outer_record = settings.run.as_ref().and(env::var_os("GPU_TRACE_RECORD")).map(std::path::PathBuf::from);
    for (option, value) in cli::apply_flags(matches, &mut settings, &cwd)? {
        export(option.variable, value);
    }
    // This run speaks for its program. It has the options of one around it, as variables.
    settings.run.as_ref().map(|outer| File::create(outer.called_file()));
    if let Some((outer, own)) = outer_record.zip(settings.record.as_ref()).filter(|(outer, own)| outer != *own) {
        say(format_args!("this program is recorded to {own:?}, and not to {outer:?} as the run around it asks"));
    }
    if settings.keep.is_some() && settings.record.is_none() {
        say("--keep limits --record, and that is off");
    }
    settings.absolute_paths().for_each(|(variable, path)| export(variable, path));
    if (settings.only.is_some() || settings.skip.is_some()) && !settings.topics().has(Topic::Calls) {
        say("--only and --skip pick what the topic `calls` prints, and that topic is off");
    }

    if (!settings.kernels.is_empty() || settings.launches.is_some())
        && !settings.checks.sync
        && !settings.reads_buffers()
    {
        say(
            "--kernel and --launches pick the launches for --check sync or nan, --capture and --hash, and those are off",
        );
    }
    if settings.time && !settings.times_device() {
        say("--time needs --record, or the topic `summary` or `calls`, and those are off");
    }
    if settings.stacks.is_some() && !settings.wants(Topic::Calls) {
        say("--stacks adds to what the topic `calls` prints, and that topic is off");
    }

    for (flag, folder) in [("record", &settings.record), ("dump", &settings.dump), ("capture", &settings.capture)] {
        let Some(folder) = folder else { continue };
        let created = gputrace_trace::files::create_folders(folder);
        created
            .and_then(|()| tempfile::tempfile_in(folder))
            .with_context(|| format!("--{flag}: cannot write in {folder:?}"))?;
    }
    if let Output::File(pattern) = &settings.output
        && let Some(path) = pattern.fixed()
        // Opening and closing a named pipe would end its reader.
        && !fs::metadata(&path).is_ok_and(|found| !found.is_file() && !found.is_dir())
    {
        let opened = File::options().append(true).create(true).mode(0o600).open(&path);
        if opened.and_then(|file| file.metadata()).with_context(|| format!("--output: cannot write {path:?}"))?.len()
            > 0
        {
            say(format_args!("appending to {path:?}, which is not empty"));
        }
    }
    Ok(settings)
}

/// `Command::env` would sort the program's environment.
pub fn export(variable: &str, value: impl AsRef<OsStr>) {
    // SAFETY: gputrace has one thread.
    unsafe { env::set_var(variable, value) };
}
