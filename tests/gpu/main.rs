//! Checks that need an NVIDIA GPU. Run them with `scripts/gpu-test`.

use gputrace_tests::{Log, Ran, Run, Sandbox, built, line_of, objects, source};
use serde_json::{Value, json};

/// Each test says in every other run that it was skipped, and why.
macro_rules! gpu_tests {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "skipped: it needs an NVIDIA GPU, and scripts/gpu-test runs it"]
        fn $name() $body
    )*};
}

mod failures;
mod launches;
mod time;

fn launches(log: &Log) -> usize {
    log.calls("cuLaunchKernel").len() + log.calls("cuLaunchCooperativeKernel").len()
}

/// Also checks that a healthy program gets no error, and that none of its calls escapes.
fn trace(sandbox: &Sandbox, words: &[&str], variables: &[(&str, &str)]) -> Log {
    let log = sandbox.trace_unchanged(words, variables);
    let complaints = [log.of_type("error"), log.of_type("notice")].concat();
    assert!(complaints.is_empty(), "{} of them: {}", complaints.len(), json!(complaints[..complaints.len().min(8)]));
    log.assert_no_false_report();
    println!("{words:?}: {} calls, {} launches", log.calls("").len(), launches(&log));
    log
}

fn trace_python(script: &str) -> Log {
    trace(
        &Sandbox::default(),
        &["python3", &source(&format!("gpu/{script}"))],
        &[("XLA_PYTHON_CLIENT_PREALLOCATE", "false")],
    )
}

/// Checks that every launch has a name and all its arguments, and gives the last of one kernel's.
fn arguments_of(log: &Log, kernel: &str) -> Vec<Value> {
    let kernels: Vec<_> = log
        .calls("cuLaunch")
        .into_iter()
        .filter(|call| call["function"] != "cuLaunchHostFunc")
        .map(|call| (call, &call["kernels"][0]))
        .collect();
    for (call, kernel) in &kernels {
        let name = kernel["name"].as_str().unwrap_or_else(|| panic!("{call}"));
        assert!(
            !name.starts_with("_Z") && kernel["args"].is_array() && !kernel.to_string().contains("<unreadable>"),
            "{call}"
        );
    }
    let found = kernels
        .iter()
        .rfind(|(_, found)| found["name"].as_str().unwrap().contains(kernel))
        .unwrap_or_else(|| panic!("no {kernel}"));
    println!("{}", found.1);
    found.1["args"].as_array().unwrap().iter().map(|argument| argument["value"].clone()).collect()
}

fn python(sandbox: &Sandbox, options: &str, script: &str) -> Ran {
    let words = ["python3", &source(&format!("gpu/{script}"))];
    let mut command =
        if options.is_empty() { sandbox.command(&["env"]) } else { sandbox.gputrace(&format!("run {options} --")) };
    command.args(words).env("CUPY_CACHE_DIR", sandbox.path("cupy")).env("TRITON_CACHE_DIR", sandbox.path("triton")).ok()
}

