//! Each call reaches the library that it would have reached untraced, and is logged once.

use gputrace_api::syntax::Headers;
use gputrace_tests::{Run, Sandbox, built, dep, source};
use std::collections::BTreeSet;

const VERSION: &str = "cuDriverGetVersion";

/// `app` is not linked to the fake libcuda beside it.
fn unlinked() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "");
    sandbox.compile("programs/routes.c", "app", "");
    sandbox
}

#[test]
fn direct_linking_with_an_export_that_no_header_has() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    assert_eq!(sandbox.trace_unchanged(&["./app"], &[]).functions(), [VERSION]);
    assert_eq!(sandbox.gputrace("run -- ./app").ok().stdout, "1 41\n");
}

#[test]
fn a_replacement_on_the_library_path() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    sandbox.library("programs/fake_cuda.c", "other/libcuda.so.1", "-DWHO=2");
    let log = sandbox.trace_unchanged(&["./app"], &[("LD_LIBRARY_PATH", "other")]);
    assert_eq!(log.calls("")[0]["args"]["driverVersion"], 2);
}

#[test]
fn a_replacement_that_forwards_is_logged_once() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    sandbox.library("programs/forwarding_cuda.c", "other/libcuda.so.1", "");
    sandbox.library("programs/fake_cuda.c", "other/libreal.so", "");
    let log = sandbox.trace_unchanged(&["./app"], &[("LD_LIBRARY_PATH", "other")]);
    assert_eq!(log.functions(), [VERSION]);
    assert_eq!(log.calls("")[0]["args"]["driverVersion"], 101);
}

#[test]
fn an_interposer_on_either_side_keeps_working() {
    let sandbox = Sandbox::with_fake_cuda("direct");
    sandbox.library("programs/interposer.c", "other.so", "");
    let library = built("libgputrace.so");
    for preload in [format!("./other.so:{library}"), format!("{library}:./other.so")] {
        let ran = sandbox.command(&["./app"]).env("LD_PRELOAD", preload).ok();
        assert_eq!((ran.stdout.as_str(), ran.stderr.matches(VERSION).count()), ("101 41\n", 1));
    }
    let inside = format!("{} -rdynamic -Wl,--no-as-needed -l:libcuda.so.1", source("programs/interposer.c"));
    for flags in [&inside, "-fno-pie -no-pie -l:libcuda.so.1"] {
        sandbox.compile("programs/direct.c", "app", flags);
        assert_eq!(sandbox.trace_unchanged(&["./app"], &[]).functions(), [VERSION]);
    }
}

#[test]
fn a_constructor_may_wait_for_a_thread_that_calls() {
    let sandbox = unlinked();
    sandbox.library("programs/waiting_constructor.c", "a.so", "-l:libcuda.so.1 -Wl,--hash-style=sysv");
    sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "-Wl,--hash-style=sysv");
    assert_eq!(sandbox.trace_unchanged(&["./app", "open", "./a.so"], &[]).functions(), ["cuInit"]);
}

#[test]
fn a_local_scope_is_that_of_the_library_that_was_opened() {
    let sandbox = unlinked();
    sandbox.library("programs/fake_cuda.c", "libsecond.so", "-DWHO=2");
    for helpers_own in ["-lsecond", ""] {
        sandbox.library("programs/plugin.c", "libhelper.so", helpers_own);
        let link = "cc -shared -o a.so -xc /dev/null -L. -Wl,-rpath,.,--no-as-needed -lhelper -l:libcuda.so.1";
        sandbox.shell(link).ok();
        let log = sandbox.trace_unchanged(&["./app", "local", "./a.so"], &[]);
        assert!(log.calls("").len() == 5 && log.calls("").iter().all(|call| call["args"]["driverVersion"] == 1));
    }
}

#[test]
fn a_fork_during_lookups_leaves_no_lock_held() {
    Sandbox::with_fake_cuda("lives").gputrace("run -t errors -- ./app fork-during-lookups 200").ok();
}

#[test]
fn dlsym() {
    assert_eq!(unlinked().trace_unchanged(&["./app", "dlsym"], &[]).functions(), [VERSION]);
}

#[test]
fn get_proc_address_goes_by_the_pointer() {
    let log = unlinked().trace_unchanged(&["./app", "proc-address"], &[]);
    let get = "cuGetProcAddress_v2";
    assert_eq!(log.functions(), [get, get, "cuCtxGetDevice", get, "cuCtxGetDevice_v2", get, get]);
    assert!(log.of_type("notice")[0]["message"].as_str().unwrap().contains("cuFromTheFuture"));
}

#[test]
fn a_probe_finds_a_driver_only_if_there_is_one() {
    assert_eq!(unlinked().trace_unchanged(&["./app", "probe"], &[]).functions(), [VERSION; 3]);
}

#[test]
fn a_weak_reference_gets_the_code_for_no_driver() {
    for topics in ["calls", "none"] {
        assert_eq!(unlinked().gputrace(&format!("run -t {topics} -- ./app weak")).ok().stdout, "100 (nil) -1001\n");
    }
}

