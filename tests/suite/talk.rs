//! `gputrace.h` and the Python module.

use gputrace_tests::{Log, Run, Sandbox, dep, source};
use serde_json::json;

fn check(sandbox: &Sandbox, words: &[&str], file: &str) {
    for mut silent in [sandbox.command(&["env"]), sandbox.gputrace("run -t none --")] {
        let ran = silent.args(words).ok();
        assert_eq!(ran.stdout + &ran.stderr, "");
    }
    let log = sandbox.log_of("-t all --record rec", words);
    let types = |log: &Log| Vec::from_iter(log.0.iter().map(|entry| entry["type"].as_str().unwrap())).join(" ");
    let (start, end) = (
        "process range_begin call allocation message pause",
        "memory range_end message call free call free memory summary",
    );
    assert_eq!(types(&log), format!("{start} resume {end}"));
    let shown = Log::parse(&sandbox.gputrace("show rec -t all --format json").ok().stdout);
    assert_eq!(types(&shown), format!("{start} call allocation call error resume {end}"));
    sandbox.command(&["rm", "-r", "rec"]).ok();

    let messages = log.of_type("message");
    let line =
        std::fs::read_to_string(source(file)).unwrap().lines().position(|line| line.contains("loss")).unwrap() + 1;
    assert_eq!(json!([messages[0]["file"], messages[0]["line"]]), json!([source(file), line]));
    assert_eq!(messages[0]["text"], "loss 0.5 at step 3\nand more");
    assert_eq!(messages[1]["text"], format!("{:>300}", "long"));
    assert!(log.of_type("resume")[0]["hidden"] == 1 && log.of_type("range_end")[0]["name"] == "step");
    let table = log.of_type("memory")[0];
    assert!(table["message"] == "after the step" && table["devices"][0]["live_bytes"] == 3072, "{table}");
    assert_eq!(types(&sandbox.log_of("-t errors", words)), "message resume memory message");
}

#[test]
fn the_header_needs_no_linking_in_any_dialect() {
    let sandbox = Sandbox::with_both("talk");
    for compiler in ["cc -std=c99 -pedantic", "cc -fno-pie -no-pie", "cc -O2 -masm=intel -flto", "c++ -std=c++11"] {
        let mut command = sandbox.command(&Vec::from_iter(compiler.split(' ')));
        command.args(["-Wall", "-Wextra", "-Werror", &source("programs/talk.c"), "-o", "app"]);
        command.args(["-isystem", &dep("cuda13/nvidia/cu13/include"), "-I", &source("../include")]);
        command.args(["-L.", "-l:libcuda.so.1", "-Wl,-rpath,$ORIGIN"]).ok();
        check(&sandbox, &["./app"], "programs/talk.c");
    }
}

#[test]
fn the_python_module_does_the_same() {
    check(&Sandbox::with_both("talk"), &[&dep("python/bin/python"), &source("programs/talk.py")], "programs/talk.py");
}
