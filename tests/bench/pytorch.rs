//! Times PyTorch. Two processes of one program differ by more than a tracer costs, and so do two moments. So each
//! mode has several processes, and all take turns on the same cores.

use crate::median;
use gputrace_tests::{Run, Sandbox, source};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

const MODES: [(&str, &str); 4] = [
    ("untraced", ""),
    ("gputrace -t none", "\"$GPUTRACE\" run -t none --"),
    ("gputrace -t errors", "\"$GPUTRACE\" run -t errors --"),
    ("gputrace --record", "\"$GPUTRACE\" run --record rec --"),
];
const PROCESSES: usize = 12;
const TURNS: usize = 25;

struct Trainer(Child, Lines<BufReader<ChildStdout>>);

impl Trainer {
    fn start(sandbox: &Sandbox, prefix: &str, argument: &str) -> Trainer {
        let mut command = sandbox.shell(&format!("{prefix} python3 {} {argument}", source("bench/step.py")));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Trainer(child, lines)
    }

    fn ask(&mut self, line: &str) {
        writeln!(self.0.stdin.as_ref().unwrap(), "{line}").unwrap();
    }

    fn answer(&mut self) -> f64 {
        self.1.next().unwrap().unwrap().parse().unwrap()
    }
}

fn mean_and_error(samples: &[f64]) -> (f64, f64) {
    let (count, mean) = (samples.len() as f64, samples.iter().sum::<f64>() / samples.len() as f64);
    (mean, (samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt())
}

fn pin_trainers(sandbox: &Sandbox) {
    let pids = format!("$(pgrep -f '^python3 {}')", source("bench/step.py"));
    sandbox.shell(&format!("for pid in {pids}; do taskset -apc 2,3 $pid; done")).ok();
}

/// What each class of call adds to the step, beside its floor. One process switches between them, which has far less noise.
pub fn profile(sandbox: &Sandbox) {
    const CLASSES: [(&str, u8); 4] = [("queries", 1), ("launches", 2), ("other calls", 4), ("all", 7)];
    const ROUNDS: usize = 200;
    sandbox
        .shell(&format!("nvcc -O2 -shared -Xcompiler -fPIC '{}' -o switch.so -lcuda", source("bench/switch.c")))
        .ok();
    for (records, (name, prefix)) in MODES[2..].iter().enumerate() {
        // The floor counts a kernel's parameters by asking until the driver refuses, which gputrace reports.
        let mut trainer = Trainer::start(sandbox, &format!("GPU_TRACE_OUTPUT=/dev/null {prefix}"), "switch");
        let mut time = |traced, floored| (trainer.ask(&format!("{traced} {floored} {records}")), trainer.answer()).1;
        time(7, 0);
        pin_trainers(sandbox);
        // Each is held against the untraced steps on both sides of it.
        let (mut untraced, mut added) = (vec![time(0, 0)], [const { [Vec::new(), Vec::new()] }; CLASSES.len()]);
        for _ in 0..ROUNDS {
            for ((_, class), added) in CLASSES.iter().zip(&mut added) {
                let (times, before) = ([time(*class, 0), time(0, *class)], untraced[untraced.len() - 1]);
                untraced.push(time(0, 0));
                let around = before.midpoint(untraced[untraced.len() - 1]);
                added.iter_mut().zip(times).for_each(|(added, time)| added.push((time - around) / 1e3));
            }
        }
        println!("\n{name}: us added to a PyTorch step of {:.0} us, and the floor", median(untraced) / 1e3);
        for ((class, _), added) in CLASSES.iter().zip(added) {
            let [(own, error), (floor, its_error)] =
                added.map(|added| mean_and_error(&Vec::from_iter(added.chunks(20).map(|some| median(some.into())))));
            println!("  {class:28} {own:6.1} ± {error:4.1} {floor:10.1} ± {its_error:4.1}");
        }
        assert!(trainer.0.wait().unwrap().success());
    }
}

pub fn step(sandbox: &Sandbox) {
    let mut trainers =
        Vec::from_iter((0..PROCESSES * MODES.len()).map(|at| Trainer::start(sandbox, MODES[at % MODES.len()].1, "")));
    trainers.iter_mut().for_each(|trainer| trainer.ask(""));
    trainers.iter_mut().for_each(|trainer| _ = trainer.answer());
    pin_trainers(sandbox);
    let mut turn = |_| Vec::from_iter(trainers.iter_mut().map(|trainer| (trainer.ask(""), trainer.answer()).1));
    let turns = Vec::from_iter((0..TURNS).map(&mut turn));
    let of_mode = |mode| {
        let processes = (mode..trainers.len()).step_by(MODES.len());
        mean_and_error(&Vec::from_iter(processes.map(|at| median(turns.iter().map(|turn| turn[at]).collect()))))
    };
    let (untraced, its_error) = of_mode(0);
    println!(
        "\na PyTorch training step: {:.0} us untraced; mean of {PROCESSES} processes, and its standard error",
        untraced / 1e3
    );
    for (mode, (name, _)) in MODES.iter().enumerate().skip(1) {
        let (time, error) = of_mode(mode);
        println!(
            "  {name:28} {:+.1}% ± {:.1}",
            100.0 * (time / untraced - 1.0),
            100.0 * error.hypot(its_error) / untraced
        );
    }
    trainers.into_iter().for_each(|mut trainer| assert!(trainer.0.wait().unwrap().success()));
}

/// The least microseconds of each part of start.py, in each mode.
fn least_parts(
    sandbox: &Sandbox,
    argument: &str,
    rounds: usize,
    at_once: usize,
) -> [BTreeMap<String, f64>; MODES.len()] {
    let (mut least, script) = ([const { BTreeMap::<String, f64>::new() }; MODES.len()], source("bench/start.py"));
    let run =
        |at: usize| (at, sandbox.shell(&format!("{} python3 -X importtime {script} {argument}", MODES[at].1)).ok());
    let modes = Vec::from_iter((0..rounds * MODES.len()).map(|run| (run + run / MODES.len()) % MODES.len()));
    for modes in modes.chunks(at_once) {
        let runs = std::thread::scope(|scope| {
            let threads = Vec::from_iter(modes.iter().map(|&at| scope.spawn(move || run(at))));
            Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
        });
        for (at, ran) in runs {
            for line in
                ran.stderr.lines().filter_map(|line| line.strip_prefix("import time:")).chain(ran.stdout.lines())
            {
                let Ok(us) = line.split('|').next().unwrap().trim().parse::<f64>() else { continue };
                let part = least[at].entry(line.rsplit('|').next().unwrap().into()).or_insert(f64::MAX);
                *part = part.min(us);
            }
        }
    }
    least
}

/// The whole varies by ten times the target. So each module's import, and the first kernel, count at their least.
pub fn start_up(sandbox: &Sandbox) {
    let imports = [(); 2].map(|()| least_parts(sandbox, "", 24, 8));
    let firsts = least_parts(sandbox, "kernel", 3, 1);
    println!("\nPyTorch's start in ms, each part at its least");
    println!("  {:28} {:>18} {:>14} {:>14}", "mode", "imports, twice", "first kernel", "first failure");
    for (at, (name, _)) in MODES.iter().enumerate() {
        let [once, again] = imports.each_ref().map(|least| least[at].values().sum::<f64>() / 1e3);
        let [kernel, failure] = ["first kernel", "first failure"].map(|part| firsts[at][part] / 1e3);
        println!("  {name:28} {once:9.1} {again:8.1} {kernel:14.1} {failure:14.1}");
    }
}
