//! Failures that come from what is installed: the wrong driver, none, or no code for the GPU.

use super::Scene;
use crate::capture::memory::{Memory, unsigned};
use crate::driver::{function, ok, text_of};
use crate::failures::driver_log;
use crate::hooks::{Hooked, Sequel};
use crate::route::object::Object;
use gputrace_api::Library;
use gputrace_trace::explain::{Explanation, builds, drivers};
use gputrace_trace::machine;
use gputrace_trace::stack::file_name;
use std::ffi::CString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

const CUDA_ERROR_NO_BINARY_FOR_GPU: i32 = 209;
const CUDA_ERROR_UNSUPPORTED_PTX_VERSION: i32 = 222;
const CL_PLATFORM_NOT_FOUND_KHR: i32 = -1001;

fn path_at(address: usize) -> Option<PathBuf> {
    Object::at(address).map(|object| PathBuf::from(&*object.path.to_string_lossy()))
}

/// The program's loader has just tried the same. One that does not load runs none of its code.
fn load(library: &str) -> Result<(), String> {
    let name = CString::new(library).map_err(|error| error.to_string())?;
    // SAFETY: the name is terminated, and so is what `dlerror` gives after a failure.
    unsafe {
        if libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_LOCAL).is_null() {
            return Err(text_of(Memory::trusted_if(true).string(libc::dlerror() as u64, 4096).unwrap_or_default()));
        }
    }
    Ok(())
}

impl Scene<'_> {
    pub(super) fn wrong_driver(&self) -> Option<Explanation> {
        const STARTING: [i32; 4] = [34, 100, 803, 804];
        drivers::cuda(
            self.code,
            &machine::Cuda::around(&path_at(self.driver.0).filter(|_| STARTING.contains(&self.code))?),
        )
    }

    pub(super) fn no_platform(&self) -> Option<Explanation> {
        let loader = path_at(self.driver.0).filter(|_| self.code == CL_PLATFORM_NOT_FOUND_KHR)?;
        Some(drivers::no_platform(&machine::opencl_vendors(Some(&loader)), load))
    }

    pub(super) fn missing_code(&mut self) -> Option<Explanation> {
        [CUDA_ERROR_NO_BINARY_FOR_GPU, CUDA_ERROR_UNSUPPORTED_PTX_VERSION].contains(&self.code).then_some(())?;
        let process = self.thread.process;
        let owner = process
            .kernel_origin(self.call.arg("f kernel hfunc func"))
            .map_or(self.call.arg("library hmod"), |origin| origin.owner);
        let code = self.thread.refused_image.take().or_else(|| process.code_in(owner))?;
        let sm = self.driver.architecture(self.driver.current_gpu().unwrap_or(0))?;
        if self.code == CUDA_ERROR_NO_BINARY_FOR_GPU {
            return builds::no_code(&code, sm);
        }
        let mut version = 0;
        ok(function!(self.driver, "cuDriverGetVersion", (version: &mut u32))?(&mut version))?;
        Some(builds::ptx_too_new(&code, sm, version))
    }
}

/// Around `cuInit`.
pub fn start_cuda(call: &mut Hooked) -> Option<Sequel> {
    static IS_LISTENING: AtomicBool = AtomicBool::new(false);
    if !IS_LISTENING.swap(true, Relaxed) {
        driver_log::listen_to_cuda(call.driver());
    }
    Some(Box::new(|call| {
        if call.code == 0 {
            call.note_start(Library::Cuda);
        }
    }))
}

/// After `cuDriverGetVersion`. A runtime that finds the driver too old gives up with no failed call.
pub fn check_runtime(call: &mut Hooked) -> Option<()> {
    let capture = &call.call.capture;
    let version = unsigned(&call.memory().read(call.arg("driverVersion"), 4)?, 4) as u32;
    let runtime = path_at(capture.arguments.caller().address as usize)?.display().to_string();
    let (_, major) = file_name(&runtime).strip_prefix("libcudart")?.split_once(".so.")?;
    let library = path_at(capture.target)?.display().to_string();
    call.thread
        .warn(capture, drivers::old_driver(&runtime, major.split('.').next()?.parse().ok()?, version, &library)?);
    Some(())
}
