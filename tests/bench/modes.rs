//! The ways to run a benchmark program. Each leaves what it writes in `out`.

use gputrace_tests::{Run, Sandbox};

pub struct Mode {
    pub name: &'static str,
    /// The shell words before the program. Empty for the untraced run.
    pub prefix: String,
    /// A slow mode makes this many times fewer calls.
    pub slowness: u64,
}

impl Mode {
    pub fn is_peer(&self) -> bool {
        !self.prefix.is_empty() && !self.name.starts_with("gputrace")
    }
}

fn mode(name: &'static str, prefix: &str, slowness: u64) -> Mode {
    Mode { name, prefix: prefix.into(), slowness }
}

fn own() -> Vec<Mode> {
    let run = |name, options, slowness| mode(name, &format!("\"$GPUTRACE\" run {options} --"), slowness);
    vec![
        mode("untraced", "", 1),
        run("gputrace -t none", "-t none", 1),
        run("gputrace -t errors", "-t errors", 1),
        run("gputrace --record", "--record out/rec", 1),
        mode("gputrace --record, preloaded", "LD_PRELOAD=$(\"$GPUTRACE\" lib) GPU_TRACE_RECORD=out/rec", 1),
        run("gputrace --record --time", "--record out/rec --time", 1),
        run("gputrace -t summary", "-t summary", 1),
        run("gputrace -t mem", "-t mem", 10),
        run("gputrace, text to stderr", "", 10),
        run("gputrace, JSON to a file", "--format json -o out/log", 10),
        run("gputrace --dump", "-t errors --dump out/dump", 1),
    ]
}

pub fn for_buffers(sandbox: &Sandbox) -> Vec<Mode> {
    let run = |name, options| mode(name, &format!("\"$GPUTRACE\" run {options} --"), 1);
    let own = [
        mode("untraced", "", 1),
        mode("a plain read", "READ=1", 1),
        run("gputrace --check nan", "-t errors --check nan"),
        run("gputrace --hash", "--record out/rec --hash"),
        run("gputrace --capture", "-t errors --capture out/launches --launches 1.."),
    ];
    let dumps = "CLI_DumpBuffersBeforeEnqueue=1 CLI_DumpBuffersAfterEnqueue=1 cliloader --dump-dir out";
    own.into_iter().chain(installed(sandbox, [mode("cliloader buffer dumps", dumps, 1)])).collect()
}

pub fn for_opencl(sandbox: &Sandbox) -> Vec<Mode> {
    let peers = [
        mode("cliloader -e", "cliloader -e", 1),
        mode("cliloader -h", "cliloader -h", 1),
        mode("cliloader -d", "cliloader -d", 1),
        mode("cliloader -c -f", "cliloader -c -f --dump-dir out", 10),
        mode("cliloader -c", "cliloader -c", 20),
        mode("ltrace", "ltrace -f -e 'cl*' -o out/log", 2000),
    ];
    own().into_iter().chain(installed(sandbox, peers)).collect()
}

pub fn for_wide(sandbox: &Sandbox) -> Vec<Mode> {
    let names = ["untraced", "errors", "--record", "stderr", "-f"];
    for_opencl(sandbox).into_iter().filter(|mode| names.iter().any(|name| mode.name.ends_with(name))).collect()
}

fn installed(sandbox: &Sandbox, peers: impl IntoIterator<Item = Mode>) -> Vec<Mode> {
    let is_installed = |peer: &Mode| {
        let found =
            sandbox.shell(&format!("command -v {}", peer.name.split(' ').next().unwrap())).ran().status.success();
        if !found {
            println!("skipped, as it is not on PATH: {}", peer.name);
        }
        found
    };
    peers.into_iter().filter(is_installed).collect()
}

pub fn for_cuda() -> Vec<Mode> {
    let peers = [
        mode("CUPTI, empty callback", "PEER=callback", 1),
        mode("CUPTI, driver activity", "PEER=activity", 1),
        mode("CUPTI, kernel timing", "PEER=kernels", 1),
        mode("the floor of a record", "PEER=floor", 1),
        mode("two bare events", "PEER=events", 1),
        mode("two bare events, read", "PEER=events READ=1", 1),
    ];
    let checks = [
        mode("gputrace --check fault", "\"$GPUTRACE\" run -t errors --check fault --", 1),
        mode("CUDA_LAUNCH_BLOCKING=1", "CUDA_LAUNCH_BLOCKING=1", 2),
    ];
    own().into_iter().chain(peers).chain(checks).collect()
}
