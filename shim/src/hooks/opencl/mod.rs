//! OpenCL's programs and kernels.

pub mod builds;
pub mod disguise;
pub mod kernels;
pub mod profiling;
pub mod programs;
mod recipe;
mod results;

use super::Hooked;
use crate::capture::Capture;
use crate::driver::{CL_INVALID_VALUE, CL_PROGRAM_SOURCE, Driver, function, ok, words_of};
use crate::shared::Shared;
use gputrace_trace::kernel::KernelId;
use std::collections::HashMap;
use std::sync::Arc;

const CL_PROGRAM_CONTEXT: u32 = 0x1161;
const CL_PROGRAM_DEVICES: u32 = 0x1163;
const CL_PROGRAM_BINARY_SIZES: u32 = 0x1165;
const CL_PROGRAM_BINARIES: u32 = 0x1166;

#[derive(Default)]
pub struct Program {
    /// As the program gave it.
    source: Option<recipe::Text>,
    /// The edit that the driver got instead.
    replacement: Option<&'static [u8]>,
    /// Its folder in a dump.
    folder: Option<String>,
    built: Shared<Built>,
}

/// Of the last build.
#[derive(Default)]
struct Built {
    /// `None` for a program that came from binaries or IL.
    recipe: Option<Arc<recipe::Recipe>>,
    has_added_options: bool,
    /// The program did not ask for the argument names that it was built with.
    has_added_names: bool,
    /// Its code is not what the program asked for.
    is_altered: bool,
    /// The binaries that it would have had, once they are known.
    original_binaries: Option<Vec<Vec<u8>>>,
    kernels: HashMap<String, KernelId>,
}

impl Program {
    /// The source that the driver has.
    fn text(&self) -> Option<&[u8]> {
        self.replacement.or(self.source.as_deref().map(Vec::as_slice))
    }
}

impl Hooked<'_> {
    fn program(&self, handle: u64) -> Option<Arc<Program>> {
        self.state().programs.get(&handle)
    }
}

fn devices_of(driver: Driver, program: u64) -> Vec<u64> {
    words_of(driver.info("clGetProgramInfo", program, CL_PROGRAM_DEVICES).unwrap_or_default())
}

/// One for each of the program's devices.
fn binaries_of(driver: Driver, program: u64) -> Option<Vec<Vec<u8>>> {
    let sizes = words_of(driver.info("clGetProgramInfo", program, CL_PROGRAM_BINARY_SIZES)?);
    let mut binaries: Vec<_> = sizes.into_iter().map(|size| vec![0; size as usize]).collect();
    let mut pointers: Vec<_> = binaries.iter_mut().map(|binary| binary.as_mut_ptr()).collect();
    let get = function!(driver, "clGetProgramInfo", (
        program: u64, key: u32, size: usize, value: *mut *mut u8, size_ret: usize
    ))?;
    ok(get(program, CL_PROGRAM_BINARIES, 8 * pointers.len(), pointers.as_mut_ptr(), 0)).map(|()| binaries)
}

pub fn binary_for(driver: Driver, program: u64, device: u64) -> Option<Vec<u8>> {
    let at = devices_of(driver, program).iter().position(|&known| known == device)?;
    binaries_of(driver, program)?.into_iter().nth(at).filter(|binary| !binary.is_empty())
}

/// `CL_INVALID_VALUE` from a query of a platform or device is routine if the driver does not know the
/// query, and a bug if the buffer is too small. Asking for the size alone tells which.
pub fn is_unsupported_query(call: &Capture) -> bool {
    let (function, arguments, code) = (call.plan.function, &call.arguments, call.code);
    let ([object, key, _, value, _], CL_INVALID_VALUE) = (&function.params[..], code) else { return true };
    let get = function!(Driver(call.target), &function.name, (
        object: u64, key: u32, size: usize, value: usize, size_ret: &mut usize
    ));
    arguments.get(value) == 0
        || get.is_none_or(|get| get(arguments.get(object), arguments.get(key) as u32, 0, 0, &mut 0) != 0)
}
