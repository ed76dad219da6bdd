//! `leaks.c`, through the bindings that a Rust program would use.

use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::memory::Buffer;
use std::error::Error;
use std::{mem, ptr};

type Load = unsafe extern "C" fn(*mut usize, *const std::ffi::c_char) -> i32;

fn main() -> Result<(), Box<dyn Error>> {
    let context = Context::from_device(&Device::new(get_all_devices(CL_DEVICE_TYPE_ALL)?[0]))?;
    let queue = CommandQueue::create_default(&context, 0)?;
    // SAFETY: each call gets what its API documents.
    unsafe {
        let cuda = libloading::Library::new("./libcuda.so.1")?;
        let load = cuda.get::<Load>("cuModuleLoadData")?;
        for _ in 0..16 {
            mem::forget(Buffer::<u8>::create(&context, 0, 1 << 20, ptr::null_mut())?); // pool
        }
        for step in 0..50 {
            let mut used = Buffer::<i32>::create(&context, 0, 16, ptr::null_mut())?;
            mem::forget(Buffer::<u8>::create(&context, 0, 1000, ptr::null_mut())?); // buffers
            mem::forget(queue.enqueue_write_buffer(&mut used, 1, 0, &[step], &[])?); // events
            assert_eq!(load(&mut 0, c"image".as_ptr()), 0); // modules
        }
    }
    Ok(())
}