fn nvidias_opencl() -> Sandbox {
    let sandbox = Sandbox::default();
    std::fs::create_dir(sandbox.path("vendors")).unwrap();
    sandbox.write("vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
    sandbox
}

fn opencl_library_path() -> String {
    format!("{}:{}", std::env::var("LD_LIBRARY_PATH").unwrap_or_default(), built("opencl"))
}

gpu_tests!(
    fn bad_ptx_shows_its_log_and_line_by_every_route() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("gpu/jit.c", "-lcuda");
        for route in ["data", "file", "own-log", "library", "library-file", "link"] {
            let log = sandbox.trace_unchanged(&["./app", route], &[]);
            assert_eq!(log.of_type("build")[0]["succeeded"], false, "{route}");
            let log = sandbox.gputrace(&format!("run -t errors --dump dump -- ./app {route}")).ok().stderr;
            assert!(log.contains("known instruction: 'oops'\n     5 |     oops;\n"), "{route}: {log}");
        }
        sandbox.edit(&format!("{}/sm_80.ptx", sandbox.dumped("k")), "oops", "ret");
        for route in ["data", "file", "own-log", "library", "library-file", "link"] {
            let ran = sandbox.gputrace(&format!("run -t errors --replace dump -- ./app {route}")).ok();
            assert!(
                ran.stdout.starts_with("0 ") && !ran.stderr.contains("error"),
                "{route}: {}{}",
                ran.stdout,
                ran.stderr
            );
        }
    }

    fn an_unknown_cache_is_not_poisoned_by_any_route() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("programs/cuda_cache.c", "-DON_GPU -lcuda -lnvrtc -lnvJitLink");
        for route in ["ptx", "nvjitlink", "culink"] {
            let run = |options: &str| {
                (
                    sandbox.gputrace(&format!("run {options} -- ./app {route}")).ok(),
                    std::fs::read(sandbox.path("cache")).unwrap(),
                )
            };
            let ((original, cache), (altered, later_cache)) = (run("-t none"), run("--build-options -DEXTRA=1"));
            assert!(
                original.stdout == "4242\n" && altered.stdout == "4243\n" && cache == later_cache,
                "{route}: {}",
                altered.stderr
            );
            assert!(altered.stderr.contains("unused=1.5)"), "{route}: {}", altered.stderr);
        }
    }

    fn an_edit_changes_cupy_from_a_warm_cache_for_that_run_only() {
        let sandbox = Sandbox::default();
        assert_eq!(python(&sandbox, "", "use_cupy.py").stdout, "14950.0\n");
        assert!(!sandbox.list("cupy").is_empty());
        println!("{}", python(&sandbox, "-t errors --dump dump", "use_cupy.py").stderr);
        sandbox.edit(&format!("{}/source.cu", sandbox.dumped("triple")), "*= 3", "*= 5");
        let replaced = python(&sandbox, "-t errors --replace dump", "use_cupy.py");
        assert!(replaced.stdout == "24850.0\n" && !replaced.stderr.contains("never used"), "{}", replaced.stderr);
        assert_eq!(python(&sandbox, "", "use_cupy.py").stdout, "14950.0\n");
    }

    fn tritons_ptx_is_dumped_and_can_be_replaced() {
        let sandbox = Sandbox::default();
        assert_eq!(python(&sandbox, "-t errors --dump dump", "use_triton.py").stdout, "1249750.0\n");
        sandbox.edit(&format!("{}/sm_90a.ptx", sandbox.dumped("add_scaled")), "0f3F800000", "0f40000000");
        assert_eq!(python(&sandbox, "-t errors --replace dump", "use_triton.py").stdout, "1250750.0\n");
    }

    fn the_runtimes_fatbin_can_be_replaced_through_its_ptx() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("gpu/graph.cu", "-arch=sm_90");
        assert_eq!(sandbox.gputrace("run --dump dump -- ./app").ok().stdout, "8\n");
        sandbox.edit(&format!("{}/sm_90.ptx", sandbox.dumped("add")), "add.f32", "sub.f32");
        assert_eq!(sandbox.gputrace("run --replace dump -- ./app").ok().stdout, "-8\n");
    }

    fn a_graph_launch_names_its_kernels() {
        let sandbox = Sandbox::default();
        // The driver has to compile this, and the argument's type comes from the compressed PTX.
        sandbox.nvcc("gpu/graph.cu", "-arch=compute_75");
        let log = trace(&sandbox, &["./app"], &[]);
        assert!(
            log.of_type("build")[0]["function"] == "cuLibraryLoadData" && log.of_type("build")[0]["succeeded"] == true
        );
        assert_eq!(arguments_of(&log, "add")[1], 2.0);
        let log = sandbox.gputrace("run --only %launch -- ./app").ok().stderr;
        assert!(
            log.contains("cuGraphLaunch(exec#1 {2× add, grow}, stream#1)")
                && log.contains("cuLaunchCooperativeKernel(grow<float>(buf#1"),
            "{log}"
        );
    }

    fn nvcc_with_the_static_runtime() {
        let sandbox = Sandbox::default();
        for (flags, launch) in [("", "cuLaunchKernel"), ("--default-stream per-thread", "cuLaunchKernel_ptsz")] {
            sandbox.nvcc("gpu/scale.cu", &format!("-cudart static {flags}"));
            let log = trace(&sandbox, &["./app"], &[]);
            assert!(launches(&log) == 3 && log.calls("cuLaunchKernel").iter().all(|call| call["function"] == launch));
            assert_eq!(log.calls("cuMemAlloc_v2")[0]["args"]["bytesize"], 4096);
            assert_eq!(arguments_of(&log, "scale<float>")[1..], [json!(1024), json!(0.5)]);
        }
    }

    fn the_cuda_11_runtime() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("gpu/scale.cu", "-fatbin");
        sandbox.command(&["mv", "app", "scale.fatbin"]).ok();
        sandbox
            .command(&[
                "cc",
                &source("gpu/runtime11.c"),
                &built("libcudart.so.11.0"),
                "-o",
                "app",
                &format!("-Wl,-rpath,{}", built("")),
            ])
            .ok();
        let log = trace(&sandbox, &["./app"], &[]);
        assert!(
            launches(&log) == 1 && log.calls("cuGetProcAddress").len() > 100 && log.calls("cuMemcpyDtoH_v2").len() == 1
        );
        println!("{}", log.calls("cuLaunchKernel")[0]);
    }

    fn pytorch_training() {
        let log = trace_python("train.py");
        assert!(launches(&log) > 1000 && arguments_of(&log, "FillFunctor<float>")[0].is_u64());
    }

    fn the_wheel_traces_pytorch() {
        let sandbox = Sandbox::default();
        let install = format!("python3 -m pip install -q --no-index --prefix prefix '{}'/*.whl", built(""));
        let run = format!(
            "$(find prefix -path '*/bin/gputrace') run --format json -o log -- python3 {}",
            source("gpu/train.py")
        );
        sandbox.shell(&format!("{install} && {run}")).ok();
        assert!(launches(&Log::parse(&sandbox.read("log"))) > 1000);
    }

    fn pytorch_launches_match_the_profilers_kernels() {
        let sandbox = Sandbox::default();
        let words = ["python3", &source("gpu/train.py"), "--profile"];
        let kernels: usize =
            sandbox.gputrace("run --record rec --").args(words).ok().stdout.lines().last().unwrap().parse().unwrap();
        let log = Log::parse(&sandbox.gputrace("show rec --only %launch --format json").ok().stdout);
        println!("CUPTI saw {kernels} kernels, and gputrace {} launches", launches(&log));
        assert!(kernels > 1000 && launches(&log) == kernels);
    }

    fn every_kind_of_memory_is_counted() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("programs/cuda_memory.c", "-g -lcuda");
        objects::check_cuda_kinds(&sandbox);
    }

    fn misuse_is_reported_before_the_call() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("programs/cuda_memory.c", "-g -lcuda");
        objects::check_cuda_misuse(&sandbox);
    }

    fn leaks_through_the_runtime_name_the_users_lines() {
        let sandbox = Sandbox::default();
        for runtime in ["static", "shared"] {
            sandbox.nvcc("gpu/leaks.cu", &format!("-g -cudart {runtime}"));
            for ending in ["exit", "reset"] {
                let log = sandbox.trace_unchanged(&["./app", ending], &[]);
                assert!(log.errors().is_empty());
                for (marker, bytes) in [("buffers", 50_000), ("events", 0), ("streams", 0)] {
                    let group = objects::group_at(log.memory_at_exit(), "gpu/leaks.cu", marker);
                    assert!(group["count"] == 50 && group["bytes"] == bytes && group["growing"] == true, "{group}");
                    assert_eq!(group["abandoned"], ending == "reset");
                }
            }
            let log = sandbox.log_of("-t errors", &["./app", "stale"]);
            objects::assert_finding(&log, "gpu/leaks.cu", "use_after_release", ["stale", "made", "released"]);
        }
    }

    fn pytorchs_allocator_has_what_it_says_it_has_reserved() {
        for settings in ["expandable_segments:False", "expandable_segments:True"] {
            let (sandbox, script) = (Sandbox::default(), source("gpu/reserve.py"));
            let mut command = sandbox.gputrace("run -t errors,mem --format json -o log.json -- python3");
            let reserved = command.arg(script).env("PYTORCH_CUDA_ALLOC_CONF", settings).ok().stdout;
            let log = Log::parse(&sandbox.read("log.json"));
            let tables = log.of_type("memory");
            let counted = tables.iter().map(|table| &table["devices"][0]["allocators"]["libc10_cuda.so"]);
            let counted: Vec<_> = counted.map(Value::to_string).collect();
            println!("{settings}: {counted:?}");
            assert!(counted.len() == 5 && counted[..4] == Vec::from_iter(reserved.lines()), "{reserved}");
            assert_eq!(objects::group_at(tables[0], "gpu/reserve.py", "large")["bytes"], 1000 << 20);
            let forward = line_of("gpu/reserve.py", "forward");
            assert!(tables[1]["groups"].as_array().unwrap().iter().any(|group| group["site"]["line"] == forward));
            log.assert_no_false_report();
        }
    }

    fn nvidias_opencl_is_judged_by_what_it_keeps_alive() {
        let sandbox = nvidias_opencl();
        let run = |scenario: &str| {
            let variables = format!("LD_LIBRARY_PATH={}", opencl_library_path());
            sandbox.log_of(
                "-t errors,mem",
                &["env", "OCL_ICD_VENDORS=vendors/", &variables, &built("opencl/misuse"), scenario],
            )
        };
        let healthy = run("healthy");
        healthy.assert_no_false_report();
        assert_eq!(healthy.memory_at_exit()["groups"], json!([]));
        objects::assert_finding(&run("use"), "programs/misuse.c", "use_after_release", ["use", "made", "released"]);
        println!("a released argument: {} findings", run("argument").of_type("finding").len());
    }

    fn triton() {
        let log = trace_python("use_triton.py");
        assert!(launches(&log) >= 1 && !log.calls("cuModuleLoadData").is_empty());
        assert_eq!(arguments_of(&log, "add_scaled")[2..4], [json!(2.5), json!(1000)]);
    }

    fn cupy() {
        let log =
            trace(&Sandbox::default(), &["python3", &source("gpu/use_cupy.py")], &[("CUPY_CACHE_IN_MEMORY", "1")]);
        assert!(
            launches(&log) >= 3
                && log.of_type("source").iter().any(|source| source["text"].as_str().unwrap().contains("void triple"))
        );
        assert_eq!(arguments_of(&log, "triple")[1], 100);
    }

    fn jax() {
        assert!(!arguments_of(&trace_python("use_jax.py"), "fusion").is_empty());
    }

    fn clinfo_on_nvidias_opencl() {
        let (sandbox, path) = (nvidias_opencl(), opencl_library_path());
        let log = sandbox.trace_unchanged(
            &[&built("opencl/clinfo")],
            &[("OCL_ICD_VENDORS", "vendors/"), ("LD_LIBRARY_PATH", &path)],
        );
        assert!(log.calls("clGetPlatformInfo").iter().any(|call| call["args"]["param_value"] == "NVIDIA CUDA"));
        assert_eq!(log.of_type("build")[0]["succeeded"], true);
    }
);
