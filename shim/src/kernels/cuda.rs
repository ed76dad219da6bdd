//! Describes a CUDA kernel. That waits for its first launch: asking earlier could make the driver
//! load code that the program never runs.

use super::Signatures;
use crate::capture::memory::Memory;
use crate::driver::{CUDA_ERROR_INVALID_VALUE, Driver, function, ok, text_of};
use crate::guard::Uncancellable;
use crate::process::Process;
use gputrace_trace::kernel::{Description, KernelId, Param, params_from_symbol};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A launch has at most 32 KiB of arguments.
const MAX_PARAMS: usize = 32 << 10;

/// How the program got a kernel's handle.
#[derive(Clone)]
pub struct Origin {
    pub symbol: Arc<str>,
    /// A `CUkernel`, which the `cuFunc` queries refuse, rather than a `CUfunction`.
    pub is_kernel: bool,
    /// The module or library whose unloading ends it.
    pub owner: u64,
    pub signatures: Arc<[Arc<Signatures>]>,
}

/// Any unloading may be the end of such a kernel.
pub const UNKNOWN_OWNER: u64 = 0;

/// A description must not outlive its kernel: it says how many arguments may be read.
#[derive(Default)]
pub struct Origins {
    by_handle: HashMap<u64, Origin>,
    by_owner: HashMap<u64, HashSet<u64>>,
}

impl Process {
    pub fn kernel_origin(&self, handle: u64) -> Option<Origin> {
        self.kernels.origins.lock().by_handle.get(&handle).cloned()
    }

    pub fn set_kernel_origin(&self, handle: u64, origin: Option<Origin>) {
        let mut origins = self.kernels.origins.lock();
        let old = origins.by_handle.remove(&handle);
        // Programs ask again for kernels that they have.
        let is_same =
            |(old, new): (&Origin, &Origin)| old.symbol == new.symbol && Arc::ptr_eq(&old.signatures, &new.signatures);
        if !old.as_ref().zip(origin.as_ref()).is_some_and(is_same) {
            self.tracer.handles.slot(self.tracer.kinds.kernel, handle).inspect(|slot| slot.set_kernel(None));
            self.kernels.changes.fetch_add(1, Relaxed);
        }
        if let Some(origin) = origin {
            origins.by_owner.entry(origin.owner).or_default().insert(handle);
            origins.by_handle.insert(handle, origin);
        }
    }

    pub fn forget_kernels_of(&self, owner: u64) {
        let handles = self.kernels.origins.lock().by_owner.remove(&owner).unwrap_or_default();
        let slot = |kind, raw| self.tracer.handles.slot(self.tracer.kind(kind), raw);
        let module =
            ["module", "library"].into_iter().find_map(|kind| slot(kind, owner).filter(|slot| slot.life().is_gone()));
        for handle in
            handles.into_iter().filter(|&handle| self.kernel_origin(handle).is_some_and(|origin| origin.owner == owner))
        {
            self.set_kernel_origin(handle, None);
            if let Some((kernel, module)) = slot("kernel", handle).zip(module) {
                kernel.end_with_owner(module.object().released);
            }
        }
    }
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
        Some(Origin { symbol, is_kernel, owner: UNKNOWN_OWNER, signatures: Arc::default() })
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
    let ask = || ask_origin(driver, handle).inspect(|origin| process.set_kernel_origin(handle, Some(origin.clone())));
    let origin = process.kernel_origin(handle).or_else(|| is_valid.then(ask)?)?;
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
