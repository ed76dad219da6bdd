//! Describes each new kernel, and each command buffer by the kernels in it.

use crate::capture::memory::unsigned;
use crate::driver::{CL_KERNEL_ARG_ADDRESS_QUALIFIER, Driver, text_of};
use crate::hooks::Hooked;
use crate::kernels::Values;
use gputrace_trace::kernel::{Description, KernelId, Param};

const CL_KERNEL_FUNCTION_NAME: u32 = 0x1190;
const CL_KERNEL_NUM_ARGS: u32 = 0x1191;
const CL_KERNEL_ARG_TYPE_NAME: u32 = 0x1198;
const CL_KERNEL_ARG_NAME: u32 = 0x119a;
const CL_KERNEL_ARG_ADDRESS_LOCAL: u32 = 0x119c;

fn describe(driver: Driver, kernel: u64, symbol: String) -> Option<Description> {
    let count =
        unsigned(&driver.info("clGetKernelInfo", kernel, CL_KERNEL_NUM_ARGS).filter(|count| count.len() == 4)?, 4);
    let get = driver.info_for("clGetKernelArgInfo");
    let param = |index| {
        let get = |key| get.as_ref()?(kernel, index, key);
        let is_local = get(CL_KERNEL_ARG_ADDRESS_QUALIFIER)? == CL_KERNEL_ARG_ADDRESS_LOCAL.to_le_bytes();
        let ty =
            get(CL_KERNEL_ARG_TYPE_NAME).map(|ty| format!("{}{}", if is_local { "local " } else { "" }, text_of(ty)));
        Some(Param { name: get(CL_KERNEL_ARG_NAME).map(text_of), ty, ..Param::default() })
    };
    Some(Description {
        symbol,
        params: Some((0..count).map(|index| param(index).unwrap_or_default()).collect()),
        holds: Vec::new(),
    })
}

fn attach(call: &Hooked, kernel: u64, id: KernelId) -> Option<&'static Values> {
    let (slot, params) =
        (call.slot("kernel", kernel)?, &call.thread.tracer.descriptions[id as usize].description.params);
    let values = Values::fresh(params.as_ref()?.len(), slot.values());
    slot.set_values(values);
    slot.set_kernel(Some(id));
    Some(values)
}

/// Some programs make a kernel for each launch, so a program's are described once.
fn add(call: &Hooked, kernel: u64, symbol: String) -> Option<()> {
    let program = call.program(call.arg("program")).unwrap_or_default();
    let known = program.built.lock().kernels.get(&symbol).copied();
    let id = known.or_else(|| Some(call.thread.process.kernel_id(describe(call.driver(), kernel, symbol.clone())?)))?;
    program.built.lock().kernels.insert(symbol, id);
    attach(call, kernel, id).map(drop)
}

pub fn one(call: &mut Hooked) -> Option<()> {
    add(call, call.result, call.text("kernel_name")?)
}

pub fn all(call: &mut Hooked) -> Option<()> {
    let name = |kernel| call.driver().info("clGetKernelInfo", kernel, CL_KERNEL_FUNCTION_NAME).map(text_of);
    call.filled("kernels").into_iter().try_for_each(|kernel| add(call, kernel, name(kernel)?))
}

pub fn clone(call: &mut Hooked) -> Option<()> {
    let original = call.slot("kernel", call.arg("source_kernel"))?;
    attach(call, call.result, original.kernel()?)?.copy_from(original.values()?);
    Some(())
}

pub fn command_buffer(call: &mut Hooked) -> Option<()> {
    let (buffers, buffer) = (&call.state().command_buffers, call.arg("command_buffer"));
    match call.family() {
        "clCreateCommandBufferKHR" => drop(buffers.lock().insert(call.result, Vec::new())),
        "clCommandNDRangeKernelKHR" => {
            buffers.lock().get_mut(&buffer)?.push(call.slot("kernel", call.arg("kernel"))?.kernel()?)
        }
        _ => {
            let kernels = buffers.lock().remove(&buffer)?;
            call.slot("cmdbuf", buffer)?.set_kernel(Some(call.thread.process.graph_id(kernels)));
        }
    }
    Some(())
}
