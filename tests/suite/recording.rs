//! Recordings hold every call, whatever happens to the program.

use gputrace_tests::{Log, Run, Sandbox};
use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;

fn shown(sandbox: &Sandbox) -> Log {
    Log::parse(&sandbox.gputrace("show rec --format json").ok().stdout)
}

/// The numbers in the calls that returned, for each thread.
fn numbers(log: &Log) -> Vec<Vec<u64>> {
    let mut threads = BTreeMap::<_, Vec<_>>::new();
    for call in log.calls("cuCtxSetLimit").into_iter().filter(|call| !call["result"].is_null()) {
        threads.entry(call["tid"].as_u64()).or_default().push(call["args"]["value"].as_u64().unwrap());
    }
    threads.into_values().collect()
}

fn counts_up(numbers: &[u64]) -> bool {
    numbers.iter().copied().eq(0..numbers.len() as u64)
}

fn process_folder(sandbox: &Sandbox) -> PathBuf {
    sandbox.path("rec").join(sandbox.list("rec").iter().find(|name| *name != "blobs").unwrap())
}

#[test]
fn show_prints_the_live_log_to_the_byte() {
    let sandbox = Sandbox::with_opencl("opencl_shapes");
    sandbox.gputrace("run -t all -o log --record rec -- ./app").ok();
    assert_eq!(sandbox.gputrace("show rec -t all").ok().stdout, sandbox.read("log"));
}

#[test]
fn show_keeps_its_order_where_a_batch_is_written_in_parts() {
    let sandbox = Sandbox::default();
    sandbox.compile("bench/opencl.c", "app", "-g -lOpenCL");
    sandbox.gputrace("run -t all --stacks * --format json -o log --record rec -- ./app deep 1 2000").ok();
    let (log, shown) = (sandbox.read("log"), sandbox.gputrace("show rec -t all --format json").ok().stdout);
    let lines = log.lines().count();
    assert!(lines > 6000 && log.len() / lines > 2000, "{lines} lines of {} bytes", log.len());
    assert!(shown == log);
    let limited = sandbox.shell("ulimit -v 150000; \"$GPUTRACE\" show rec -t all --format json").ok().stdout;
    assert!(limited == log);
}

#[test]
fn readers_write_the_same_on_one_core_and_stop_when_they_cannot_write() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app threads 10000").ok();
    for command in ["show rec", "export rec --to perfetto -o -"] {
        let on_one = "taskset -c \"$(taskset -cp $$ | grep -oE '[0-9]+$')\"";
        let both = format!("\"$GPUTRACE\" {command} >all && {on_one} \"$GPUTRACE\" {command} >one");
        sandbox.shell(&format!("{both} && test -s all && cmp all one")).ok();
        let ran = sandbox.shell(&format!("timeout 60 \"$GPUTRACE\" {command} >/dev/full")).ran();
        assert!(ran.status.code() == Some(125) && ran.stderr.contains("No space left"), "{}", ran.stderr);
        let ran = sandbox.shell(&format!("ulimit -f 1500; timeout 60 \"$GPUTRACE\" {command} >cut")).ran();
        assert!(ran.status.code() == Some(125) && ran.stderr.contains("size limit"), "{}", ran.stderr);
        sandbox.shell("test -s cut && cmp -n $(stat -c %s cut) cut all").ok();
    }
}

#[test]
fn threads_keep_their_order_across_many_buffers() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    let threads = numbers(&sandbox.trace_unchanged(&["./app", "threads", "20000"], &[]));
    assert_eq!(threads.iter().filter(|numbers| numbers.len() == 20000 && counts_up(numbers)).count(), 4);
}

#[test]
fn short_lived_threads_share_a_lane_and_may_call_from_destructors() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app short-lived 2").ok();
    assert_eq!(numbers(&shown(&sandbox)).iter().filter(|numbers| **numbers == [0, 1, u64::MAX]).count(), 500);
    let files = sandbox.list(process_folder(&sandbox).to_str().unwrap());
    assert_eq!(
        Vec::from_iter(files.iter().filter(|name| !name.ends_with(".0"))),
        ["ended", "lane-0", "lane-1", "lost", "process.json"]
    );
}

#[test]
fn forks_and_execs_each_get_their_own_part() {
    let log = Sandbox::with_fake_cuda("lives").trace_unchanged(&["./app", "children"], &[]);
    let mut threads = numbers(&log);
    threads.sort();
    assert_eq!(threads, [&[1, 5][..], &[2], &[3], &[4, 0]]);
    assert_eq!(log.of_type("process").len(), 5);
}

#[test]
fn a_kill_inside_a_call_leaves_that_call_marked() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    assert_eq!(
        sandbox.gputrace("run --record rec -- ./app killed-in-call 30000").ran().status.signal(),
        Some(libc::SIGKILL)
    );
    let log = shown(&sandbox);
    std::assert_matches!(&numbers(&log)[..], [all] if all.len() == 30000 && counts_up(all));
    let last = log.0.last().unwrap();
    assert!(
        last["function"] == "cuLaunchHostFunc"
            && last["result"].is_null()
            && last["args"]["hStream"] == "CU_STREAM_LEGACY"
    );
    assert!(sandbox.gputrace("show rec -t errors").ok().stdout.ends_with("userData=NULL) = ? <unfinished>\n"));
}

#[test]
fn a_size_limit_stops_the_recording_and_not_the_program() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    let ran = sandbox.shell("ulimit -f 300; \"$GPUTRACE\" run --record rec -- ./app count 50000").ok();
    assert!(ran.stdout == "done\n" && ran.stderr.matches("size limit").count() == 1, "{}", ran.stderr);
    let kept = numbers(&shown(&sandbox)).remove(0);
    let note = sandbox.gputrace("show rec").ok().stderr;
    assert!(counts_up(&kept) && note.contains(&format!(" {} calls are missing", 50000 - kept.len())), "{note}");
}

