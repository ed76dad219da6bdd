//! Says why a call failed. Each rule is a function of a few facts, which the shim has gathered, and
//! gives nothing unless they show the cause: a wrong explanation is worse than none.

pub mod arguments;
pub mod builds;
pub mod drivers;
pub mod launch;
pub mod memory;
pub mod misuse;
pub mod numbers;
pub mod order;

use crate::kernel::KernelId;
use crate::stack::StackId;
use gputrace_api::FunctionId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    LaunchLimit,
    KernelFault,
    OutOfMemory,
    Leak,
    WrongDriver,
    Build,
    NoCode,
    Fork,
    BadArgument,
    UseAfterRelease,
    DoubleRelease,
    BadFree,
    OtherGpu,
    Nan,
    Hang,
    NoPlatform,
    Capture,
    /// The driver's own words, with no failed call.
    Driver,
    Injected,
    /// No rule has found the cause.
    Other,
}

impl Kind {
    /// Autotuners and caching allocators provoke these on purpose, and try again.
    pub fn may_be_retried(self) -> bool {
        matches!(self, Kind::LaunchLimit | Kind::OutOfMemory | Kind::Build | Kind::NoCode)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub kind: Kind,
    pub message: String,
    /// Someone else's lines.
    pub quotes: Vec<String>,
    pub launches: Vec<Launched>,
    pub places: Vec<Place>,
    pub fix: Option<String>,
}

/// Where something else happened that has a part in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Place {
    /// Such as `mem#3 was released`.
    pub what: String,
    pub stack: StackId,
}

/// A call with its arguments, as its record has them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub function: FunctionId,
    /// Empty if they were not kept.
    pub values: Vec<u8>,
}

/// Launches of one kernel, or other work, that may not have finished.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launched {
    pub call: Invocation,
    pub kernel: Option<KernelId>,
    pub stream: String,
    pub count: u64,
    pub stack: Option<StackId>,
}

/// The first failure of its kind at one stack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub call: Invocation,
    pub code: i32,
    pub stack: Option<StackId>,
    pub explanation: Explanation,
    /// What the driver said during the call.
    pub driver: Vec<String>,
}

/// Something that is wrong, though no call has said so, or not yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub call: Option<Invocation>,
    pub stack: Option<StackId>,
    pub explanation: Explanation,
}

/// What became of a failure or a finding after it was explained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    pub kind: Kind,
    pub function: Option<String>,
    pub result: Option<String>,
    pub stack: Option<StackId>,
    pub count: u64,
    /// A retry succeeded after the last of them.
    pub recovered: bool,
    pub followers: Vec<Follower>,
}

/// Failures that follow from an earlier one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follower {
    pub function: String,
    pub result: String,
    pub count: u64,
}

impl Explanation {
    pub fn new(kind: Kind, message: impl Into<String>) -> Explanation {
        let (quotes, launches, places, fix) = Default::default();
        Explanation { kind, message: message.into(), quotes, launches, places, fix }
    }

    pub fn fix(self, fix: impl Into<String>) -> Explanation {
        Explanation { fix: Some(fix.into()), ..self }
    }

    pub fn place(mut self, what: impl Into<String>, stack: Option<StackId>) -> Explanation {
        self.places.extend(stack.map(|stack| Place { what: what.into(), stack }));
        self
    }
}

/// What a status means, whatever the call.
pub fn meaning(status: &str) -> Option<&'static str> {
    include_str!("meanings.txt").lines().find_map(|line| line.strip_prefix(status)?.strip_prefix(' '))
}

/// Checks that a rule has given an explanation with these words in it.
#[cfg(test)]
#[track_caller]
fn assert_says(explanation: Option<Explanation>, words: &[&str]) {
    let explanation = explanation.expect("no rule applies");
    let text = format!("{} {}", explanation.message, explanation.fix.unwrap_or_default());
    assert!(words.iter().all(|words| text.contains(words)), "{text}");
}

#[test]
fn every_meaning_is_of_a_real_status_and_opencl_has_all() {
    let dictionary = crate::table::dictionary();
    let statuses = |prefix: &'static str| {
        let functions = dictionary.functions.iter().filter(move |function| function.name.starts_with(prefix));
        functions.flat_map(|function| &dictionary.sets[usize::from(function.status)].constants)
    };
    let all: std::collections::HashSet<_> = statuses("").map(|status| &status.1[..]).collect();
    for line in include_str!("meanings.txt").lines() {
        assert!(all.contains(line.split(' ').next().unwrap()), "{line}");
    }
    for (_, name) in statuses("clFinish").filter(|status| (-99..0).contains(&status.0)) {
        assert!(meaning(name).is_some(), "{name}");
    }
}
