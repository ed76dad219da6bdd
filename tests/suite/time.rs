//! `--time`, the topic `summary` and `gputrace report`.

use gputrace_tests::reports::{columns, row};
use gputrace_tests::{Run, Sandbox, line_of};
use serde_json::json;

pub fn timed() -> Sandbox {
    Sandbox::with_both("timed")
}

#[test]
fn counts_and_bytes_are_exact_live_and_from_a_recording() {
    let sandbox = timed();
    let live = sandbox.log_of("-t summary --time", &["./app", "known"]);
    sandbox.gputrace("run --record rec --time -- ./app known").ok();
    let (report, line) = (sandbox.report("rec"), |marker| line_of("programs/timed.c", marker));
    let shown = gputrace_tests::Log::parse(&sandbox.gputrace("show rec -t summary --format json").ok().stdout);
    for summary in [live.of_type("summary")[0], shown.of_type("summary")[0], &report] {
        let kernels = columns(&summary["kernels"], &["/name", "/launches", "/device/count"]);
        assert_eq!(kernels, json!([["spin", 10, 10], ["tap", 70, 70]]));
        assert_eq!(
            columns(&summary["copies"], &["/route", "/count", "/bytes", "/device/count"]),
            json!([
                ["device_to_device", 1, 256, 1],
                ["device_to_host", 11, 10_480, 11],
                ["fill", 1, 4096, 1],
                ["host_to_device", 10, 10 << 20, 10]
            ])
        );
        let (reads, written) = (
            row(&summary["calls"], "function", "clEnqueueReadBuffer"),
            row(&summary["copies"], "route", "host_to_device"),
        );
        assert_eq!([&reads["count"], &reads["errors"]], [13, 3]);
        assert_eq!(
            written["bytes_per_second"],
            (10 << 20) * 1_000_000_000 / written["device"]["total_ns"].as_u64().unwrap()
        );
        for (function, marker) in [("clFinish", "finish"), ("clEnqueueReadBuffer", "read")] {
            let waits = row(&summary["waits"], "function", function);
            assert_eq!([&waits["count"], &waits["site"]["line"]], [10, line(marker)]);
        }
        assert_eq!(columns(&summary["ranges"], &["/name", "/count"]), json!([["step", 10]]));
        assert_eq!((&summary["builds"][0]["count"], &summary["slow"]), (&json!(1), &json!([])));
    }
    assert_eq!(
        columns(&report["problems"], &["/result", "/count", "/site/line"]),
        json!([["CL_INVALID_VALUE", 3, line("beyond")]])
    );
    assert_eq!(
        columns(&report["memory"], &["/peak_bytes", "/live_bytes"]),
        json!([[(4 << 20) + 64 * 32 * 16, 1 << 20]])
    );

    let text = sandbox.gputrace("report rec").ok().stdout;
    let places = ["error: CL_INVALID_VALUE", "function\n", "kernel\n", "host to device", "clFinish at timed.c", "peak"];
    assert!(places.map(|words| text.find(words).unwrap()).is_sorted() && text.lines().count() <= 50, "{text}");
}

#[test]
fn device_times_are_opencls_own_and_lie_between_the_launch_and_the_wait() {
    let sandbox = timed();
    let printed = sandbox.gputrace("run --time --format json -o log -- ./app profiled").ok().stdout;
    let log = gputrace_tests::Log::parse(&sandbox.read("log"));
    let (spans, launches, waits) = (log.of_type("device"), log.calls("clEnqueueNDRange"), log.calls("clWaitForEvents"));
    assert_eq!(
        Vec::from_iter(spans.iter().map(|span| span["duration_ns"].to_string())),
        Vec::from_iter(printed.lines())
    );
    assert_eq!(spans.len(), 8);
    let end = |entry: &serde_json::Value| entry["time_ns"].as_u64().unwrap() + entry["duration_ns"].as_u64().unwrap();
    for ((span, launch), wait) in spans.into_iter().zip(launches).zip(waits) {
        assert_eq!(span["called_ns"], launch["time_ns"]);
        assert!(
            span["time_ns"].as_u64() >= launch["time_ns"].as_u64() && end(span) <= end(wait) + 100_000,
            "{span} {wait}"
        );
    }
}

