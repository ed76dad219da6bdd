//! Waits until a launch's buffers can be read, unless that would harm the program.

use crate::capture::Capture;
use crate::driver::{Driver, function};
use crate::pending::Flight;
use crate::thread::Thread;
use gputrace_api::Library;
use std::time::{Duration, Instant};

const CUDA_ERROR_NOT_READY: i32 = 600;
/// CUDA cannot tell whether a stream waits for something that this thread has yet to do.
const PATIENCE: Duration = Duration::from_secs(10);
const SPIN: Duration = Duration::from_millis(1);

impl Thread {
    pub(super) fn wait_before(&mut self, capture: &Capture, flight: &Flight, kernel: &str) -> Result<(), String> {
        if kernel.starts_with("nccl") {
            return Err("it waits for other GPUs, so waiting for it could deadlock".into());
        }
        // A wait list is OpenCL's alone.
        let (count, list) = (capture.arg("num_events_in_wait_list") as u32, capture.arg("event_wait_list"));
        if count > 0 && self.obstacle(capture, flight).is_none() {
            let wait = function!(self.remembered(Driver(capture.target)), "clWaitForEvents", (count: u32, list: u64));
            if list == 0 || wait.is_none_or(|wait| wait(count, list) != 0) {
                return Err("its wait list has a bad or failed event".into());
            }
        }
        self.wait_after(capture, flight)
    }

    pub(super) fn wait_after(&mut self, capture: &Capture, flight: &Flight) -> Result<(), String> {
        self.obstacle(capture, flight).map_or(Ok(()), |obstacle| Err(format!("no wait is made {obstacle}")))?;
        let (is_cuda, stream) = (capture.plan.function.library == Library::Cuda, flight.stream);
        let name = if is_cuda { "cuStreamQuery" } else { "clFinish" };
        let ask =
            function!(self.remembered(Driver(capture.target)), name, (stream: u64)).ok_or("the driver cannot wait")?;
        let (stuck, start) = (&self.process.buffers.stuck, Instant::now());
        let patience = if stuck.lock().contains(&stream) { Duration::ZERO } else { PATIENCE };
        let code = self.beside_captures(capture, || {
            loop {
                match (ask(stream), start.elapsed()) {
                    (CUDA_ERROR_NOT_READY, waited) if waited < patience => {
                        std::thread::sleep(waited.saturating_sub(SPIN) / 20)
                    }
                    (code, _) => return code,
                }
            }
        });
        let mut stuck = stuck.lock();
        stuck.retain(|&other| other != stream);
        match code {
            0 => Ok(()),
            CUDA_ERROR_NOT_READY => {
                stuck.push(stream);
                Err(format!("its stream was still busy after {PATIENCE:?}, and may be waiting for the program"))
            }
            _ => Err(format!("the wait for it gave {}", capture.plan.status_name(code))),
        }
    }
}
