//! Each kind of failure is explained with its cause, numbers and line.

use gputrace_tests::failures::{assert_explains, assert_lines, followers, words_of};
use gputrace_tests::{Run, Sandbox, dep, line_of, source};
use regex::Regex;

const OPENCL: &str = "programs/failures.c";
const CUDA: &str = "programs/cuda_failures.c";

/// Each row has a scenario, its lines and its words.
fn check(kind: &str, rows: &[(&str, &[&str], &[&str])]) {
    let sandbox = Sandbox::with_both("failures");
    for (scenario, markers, words) in rows {
        assert_explains(&sandbox.log_of("-t errors", &["./app", scenario]), 1, OPENCL, kind, markers, words);
    }
}

#[test]
fn a_launch_over_a_limit() {
    check(
        "launch_limit",
        &[
            (
                "divide",
                &["launch"],
                &["`blur`: the global size 1,000 is not a multiple of the local size 64", "up to 1,024"],
            ),
            ("large", &["launch"], &["the work-group is 65,536 in dimension 0, and this device allows 4,096"]),
            ("required", &["launch"], &["`fixed`: reqd_work_group_size makes the work-group 8, and it is 4"]),
        ],
    );
}

#[test]
fn an_allocation_over_the_limit() {
    check("out_of_memory", &[("huge", &["huge"], &["1 TiB asked, and device#1 allows", "in one allocation"])]);
}

#[test]
fn a_leak() {
    check(
        "leak",
        &[("leak", &["leak"], &["2,000 × event from clEnqueueMarkerWithWaitList are alive", "call clReleaseEvent"])],
    );
}

#[test]
fn a_bad_argument_range_or_handle() {
    check(
        "bad_argument",
        &[
            (
                "range",
                &["range", "buffer"],
                &["ends 64 bytes past mem#1: 4,096 bytes from offset 64, and it has 4,096"],
            ),
            ("rect", &["rect", "buffer"], &["ends 64 bytes past mem#1"]),
            ("overlap", &["overlap"], &["share 28 bytes of mem#1"]),
            ("view", &["view"], &["starts at 4, and the device needs a multiple of 128"]),
            ("index", &["index"], &["`blur`: argument 3 does not exist: the kernel has 3"]),
            ("list", &["list"], &["num_events_in_wait_list is 0, and event_wait_list is not NULL"]),
            ("nowhere", &["nowhere"], &["ptr is NULL"]),
            ("before", &["before"], &["starts at -4, before mem#1"]),
            ("gpu", &["gpu"], &["devices[0] is NULL", "clGetDeviceIDs"]),
            ("foreign", &["foreign"], &["queue#1 belongs to ctx#1, and event#1 to ctx#2"]),
            ("cancel", &["cancelled", "cancel"], &["event#1, a user event that the program has set to an error"]),
            ("mixed", &["mixed"], &["queue#2 belongs to ctx#2, and mem#1 to ctx#1"]),
        ],
    );
    let sandbox = Sandbox::with_both("failures");
    let log = sandbox.trace_unchanged(&["./app", "unset"], &[]);
    assert!(words_of(log.errors()[0]).contains("argument 1 (`float limit`) is given 16 bytes, and takes 4"));
    assert_explains(
        &log,
        2,
        OPENCL,
        "bad_argument",
        &["launch", "set"],
        &["`blur`: argument 1 (`float limit`) is unset"],
    );

    let log = sandbox.log_of("-t errors", &["./app", "null"]);
    assert!(words_of(log.errors()[0]).contains("no kernel `blurr`; it has `blur`, "));
    assert_explains(&log, 2, OPENCL, "bad_argument", &["launch", "name"], &["is given a NULL kernel"]);
}

#[test]
fn a_code_with_no_rule_gets_its_meaning() {
    check("other", &[("flags", &["flags"], &["host_ptr must be given exactly when"])]);
}

#[test]
fn a_hidden_build_failure_is_told_once_with_what_follows() {
    check("build", &[("unbuilt", &["unbuilt"], &["program#2 has not been built"]), ("link", &["link"], &["symbol f"])]);
    let sandbox = Sandbox::with_both("failures");
    let log = sandbox.log_of("-t errors", &["./app", "build"]);
    assert_explains(
        &log,
        1,
        OPENCL,
        "build",
        &["build"],
        &["undeclared identifier 'missing'", "line 2: *out = missing;"],
    );
    assert_eq!(followers(&log), ["1 CL_INVALID_PROGRAM_EXECUTABLE", "212 CL_INVALID_KERNEL"]);

    let text = sandbox.gputrace("run -t errors --record rec -- ./app build").ok().stderr;
    let end = "which led to 1 × CL_INVALID_PROGRAM_EXECUTABLE from clCreateKernel and 212 × CL_INVALID_KERNEL from clSetKernelArg\n";
    assert!(text.ends_with(end) && text.ends_with(&sandbox.gputrace("show rec -t errors").ok().stdout), "{text}");
}

