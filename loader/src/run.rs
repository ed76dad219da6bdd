//! `gputrace run`: starts a program under the library, and adds what only a parent can see.

use crate::aftermath::{self, Deaths};
use crate::{child, cli, library, say};
use anyhow::{Context, Result, bail};
use clap::ArgMatches;
use gputrace_trace::dump::Edits;
use gputrace_trace::options::{Format, OPTIONS, Output, Settings, Topic};
use gputrace_trace::recording::Recording;
use gputrace_trace::run::{self, Run, unix_ns};
use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::{env, io};

const NO_CALL: &str = "\
the program made no CUDA or OpenCL call. Likely reasons:
  - it ended early, or chose its CPU path (no driver found, a CPU-only build, a device setting);
    `gputrace doctor` checks the drivers
  - the GPU work is done in a process that it did not start: a server, a container, another host
  - it left the work to a child that is still running
  - something on the way cleared LD_PRELOAD: sudo, env -i, a setuid program, a sandbox
  - it is statically linked, or opens the driver with RTLD_DEEPBIND or dlmopen, which no preload can see
  - it uses another API, such as Vulkan, HIP or Level Zero";

pub fn run(matches: &ArgMatches) -> Result<i32> {
    let mut words = matches.get_many::<OsString>("program").into_iter().flatten();
    let mut command = Command::new(words.next().context("no program")?);
    command.args(words);
    let settings = configure(matches)?;
    let edits = settings
        .replace
        .as_ref()
        .map(|dump| Edits::find(dump).with_context(|| format!("--replace: cannot use {dump:?}")));
    let edits = edits.transpose()?;

    let mut preload = library::path()?.into_os_string();
    // An outer `run` may have given another copy, which would log each call again.
    let others = env::var_os("LD_PRELOAD").unwrap_or_default();
    let others = others.as_bytes().split(|byte| b": ".contains(byte)).map(OsStr::from_bytes);
    preload.extend(
        others.filter(|other| !other.is_empty() && !library::is_copy(other)).flat_map(|other| [":".as_ref(), other]),
    );
    export("LD_PRELOAD", preload);

    // Without a temporary folder the program is still traced; only the closing remarks are lost.
    let folder = tempfile::Builder::new().prefix("gputrace-run-").tempdir().ok();
    let run = folder.as_ref().map(|folder| Run { start_unix_ns: unix_ns(), folder: folder.path().into() });
    let exit_code = matches.get_one::<u8>("exit-code");
    let outer_failures = settings.run.as_ref().map(Run::failures_folder).filter(|folder| folder.is_dir());
    let failures = (exit_code.is_some() || outer_failures.is_some()).then(|| {
        let folder = run.as_ref().context("--exit-code: there is no temporary folder")?.failures_folder();
        fs::create_dir(&folder).with_context(|| format!("--exit-code: cannot make {folder:?}")).map(|()| folder)
    });
    let failures = failures.transpose()?;
    if let Some(run) = &run {
        export(run::VARIABLE, run.to_value());
        settings.output.descriptor().inspect(|&fd| share_stream(run, fd));
    }

    let watched = run.as_ref().filter(|run| settings.record.is_some() && fs::create_dir(run.ranks_folder()).is_ok());
    let mut deaths = Deaths::default();
    let status = match child::supervise(&mut command, watched.map(|run| || deaths.look(run))) {
        Ok(status) => status,
        Err(error) => {
            say(format_args!("cannot run {:?}: {error}", command.get_program()));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };
    if let Some(run) = run.filter(|_| !settings.is_idle()) {
        deaths.look(&run);
        conclude(&run, &settings, edits, status);
        complete_recording(&run, &settings, &deaths, status);
    }
    let has_failed = failures.and_then(|folder| fs::read_dir(folder).ok()?.next()).is_some();
    if let Some(outer) = outer_failures.filter(|_| has_failed) {
        let _ = File::create(outer.join(std::process::id().to_string()));
    }
    drop(folder);
    Ok(exit_code
        .filter(|_| has_failed && status.signal().is_none())
        .map_or_else(|| child::end_like(status), |&code| code.into()))
}

/// Checks the flags and variables, and hands them to the program's library as variables.
fn configure(matches: &ArgMatches) -> Result<Settings> {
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
        let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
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
fn export(variable: &str, value: impl AsRef<OsStr>) {
    // SAFETY: gputrace has one thread.
    unsafe { env::set_var(variable, value) };
}

/// Lets a process whose own stream is redirected or captured still log to this one.
fn share_stream(run: &Run, fd: i32) {
    let path = format!("/proc/{}/fd/{fd}", std::process::id());
    if fs::metadata(&path).is_ok_and(|found| found.is_file()) {
        // SAFETY: it only sets a flag. Without it, writes here would overwrite what others append.
        unsafe { libc::fcntl(fd, libc::F_SETFL, libc::fcntl(fd, libc::F_GETFL) | libc::O_APPEND) };
    }
    // Without the link, each process logs to its own stream.
    let _ = std::os::unix::fs::symlink(path, run.stream_link(fd));
}

fn complete_recording(run: &Run, settings: &Settings, deaths: &Deaths, status: ExitStatus) {
    let recording = settings.record.as_ref().and_then(|folder| Recording::open(folder).ok());
    for process in recording.iter().flat_map(|recording| &recording.processes) {
        if process.manifest.run == Some(run.start_unix_ns) {
            deaths.record(process, status);
            // If it fails, `show` looks the symbols up itself.
            let _ = process.save_symbols();
        }
    }
}

fn conclude(run: &Run, settings: &Settings, edits: Option<Edits>, status: ExitStatus) {
    let remark = |message: &str| match (settings.format, &settings.output) {
        (Format::Json, Output::Stderr) => {
            let (pid, time_ns) = (std::process::id(), unix_ns().saturating_sub(run.start_unix_ns));
            let notice =
                serde_json::json!({"type": "notice", "pid": pid, "tid": pid, "time_ns": time_ns, "message": message});
            let _ = writeln!(io::stderr(), "{notice}");
        }
        _ => say(message),
    };
    if run.folder.exists() && !run.called_file().exists() {
        return remark(NO_CALL);
    }
    for complaint in
        edits.iter().flat_map(|edits| edits.complaints(|folder, stage| run.use_file(folder, stage).exists()))
    {
        remark(&complaint);
    }
    if let Ok(line) = fs::read(run.buried_failure_file()) {
        remark(&format!("the first failure, again:\n{}", String::from_utf8_lossy(&line).trim_end()));
    }
    if settings.topics().has(Topic::Errors) {
        aftermath::of_run(run, settings, status).iter().for_each(|process| remark(process));
    }
}
