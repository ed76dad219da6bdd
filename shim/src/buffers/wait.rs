//! Waits until a launch's buffers can be read, unless that would harm the program.

use crate::capture::Capture;
use crate::capture::memory::Memory;
use crate::driver::{CL_EVENT_COMMAND_QUEUE, CUDA_ERROR_NOT_READY, Driver, function, ok};
use crate::pending::Flight;
use crate::thread::Thread;
use gputrace_api::Library;
use std::time::{Duration, Instant};

/// No driver can tell whether a kernel waits for something that this thread has yet to do.
const PATIENCE: Duration = Duration::from_secs(10);
const SPIN: Duration = Duration::from_millis(1);

/// `ask` gives a status once there is one.
fn poll(patience: Duration, mut ask: impl FnMut() -> Option<i32>) -> Option<i32> {
    let start = Instant::now();
    loop {
        match (ask(), start.elapsed()) {
            (None, waited) if waited < SPIN.min(patience) => std::thread::yield_now(),
            (None, waited) if waited < patience => std::thread::sleep(waited / 20),
            (status, _) => return status,
        }
    }
}

/// The worst status of the `listed` events and of all that is in the queue. The outer `None` is a refusal.
fn settle_opencl(
    thread: &mut Thread,
    driver: Driver,
    queue: u64,
    listed: &[u64],
    patience: Duration,
) -> Option<Option<i32>> {
    let mark = function!(driver, "clEnqueueMarkerWithWaitList", (queue: u64, count: u32, list: u64, event: &mut u64))?;
    let (flush, release) =
        (function!(driver, "clFlush", (queue: u64))?, function!(driver, "clReleaseEvent", (event: u64))?);
    let queues = listed.iter().map(|&event| driver.number("clGetEventInfo", event, CL_EVENT_COMMAND_QUEUE));
    let (queues, mut marker) = (queues.collect::<Option<Vec<_>>>()?, 0);
    ok(mark(queue, 0, 0, &mut marker))?;
    queues.into_iter().chain([queue]).filter(|&queue| queue != 0).for_each(|queue| _ = flush(queue));
    let mut status = |&event: &u64| Some(thread.remembered(driver).event_status(event)).filter(|&status| status <= 0);
    let worst =
        poll(patience, || listed.iter().chain([&marker]).try_fold(0, |worst, event| Some(status(event)?.min(worst))));
    release(marker);
    Some(worst)
}

impl Thread {
    /// For all that is in the launch's stream or its wait list.
    pub(super) fn wait_for_work(&mut self, capture: &Capture, flight: &Flight) -> Result<(), String> {
        self.obstacle(capture, flight).map_or(Ok(()), |obstacle| Err(format!("no wait is made {obstacle}")))?;
        let (driver, stream, stuck) = (Driver(capture.target), flight.stream, &self.process.buffers.stuck);
        let patience = if stuck.lock().contains(&stream) { Duration::ZERO } else { PATIENCE };
        let status = if capture.plan.function.library == Library::Cuda {
            let ask = function!(self.remembered(driver), "cuStreamQuery", (stream: u64));
            let ready = |code| Some(code).filter(|&code| code != CUDA_ERROR_NOT_READY);
            ask.map(|ask| self.beside_captures(capture, || poll(patience, || ready(ask(stream)))))
        } else {
            let listed = Memory::CHECKED.words(capture.arg("event_wait_list"), capture.arg("num_events_in_wait_list"));
            let is_alive = |&event: &u64| self.tracer.handles.find_alive(self.tracer.kinds.event, event).is_some();
            listed.iter().all(is_alive).then(|| settle_opencl(self, driver, stream, &listed, patience)).flatten()
        };
        let mut stuck = stuck.lock();
        stuck.retain(|&other| other != stream);
        match status.ok_or("its stream or its wait list is not valid")? {
            Some(0) => Ok(()),
            Some(code) => Err(format!("the wait for it gave {}", capture.plan.status_name(code))),
            None => {
                stuck.push(stream);
                Err(format!("its stream was still busy after {PATIENCE:?}, and may be waiting for the program"))
            }
        }
    }
}
