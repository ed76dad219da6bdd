//! The topic `mem`: allocations, the table at exit, and leaks.

use gputrace_tests::objects::{check_cuda_kinds, group_at};
use gputrace_tests::{Run, Sandbox, dep, line_of, source};
use serde_json::json;

fn check_leaks(program: &str, words: &[&str]) {
    let log = Sandbox::with_both("leaks").trace_unchanged(words, &[("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")]);
    let table = log.memory_at_exit();
    for (marker, expected) in [
        ("buffers", json!(["mem", 50, 50_000, true])),
        ("events", json!(["event", 50, 0, true])),
        ("modules", json!(["module", 50, 0, true])),
        ("pool", json!(["mem", 16, 16 << 20, false])),
    ] {
        let group = group_at(table, program, marker);
        assert_eq!(json!([group["kind"], group["count"], group["bytes"], group["growing"]]), expected);
    }
    assert_eq!(table["groups"].as_array().unwrap().len(), 4);
    assert_eq!(table["devices"][0]["live_bytes"], (16 << 20) + 50_000);
    assert!(table["devices"][0]["peak_bytes"].as_u64() >= Some((16 << 20) + 50_064));
    assert!(log.of_type("finding").is_empty());
}

#[test]
fn leaks_from_c() {
    check_leaks("programs/leaks.c", &["./app"]);
}

#[test]
fn leaks_from_rust() {
    check_leaks("programs/leaks.rs", &[gputrace_tests::target().join("debug/examples/leaks").to_str().unwrap()]);
}

#[test]
fn leaks_from_python() {
    check_leaks("programs/leaks.py", &[&dep("python/bin/python"), &source("programs/leaks.py")]);
}

#[test]
fn the_table_puts_leaks_before_pools() {
    let log = Sandbox::with_both("leaks").gputrace("run -t mem -- ./app").ok().stderr;
    let line = |marker| line_of("programs/leaks.c", marker);
    let expected = format!(
        "    leaked: their number kept growing
      48.8 KiB  50 × mem from clCreateBuffer at leaks.c:{} in allocate, from leaks.c:{}
                50 × event from clEnqueueWriteBuffer at leaks.c:{} in main
                50 × module from cuModuleLoadData at leaks.c:{} in main
    never released, but not growing, as with a pool or a cache
        16 MiB  16 × mem from clCreateBuffer at leaks.c:{} in main\n",
        line("buffers"),
        line("caller"),
        line("events"),
        line("modules"),
        line("pool")
    );
    assert!(log.ends_with(&expected), "{log}");
    let first =
        format!("allocated mem#1 (1 MiB, buffer) at leaks.c:{} in main; 1 MiB live on device#1\n", line("pool"));
    assert!(log.contains(&first), "{log}");
}

#[test]
fn every_kind_of_cuda_memory_is_counted() {
    check_cuda_kinds(&Sandbox::with_both("cuda_memory"));
}

#[test]
fn a_free_that_the_driver_refuses_frees_nothing() {
    let log = Sandbox::with_both("cuda_memory").log_of("-t errors,mem", &["env", "REFUSE_FREE=1", "./app", "twice"]);
    assert!(log.of_type("finding").is_empty() && log.of_type("free").is_empty() && log.of_type("error").len() == 1);
    assert_eq!(group_at(log.memory_at_exit(), "programs/cuda_memory.c", "made")["bytes"], 1 << 20);
}

/// The fake driver never gives an address twice, and PoCL nearly always does.
#[test]
fn ten_million_pairs_leave_memory_flat() {
    let sandbox = Sandbox::with_both("churn");
    for scenario in ["cuda", "opencl"] {
        let ran = sandbox.gputrace(&format!("run -t errors -- ./app {scenario} 10000000")).ok();
        let resident: Vec<i64> = ran.stdout.split_whitespace().map(|kib| kib.parse().unwrap()).collect();
        println!("{scenario}: {resident:?} KiB after one million and after ten");
        assert!(resident[1] - resident[0] < 512 && ran.stderr.is_empty(), "{scenario}: {resident:?} {}", ran.stderr);
    }
}
