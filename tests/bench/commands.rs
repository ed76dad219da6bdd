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
