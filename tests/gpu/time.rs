//! `--time` and reports, on a real GPU.

use gputrace_tests::reports::{assert_copies_are_known, columns, row};
use gputrace_tests::{Log, Run, Sandbox, built, line_of, source};
use serde_json::{Value, json};

fn timed() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.nvcc("gpu/timed.cu", "-g -lcupti");
    sandbox
}

fn report_of(sandbox: &Sandbox, words: &str) -> Value {
    sandbox.shell(&format!("rm -rf rec; \"$GPUTRACE\" run --record rec --time -- {words}")).ok();
    println!("{}", sandbox.gputrace("report rec").ok().stdout);
    let report = sandbox.report("rec");
    assert_eq!([&report["problems"], &report["notes"]], [&json!([]); 2]);
    report
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

gpu_tests!(
    fn device_times_are_within_a_twentieth_of_cuptis_alone() {
        let sandbox = timed();
        let cuptis = Vec::from_iter(
            sandbox.command(&["./app", "cupti"]).ok().stdout.lines().map(|line| line.parse::<f64>().unwrap()),
        );
        sandbox.gputrace("run --record rec --time -- ./app lengths").ok();
        let log = Log::parse(&sandbox.gputrace("show rec --format json").ok().stdout);
        let (spans, waits) = (log.of_type("device"), log.calls("cuStreamSynchronize"));
        assert_eq!([spans.len(), cuptis.len()], [200; 2]);
        let mut is_near = true;
        for (spans, cuptis) in spans.chunks(25).zip(cuptis.chunks(25)) {
            let mut errors = Vec::from_iter(
                spans.iter().zip(cuptis).map(|(span, cupti)| 100.0 * (number(&span["duration_ns"]) / cupti - 1.0)),
            );
            let first = errors[0];
            errors.sort_by(f64::total_cmp);
            println!(
                "{} of {} ns: {:+.2}% to {:+.2}%, median {:+.2}%, first {first:+.2}%",
                spans[0]["kernel"], cuptis[1], errors[0], errors[24], errors[12]
            );
            is_near &= errors[1] > -5.0 && errors[23] < 5.0;
        }
        let end = |entry: &Value| number(&entry["time_ns"]) + number(&entry["duration_ns"]);
        let idle = spans.iter().filter(|span| span["kernel"] == "spin<0>");
        let mut lags = Vec::from_iter(idle.zip(waits).map(|(span, wait)| end(wait) - end(span)));
        lags.sort_by(f64::total_cmp);
        println!("a wait returns {} to {} ns after its kernel ends, median {}", lags[0], lags[99], lags[50]);
        assert!(is_near && lags[0] > -5000.0 && lags[50] < 20_000.0);
    }

    fn timing_leaves_captures_whole_and_times_graphs_as_one() {
        let report = report_of(&timed(), "./app graphs");
        let [graph, held] = ["graph of 3: spin", "spin<0>"].map(|name| row(&report["kernels"], "name", name));
        assert_eq!(
            [&graph["launches"], &graph["device"]["count"], &held["launches"], &held["in_graphs"]],
            [200, 200, 1, 600]
        );
        assert_eq!(report["copies"], json!([]));
    }

    fn copies_are_exact_and_pageable_ones_are_found() {
        let sandbox = timed();
        let report = report_of(&sandbox, "./app pageable");
        assert_eq!(columns(&report["slow"], &["/site/line"]), json!([[line_of("gpu/timed.cu", "pageable")]]));
        assert_eq!(report_of(&sandbox, "./app resets")["kernels"][0]["device"]["count"], 3);
        sandbox.nvcc("programs/copies.c", "-lcuda");
        let report = report_of(&sandbox, "./app");
        assert_copies_are_known(&report);
        assert_eq!(columns(&report["copies"], &["/count"]), columns(&report["copies"], &["/device/count"]));
    }

    fn nvidias_opencl_is_timed_unseen() {
        let (sandbox, app) = (super::nvidias_opencl(), built("opencl/timed"));
        let (vendors, path) = (sandbox.path("vendors"), super::opencl_library_path());
        let variables =
            [("OCL_ICD_VENDORS", vendors.to_str().unwrap()), ("LD_LIBRARY_PATH", &path), ("GPU_TRACE_TIME", "1")];
        assert!(sandbox.trace_unchanged(&[&app, "curious"], &variables).of_type("device").len() >= 505);
        let printed = sandbox.gputrace(&format!("run --record rec -- {app} profiled")).envs(variables).ok().stdout;
        assert_eq!(
            sandbox.report("rec")["kernels"][0]["device"]["total_ns"],
            printed.lines().map(|line| line.parse::<u64>().unwrap()).sum::<u64>()
        );
    }

    fn every_launch_of_pytorchs_is_timed() {
        let (sandbox, script) = (Sandbox::default(), source("gpu/train.py"));
        let report = report_of(&sandbox, &format!("python3 {script} >timed"));
        assert_eq!(sandbox.read("timed"), sandbox.command(&["python3", &script]).ok().stdout);
        assert_eq!(columns(&report["kernels"], &["/launches"]), columns(&report["kernels"], &["/device/count"]));
        assert_eq!((&report["slow"], &report["waits"][0]["site"]["function"]), (&json!([]), &json!("train")));
    }

    fn losses_are_the_same_to_the_bit_with_graphs_and_compiled() {
        let (sandbox, script) = (Sandbox::default(), source("gpu/endure.py"));
        let losses = |prefix: &str| {
            sandbox
                .shell(&format!("{prefix} python3 {script}"))
                .env("TORCHINDUCTOR_CACHE_DIR", sandbox.path("cache"))
                .ok()
                .stdout
        };
        let untraced = losses("");
        assert_eq!(untraced.lines().count(), 200);
        assert_eq!(losses("GPU_TRACE=all \"$GPUTRACE\" run -o log --record rec --time --check fault --"), untraced);
        let report = sandbox.report("rec");
        let kernels = report["kernels"].as_array().unwrap();
        let graphs: u64 =
            kernels.iter().filter(|row| row["is_graph"] == true).map(|row| row["launches"].as_u64().unwrap()).sum();
        println!("{} calls, {graphs} graph launches", report["processes"][0]["calls"]);
        assert!(graphs > 100 && kernels.iter().any(|row| row["name"].as_str().unwrap().starts_with("triton_")));
        assert_eq!([&report["problems"], &report["notes"]], [&json!([]); 2]);
    }

    fn memory_stays_flat_in_training() {
        let (sandbox, script) = (Sandbox::default(), source("gpu/endure.py"));
        let options = "-t all -o /dev/null --record rec --keep 16M --time --check fault";
        let printed = sandbox.gputrace(&format!("run {options} -- python3 {script} 2500")).ok().stdout;
        println!("seconds, and KiB of growth: {printed}");
        assert!(printed.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap() < 1024);
    }

    fn torchruns_failing_rank_is_named() {
        let sandbox = Sandbox::default();
        let torchrun = "python3 -m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1";
        let ran = sandbox
            .gputrace(&format!("run --record rec --time -- {torchrun} {}", source("gpu/ranks.py")))
            .env("GLOO_SOCKET_IFNAME", "lo")
            .ran();
        println!("{}", sandbox.gputrace("report rec").ok().stdout);
        let report = sandbox.report("rec");
        assert_eq!(
            [&report["first_failure"]["rank"], &report["problems"][0]["kind"]],
            [&json!(1), &json!("kernel_fault")],
            "{}",
            ran.stderr
        );
        assert!(columns(&report["processes"], &["/rank"]).to_string().starts_with("[[0],[1]"));
    }
);
