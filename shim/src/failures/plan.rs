//! What the options and the table say about one function's failures.

use crate::capture::Capture;
use crate::driver::CUDA_ERROR_NOT_INITIALIZED;
use crate::thread::{self, Thread};
use crate::{causes, hooks, process};
use gputrace_api::{Flow, Function, FunctionNames, KindId, Library, Shape, Status, Verb, family};
use gputrace_trace::options::Settings;
use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// With that, and for a context that is missing or destroyed, the runtime sets one up and calls again.
const RUNTIME_RETRIES: [i32; 3] = [CUDA_ERROR_NOT_INITIALIZED, 201, 709];
const NOT_PERMITTED_OR_SUPPORTED: [i32; 2] = [800, 801];
const CU_MEM_HANDLE_TYPE_FABRIC: u64 = 8;

struct Injection {
    code: i32,
    nth: RangeInclusive<u64>,
    /// Its place among `--fail`'s.
    pattern: usize,
}

#[derive(Default)]
pub struct Faults {
    /// `None` for any code.
    ignored: Vec<Option<i32>>,
    injections: Vec<Injection>,
    /// The kind of handle that a failure leaves unmade.
    pub makes: Option<KindId>,
    pub builds: bool,
}

impl Faults {
    pub fn new(function: &Function, names: &FunctionNames, settings: &Settings) -> Faults {
        let injections = settings.fail.iter().enumerate().filter_map(|(at, pattern)| {
            let code = pattern.code_for(names)?.filter(|_| function.status != Status::Infallible)?;
            Some(Injection { code, nth: pattern.nth.clone(), pattern: at })
        });
        let made = function.role.as_ref().filter(|role| matches!(role.verb, Verb::Makes(_))).map(|role| role.kind);
        let mut outputs =
            function.params.iter().filter_map(|param| param.shape.pointer()).filter(|to| to.flow != Flow::In);
        let given = outputs.find_map(|to| match to.to {
            Shape::Handle { kind, .. } | Shape::Kernel { kind, .. } => Some(kind),
            _ => None,
        });
        let steps = ["clBuildProgram", "clCompileProgram", "clLinkProgram", "nvrtcCompileProgram"];
        Faults {
            ignored: settings.ignore.calls.iter().filter_map(|pattern| pattern.code_for(names)).collect(),
            injections: injections.collect(),
            makes: made.or(given),
            builds: steps.contains(&family(&function.name)),
        }
    }

    /// With `None`, whether it ignores every code, and so findings too.
    pub fn ignores(&self, code: Option<i32>) -> bool {
        self.ignored.iter().any(|ignored| ignored.is_none() || *ignored == code)
    }

    pub fn may_inject(&self) -> bool {
        !self.injections.is_empty()
    }

    /// Counts a call, and gives the code that it is to fail with.
    pub fn inject(&self, matched: &[AtomicU64]) -> Option<i32> {
        let due =
            self.injections.iter().filter(|one| one.nth.contains(&(matched[one.pattern].fetch_add(1, Relaxed) + 1)));
        due.fold(None, |first, one| first.or(Some(one.code)))
    }
}

impl Thread {
    /// At exit, so that an error that never came does not pass for one that was handled.
    pub fn report_uninjected(&mut self) {
        for (pattern, matched) in self.settings().fail.iter().zip(&self.process.matched) {
            let count = matched.load(Relaxed);
            if count < *pattern.nth.start() {
                self.notice(format!("--fail {} has made no call fail in this process; {count} matched", pattern.text));
            }
        }
    }
}

impl Capture {
    /// Whether healthy programs provoke this failure. `has_thunk` says that the caller looked the function up.
    #[cold]
    pub fn is_routine(&self, has_thunk: bool) -> bool {
        let (function, code, local) = (self.plan.function, self.code, thread::local());
        let is_cuda = function.library == Library::Cuda;
        // The compilers try the driver, and do without it.
        let outer = local.enclosing.route.get().map(|route| route.plan.function.library);
        if is_cuda && causes::CUDA_FAULTS.contains(&code) {
            return false;
        } else if self.plan.faults.ignores(Some(code)) || matches!(outer, Some(Library::Nvrtc | Library::JitLink)) {
            return true;
        }
        let judge = || {
            let (process, caller) = (process::get(), self.arguments.caller().address as usize);
            // In a forked child the runtime gives up at its first question, so that is the only sign.
            if is_cuda && code == CUDA_ERROR_NOT_INITIALIZED && process.forked_after(Library::Cuda).is_some() {
                return matches!(family(&function.name), "cuDeviceGetCount" | "cuDevicePrimaryCtxGetState");
            }
            let is_runtime = || has_thunk && process.tracer.runtimes.iter().any(|(_, span)| span.contains(&caller));
            // PyTorch asks for memory that other hosts can map, and takes the usual kind if it may not.
            let wants_fabric = || {
                self.field("prop", &["requestedHandleTypes"])
                    .is_some_and(|types| types.0 & CU_MEM_HANDLE_TYPE_FABRIC != 0)
            };
            (function.routine.contains(&code) && hooks::is_unsupported_query(self))
                || (is_cuda && RUNTIME_RETRIES.contains(&code) && is_runtime())
                || (function.name == "cuMemCreate" && NOT_PERMITTED_OR_SUPPORTED.contains(&code) && wants_fabric())
        };
        local.guard.enter(judge).unwrap_or(true)
    }
}
