//! `--check nan`, `--capture`, `--hash`, `replay` and `diff`.

use gputrace_tests::failures::assert_explains;
use gputrace_tests::launches::assert_has;
use gputrace_tests::{Run, Sandbox, dep, source};

const PROGRAM: &str = "programs/pipeline.c";

fn python() -> String {
    dep("python/bin/python")
}

#[test]
fn a_nan_is_traced_to_its_launch() {
    let sandbox = Sandbox::with_both("pipeline");
    sandbox.log_of("-t none --check nan", &["./app", "relax"]).assert_no_false_report();
    sandbox.log_of("-t none --check nan", &["./app", "alias"]).assert_no_false_report();
    assert_has(
        &sandbox.gputrace("run -t none --check nan --kernel relx -- ./app relax").ok().stderr,
        &["picked no launch"],
    );
    let words = [
        "NaN first appears after launch 53 (`relax`), in argument 1 (`float* out`), at 17 of 4,096 elements, from index 40",
    ];
    assert_explains(
        &sandbox.log_of("-t none --check NaN", &["./app", "relax", "53"]),
        1,
        PROGRAM,
        "nan",
        &["launch"],
        &words,
    );
    let log = sandbox.log_of("-t none --check nan", &["./app", "relax", "7", "inf"]);
    assert_explains(&log, 1, PROGRAM, "nan", &["launch"], &["infinity first appears after launch 7"]);
    let log = sandbox.log_of("-t none --check nan --launches 54..", &["./app", "relax", "53"]);
    assert_explains(
        &log,
        1,
        PROGRAM,
        "nan",
        &["launch"],
        &["launch 54", "argument 0 (`float* in`) and argument 3 (`float* spare`) already"],
    );
    assert_eq!(sandbox.gputrace("run --check nan --on-error exit -- ./app relax 53").ran().stdout, "");
    assert_has(
        &sandbox.gputrace("run -t none --check nan -- ./app mixed").ok().stderr,
        &["unchecked for NaN", "argument 8 of `mixed`"],
    );
}

#[test]
fn the_program_is_unchanged_and_never_waits_behind_a_user_event() {
    let sandbox = Sandbox::with_opencl("pipeline");
    for scenario in ["mixed", "relax", "gate"] {
        let ran =
            sandbox.gputrace(&format!("run -t none --check nan --hash --capture {scenario} -- ./app {scenario}")).ok();
        assert_eq!(ran.stdout, sandbox.command(&["./app", scenario]).ok().stdout);
        assert_eq!(ran.stderr.contains("behind a user event"), scenario == "gate", "{}", ran.stderr);
    }
    assert!(sandbox.list("gate").len() == 90 && sandbox.list("gate")[0] == "0011-relax");
}

#[test]
fn a_kernel_that_waits_for_the_host_is_given_up() {
    let sandbox = Sandbox::with_opencl("pipeline");
    assert_has(&sandbox.gputrace("run -t errors --capture c -- ./app spin").ok().stderr, &["still busy"]);
    assert_has(&sandbox.gputrace("diff c c").ok().stdout, &["never finished"]);
}

#[test]
fn every_kind_of_argument_replays() {
    let sandbox = Sandbox::with_opencl("pipeline");
    sandbox.gputrace("run -t none --capture c -- ./app mixed").ok();
    let shapes = "float32 (8,) changed\nfloat32 (2, 8, 4) same\nfloat32 (32,) same\nfloat32 (32,) changed\nuint8 (32,) changed\n";
    assert_eq!(sandbox.assert_replays(&python(), "c/0001-mixed"), shapes);
    sandbox.gputrace("run -t none --capture c -- ./app follow").ok();
    assert_has(&sandbox.gputrace("replay c/0001-follow").ok().stderr, &["argument 0 (`ulong* links`) holds pointers"]);
}

#[test]
fn an_edit_changes_the_replay() {
    let sandbox = Sandbox::with_opencl("pipeline");
    sandbox.gputrace("run -t none --capture c --kernel rel* --launches 5 -- ./app relax").ok();
    sandbox.edit("c/0005-relax/source.cl", "sqrt(by)", "sqrt(by) + 0.001f");
    assert_has(
        &sandbox.differences("replay c"),
        &["(`float* out`): 17 of 4,096 elements differ", "[40] 3.875 -> 3.876"],
    );
    sandbox.gputrace("replay c --tolerance 1e-3 --device 0").ok();
    sandbox.edit("c/0005-relax/launch.json", "4.0", "9");
    assert_has(&sandbox.differences("replay c --tolerance 1e-3"), &["the largest error is 1.00"]);
}

