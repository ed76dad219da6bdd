//! Whatever a program does, it behaves as it does untraced.

use gputrace_tests::{Log, Run, Sandbox, built, dep, root};
use std::process::Command;

/// All that only observes.
const EVERYTHING: &str = "run -t all -o log --record rec --time --";

pub fn hardships() -> Sandbox {
    Sandbox::with_both("hardships")
}

pub fn wait_for(sandbox: &Sandbox, file: &str) {
    sandbox.shell(&format!("timeout 60 sh -c 'until [ -e {file} ]; do sleep 0.01; done'")).ok();
}

fn shown(sandbox: &Sandbox, folder: &str) -> Log {
    Log::parse(&sandbox.gputrace(&format!("show {folder} --only cuCtxSetLimit --format json")).ok().stdout)
}

/// Gives how many steps are in the recording.
#[track_caller]
fn assert_unchanged(sandbox: &Sandbox, line: &str) -> usize {
    let run = |prefix: &str| sandbox.shell(&format!("rm -rf rec log; timeout 100 {prefix} {line}")).ok().stdout;
    let untraced = run("");
    assert!(untraced.contains("done"));
    for prefix in ["env LD_PRELOAD=$(\"$GPUTRACE\" lib) GPU_TRACE=errors", &format!("\"$GPUTRACE\" {EVERYTHING}")] {
        assert_eq!(run(prefix), untraced, "{prefix}");
    }
    assert!(!sandbox.read("log").contains("tracing is off"));
    shown(sandbox, "rec").calls("").len()
}

#[test]
fn threads_children_and_handlers() {
    let sandbox = hardships();
    for (scenario, steps) in
        [("threads", 64 * 20), ("spawns", 5), ("handlers", 3), ("descriptors", 3001), ("dangling", 0)]
    {
        assert_eq!(assert_unchanged(&sandbox, &format!("./app {scenario}")), steps, "{scenario}");
    }
    assert!(assert_unchanged(&sandbox, "./app forks") > 30);
}

#[test]
fn a_hundred_thousand_threads_take_no_more_room_than_a_few() {
    let sandbox = hardships();
    sandbox.gputrace("run -t summary --record rec -- ./app short-lived 100000").ok();
    assert_eq!(sandbox.report("rec")["calls"][0]["count"], 100_000);
    assert!(sandbox.shell("ls rec/*/ | grep -c 'lane-[0-9]*$'").ok().stdout.trim().parse::<u32>().unwrap() <= 8);
}

#[test]
fn a_driver_may_be_closed_and_another_opened_in_its_place() {
    let sandbox = hardships();
    for (name, version) in [("libeven.so", 2), ("libodd.so", 3)] {
        sandbox.library("programs/fake_cuda.c", name, &format!("-DWHO={version}"));
    }
    assert_unchanged(&sandbox, "./app reopens");
    assert_eq!(sandbox.read("log").matches("cuDriverGetVersion(driverVersion=>3)").count(), 10);
}

#[test]
fn a_daemon_outlives_run_and_goes_on_recording() {
    let sandbox = hardships();
    for options in ["-t errors", "--record rec"] {
        sandbox
            .shell(&format!("rm -f go finished; \"$GPUTRACE\" run {options} -- ./app daemon 5000; touch go"))
            .env("TMPDIR", sandbox.path(""))
            .ok();
        wait_for(&sandbox, "finished");
    }
    assert_eq!(shown(&sandbox, "rec").calls("").len(), 5001);
    assert!(!sandbox.list(".").iter().any(|name| name.starts_with("gputrace-run")));
}

#[test]
fn stderr_may_be_closed_broken_or_full() {
    let sandbox = hardships();
    for redirection in ["2>&-", "2>/dev/full", "2> >(exit)", "2</dev/null"] {
        for prefix in [
            "\"$GPUTRACE\" run --record rec --only cu* --",
            "env LD_PRELOAD=$(\"$GPUTRACE\" lib) GPU_TRACE_RECORD=rec GPU_TRACE=all",
        ] {
            let ran = sandbox.shell(&format!("rm -rf rec; {prefix} ./app fail-after 2000 {redirection}")).ran();
            assert_eq!((ran.status.code(), &ran.stdout[..]), (Some(4), "done\n"), "{prefix} {redirection}");
            assert_eq!(shown(&sandbox, "rec").calls("").len(), 2000);
        }
    }
}

