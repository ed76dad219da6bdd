//! `gputrace run` and `gputrace lib`.

use gputrace_tests::{Run, Sandbox, built};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

#[test]
fn the_program_keeps_its_streams_status_and_signal() {
    let sandbox = Sandbox::default();
    let ran = sandbox.shell("echo in | \"$GPUTRACE\" run sh -c 'cat; echo \"$1\"; exit 7' - --trace").ran();
    assert_eq!((ran.status.code(), ran.stdout.as_str()), (Some(7), "in\n--trace\n"));
    assert_eq!(sandbox.gputrace("run -- sh -c").arg("kill -SEGV $$").ran().status.signal(), Some(libc::SIGSEGV));
}

#[test]
fn the_program_inherits_ignored_signals_and_closed_streams() {
    let state = "sh -c 'ls /proc/$$/fd; exec grep ^Sig[BI] /proc/self/status'";
    let run = |prefix| Sandbox::default().shell(&format!("trap '' PIPE HUP; exec {prefix} {state} <&-")).ok().stdout;
    assert_eq!(run("\"$GPUTRACE\" run --"), run(""));
}

#[test]
fn signals_are_passed_on() {
    let script = "trap 'echo caught; exit 3' TERM; echo ready; for i in $(seq 1000); do sleep 0.05; done";
    let sandbox = Sandbox::default();
    let mut child = sandbox.gputrace("run -t none -- sh -c").arg(script).stdout(Stdio::piped()).spawn().unwrap();
    let (mut stdout, mut said) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut said).unwrap();
    sandbox.shell(&format!("kill {}", child.id())).ok();
    stdout.read_to_string(&mut said).unwrap();
    assert_eq!((child.wait().unwrap().code(), said.as_str()), (Some(3), "ready\ncaught\n"));
}

#[test]
fn an_existing_preload_stays() {
    let ran = Sandbox::default().gputrace("run -- printenv LD_PRELOAD").env("LD_PRELOAD", "libm.so.6").ok();
    assert!(ran.stdout.ends_with(".so:libm.so.6\n"), "{}", ran.stdout);
}

#[test]
fn its_own_failures_exit_as_envs_do() {
    let sandbox = Sandbox::default();
    sandbox.write("data", "");
    for (line, code, message) in [
        ("run -- ./missing", 127, "No such file"),
        ("run -- ./data", 126, "Permission denied"),
        ("run -t cals -- touch started", 125, "--trace: there is no topic \"cals\"; the nearest is calls"),
        ("run --only cudaMalloc -- touch started", 125, "driver's cu* calls"),
        ("run --recrod x -- touch started", 125, "--record"),
        ("run --record data -- touch started", 125, "--record: cannot write"),
        ("run -o no/log -- touch started", 125, "--output: cannot write"),
    ] {
        let ran = sandbox.gputrace(line).ran();
        assert!(ran.status.code() == Some(code) && ran.stderr.contains(message), "{line}: {}", ran.stderr);
    }
    assert_eq!(sandbox.gputrace("run -- touch started").env("GPU_TRACE_FORMAT", "xml").ran().status.code(), Some(125));
    assert_eq!(sandbox.list("."), ["data"]);
}

#[test]
fn a_run_with_no_gpu_call_says_so() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    assert!(sandbox.gputrace("run -- true").ok().stderr.contains("no CUDA or OpenCL call. Likely reasons"));
    assert_eq!(sandbox.gputrace("run -t errors -- sh -c ./app;true").ok().stderr, "");
}

#[test]
fn a_buried_failure_is_repeated_at_the_end() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    let error = "error: CUDA_ERROR_INVALID_VALUE from cuInit(Flags=1)\n";
    let buried = sandbox.gputrace("run -- ./app fail-first 100").ok().stderr;
    let repeated = buried.rsplit(error).next().unwrap();
    assert!(
        repeated.starts_with("    at   app+0x") && repeated.lines().count() == 2 && buried.matches(error).count() == 2,
        "{buried}"
    );
    assert_eq!(sandbox.gputrace("run -- ./app fail-first 2").ok().stderr.matches(error).count(), 1);
}

#[test]
fn children_share_a_file_or_get_one_each() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.write("log", "mine\n");
    let ran = sandbox.gputrace("run -o log -- sh -c").arg("for i in 1 2 3; do ./app count 2000 & done; wait").ok();
    let log = sandbox.read("log");
    let whole = log.lines().filter(|line| line.matches("cuCtxSetLimit(").count() == 1 && line.ends_with("s>"));
    assert!(log.starts_with("mine\n") && whole.count() == 6000 && ran.stderr.contains("appending"));

    sandbox.gputrace("run -o part.%r.%p -- ./app children").env("RANK", "5").ok();
    assert_eq!(sandbox.list(".").iter().filter(|name| name.starts_with("part.5.")).count(), 4);
}

#[test]
fn it_works_from_a_folder_with_spaces() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    std::fs::create_dir(sandbox.path("my tools")).unwrap();
    sandbox.command(&["cp", &built("gputrace"), &built("libgputrace.so"), "my tools"]).ok();
    let script = "'my tools/gputrace' run -- ./app && LD_PRELOAD=$('my tools/gputrace' lib) ./app";
    let ran = sandbox.shell(script).env("XDG_CACHE_HOME", sandbox.path("")).ok();
    assert_eq!(ran.stderr.matches("cuDriverGetVersion(").count(), 2, "{}", ran.stderr);
}

#[test]
fn a_signal_to_the_whole_group_arrives_once() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    assert_eq!(sandbox.gputrace("run -t none -- ./app count-signals").process_group(0).ok().stdout, "2 done\n");
}
