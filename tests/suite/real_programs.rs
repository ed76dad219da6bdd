//! Other people's programs, on PoCL.

use gputrace_tests::{Log, Sandbox, dep, source};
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