#[test]
fn a_consequence_is_counted_only_where_its_cause_is_sure() {
    let sandbox = Sandbox::with_both("failures");
    let log = sandbox.log_of("-t errors", &["./app", "either"]);
    assert!(log.errors().len() == 3 && log.of_type("tally").is_empty());
    let log = sandbox.log_of("-t errors --fail clBuildProgram:-11:2", &["./app", "build"]);
    assert!(log.errors().len() == 1 && followers(&log).len() == 2);
}

#[test]
fn a_leak_does_not_hide_the_shortage_that_it_leads_to() {
    let log = Sandbox::with_both("cuda_failures").log_of("-t errors", &["./app", "exhaust"]);
    assert_eq!(Vec::from_iter(log.errors().iter().map(|error| &error["kind"]))[..2], ["leak", "out_of_memory"]);
}

#[test]
fn a_pending_cancellation_is_left_to_the_program() {
    let sandbox = Sandbox::with_both("cuda_failures");
    for status in ["INIT_STATUS=34", "INIT_STATUS=0"] {
        let ran = sandbox.gputrace(&format!("run -t errors --exit-code 7 -- env {status} ./app cancel")).ran();
        assert!(ran.status.code() == Some(7) && ran.stderr.contains("fix:"), "{}", ran.stderr);
    }
}

#[test]
fn repeats_are_counted() {
    let log = Sandbox::with_both("failures").log_of("-t errors", &["./app", "repeat"]);
    assert!(log.errors().len() == 1 && log.of_type("tally")[0]["errors"][0]["count"] == 500);
}

/// On a CPU, a kernel's fault is the process's.
#[test]
fn a_crash_names_the_calls_in_progress_and_the_pending_launches() {
    let sandbox = Sandbox::with_both("failures");
    for options in ["", "-t errors", "--record rec"] {
        let log = sandbox.gputrace(&format!("run {options} -- ./app fault")).ran().stderr;
        let expected = r"died by signal: 11.*:\n  thread \d+ was in clFinish\(queue#1\)\n  launched since the last good wait:\n    2 × blur on queue#1\n    stray on queue#1\n$";
        assert!(Regex::new(expected).unwrap().is_match(&log), "{log}");
    }
    let log = sandbox.gputrace("run -t errors -- sh -c").arg("./app fault; exit 3").ran().stderr;
    assert!(log.contains("(\"./app\") ended without exiting:\n  thread"), "{log}");
    for (options, pending) in
        [("", "    stray on queue#1\n"), ("--kernel b* --launches 1", "    blur on queue#1\n    stray on queue#1\n")]
    {
        let log = sandbox.gputrace(&format!("run -t errors --check sync {options} -- ./app fault")).ran().stderr;
        assert!(log.ends_with(&format!("good wait:\n{pending}")), "{log}");
        assert_eq!(
            log.contains("was in clEnqueueNDRangeKernel(queue#1, kernel#2 \"stray\""),
            options.is_empty(),
            "{log}"
        );
    }
}

#[test]
fn a_hang_names_what_it_waits_for() {
    let sandbox = Sandbox::with_both("failures");
    let log = sandbox.log_of("-t none --hang 1500ms --check sync", &["./app", "gate"]);
    let words = ["has been in clFinish for 1.", "waits for event#1: a user event that was never set", "[\"blur\"]"];
    assert_explains(&log, log.errors().len(), OPENCL, "hang", &["hang", "gate"], &words);
    assert!(log.of_type("notice")[0]["message"].as_str().unwrap().contains("does not wait"));
    let log = sandbox.log_of("-t none --hang 1.5", &["./app", "spin"]);
    assert_explains(&log, log.errors().len(), OPENCL, "hang", &["hang"], &["[\"spin\"]", "loops for ever"]);
}

#[test]
fn use_after_fork() {
    let log = Sandbox::with_both("failures").log_of("-t errors", &["./app", "fork"]);
    let error = log.errors()[0];
    assert!(
        error["kind"] == "fork" && words_of(error).contains(&format!("process {} was forked from", error["pid"])),
        "{error}"
    );
    assert_eq!(error["site"]["line"], line_of(OPENCL, "launch"));
    assert_eq!(error["places"][0]["site"]["line"], line_of("programs/opencl.h", "context"));
}