#[test]
fn a_bad_capture_gets_a_clear_error() {
    let sandbox = Sandbox::with_opencl("pipeline");
    sandbox.gputrace("run -t none --capture good --launches 1..2 -- ./app relax").ok();
    for (damage, line, words) in [
        ("", "replay good", "holds 2 launches"),
        ("", "replay nowhere", "no folder with a launch"),
        ("", "replay c --device nonesuch", "0 is "),
        ("", "diff c nowhere", "is a capture"),
        ("truncate -s 200 arg0.before.npy", "replay c", "holds 72 bytes, and its buffer has 16384"),
        ("echo oops >> source.cl", "replay c", "oops"),
        ("sed -i 's/\"gputrace\": 1/\"gputrace\": 99/' launch.json", "replay c", "upgrade it"),
        ("sed -i 's,\"source.cl,\"../app,' launch.json", "replay c", "outside its folder"),
    ] {
        sandbox.shell(&format!("rm -rf c; cp -r good/0001-relax c; cd c; {damage}")).ok();
        let ran = sandbox.gputrace(line).ran();
        assert!(ran.status.code() == Some(125) && ran.stderr.contains(words), "{damage} {line}: {}", ran.stderr);
    }
}

#[test]
fn a_capture_is_bounded_and_stores_each_content_once() {
    let sandbox = Sandbox::default();
    let ran = sandbox.gputrace("run -t none --capture c -- clpeak --kernel-latency").ok();
    assert!(sandbox.list("c").len() <= 100 && ran.stderr.contains("leaves out the rest"), "{}", ran.stderr);
    let files = sandbox.shell("stat -c %i c/*/*.npy | sort -u | wc -l").ok().stdout;
    assert!(files.trim().parse::<u32>().unwrap() <= 4, "{files}");
}

#[test]
fn a_failed_write_ends_the_capture_and_not_the_program() {
    let sandbox = Sandbox::with_opencl("pipeline");
    let expected = sandbox.command(&["./app", "relax"]).ok().stdout;
    sandbox.write("file", "");
    let ran = sandbox.gputrace("run -t none --capture c -- sh -c").arg("rm -rf c; cp file c; ./app relax").ok();
    assert!(
        ran.stdout == expected && ran.stderr.matches("no more launches are captured").count() == 1,
        "{}",
        ran.stderr
    );
}

#[test]
fn diff_finds_the_first_call_source_or_output() {
    let sandbox = Sandbox::with_opencl("pipeline");
    let record =
        |name, options, words| sandbox.gputrace(&format!("run --record {name} {options} -- ./app {words}")).ok();
    record("a", "--hash --dump dump", "relax");
    record("b", "--hash", "relax");
    assert_has(&sandbox.gputrace("diff a b").ok().stdout, &["no difference", "outputs of 100 launches"]);
    record("plain", "", "relax");
    assert_has(&sandbox.gputrace("diff a plain").ok().stdout, &["no output was compared"]);
    record("gated", "--hash", "gate");
    assert_has(&sandbox.gputrace("diff gated gated").ok().stdout, &["90 of 100 launches"]);
    record("value", "--hash", "relax 53 9");
    assert_has(&sandbox.differences("diff a value"), &["a call's args.arg_value", "float 4.0", "float 9.0"]);
    sandbox.gputrace("run --record failed --fail clEnqueueNDRangeKernel:-5:3 -- ./app relax").ran();
    assert_has(&sandbox.differences("diff failed a"), &["a result", "CL_OUT_OF_RESOURCES"]);
    // As a faulty driver would, this changes an output and no call.
    record("output", "--hash --capture late --launches 1..20 --build-options -DROOT=(in[0]>1.99f?0:2)", "relax");
    assert_has(
        &sandbox.differences("diff a output"),
        &["a launch's output", "launch 9 (`relax`)", "in argument 1 (`float* out`)"],
    );
    sandbox.edit(&format!("{}/source.cl", sandbox.dumped("relax")), "0.5f", "0.25f");
    record("source", "--replace dump", "relax");
    assert_has(&sandbox.differences("diff a source"), &["a source", "line 6", "0.25f"]);

    sandbox.gputrace("run -t none --capture early --launches 1..20 -- ./app relax").ok();
    assert_has(
        &sandbox.differences("diff early late"),
        &["17 of 4,096 elements differ; the largest error is 2.0", "early/0009-relax"],
    );
    sandbox.gputrace("diff early/0008-relax late/0008-relax").ok();
}

#[test]
fn opencv_and_clblast_replay() {
    let sandbox = Sandbox::default();
    let mut opencv = sandbox.gputrace("run -t none --capture opencv --launches 1 --");
    opencv.args([python(), source("programs/use_opencv.py")]).env("OPENCV_OPENCL_DEVICE", ":CPU:").ok();
    sandbox.gputrace("run -t none --capture clblast --launches 3 -- clblast_test_xaxpy -q").ok();
    for folder in ["opencv", "clblast"] {
        sandbox.assert_replays(&python(), &format!("{folder}/{}", sandbox.list(folder)[0]));
    }
}
