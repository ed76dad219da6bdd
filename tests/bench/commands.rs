//! Times the commands that read a recording, and start-up.

use crate::median;
use gputrace_tests::{Run, Sandbox};
use std::time::Instant;

const READERS: [&str; 6] = [
    "show rec",
    "show rec --format json",
    "report rec",
    "report rec --html -",
    "export rec --to perfetto -o -",
    "export rec --to parquet -o tables",
];

/// Gives its seconds, and the most MB that it held.
fn measure(sandbox: &Sandbox, script: &str) -> (f64, f64) {
    let start = Instant::now();
    let ran = sandbox.shell(&format!("command time -f %M {script} >/dev/null")).ok();
    (start.elapsed().as_secs_f64(), ran.stderr.lines().last().unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6)
}

pub fn readers(sandbox: &Sandbox) {
    for (calls, rounds) in [(10_000, 5), (10_000_000, 3), (100_000_000, 1)] {
        let record =
            format!("rm -rf rec; \"$GPUTRACE\" run --record rec --time -- ./app mix 2 {}; du -sh rec >&2", calls / 2);
        let size = sandbox.shell(&record).ok().stderr;
        println!(
            "\na recording of {calls} calls, {}; median of {rounds}",
            size.lines().last().unwrap().split('\t').next().unwrap()
        );
        println!("  {:36} {:>9} {:>22} {:>8}", "command", "seconds", "million calls a second", "peak MB");
        for command in READERS.into_iter().chain((calls <= 10_000_000).then_some("diff rec rec")) {
            let runs = Vec::from_iter((0..rounds).map(|_| measure(sandbox, &format!("\"$GPUTRACE\" {command}"))));
            let (time, peak) =
                (median(runs.iter().map(|run| run.0).collect()), runs.iter().map(|run| run.1).fold(0.0, f64::max));
            println!("  {command:36} {time:9.3} {:22.1} {peak:8.0}", f64::from(calls) / time / 1e6);
        }
        sandbox.shell("rm -rf rec tables").ok();
    }
}

pub fn start_up(sandbox: &Sandbox) {
    let starts = |prefix| {
        let script = format!("bash -c 'L=$(\"$GPUTRACE\" lib); for i in {{1..500}}; do {prefix} /bin/true 2>&-; done'");
        measure(sandbox, &script).0 * 2.0
    };
    println!();
    for (name, prefix) in [("the library", "LD_PRELOAD=$L"), ("run", "\"$GPUTRACE\" run --")] {
        let added = median((0..3).map(|_| starts(prefix) - starts("")).collect());
        println!("start-up of a process with no GPU call, under {name}: {added:.2} ms added");
    }
}

pub fn floors(sandbox: &Sandbox) {
    println!("\nfloors; median of 5");
    for (name, case, count) in [
        ("two readings of the clock", "clock", 10_000_000),
        ("and 19 bytes, written out", "record", 10_000_000),
        ("a write of a line", "write", 1_000_000),
        ("asking which file that is", "identity", 1_000_000),
    ] {
        let run = |_| sandbox.shell(&format!("rm -rf out; mkdir out; ./floors {case} 1 {count}")).ok().stdout;
        println!("  {name:28} {:12.1}", median((0..5).map(run).map(|ns| ns.trim().parse().unwrap()).collect()));
    }
}

pub fn record_and_show(sandbox: &Sandbox) {
    let app = "./app argument 1 10000000";
    let own = format!("\"$GPUTRACE\" run --record out/rec -- {app} && \"$GPUTRACE\" show out/rec >out/log");
    let bytes = sandbox.shell(&format!("mkdir -p out && {own} && stat -c %s out/log")).ok().stdout;
    let ways = [
        ("--record, then show", own),
        ("cliloader -c -f", format!("cliloader -c -f --dump-dir out {app}")),
        (
            "only writing as many bytes",
            format!("dd if=/dev/zero of=out/log bs=256K count={} iflag=count_bytes", bytes.lines().last().unwrap()),
        ),
    ];
    let time = |script: &str| {
        sandbox.shell("rm -rf out && mkdir out && sync -f out").ok();
        let start = Instant::now();
        sandbox.shell(script).ran().status.success().then(|| start.elapsed().as_secs_f64())
    };
    let rounds = Vec::from_iter((0..5).map(|_| ways.each_ref().map(|way| time(&way.1))));
    println!("\nseconds for ten million calls as text in a file; median of 5");
    for (at, (name, _)) in ways.iter().enumerate() {
        let times: Option<Vec<_>> = rounds.iter().map(|round| round[at]).collect();
        println!("  {name:28} {}", times.map_or("did not run".into(), |times| format!("{:.2}", median(times))));
    }
}

/// As many calls as a launch-bound PyTorch loop makes in that time.
pub fn an_hour(sandbox: &Sandbox) {
    let options = "-t errors,build,source,mem,summary -o /dev/null --record out/rec --keep 100M --time --check fault";
    let grown = sandbox.gputrace(&format!("run {options} -- ./fake training 1 730000000")).ok().stdout;
    println!("\nover 730 million calls, the process grew by {} KiB", grown.trim().parse::<f64>().unwrap());
}
