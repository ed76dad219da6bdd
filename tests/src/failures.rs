//! Checks of explanations, for the tests with and without a GPU.

use crate::{Log, line_of};
use serde_json::{Value, json};

pub fn is_at(frame: &Value, program: &str, marker: &str) -> bool {
    frame["file"].as_str().is_some_and(|file| file.ends_with(program)) && frame["line"] == line_of(program, marker)
}

/// Checks the marked lines that an error names: its own, its launches', and its places'.
#[track_caller]
pub fn assert_lines(error: &Value, program: &str, markers: &[&str]) {
    let parts = ["launches", "places"].into_iter().flat_map(|parts| error[parts].as_array().unwrap());
    let sites =
        Vec::from_iter([error].into_iter().chain(parts).map(|part| &part["site"]).filter(|site| !site.is_null()));
    let agree =
        sites.len() == markers.len() && sites.iter().zip(markers).all(|(site, marker)| is_at(site, program, marker));
    assert!(agree, "{markers:?}: {}", json!(sites));
}

/// The words of an error: its message, quotes, kernels, what the driver said, and its fix.
pub fn words_of(error: &Value) -> String {
    let launches = error["launches"].as_array().unwrap().iter().map(|launch| &launch["names"]);
    let parts =
        [&error["message"], &error["quotes"]].into_iter().chain(launches).chain([&error["driver"], &error["fix"]]);
    Vec::from_iter(
        parts.filter(|part| !part.is_null()).map(|part| part.as_str().map_or(part.to_string(), String::from)),
    )
    .join(" ")
}

/// Checks the kind, lines and words of a log's last error, and that it has `count` in all.
#[track_caller]
pub fn assert_explains(log: &Log, count: usize, program: &str, kind: &str, markers: &[&str], words: &[&str]) {
    let errors = log.errors();
    let all = Vec::from_iter(
        errors.iter().map(|error| format!("{} {} {}", error["function"], error["kind"], words_of(error))),
    );
    let (error, text) = errors.last().zip(all.last()).unwrap_or_else(|| panic!("{markers:?}: no error"));
    println!("{text}");
    assert!(errors.len() == count && error["kind"] == kind, "{markers:?}: {all:#?}");
    assert!(words.iter().all(|words| text.contains(words)), "{words:?} are not all in {text}");
    assert_lines(error, program, markers);
}

/// What followed from the first error, as counts and results.
pub fn followers(log: &Log) -> Vec<String> {
    let tally = log.of_type("tally").first().map_or(&Value::Null, |tally| &tally["errors"][0]["followers"]);
    let followers = tally.as_array().into_iter().flatten();
    followers.map(|one| format!("{} {}", one["count"], one["result"].as_str().unwrap())).collect()
}
