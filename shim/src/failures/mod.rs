//! Decides what becomes of each failure and finding: the first of its kind is explained by
//! [`crate::causes`], and repeats and consequences are counted.

pub mod driver_log;
mod findings;
mod ledger;
mod plan;
mod retries;
mod stop;

pub use ledger::Wreck;
pub use plan::Faults;

use crate::capture::Capture;
use crate::causes;
use crate::guard::Uncancellable;
use crate::hooks::Hooked;
use crate::objects::addresses;
use crate::process::Process;
use crate::shared::Shared;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_trace::event::{Build, Event};
use gputrace_trace::explain::{self, Explanation, Failure, Invocation, Kind, Tally};
use gputrace_trace::record::Outcome;
use gputrace_trace::stack::{Stack, StackId};
use ledger::{CauseId, FailedBuild, Key, Ledger, MOST_CAUSES};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::fs;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicBool;

/// What CUDA says once a capture is broken.
const CAPTURE_INVALIDATED: i32 = 901;
const MOST_UNSET: usize = 4096;

/// One process's part.
#[derive(Default)]
pub struct Failures {
    ledger: Shared<Ledger>,
    /// What an OpenCL driver has said from threads of its own.
    said: Shared<Vec<String>>,
    /// The last user event that was set to an error, and where.
    pub cancelled: Shared<Option<(String, Option<StackId>)>>,
    has_stopped: AtomicBool,
    origins: Shared<FxHashMap<Option<StackId>, u64>>,
}

/// One thread's part.
#[derive(Default)]
pub struct Recent {
    said: driver_log::Said,
    /// The object whose build has just failed.
    build: Option<String>,
    /// A finding about the call in progress, at this stack.
    warned: Option<(CauseId, Option<StackId>)>,
    retries: Vec<retries::Retry>,
}

/// A failure that is to be explained.
pub struct Fresh {
    cause: CauseId,
    stack: Option<StackId>,
    driver: Vec<String>,
}

impl Process {
    /// Runs `change`, and lets `run` know whether the process now has a real failure.
    fn with_ledger<T>(&self, change: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.failures.ledger.lock();
        let result = change(&mut ledger);
        if let Some(folder) = &self.tracer.failures_folder
            && ledger.has_real_failure() != ledger.is_marked
        {
            let _uncancellable = Uncancellable::begin();
            ledger.is_marked ^= true;
            // A pid may come again, in another container or after an `exec`.
            let file = folder.join(format!("{}-{}", self.info.pid, self.born_ns));
            let _ = if ledger.is_marked { fs::File::create_new(file).map(drop) } else { fs::remove_file(file) };
        }
        result
    }

    /// Stacks share it if they have the same lines of the user's: a library may try again from elsewhere.
    fn origin_of(&self, stack: Option<StackId>) -> u64 {
        self.failures.origins.get(&stack).unwrap_or_else(|| {
            let origin = FxBuildHasher
                .hash_one(Vec::from_iter(Stack::new(self, stack).origin().iter().map(|frame| frame.position())));
            *self.failures.origins.lock().entry(stack).or_insert(origin)
        })
    }

    pub fn mend(&self, wreck: Wreck) {
        self.failures.ledger.lock().wrecks.remove(&wreck);
    }

    /// The explanation and the stack of the object's last build, if that failed.
    pub fn failed_build(&self, object: &str) -> Option<(Explanation, Option<StackId>)> {
        self.failures.ledger.lock().builds.get(object).map(|build| (build.explanation.clone(), build.stack))
    }

    /// Where setting an argument of the kernel with this number failed.
    pub fn failed_setting(&self, kernel: u64, index: usize) -> Option<StackId> {
        *self.failures.ledger.lock().unset.get(&(kernel, index))?
    }

    /// Where the last call failed that would have made an object of this kind.
    pub fn failed_making(&self, kind: gputrace_api::KindId) -> Option<StackId> {
        let ledger = self.failures.ledger.lock();
        ledger.causes[*ledger.unmade.get(&kind)?.last()?].stack
    }
}

impl Capture {
    /// The name of the program or module that the call takes code from.
    pub fn code_object(&self) -> Option<String> {
        let names = [("program prog", "program"), ("library", "library"), ("hmod", "module")];
        let (raw, kind) =
            names.into_iter().find_map(|(param, kind)| Some((self.arguments.get(self.param_named(param)?), kind)))?;
        Some(crate::tracer::get().name_of(kind, raw))
    }