#[test]
fn under_gdb_valgrind_and_the_address_sanitizer() {
    let sandbox = hardships();
    let gdb = "sh -c 'gdb -q -batch -ex run --args ./app threads | grep -o \"done\\|exited normally\\|SIG[A-Z]*\"'";
    assert_eq!(assert_unchanged(&sandbox, gdb), 64 * 20);
    assert_eq!(assert_unchanged(&sandbox, "valgrind -q --error-exitcode=9 ./app handlers"), 3);
    sandbox.compile("programs/hardships.c", "app", "-g -fsanitize=address -l:libcuda.so.1 -lOpenCL");
    assert_eq!(assert_unchanged(&sandbox, "./app spawns"), 5);
    assert_eq!(assert_unchanged(&sandbox, "./app handlers"), 3);
}

#[test]
fn a_run_inside_a_run_logs_each_call_once_and_passes_failures_up() {
    let sandbox = hardships();
    sandbox.command(&["cp", &built("gputrace"), &built("libgputrace.so"), "."]).ok();
    let ran =
        sandbox.gputrace("run --record rec --exit-code 9 -- ./gputrace run --only cuCtxSetLimit -- ./app steps").ran();
    assert_eq!((ran.status.code(), ran.stderr.matches("cuCtxSetLimit(").count()), (Some(9), 20), "{}", ran.stderr);
    assert!(shown(&sandbox, "rec").calls("").len() == 20 && !ran.stderr.contains("no CUDA"));
    let ran = sandbox.gputrace("run --record outer -- ./gputrace run --record inner -- ./app steps").ok();
    assert!(shown(&sandbox, "inner").calls("").len() == 20 && ran.stderr.contains("and not to"), "{}", ran.stderr);
}

#[test]
fn a_panic_or_a_full_heap_turns_tracing_off_once_and_is_counted() {
    let sandbox = hardships();
    for (scenario, words, lost) in [("no-mappings", "after a bug in gputrace", 100), ("no-heap", "out of memory", 100)]
    {
        let ran = sandbox.gputrace(&format!("run --record {scenario} -- ./app {scenario}")).ok();
        assert_eq!(
            (&ran.stdout[..], ran.stderr.matches("tracing is off").count()),
            ("begun\ndone\n", 1),
            "{}",
            ran.stderr
        );
        let note = sandbox.gputrace(&format!("show {scenario}")).ok().stderr;
        assert!(
            ran.stderr.contains(words) && note.contains(&format!(" {lost} calls are missing")),
            "{}{note}",
            ran.stderr
        );
    }
}

#[test]
fn a_folder_that_cannot_be_written_loses_only_calls_and_counts_them() {
    let sandbox = hardships();
    let ran = sandbox.preloaded(&["./app", "steps"]).env("GPU_TRACE_RECORD", "app/rec").ok();
    assert!(ran.stdout == "done\n" && ran.stderr.matches("cannot record").count() == 1, "{}", ran.stderr);
    assert!(ran.stderr.contains("100 calls could not be recorded"), "{}", ran.stderr);
}

/// The log and the recording race for the disk, and its size decides which of them meets the reserve first.
#[test]
fn a_full_disk_does_too_and_keeps_its_reserve() {
    let sandbox = hardships();
    for kib in (1024..=3072).step_by(256) {
        let script = format!(
            "rm -rf rec; mkdir -p disk && mount -t tmpfs -o size={kib}k small disk || exit 77
            \"$GPUTRACE\" run --record disk/rec -o disk/log --dump disk/dump -t all -- ./app steps 20000 &&
            df -k --output=avail disk | tail -1 >free && cp -r disk/rec ."
        );
        let ran = sandbox.command(&["unshare", "-rm", "bash", "-c", &script]).env("GPUTRACE", built("gputrace")).ran();
        if ran.status.code() == Some(77) || ran.stderr.starts_with("unshare:") {
            return gputrace_tests::skip("a small disk cannot be mounted here");
        }
        assert!(ran.status.success() && ran.stdout == "done\n", "{kib} KiB: {}", ran.stderr);
        // A disk hands out whole pages, so the last writes may take one or two of the reserve.
        let free: u64 = sandbox.read("free").trim().parse().unwrap();
        assert!(free + 8 >= kib / 20, "{free} KiB of {kib} are left");
        let report = sandbox.report("rec");
        let (lost, notes) = (100_000 - report["processes"][0]["calls"].as_u64().unwrap(), report["notes"].to_string());
        assert!(lost > 0 && notes.contains(&format!("\"{lost} calls are missing")), "{kib} KiB: {notes}");
    }
}

