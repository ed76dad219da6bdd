//! `--dump`, `--replace` and `--build-options`, and the caches that they must get past and not poison.

use gputrace_tests::{Run, Sandbox, dep, source};

#[test]
fn an_edit_changes_pyopencl_from_a_warm_cache_for_that_run_only() {
    let sandbox = Sandbox::default();
    let run = |options: &str, script: &str| {
        let words = [&dep("python/bin/python")[..], script];
        let mut command = if options.is_empty() { sandbox.command(&words) } else { sandbox.gputrace(options) };
        command.args(&words[..if options.is_empty() { 0 } else { 2 }]);
        command.env("OCL_ICD_VENDORS", "/etc/OpenCL/vendors").env("XDG_CACHE_HOME", sandbox.path("cache")).ok()
    };
    // On PoCL, pyopencl leaves caching to the driver. On most others it keeps binaries itself.
    let plain = source("programs/use_pyopencl.py");
    let own_cache = "import pyopencl.characterize as c\nc.has_src_build_cache = lambda device: False\n";
    sandbox.write("cached.py", own_cache.to_owned() + &std::fs::read_to_string(&plain).unwrap());
    for script in [&plain, "cached.py"] {
        assert_eq!(run("", script).stdout, "1499500.0\n");
        run("run -t errors --dump dump --", script);
        sandbox.edit(&format!("{}/source.cl", sandbox.dumped("triple")), "*= 3", "*= 5");
        let replaced = run("run -t errors --replace dump --", script);
        assert!(
            replaced.stdout == "2498500.0\n" && replaced.stderr.matches("instead of the program's own").count() == 1,
            "{}",
            replaced.stderr
        );
        assert_eq!(run("", script).stdout, "1499500.0\n");
        sandbox.command(&["rm", "-r", "dump"]).ok();
    }
    assert!(sandbox.list("cache/pyopencl").iter().any(|name| name.contains("compiler-cache")));
}

#[test]
fn opencvs_warm_cache_hides_no_source() {
    let sandbox = Sandbox::default();
    let words = [&dep("python/bin/python")[..], &source("programs/use_opencv.py")];
    let variables = [("OPENCV_OPENCL_DEVICE", ":CPU:"), ("OPENCV_OPENCL_CACHE_DIR", "cache")];
    sandbox.command(&words).envs(variables).ok();
    assert!(sandbox.gputrace("run -t source --").args(words).envs(variables).ok().stderr.contains("PoCL binary of "));
    sandbox
        .gputrace("run -t errors --dump dump -- bash -c")
        .args(["\"$@\"; true", "-"])
        .args(words)
        .envs(variables)
        .ok();
    assert!(sandbox.read(&format!("{}/source.cl", sandbox.dumped("RGB2Gray"))).contains("RGB2Gray"));
}

#[test]
fn an_unknown_opencl_cache_gets_the_original_while_the_altered_build_runs() {
    let sandbox = Sandbox::with_opencl("opencl_cache");
    let cold = |options: &str| {
        sandbox.command(&["rm", "-f", "cache"]).ok();
        let ran = sandbox.gputrace(&format!("run -t errors {options} -- ./app")).ok();
        assert_eq!(sandbox.command(&["./app"]).ok().stdout, "42\n", "{options}");
        ran
    };
    assert_eq!(cold("--dump dump").stderr, "");
    let file = format!("{}/source.cl", sandbox.dumped("answer"));
    assert!(cold("--replace dump").stderr.contains("changed nothing"));
    // As an editor on Windows saves it.
    sandbox.write(&file, format!("\u{feff}{}", sandbox.read(&file).replace("42", "50").replace('\n', "\r\n")));
    assert_eq!(cold("--replace dump --dump dump").stdout, "50\n");
    assert_eq!(cold("--replace dump --build-options -DEXTRA=1").stdout, "51\n");
    assert_eq!(cold("--build-options -DEXTRA=2").stdout, "44\n");
    // The same source as a header, which is compiled and linked.
    for (options, answer) in [("--replace dump", "50\n"), ("--build-options -DEXTRA=3", "45\n")] {
        sandbox.command(&["rm", "cache"]).ok();
        assert_eq!(
            sandbox.gputrace(&format!("run {options} -- ./app link")).env("POCL_KERNEL_CACHE", "0").ok().stdout,
            answer
        );
        assert_eq!(sandbox.command(&["./app"]).ok().stdout, "42\n");
    }

    let warm = sandbox.gputrace("run -t errors --replace dump -- ./app").ok();
    assert!(
        warm.stdout == "42\n"
            && warm.stderr.contains("cache of kernels")
            && warm.stderr.matches("never used").count() == 1,
        "{}",
        warm.stderr
    );
    assert!(sandbox.preloaded(&["./app"]).env("GPU_TRACE_REPLACE", "dump").ok().stderr.contains("never used"));
    assert!(sandbox.gputrace("run -t none --dump other -- ./app").ok().stderr.contains("cache of kernels"));
}

