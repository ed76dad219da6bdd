//! A captured launch on a CUDA device. What it makes there ends with the process.

use super::{Target, argument_bytes, choose, relocate};
use crate::captures::Capture;
use crate::say;
use anyhow::{Context, Result, anyhow, ensure};
use cudarc::driver::result::{self, event, stream};
use cudarc::driver::{CudaContext, sys};
use gputrace_trace::buffers::manifest::Cuda;
use gputrace_trace::recording::BlobId;
use std::ffi::CString;
use std::sync::Arc;
use std::time::Duration;

const LOG_BYTES: usize = 16 << 10;

struct Launch<'a> {
    context: Arc<CudaContext>,
    run: &'a Cuda,
    function: sys::CUfunction,
    addresses: Vec<u64>,
    arguments: Vec<Vec<u8>>,
}

fn load(capture: &Capture, name: &str) -> Result<sys::CUmodule> {
    use sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    let (image, mut log) = ([capture.file(name)?, vec![0]].concat(), vec![0u8; LOG_BYTES]);
    ensure!(gputrace_trace::image::inspect(&&image[..]).is_some(), "{name} is no whole PTX, cubin or fatbin");
    let (mut keys, mut module) = ([CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES], std::ptr::null_mut());
    let mut values = [log.as_mut_ptr().cast(), std::ptr::without_provenance_mut(LOG_BYTES)];
    // SAFETY: the image is whole and terminated, and the log has the size that is given.
    let status = unsafe {
        sys::cuModuleLoadDataEx(&mut module, image.as_ptr().cast(), 2, keys.as_mut_ptr(), values.as_mut_ptr())
    };
    let log = String::from_utf8_lossy(gputrace_trace::image::until_nul(&log));
    status.result().map(|()| module).map_err(|error| anyhow!("{name} does not load here: {:?}\n{log}", error.0))
}

/// The image that the program loaded, unless its PTX has been edited or it has no code for this GPU.
fn load_code(capture: &Capture, run: &Cuda) -> Result<sys::CUmodule> {
    let Some((ptx, original)) = &run.ptx else {
        return load(capture, run.image.as_ref().context("it cannot be replayed without the kernel's code")?);
    };
    let is_edited = BlobId::of(&capture.file(ptx)?) != *original;
    if is_edited {
        say(format_args!("building the edited {ptx:?}"));
    }
    run.image
        .as_ref()
        .filter(|_| !is_edited)
        .and_then(|image| load(capture, image).ok())
        .map_or_else(|| load(capture, ptx), Ok)
}

pub fn prepare<'a>(capture: &Capture, run: &'a Cuda, device: Option<&str>) -> Result<Box<dyn Target + 'a>> {
    // SAFETY: it only loads the driver.
    let has_driver = unsafe { sys::is_culib_present() };
    ensure!(has_driver, "it is a CUDA launch, and no libcuda loads here; `gputrace doctor` says why");
    let count = CudaContext::device_count().context("CUDA does not start; `gputrace doctor` says why")?;
    let names =
        (0..count).map(|at| result::device::get_name(result::device::get(at)?)).collect::<Result<Vec<_>, _>>()?;
    let context = CudaContext::new(choose(&names, device, &capture.manifest.device)?)?;
    context.bind_to_thread()?;
    let (module, symbol) = (load_code(capture, run)?, &capture.manifest.symbol);
    // SAFETY: the module has just been loaded, and the function is from it.
    let function = unsafe {
        let function = result::module::get_function(module, CString::new(&symbol[..])?)
            .with_context(|| format!("the code has no kernel {symbol:?}"))?;
        let attribute = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        result::function::set_function_attribute(function, attribute, run.shared_bytes as i32)
            .context("this GPU has too little shared memory")?;
        function
    };
    // SAFETY: a context is current.
    let addresses = relocate(capture, |bytes| Ok(unsafe { result::malloc_sync(bytes as usize) }?))?;
    let arguments =
        capture.manifest.arguments.iter().enumerate().map(|(at, one)| argument_bytes(at, &one.value, &addresses));
    Ok(Box::new(Launch { context, run, function, arguments: arguments.collect::<Result<_>>()?, addresses }))
}

impl Target for Launch<'_> {
    fn device(&self) -> String {
        self.context.name().unwrap_or_default()
    }

    fn write(&mut self, buffer: usize, content: &[u8]) -> Result<()> {
        // SAFETY: the buffer was allocated for this content.
        Ok(unsafe { result::memcpy_htod_sync(self.addresses[buffer], content) }?)
    }

    fn launch(&mut self) -> Result<Duration> {
        let Cuda { grid, block, shared_bytes, cooperative, .. } = *self.run;
        let launch = if cooperative { result::launch_cooperative_kernel } else { result::launch_kernel };
        let mut pointers = Vec::from_iter(self.arguments.iter_mut().map(|bytes| bytes.as_mut_ptr().cast()));
        let [start, end] = [
            event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?,
            event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?,
        ];
        // SAFETY: the arguments are the captured ones. If the user has broken them, only this process suffers.
        unsafe {
            event::record(start, stream::null())?;
            launch(self.function, grid.into(), block.into(), shared_bytes, stream::null(), &mut pointers)?;
            event::record(end, stream::null())?;
            stream::synchronize(stream::null())?;
            Ok(Duration::from_secs_f32(event::elapsed(start, end)? / 1e3))
        }
    }

    fn read(&mut self, buffer: usize, content: &mut [u8]) -> Result<()> {
        // SAFETY: as for `write`.
        Ok(unsafe { result::memcpy_dtoh_sync(content, self.addresses[buffer]) }?)
    }
}
