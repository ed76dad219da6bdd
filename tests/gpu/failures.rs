//! Each kind of failure, provoked on a GPU.

use crate::{nvidias_opencl, opencl_library_path};
use gputrace_tests::failures::{assert_explains, followers, is_at, words_of};
use gputrace_tests::{Log, Run, Sandbox, built, source};
use std::sync::LazyLock;

const PROGRAM: &str = "gpu/failures.cu";
const SCRIPT: &str = "gpu/fail.py";

/// It takes seconds to build.
static BUILT: LazyLock<Sandbox> = LazyLock::new(|| {
    let sandbox = Sandbox::default();
    sandbox.nvcc(PROGRAM, "-g -lcuda");
    sandbox
});

fn app() -> String {
    BUILT.path("app").display().to_string()
}

fn log_of(options: &str, scenario: &str) -> Log {
    Sandbox::default()
        .log_of(&format!("-t errors {options}"), &Vec::from_iter([&app()[..]].into_iter().chain(scenario.split(' '))))
}

/// Whether the fault's launches hold the culprit, with its line, and how many there are.
fn candidates(log: &Log) -> (bool, usize) {
    let errors = log.errors();
    assert!(
        errors.len() == 1 && errors[0]["kind"] == "kernel_fault",
        "{:?}",
        Vec::from_iter(errors.iter().map(|error| words_of(error)))
    );
    let launches = errors[0]["launches"].as_array().unwrap();
    let is_it = |launch: &serde_json::Value| {
        launch["names"][0] == "culprit"
            && is_at(&launch["site"], PROGRAM, "culprit")
            && launch["kernels"][0]["args"][0]["value"] == "buf#1"
    };
    (launches.iter().any(is_it), launches.len())
}

