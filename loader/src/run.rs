//! `gputrace run`: starts a program under the library, and adds what only a parent can see.

use crate::{child, cli, library, say};
use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use gputrace_trace::options::{OPTIONS, Output, Settings};
use gputrace_trace::run::{self, Run};
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::process::Command;
use std::time::SystemTime;
use std::{env, io};

const NO_CALL: &str = "\
the program made no CUDA or OpenCL call. Likely reasons:
  - it ended early, or chose its CPU path (no driver found, a CPU-only build, a device setting)
  - the GPU work is done in a process that it did not start: a server, a container, another host
  - something on the way cleared LD_PRELOAD: sudo, env -i, a setuid program, a sandbox
  - it is statically linked, or opens the driver with RTLD_DEEPBIND or dlmopen, which no preload can see
  - it uses another API, such as Vulkan, HIP or Level Zero";

pub fn run(matches: &ArgMatches) -> Result<i32> {
    let mut words = matches.get_many::<OsString>("program").into_iter().flatten();
    let mut command = Command::new(words.next().context("no program")?);
    command.args(words);
    let settings = configure(matches, &mut command)?;

    let mut preload = library::path()?.into_os_string();
    preload.extend(env::var_os("LD_PRELOAD").iter().flat_map(|others| [":".as_ref(), others.as_os_str()]));
    command.env("LD_PRELOAD", preload);

    // Without a temporary folder the program is still traced; only the closing remarks are lost.
    let folder = tempfile::Builder::new().prefix("gputrace-run-").tempdir().ok();
    let start_unix_ns = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let run = folder.as_ref().map(|folder| Run { start_unix_ns, folder: folder.path().into() });
    command.envs(run.iter().map(|run| (run::VARIABLE, run.to_value())));

    let status = match child::supervise(&mut command) {
        Ok(status) => status,
        Err(error) => {
            say(format_args!("cannot run {:?}: {error}", command.get_program()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    if let Some(run) = run.filter(|_| !settings.is_idle()) {
        conclude(&run);
    }
    drop(folder);
    Ok(child::end_like(status))
}

/// Checks the flags and variables, and hands them to the program's library as variables.
fn configure(matches: &ArgMatches, command: &mut Command) -> Result<Settings> {
    let cwd = env::current_dir().unwrap_or_default();
    let is_overridden =
        |name: &OsString| OPTIONS.iter().any(|option| name == option.variable && matches.contains_id(option.flag));
    let variables: Vec<_> = env::vars_os().filter(|(name, _)| !is_overridden(name)).collect();
    let (mut settings, problems) = Settings::from_variables(&variables, &cwd);
    if !problems.is_empty() {
        bail!(problems.join("\ngputrace: "));
    }
    for (option, value) in cli::apply_flags(matches, &mut settings, &cwd)? {
        command.env(option.variable, value);
    }
    command.envs(settings.absolute_paths());

    if let Some(folder) = &settings.record {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        created
            .and_then(|()| tempfile::tempfile_in(folder))
            .with_context(|| format!("--record: cannot write in {folder:?}"))?;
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

fn conclude(run: &Run) {
    if run.folder.exists() && !run.called_file().exists() {
        say(NO_CALL);
    }
    if let Ok(line) = fs::read(run.buried_failure_file()) {
        say(format_args!("the first failure, again:\n{}", String::from_utf8_lossy(&line).trim_end()));
    }
}
