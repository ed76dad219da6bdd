//! `--on-error`, `--ignore`, `--exit-code` and `--fail`.

use gputrace_tests::{Run, Sandbox, built, line_of};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

const PROGRAM: &str = "programs/failures.c";

fn line(marker: &str) -> String {
    format!("failures.c:{}", line_of(PROGRAM, marker))
}

#[test]
fn exit_prints_the_failure_and_ends_the_program() {
    let sandbox = Sandbox::with_both("failures");
    let ran = sandbox.gputrace("run -t none --on-error exit -- ./app range").ran();
    assert!(
        ran.status.code() == Some(1) && ran.stdout.is_empty() && ran.stderr.contains(&line("range")),
        "{}",
        ran.stderr
    );
    let ran = sandbox.preloaded(&["./app", "null"]).env("GPU_TRACE_ON_ERROR", " Exit\r").ran();
    assert!(ran.status.code() == Some(1) && !ran.stderr.contains("NULL kernel"), "{}", ran.stderr);
    for ignore in ["clEnqueueRead*", "clEnqueueReadBuffer:invalid_value", "%copy:-30"] {
        let ran = sandbox
            .gputrace(&format!("run -t errors --on-error exit --exit-code 9 --ignore {ignore} -- ./app range"))
            .ok();
        assert_eq!(ran.stdout + &ran.stderr, "done\n");
    }
    assert_eq!(sandbox.gputrace("run --on-error exit --ignore %copy:-5 -- ./app range").ran().status.code(), Some(1));
}

fn gdb(sandbox: &Sandbox, options: &str, commands: &[&str], rest: &[&str]) -> String {
    let mut command = sandbox.gputrace(&format!("run {options} -- gdb -q -batch -nx"));
    command
        .env_remove("DEBUGINFOD_URLS")
        .args(commands.iter().flat_map(|command| ["-ex", command]))
        .args(rest)
        .ran()
        .stdout
}

#[test]
fn trap_stops_gdb_at_the_users_line_and_goes_on() {
    let sandbox = Sandbox::with_both("failures");
    let seen =
        gdb(&sandbox, "-t errors --on-error trap", &["run", "backtrace", "continue"], &["--args", "./app", "range"]);
    let (stopped, after) = seen.split_once(&line("range")).unwrap_or_else(|| panic!("{seen}"));
    assert!(stopped.contains("SIGTRAP") && stopped.contains("in main ("), "{seen}");
    // gdb may lose track of a threaded program as it exits, so the proof of going on is the program's last line.
    assert!(after.contains("done\n"), "{seen}");
}

#[test]
fn trap_waits_for_a_debugger_that_is_not_there_yet() {
    let sandbox = Sandbox::with_both("failures");
    let mut command = sandbox.gputrace("run -t errors --on-error trap -- ./app range");
    let mut program = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(program.stderr.take().unwrap()).lines().map(Result::unwrap);
    let advice = lines.find_map(|line| Some(line.split_once("waiting for a debugger: ")?.1.to_owned())).unwrap();
    let seen = sandbox.shell(&format!("DEBUGINFOD_URLS= {advice} -ex backtrace -ex detach -q -batch -nx")).ran().stdout;
    if !seen.contains(&line("range")) {
        program.kill().unwrap();
    }
    assert!(program.wait().unwrap().success(), "{seen}");
}

#[test]
fn abort_leaves_a_core_with_the_failing_call() {
    let sandbox = Sandbox::with_both("failures");
    let status = sandbox
        .shell(&format!("ulimit -Sc 0; exec {} run --on-error abort -- ./app range", built("gputrace")))
        .ran()
        .status;
    assert_eq!(status.signal(), Some(libc::SIGABRT));
    let Some(core) = sandbox.list(".").into_iter().find(|name| name.starts_with("core")) else {
        return println!("skipped the rest: this machine puts no core in the current folder");
    };
    let seen = gdb(&sandbox, "-t none", &["backtrace"], &["app", &core]);
    assert!(seen.contains(&line("range")), "{seen}");
}

#[test]
fn exit_code_counts_real_failures_in_any_process() {
    let sandbox = Sandbox::with_both("failures");
    let code = |options: &str, script: &str| {
        sandbox.gputrace(&format!("run --exit-code 42 {options} -- sh -c")).arg(script).ran().status.code().unwrap()
    };
    assert_eq!(code("-t none", "./app range; true"), 42);
    assert_eq!(code("", "./app leak"), 42);
    assert_eq!(code("", "./app healthy; exit 7"), 7);
    assert_eq!(code("", "./app retry"), 0);
    assert_eq!(code("--fail clCreateBuffer:-4:3", "./app allocate"), 0);
    assert!(sandbox.gputrace("run -- ./app retry").ok().stderr.contains("; a retry succeeded\n"));
}

#[test]
fn fail_makes_the_chosen_calls_fail_and_marks_them() {
    let sandbox = Sandbox::with_both("failures");
    for (pattern, results) in
        [("OUT_OF_RESOURCES:3", "0 -5 0"), ("-4:3..", "0 -4 -4"), ("-4:2,clCreateBuffer:-6:4", "-4 0 -6")]
    {
        let ran =
            sandbox.gputrace(&format!("run --on-error exit --fail clCreateBuffer:{pattern} -- ./app allocate")).ok();
        assert_eq!(ran.stdout, format!("{results} done\n"));
        assert!(
            ran.stderr.contains(" (injected) <") && ran.stderr.contains("cause: --fail has made"),
            "{}",
            ran.stderr
        );
    }
    let missed = sandbox
        .gputrace("run -t errors --fail clCreateBuffer:-4:999,clCreateBuffer:-4:1 -- ./app allocate")
        .ok()
        .stderr;
    assert!(missed.contains("--fail clCreateBuffer:-4:999 has made no call") && !missed.contains(":1 has"), "{missed}");
    sandbox.gputrace("run --record rec --fail clFinish:-5 -- ./app healthy").ran();
    let shown = sandbox.gputrace("show rec --only clFinish --format json").ok().stdout;
    assert!(shown.contains("\"result\":\"CL_OUT_OF_RESOURCES\",\"injected\":true"), "{shown}");
    assert_eq!(sandbox.gputrace("run --fail clFinish -- ./app healthy").ran().status.code(), Some(125));
}

#[test]
fn exit_code_counts_a_process_that_has_become_another_user() {
    let (sandbox, other) = (Sandbox::with_both("failures"), "setpriv --reuid 65534 --regid 65534 --clear-groups");
    let copy = "cp \"$GPUTRACE\" $(\"$GPUTRACE\" lib) . && chmod 777 .";
    if !sandbox.shell(&format!("{copy} && {other} ./gputrace --version")).ran().status.success() {
        return gputrace_tests::skip("no process can become another user here");
    }
    let ran =
        sandbox.shell(&format!("POCL_CACHE_DIR=$PWD/cache ./gputrace run --exit-code 42 -- {other} ./app range")).ran();
    assert_eq!(ran.status.code(), Some(42), "{}", ran.stderr);
}
