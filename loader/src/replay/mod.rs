//! `gputrace replay`: runs a captured launch alone, and compares what it writes.

mod cuda;
mod opencl;

use crate::captures::{Capture, compare};
use crate::{printable, say};
use anyhow::{Context, Result, bail, ensure};
use clap::ArgMatches;
use gputrace_trace::buffers::manifest::{Run, Value};
use std::path::PathBuf;
use std::time::Duration;

/// The first run also pays for loading the kernel.
const RUNS: usize = 3;
/// A relocated pointer keeps its alignment up to this.
const ALIGNMENT: u64 = 512;

/// A launch that is ready on some device.
trait Target {
    fn device(&self) -> String;
    fn write(&mut self, buffer: usize, content: &[u8]) -> Result<()>;
    /// Waits, and gives the time on the device.
    fn launch(&mut self) -> Result<Duration>;
    fn read(&mut self, buffer: usize, content: &mut [u8]) -> Result<()>;
}

/// Allocates one block for the buffers that touch, and gives each buffer's new address. Zero if it had none.
fn relocate(capture: &Capture, mut allocate: impl FnMut(u64) -> Result<u64>) -> Result<Vec<u64>> {
    let buffers = &capture.manifest.buffers;
    let mut spans = Vec::from_iter(
        buffers
            .iter()
            .enumerate()
            .filter_map(|(at, one)| Some((one.address?, one.address?.checked_add(one.bytes)?, at))),
    );
    spans.sort();
    let mut addresses = vec![0; buffers.len()];
    for block in spans.chunk_by(|one, next| one.1 == next.0) {
        let (start, end) = (block[0].0, block[block.len() - 1].1);
        let new = allocate(end - start + 2 * ALIGNMENT)?.next_multiple_of(ALIGNMENT) + start % ALIGNMENT;
        block.iter().for_each(|&(address, _, at)| addresses[at] = new + (address - start));
    }
    Ok(addresses)
}

fn argument_bytes(index: usize, value: &Value, addresses: &[u64]) -> Result<Vec<u8>> {
    if let Value::Unknown = value {
        bail!("it cannot be replayed: the value of argument {index} was not captured");
    }
    value
        .bytes(|buffer| addresses.get(buffer).copied())
        .with_context(|| format!("argument {index} in the manifest is not valid"))
}

/// `wanted` is a number from 0, or part of a name. Without it, the device of the same name comes first.
fn choose(names: &[String], wanted: Option<&str>, captured: &str) -> Result<usize> {
    ensure!(!names.is_empty(), "there is no device here; `gputrace doctor` says why");
    let Some(wanted) = wanted.map(|wanted| wanted.trim().to_lowercase()) else {
        return Ok(names.iter().position(|name| name == captured).unwrap_or(0));
    };
    let found = wanted.parse().ok().filter(|&at| at < names.len());
    found.or_else(|| names.iter().position(|name| name.to_lowercase().contains(&wanted))).with_context(|| {
        let all = Vec::from_iter(names.iter().enumerate().map(|(at, name)| format!("{at} is {name}")));
        format!("--device: there is no {wanted:?}; {}", all.join(", "))
    })
}

pub fn replay(matches: &ArgMatches) -> Result<i32> {
    let capture = Capture::open(matches.get_one::<PathBuf>("capture").context("no capture")?)?;
    let (manifest, device) = (&capture.manifest, matches.get_one::<String>("device").map(String::as_str));
    manifest.left_out.iter().for_each(|gap| say(printable(format!("note: {gap}"))));
    if !capture.has_outputs() {
        say("note: the captured launch failed or never finished, so it has no output, and may do the same here");
    }
    let inputs =
        manifest.buffers.iter().map(|buffer| capture.content(buffer, &buffer.before)).collect::<Result<Vec<_>>>()?;
    let mut target = match &manifest.run {
        Run::OpenCl(run) => opencl::prepare(&capture, run, device)?,
        Run::Cuda(run) => cuda::prepare(&capture, run, device)?,
    };
    let mut time = Duration::MAX;
    for _ in 0..RUNS {
        inputs.iter().enumerate().try_for_each(|(at, content)| target.write(at, content))?;
        time = time.min(target.launch().context("the launch failed")?);
    }
    println!(
        "{}",
        printable(format!(
            "`{}` took {} on {}, at best of {RUNS} runs",
            capture.name(),
            gputrace_trace::render::duration(time.as_nanos() as u64),
            target.device()
        ))
    );

    if !capture.has_outputs() {
        return Ok(1);
    }
    let mut differs = false;
    for (at, (buffer, mut found)) in manifest.buffers.iter().zip(inputs).enumerate() {
        target.read(at, &mut found)?;
        differs |= compare(buffer, "", &capture.content(buffer, &buffer.after)?, &found, matches);
    }
    if !differs {
        let how = if matches.contains_id("tolerance") { "within the tolerance of" } else { "the same as" };
        println!("the output is {how} the captured one");
    }
    Ok(differs.into())
}
