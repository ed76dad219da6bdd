//! Asks CUDA of a thread's context, its streams and its pointers.

use super::devices::Location;
use super::slot::Slot;
use crate::capture::Capture;
use crate::driver::{CU_STREAM_PER_THREAD, Driver, function};
use crate::thread::Thread;
use gputrace_api::Library;
use std::sync::atomic::Ordering::Relaxed;

impl Thread {
    /// With its device filled in.
    pub fn current_context(&mut self, driver: Driver) -> Option<&'static Slot> {
        let tracer = self.tracer;
        let context = tracer.handles.find_or_name(
            tracer.kinds.ctx,
            self.remembered(driver).context_query()?.ask()?,
            Library::Cuda,
        )?;
        if context.device().is_none() {
            context
                .set_device(driver.current_gpu().and_then(|gpu| self.process.device_id(Location::Cuda(gpu), driver)));
            self.process.objects.cuda.store(driver.0, Relaxed);
        }
        Some(context)
    }

    /// `stream` is the call's, as it was given or with a default one by its number.
    pub fn is_capturing(&mut self, capture: &Capture, stream: u64) -> bool {
        let stream =
            if stream == 0 && capture.plan.function.name.ends_with("_ptsz") { CU_STREAM_PER_THREAD } else { stream };
        let ask =
            function!(self.remembered(Driver(capture.target)), "cuStreamIsCapturing", (stream: u64, status: &mut i32));
        let mut status = 0;
        ask.is_some_and(|ask| ask(stream, &mut status) == 0) && status != 0
    }

    /// The error is the driver's status, if it has the function.
    pub fn pointer_attribute(&mut self, driver: Driver, attribute: i32, address: u64) -> Result<u64, Option<i32>> {
        let get = function!(self.remembered(driver), "cuPointerGetAttribute", (value: &mut u64, attribute: i32, address: u64));
        let mut value = 0;
        match get.ok_or(None)?(&mut value, attribute, address) {
            0 => Ok(value),
            status => Err(Some(status)),
        }
    }
}
