//! What the drivers say themselves: CUDA's log, and the callback of an OpenCL context.

use super::Wreck;
use crate::arch;
use crate::capture::Capture;
use crate::capture::memory::Memory;
use crate::driver::{Driver, function, text_of};
use crate::guard::Uncancellable;
use crate::hooks::{Hooked, Sequel};
use crate::room::with_room;
use crate::stacks::Depth;
use crate::thread::{self, Thread};
use gputrace_api::{FunctionId, Library};
use gputrace_trace::explain::{Explanation, Finding, Kind};

const MOST_MESSAGES: usize = 6;
const MAX_TEXT: usize = 1024;
const CU_LOG_LEVEL_ERROR: u32 = 0;

/// During the thread's latest call that had any.
#[derive(Default)]
pub struct Said {
    function: Option<FunctionId>,
    messages: Vec<String>,
    is_over: bool,
}

type CudaCallback = unsafe extern "C-unwind" fn(u64, u32, u64, usize);
type OpenClCallback = unsafe extern "C-unwind" fn(u64, u64, usize, u64);

/// A program's callback, with its data. A driver may call it at any time, so it is never freed.
struct Chained(usize, u64);

fn chain(call: &mut Hooked, callback: &str, data: &str, own: usize) {
    let chained = (call.arg(callback) != 0).then(|| Box::new(Chained(call.arg(callback) as usize, call.arg(data))));
    call.rewrite(callback, own as u64);
    call.rewrite(data, chained.map_or(0, |chained| Box::into_raw(chained) as u64));
}

impl Thread {
    /// Gives the message back if the thread is in no traced call.
    fn hear(&mut self, text: u64) -> Option<String> {
        let text = text_of(Memory::CHECKED.string(text, MAX_TEXT)?).trim().to_owned();
        let (said, function) =
            (&mut self.recent.said, thread::local().enclosing.route.get().map(|route| route.plan.id));
        if said.is_over || said.function != function {
            *said = Said { function, ..Said::default() };
        }
        // CUDA ends a failure with its code, which the log has anyway.
        said.is_over = text.starts_with("Returning ");
        if said.is_over || text.is_empty() {
            return None;
        } else if function.is_some() && said.messages.len() < MOST_MESSAGES && !said.messages.contains(&text) {
            said.messages.push(text.clone());
        }
        function.is_none().then_some(text)
    }

    pub(super) fn take_driver_log(&mut self, capture: &Capture) -> Vec<String> {
        let said = std::mem::take(&mut self.recent.said);
        let mut messages = if said.function == Some(capture.plan.id) { said.messages } else { Vec::new() };
        if capture.plan.function.library == Library::OpenCl {
            messages.append(&mut self.process.failures.said.lock());
        }
        messages
    }
}

/// An error outside any call is one that the runtime has raised by itself. What gputrace's own queries
/// provoke comes under the guard, and is dropped.
extern "C" fn on_cuda_log(_: u64, level: u32, text: u64, _: usize) {
    let (caller, _uncancellable) = (arch::here(), Uncancellable::begin());
    thread::local().with_thread(|thread| {
        with_room(|| {
            let text = thread.hear(text).filter(|_| level == CU_LOG_LEVEL_ERROR && !thread.settings().ignore.driver)?;
            thread.process.failures.ledger.lock().wreck(Wreck::Cuda).is_none().then_some(())?;
            let (stack, explanation) =
                (thread.stack_of(caller, Depth::Whole), Explanation::new(Kind::Driver, format!("CUDA says: {text}")));
            thread.find(Finding { call: None, stack, explanation }, 0);
            Some(())
        })
    });
}

/// It takes CUDA 12.9.
pub fn listen_to_cuda(driver: Driver) -> Option<i32> {
    let register = function!(driver, "cuLogsRegisterCallback", (
        callback: extern "C" fn(u64, u32, u64, usize), data: u64, handle: &mut u64
    ))?;
    Some(register(on_cuda_log, 0, &mut 0))
}

/// Keeps the failures of gputrace's own queries from the program's callback.
pub fn register_cuda_callback(call: &mut Hooked) -> Option<Sequel> {
    unsafe extern "C-unwind" fn filter(chained: &Chained, level: u32, text: u64, len: usize) {
        if !thread::local().guard.is_held() {
            // SAFETY: it is the program's callback, with the driver's arguments.
            unsafe { std::mem::transmute::<usize, CudaCallback>(chained.0)(chained.1, level, text, len) }
        }
    }
    (call.arg("callbackFunc") != 0).then(|| chain(call, "callbackFunc", "userData", filter as *const () as usize));
    None
}

pub fn create_opencl_context(call: &mut Hooked) -> Option<Sequel> {
    unsafe extern "C-unwind" fn notify(text: u64, details: u64, size: usize, chained: Option<&Chained>) {
        let local = thread::local();
        if local.guard.is_held() {
            return;
        }
        local.with_thread(|thread| {
            let (text, mut said) = (thread.hear(text)?, thread.process.failures.said.lock());
            said.retain(|earlier| *earlier != text);
            said.truncate(MOST_MESSAGES - 1);
            said.insert(0, text);
            Some(())
        });
        if let Some(chained) = chained {
            // SAFETY: as above.
            unsafe { std::mem::transmute::<usize, OpenClCallback>(chained.0)(text, details, size, chained.1) }
        }
    }
    // Data without a callback is an error, which must stay one.
    if call.arg("pfn_notify") != 0 || call.arg("user_data") == 0 {
        chain(call, "pfn_notify", "user_data", notify as *const () as usize);
    }
    call.note_start(Library::OpenCl);
    None
}
