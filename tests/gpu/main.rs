//! Checks that need an NVIDIA GPU. Run them with `scripts/gpu-test`.

use gputrace_tests::{Log, Run, Sandbox, built, source};

/// Each test says in every other run that it was skipped, and why.
macro_rules! gpu_tests {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "skipped: it needs an NVIDIA GPU, and scripts/gpu-test runs it"]
        fn $name() $body
    )*};
}

fn launches(log: &Log) -> usize {
    log.calls("cuLaunchKernel").len() + log.calls("cuLaunchCooperativeKernel").len()
}

/// Also checks that a healthy program gets no error, and that none of its calls escapes.
fn trace(sandbox: &Sandbox, words: &[&str], variables: &[(&str, &str)]) -> Log {
    let log = sandbox.trace_unchanged(words, variables);
    let complaints = [log.of_type("error"), log.of_type("notice")].concat();
    assert!(
        complaints.is_empty(),
        "{} of them: {}",
        complaints.len(),
        serde_json::json!(complaints[..complaints.len().min(8)])
    );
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

gpu_tests! {
    fn nvcc_with_the_static_runtime() {
        let sandbox = Sandbox::default();
        for (flags, launch) in [("", "cuLaunchKernel"), ("--default-stream per-thread", "cuLaunchKernel_ptsz")] {
            sandbox.nvcc("gpu/scale.cu", &format!("-cudart static {flags}"));
            let log = trace(&sandbox, &["./app"], &[]);
            assert!(launches(&log) == 3 && log.calls("cuLaunchKernel").iter().all(|call| call["function"] == launch));
            assert_eq!(log.calls("cuMemAlloc_v2")[0]["args"]["bytesize"], 4096);
        }
    }

    fn the_cuda_11_runtime() {
        let sandbox = Sandbox::default();
        sandbox.nvcc("gpu/scale.cu", "-fatbin");
        sandbox.command(&["mv", "app", "scale.fatbin"]).ok();
        sandbox.command(&["cc", &source("gpu/runtime11.c"), &built("libcudart.so.11.0"), "-o", "app", &format!("-Wl,-rpath,{}", built(""))]).ok();
        let log = trace(&sandbox, &["./app"], &[]);
        assert!(launches(&log) == 1 && log.calls("cuGetProcAddress").len() > 100 && log.calls("cuMemcpyDtoH_v2").len() == 1);
    }

    fn pytorch_training() {
        assert!(launches(&trace_python("train.py")) > 1000);
    }

    fn pytorch_launches_match_the_profilers_kernels() {
        let sandbox = Sandbox::default();
        let words = ["python3", &source("gpu/train.py"), "--profile"];
        let kernels: usize = sandbox.gputrace("run --record rec --").args(words).ok().stdout.lines().last().unwrap().parse().unwrap();
        let log = Log::parse(&sandbox.gputrace("show rec --only %launch --format json").ok().stdout);
        println!("CUPTI saw {kernels} kernels, and gputrace {} launches", launches(&log));
        assert!(kernels > 1000 && launches(&log) == kernels);
    }

    fn triton() {
        let log = trace_python("use_triton.py");
        assert!(launches(&log) >= 1 && !log.calls("cuModuleLoadData").is_empty());
    }

    fn cupy() {
        let log = trace(&Sandbox::default(), &["python3", &source("gpu/use_cupy.py")], &[("CUPY_CACHE_IN_MEMORY", "1")]);
        assert!(launches(&log) >= 3 && log.of_type("source").iter().any(|source| source["text"].as_str().unwrap().contains("void triple")));
    }

    fn jax() {
        assert!(launches(&trace_python("use_jax.py")) >= 1);
    }

    fn clinfo_on_nvidias_opencl() {
        let sandbox = Sandbox::default();
        std::fs::create_dir(sandbox.path("vendors")).unwrap();
        sandbox.write("vendors/nvidia.icd", "libnvidia-opencl.so.1\n");
        let path = format!("{}:{}", std::env::var("LD_LIBRARY_PATH").unwrap_or_default(), built("opencl"));
        let log = sandbox.trace_unchanged(&[&built("opencl/clinfo")], &[("OCL_ICD_VENDORS", "vendors/"), ("LD_LIBRARY_PATH", &path)]);
        assert!(log.calls("clGetPlatformInfo").iter().any(|call| call["args"]["param_value"] == "NVIDIA CUDA"));
        assert_eq!(log.of_type("build")[0]["succeeded"], true);
    }
}
