//! Several ranks, hosts and runs in one report.

use crate::time::timed;
use gputrace_tests::reports::columns;
use gputrace_tests::{Log, Run, Sandbox, line_of};
use serde_json::json;
use std::process::{Command, Stdio};

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self -n 4";

fn job(sandbox: &Sandbox, script: &str) -> Command {
    sandbox.shell(&script.replace("MPIRUN", MPIRUN).replace("RUN", "\"$GPUTRACE\" run --record rec --time --"))
}

#[test]
fn the_rank_that_fails_is_named_wherever_the_launcher_stands() {
    let sandbox = timed();
    let alone = "MPIRUN -x LD_PRELOAD=$(\"$GPUTRACE\" lib) -x GPU_TRACE_RECORD=rec";
    for launcher in ["RUN MPIRUN", "MPIRUN RUN", alone] {
        job(&sandbox, &format!("rm -rf rec; {launcher} ./app job fail 2")).ran();
        let (report, text) = (sandbox.report("rec"), sandbox.gputrace("report rec").ok().stdout);
        let words = format!(
            "CL_INVALID_ARG_SIZE from clSetKernelArg at timed.c:{} in job",
            line_of("programs/timed.c", "planted")
        );
        assert!(
            report["first_failure"]["rank"] == 2 && text.lines().nth(1).unwrap().ends_with(&words),
            "{launcher}: {text}"
        );
        assert!(text.contains("rank 2: exited with 3") && !text.contains("runs"), "{launcher}: {text}");
    }
}

#[test]
fn the_rank_that_crashes_is_told_from_those_that_are_then_killed() {
    let sandbox = timed();
    // Without the delay, the launcher's kills come too soon to be told from the crash.
    let launcher = "for RANK in 0 2 3; do RANK=$RANK ./app job crash 1 & done; RANK=1 ./app job crash 1; sleep 1; kill $(jobs -p); wait; exit 1";
    sandbox.gputrace("run --record rec -- bash -c").arg(launcher).ran();
    let first = &sandbox.report("rec")["first_failure"];
    assert!(
        first["rank"] == 1 && first["message"].as_str().unwrap().contains("by a crash, a kill or _exit"),
        "{first}"
    );

    job(&sandbox, "rm -r rec; MPIRUN RUN ./app job crash 3").ran();
    let first = &sandbox.report("rec")["first_failure"];
    assert!(first["rank"] == 3 && first["message"].as_str().unwrap().contains("SIGSEGV"), "{first}");
    assert!(sandbox.gputrace("show rec -t errors").ok().stderr.contains("rank 3, died by signal: 11"));
}

#[test]
fn a_kill_from_outside_comes_before_errors_that_were_survived() {
    let sandbox = timed();
    job(&sandbox, "MPIRUN RUN ./app job kill 2").ran();
    let first = &sandbox.report("rec")["first_failure"];
    let message = first["message"].as_str().unwrap();
    assert!(first["rank"] == 2 && message.contains("SIGKILL") && message.contains("and survived, was rank"), "{first}");
}

#[test]
fn runs_stay_apart_however_they_were_started() {
    let sandbox = timed();
    let alone = "LD_PRELOAD=$(\"$GPUTRACE\" lib) GPU_TRACE_RECORD=rec ./app known";
    let runs = ["RUN ./app known", "RUN MPIRUN ./app job none 0", "RUN MPIRUN ./app job none 0", alone, alone];
    job(&sandbox, &runs.join("; ")).ok();
    let launches = |run| sandbox.report(&format!("rec --run {run}"))["kernels"][0]["launches"].clone();
    assert_eq!([1, 2, 3, 4, 5].map(launches), [10, 40, 40, 70, 70]);
}

#[test]
fn a_stuck_rank_is_set_against_the_others_while_the_job_runs() {
    let sandbox = timed();
    let mut launcher = job(&sandbox, "exec RUN MPIRUN ./app job hang 1").stderr(Stdio::null()).spawn().unwrap();
    let line = line_of("programs/timed.c", "step");
    let expected = format!(
        "  rank 1: running, in clFinish at timed.c:{line} in job, with `spin` pending, for TIME\n  \
         ranks 0, 2 and 3: running, in no GPU call, after a wait at timed.c:{line} in job\n  \
         launches of rank 1, against ranks 0, 2 and 3: `spin` 5 against 10\n"
    );
    let (mut text, times) = (String::new(), regex::Regex::new("for [0-9.]+m?s\n").unwrap());
    let is_seen = (0..600).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(100));
        text = times.replace(&sandbox.gputrace("report rec").ran().stdout, "for TIME\n").into();
        text.contains(&expected)
    });
    sandbox.shell(&format!("kill {}", launcher.id())).ok();
    launcher.wait().unwrap();
    assert!(is_seen, "{text}");
    assert_eq!(sandbox.report("rec")["first_failure"], json!(null), "being stopped is no rank's failure");
}

#[test]
fn hosts_merge_into_one_job_on_one_clock_and_runs_stay_apart() {
    let sandbox = timed();
    for rank in [0, 1] {
        sandbox.gputrace(&format!("run --record all/{rank} -- ./app job none 0")).env("RANK", rank.to_string()).ok();
    }
    // As another host's would be, and with the same pid.
    let pid = sandbox.report("all/0")["processes"][0]["pid"].clone();
    sandbox.shell(&format!("sed -i 's/\"host\": \"/&far-/; s/\"pid\": [0-9]*/\"pid\": {pid}/' all/1/*/process.json; mkdir one; cp -r all/*/* one")).ok();
    for folders in ["all/0 all/1", "all", "one", "one all/1"] {
        let report = sandbox.report(folders);
        assert_eq!(columns(&report["processes"], &["/rank", "/launches"]), json!([[0, 10], [1, 10]]), "{folders}");
        assert_eq!(
            [&report["kernels"][0]["launches"], &report["notes"], &report["standing"]],
            [&json!(20), &json!([]), &json!([])]
        );
    }
    let log = Log::parse(&sandbox.gputrace("show all --format json").ok().stdout);
    assert!(
        log.calls("").iter().map(|call| [&call["rank"], &call["time_ns"]].map(|number| number.as_u64())).is_sorted()
    );
    assert!(log.calls("clFinish").iter().map(|call| call["time_ns"].as_u64()).is_sorted());
    assert!(sandbox.gputrace("show all").ok().stdout.contains(" [rank 1: "));

    sandbox.gputrace("run --record one -- ./app known").env("RANK", "0").ok();
    let launches = |arguments| {
        sandbox.report(arguments)["kernels"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["launches"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(["one", "one --run 1", "one --run ALL"].map(launches), [80, 20, 100]);
    assert!(sandbox.gputrace("report one").ok().stdout.contains("holds 2 runs, and this is the last"));
    assert!(sandbox.gputrace("report one --run 3").ran().stderr.contains("numbered up to 2"));
}

#[test]
fn a_failure_that_a_retry_mended_does_not_make_a_killed_rank_the_first() {
    let sandbox = timed();
    sandbox.gputrace("run --record rec -- ./app job retry 0").env("RANK", "0").ran();
    sandbox.gputrace("run --record rec -- ./app job fail 1").env("RANK", "1").ran();
    // The first was killed before the second began, which a real job would have the other way round.
    sandbox.shell("rm $(grep -l '\"signal\":9' rec/*/ended)").ok();
    let report = sandbox.report("rec");
    assert_eq!(columns(&report["problems"], &["/rank", "/recovered"]), json!([[0, true], [1, false]]));
    assert_eq!(report["first_failure"]["rank"], 1);
}
