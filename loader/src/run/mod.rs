//! `gputrace run`: starts a program under the library, and adds what only a parent can see.

mod configure;

use crate::aftermath::{self, Deaths};
use crate::{child, library, say};
use anyhow::{Context, Result};
use clap::ArgMatches;
use configure::{configure, export};
use gputrace_trace::dump::Edits;
use gputrace_trace::options::{Format, Output, Settings, Topic};
use gputrace_trace::recording::Recording;
use gputrace_trace::run::{self, Run, unix_ns};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, io};

const NO_CALL: &str = "\
the program made no CUDA or OpenCL call. Likely reasons:
  - it ended early, or chose its CPU path (no driver found, a CPU-only build, a device setting);
    `gputrace doctor` checks the drivers
  - the GPU work is done in a process that it did not start: a server, a container, another host
  - it became another user first; put `gputrace run` after that step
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
    let folder =
        tempfile::Builder::new().prefix("gputrace-run-").permissions(PermissionsExt::from_mode(0o700)).tempdir().ok();
    let run = folder.as_ref().map(|folder| Run { start_unix_ns: unix_ns(), folder: folder.path().into() });
    let exit_code = matches.get_one::<u8>("exit-code");
    let outer_failures = settings.run.as_ref().map(Run::failures_folder).filter(|folder| folder.is_dir());
    let failures = (exit_code.is_some() || outer_failures.is_some()).then(|| {
        let folder = run.as_ref().context("--exit-code: there is no temporary folder")?.failures_folder();
        let allow = |path: &Path, mode| fs::set_permissions(path, PermissionsExt::from_mode(mode));
        let made = fs::create_dir(&folder).and(allow(&folder, 0o1733)).and(allow(&folder.join(".."), 0o711));
        made.with_context(|| format!("--exit-code: cannot make {folder:?}")).map(|()| folder)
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
