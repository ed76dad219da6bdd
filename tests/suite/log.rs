//! What the log says, and what the options leave out.

use gputrace_tests::{Log, Run, Sandbox, assert_matches_expected};
use serde_json::json;

#[test]
fn cuda_arguments() {
    let sandbox = Sandbox::with_fake_cuda("cuda_shapes");
    assert_matches_expected("cuda_shapes", &sandbox.gputrace("run -t calls -- ./app").ok().stderr);
}

#[test]
fn opencl_arguments_sources_and_builds() {
    let sandbox = Sandbox::with_opencl("opencl_shapes");
    let ran = sandbox.gputrace("run -t calls,errors,build,source,mem -o log -- ./app").ok();
    assert_eq!(ran.stdout, "-2.5 -10\n");
    assert_matches_expected("opencl_shapes", &sandbox.read("log"));
}

#[test]
fn nvrtc_and_nvjitlink() {
    let sandbox = Sandbox::with_compilers("compile");
    sandbox.trace_unchanged(&["./app"], &[]);
    // NVRTC calls the CUDA driver where there is one.
    sandbox.gputrace("run -t calls,errors,build,source,mem --skip cu* -o log -- ./app").ok();
    assert_matches_expected("compile", &sandbox.read("log"));
}

#[test]
fn json_has_the_documented_shape() {
    let log = Sandbox::with_opencl("opencl_shapes").trace_unchanged(&["./app"], &[]);
    let (process, call) = (log.of_type("process")[0], log.calls("clCreateCommandQueue")[0]);
    assert!(
        call["pid"] == process["pid"]
            && call["tid"].is_u64()
            && call["time_ns"].is_u64()
            && call["duration_ns"].is_u64()
    );
    let properties = json!({"CL_QUEUE_PROPERTIES": "CL_QUEUE_PROFILING_ENABLE"});
    assert_eq!(call["args"], json!({"context": "ctx#1", "device": "device#1", "properties": properties}));
    assert_eq!((&call["returned"], &call["result"]), (&json!("queue#1"), &json!("CL_SUCCESS")));
    let errors = log.of_type("error");
    assert_eq!(
        errors.iter().map(|error| &error["result"]).collect::<Vec<_>>(),
        ["CL_INVALID_VALUE", "CL_INVALID_BUFFER_SIZE"]
    );
    assert_eq!(errors[1]["args"]["size"], 0);
    assert!(log.of_type("source")[0]["text"].as_str().unwrap().ends_with("\"in place\"\r\n}\n"));
}

#[test]
fn times_follow_the_clock() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    let now = || std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as u64;
    let (before, ran, after) = (now(), sandbox.gputrace("run --format json -- ./app count 3000").ok(), now());
    let log = Log::parse(&ran.stderr);
    let mut last = before - log.of_type("process")[0]["start_unix_ns"].as_u64().unwrap().min(before);
    for call in log.calls("") {
        let start = call["time_ns"].as_u64().unwrap();
        // A new anchor may correct the clock by a little.
        assert!(start + 10_000 >= last, "{call}");
        last = start + call["duration_ns"].as_u64().unwrap();
    }
    assert!(last > 0 && last < after - before);
}

#[test]
fn errors_alone_keep_their_names_and_skip_routine_failures() {
    let stderr = Sandbox::with_fake_cuda("cuda_shapes").gputrace("run -t errors -- ./app").ok().stderr;
    assert_eq!(stderr.lines().filter(|line| !line.starts_with(" ")).count(), 5, "{stderr}");
    assert!(
        stderr.contains("error: CUDA_ERROR_INVALID_VALUE from cuGraphicsMapResources(") && stderr.contains("stream#1")
    );
}

#[test]
fn only_and_skip_pick_calls_live_and_in_show() {
    let sandbox = Sandbox::with_fake_cuda("cuda_shapes");
    let options = "-t calls --format json --only %launch,CUEVENT* --only cuMemcpy2D --skip cuEventRecord";
    let live = sandbox.gputrace(&format!("run --record rec {options} -- ./app")).ok().stderr;
    let expected = "cuEventCreate cuEventDestroy_v2 cuEventCreate cuEventDestroy_v2 cuLaunchKernelEx cuMemcpy2D_v2";
    assert_eq!(Log::parse(&live).functions().join(" "), expected);
    assert_eq!(sandbox.gputrace(&format!("show rec {options}")).ok().stdout, live);
}

#[test]
fn none_says_nothing() {
    assert_eq!(Sandbox::with_fake_cuda("cuda_shapes").gputrace("run -t NONE -- ./app").ok().stderr, "");
}

#[test]
fn the_library_alone_reports_a_wrong_value_once_and_goes_on() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    let ran =
        sandbox.preloaded(&["./app", "threads", "1"]).env("GPU_TRACE", "cals").env("GPU_TRACE_FROMAT", "json").ok();
    for (expected, count) in [("nearest is calls", 1), ("nearest is GPU_TRACE_FORMAT", 1), ("cuCtxSetLimit(", 4)] {
        assert_eq!(ran.stderr.matches(expected).count(), count, "{}", ran.stderr);
    }
}

#[test]
fn a_process_with_no_gpu_call_prints_and_creates_nothing() {
    let sandbox = Sandbox::default();
    let variables = [("GPU_TRACE", "wrong"), ("GPU_TRACE_OUTPUT", "log"), ("GPU_TRACE_RECORD", "rec")];
    assert_eq!(sandbox.preloaded(&["sh", "-c", "ls"]).envs(variables).ok().stderr, "");
    assert_eq!(sandbox.list("."), [""; 0]);
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    let on_terminal = |no_color| {
        sandbox.shell("script -qec '\"$GPUTRACE\" run -- ./app' /dev/null").env("NO_COLOR", no_color).ok().stdout
    };
    assert!(on_terminal("").contains("\x1b[1mcuDriverGetVersion"));
    assert!(on_terminal("1").contains("] cuDriverGetVersion(driverVersion=>1) = CUDA_SUCCESS <"));
}

#[test]
fn a_broken_pipe_does_not_kill_the_program() {
    let ran =
        Sandbox::with_fake_cuda("lives").shell("\"$GPUTRACE\" run -- ./app count 100000 2> >(head -1 >/dev/null)").ok();
    assert_eq!(ran.stdout, "done\n");
}

#[test]
fn the_log_stays_out_of_a_descriptor_that_the_program_reuses() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    sandbox.gputrace("run -t calls -o log -- ./app reuse-descriptors 3").ok();
    assert_eq!((sandbox.read("own").len(), sandbox.read("log").matches("cuCtxSetLimit").count()), (0, 6));
}

#[test]
fn the_log_keeps_to_the_stderr_that_it_started_with() {
    let sandbox = Sandbox::with_fake_cuda("lives");
    assert_eq!(sandbox.gputrace("run -- ./app replace-stderr 2").ok().stderr.matches("cuCtxSetLimit").count(), 2);
    sandbox.shell("LD_PRELOAD=$(\"$GPUTRACE\" lib) ./app replace-stderr 2 2>log").ok();
    assert_eq!((sandbox.read("own").len(), sandbox.read("log").matches("cuCtxSetLimit").count()), (0, 2));

    // A parent that captures its child's stderr finds there only what the child wrote.
    sandbox.shell("\"$GPUTRACE\" run -- sh -c 'out=$(./app count 2 2>&1); echo \"[$out]\" >&2' 2>log").ok();
    let log = sandbox.read("log");
    assert!(log.ends_with("s>\n[done]\n") && log.lines().count() == 4, "{log}");
}
