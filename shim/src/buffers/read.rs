//! Reads a buffer's content through the launch's stream, which is idle. OpenCL gets a queue of its own, in
//! which no other thread can put work that waits.

use super::regions::Region;
use crate::capture::Capture;
use crate::driver::{CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, Driver, function, ok};
use crate::pending::Flight;
use gputrace_api::Library;

/// Small enough to stay in the processor's cache while it is looked at.
const PIECE: u64 = 1 << 20;

const CL_MEM_FLAGS: u32 = 0x1101;
const CL_MEM_CONTEXT: u32 = 0x1106;
const CL_MAP_READ: u64 = 1;
/// `CL_MEM_USE_HOST_PTR`, whose mapping writes to the program's memory, and the two that bar the host from reading.
const UNMAPPABLE: u64 = 1 << 3 | 1 << 7 | 1 << 9;

/// Fills a piece from an address.
type Fetch = Box<dyn Fn(&mut [u8], u64) -> Option<()>>;
type Visit<'a> = &'a mut dyn FnMut(&[u8]);

pub struct Reader {
    driver: Driver,
    stream: u64,
    pub is_cuda: bool,
    piece: Vec<u8>,
}

impl Drop for Reader {
    fn drop(&mut self) {
        if !self.is_cuda {
            function!(self.driver, "clReleaseCommandQueue", (queue: u64)).map(|release| release(self.stream));
        }
    }
}

impl Reader {
    pub fn new(capture: &Capture, flight: &Flight) -> Option<Reader> {
        let (driver, is_cuda) = (Driver(capture.target), capture.plan.function.library == Library::Cuda);
        let own_queue = || {
            let ask = |key| driver.number("clGetCommandQueueInfo", flight.stream, key);
            let create = function!(driver, "clCreateCommandQueue", (context: u64, device: u64, properties: u64, status: u64) -> u64)?;
            Some(create(ask(CL_QUEUE_CONTEXT)?, ask(CL_QUEUE_DEVICE)?, 0, 0)).filter(|&queue| queue != 0)
        };
        Some(Reader { driver, stream: if is_cuda { flight.stream } else { own_queue()? }, is_cuda, piece: Vec::new() })
    }

    /// Gives the content in pieces, in order.
    pub fn visit(&mut self, region: &Region, visit: Visit) -> Result<(), String> {
        let read = match region.buffer.address {
            Some(address) => self.copy(address, region.buffer.bytes, visit),
            None => self.memory_object(region, visit),
        };
        read.ok_or_else(|| format!("{} cannot be read", region.buffer.argument))
    }

    fn copy(&mut self, address: u64, bytes: u64, visit: Visit) -> Option<()> {
        let (driver, stream) = (self.driver, self.stream);
        let read: Fetch = if self.is_cuda {
            let copy = function!(driver, "cuMemcpyAsync", (to: *mut u8, from: u64, size: usize, stream: u64))?;
            let wait = function!(driver, "cuStreamSynchronize", (stream: u64))?;
            Box::new(move |to, from| ok(copy(to.as_mut_ptr(), from, to.len(), stream)).and(ok(wait(stream))))
        } else {
            let copy = function!(driver, "clEnqueueSVMMemcpy",
                (queue: u64, blocks: u32, to: *mut u8, from: u64, size: usize, count: u32, list: u64, event: u64))?;
            Box::new(move |to, from| ok(copy(stream, 1, to.as_mut_ptr(), from, to.len(), 0, 0, 0)))
        };
        (0..bytes).step_by(PIECE as usize).try_for_each(|at| {
            self.piece.resize(PIECE.min(bytes - at) as usize, 0);
            read(&mut self.piece, address + at).map(|()| visit(&self.piece))
        })
    }

    fn memory_object(&self, Region { raw, buffer, .. }: &Region, visit: Visit) -> Option<()> {
        let (driver, queue) = (self.driver, self.stream);
        let ask = |key| driver.number("clGetMemObjectInfo", *raw, key);
        if buffer.image.is_none() && ask(CL_MEM_FLAGS)? & UNMAPPABLE == 0 {
            return self.map(*raw, buffer.bytes, visit);
        }
        let create =
            function!(driver, "clCreateBuffer", (context: u64, flags: u64, size: u64, host: u64, status: u64) -> u64)?;
        let release = function!(driver, "clReleaseMemObject", (buffer: u64))?;
        let from_image = function!(driver, "clEnqueueCopyImageToBuffer",
            (queue: u64, from: u64, to: u64, origin: &[u64; 3], size: &[u64; 3], at: u64, count: u32, list: u64, event: u64))?;
        let from_buffer = function!(driver, "clEnqueueCopyBuffer",
            (queue: u64, from: u64, to: u64, start: u64, at: u64, size: u64, count: u32, list: u64, event: u64))?;
        let copy = Some(create(ask(CL_MEM_CONTEXT)?, 0, buffer.bytes, 0, 0)).filter(|&copy| copy != 0)?;
        let status = match buffer.image {
            Some(image) => from_image(queue, *raw, copy, &[0; 3], &image.size, 0, 0, 0, 0),
            None => from_buffer(queue, *raw, copy, 0, 0, buffer.bytes, 0, 0, 0),
        };
        let result = ok(status).and_then(|()| self.map(copy, buffer.bytes, visit));
        release(copy);
        result
    }

    /// Where the device shares the host's memory, this copies nothing.
    fn map(&self, buffer: u64, bytes: u64, visit: Visit) -> Option<()> {
        let map = function!(self.driver, "clEnqueueMapBuffer", (
            queue: u64, buffer: u64, blocks: u32, flags: u64, at: u64, size: u64, count: u32, list: u64, event: u64, status: u64
        ) -> *const u8)?;
        let unmap = function!(self.driver, "clEnqueueUnmapMemObject",
            (queue: u64, buffer: u64, start: *const u8, count: u32, list: u64, event: u64))?;
        let start =
            Some(map(self.stream, buffer, 1, CL_MAP_READ, 0, bytes, 0, 0, 0, 0)).filter(|start| !start.is_null())?;
        // SAFETY: the driver has mapped that much.
        unsafe { std::slice::from_raw_parts(start, bytes as usize) }.chunks(PIECE as usize).for_each(visit);
        ok(unmap(self.stream, buffer, start, 0, 0, 0))?;
        ok(function!(self.driver, "clFinish", (queue: u64))?(self.stream))
    }
}
