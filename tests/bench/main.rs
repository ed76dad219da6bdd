//! Times calls untraced, under gputrace and under each peer, in interleaved rounds.
//!
//! `bench [--gpu] [FILTER...]` runs the cases and modes whose names hold a filter, or all of them.

mod commands;
mod modes;
mod pytorch;

use gputrace_tests::{Run, Sandbox, dep, source, target};
use modes::Mode;

struct Case {
    name: &'static str,
    /// The benchmark program, and its own name for the case.
    command: &'static str,
    threads: u64,
    /// For each thread, in a mode that is fast.
    calls: u64,
    /// Whether the peers can trace it, and `--dump` is left out.
    has_peers: bool,
}

const fn case(name: &'static str, command: &'static str, threads: u64, calls: u64) -> Case {
    Case { name, command, threads, calls, has_peers: true }
}

const LARGE_IMAGE: Case = Case { has_peers: false, ..case("loading a 40 MB fatbin", "./image large.fatbin", 1, 1) };

const OPENCL: &[Case] = &[
    case("clSetKernelArg, 1 thread", "./app argument", 1, 10_000_000),
    case("clSetKernelArg, 2 threads", "./app argument", 2, 10_000_000),
    case("clGetKernelInfo", "./app query", 1, 10_000_000),
    case("clEnqueueNDRangeKernel", "./app launch", 1, 100_000),
    case("clSetKernelArg, 99.9th percentile", "env TAIL=1 ./app argument", 1, 3_000_000),
    case("clEnqueueNDRangeKernel, 99.9th percentile", "env TAIL=1 ./app launch", 1, 100_000),
    case("making and releasing a kernel", "./app kernel", 1, 100_000),
    case("a failing call, repeated", "./app failure", 1, 300_000),
    case("making and releasing an event", "./app event", 1, 1_000_000),
    case("allocating and freeing a buffer, from C", "./app buffer", 1, 1_000_000),
    case("allocating and freeing a buffer, from C, 2 threads", "./app buffer", 2, 1_000_000),
    case("allocating and freeing a buffer, from C, 50 frames down", "./app deep", 1, 300_000),
    case("allocating and freeing a buffer, from Python", "./python allocate.py 0", 1, 300_000),
    case("allocating and freeing a buffer, from Python, 50 frames down", "./python allocate.py 50", 1, 100_000),
    Case { has_peers: false, ..case("an OpenCL build, from PoCL's cache", "./app build", 1, 10) },
    Case { name: "loading a 40 MB fatbin, into a driver that does nothing", ..LARGE_IMAGE },
];

const fn fake(name: &'static str, command: &'static str, calls: u64) -> Case {
    Case { has_peers: false, ..case(name, command, 1, calls) }
}

/// Most come in two sizes, ten times apart.
const WIDE: &[Case] = &[
    case("wide: 16 threads", "./app argument", 16, 500_000),
    case("wide: 160 threads", "./app argument", 160, 100_000),
    case("wide: 10,000 live OpenCL buffers", "./app live-10000", 1, 3_000_000),
    case("wide: 100,000 live OpenCL buffers", "./app live-100000", 1, 3_000_000),
    case("wide: a source of 1 MB", "./app source-1000", 1, 50),
    case("wide: a source of 10 MB", "./app source-10000", 1, 10),
    fake("wide: a CUDA query of a driver that does nothing", "./fake query", 10_000_000),
    fake("wide: a CUDA launch on it", "./fake launch", 3_000_000),
    fake("wide: launches of 1,000 kernels with long names", "./fake kernels-1000", 1_000_000),
    fake("wide: launches of 10,000 kernels with long names", "./fake kernels-10000", 1_000_000),
    fake("wide: launches on 10,000 live allocations", "./fake live-10000", 1_000_000),
    fake("wide: launches on 100,000 live allocations", "./fake live-100000", 1_000_000),
];

const BUFFERS: &[Case] = &[
    case("a launch on 4 KiB", "./app touch-4", 1, 2000),
    case("a launch on 1 MiB", "./app touch-1024", 1, 200),
    case("a launch on 256 MiB", "./app touch-262144", 1, 5),
];

const CUDA: &[Case] = &[
    case("cuCtxGetCurrent", "./app query", 1, 3_000_000),
    case("cuLaunchKernel", "./app launch", 1, 200_000),
    case("launches, paired in one process", "./app paired", 1, 200_000),
    case("launches, with a wait after each 500", "./app waited", 1, 200_000),
    case("launch, 99.9th percentile", "env TAIL=1 ./app launch", 1, 50_000),
    case("cuEventCreate and cuEventDestroy", "./app event", 1, 300_000),
    case("cuMemAllocAsync and cuMemFreeAsync", "./app pool", 1, 300_000),
    LARGE_IMAGE,
];

