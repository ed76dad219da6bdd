//! What a replay needs besides the arguments: the kernel's code, and the launch's sizes.

use crate::capture::Capture;
use crate::driver::{
    CL_DEVICE_NAME, CL_KERNEL_PROGRAM, CL_PROGRAM_BUILD_OPTIONS, CL_PROGRAM_SOURCE, CL_QUEUE_DEVICE, Driver, text_of,
};
use crate::hooks::binary_for;
use crate::process::Process;
use gputrace_api::Library;
use gputrace_trace::buffers::manifest::{Cuda, OpenCl, Run};
use gputrace_trace::image::{self, Format, until_nul};
use gputrace_trace::recording::BlobId;
use std::sync::Arc;

#[derive(Default)]
pub struct Code {
    pub device: String,
    pub files: Vec<(String, Arc<[u8]>)>,
    pub gaps: Vec<String>,
}

impl Code {
    pub fn of(process: &Process, capture: &Capture) -> (Code, Run) {
        let mut code = Code::default();
        let run = match capture.plan.function.library {
            Library::Cuda => Run::Cuda(code.cuda(process, capture).unwrap_or_default()),
            _ => Run::OpenCl(code.opencl(capture).unwrap_or_default()),
        };
        code.gaps.extend(code.files.is_empty().then(|| "the kernel's code is not known".into()));
        (code, run)
    }

    fn add(&mut self, name: &str, content: impl Into<Arc<[u8]>>) -> String {
        self.files.push((name.into(), content.into()));
        name.into()
    }

    fn opencl(&mut self, capture: &Capture) -> Option<OpenCl> {
        let driver = Driver(capture.target);
        let handle = |getter, object, key| driver.number(getter, capture.arg(object), key);
        let device = handle("clGetCommandQueueInfo", "command_queue", CL_QUEUE_DEVICE)?;
        let program = handle("clGetKernelInfo", "kernel", CL_KERNEL_PROGRAM)?;
        self.device = text_of(driver.info("clGetDeviceInfo", device, CL_DEVICE_NAME)?);
        let source = driver.info("clGetProgramInfo", program, CL_PROGRAM_SOURCE).unwrap_or_default();
        let source =
            Some(until_nul(&source)).filter(|source| !source.is_empty()).map(|source| self.add("source.cl", source));
        let binary = source.is_none().then(|| binary_for(driver, program, device)).flatten();
        let [global, local] = ["global_work_size", "local_work_size"].map(|name| capture.work_sizes(name));
        Some(OpenCl {
            source,
            binary: binary.map(|binary| self.add("binary.bin", binary)),
            options: text_of(driver.info_for("clGetProgramBuildInfo")?(program, device, CL_PROGRAM_BUILD_OPTIONS)?),
            offset: capture.work_sizes("global_work_offset"),
            global,
            local,
        })
    }

    fn cuda(&mut self, process: &Process, capture: &Capture) -> Option<Cuda> {
        let driver = Driver(capture.target);
        self.device = driver.gpu_name(driver.current_gpu()?)?;
        if capture.launch_size("numAttrs").is_some_and(|count| count > 0) {
            self.gaps.push("the launch's attributes, such as a cluster's size, are not kept".into());
        }
        let [grid, block] =
            ["grid", "block"].map(|stem| capture.launch_sizes(stem).map(|sizes| sizes.map(|size| size as u32)));
        let (shared_bytes, cooperative) =
            (capture.launch_size("sharedMemBytes")? as u32, capture.plan.function.name.contains("Cooperative"));
        let mut run = Cuda { grid: grid?, block: block?, shared_bytes, cooperative, ..Cuda::default() };
        let bytes = process.kernel_origin(capture.arg("f")).and_then(|origin| process.image_in(origin.owner));
        if let Some((image, bytes)) = bytes.and_then(|bytes| Some((image::inspect(&&bytes[..])?, bytes))) {
            let ptx = image
                .unpack_all(&bytes)
                .filter(|(part, _)| part.format == Format::Ptx)
                .filter_map(|(_, text)| text)
                .last();
            run.ptx = ptx.map(|text| (self.add("kernel.ptx", until_nul(&text)), BlobId::of(until_nul(&text))));
            if image.format != Format::Ptx {
                run.image = Some(self.add(&format!("image.{}", image.format.extension()), bytes.clone()));
            }
        }
        Some(run)
    }
}
