//! Times PyTorch. Two processes of one program differ by more than a tracer costs, and so do two moments. So each
//! mode has several processes, and all take turns on the same cores.

use crate::median;
use gputrace_tests::{Run, Sandbox, source};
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
    fn start(sandbox: &Sandbox, prefix: &str) -> Trainer {
        let mut command = sandbox.shell(&format!("{prefix} python3 {}", source("bench/step.py")));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Trainer(child, lines)
    }

    fn ask(&mut self) {
        writeln!(self.0.stdin.as_ref().unwrap()).unwrap();
    }

    fn answer(&mut self) -> f64 {
        self.1.next().unwrap().unwrap().parse().unwrap()
    }
}

fn mean_and_error(samples: &[f64]) -> (f64, f64) {
    let (count, mean) = (samples.len() as f64, samples.iter().sum::<f64>() / samples.len() as f64);
    (mean, (samples.iter().map(|sample| (sample - mean).powi(2)).sum::<f64>() / (count - 1.0) / count).sqrt())
}

pub fn step(sandbox: &Sandbox) {
    let mut trainers =
        Vec::from_iter((0..PROCESSES * MODES.len()).map(|at| Trainer::start(sandbox, MODES[at % MODES.len()].1)));
    trainers.iter_mut().for_each(Trainer::ask);
    trainers.iter_mut().for_each(|trainer| _ = [trainer.answer(), trainer.answer()]);
    sandbox
        .shell(&format!(
            "for pid in $(pgrep -f '^python3 {}'); do taskset -apc 2,3 $pid; done",
            source("bench/step.py")
        ))
        .ok();
    let mut turn = |_| Vec::from_iter(trainers.iter_mut().map(|trainer| (trainer.ask(), trainer.answer()).1));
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

pub fn start_up(sandbox: &Sandbox) {
    let run = |(_, prefix)| {
        let printed = sandbox.shell(&format!("{prefix} python3 {} fail", source("bench/step.py"))).ok().stdout;
        Vec::from_iter(printed.lines().map(|line| line.parse::<f64>().unwrap() / 1e6))
    };
    let rounds = Vec::from_iter((0..5).map(|_| MODES.map(run)));
    for (which, what) in ["import torch and a first kernel", "the first failure after that"].iter().enumerate() {
        println!("\n{what}, in ms:");
        for (mode, (name, _)) in MODES.iter().enumerate() {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[mode][which]));
            times.sort_by(f64::total_cmp);
            println!("  {name:28} {times:.1?}");
        }
    }
}