#[test]
fn an_unknown_cuda_cache_gets_the_original_while_the_altered_build_is_loaded() {
    let sandbox = Sandbox::with_compilers("cuda_cache");
    let file = |name: &str| std::fs::read(sandbox.path(name)).unwrap();
    let has = |name: &str, bytes: &[u8]| file(name).windows(bytes.len()).any(|window| window == bytes);
    for route in ["ptx", "nvjitlink"] {
        let run = |options: &str| {
            sandbox
                .gputrace(&format!("run --skip cuInit {options} -- ./app {route}"))
                .env("SAVE_LOADED", "1")
                .ok()
                .stderr
        };
        assert!(run("--dump dump").contains("answer(out=0x7100000000, unused=1.5)"));
        let (original, folder) =
            (file("cache"), sandbox.list("dump").into_iter().find(|name| name.starts_with("cuda-")).unwrap());
        sandbox.edit(&format!("dump/{folder}/header-1-value.h"), "4242", "5050");
        let log = run("--replace dump --build-options -DEXTRA=7");
        assert!(log.contains("loading the altered build of") && !log.contains("never used"), "{log}");
        let constant = if route == "ptx" { b"5057" } else { &5057u32.to_le_bytes() };
        assert!(file("cache") == original && has("loaded", constant) && !has("cache", constant), "{route}");
        sandbox.command(&["rm", "-r", "dump"]).ok();
    }
}

#[test]
fn an_edit_can_mend_or_break_a_build() {
    let sandbox = Sandbox::with_compilers("cuda_cache");
    let run = |options: &str| sandbox.gputrace(&format!("run -t errors {options} -- ./app ptx //")).ran();
    assert!(!run("--dump dump").status.success());
    let folder = format!("dump/{}", sandbox.list("dump")[0]);
    let build = sandbox.list(&folder).into_iter().find(|name| name.starts_with("build-")).unwrap();
    assert_eq!(sandbox.read(&format!("{folder}/{build}/options.txt")), "-arch=compute_80\n");
    assert!(sandbox.read(&format!("{folder}/{build}/log.txt")).contains("\"VALUE\" is undefined"));

    sandbox.edit(&format!("{folder}/source.cu"), "VALUE + EXTRA", "1");
    let mended = run("--replace dump");
    assert!(mended.status.success() && mended.stderr.contains("gets the altered binary"), "{}", mended.stderr);
    sandbox.edit(&format!("{folder}/source.cu"), "= 1", "= typo");
    let broken = run("--replace dump");
    assert!(!broken.status.success() && broken.stderr.contains("*out = typo;"), "{}", broken.stderr);
}

#[test]
fn edited_ptx_is_loaded_instead() {
    let sandbox = Sandbox::with_fake_cuda("images");
    sandbox.write("k.ptx", ".version 8.0\n.target sm_80\n.entry k() { ret; }\n");
    sandbox.gputrace("run --dump dump -- ./app memory k.ptx").ok();
    sandbox.edit(&format!("{}/sm_80.ptx", sandbox.dumped("k")), "8.0", "8.1");
    sandbox.gputrace("run --replace dump -- ./app memory k.ptx").env("SAVE_LOADED", "1").ok();
    assert!(sandbox.read("loaded").starts_with(".version 8.1"));

    for (folder, message) in
        [(&sandbox.dumped("k")[..], "folder above"), (".", "not a folder that --dump"), ("none", "No such file")]
    {
        let ran = sandbox.gputrace(&format!("run --replace {folder} -- true")).ran();
        assert!(ran.status.code() == Some(125) && ran.stderr.contains(message), "{}", ran.stderr);
    }
}

#[test]
fn nvrtcs_ptx_can_be_edited_and_dumping_again_keeps_edits_and_restores_files() {
    let sandbox = Sandbox::with_compilers("cuda_cache");
    let run = |options: &str| {
        sandbox.gputrace(&format!("run -t errors {options} -- ./app ptx")).env("SAVE_LOADED", "1").ok().stderr
    };
    run("--dump dump");
    let folder = sandbox.dumped("answer");
    let ptx = format!("{folder}/{}/sm_80.ptx", sandbox.list(&folder)[0]);
    sandbox.edit(&ptx, "4242", "777");
    sandbox.command(&["rm", "dump/index.tsv", &format!("{folder}/source.cu")]).ok();
    let log = run("--dump dump --replace dump");
    assert!(
        sandbox.read("loaded").contains("777") && sandbox.read("cache").contains("4242") && !log.contains("never"),
        "{log}"
    );
    assert!(
        sandbox.read(&ptx).contains("777")
            && sandbox.read(&format!("{}/source.cu", sandbox.dumped("answer"))).contains("answer")
    );
}