#[test]
fn the_program_cannot_tell_that_it_is_timed() {
    let sandbox = timed();
    let log = sandbox.trace_unchanged(&["./app", "curious"], &[("GPU_TRACE_TIME", "1")]);
    assert_eq!(log.of_type("device").len(), 5 * 101);
    let launches = log.calls("clEnqueueNDRange");
    assert_eq!(launches.iter().filter(|call| call["args"]["event"].is_null()).count(), 5 * 100);
    assert!(log.memory_at_exit()["groups"].as_array().unwrap().iter().all(|group| group["kind"] != "event"));
}

#[test]
fn work_that_nothing_waited_for_is_timed_at_exit() {
    let (sandbox, words) = (timed(), ["./app", "unwaited"]);
    // PoCL compiles it at its first launch.
    sandbox.command(&["./app", "known"]).ok();
    assert_eq!(sandbox.log_of("--time", &words).of_type("device").len(), 1);
}

#[test]
fn finished_cuda_work_is_timed_at_a_poll_and_at_the_end() {
    let sandbox = Sandbox::default();
    sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "-DWITH_TIMES");
    sandbox.compile("programs/cuda_times.c", "app", "-l:libcuda.so.1");
    for ending in ["exit", "destroy", "poll"] {
        sandbox.gputrace(&format!("run --record {ending} --time -- ./app {ending}")).ok();
        assert_eq!(sandbox.report(ending)["kernels"][0]["device"]["count"], 100, "{ending}");
    }
}

#[test]
fn a_stuck_command_holds_back_neither_other_times_nor_its_context() {
    let sandbox = timed();
    sandbox.gputrace("run --record rec --time -- ./app stuck").ok();
    assert_eq!(columns(&sandbox.report("rec")["copies"], &["/count", "/device/count"]), json!([[70_001, 70_000]]));
}

#[test]
fn repeated_builds_and_leaks_are_found() {
    let sandbox = timed();
    sandbox.gputrace("run --record rec -- ./app rebuilds").ok();
    let slow = &sandbox.report("rec")["slow"][0];
    assert!(slow["message"].as_str().unwrap().starts_with("the same source and options were built 31 times"), "{slow}");
    assert_eq!(slow["site"]["function"], "build");

    let sandbox = Sandbox::with_both("leaks");
    sandbox.gputrace("run --record rec -- ./app").ok();
    let (report, text) = (sandbox.report("rec"), sandbox.gputrace("report rec").ok().stdout);
    assert!(
        columns(&report["alive"], &["/growing", "/count", "/bytes"]).to_string().contains("[true,50,50000]")
            && text.contains("leaked "),
        "{text}"
    );
}

#[test]
fn cuda_copies_go_by_what_their_addresses_are() {
    let sandbox = Sandbox::with_fake_cuda("copies");
    sandbox.gputrace("run --record rec -- ./app").ok();
    gputrace_tests::reports::assert_copies_are_known(&sandbox.report("rec"));
}

#[test]
fn readers_end_quietly_in_a_pipe_and_show_progress_only_on_a_terminal() {
    let sandbox = timed();
    sandbox.gputrace("run --record rec -- ./app many 1200000").ok();
    for command in ["show rec", "report rec --html -", "export rec --to perfetto -o -"] {
        let ran = sandbox.shell(&format!("\"$GPUTRACE\" {command} | head -c 10")).ok();
        assert_eq!((ran.stdout.is_empty(), &ran.stderr[..]), (false, ""), "{command}");
    }
    let script = "TERM=xterm script -qec '\"$GPUTRACE\" export rec --to perfetto -o /dev/null' /dev/null";
    let shown = sandbox.shell(script).ok().stdout;
    assert!(shown.contains("% of ") && shown.ends_with("\x1b[2K"), "{shown:?}");
}
