//! Uses of released objects, double releases and bad frees. PoCL crashes on several of them.

use gputrace_tests::Sandbox;
use gputrace_tests::objects::{assert_finding, check_cuda_misuse};
use serde_json::json;

#[test]
fn opencl_misuse_is_reported_before_the_call() {
    let sandbox = Sandbox::with_both("misuse");
    let argument = "launches `fill` with argument 0 (`int* out`) set to mem#1 (4 KiB), which was released";
    for (scenario, kind, markers, words) in [
        ("use", "use_after_release", ["use", "made", "released"], "clEnqueueReadBuffer is given mem#1 (4 KiB)"),
        ("set", "use_after_release", ["set", "made", "released"], "clSetKernelArg is given mem#1"),
        ("wait", "use_after_release", ["wait", "user", "gate"], "clWaitForEvents is given event#1"),
        ("twice", "double_release", ["twice", "made", "released"], "mem#1 (4 KiB), which was released already"),
        ("inside", "bad_free", ["inside", "shared", ""], "16 bytes into buf#1"),
        ("argument", "use_after_release", ["launch", "made", "released"], argument),
        ("reused", "use_after_release", ["launch", "made", "released"], argument),
        ("shared", "use_after_release", ["launch", "shared", "freed"], "set to buf#1+256"),
    ] {
        let log = sandbox.log_of("-t errors", &["./app", scenario]);
        let message = assert_finding(&log, "programs/misuse.c", kind, markers);
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn what_the_driver_keeps_alive_may_be_used() {
    let log = Sandbox::with_both("misuse").trace_unchanged(&["./app", "healthy"], &[]);
    log.assert_no_false_report();
    assert_eq!(log.memory_at_exit()["groups"], json!([]));
    let freed: Vec<_> = log.of_type("free").iter().map(|free| &free["object"]).collect();
    assert_eq!(json!(freed), json!(["mem#3", "buf#1", "mem#2", "mem#1"]));
}

#[test]
fn cuda_misuse_is_reported_before_the_call() {
    check_cuda_misuse(&Sandbox::with_both("cuda_memory"));
}