    /// The earlier error that this failure follows from. `warned` is a finding about this very call.
    fn root(&self, ledger: &Ledger, warned: Option<CauseId>) -> Option<CauseId> {
        let (tracer, plan) = (crate::tracer::get(), self.plan);
        let whole = match plan.function.library {
            Library::Cuda if self.code == CAPTURE_INVALIDATED => {
                ledger.wreck(Wreck::Cuda).or(ledger.wreck(Wreck::Capture))
            }
            Library::Cuda => ledger.wreck(Wreck::Cuda),
            Library::OpenCl if causes::OPENCL_FAULTS.contains(&self.code) => {
                ledger.wreck(Wreck::OpenCl).or(ledger.wreck(Wreck::Queues))
            }
            Library::OpenCl => ledger.wreck(Wreck::OpenCl),
            _ => None,
        };
        let unmade = || {
            let is_stray = |&&(offset, kind): &&(u32, _)| match self.arguments.word(offset) {
                0 => kind != tracer.kinds.stream,
                raw => tracer.handles.slot(kind, raw).is_none(),
            };
            let handle = plan.watch.handles.iter().chain(&plan.watch.released).filter(is_stray).map(|handle| handle.1);
            let mut pointers = plan.watch.addresses.iter().filter(|param| param.name.ends_with("Device"));
            let pointer =
                pointers.any(|param| addresses::find(self.arguments.get(param)).is_none()).then_some(tracer.kinds.buf);
            handle.chain(pointer).find_map(|kind| ledger.sole_unmaker(kind))
        };
        let build = || ledger.builds.get(&self.code_object().filter(|_| !plan.faults.builds)?)?.cause;
        whole.or(warned).or_else(unmade).or_else(build)
    }
}

impl Thread {
    /// Counts a failure, and gives what is needed to explain it if it is the first of its kind.
    pub fn judge(&mut self, capture: &Capture, outcome: Outcome) -> Option<Fresh> {
        let (process, plan) = (self.process, capture.plan);
        let (stack, driver) = (self.stack(capture, Depth::Whole), self.take_driver_log(capture));
        capture.launched_kernel(process);
        let (kernel, result) = (capture.kernel(), plan.status_name(outcome.code));
        let index = plan.setter.as_ref().map(|setter| capture.arguments.word(setter.index) as u32);
        let subject = u64::from(index.unwrap_or(0)) << 32
            | kernel.and_then(|(slot, _)| slot.kernel()).map_or(0, |id| u64::from(id) + 1);
        let key = Key { function: Some(plan.id), origin: process.origin_of(stack), what: Ok(outcome.code), subject };
        process.pending.captures.note_failure(capture, self.tid, stack);

        let warned = self.recent.warned.take().filter(|warned| warned.1 == stack).map(|warned| warned.0);
        let is_fatal = plan.function.library == Library::Cuda && causes::CUDA_FAULTS.contains(&outcome.code);
        let mut relapse = None;
        let counted = process.with_ledger(|ledger| {
            if let Some((kernel, index)) = kernel.zip(index).filter(|_| ledger.unset.len() < MOST_UNSET) {
                ledger.unset.insert((kernel.0.object().name.number, index as usize), stack);
            }
            let (cause, is_new) = match capture.root(ledger, warned).filter(|_| !outcome.injected) {
                Some(root) => {
                    ledger.follow(root, &plan.function.name, &result);
                    (root, None)
                }
                None => {
                    let kind = if outcome.injected { Kind::Injected } else { Kind::Other };
                    let new = || tally(kind, Some(&plan.function.name), Some(result.clone().into()), stack);
                    relapse = ledger.recovered(&key).map(|cause| cause.stack);
                    ledger.count(key, is_fatal, new).map(|(cause, is_new)| (cause, Some(is_new)))?
                }
            };
            plan.faults.makes.inspect(|&kind| ledger.note_unmade(kind, cause));
            Some((cause, is_new))
        });
        if let Some(stack) = relapse {
            self.event(&Event::Retry { stack, recovered: false }, &[]);
        }
        match counted {
            Some((cause, Some(true))) => return Some(Fresh { cause, stack, driver }),
            Some((cause, Some(false))) => self.note_aftermath(capture, cause),
            Some(_) => {}
            None => {
                self.notice(format!("there have been {MOST_CAUSES} different errors; further ones are not reported"))
            }
        }
        None
    }