/// Runs each way of loading the plugins `a.so` and `b.so`, which have different drivers.
fn check_plugins(sandbox: &Sandbox) {
    for (scenario, calls_each) in [("local", 5), ("lazy", 5), ("global", 5), ("reload", 2)] {
        for plugins in [&["./a.so"][..], &["./a.so", "./b.so"], &["./b.so", "./a.so"]] {
            let words = [&["./app", scenario], plugins].concat();
            assert_eq!(sandbox.trace_unchanged(&words, &[]).calls("").len(), calls_each * plugins.len(), "{words:?}");
            let idle = sandbox.gputrace("run -t none --").args(&words).ok();
            assert_eq!(idle.stdout, sandbox.command(&words).ok().stdout, "{words:?}");
        }
    }
}

#[test]
fn plugins_keep_their_own_bundled_drivers() {
    let sandbox = unlinked();
    for (name, who) in [("a", 1), ("b", 2)] {
        sandbox.library("programs/fake_cuda.c", &format!("libbundled-{name}.so"), &format!("-DWHO={who}"));
        sandbox.library("programs/plugin.c", &format!("{name}.so"), &format!("-lbundled-{name} -Wl,-z,relro"));
    }
    check_plugins(&sandbox);
}

#[test]
fn plugins_keep_their_own_versions_of_nvrtc() {
    let sandbox = unlinked();
    for (name, folder, version) in [("a", "cuda12/nvidia/cuda_nvrtc/lib", 12), ("b", "cuda13/nvidia/cu13/lib", 13)] {
        std::os::unix::fs::symlink(
            dep(&format!("{folder}/libnvrtc.so.{version}")),
            sandbox.path(&format!("libnvrtc.so.{version}")),
        )
        .unwrap();
        sandbox.library(
            "programs/plugin.c",
            &format!("{name}.so"),
            &format!("-DNVRTC -l:libnvrtc.so.{version} -Wl,-z,relro,-z,now"),
        );
    }
    check_plugins(&sandbox);
}

#[test]
fn every_pointer_from_the_real_libcuda_is_traced_under_its_own_name() {
    let sandbox = Sandbox::default();
    sandbox.compile("programs/real_lookups.c", "app", "");
    let table = Headers::parse(gputrace_api::HEADERS).unwrap();
    let families: BTreeSet<_> =
        table.functions.keys().filter(|name| name.starts_with("cu")).map(|name| gputrace_api::family(name)).collect();
    sandbox.write("names", Vec::from_iter(families).join("\n"));
    let words = ["./app", &dep("conda/cuda-compat/libcuda.so.1"), "names"];
    let log = sandbox.trace_unchanged(&words, &[]);
    assert_eq!(log.of_type("notice"), [&serde_json::Value::Null; 0]);

    let untraced = sandbox.command(&words).ok().stdout;
    let called: Vec<_> = untraced.lines().filter_map(|line| line.strip_prefix("called ")?.split(' ').next()).collect();
    let logged: Vec<_> = log.functions().into_iter().filter(|&name| name != "cuGetProcAddress_v2").collect();
    assert!(called.contains(&"cuCtxCreate_v4") && called.contains(&"cuMemcpyHtoD_v2_ptds"));
    assert_eq!(logged, called);
}

#[test]
fn opencl_lookups_and_none_of_the_loaders_own() {
    let log = Sandbox::with_opencl("opencl_extension").trace_unchanged(&["./app"], &[]);
    let expected = "clGetPlatformIDs clGetDeviceIDs clCreateContext clCreateBuffer clCreateBuffer \
        clGetExtensionFunctionAddressForPlatform clSetContentSizeBufferPoCL clGetExtensionFunctionAddress \
        clGetICDLoaderInfoOCLICD clGetExtensionFunctionAddress clReleaseMemObject";
    assert_eq!(log.functions().join(" "), expected);
}

#[test]
fn an_opencl_loader_that_exports_nothing() {
    let sandbox = Sandbox::default();
    sandbox.compile("programs/hidden_loader.c", "app", "");
    let pocl = std::fs::read_to_string("/etc/OpenCL/vendors/pocl.icd").unwrap();
    let log = sandbox.trace_unchanged(&["./app", pocl.trim()], &[]);
    for function in
        ["clGetDeviceIDs", "clCreateContext", "clCreateProgramWithSource", "clBuildProgram", "clReleaseContext"]
    {
        assert_eq!(log.calls(function).len(), 1, "{function} in {:?}", log.functions());
    }
    assert!(log.of_type("build")[0]["logs"][0]["text"].as_str().unwrap().contains("undeclared"));
}

#[test]
fn the_library_needs_only_the_c_runtime_and_exports_only_what_it_traces() {
    let (sandbox, library) = (Sandbox::default(), built("libgputrace.so"));
    let dynamic = sandbox.command(&["readelf", "-d", &library]).ok().stdout;
    for needed in dynamic.lines().filter(|line| line.contains("NEEDED")) {
        assert!(
            ["[libc.", "[libm.", "[libgcc_s.", "[ld-linux", "[libdl.", "[libpthread."]
                .iter()
                .any(|name| needed.contains(name)),
            "{needed}"
        );
    }
    let exports = sandbox.command(&["nm", "-D", "--defined-only", "--format=just-symbols", &library]).ok().stdout;
    let others: Vec<_> = exports
        .lines()
        .filter(|name| !["cu", "cl", "nvrtc", "nvJitLink", "__nvJitLink"].iter().any(|api| name.starts_with(api)))
        .collect();
    assert_eq!(others, ["__asan_default_options", "dladdr", "dlclose", "dlsym", "gputrace_request"]);
}
