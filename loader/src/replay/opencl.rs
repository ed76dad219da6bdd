//! A captured launch on an OpenCL device.

use super::{Target, argument_bytes, choose, relocate};
use crate::captures::Capture;
use anyhow::{Context as _, Result, anyhow, bail, ensure};
use gputrace_trace::buffers::manifest::{self, OpenCl, Value};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::error_codes::ClError;
use opencl3::kernel::{self, Kernel};
use opencl3::memory::{self, Buffer, CL_MEM_READ_WRITE, ClMem, Image, Sampler};
use opencl3::program::Program;
use opencl3::types::{CL_BLOCKING, cl_image_desc, cl_image_format};
use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::Duration;

enum Memory {
    Buffer(Buffer<u8>),
    Image(Image, [usize; 3]),
    Shared(*mut c_void),
}

struct Launch<'a> {
    run: &'a OpenCl,
    device: String,
    queue: CommandQueue,
    kernel: Kernel,
    memory: Vec<Memory>,
    _samplers: Vec<Sampler>,
    _context: Context,
}

fn build(context: &Context, capture: &Capture, run: &OpenCl) -> Result<Program> {
    let mut program = match (&run.source, &run.binary) {
        (Some(source), _) => Program::create_from_source(context, &String::from_utf8_lossy(&capture.file(source)?))?,
        (_, Some(binary)) => {
            // SAFETY: the devices are the context's.
            unsafe { Program::create_from_binary(context, context.devices(), &[&capture.file(binary)?]) }.with_context(
                || format!("the capture has only a binary for {}, which this device refuses", capture.manifest.device),
            )?
        }
        _ => bail!("it cannot be replayed without the kernel's code"),
    };
    let built = program.build(context.devices(), &run.options);
    built.map_err(|error| {
        anyhow!("it does not build: {error}\n{}", program.get_build_log(context.devices()[0]).unwrap_or_default())
    })?;
    Ok(program)
}

fn create_image(context: &Context, image: manifest::Image, bytes: u64) -> Result<Memory> {
    let [width, height, depth] = image.size.map(|length| length as usize);
    let is_array = |kind| usize::from(image.kind == kind);
    let format = cl_image_format { image_channel_order: image.order, image_channel_data_type: image.data_type };
    // SAFETY: no memory of the host's is given, and an image keeps its buffer.
    unsafe {
        let backing = (image.kind == memory::CL_MEM_OBJECT_IMAGE1D_BUFFER)
            .then(|| Buffer::<u8>::create(context, 0, bytes as usize, null_mut()))
            .transpose()?;
        let description = cl_image_desc {
            image_type: image.kind,
            image_width: width,
            image_height: height,
            image_depth: depth,
            image_array_size: is_array(memory::CL_MEM_OBJECT_IMAGE1D_ARRAY) * height
                + is_array(memory::CL_MEM_OBJECT_IMAGE2D_ARRAY) * depth,
            buffer: backing.as_ref().map_or(null_mut(), Buffer::get),
            ..std::mem::zeroed()
        };
        let made = Image::create(context, CL_MEM_READ_WRITE, &format, &description, null_mut())?;
        let size = [width, height, depth].into_iter().fold(made.element_size()?, usize::saturating_mul);
        ensure!(size as u64 == bytes, "its size and format do not make {bytes} bytes");
        Ok(Memory::Image(made, [width, height, depth]))
    }
}

