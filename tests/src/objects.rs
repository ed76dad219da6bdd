//! Checks of the memory table and of findings, which hold on the fake driver and on a GPU alike.

use crate::failures::{assert_lines, is_at};
use crate::{Log, Sandbox};
use serde_json::{Value, json};

const PROGRAM: &str = "programs/cuda_memory.c";

/// The first of a table's groups that was made at the marked line.
#[track_caller]
pub fn group_at<'a>(table: &'a Value, program: &str, marker: &str) -> &'a Value {
    let groups = table["groups"].as_array().unwrap();
    let found = groups.iter().find(|group| is_at(&group["site"], program, marker));
    found.unwrap_or_else(|| {
        panic!("no {marker} in {}", json!(Vec::from_iter(groups.iter().map(|group| &group["site"]))))
    })
}

/// Checks that there is one finding, with these lines for the call, the making and the release. Gives its message.
#[track_caller]
pub fn assert_finding<'a>(log: &'a Log, program: &str, kind: &str, markers: [&str; 3]) -> &'a str {
    let findings = log.of_type("finding");
    assert!(findings.len() == 1 && findings[0]["kind"] == kind, "{markers:?}: {}", json!(findings));
    assert_lines(findings[0], program, &Vec::from_iter(markers.into_iter().filter(|marker| !marker.is_empty())));
    findings[0]["message"].as_str().unwrap()
}

/// `app` is `cuda_memory.c`.
pub fn check_cuda_kinds(sandbox: &Sandbox) {
    let log = sandbox.trace_unchanged(&["./app", "kinds"], &[]);
    log.assert_no_false_report();
    let allocations = log.of_type("allocation");
    let sizes = allocations
        .iter()
        .map(|one| format!("{} {}", one["memory"].as_str().unwrap(), one["bytes"].as_u64().unwrap() >> 20));
    let expected = "device 1, managed 2, pooled 3, device 1, pinned 5, array 1, reserved 64, physical 4, mapped 4, physical 4, mapped 4";
    assert_eq!(Vec::from_iter(sizes).join(", "), expected);
    assert_eq!(log.of_type("free").len(), allocations.len());

    let usage = |table: &Value| {
        let devices = table["devices"].as_array().unwrap().iter();
        Value::from_iter(devices.map(|usage| json!([usage["device"], usage["live_bytes"], usage["peak_bytes"]])))
    };
    assert_eq!(usage(log.of_type("memory")[0]), json!([["GPU 0", 16 << 20, 16 << 20], ["host", 5 << 20, 5 << 20]]));
    assert_eq!(usage(log.memory_at_exit()), json!([["GPU 0", 0, 16 << 20], ["host", 0, 5 << 20]]));
    assert_eq!(log.memory_at_exit()["groups"], json!([]));

    let arguments = &log.calls("cuLaunchKernel")[0]["kernels"][0]["args"];
    assert_eq!(arguments[0]["value"], "buf#1+256");
    assert_eq!(arguments[1]["pointers"], json!({"8": "buf#2+16", "88": "buf#6+5242880"}));
    assert_eq!(log.calls("cuMemcpyDtoD")[0]["args"]["srcDevice"], "buf#3+8");
}

/// Likewise.
pub fn check_cuda_misuse(sandbox: &Sandbox) {
    sandbox.trace_unchanged(&["./app", "end"], &[]).assert_no_false_report();
    for (scenario, kind, markers, words) in [
        ("twice", "double_release", ["twice", "made", "released"], "buf#1 (1 MiB), which was released already"),
        ("copy", "use_after_release", ["copy", "made", "released"], "is given buf#1 (1 MiB)"),
        ("launch", "use_after_release", ["launch", "made", "released"], "launches `k` with argument 0"),
        ("inside", "bad_free", ["inside", "made", ""], "256 bytes into buf#1"),
        ("wrong", "bad_free", ["wrong", "made", ""], "device memory; cuMemFree can"),
        ("never", "bad_free", ["never", "", ""], "in no live allocation"),
        ("unloaded", "use_after_release", ["launch", "", "unloaded"], "kernel#1, which went with"),
        ("destroyed", "double_release", ["late", "made", "destroyed"], "went with its context"),
        ("reset", "double_release", ["late", "made", "reset"], "went with its context"),
    ] {
        let log = sandbox.log_of("-t errors,mem", &["./app", scenario]);
        let message = assert_finding(&log, PROGRAM, kind, markers);
        assert!(message.contains(words), "{message}");
        if markers[0] == "late" {
            assert_eq!(group_at(log.memory_at_exit(), PROGRAM, "made")["abandoned"], true);
        }
    }
}
