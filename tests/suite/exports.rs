//! The page and the exports, each read by the tool that it is for.

use crate::time::timed;
use gputrace_tests::reports::{columns, row};
use gputrace_tests::{Run, Sandbox, dep, source};
use serde_json::{Value, json};
use std::os::unix::process::ExitStatusExt;

const HOSTILE: &str = "</script><img src=//x.invalid onerror=alert(1)><!--<script>/*SCRIPT*/&amp;\u{2028}";

#[track_caller]
fn read(sandbox: &Sandbox, reader: &str, argument: &str) -> Value {
    let ran = sandbox.command(&[&dep("readers/bin/python"), &source(&format!("readers/{reader}.py")), argument]).ok();
    serde_json::from_str(&ran.stdout).unwrap()
}

fn known() -> Sandbox {
    let sandbox = timed();
    sandbox.gputrace("run --record rec --time -- ./app known").env("RANK", "5").ok();
    sandbox
}

fn page(sandbox: &Sandbox) -> Value {
    sandbox.gputrace("report rec --html page.html").ok();
    let seen = read(sandbox, "page", "page.html");
    assert_eq!(seen["complaints"], json!([]));
    seen
}

#[test]
fn the_page_sorts_zooms_and_shows_the_failing_line() {
    let seen = page(&known());
    assert!(seen["marked"][0].as_str().unwrap().ends_with("// beyond"), "{}", seen["marked"]);
    assert!(
        ["kernel void spin", "ends 1 byte", "memory", "host to device"]
            .iter()
            .all(|words| seen["text"].as_str().unwrap().contains(words)),
        "{seen}"
    );
    assert_eq!([&seen["sorted"][0], &seen["sorted"][1][1]], [&json!(["clEnqueueNDRangeKernel", "80"]), &json!("1")]);
    assert_eq!(seen["zoom"], json!({"factor": 3, "redrew": true}));
    assert!(seen["tip"].as_str().unwrap().starts_with("device to host"), "{}", seen["tip"]);
    assert_ne!(seen["backgrounds"][0], seen["backgrounds"][1]);
}

#[test]
fn hostile_names_and_logs_stay_text() {
    let sandbox = Sandbox::with_both("hostile");
    sandbox.gputrace("run --record rec -- ./app").arg(HOSTILE).ok();
    let seen = page(&sandbox);
    // The kernel, the range, the source, the log, and the log's quotation in the failure.
    assert!(seen["text"].as_str().unwrap().matches(HOSTILE.trim_end()).count() >= 5, "{}", seen["text"]);
    assert!(!seen["tags"].as_array().unwrap().iter().any(|tag| tag == "img" || tag == "script"), "{}", seen["tags"]);

    sandbox.gputrace("run --record other -t summary -o live -- ./app").arg("\x1b[2J\nforged").ok();
    for text in [sandbox.gputrace("report other").ok().stdout, sandbox.read("live")] {
        assert!(text.contains("forged") && !text.contains('\x1b') && !text.contains("\nforged"), "{text}");
    }
}

#[test]
fn the_page_of_a_long_recording_is_small_and_has_every_call() {
    let sandbox = timed();
    sandbox.gputrace("run --record rec -- ./app many 2000000").ok();
    let seen = page(&sandbox);
    assert_eq!(seen["on_timeline"], sandbox.report("rec")["processes"][0]["calls"]);
    assert!(seen["slices"].as_u64() <= Some(200_000) && sandbox.read("page.html").len() < 6 << 20);
}

#[test]
fn the_page_quotes_no_file_that_is_not_source() {
    let sandbox = known();
    sandbox.write("secret", "hidden words\n".repeat(200));
    let forge = "ln -s secret link.c; sed -i \"s|\\\"file\\\":\\\"[^\\\"]*|\\\"file\\\":\\\"$PWD/link.c|g\" rec/*/symbols.jsonl";
    sandbox.shell(forge).ok();
    let page = sandbox.gputrace("report rec --html -").ok().stdout;
    assert!(page.contains("link.c") && !page.contains("hidden words"));
}