const LARGE_FATBIN: &str = "-fatbin --no-compress -o large.fatbin -gencode arch=compute_80,code=[sm_80,sm_86,sm_89] \
    -gencode arch=compute_90,code=sm_90 -gencode arch=compute_100,code=sm_100";

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// Gives the nanoseconds that a call took, and the bytes that were left on disk for it.
/// Gives nothing if a peer crashed the program, as ltrace can with threads.
fn measure(sandbox: &Sandbox, case: &Case, mode: &Mode) -> Option<(f64, f64)> {
    sandbox.shell("rm -rf out && mkdir out && sync -f out").ok();
    let calls = (case.calls / mode.slowness).max(case.calls.min(500));
    let script = format!("{} {} {} {calls} 2>out/stderr", mode.prefix, case.command, case.threads);
    let ran = sandbox.shell(&script).ran();
    let ns = ran.stdout.trim().parse::<f64>().ok().filter(|_| ran.status.success());
    assert!(ns.is_some() || mode.is_peer(), "{} failed under {}: {}", case.name, mode.name, ran.status);
    let du = sandbox.command(&["du", "-sb", "out"]).ok().stdout;
    Some((ns?, du.split('\t').next().unwrap().parse::<f64>().unwrap() / (calls * case.threads) as f64))
}

fn compare(sandbox: &Sandbox, case: &Case, modes: &[&Mode], rounds: usize) {
    let modes: Vec<_> = modes
        .iter()
        .filter(|mode| if case.has_peers { !mode.name.ends_with("--dump") } else { !mode.is_peer() })
        .collect();
    let mut samples = vec![Vec::new(); modes.len()];
    for _ in 0..rounds {
        modes.iter().zip(&mut samples).for_each(|(mode, samples)| samples.extend(measure(sandbox, case, mode)));
    }
    let times = |samples: &[(f64, f64)]| samples.iter().map(|sample| sample.0).collect::<Vec<_>>();
    let untraced = median(times(&samples[0]));
    println!("\n{}: {untraced:.0} ns untraced; median of {rounds}", case.name);
    println!("  {:28} {:>12} {:>28} {:>11}", "mode", "added ns", "least .. most", "bytes/call");
    for (mode, samples) in modes.iter().zip(&samples).skip(1) {
        if samples.len() < rounds {
            println!("  {:28} crashed the program in {} of {rounds} rounds", mode.name, rounds - samples.len());
            continue;
        }
        let added: Vec<_> = times(samples).iter().map(|time| time - untraced).collect();
        let range = format!(
            "{:.1} .. {:.1}",
            added.iter().copied().fold(f64::MAX, f64::min),
            added.iter().copied().fold(f64::MIN, f64::max)
        );
        println!("  {:28} {:12.1} {range:>28} {:11.1}", mode.name, median(added), samples[0].1);
    }
}

fn main() {
    let (flags, filters): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word == "--gpu");
    // Beside the build, as /tmp may be no real disk.
    let sandbox = Sandbox::inside(&target());
    let (groups, rounds) = if flags.is_empty() {
        sandbox.compile("bench/opencl.c", "app", "-g -lOpenCL");
        sandbox.write("python", format!("#!/bin/sh\nexec '{}' \"$@\"\n", dep("python/bin/python")));
        sandbox.command(&["chmod", "+x", "python"]).ok();
        sandbox.command(&["cp", &source("bench/allocate.py"), "."]).ok();
        sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "-DWITH_TIMES");
        sandbox.compile("bench/fake.c", "fake", "-l:libcuda.so.1");
        sandbox.compile("bench/floors.c", "floors", "");
        sandbox.compile("bench/image.c", "image", "-l:libcuda.so.1");
        sandbox
            .command(&[&dep("cuda13/nvidia/cu13/bin/nvcc"), &source("bench/large.cu")])
            .args(LARGE_FATBIN.split_whitespace())
            .ok();
        (
            vec![
                (OPENCL, modes::for_opencl(&sandbox)),
                (WIDE, modes::for_wide(&sandbox)),
                (BUFFERS, modes::for_buffers(&sandbox)),
            ],
            5,
        )
    } else {
        sandbox.command(&["nvcc", &source("bench/large.cu")]).args(LARGE_FATBIN.split_whitespace()).ok();
        sandbox.command(&["nvcc", "-O2", "-DON_GPU", &source("bench/image.c"), "-o", "image", "-lcuda"]).ok();
        sandbox.nvcc("bench/cuda.cu", "-lcuda -lcupti");
        (vec![(CUDA, modes::for_cuda())], 3)
    };
    let matches = |name: &str| filters.iter().any(|filter| name.contains(filter));
    let picks_cases = groups.iter().flat_map(|group| group.0).any(|case| matches(case.name));
    let picks_modes = groups.iter().flat_map(|group| &group.1).any(|mode| matches(mode.name));
    for (cases, modes) in groups.iter().filter(|_| filters.is_empty() || picks_cases || picks_modes) {
        let modes =
            Vec::from_iter(modes.iter().filter(|mode| mode.prefix.is_empty() || !picks_modes || matches(mode.name)));
        let cases = cases.iter().filter(|case| modes.len() > 1 && (!picks_cases || matches(case.name)));
        cases.for_each(|case| compare(&sandbox, case, &modes, rounds));
    }
    let others: &[(_, fn(&Sandbox))] = match flags.is_empty() {
        true => &[
            ("floors", commands::floors),
            ("commands", commands::readers),
            ("then show", commands::record_and_show),
            ("start-up", commands::start_up),
            ("an hour", commands::an_hour),
        ],
        false => &[
            ("PyTorch step", pytorch::step),
            ("PyTorch profile", pytorch::profile),
            ("PyTorch start-up", pytorch::start_up),
        ],
    };
    others.iter().filter(|other| filters.is_empty() || matches(other.0)).for_each(|other| other.1(&sandbox));
}
