//! Gathers the facts about a failed call, for the rules in [`gputrace_trace::explain`].
//!
//! The driver is asked only about objects that are known to be alive: some crash on any other.

mod arguments;
mod launch;
mod setup;

pub use setup::{check_runtime, start_cuda};

use crate::capture::Capture;
use crate::capture::memory::Memory;
use crate::driver::{CL_INVALID_PROGRAM_EXECUTABLE, CUDA_ERROR_NOT_INITIALIZED, Driver, function, ok, text_of};
use crate::objects::{Location, Object};
use crate::thread::Thread;
use crate::tracer::Tracer;
use gputrace_api::{KindId, Library, Storage, Verb};
use gputrace_trace::explain::memory::{Shortage, shortage};
use gputrace_trace::explain::{self, Explanation, Kind, builds, order};

/// The statuses with which a kernel's fault ends a context.
pub const CUDA_FAULTS: [i32; 9] = [700, 702, 710, 714, 715, 716, 717, 718, 719];
/// Those that OpenCL's drivers use for one: out of resources, a failed event, a bad queue, and NVIDIA's own.
pub const OPENCL_FAULTS: [i32; 4] = [-5, -14, -36, -9999];

const CUDA_ERROR_OUT_OF_MEMORY: i32 = 2;
const CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST: i32 = -14;
const CL_MEM_OBJECT_ALLOCATION_FAILURE: i32 = -4;
/// With out of resources, out of host memory, a bad size, and `clSVMAlloc`'s NULL.
const OPENCL_SHORTAGES: [i32; 5] = [CL_MEM_OBJECT_ALLOCATION_FAILURE, -5, -6, -61, 1];
const CL_DEVICE_MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
const CL_DEVICE_GLOBAL_MEM_SIZE: u32 = 0x101f;

struct Scene<'a> {
    thread: &'a mut Thread,
    call: &'a Capture,
    tracer: &'static Tracer,
    driver: Driver,
    code: i32,
    meaning: String,
}

/// What a status means, in gputrace's words or else in CUDA's.
pub fn meaning(call: &Capture, code: i32) -> String {
    let ask = || {
        let get = function!(Driver(call.target), "cuGetErrorString", (code: i32, text: &mut u64));
        let (get, mut text) = (get.filter(|_| call.plan.function.library == Library::Cuda)?, 0);
        ok(get(code, &mut text)).and_then(|()| Memory::CHECKED.string(text, 1024)).map(text_of)
    };
    let known = explain::meaning(&call.plan.status_name(code)).map(String::from);
    known.or_else(ask).unwrap_or("neither gputrace nor the driver has words for this code".into())
}

/// `build` explains a build that has failed in this call.
pub fn explain(thread: &mut Thread, call: &Capture, build: Option<Explanation>) -> Explanation {
    let (tracer, driver, code) = (thread.tracer, Driver(call.target), call.code);
    let mut scene = Scene { thread, call, tracer, driver, code, meaning: meaning(call, code) };
    let found = match call.plan.function.library {
        Library::Cuda => scene.cuda(build),
        Library::OpenCl => build.or_else(|| scene.opencl()),
        _ => build.or_else(|| scene.earlier_build()),
    };
    found.unwrap_or(Explanation::new(Kind::Other, scene.meaning))
}