pub fn prepare<'a>(capture: &Capture, run: &'a OpenCl, device: Option<&str>) -> Result<Box<dyn Target + 'a>> {
    let (manifest, devices) = (&capture.manifest, get_all_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let mut names = devices.iter().map(|&device| Device::new(device).name()).collect::<Result<Vec<_>, _>>()?;
    let chosen = choose(&names, device, &manifest.device)?;
    let context = Context::from_device(&Device::new(devices[chosen]))?;
    let kernel = Kernel::create(&build(&context, capture, run)?, &manifest.symbol)
        .with_context(|| format!("the code has no kernel {:?}", manifest.symbol))?;
    let addresses = relocate(capture, |bytes| {
        // SAFETY: the context is alive.
        let address = unsafe { memory::svm_alloc(context.get(), CL_MEM_READ_WRITE, bytes as usize, 0) };
        Ok(address.map_err(ClError).context("this device gives no shared virtual memory")? as u64)
    })?;
    let create = |(buffer, &address): (&manifest::Buffer, &u64)| match buffer.image {
        Some(image) => create_image(&context, image, buffer.bytes)
            .with_context(|| format!("cannot make the image for {}", buffer.argument)),
        None if address != 0 => Ok(Memory::Shared(address as *mut c_void)),
        // SAFETY: no memory of the host's is given.
        None => Ok(Memory::Buffer(unsafe {
            Buffer::create(&context, CL_MEM_READ_WRITE, buffer.bytes as usize, null_mut())
        }?)),
    };
    let (memory, mut samplers) =
        (manifest.buffers.iter().zip(&addresses).map(create).collect::<Result<Vec<_>>>()?, Vec::new());

    for (index, argument) in manifest.arguments.iter().enumerate() {
        // SAFETY: each value has the size that is given with it.
        let status = unsafe {
            let set = |size, value: *const u8| {
                kernel::set_kernel_arg(kernel.get(), index as u32, size, value.cast()).map_err(ClError)
            };
            match argument.value {
                Value::Buffer { buffer } if let Some(memory) = memory.get(buffer) => match memory {
                    Memory::Buffer(buffer) => kernel.set_arg(index as u32, &buffer.get()),
                    Memory::Image(image, _) => kernel.set_arg(index as u32, &image.get()),
                    Memory::Shared(address) => kernel.set_arg_svm_pointer(index as u32, *address),
                },
                Value::Local { bytes } => set(bytes as usize, null()),
                Value::Sampler { normalized, addressing, filter } => {
                    let sampler = Sampler::create(&context, normalized, addressing, filter)?;
                    kernel.set_arg(index as u32, &samplers.push_mut(sampler).get())
                }
                ref value => {
                    let bytes = argument_bytes(index, value, &addresses)?;
                    set(bytes.len(), bytes.as_ptr())
                }
            }
        };
        status.with_context(|| format!("the kernel refuses argument {index}"))?;
    }
    let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
    Ok(Box::new(Launch {
        run,
        device: names.swap_remove(chosen),
        queue,
        kernel,
        memory,
        _samplers: samplers,
        _context: context,
    }))
}

impl Target for Launch<'_> {
    fn device(&self) -> String {
        self.device.clone()
    }

    fn write(&mut self, buffer: usize, content: &[u8]) -> Result<()> {
        let (queue, from) = (&self.queue, content.as_ptr().cast_mut().cast());
        // SAFETY: the memory was made for this content, and each call blocks.
        unsafe {
            match &mut self.memory[buffer] {
                Memory::Buffer(buffer) => queue.enqueue_write_buffer(buffer, CL_BLOCKING, 0, content, &[]),
                Memory::Image(image, size) => {
                    queue.enqueue_write_image(image, CL_BLOCKING, [0; 3].as_ptr(), size.as_ptr(), 0, 0, from, &[])
                }
                Memory::Shared(address) => queue.enqueue_svm_mem_cpy(CL_BLOCKING, *address, from, content.len(), &[]),
            }?
        };
        Ok(())
    }

    fn launch(&mut self) -> Result<Duration> {
        let (OpenCl { offset, global, local, .. }, dimensions) = (self.run, self.run.global.len());
        ensure!(
            [offset, local].iter().all(|sizes| sizes.is_empty() || sizes.len() == dimensions),
            "offset, global and local differ in length"
        );
        let [offset, global, local] =
            [offset, global, local].map(|sizes| if sizes.is_empty() { null() } else { sizes.as_ptr().cast() });
        // SAFETY: the arrays have that many sizes.
        let event = unsafe {
            self.queue.enqueue_nd_range_kernel(self.kernel.get(), dimensions as u32, offset, global, local, &[])
        }?;
        event.wait()?;
        Ok(Duration::from_nanos(event.profiling_command_end()?.saturating_sub(event.profiling_command_start()?)))
    }

    fn read(&mut self, buffer: usize, content: &mut [u8]) -> Result<()> {
        let (queue, len) = (&self.queue, content.len());
        // SAFETY: as for `write`.
        unsafe {
            match &self.memory[buffer] {
                Memory::Buffer(buffer) => queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, content, &[]),
                Memory::Image(image, size) => queue.enqueue_read_image(
                    image,
                    CL_BLOCKING,
                    [0; 3].as_ptr(),
                    size.as_ptr(),
                    0,
                    0,
                    content.as_mut_ptr().cast(),
                    &[],
                ),
                Memory::Shared(address) => {
                    queue.enqueue_svm_mem_cpy(CL_BLOCKING, content.as_mut_ptr().cast(), *address, len, &[])
                }
            }?
        };
        Ok(())
    }
}
