//! Other people's programs, on PoCL.

use gputrace_tests::{Log, Run, Sandbox, dep, source};
use regex::Regex;

fn without_measurements(text: &str) -> String {
    Regex::new(r"[\d.]+ (us|ms)|\d+ \([\d.]+[KMG]iB\)|\d+ ?MHz").unwrap().replace_all(text, "").into()
}

fn launches(log: &Log) -> usize {
    log.calls("clEnqueueNDRangeKernel").len()
}

#[test]
fn clinfo() {
    let log = Sandbox::default().trace_unchanged_by(&["clinfo"], &[], without_measurements);
    log.assert_no_false_report();
    assert!(log.calls("clGetDeviceInfo").len() > 100 && !log.of_type("source").is_empty());
}

#[test]
fn clpeak() {
    let log = Sandbox::default().trace_unchanged_by(&["clpeak", "--kernel-latency"], &[], without_measurements);
    assert_eq!(launches(&log), 20_002);
    log.assert_no_false_report();
}

#[test]
fn clblast() {
    let log = Sandbox::default().trace_unchanged(&["clblast_test_xaxpy", "-q"], &[]);
    log.assert_no_false_report();
    assert!(launches(&log) >= 144, "{}", launches(&log));
}

#[test]
fn pyopencl() {
    let words = [&dep("python/bin/python")[..], &source("programs/use_pyopencl.py")];
    let log = Sandbox::default()
        .trace_unchanged(&words, &[("PYOPENCL_NO_CACHE", "1"), ("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")]);
    log.assert_no_false_report();
    assert!(launches(&log) >= 3);
    assert!(log.of_type("source").iter().any(|source| source["text"].as_str().unwrap().contains("void triple")));
}

#[test]
fn opencv() {
    let words = [&dep("python/bin/python")[..], &source("programs/use_opencv.py")];
    let log = Sandbox::default()
        .trace_unchanged(&words, &[("OPENCV_OPENCL_DEVICE", ":CPU:"), ("OPENCV_OPENCL_CACHE_ENABLE", "0")]);
    log.assert_no_false_report();
    assert!(launches(&log) >= 2 && log.of_type("build").len() >= 2);
}

#[test]
fn pyopencl_has_its_launch_and_its_peak_at_the_users_lines() {
    let sandbox = Sandbox::default();
    let script = "import pyopencl as cl
context = cl.create_some_context(interactive=False)
cl.Buffer(context, 0, 5 << 20).release()
kept = [cl.Buffer(context, 0, 1 << 20) for _ in range(6)]
cl.Buffer(context, 0, 2 << 20).release()
kept.append(cl.Buffer(context, 0, 1 << 20))
cl.Program(context, 'kernel void k() {}').build().k(cl.CommandQueue(context), (7,), (2,))";
    sandbox.write("own.py", script);
    let log = sandbox.gputrace("run --record rec -- ").args([&dep("python/bin/python"), "own.py"]).ran().stderr;
    assert!(log.lines().any(|line| line.starts_with("    at ") && line.contains("own.py:7 ")), "{log}");
    let report = sandbox.report("rec");
    let holders = report["memory"][0]["at_peak"].as_array().unwrap().iter();
    let holders =
        holders.map(|one| [&one["site"]["line"], &one["count"], &one["bytes"]].map(|number| number.as_u64().unwrap()));
    assert_eq!(Vec::from_iter(holders), [[4, 6, 6 << 20], [5, 1, 2 << 20]]);
}
