//! Each way to install gives a gputrace that traces a real program, with nothing of the checkout's.

use gputrace_tests::{Run, Sandbox, dep, root};

const UNPACK: &str = "tar xf \"$ROOT\"/dist/*.tar.gz --strip-components 1 -C";

fn shell(sandbox: &Sandbox, script: &str) -> std::process::Command {
    let mut command = sandbox.command(&["bash", "-ec", script]);
    command.env("ROOT", root()).env("XDG_CACHE_HOME", sandbox.path("cache")).env("TMPDIR", sandbox.path(""));
    command.env_remove("PYTHONPATH").env_remove("GPUTRACE_LIBRARY").env_remove("CARGO_TARGET_DIR");
    command
}

fn with_demo() -> Sandbox {
    let sandbox = Sandbox::default();
    shell(&sandbox, "cc -g \"$ROOT\"/demo/blur.c -o blur -lOpenCL").ok();
    sandbox
}

/// Gives the library's path, from the sandbox.
#[track_caller]
fn assert_traces(sandbox: &Sandbox, gputrace: &str) -> String {
    let script = format!(
        "{gputrace} run --record rec -- ./blur; {gputrace} report rec >&2; LD_PRELOAD=$({gputrace} lib) ./blur; {gputrace} lib"
    );
    let ran = shell(sandbox, &script).ok();
    assert_eq!(ran.stderr.matches("(`float weight`) is given 8 bytes").count(), 3, "{}", ran.stderr);
    let library = std::path::Path::new(ran.stdout.lines().last().unwrap());
    library.strip_prefix(sandbox.path("")).unwrap().to_str().unwrap().into()
}

#[test]
#[ignore = "skipped: scripts/test-install runs it"]
fn the_wheel_in_a_fresh_venv() {
    let sandbox = with_demo();
    shell(&sandbox, "/usr/bin/python3 -m venv venv; venv/bin/pip install -q --no-index \"$ROOT\"/dist/*.whl").ok();
    assert_eq!(assert_traces(&sandbox, "venv/bin/gputrace"), "venv/lib/libgputrace.so");
    let ran =
        shell(&sandbox, "venv/bin/gputrace run -- venv/bin/python -c 'import gputrace; gputrace.log(\"step %d\", 7)'")
            .ok();
    assert!(ran.stderr.contains("step 7") && sandbox.path("venv/include/gputrace.h").exists(), "{}", ran.stderr);
    shell(&sandbox, "venv/bin/pip uninstall -qy gputrace; ! find venv | grep gputrace").ok();
}

#[test]
#[ignore = "skipped: scripts/test-install runs it"]
fn the_tarball_with_its_manual_and_completions() {
    let sandbox = with_demo();
    shell(&sandbox, &format!("mkdir local; {UNPACK} local")).ok();
    assert_eq!(assert_traces(&sandbox, "local/bin/gputrace"), "local/lib/libgputrace.so");
    let manual = shell(&sandbox, "MANWIDTH=200 man --warnings -l local/share/man/man1/gputrace.1").ok();
    assert!(["--record", "GPU_TRACE_RECORD", "gputrace replay"].iter().all(|word| manual.stdout.contains(word)));
    assert_eq!(manual.stderr, "");
    let complete = "zsh -n local/share/zsh/*/_gputrace; . local/share/bash-completion/*/gputrace
        COMP_WORDS=(gputrace run --rec) COMP_CWORD=2; _gputrace gputrace --rec run; echo $COMPREPLY
        for words in 'run -t err' 'run --check n' 'run --on-error tr' 'show --format j'; do
            set -- $words; COMP_WORDS=(gputrace $words) COMP_CWORD=3; _gputrace gputrace $3 $2; echo $COMPREPLY
        done";
    assert_eq!(shell(&sandbox, complete).ok().stdout, "--record\nerrors\nnan\ntrap\njson\n");
}

#[test]
#[ignore = "skipped: scripts/test-install runs it"]
fn the_command_alone_unpacks_its_library_where_that_is_private_and_usable() {
    let sandbox = with_demo();
    shell(&sandbox, &format!("mkdir 'my tools'; {UNPACK} 'my tools'")).ok();
    let gputrace = "'my tools/bin/gputrace'";
    shell(
        &sandbox,
        &format!("for i in $(seq 20); do cmp $({gputrace} lib) my*/lib/*.so || touch torn & done; wait; ! ls torn"),
    )
    .ok();
    let library = assert_traces(&sandbox, gputrace);
    assert!(library.starts_with("cache/gputrace/") && sandbox.list("cache/gputrace").len() == 1);
    assert_eq!(shell(&sandbox, "find cache -perm /077").ok().stdout, "");

    sandbox.write(&library, "cut short");
    assert_eq!(assert_traces(&sandbox, gputrace), library);
    shell(&sandbox, "chmod 777 cache/gputrace; mkdir 'my home'").ok();
    // Not even root can write in /proc.
    for home in ["", "XDG_CACHE_HOME= HOME=/proc", "XDG_CACHE_HOME= HOME=\"$PWD/my home\""] {
        assert!(assert_traces(&sandbox, &format!("{home} {gputrace}")).starts_with("gputrace-"), "{home}");
    }
}

#[test]
#[ignore = "skipped: scripts/test-install runs it"]
fn it_runs_on_glibc_2_28() {
    let (sandbox, deps) = (Sandbox::default(), dep("glibc-2.28"));
    let old = format!("{deps}/x86_64-conda-linux-gnu/sysroot");
    let (loader, path) = (format!("{old}/lib64/ld-linux-x86-64.so.2"), format!("{old}/lib64:{deps}/lib:."));
    let cc = format!("cc -w -g --sysroot={old} -B{old}/usr/lib64 -L{old}/usr/lib64 \"$ROOT\"/tests/programs");
    let script = format!(
        "{UNPACK} .; {cc}/fake_cuda.c -shared -fPIC -o libcuda.so.1
        {cc}/portable.c ./libcuda.so.1 -ldl -pthread -o app -Wl,--dynamic-linker={loader},--disable-new-dtags,-rpath={path}
        gputrace='{loader} --library-path {path} bin/gputrace'; $gputrace run --record rec -- ./app; $gputrace show rec"
    );
    let ran = shell(&sandbox, &script).ok();
    for text in [ran.stderr, ran.stdout] {
        assert!(text.contains("portable.c:13 in main") && text.contains("portable.c:8 in look_up"), "{text}");
    }
}

#[test]
#[ignore = "skipped: scripts/test-install runs it"]
fn cargo_install_from_a_git_url() {
    let sandbox = with_demo();
    shell(&sandbox, "cargo install -q --git \"file://$ROOT\" --root 'my root'").ok();
    assert!(assert_traces(&sandbox, "'my root/bin/gputrace'").starts_with("cache/"));
}