#[test]
fn a_second_run_adds_to_a_recording_and_show_says_so() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    for _ in 0..2 {
        sandbox.gputrace("run --record rec -- ./app count 2").ok();
    }
    assert_eq!(numbers(&shown(&sandbox)), [[0, 1], [0, 1]]);
    assert!(sandbox.gputrace("show rec").ok().stderr.contains("holds 2 runs"));
    assert_eq!(process_folder(&sandbox).metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn what_is_no_recording_gets_a_clear_error() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app count 1").ok();
    std::fs::write(process_folder(&sandbox).join("process.json"), r#"{"gputrace": 99}"#).unwrap();
    for (path, message) in
        [("rec", "format 99"), ("app", "is a file"), ("rec/blobs", "holds no recording"), ("nowhere", "No such file")]
    {
        let ran = sandbox.gputrace(&format!("show {path}")).ran();
        assert!(ran.status.code() == Some(125) && ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn show_into_head_ends_quietly() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app count 50000").ok();
    let ran = sandbox.shell("\"$GPUTRACE\" show rec | head -2").ok();
    assert_eq!((ran.stdout.lines().count(), ran.stderr.as_str()), (2, ""));
}

#[test]
fn recording_resumes_after_a_passing_error_and_counts_what_it_lost() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app no-descriptors 20000").ok();
    let (kept, note) = (numbers(&shown(&sandbox)).concat(), sandbox.gputrace("show rec").ok().stderr);
    assert!(
        kept.last() == Some(&u64::MAX) && note.contains(&format!(" {} calls are missing", 40002 - kept.len())),
        "{note}"
    );
}

#[test]
fn a_lane_that_is_cut_between_records_or_missing_is_reported() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run --record rec -- ./app short-lived 1").ok();
    let lane = process_folder(&sandbox).join("lane-0");
    std::fs::File::options().write(true).open(&lane).unwrap().set_len(100_000).unwrap();
    assert!(sandbox.gputrace("show rec").ok().stderr.contains("cut short"));
    std::fs::remove_file(lane).unwrap();
    assert!(sandbox.gputrace("show rec").ok().stderr.contains("lane-0\": No such file"));
}

/// Gives what `-t errors` says.
fn assert_short_ways_match_the_long_one(sandbox: Sandbox) -> String {
    let unstable = regex::Regex::new(r"(?m)^[\d.]+ \[\d+\] |<[\d.]+.?s>|in [\d.]+.?s|0x\w{9,}").unwrap();
    let stable = |text: &str| Vec::from_iter(unstable.replace_all(text, "").lines().skip(1).map(String::from));
    // A call that is printed takes the long way.
    let long = stable(&sandbox.gputrace("run -o stdout -- ./app").ok().stdout);
    sandbox.gputrace("run --record rec -- ./app").ok();
    assert_eq!(stable(&sandbox.gputrace("show rec").ok().stdout), long);
    let errors = sandbox.gputrace("run -t errors -o stdout -- ./app").ok().stdout;
    assert!(stable(&errors).iter().all(|line| long.contains(line)), "{errors}");
    errors
}

#[test]
fn the_short_ways_record_and_report_what_the_long_one_does() {
    assert_eq!(assert_short_ways_match_the_long_one(Sandbox::with_fake_cuda("queries")).matches("error: ").count(), 3);
}

#[test]
fn so_does_the_shortest_way_for_a_kernels_argument() {
    let errors = assert_short_ways_match_the_long_one(Sandbox::with_opencl("arguments"));
    assert_eq!(errors.matches("error: ").count(), 2, "{errors}");
}

#[test]
fn a_repeated_launch_follows_its_kernel_stream_context_and_memory() {
    let errors = assert_short_ways_match_the_long_one(Sandbox::with_fake_cuda("sites"));
    assert_eq!(errors.matches("which was released").count(), 3, "{errors}");
    let pending = ["3 × new on the default stream", "3 × new on stream#2", " × old "];
    assert_eq!(pending.map(|line| errors.matches(line).count()), [6, 2, 0], "{errors}");
}

#[test]
fn a_launch_keeps_the_kernel_that_it_began_with() {
    let sandbox = Sandbox::with_fake_cuda("overtaken");
    let live = sandbox.gputrace("run -o stdout -- ./app").ok().stdout;
    sandbox.gputrace("run --record rec -- ./app").ok();
    for log in [live, sandbox.gputrace("show rec").ok().stdout] {
        assert_eq!(log.matches("narrow(n=7)").count(), 6, "{log}");
    }
}

#[test]
fn a_function_that_is_asked_for_again_is_not_taken_for_an_unloaded_one() {
    let errors = assert_short_ways_match_the_long_one(Sandbox::with_fake_cuda("functions"));
    assert!(errors.contains("`second`: the grid is 0") && errors.contains("a retry"), "{errors}");
}

#[test]
fn diff_compares_the_last_runs() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    for (folder, count) in [("a", 3), ("b", 5), ("a", 4), ("b", 4)] {
        sandbox.gputrace(&format!("run --record {folder} -- ./app count {count}")).ok();
    }
    let last = sandbox.gputrace("diff a b").ok();
    assert!(last.stdout.starts_with("no difference") && last.stderr.contains("2 runs, and this is the last"));
    assert!(sandbox.gputrace("diff a b --run 1").ran().stdout.starts_with("the runs part"));
}
