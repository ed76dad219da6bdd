//! Describes a CUDA kernel. That waits for its first launch: asking earlier could make the driver
//! load code that the program never runs.

use super::Signatures;
use crate::capture::memory::Memory;
use crate::driver::{Driver, function, ok, text_of};
use crate::guard::Uncancellable;
use crate::process::Process;
use gputrace_trace::kernel::{Description, KernelId, Param, params_from_symbol};
use std::sync::Arc;

const CUDA_ERROR_INVALID_VALUE: i32 = 1;
/// A launch has at most 32 KiB of arguments.
const MAX_PARAMS: usize = 32 << 10;

/// How the program got a kernel's handle.
#[derive(Clone)]
pub struct Origin {
    pub symbol: Arc<str>,
    /// A `CUkernel`, which the `cuFunc` queries refuse, rather than a `CUfunction`.
    pub is_kernel: bool,
    pub signatures: Arc<[Arc<Signatures>]>,
}

fn prefix(is_kernel: bool) -> &'static str {
    if is_kernel { "cuKernel" } else { "cuFunc" }
}

/// For a handle that came by enumeration or a private route. It takes CUDA 12.3.
fn ask_origin(driver: Driver, handle: u64) -> Option<Origin> {
    [false, true].into_iter().find_map(|is_kernel| {
        let mut name = 0;
        ok(function!(driver, &format!("{}GetName", prefix(is_kernel)), (name: &mut u64, handle: u64))?(
            &mut name, handle,
        ))?;
        let symbol = text_of(Memory::CHECKED.string(name, usize::MAX)?).into();
        Some(Origin { symbol, is_kernel, signatures: Arc::new([]) })
    })
}

/// It takes CUDA 12.4.
fn ask_params(driver: Driver, handle: u64, is_kernel: bool) -> Option<Vec<Param>> {
    let name = format!("{}GetParamInfo", prefix(is_kernel));
    let get = function!(driver, &name, (handle: u64, index: usize, offset: &mut usize, size: &mut usize))?;
    let mut params = Vec::new();
    while params.len() < MAX_PARAMS {
        let (mut offset, mut size) = (0, 0);
        match get(handle, params.len(), &mut offset, &mut size) {
            0 => params.push(Param { offset: offset as u32, size: size as u32, ..Param::default() }),
            CUDA_ERROR_INVALID_VALUE => return Some(params),
            _ => break,
        }
    }
    None
}

/// `is_valid` says that the driver has just accepted the handle. Any other is not passed to it, and
/// its description may lack what a later launch will add.
#[cold]
pub fn describe(process: &Process, driver: Driver, handle: u64, is_valid: bool) -> Option<KernelId> {
    let _uncancellable = Uncancellable::begin();
    let origin = process.kernels.origins.get(&handle).or_else(|| is_valid.then(|| ask_origin(driver, handle))?)?;
    let symbol = &*origin.symbol;
    let sized = is_valid.then(|| ask_params(driver, handle, origin.is_kernel)).flatten();
    let may_unpack = sized.is_none() || !symbol.starts_with("_Z");
    let typed = origin.signatures.iter().find_map(|signatures| signatures.params(symbol, may_unpack)).cloned();
    let params = match (sized, typed) {
        (Some(sized), Some(typed)) if sized.iter().map(|param| param.size).eq(typed.iter().map(|param| param.size)) => {
            Some(typed.into_iter().zip(sized).map(|(typed, sized)| Param { offset: sized.offset, ..typed }).collect())
        }
        (sized, typed) => sized.or(typed).or_else(|| params_from_symbol(symbol)),
    };
    Some(process.kernel_id(Description { symbol: symbol.into(), params, holds: Vec::new() }))
}
