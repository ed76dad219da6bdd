//! `gputrace diff`: the first place where two recordings, or two captures, part.

mod launches;
mod recordings;
mod settle;
mod steps;

use crate::captures::launches_in;
use anyhow::{Result, bail};
use clap::ArgMatches;
use std::path::PathBuf;

pub fn diff(matches: &ArgMatches) -> Result<i32> {
    let paths = ["A", "B"].map(|name| matches.get_one::<PathBuf>(name).cloned().unwrap_or_default());
    let launches = paths.each_ref().map(|path| launches_in(path));
    let differ = match launches.each_ref().map(Vec::is_empty) {
        [true, true] => recordings::differ(&paths, matches.get_one("run").copied())?,
        [false, false] => launches::differ(&launches, matches)?,
        [is_first, _] => {
            bail!("{:?} is a capture, and {:?} is none", paths[usize::from(is_first)], paths[usize::from(!is_first)])
        }
    };
    Ok(differ.into())
}

/// The first line in which two texts differ.
fn first_line([one, other]: [&[u8]; 2]) -> Option<String> {
    let texts = [one, other].map(String::from_utf8_lossy);
    let mut lines = texts.each_ref().map(|text| text.lines());
    let mut pairs =
        (1..).map(|number| (number, lines.each_mut().map(Iterator::next))).take_while(|(_, pair)| *pair != [None; 2]);
    let (number, pair) = pairs.find(|(_, [one, other])| one != other)?;
    let [one, other] = pair.map(|line| crate::printable(line.unwrap_or("(the end)")));
    Some(format!("  line {number} of the source:\n    A: {one}\n    B: {other}"))
}
