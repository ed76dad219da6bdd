//! Calls that hand out function pointers.

use super::Hooked;
use crate::capture::memory::{self, Memory};
use crate::driver::{query, text_of};
use crate::route::symbols::Symbol;
use crate::route::{icd, linker, object, thunks};
use gputrace_api::family;

const CL_PLATFORM_VERSION: u32 = 0x0901;

fn untraced(call: &mut Hooked, name: &str) {
    call.thread
        .notice(format!("calls of {name} reach the driver but are not traced: gputrace has no description of it"));
}

/// One name has several ABIs, so the pointer, which is always that of an export, says which it is.
pub fn cuda(call: &mut Hooked) -> Option<()> {
    // The runtime's first query, and nobody else's.
    if call.text("symbol")?.is_empty() {
        let caller = object::Object::at(call.call.capture.arguments.caller().address as usize)?;
        call.thread.tracer.runtimes.push(caller.span);
    }
    let (pointer, name) = (call.arg_behind("pfn").filter(|&pointer| pointer != 0)?, call.text("symbol")?);
    let target = thunks::unwrap(pointer as usize, call.driver().0);
    let mut forms = Symbol::starting_with(family(&name).as_bytes());
    match forms
        .find(|symbol| object::definition_beside(target, symbol.name()) == Some(target))
        .or_else(|| linker::symbol_at(target))
    {
        // SAFETY: the driver has just written there.
        Some(symbol) => unsafe { memory::write(call.arg("pfn"), thunks::wrap(symbol, target)) },
        None => untraced(call, &name),
    }
    Some(())
}

pub fn opencl(call: &mut Hooked) -> Option<()> {
    let name = (call.result != 0).then(|| call.text("func_name"))??;
    match Symbol::find(name.as_bytes()) {
        Some(symbol) => {
            call.result = thunks::wrap(symbol, thunks::unwrap(call.result as usize, call.driver().0)) as u64
        }
        None => untraced(call, &name),
    }
    Some(())
}

/// Only a loader that gputrace cannot see makes this call in the open.
pub fn platforms(call: &mut Hooked) -> Option<()> {
    for platform in call.filled("platforms") {
        icd::trace_dispatch_table(platform, call.driver().0, &platform_version(platform)?);
    }
    Some(())
}

/// Through the platform's dispatch table, as a vendor need not export the function.
fn platform_version(platform: u64) -> Option<String> {
    type GetInfo = unsafe extern "C" fn(u64, u32, usize, *mut u8, *mut usize) -> i32;
    let get = Memory::CHECKED.word(Memory::CHECKED.word(platform)? + 8).filter(|&get| get != 0)?;
    // SAFETY: the second entry of every dispatch table is clGetPlatformInfo.
    let ask = |size, value, size_ret| unsafe {
        std::mem::transmute::<u64, GetInfo>(get)(platform, CL_PLATFORM_VERSION, size, value, size_ret)
    };
    query(ask).map(text_of)
}