gpu_tests!(
    fn launches_over_a_limit() {
        for (scenario, words) in [
            ("registers", &["`attend`: 1,024 threads × ", "and a block may use 65,536. This kernel allows"][..]),
            ("block", &["`step`: a block of 64 × 32 = 2,048 threads, and this GPU allows 1,024"]),
            (
                "shared",
                &["100,000 bytes of dynamic shared memory, and the kernel has leave for 49,152", "Requested dynamic"],
            ),
        ] {
            assert_explains(&log_of("", scenario), 1, PROGRAM, "launch_limit", &[scenario], words);
        }
    }

    fn bad_arguments_and_leaks() {
        assert_explains(
            &log_of("", "range"),
            1,
            PROGRAM,
            "bad_argument",
            &["range", "data"],
            &["ends 64 bytes past buf#1"],
        );
        assert_explains(&log_of("", "thread"), 1, PROGRAM, "bad_argument", &["thread"], &["no context is current"]);
        assert_explains(&log_of("", "ordinal"), 1, PROGRAM, "driver", &["ordinal"], &["Invalid device number 5"]);
        assert_explains(&log_of("", "leak"), 1, PROGRAM, "leak", &["leak"], &["2,000 × event", "cuEventDestroy"]);
    }

    fn a_fault_lists_the_launches_since_the_last_wait() {
        let log = log_of("", "fault 0 199");
        assert_explains(
            &log,
            1,
            PROGRAM,
            "kernel_fault",
            &["wait"],
            &["is not the cause", "[\"step\"] [\"culprit\"]", "--check fault"],
        );
        assert_eq!(followers(&log), ["10 CUDA_ERROR_ILLEGAL_ADDRESS"]);
    }

    fn check_fault_names_the_kernel_in_fifty_runs() {
        let named: usize = std::thread::scope(|scope| {
            let runs = |kind| {
                let positions = [0, 1, 2, 17, 63, 64, 100, 150, 198, 199].into_iter();
                scope.spawn(move || {
                    positions
                        .filter(|at| candidates(&log_of("--check fault", &format!("fault {kind} {at}"))) == (true, 1))
                        .count()
                })
            };
            Vec::from_iter((0..5).map(runs)).into_iter().map(|runs| runs.join().unwrap()).sum()
        });
        println!("named alone in {named} of 50 runs");
        assert_eq!(named, 50);
    }

    fn check_fault_holds_with_streams_threads_and_graphs() {
        for scenario in ["streams", "threads", "threads", "threads"] {
            let (is_listed, count) = candidates(&log_of("--check fault", scenario));
            println!("{scenario}: {count} candidates");
            assert!(is_listed && (count <= 2 || scenario == "threads"));
        }
        let log = log_of("--check fault", "graph");
        assert!(words_of(log.errors()[0]).contains("[\"step\",\"culprit\"]"), "{}", words_of(log.errors()[0]));
        assert!(log.errors()[0]["launches"].as_array().unwrap().iter().any(|launch| is_at(
            &launch["site"],
            PROGRAM,
            "graph"
        )));
    }

    fn check_sync_names_the_kernel() {
        for scenario in ["fault 2 50", "streams"] {
            assert_eq!(candidates(&log_of("--check sync", scenario)), (true, 1));
        }
    }

    fn no_check_breaks_a_capture() {
        for check in ["fault", "sync", "fault,sync"] {
            let ran = BUILT.gputrace(&format!("run -t errors --exit-code 9 --check {check} -- ./app healthy")).ok();
            assert_eq!(ran.stdout, "200 nodes\n0\n");
        }
    }

    fn an_invalidated_capture() {
        let log = log_of("", "capture");
        assert_explains(
            &log,
            1,
            PROGRAM,
            "capture",
            &["invalidate", "begin"],
            &["cuMemAlloc_v2 on thread", "capture of stream#1 that thread"],
        );
        assert_eq!(followers(&log), ["1 CUDA_ERROR_STREAM_CAPTURE_INVALIDATED"; 2]);
    }

    fn the_wrong_driver() {
        let sandbox = Sandbox::default();
        sandbox
            .shell(
                "ln -s \"$(dirname \"$(readlink -f \"$(command -v nvcc)\")\")/../lib64/stubs/libcuda.so\" libcuda.so.1",
            )
            .ok();
        let path = format!(
            "LD_LIBRARY_PATH={}:{}",
            sandbox.path("").display(),
            std::env::var("LD_LIBRARY_PATH").unwrap_or_default()
        );
        let log = sandbox.log_of("-t errors", &["env", &path, &app(), "-"]);
        assert_explains(
            &log,
            1,
            PROGRAM,
            "wrong_driver",
            &["data"],
            &["chosen by LD_LIBRARY_PATH, is the toolkit's stub. The real one is /"],
        );
        let log = sandbox.log_of("-t errors", &["env", "CUDA_VISIBLE_DEVICES=7", &app(), "-"]);
        assert_explains(&log, 1, PROGRAM, "wrong_driver", &["data"], &["CUDA_VISIBLE_DEVICES=\"7\""]);
        let report = sandbox.gputrace("doctor").ok().stdout;
        println!("{report}");
        assert!(
            report.contains(": works, CUDA 1")
                && report.contains("    GPU 0: NVIDIA")
                && report.contains("STUB_LIBRARY")
        );
    }

    fn no_code_for_the_gpu() {
        let sandbox = Sandbox::default();
        sandbox.nvcc(PROGRAM, "-g -lcuda -arch=compute_75 -code=sm_75");
        let log = sandbox.log_of("-t errors", &["./app", "-"]);
        assert_explains(
            &log,
            1,
            PROGRAM,
            "no_code",
            &["first"],
            &["./app has code for sm_75 and no PTX; this GPU is sm_"],
        );
        assert_explains(&log_of("", "ptx"), 1, PROGRAM, "no_code", &["ptx"], &["its PTX 99.0 is from a newer toolkit"]);
    }

    fn use_after_fork() {
        assert_explains(&log_of("", "fork"), 1, PROGRAM, "fork", &["fork", "data"], &["which had initialised CUDA"]);
        let log = Sandbox::default().log_of("-t errors", &["python3", &source(SCRIPT), "fork"]);
        assert_explains(&log, 1, SCRIPT, "fork", &["child", "parent"], &["was forked from"]);
    }

    fn a_hang_and_a_crash() {
        let is_the_wait =
            |error: &&serde_json::Value| error["function"] == "cuCtxSynchronize_v2" && !error["launches"][0].is_null();
        let log = log_of("--hang 2s --check fault", "hang");
        let log = Log(log.errors().into_iter().filter(is_the_wait).cloned().collect());
        assert_explains(&log, 1, PROGRAM, "hang", &["wait", "spin"], &["for 2.", "[\"spin\"]"]);
        let text = BUILT.gputrace("run -t errors -- ./app crash").ran().stderr;
        assert!(
            text.contains("was in cuCtxSynchronize") && text.ends_with("    spin on the default stream\n"),
            "{text}"
        );
    }

    fn pytorch_indexes_out_of_range() {
        let run = |options| Sandbox::default().log_of(options, &["python3", &source(SCRIPT), "index"]);
        let log = run("-t errors");
        assert_explains(
            &log,
            1,
            SCRIPT,
            "kernel_fault",
            &["print"],
            &["an assertion in a kernel", "index_elementwise_kernel"],
        );
        assert_explains(
            &run("-t errors --check fault"),
            1,
            SCRIPT,
            "kernel_fault",
            &["print", "index"],
            &["It was in this launch"],
        );
    }

    fn a_fault_under_nvidias_opencl() {
        let (sandbox, path) = (nvidias_opencl(), format!("LD_LIBRARY_PATH={}", opencl_library_path()));
        let words = ["env", "OCL_ICD_VENDORS=vendors/", &path, &built("opencl/failures"), "fault"];
        let program = "programs/failures.c";
        assert_explains(
            &sandbox.log_of("-t errors", &words),
            1,
            program,
            "kernel_fault",
            &["fault"],
            &["[\"blur\"] [\"stray\"]"],
        );
        assert_explains(
            &sandbox.log_of("-t errors --check sync", &words),
            1,
            program,
            "kernel_fault",
            &["launch"],
            &["this launch: [] [\"stray\"]"],
        );
    }

    // It takes all the GPU's memory, so `scripts/gpu-test` runs it after the rest.
    fn running_out_of_memory_alone() {
        let words = ["16 GiB asked, and ", "is free on GPU 0. This process holds"];
        assert_explains(&log_of("", "memory"), 1, PROGRAM, "out_of_memory", &["memory", "memory"], &words);
        let log = Sandbox::default().log_of("-t errors", &["python3", &source(SCRIPT), "memory"]);
        assert_explains(&log, 1, SCRIPT, "out_of_memory", &["memory", "kept"], &["This process holds 32.0 GiB"]);
    }
);