#[test]
fn no_platform() {
    let sandbox = Sandbox::with_both("failures");
    sandbox.library("programs/broken_driver.c", "libGLESv9.so.2", "");
    sandbox.library("programs/broken_driver.c", "libvendor.so", "-Wl,--no-as-needed -l:libGLESv9.so.2");
    sandbox.shell("rm libGLESv9.so.2; mkdir vendors").ok();
    let log = || sandbox.log_of("-t errors", &["env", "OCL_ICD_VENDORS=vendors", "./app", "platform"]);
    assert_explains(
        &log(),
        1,
        OPENCL,
        "no_platform",
        &["platform"],
        &["vendors (from OCL_ICD_VENDORS) has no vendor entry"],
    );
    sandbox.write("vendors/a.icd", "./libvendor.so\n");
    assert_explains(
        &log(),
        1,
        OPENCL,
        "no_platform",
        &["platform"],
        &["one vendor entry", "does not load: libGLESv9.so.2 is missing"],
    );
    sandbox.write("vendors/b.icd", "libpocl.so.2\r\n");
    assert_explains(&log(), 1, OPENCL, "no_platform", &["platform"], &["none of the 2", "a Windows line ending"]);
    // A library that this loader would not load must not be loaded to explain it.
    let loader = std::fs::read(sandbox.shell("cc -print-file-name=libOpenCL.so.1").ok().stdout.trim()).unwrap();
    let log = sandbox
        .log_of("-t errors", &["env", "OCL_ICD_VENDORS=vendors", "OCL_ICD_FILENAMES=libx.so", "./app", "platform"]);
    assert_eq!(
        words_of(log.errors()[0]).contains("libx.so"),
        String::from_utf8_lossy(&loader).contains("OCL_ICD_FILENAMES")
    );
}

#[test]
fn the_wrong_libcuda() {
    let sandbox = Sandbox::with_both("cuda_failures");
    let real = dep("conda/cuda-compat");
    sandbox.shell("mkdir stubs; mv libcuda.so.1 stubs").ok();
    let path = format!("LD_LIBRARY_PATH={}:{real}", sandbox.path("stubs").display());
    let log = sandbox.log_of("-t errors", &["env", &path, "INIT_STATUS=34", "./app", "-"]);
    let words =
        ["stubs/libcuda.so.1, chosen by LD_LIBRARY_PATH, is the toolkit's stub", "stubs out of LD_LIBRARY_PATH"];
    assert_explains(&log, 1, CUDA, "wrong_driver", &["init"], &words);
    assert_eq!(followers(&log), ["1 CUDA_ERROR_INVALID_VALUE"]);
    if std::path::Path::new("/sys/module/nvidia").exists() {
        return println!("skipped the rest: it needs a machine without NVIDIA's module");
    }
    assert!(words_of(log.errors()[0]).contains(&format!("The real one is {real}/libcuda.so.1")));
    let log = sandbox.log_of("-t errors", &["env", &format!("LD_LIBRARY_PATH={real}"), "./app", "-"]);
    assert_explains(&log, 1, CUDA, "wrong_driver", &["init"], &["loads, but NVIDIA's kernel module is not running"]);
}

#[test]
fn no_code_for_the_gpu() {
    let sandbox = Sandbox::with_both("cuda_failures");
    let load = |flags: &str, status: &str| {
        let nvcc = dep("cuda13/nvidia/cu13/bin/nvcc");
        sandbox.command(&[&nvcc, &source("programs/kernels.cu"), "-o", "image"]).args(flags.split(' ')).ok();
        sandbox.log_of("-t errors", &["env", status, "./app", "image", "image"])
    };
    let log = load("-fatbin -gencode arch=compute_80,code=[sm_80,sm_86]", "LOAD_STATUS=209");
    assert_explains(&log, 1, CUDA, "no_code", &["load"], &["code for sm_80 and sm_86 and no PTX; this GPU is sm_90"]);
    let log = load("-fatbin -arch=compute_80", "LOAD_STATUS=222");
    assert_explains(&log, 1, CUDA, "no_code", &["load"], &["its PTX 9.", "is from a newer toolkit"]);
}

#[test]
fn a_pointer_on_another_gpu() {
    let sandbox = Sandbox::with_both("cuda_failures");
    let words =
        ["`scale` with argument 1", "buf#1 (4 KiB), which is on GPU 0. It runs on GPU 1, and peer access is off"];
    assert_explains(
        &sandbox.trace_unchanged(&["./app", "other"], &[]),
        1,
        CUDA,
        "other_gpu",
        &["launch", "allocate"],
        &words,
    );
    sandbox.trace_unchanged(&["./app", "peers"], &[]).assert_no_false_report();
}

#[test]
fn what_the_driver_says_is_included() {
    let sandbox = Sandbox::with_both("cuda_failures");
    let log = sandbox.log_of("-t errors", &["./app", "range"]);
    assert_explains(
        &log,
        1,
        CUDA,
        "bad_argument",
        &["range", "allocate"],
        &["ends 96 bytes past buf#1", "[\"too far\"]"],
    );
    let log = sandbox.log_of("-t errors", &["./app", "runtime"]);
    assert_eq!(words_of(log.errors()[0]), "CUDA says: Invalid device number 5 []");
    assert_lines(log.errors()[0], CUDA, &["runtime"]);
    assert!(sandbox.log_of("-t errors --ignore Driver,cuInit", &["./app", "runtime"]).errors().is_empty());
}
