//! Builds small programs and runs them under gputrace, for the tests and the benchmark.

pub mod failures;
pub mod launches;
mod log;
pub mod objects;
pub mod reports;
mod sandbox;

pub use log::{Log, assert_matches_expected};
pub use sandbox::{Ran, Run, Sandbox};

use std::path::{Path, PathBuf};

/// `scripts/gpu-test` sets these variables, as its binaries run on another machine.
fn from_variable(name: &str, default: impl FnOnce() -> PathBuf) -> PathBuf {
    std::env::var_os(name).map_or_else(default, PathBuf::from)
}

pub fn root() -> PathBuf {
    from_variable("GPUTRACE_TEST_ROOT", || Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into())
}

pub fn target() -> PathBuf {
    from_variable("CARGO_TARGET_DIR", || root().join("target"))
}

fn existing(path: PathBuf) -> String {
    assert!(path.exists(), "{path:?} is missing: scripts/test sets everything up");
    path.to_str().unwrap().into()
}

/// A file of the release build.
pub fn built(name: &str) -> String {
    existing(from_variable("GPUTRACE_TEST_BUILD", || target().join("release")).join(name))
}

/// A file that `scripts/lib/setup.sh` has fetched.
pub fn dep(path: &str) -> String {
    existing(target().join("test-deps").join(path))
}

/// The number of the line of a file under `tests/` that ends with a comment of just `marker`.
pub fn line_of(path: &str, marker: &str) -> usize {
    let (text, ends) =
        (std::fs::read_to_string(source(path)).unwrap(), [format!("// {marker}"), format!("# {marker}")]);
    1 + text
        .lines()
        .position(|line| ends.iter().any(|end| line.ends_with(end)))
        .unwrap_or_else(|| panic!("no {marker}"))
}

/// A file under `tests/`.
pub fn source(path: &str) -> String {
    existing(root().join("tests").join(path))
}

/// Says that a test cannot run here. It writes past the harness, which hides what a passing test prints.
pub fn skip(why: &str) {
    let line = format!("skipped {}: {why}\n", std::thread::current().name().unwrap_or_default());
    std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
}
