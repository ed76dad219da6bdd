//! The sizes of a launch, and the limits of its kernel and device.

use super::Scene;
use crate::driver::{function, number_of, ok, words_of};
use gputrace_api::family;
use gputrace_trace::explain::Explanation;
use gputrace_trace::explain::launch::{self, CudaKernel, CudaLaunch, CudaLimits, OpenClLaunch};

/// A bad value, too many resources, and too large a cooperative launch.
const CUDA_LIMITS: [i32; 3] = [1, 701, COOPERATIVE_LAUNCH_TOO_LARGE];
const COOPERATIVE_LAUNCH_TOO_LARGE: i32 = 720;
/// Out of resources, a bad value, and bad dimensions, group, item or global sizes.
const OPENCL_LIMITS: [i32; 6] = [-5, -30, -53, -54, -55, -63];

/// `CU_DEVICE_ATTRIBUTE_` with these names.
const MAX_THREADS_PER_BLOCK: i32 = 1;
const MAX_BLOCK_DIMS: [i32; 3] = [2, 3, 4];
const MAX_GRID_DIMS: [i32; 3] = [5, 6, 7];
const MAX_REGISTERS_PER_BLOCK: i32 = 12;
const MULTIPROCESSOR_COUNT: i32 = 16;
const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
/// `CU_FUNC_ATTRIBUTE_` with these.
const KERNEL_MAX_THREADS_PER_BLOCK: i32 = 0;
const SHARED_SIZE_BYTES: i32 = 1;
const NUM_REGS: i32 = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;

const CL_DEVICE_MAX_WORK_GROUP_SIZE: u32 = 0x1004;
const CL_DEVICE_MAX_WORK_ITEM_SIZES: u32 = 0x1005;
const CL_DEVICE_LOCAL_MEM_SIZE: u32 = 0x1023;
const CL_KERNEL_WORK_GROUP_SIZE: u32 = 0x11b0;
const CL_KERNEL_COMPILE_WORK_GROUP_SIZE: u32 = 0x11b1;
const CL_KERNEL_LOCAL_MEM_SIZE: u32 = 0x11b2;

impl Scene<'_> {
    fn cuda_kernel(&self, raw: u64) -> Option<CudaKernel> {
        let origin = self.thread.process.kernel_origin(raw)?;
        // The function's form has no use for the last argument.
        let name = if origin.is_kernel { "cuKernelGetAttribute" } else { "cuFuncGetAttribute" };
        let (get, device) = (
            function!(self.driver, name, (value: &mut u32, attribute: i32, kernel: u64, device: i32))?,
            self.driver.current_gpu()?,
        );
        let ask = |attribute| {
            let mut value = 0;
            ok(get(&mut value, attribute, raw, device)).map(|()| u64::from(value))
        };
        Some(CudaKernel {
            most_threads: ask(KERNEL_MAX_THREADS_PER_BLOCK)?,
            registers: ask(NUM_REGS)?,
            static_shared: ask(SHARED_SIZE_BYTES)?,
            most_dynamic_shared: ask(MAX_DYNAMIC_SHARED_SIZE_BYTES)?,
        })
    }

    pub(super) fn cuda_launch(&self) -> Option<Explanation> {
        let (call, raw) = (self.call, self.call.arg("f hfunc kernel"));
        CUDA_LIMITS.contains(&self.code).then_some(())?;
        let origin =
            self.thread.process.kernel_origin(raw).map(|origin| gputrace_trace::kernel::short_name(&origin.symbol));
        let (kernel, shared) = (
            origin.unwrap_or_else(|| self.tracer.name_of("kernel", raw)),
            self.gpu_attribute(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        );
        if matches!(family(&call.plan.function.name), "cuFuncSetAttribute" | "cuKernelSetAttribute") {
            (call.arg("attrib") as i32 == MAX_DYNAMIC_SHARED_SIZE_BYTES).then_some(())?;
            return launch::shared_memory(&kernel, call.arg("value val"), self.cuda_kernel(raw)?.static_shared, shared);
        }
        call.plan.watch.launch?;
        let limits =
            |[x, y, z]: [i32; 3]| Some([self.gpu_attribute(x)?, self.gpu_attribute(y)?, self.gpu_attribute(z)?]);
        let device = CudaLimits {
            grid: limits(MAX_GRID_DIMS)?,
            block: limits(MAX_BLOCK_DIMS)?,
            threads: self.gpu_attribute(MAX_THREADS_PER_BLOCK)?,
            registers: self.gpu_attribute(MAX_REGISTERS_PER_BLOCK)?,
            shared,
        };
        let (grid, block, dynamic_shared) =
            (call.launch_sizes("grid")?, call.launch_sizes("block")?, call.launch_size("sharedMemBytes")?);
        let resident_blocks = (self.code == COOPERATIVE_LAUNCH_TOO_LARGE).then(|| {
            let get = function!(self.driver, "cuOccupancyMaxActiveBlocksPerMultiprocessor", (
                blocks: &mut u32, kernel: u64, threads: u32, shared: u64
            ))?;
            let (mut blocks, threads) = (0, block.into_iter().fold(1, u64::saturating_mul));
            ok(get(&mut blocks, raw, threads as u32, dynamic_shared))?;
            Some(u64::from(blocks) * self.gpu_attribute(MULTIPROCESSOR_COUNT)?)
        });
        let (needs, resident_blocks) = (self.cuda_kernel(raw), resident_blocks.flatten());
        launch::cuda(&CudaLaunch { kernel, grid, block, dynamic_shared, device, needs, resident_blocks })
    }

    pub(super) fn opencl_launch(&self) -> Option<Explanation> {
        let (call, &device) = (self.call, self.opencl_devices().first()?);
        let (_, kernel) =
            call.kernel().filter(|_| call.plan.watch.launch.is_some() && OPENCL_LIMITS.contains(&self.code))?;
        let get = self.driver.info_for("clGetKernelWorkGroupInfo")?;
        let ask = |key| get(call.arg("kernel"), device, key);
        let dimensions = call.param_named("work_dim").map_or(1, |_| call.arg("work_dim"));
        let facts = OpenClLaunch {
            kernel: kernel.signature().short_name().into(),
            dimensions,
            global: call.work_sizes("global_work_size"),
            local: call.work_sizes("local_work_size"),
            required: words_of(ask(CL_KERNEL_COMPILE_WORK_GROUP_SIZE)?),
            kernel_items: number_of(&ask(CL_KERNEL_WORK_GROUP_SIZE)?)?,
            local_memory: number_of(&ask(CL_KERNEL_LOCAL_MEM_SIZE)?)?,
            device_items: self.device_number(device, CL_DEVICE_MAX_WORK_GROUP_SIZE)?,
            device_sizes: words_of(self.driver.info("clGetDeviceInfo", device, CL_DEVICE_MAX_WORK_ITEM_SIZES)?),
            device_local_memory: self.device_number(device, CL_DEVICE_LOCAL_MEM_SIZE)?,
        };
        launch::opencl(&facts, self.code)
    }
}
