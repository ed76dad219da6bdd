//! Call stacks, native and Python.

use gputrace_tests::{Log, Run, Sandbox, dep, line_of, source};
use regex::Regex;
use serde_json::{Value, json};

const LAYERS: &str = "programs/layers.cpp";
const FRAMES: &str = "programs/frames.py";

fn layers(flags: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "");
    sandbox.compile(LAYERS, "app", &format!("{flags} -l:libcuda.so.1 -lstdc++"));
    sandbox
}

#[track_caller]
fn assert_holds(text: &str, pattern: &str) {
    assert!(Regex::new(pattern).unwrap().is_match(text), "{pattern} is not in {text}");
}

fn users_lines() -> String {
    let [inlined, forward, lambda, main] =
        ["inlined", "forward", "lambda", "main"].map(|marker| line_of(LAYERS, marker));
    format!(
        r"from cuInit\(Flags=4\)
    at   /\S+/layers.cpp:{inlined} in net::Layer<float>::check
    from /\S+/layers.cpp:{forward} in net::Layer<float>::forward
    from /\S+/layers.cpp:{lambda} in .+
    from \d frames in app
    from /\S+/layers.cpp:{main} in main\n  meaning"
    )
}

#[test]
fn a_failure_shows_the_users_lines_through_inlining() {
    for flags in ["-g", "-g -O0", "-gdwarf-4 -fno-pie -no-pie", "-g -gz -Wl,--build-id=none"] {
        assert_holds(&layers(flags).gputrace("run -t errors -- ./app").ok().stderr, &users_lines());
    }
}

#[test]
fn less_debug_info_gives_less_detail() {
    let sandbox = layers("-g");
    let log_after = |script| {
        sandbox.shell(script).ok();
        sandbox.gputrace("run -t errors -- ./app").ok().stderr
    };
    let log = log_after("objcopy --only-keep-debug app app.debug && objcopy -g app");
    assert_holds(&log, r"at   app\+0x[0-9a-f]+ in net::Layer<float>::forward\n");
    let log = log_after("strip app");
    assert_holds(&log, r"at   app\+0x[0-9a-f]+\n(    from app\+0x[0-9a-f]+\n){2}  meaning");
    let offset = &Regex::new(r"app\+(\w+)").unwrap().captures(&log).unwrap()[1];
    let found = sandbox.command(&["addr2line", "-e", "app.debug", offset]).ok().stdout;
    assert!(found.contains(&format!("layers.cpp:{}", line_of(LAYERS, "inlined"))), "{found}");
    assert_holds(&log_after("objcopy --add-gnu-debuglink=app.debug app"), &users_lines());
}

#[test]
fn small_threads_and_coroutines_have_stacks() {
    let log = layers("-g").trace_unchanged(&["./app"], &[]);
    let lines: Vec<_> = log.of_type("allocation").iter().map(|allocation| &allocation["site"]["line"]).collect();
    assert_eq!(json!(lines), json!(vec![line_of(LAYERS, "allocate"); 2]));
    assert!(!json!(log.0).to_string().contains("libgputrace"));
}

#[test]
fn stacks_are_taken_where_they_are_asked_for() {
    let sandbox = layers("-g");
    let log = sandbox.log_of("-t calls --stacks cuctxset*", &["./app"]);
    assert_eq!(log.calls("cuCtxSetLimit")[0]["site"]["line"], line_of(LAYERS, "limit"));
    assert!(log.calls("cuMemAlloc")[0]["stack"].is_null());
    let remark = sandbox.gputrace("run -t errors --stacks %mem -- ./app").ok().stderr;
    assert!(remark.contains("that topic is off"), "{remark}");
}

#[test]
fn a_recording_never_takes_lines_from_another_build() {
    let sandbox = layers("-g");
    sandbox.gputrace("run --record under-run -- ./app").ok();
    sandbox.preloaded(&["./app"]).env("GPU_TRACE_RECORD", "alone").ok();
    assert_holds(&sandbox.gputrace("show alone").ok().stdout, &users_lines());

    sandbox.compile(LAYERS, "app", "-g -O0 -l:libcuda.so.1 -lstdc++");
    assert_holds(&sandbox.gputrace("show under-run").ok().stdout, &users_lines());
    let shown = sandbox.gputrace("show alone").ok();
    assert_holds(&shown.stdout, r"at   app\+0x[0-9a-f]+\n");
    assert_holds(&shown.stderr, "app\" is gone or has changed");
}

#[test]
fn a_file_without_symbols_is_not_said_to_be_gone() {
    let sandbox = layers("");
    let mut app = std::fs::read(sandbox.path("app")).unwrap();
    // The offset of its section headers, and then their count and the index of their names.
    app[0x28..0x30].fill(0);
    app[0x3c..0x40].fill(0);
    sandbox.write("app", app);
    sandbox.preloaded(&["./app"]).env("GPU_TRACE_RECORD", "rec").ok();
    let shown = sandbox.gputrace("show rec").ok();
    assert_holds(&shown.stdout, r"at   app\+0x[0-9a-f]+\n");
    assert!(!shown.stderr.contains("is gone"), "{}", shown.stderr);
}

fn python_frames(version: &str) -> Log {
    let sandbox = Sandbox::default();
    sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "");
    let mut command = sandbox.gputrace("run -t calls --stacks cuMemAlloc --format json --");
    Log::parse(&command.arg(dep(&format!("python-{version}/bin/python3"))).arg(source(FRAMES)).ok().stderr)
}

#[test]
fn python_frames_are_read_without_the_gil() {
    for version in ["3.10", "3.11", "3.12", "3.13", "3.14"] {
        let log = python_frames(version);
        assert_eq!(log.calls("cuMemAlloc").len(), 135);
        for call in log.calls("cuMemAlloc") {
            let (size, stack) = (call["args"]["bytesize"].as_u64().unwrap(), call["stack"].as_array().unwrap());
            let own: Vec<_> =
                stack.iter().filter(|frame| frame["role"] == "user" && frame["module"].is_null()).collect();
            assert!(call["site"] == *own[0] && own[0]["line"] == line_of(FRAMES, "allocate"), "{version}: {call}");
            if size > 100 {
                assert!(
                    own[1]["file"] == format!("cell{}", size - 100) && own[1]["line"] == size - 99,
                    "{version}: {call}"
                );
            } else {
                assert_eq!(own[1]["line"], line_of(FRAMES, &size.to_string()), "{version}: {call}");
            }
            let position = |is_it: &dyn Fn(&Value) -> bool| stack.iter().position(is_it).unwrap();
            match size {
                4 => assert!(own.len() == 3 && own[2]["line"] == line_of(FRAMES, "construct"), "{version}: {call}"),
                5 => assert_eq!(own[1]["function"], "größe_的"),
                7 => {
                    let driver = position(&|frame| frame["function"] == "cuLaunchHostFunc");
                    assert!(position(&|frame| frame == own[1]) < driver && driver < position(&|frame| frame == own[2]));
                }
                _ => {}
            }
        }
    }
}

#[test]
fn an_unknown_python_gets_native_frames_only() {
    for version in ["3.9", "3.14t", "3.15"] {
        let log = python_frames(version);
        assert_eq!(log.calls("cuMemAlloc").len(), 135);
        let frames = log.calls("cuMemAlloc")[0]["stack"].as_array().unwrap();
        assert!(frames.len() > 5 && frames.iter().all(|frame| frame["module"].is_string()), "{version}");
    }
}
