//! Each build is reported with its log, and the program sees nothing of what that takes.

use gputrace_tests::{Run, Sandbox, assert_matches_expected};

const EXCERPT: &str = "use of undeclared identifier 'undeclared'\n     2 | \t*out = undeclared;\n       | \t       ^\n";

#[test]
fn an_ignored_failure_shows_its_log_and_source_line() {
    let log = Sandbox::with_opencl("opencl_builds").gputrace("run -t errors -- ./app ignored").ok().stderr;
    assert!(
        log.contains("clBuildProgram of program#1 failed in ")
            && log.contains("options \"-DA=1\"\n")
            && log.contains(EXCERPT),
        "{log}"
    );
}

#[test]
fn two_devices_each_get_a_labelled_log() {
    let sandbox = Sandbox::with_opencl("opencl_builds");
    let run =
        |line| sandbox.gputrace(line).env("POCL_DEVICES", "basic pthread").env("POCL_KERNEL_CACHE", "0").ok().stderr;
    // PoCL stops at the first device that fails, so only warnings give two logs.
    let (failed, warned) = (run("run -t errors -- ./app ignored"), run("run -t build -- ./app callback"));
    assert!(failed.contains("log for device#1 (basic") && failed.contains(EXCERPT), "{failed}");
    assert!(
        warned.contains("log for device#2 (pthread") && warned.matches("1 | #warning mind this").count() == 2,
        "{warned}"
    );
}

#[test]
fn a_callback_may_release_the_program() {
    let variables = [("MALLOC_PERTURB_", "165"), ("POCL_KERNEL_CACHE", "0")];
    let log = Sandbox::with_opencl("opencl_builds").trace_unchanged(&["./app", "callback"], &variables);
    let [build] = log.of_type("build")[..] else { panic!("not one build") };
    assert!(build["succeeded"] == true && build["logs"][0]["excerpts"][0]["text"] == "#warning mind this", "{build}");
}

#[test]
fn a_build_that_finishes_later_is_reported_then() {
    let sandbox = Sandbox::default();
    sandbox.library("programs/late_opencl.c", "liblate.so", "-lOpenCL");
    sandbox.compile("programs/opencl_builds.c", "app", "-llate -lOpenCL");
    let log = sandbox.trace_unchanged(&["./app", "late"], &[]);
    let order: Vec<_> =
        log.0.iter().filter(|entry| entry["function"] == "clBuildProgram" && entry["tid"] == log.0[0]["tid"]).collect();
    assert!(order.len() == 1 && order[0]["result"] == "CL_SUCCESS");
    let late = log.of_type("build").into_iter().find(|build| build["succeeded"] == false).unwrap();
    assert!(late["logs"][0]["excerpts"][0]["line"] == 2 && late["time_ns"].as_u64() > order[0]["time_ns"].as_u64());
}

#[test]
fn a_bad_option_is_a_failed_build() {
    let log = Sandbox::with_opencl("opencl_builds").gputrace("run -t build -- ./app bad-option").ok().stderr;
    assert!(log.contains("failed in ") && log.contains("options \"-bogus\""), "{log}");
}

#[test]
fn compiling_and_linking_are_reported_and_dumped() {
    let sandbox = Sandbox::with_opencl("opencl_builds");
    let log = sandbox.trace_unchanged(&["./app", "link"], &[]);
    let builds: Vec<_> = log
        .of_type("build")
        .iter()
        .map(|build| format!("{} {}", build["function"], build["object"]).replace('"', ""))
        .collect();
    assert_eq!(builds, ["clCompileProgram program#2", "clCompileProgram program#3", "clLinkProgram program#4"]);
    sandbox.gputrace("run --dump dump -- ./app link").ok();
    assert!(sandbox.read(&format!("{}/source.cl", sandbox.dumped("linked"))).contains("void linked"));
    let link = sandbox.list("dump").into_iter().find(|name| name.starts_with("link-")).unwrap();
    let inputs = sandbox.read(&format!("dump/{link}/inputs.txt"));
    assert_eq!(
        sandbox.read(&format!("dump/{}/source.cl", inputs.lines().next().unwrap())),
        "int twice(int x) { return 2 * x; }"
    );
}

#[test]
fn the_program_cannot_tell_that_argument_names_were_asked_for() {
    let log = Sandbox::with_opencl("opencl_builds").trace_unchanged(&["./app", "queries"], &[]);
    let names: Vec<_> = log.calls("clSetKernelArg").iter().map(|call| &call["kernels"][0]["args"][0]["name"]).collect();
    assert_eq!(names, ["number"; 4]);
}

#[test]
fn options_survive_odd_bytes_and_a_refused_rebuild() {
    assert_eq!(
        Sandbox::with_opencl("opencl_builds").trace_unchanged(&["./app", "refused"], &[]).of_type("build").len(),
        1
    );
}

#[test]
fn opencl_launches_show_what_was_set() {
    let sandbox = Sandbox::with_opencl("opencl_builds");
    let log = sandbox.gputrace("run -t calls,errors --only %launch,clSetKernelArg -- ./app arguments").ok().stderr;
    assert_matches_expected("opencl_launches", &log);
}

#[test]
fn the_jits_log_is_shown_whether_or_not_the_program_has_a_buffer() {
    let sandbox = Sandbox::with_fake_cuda("images");
    sandbox.write("bad.ptx", ".version 8.0\n.target sm_80\n.entry k() {\n  oops;\n}\n");
    let ran = sandbox.gputrace("run -t errors -- ./app memory bad.ptx").ok();
    assert!(ran.stdout == "218\n" && ran.stderr.contains("error : oops\n     4 |   oops;\n"), "{}", ran.stderr);
    let log = sandbox.trace_unchanged(&["./app", "own-log", "bad.ptx"], &[]);
    let build = log.of_type("build")[0];
    assert!(build["options"] == "CU_JIT_MAX_REGISTERS=32" && build["logs"][0]["excerpts"][0]["line"] == 4, "{build}");
    assert_eq!(log.calls("cuModuleLoadDataEx")[0]["args"]["numOptions"], 3);
}