#[test]
fn every_function_passes_bad_pointers_on_and_gives_the_drivers_answer() {
    let (sandbox, mut driver, mut list) = (Sandbox::default(), String::new(), String::new());
    let headers = ["cuda", "opencl", "compilers"]
        .map(|name| std::fs::read_to_string(root().join(format!("api/headers/{name}.txt"))).unwrap());
    for (name, rest) in
        headers.iter().flat_map(|text| text.lines()).filter_map(|line| line.strip_prefix("fn ")?.split_once('('))
    {
        let (has_status, at) = (rest.contains("errcode_ret"), rest.matches(", ").count());
        // The others cannot refuse, so the driver reads what they are given.
        if has_status {
            let params = String::from_iter((0..at).map(|at| format!("long p{at}, ")));
            driver += &format!("long {name}({params}int *status) {{ return *status = -30, 0; }}\n");
            list += &format!("{name} {at}\n");
        } else if ["CUresult", "cl_int", "Result"].iter().any(|status| rest.ends_with(status)) {
            driver += &format!("int {name}(void) {{ return {}; }}\n", if name.starts_with("cl") { -30 } else { 1 });
            list += &format!("{name} -1\n");
        }
    }
    sandbox.write("driver.c", driver);
    sandbox.write("functions", &list);
    sandbox.command(&["cc", "-shared", "-fPIC", "driver.c", "-o", "libdriver.so"]).ok();
    sandbox.compile("programs/pointers.c", "app", "-Wl,--no-as-needed -ldriver");
    let untraced = sandbox.command(&["./app"]).ok().stdout;
    assert!(untraced.lines().count() > 950);
    for options in
        [EVERYTHING, "run -t errors -o log --check nan,sync,fault --hang 1m --dump dump --capture capture --"]
    {
        let ran = sandbox.gputrace(&format!("{options} ./app")).ok();
        assert!(ran.stdout == untraced && !ran.stderr.contains("tracing is off"), "{}", ran.stderr);
        assert!(!sandbox.read("log").contains('\x1b'));
        sandbox.write("log", "");
    }
    assert_eq!(sandbox.report("rec")["processes"][0]["calls"], 26 * untraced.lines().count());
}

fn piglit_gives_the_same_results(vendor: &str) {
    let (sandbox, folder) = (Sandbox::default(), dep("piglit/usr/lib/x86_64-linux-gnu/piglit"));
    let programs = sandbox.list(&format!("{folder}/bin"));
    assert_eq!(programs.len(), 43);
    let mut passes = 0;
    for program in programs.iter().map(|name| format!("{folder}/bin/{name}")) {
        let result = |mut command: Command| {
            command
                .env("OCL_ICD_VENDORS", format!("/etc/OpenCL/vendors/{vendor}.icd"))
                .env("RUSTICL_ENABLE", "llvmpipe");
            let ran = command.env("LD_LIBRARY_PATH", format!("{folder}/lib")).ran();
            assert!(!ran.stderr.contains("tracing is off"), "{program}: {}", ran.stderr);
            let verdicts = String::from_iter(ran.stdout.lines().filter(|line| line.starts_with("PIGLIT")));
            // After a failed test, rusticl now and then crashes at exit, untraced too.
            (ran.status.code().filter(|_| !verdicts.contains("fail")), verdicts)
        };
        let (untraced, mut alone) = (result(sandbox.command(&[&program])), sandbox.preloaded(&[&program]));
        alone.env("GPU_TRACE", "all");
        assert_eq!(result(alone), untraced, "{program}");
        assert_eq!(result(sandbox.gputrace(&format!("run --record rec --time -- {program}"))), untraced, "{program}");
        passes += usize::from(untraced.1.ends_with("\"result\": \"pass\" }"));
    }
    println!("{passes} pass on {vendor}");
    assert!(passes > 20, "only {passes} pass, so the driver may not have loaded");
}

#[test]
fn piglit_on_pocl() {
    piglit_gives_the_same_results("pocl");
}

#[test]
fn piglit_on_rusticl() {
    piglit_gives_the_same_results("rusticl");
}

#[test]
fn an_ordinary_call_allocates_nothing() {
    let sandbox = Sandbox::with_both("allocations");
    let rounds =
        |options| sandbox.gputrace(&format!("run {options} -- ./app")).ok().stdout.trim().parse::<u32>().unwrap();
    // The first calls do, and a thread opens its file once in a thousand rounds.
    for (options, most) in [("-t errors", 2), ("-o /dev/null", 20), ("-t summary", 100), ("--record rec", 200)] {
        assert!(rounds(options) <= most, "{options}: {}", rounds(options));
    }
    assert!(rounds("--stacks cuLaunchKernel --format json -o /dev/null") > 1000, "allocations are not seen");
}
