//! Compares captured launches, pair by pair.

use super::first_line;
use crate::captures::{Capture, compare};
use crate::printable;
use anyhow::Result;
use clap::ArgMatches;
use gputrace_trace::buffers::manifest::{Run, Value};
use serde_json::json;
use std::path::PathBuf;

/// What is no buffer, as labelled texts. Bytes of unknown type are left out, as padding may hold anything.
fn settings(capture: &Capture) -> Vec<(String, String)> {
    let manifest = &capture.manifest;
    let run = match &manifest.run {
        Run::OpenCl(run) => {
            json!({"options": run.options, "offset": run.offset, "global": run.global, "local": run.local})
        }
        Run::Cuda(run) => json!({"grid": run.grid, "block": run.block, "shared_bytes": run.shared_bytes}),
    };
    let run = run.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.to_string()));
    let numbers = manifest.arguments.iter().enumerate().map(|(at, argument)| {
        let values = if let Value::Numbers { values, .. } = &argument.value {
            json!(values).to_string()
        } else {
            "no number".into()
        };
        (format!("argument {at}"), values)
    });
    [("kernel".into(), manifest.kernel.clone())].into_iter().chain(run).chain(numbers).collect()
}

fn source(capture: &Capture) -> Option<Vec<u8>> {
    match &capture.manifest.run {
        Run::OpenCl(run) => capture.file(run.source.as_ref()?).ok(),
        Run::Cuda(run) => capture.file(&run.ptx.as_ref()?.0).ok(),
    }
}

/// Prints the outputs that differ. If there are any, it goes on to what may be the reason.
fn pair_differs(one: &Capture, other: &Capture, matches: &ArgMatches) -> Result<bool> {
    let unfinished = Vec::from_iter([one, other].into_iter().filter(|capture| !capture.has_outputs()));
    if !unfinished.is_empty() {
        unfinished.iter().for_each(|capture| println!("  the launch in {:?} failed or never finished", capture.folder));
        return Ok(unfinished.len() == 1);
    }
    let [first, second] = [one, other].map(|capture| &capture.manifest.buffers);
    let (mut differs, mut inputs) = (one.manifest.symbol != other.manifest.symbol, Vec::new());
    // Stray bytes in a struct's padding may pass for a pointer in one run alone.
    let pairs = first
        .iter()
        .filter_map(|a| Some((a, second.iter().find(|b| b.before == a.before)?)))
        .filter(|_| one.manifest.symbol == other.manifest.symbol);
    for (name, own, theirs) in [("A", first, second), ("B", second, first)] {
        for alone in own.iter().filter(|a| !a.before.contains('+') && theirs.iter().all(|b| b.before != a.before)) {
            println!("  {} is a buffer in {name} alone", printable(&alone.argument));
            differs = true;
        }
    }
    for (a, b) in pairs {
        if a.bytes != b.bytes && a.address.is_none() {
            println!("  {}: {} bytes -> {}", printable(&a.argument), a.bytes, b.bytes);
            differs = true;
            continue;
        }
        let read = move |names: [&str; 2]| -> Result<_> {
            let mut contents = [one.content(a, names[0])?, other.content(b, names[1])?];
            contents.iter_mut().for_each(|content| content.truncate(a.bytes.min(b.bytes) as usize));
            Ok(contents)
        };
        inputs.push((a, read));
        let [expected, mut found] = read([&a.after, &b.after])?;
        if expected == found {
            continue;
        }
        // What neither launch has changed is no output, and may never have been set.
        let before = read([&a.before, &b.before])?;
        let size = a.element.map_or(1, |element| element.size());
        let elements =
            expected.chunks(size).zip(found.chunks_mut(size)).zip(before[0].chunks(size).zip(before[1].chunks(size)));
        let untouched = elements.filter(|((expected, found), (was, too))| expected == was && found == too);
        untouched.for_each(|((expected, found), _)| found.copy_from_slice(expected));
        differs |= compare(a, ", after", &expected, &found, matches);
    }
    if differs {
        for (buffer, read) in inputs {
            let [expected, found] = read([&buffer.before; 2].map(String::as_str))?;
            compare(buffer, ", before", &expected, &found, matches);
        }
        for ((label, a), (_, b)) in settings(one).into_iter().zip(settings(other)).filter(|(a, b)| a != b) {
            println!("  {}", printable(format!("{label}: {a} -> {b}")));
        }
        source(one).zip(source(other)).and_then(|(a, b)| first_line([&a, &b])).inspect(|lines| println!("{lines}"));
    }
    Ok(differs)
}

pub fn differ([first, second]: &[Vec<PathBuf>; 2], matches: &ArgMatches) -> Result<bool> {
    for (one, other) in first.iter().zip(second) {
        if pair_differs(&Capture::open(one)?, &Capture::open(other)?, matches)? {
            println!("{one:?} and {other:?} are the first launches that differ");
            return Ok(true);
        }
    }
    match (first.len(), second.len()) {
        (a, b) if a == b => {
            println!("no difference in the output of {a} {}", if a == 1 { "launch" } else { "launches" })
        }
        (a, b) => println!("A has {a} launches and B has {b}; the first {} agree", a.min(b)),
    }
    Ok(first.len() != second.len())
}
