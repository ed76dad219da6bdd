//! `gputrace doctor`.

use gputrace_tests::{Run, Sandbox};

#[test]
fn each_driver_gets_a_verdict_and_one_that_crashes_stops_nothing() {
    let sandbox = Sandbox::default();
    sandbox.library("programs/fake_cuda.c", "stubs/libcuda.so.1", "");
    sandbox.library("programs/broken_driver.c", "broken/libcuda.so.1", "");
    sandbox.shell("mkdir vendors; cp /etc/OpenCL/vendors/pocl.icd vendors/z.icd").ok();
    sandbox.write("vendors/a.icd", "./broken/libcuda.so.1\n");
    sandbox.write("vendors/b.icd", "libgone\x1b.so\n");
    let doctor = || {
        let mut command = sandbox.gputrace("doctor");
        command.env("LD_LIBRARY_PATH", "stubs:broken").env("INIT_STATUS", "34").env("OCL_ICD_VENDORS", "vendors").ran()
    };
    let ran = doctor();
    for words in [
        "stubs/libcuda.so.1 (the one that loads, through LD_LIBRARY_PATH): fails with CUDA_ERROR_STUB_LIBRARY\n    cause: ",
        "broken/libcuda.so.1 (behind it, in LD_LIBRARY_PATH): crashes, with signal: 6",
        "a.icd (./broken/libcuda.so.1): crashes",
        "cause: its library libgone\\u{1b}.so does not exist",
        "): works, OpenCL 3.0 PoCL",
        ", driver ",
    ] {
        assert!(ran.status.success() && ran.stdout.contains(words), "{words:?} is not in {}", ran.stdout);
    }
    sandbox.shell("rm vendors/*").ok();
    let ran = doctor();
    assert!(
        ran.stdout.contains("has no vendor entry") && ran.status.success() == ran.stdout.contains(": works"),
        "{}",
        ran.stdout
    );
}
