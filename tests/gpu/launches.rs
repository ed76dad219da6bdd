//! `--check nan`, `--capture`, `--hash`, `replay` and `diff`.

use gputrace_tests::failures::assert_explains;
use gputrace_tests::launches::assert_has;
use gputrace_tests::{Ran, Run, Sandbox, source};

const SCRIPT: &str = "gpu/pipeline.py";
const PROGRAM: &str = "gpu/pipeline.cu";

fn python(sandbox: &Sandbox, options: &str, words: &str) -> Ran {
    sandbox.gputrace(&format!("run {options} -- python3 {} {words}", source(SCRIPT))).ok()
}

/// Gives the launch's folder.
fn replays(sandbox: &Sandbox, scenario: &str, kernel: &str) -> String {
    println!("{}", python(sandbox, &format!("-t errors --capture c --kernel {kernel} --launches 1"), scenario).stderr);
    let folder = format!("c/{}", sandbox.list("c")[0]);
    sandbox.assert_replays("python3", &folder);
    folder
}

gpu_tests! {
    fn a_kernel_of_cupys_replays() {
        replays(&Sandbox::default(), "cupy", "cupy_multiply*");
    }

    fn a_kernel_of_tritons_replays_and_takes_an_edit() {
        let sandbox = Sandbox::default();
        let folder = replays(&sandbox, "triton", "double");
        sandbox.edit(&format!("{folder}/kernel.ptx"), "add.f32", "mul.f32");
        assert_has(&sandbox.differences("replay c"), &["differ"]);
    }

    fn a_kernel_of_pytorchs_replays() {
        replays(&Sandbox::default(), "steps", "*sqrt*");
    }

    fn buffers_in_structs_graphs_and_blocked_streams() {
        let sandbox = Sandbox::default();
        sandbox.nvcc(PROGRAM, "-g -lcuda");
        let words = ["launch 53 (`relax`), in argument 0 (`float*`), at 17 elements, from index 40"];
        assert_explains(&sandbox.log_of("-t none --check nan", &["./app", "relax"]), 1, PROGRAM, "nan", &["launch"], &words);
        for (scenario, note) in [("struct", "unchecked"), ("graph", "being captured"), ("gate", "still busy")] {
            let ran = sandbox.gputrace(&format!("run -t none --check nan --hash --capture {scenario} -- ./app {scenario}")).ok();
            assert_eq!(ran.stdout, sandbox.command(&["./app", scenario]).ok().stdout);
            assert_has(&ran.stderr, &[note]);
        }
        sandbox.assert_replays("python3", "struct/0001-shift");
    }

    fn a_nan_in_pytorch_is_traced_to_its_launch() {
        let sandbox = Sandbox::default();
        for allocator in ["False", "True"] {
            let setting = format!("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:{allocator}");
            let log = sandbox.log_of("-t none --check nan", &["env", &setting, "python3", &source(SCRIPT), "steps", "27"]);
            assert_explains(&log, 1, SCRIPT, "nan", &["root"], &["after launch 54", "at 17 elements, from index 40"]);
        }
    }

    fn healthy_pytorch_with_mixed_types_has_no_nan() {
        let sandbox = Sandbox::default();
        let ran = python(&sandbox, "-t none --check nan", "train");
        println!("{}", ran.stderr);
        assert!(!ran.stderr.contains("error:") && ran.stdout == python(&sandbox, "-t none", "train").stdout);
    }

    fn diff_finds_nothing_in_deterministic_pytorch() {
        let sandbox = Sandbox::default();
        ["a", "b"].iter().for_each(|name| drop(python(&sandbox, &format!("--hash --record {name}"), "train")));
        let ran = sandbox.gputrace("diff a b").ran();
        println!("{}", ran.stdout);
        assert_has(&ran.stdout, &["no difference", "outputs of"]);
    }

    fn diff_finds_the_launch_in_pytorch() {
        let sandbox = Sandbox::default();
        python(&sandbox, "--hash --record a", "steps");
        python(&sandbox, "--hash --record b", "steps 27");
        assert_has(&sandbox.differences("diff a b"), &["a launch's output", "launch 53 ("]);
    }
}
