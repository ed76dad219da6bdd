//! The errors that a process has had, so that each is explained once and the rest are counted.

use gputrace_api::{FunctionId, KindId};
use gputrace_trace::explain::{Explanation, Follower, Kind, Tally};
use gputrace_trace::stack::StackId;
use std::collections::HashMap;

/// Past this many, errors are neither explained nor counted. As many again are kept for fatal ones.
pub const MOST_CAUSES: usize = 1000;
const MOST_BUILDS: usize = 1000;

/// Index into [`Ledger::causes`].
pub type CauseId = usize;

/// What the repeats of an error share.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub function: Option<FunctionId>,
    /// See [`crate::process::Process::origin_of`].
    pub origin: u64,
    /// A failure's code, or a finding's kind.
    pub what: Result<i32, Kind>,
    /// Such as the kernel.
    pub subject: u64,
}

/// What an error leaves behind, from which later ones follow.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Wreck {
    /// Every call of CUDA's or of OpenCL's is bound to fail.
    Cuda,
    OpenCl,
    /// So is every wait of OpenCL's.
    Queues,
    Capture,
}

pub struct FailedBuild {
    pub explanation: Explanation,
    pub stack: Option<StackId>,
    /// `None` while no call has failed for it.
    pub cause: Option<CauseId>,
}

#[derive(Default)]
pub struct Ledger {
    pub causes: Vec<Tally>,
    known: HashMap<Key, CauseId>,
    pub wrecks: HashMap<Wreck, CauseId>,
    /// The errors that have left an object of each kind unmade, the latest last.
    pub unmade: HashMap<KindId, Vec<CauseId>>,
    has_overflowed: bool,
    /// By the object's name.
    pub builds: HashMap<String, FailedBuild>,
    /// Where setting an argument failed, by the kernel's number and the index.
    pub unset: HashMap<(u64, usize), Option<StackId>>,
    /// What [`Ledger::has_real_failure`] gave when `run` was last told.
    pub is_marked: bool,
}

impl Ledger {
    /// Gives its cause, and whether that is new. `None` if there are too many.
    pub fn count(&mut self, key: Key, is_fatal: bool, new: impl FnOnce() -> Tally) -> Option<(CauseId, bool)> {
        if let Some(&id) = self.known.get(&key) {
            (self.causes[id].count, self.causes[id].recovered) = (self.causes[id].count + 1, false);
            return Some((id, false));
        }
        let id = self.causes.len();
        if id >= MOST_CAUSES * if is_fatal { 2 } else { 1 } {
            self.has_overflowed = true;
            return None;
        }
        self.causes.push(new());
        self.known.insert(key, id);
        Some((id, true))
    }

    pub fn recovered(&self, key: &Key) -> Option<&Tally> {
        Some(&self.causes[*self.known.get(key)?]).filter(|cause| cause.recovered)
    }

    pub fn follow(&mut self, cause: CauseId, function: &str, result: &str) {
        let followers = &mut self.causes[cause].followers;
        match followers.iter_mut().find(|known| known.function == function && known.result == result) {
            Some(known) => known.count += 1,
            None => followers.push(Follower { function: function.into(), result: result.into(), count: 1 }),
        }
    }

    /// Unless a retry has mended it.
    pub fn wreck(&self, wreck: Wreck) -> Option<CauseId> {
        self.wrecks.get(&wreck).copied().filter(|&cause| !self.causes[cause].recovered)
    }

    pub fn note_unmade(&mut self, kind: KindId, cause: CauseId) {
        let causes = self.unmade.entry(kind).or_default();
        causes.retain(|&known| known != cause);
        causes.push(cause);
    }

    /// The error behind a missing object, unless it could be any of several.
    pub fn sole_unmaker(&self, kind: KindId) -> Option<CauseId> {
        let mut causes = self.unmade.get(&kind)?.iter().copied().filter(|&cause| !self.causes[cause].recovered);
        causes.next().filter(|_| causes.next().is_none())
    }

    pub fn add_build(&mut self, object: &str, build: FailedBuild) {
        if self.builds.len() >= MOST_BUILDS {
            self.builds.clear();
        }
        self.builds.insert(object.into(), build);
    }

    /// A call that is only slow has not failed, and an injected failure is real only in what the
    /// program then does wrong.
    pub fn has_real_failure(&self) -> bool {
        let is_real = |cause: &Tally| !cause.recovered && !matches!(cause.kind, Kind::Hang | Kind::Injected);
        self.has_overflowed || self.causes.iter().any(|cause| is_real(cause) || !cause.followers.is_empty())
    }

    /// The errors of which there is more to say than their explanations have.
    pub fn tallies(&self) -> Vec<Tally> {
        let has_more = |cause: &&Tally| {
            (cause.count > 1 && cause.kind != Kind::Leak) || cause.recovered || !cause.followers.is_empty()
        };
        self.causes.iter().filter(has_more).cloned().collect()
    }
}
