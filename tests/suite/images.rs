//! Images that the real nvcc makes, and launches of the kernels in them. The driver is the fake.

use gputrace_tests::{Run, Sandbox, assert_matches_expected, dep, source};
use serde_json::json;

const ARCHITECTURES: &str = "-gencode arch=compute_80,code=[sm_80,compute_80] -gencode arch=compute_90a,code=sm_90a \
    -gencode arch=compute_100f,code=sm_100f -gencode arch=compute_90,code=compute_90";

fn tool(sandbox: &Sandbox, line: &str) -> String {
    let words: Vec<_> = line.split_whitespace().collect();
    sandbox.command(&[&dep(&format!("cuda13/nvidia/cu13/bin/{}", words[0]))]).args(&words[1..]).ok().stdout
}

fn with_image(flags: &str) -> Sandbox {
    let sandbox = Sandbox::with_fake_cuda("images");
    tool(&sandbox, &format!("nvcc {} -o image {flags}", source("programs/kernels.cu")));
    sandbox
}

/// The contents of the PTX and cubin files in a folder, sorted.
fn code_in(sandbox: &Sandbox, folder: &str) -> Vec<Vec<u8>> {
    let names = sandbox.list(folder).into_iter().filter(|name| name.ends_with(".ptx") || name.ends_with(".cubin"));
    let mut contents: Vec<_> = names.map(|name| std::fs::read(sandbox.path(folder).join(name)).unwrap()).collect();
    contents.sort();
    contents
}

#[test]
fn the_dump_matches_cuobjdump_in_each_compression_mode() {
    for mode in ["none", "speed", "balance", "size", "speed --concat", "size --concat"] {
        let sandbox = with_image(&format!("-fatbin {ARCHITECTURES} -Xfatbin -compress-all --compress-mode {mode}"));
        tool(&sandbox, "cuobjdump -xptx all -xelf all image");
        sandbox.gputrace("run -t none --dump dump -- ./app memory image").ok();
        let folder = sandbox.dumped("math::scale<float>");
        let names =
            ["origin.txt", "originals.txt", "sm_100f.cubin", "sm_80.cubin", "sm_80.ptx", "sm_90.ptx", "sm_90a.cubin"];
        assert_eq!(sandbox.list(&folder), names, "{mode}");
        assert!(code_in(&sandbox, &folder) == code_in(&sandbox, "."), "{mode}");
        assert_eq!((sandbox.read("dump/index.tsv").lines().count(), sandbox.dumped("plain")), (3, folder));
    }
}

#[test]
fn a_lineinfo_cubin_gives_its_ptx_and_keeps_its_folder_by_any_route() {
    let sandbox = with_image("-cubin -lineinfo -arch=sm_90a");
    for route in ["memory", "file"] {
        sandbox.gputrace(&format!("run --dump dump -- ./app {route} image")).ok();
    }
    let folder = sandbox.dumped("plain");
    assert_eq!(sandbox.list("dump").len(), 2);
    sandbox.command(&["cmp", "image", &format!("{folder}/sm_90a.cubin")]).ok();
    assert!(tool(&sandbox, &format!("cuobjdump -elf {folder}/sm_90a.cubin")).contains(".text.plain"));
    tool(&sandbox, &format!("ptxas -arch=sm_90a {folder}/sm_90a.ptx"));
}

#[test]
fn an_image_gets_one_line_with_its_library_and_architectures() {
    let sandbox = with_image(&format!("-fatbin {ARCHITECTURES}"));
    sandbox.write(
        "image.s",
        ".section .rodata\n.globl image\n.balign 8\nimage: .incbin \"image\"\n.section .note.GNU-stack,\"\"\n",
    );
    sandbox.command(&["cc", "-shared", "image.s", "-o", "libkernels.so"]).ok();
    let log = sandbox.gputrace("run -t source,build -- ./app library ./libkernels.so").ok().stderr;
    let size = sandbox.path("image").metadata().unwrap().len();
    let (line, architectures) = log
        .trim()
        .split_once(&format!("gputrace: fatbin of {size} bytes for module#1, from ./libkernels.so: "))
        .unwrap();
    let mut architectures: Vec<_> = architectures.split(", ").collect();
    architectures.sort();
    assert!(!line.contains('\n') && architectures == ["sm_100f", "sm_80", "sm_80 PTX", "sm_90 PTX", "sm_90a"], "{log}");
}

#[test]
fn a_fatbin_with_no_code_for_the_device_is_a_build() {
    let log = with_image("-fatbin -arch=sm_80").gputrace("run -t build -- ./app memory image").ok().stderr;
    assert!(log.contains("cuModuleLoadData of module#1 succeeded"), "{log}");
}

#[test]
fn a_damaged_image_is_passed_on_and_called_unrecognised() {
    for flags in [
        "-fatbin -arch=sm_90 -Xfatbin -compress-all",
        &format!("-fatbin {ARCHITECTURES} --compress-mode speed --concat"),
        "-cubin -lineinfo",
    ] {
        let log = with_image(flags).gputrace("run -t all --dump dump -- ./app damaged image").ok().stderr;
        assert!(log.contains("unrecognised image for module#") && !log.contains("bug in gputrace"), "{flags}");
        assert!(log.contains("fatCubin=NULL) = CUDA_SUCCESS"), "{flags}");
    }
}

#[test]
fn launches_show_their_arguments_as_far_as_they_can_be_known() {
    let launches = |flags| with_image(flags).gputrace("run --only %launch -t calls -- ./app launch image").ok().stderr;
    assert_matches_expected("launches", &launches("-ptx"));
    assert_matches_expected("launches", &launches("-fatbin -arch=sm_90"));
    // With no PTX, and a driver too old to ask, only a mangled name of plain types gives sizes.
    assert_matches_expected("launches_without_ptx", &launches("-cubin"));
}

#[test]
fn json_lists_a_launchs_arguments() {
    let log = with_image("-ptx").trace_unchanged(&["./app", "launch", "image"], &[]);
    let launch = log.calls("cuLaunchCooperativeKernel")[0];
    let args = json!([{"index": 0, "type": "unsigned int", "value": 4294967295u32}, {"index": 1, "type": "short const*", "value": null}]);
    assert_eq!(launch["kernels"], json!([{"name": "counted", "symbol": "_Z7countedjPKs", "args": args}]));
    assert_eq!((&launch["args"]["f"], &launch["args"]["gridDimX"]), (&json!("kernel#3"), &json!(1)));
}

#[test]
fn of_several_edits_the_one_that_the_device_can_run_is_loaded() {
    let sandbox =
        with_image("-fatbin -gencode arch=compute_80,code=compute_80 -gencode arch=compute_120,code=compute_120");
    sandbox.gputrace("run --dump dump -- ./app memory image").ok();
    ["sm_80", "sm_120"]
        .iter()
        .for_each(|name| sandbox.edit(&format!("{}/{name}.ptx", sandbox.dumped("plain")), "ret;", "exit;"));
    let log = sandbox.gputrace("run --replace dump -- ./app memory image").env("SAVE_LOADED", "1").ok().stderr;
    assert!(sandbox.read("loaded").contains(".target sm_80") && log.contains("the edited sm_120.ptx"), "{log}");
}
