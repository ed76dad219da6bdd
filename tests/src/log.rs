//! Reads logs back.

use regex::Regex;
use serde_json::Value;

/// A JSON log.
pub struct Log(pub Vec<Value>);

impl Log {
    pub fn parse(text: &str) -> Log {
        Log(text
            .lines()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
            .collect())
    }

    pub fn of_type(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|entry| entry["type"] == kind).collect()
    }

    /// The calls of functions whose names start with `prefix`.
    pub fn calls(&self, prefix: &str) -> Vec<&Value> {
        let calls = self.of_type("call").into_iter();
        calls.filter(|call| call["function"].as_str().unwrap().starts_with(prefix)).collect()
    }

    /// Failures and findings, in their order.
    pub fn errors(&self) -> Vec<&Value> {
        self.0.iter().filter(|entry| entry["type"] == "error" || entry["type"] == "finding").collect()
    }

    /// The table at exit, of the one process that has one.
    #[track_caller]
    pub fn memory_at_exit(&self) -> &Value {
        let tables: Vec<_> = self.of_type("memory").into_iter().filter(|table| table["message"].is_null()).collect();
        assert_eq!(tables.len(), 1);
        tables[0]
    }

    /// Checks that nothing is said to fail, to be misused or to leak.
    #[track_caller]
    pub fn assert_no_false_report(&self) {
        let first = self
            .errors()
            .first()
            .map(|error| [&error["function"], &error["result"], &error["message"], &error["site"]]);
        assert_eq!(first, None);
        let groups = self.of_type("memory").into_iter().flat_map(|table| table["groups"].as_array().unwrap());
        let leaks = groups.filter(|group| group["growing"] == true);
        assert_eq!(
            Vec::from_iter(leaks.map(|leak| [&leak["count"], &leak["function"], &leak["site"]])),
            [[&Value::Null; 3]; 0]
        );
    }

    pub fn functions(&self) -> Vec<&str> {
        self.calls("").iter().map(|call| call["function"].as_str().unwrap()).collect()
    }
}

/// Compares a text log, less what differs between runs, with `tests/expected/NAME.txt`.
/// With `BLESS=1` it rewrites that file instead.
#[track_caller]
pub fn assert_matches_expected(name: &str, log: &str) {
    let mut log = log.to_owned();
    for (pattern, replacement) in [
        (r"(?m)^\d+\.\d{6} \[\d+\] ", ""),
        (r"(?m)^gputrace: process .*\n", ""),
        (r"(?m) <[\d.]+[num]?s>$", ""),
        (r" in [\d.]+[num]?s", " in TIME"),
        (r"(?m)^    (at  |from|via ) .*\n| at app\+0x\w+ in \w+", ""),
        (r"(?m)(device#1) \(.*\)$", "$1"),
        (r"0x[0-9a-f]{11,12}\b", "ADDRESS"),
    ] {
        log = Regex::new(pattern).unwrap().replace_all(&log, replacement).into();
    }
    let path = crate::root().join(format!("tests/expected/{name}.txt"));
    if std::env::var_os("BLESS").is_some() {
        return std::fs::write(path, log).unwrap();
    }
    let expected = std::fs::read_to_string(&path).unwrap();
    for (number, (found, expected)) in (1..).zip(log.lines().zip(expected.lines())) {
        assert_eq!(found, expected, "line {number} of {path:?}");
    }
    assert_eq!(log.lines().count(), expected.lines().count(), "{log}");
}