#[test]
fn the_perfetto_trace_has_tracks_arrows_memory_and_ranges() {
    let sandbox = known();
    sandbox.gputrace("export rec --to Perfetto -o trace").ok();
    let (trace, report) = (read(&sandbox, "slices", "trace"), sandbox.report("rec"));
    let on = |track: &str| {
        Vec::from_iter(
            trace["items"].as_array().unwrap().iter().filter(|item| item["track"].as_str().unwrap().starts_with(track)),
        )
    };
    let time = |name: &str| -> u64 {
        let named = trace["items"].as_array().unwrap().iter().filter(|item| item["name"] == name);
        named.map(|item| item["end"].as_u64().unwrap() - item["start"].as_u64().unwrap()).sum()
    };
    assert!(trace["tracks"][0].as_str().unwrap().starts_with("rank 5: app on "));
    let (calls, instants): (Vec<_>, Vec<_>) = on("thread").into_iter().partition(|item| item["call"].is_string());
    assert!(
        report["processes"][0]["calls"] == calls.len()
            && calls.iter().all(|call| call["depth"] == 0 && call["end"].is_u64())
    );
    assert!(calls.iter().any(|call| call["call"] == "clFinish(queue#1) = CL_SUCCESS"));
    assert!(instants[0]["name"].as_str().unwrap().starts_with("error: the range ends"));
    let tasks = on("device#1, queue#1");
    assert_eq!(tasks.len(), 103);
    assert!(
        tasks
            .iter()
            .all(|task| (task["from"] == "clEnqueueNDRangeKernel") == task["bytes"].is_null()
                && task["from"].is_string())
    );
    assert_eq!(row(&report["kernels"], "name", "spin")["device"]["total_ns"], time("spin"));
    assert_eq!(
        on("memory").iter().map(|item| item["value"].as_u64()).max().unwrap(),
        report["memory"][0]["peak_bytes"].as_u64()
    );
    assert_eq!(columns(&json!(on("ranges")), &["/name"]), json!(vec![["step"]; 10]));

    sandbox.gputrace("export rec --to perfetto --only %sync -o trace").ok();
    let trace = read(&sandbox, "slices", "trace");
    assert_eq!(trace["items"].as_array().unwrap().iter().filter(|item| item["call"].is_string()).count(), 10);
}

#[test]
fn duckdb_queries_the_tables_of_separate_exports() {
    let sandbox = known();
    sandbox.gputrace("run --record more -- ./app many 200000").env("RANK", "6").ok();
    sandbox.gputrace("export rec --to parquet -o tables").ok();
    assert!(sandbox.gputrace("export more --to parquet -o tables").ok().stderr.contains("earlier exports"));
    let (query, report) = (
        |sql: &str| read(&sandbox, "query", &sql.replace('<', "'tables/").replace('>', "/*.parquet'")),
        sandbox.report("rec more"),
    );
    assert_eq!(
        query("select rank, count(*) from <calls> group by all order by all"),
        columns(&report["processes"], &["/rank", "/calls"])
    );
    assert_eq!(
        query(
            "select kernel, count(*), sum(d.duration_ns) from <device> d join <calls> c using (host, pid, tid, kernel) where c.unix_ns = d.called_unix_ns group by all order by all"
        ),
        columns(&report["kernels"], &["/name", "/launches", "/device/total_ns"])
    );
    assert_eq!(
        query("select route, sum(bytes) from <calls> where route is not null group by all order by all"),
        columns(&report["copies"], &["/route", "/bytes"])
    );
    assert_eq!(
        query("select distinct result, json_extract(call, '$.args.size') from <calls> where failed"),
        json!([["CL_INVALID_VALUE", "1048576"]])
    );
    assert_eq!(query("select max(live_bytes) from <memory>")[0][0], report["memory"][0]["peak_bytes"]);
    assert_eq!(
        query("select json_extract_string(event, '$.kind') from <events> where type = 'error'"),
        json!([["bad_argument"]])
    );
    assert_eq!(
        query("select rank, program, status from <processes> order by all"),
        json!([[5, "./app", 0], [6, "./app", 0]])
    );
}

#[test]
fn an_export_that_is_interrupted_leaves_no_draft() {
    let sandbox = known();
    // Opening a pipe that nobody reads holds the export up, with the other tables begun.
    let hold = "for file in out/processes/*; do rm -r out/*/*; mkfifo $file; done";
    sandbox.shell(&format!("\"$GPUTRACE\" export rec --to parquet -o out && {hold}")).ok();
    let drafts = || sandbox.shell("find out -name '.gputrace-*'").ok().stdout.lines().count();
    let mut export = sandbox.gputrace("export rec --to parquet -o out").spawn().unwrap();
    while drafts() < 4 {
        assert!(export.try_wait().unwrap().is_none());
    }
    sandbox.shell(&format!("kill -TERM {}", export.id())).ok();
    assert_eq!((export.wait().unwrap().signal(), drafts()), (Some(libc::SIGTERM), 0));
}

#[test]
fn outputs_are_private_and_replace_only_their_own_kind() {
    let sandbox = known();
    for command in ["report rec --html", "export rec --to perfetto -o", "export rec --to parquet -o"] {
        sandbox.write("own", "my notes");
        assert_eq!(sandbox.gputrace(&format!("{command} own")).ran().status.code(), Some(125));
        assert_eq!(sandbox.read("own"), "my notes");
        let script =
            format!("rm -rf out; for i in 1 2; do \"$GPUTRACE\" {command} out || exit; done; find out -perm /077");
        assert_eq!(sandbox.shell(&script).ok().stdout, "");
    }
    let ran = sandbox.shell("ulimit -f 8; \"$GPUTRACE\" report rec --html cut; ls -A").ok();
    assert!(
        ran.stderr.contains("size limit") && !ran.stdout.contains("cut") && !ran.stdout.contains(".gputrace"),
        "{}",
        ran.stdout
    );
}