impl Scene<'_> {
    fn cuda(&mut self, build: Option<Explanation>) -> Option<Explanation> {
        let (process, name) = (self.thread.process, &self.call.plan.function.name);
        match self.code {
            code if CUDA_FAULTS.contains(&code) => {
                let (launches, evidence) = process.suspects(Library::Cuda);
                Some(order::fault(&self.meaning, Some(name), launches, evidence, "fault"))
            }
            CUDA_ERROR_NOT_INITIALIZED if let Some((parent, stack)) = process.forked_after(Library::Cuda) => {
                Some(order::fork("CUDA", process.info.pid, parent, stack))
            }
            CUDA_ERROR_OUT_OF_MEMORY => Some(self.cuda_shortage()),
            900..=908 => {
                let capture = process.pending.captures.concerning(self.call, self.thread.tid)?;
                Some(order::capture(&capture, name, self.thread.tid, self.code, &self.meaning))
            }
            _ => (self.wrong_driver().or_else(|| self.missing_code()).or(build).or_else(|| self.earlier_build()))
                .or_else(|| self.stray_handle())
                .or_else(|| self.cuda_launch())
                .or_else(|| self.cuda_argument()),
        }
    }

    fn opencl(&mut self) -> Option<Explanation> {
        (self.no_platform().or_else(|| self.stray_handle()).or_else(|| self.earlier_build()))
            .or_else(|| self.opencl_launch())
            .or_else(|| self.opencl_argument())
            .or_else(|| self.opencl_shortage())
            .or_else(|| self.cancelled())
            .or_else(|| self.opencl_fault())
    }

    fn earlier_build(&self) -> Option<Explanation> {
        let object = self.call.code_object()?;
        match self.thread.process.failed_build(&object) {
            Some((explanation, stack)) => Some(explanation.place(format!("{object} was built"), stack)),
            None => (self.code == CL_INVALID_PROGRAM_EXECUTABLE).then(|| builds::never_built(&object)),
        }
    }

    fn cancelled(&self) -> Option<Explanation> {
        (self.code == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST).then_some(())?;
        let (event, stack) = self.thread.process.failures.cancelled.lock().clone()?;
        Some(order::cancelled(&event, stack))
    }

    fn opencl_fault(&self) -> Option<Explanation> {
        let (launches, evidence) = self.thread.process.suspects(Library::OpenCl);
        (OPENCL_FAULTS.contains(&self.code) && self.call.plan.watch.is_work && !launches.is_empty()).then(|| {
            let what = "likely a kernel has faulted, as by an index out of range";
            order::fault(what, Some(&self.call.plan.function.name), launches, evidence, "sync")
        })
    }

    /// What the call would have allocated.
    fn allocation(&self) -> Option<(Storage, Option<u64>)> {
        let Verb::Makes(Some(storage)) = self.call.plan.function.role.as_ref()?.verb else { return None };
        let pitched = self
            .call
            .param_named("WidthInBytes")
            .map(|_| self.call.arg("WidthInBytes").saturating_mul(self.call.arg("Height")));
        Some((storage, self.call.plan.watch.size.map(|size| self.call.arguments.get(size)).or(pitched)))
    }

    fn cuda_shortage(&mut self) -> Explanation {
        let (storage, asked) = self.allocation().unzip();
        let mut facts = Shortage { asked: asked.flatten(), ..Shortage::default() };
        let location = match storage {
            Some(Storage::Pinned | Storage::Registered) => Location::Host,
            _ => {
                let (mut free, mut total) = (0, 0);
                let get = function!(self.driver, "cuMemGetInfo_v2", (free: &mut u64, total: &mut u64));
                if get.is_some_and(|get| get(&mut free, &mut total) == 0) {
                    (facts.free, facts.total) = (Some(free), Some(total));
                }
                Location::Cuda(self.driver.current_gpu().unwrap_or(self.call.arg("dev") as i32))
            }
        };
        self.thread.add_holdings(self.thread.process.device_id(location, self.driver), &mut facts);
        shortage(&facts)
    }

    fn opencl_shortage(&mut self) -> Option<Explanation> {
        let allocation = self.allocation().filter(|_| OPENCL_SHORTAGES.contains(&self.code));
        (allocation.is_some() || self.code == CL_MEM_OBJECT_ALLOCATION_FAILURE).then_some(())?;
        let least = |key| self.opencl_devices().iter().filter_map(|&device| self.device_number(device, key)).min();
        let mut facts = Shortage {
            asked: allocation.and_then(|(_, asked)| asked),
            most_at_once: least(CL_DEVICE_MAX_MEM_ALLOC_SIZE),
            total: least(CL_DEVICE_GLOBAL_MEM_SIZE),
            ..Shortage::default()
        };
        let device = self.objects().next()?.1.device;
        self.thread.add_holdings(device, &mut facts);
        // `clSVMAlloc` also gives NULL for bad flags, and on a device that has no such memory.
        let is_short =
            facts.asked.zip(facts.total).is_some_and(|(asked, total)| asked.saturating_add(facts.held) > total);
        (self.code != 1 || is_short || facts.asked > facts.most_at_once).then(|| shortage(&facts))
    }

    /// The live objects that the call is given, each with its parameter's name.
    fn objects(&self) -> impl Iterator<Item = (&'static str, Object)> {
        self.handles()
            .filter_map(|(param, kind, raw)| Some((param, self.tracer.handles.live_slot(kind, raw)?.object())))
    }

    fn handles(&self) -> impl Iterator<Item = (&'static str, KindId, u64)> {
        self.call.plan.function.params.iter().filter_map(|param| match param.shape {
            gputrace_api::Shape::Handle { kind, .. } | gputrace_api::Shape::Kernel { kind, .. } => {
                Some((&param.name[..], kind, self.call.arguments.get(param)))
            }
            _ => None,
        })
    }

    /// Those of the call's queue or context.
    fn opencl_devices(&self) -> &'static [u64] {
        let device =
            self.objects().find_map(|(_, object)| object.device).map(|device| self.thread.process.device(device).0);
        if let Some(Location::OpenCl(devices)) = device.map(|device| &device.location) { devices } else { &[] }
    }

    fn device_number(&self, device: u64, key: u32) -> Option<u64> {
        self.driver.number("clGetDeviceInfo", device, key)
    }

    fn gpu_attribute(&self, attribute: i32) -> Option<u64> {
        self.driver.gpu_attribute(self.driver.current_gpu().unwrap_or(0), attribute).map(u64::from)
    }
}