    /// Notes what later calls will meet, or may mend.
    fn note_aftermath(&mut self, capture: &Capture, cause: CauseId) {
        let build = self.recent.build.take().or_else(|| capture.code_object());
        let mut ledger = self.process.failures.ledger.lock();
        let kind = ledger.causes[cause].kind;
        ledger.wrecks.extend(wreck_of(kind, capture.plan.function.library).map(|wreck| (wreck, cause)));
        if let Some(build) =
            build.clone().filter(|_| kind == Kind::Build).and_then(|object| ledger.builds.get_mut(&object))
        {
            build.cause = Some(cause);
        }
        self.await_retry(capture, cause, kind, build);
    }

    /// `values` are those of the call's record.
    pub fn explain_failure(&mut self, capture: &Capture, outcome: Outcome, fresh: Fresh, values: Vec<u8>) {
        let (Fresh { cause, stack, driver }, _uncancellable) = (fresh, Uncancellable::begin());
        let explanation = match self.recent.build.as_ref().and_then(|object| self.process.failed_build(object)) {
            _ if outcome.injected => {
                let explanation =
                    Explanation::new(Kind::Injected, "--fail has made this call fail; the driver did not see it");
                if let Some(object) = capture.code_object().filter(|_| capture.plan.faults.builds) {
                    let build = FailedBuild { explanation: explanation.clone(), stack, cause: Some(cause) };
                    self.process.failures.ledger.lock().add_build(&object, build);
                }
                explanation
            }
            build => causes::explain(self, capture, build.map(|build| build.0)),
        };
        self.process.with_ledger(|ledger| ledger.causes[cause].kind = explanation.kind);
        self.note_aftermath(capture, cause);
        let call = Invocation { function: capture.plan.id, values };
        self.event(&Event::Error(Failure { call, code: outcome.code, stack, explanation, driver }), &[]);
        if !outcome.injected {
            stop::on_error(self);
        }
    }

    pub fn note_build(&mut self, build: &Build) {
        let mut ledger = self.process.failures.ledger.lock();
        self.recent.build = (!build.succeeded).then(|| build.object.clone());
        if build.succeeded {
            ledger.builds.remove(&build.object);
        } else {
            let explanation = explain::builds::failed(build);
            ledger.add_build(&build.object, FailedBuild { explanation, stack: build.stack, cause: None });
        }
    }

    /// A build that has failed inside a call that succeeded explains no later call of the thread's.
    pub fn forget_build(&mut self) {
        (self.recent.build, self.refused_image) = (None, None);
    }

    pub fn report_tallies(&mut self) {
        let errors = self.process.failures.ledger.lock().tallies();
        if !errors.is_empty() {
            self.event(&Event::Tally { errors }, &[]);
        }
    }
}

/// After `clSetUserEventStatus`.
pub fn user_event_set(call: &mut Hooked) -> Option<()> {
    let process = call.thread.process;
    if (call.arg("execution_status") as i32) < 0 {
        let stack = call.thread.stack(&call.call.capture, Depth::Whole);
        *process.failures.cancelled.lock() = Some((process.tracer.name_of("event", call.arg("event")), stack));
    }
    crate::pending::gates::user_event_set(call)
}

fn tally(kind: Kind, function: Option<&String>, result: Option<String>, stack: Option<StackId>) -> Tally {
    Tally { kind, function: function.cloned(), result, stack, count: 1, recovered: false, followers: Vec::new() }
}

fn wreck_of(kind: Kind, library: Library) -> Option<Wreck> {
    match (kind, library) {
        (Kind::KernelFault | Kind::WrongDriver | Kind::Fork, Library::Cuda) => Some(Wreck::Cuda),
        (Kind::KernelFault, Library::OpenCl) => Some(Wreck::Queues),
        (Kind::NoPlatform, _) => Some(Wreck::OpenCl),
        (Kind::Capture, _) => Some(Wreck::Capture),
        _ => None,
    }
}
