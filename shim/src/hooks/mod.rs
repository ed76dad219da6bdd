//! What is particular to a few calls: which function has which hook, and what a hook can do.

mod cuda;
mod links;
mod lookups;
mod nvjitlink;
mod nvrtc;
mod opencl;

pub use opencl::{binary_for, is_unsupported_query};

use crate::call::Call;
use crate::capture::memory::Memory;
use crate::causes;
use crate::driver::{Driver, text_of};
use crate::failures::driver_log;
use crate::objects::{self, Slot};
use crate::pending::{captures, gates};
use crate::process::Process;
use crate::shared::Shared;
use crate::stacks::Depth;
use crate::thread::Thread;
use gputrace_api::Library;
use gputrace_api::{Function, Member, family};
use gputrace_trace::event::{Build, BuildLog};
use gputrace_trace::kernel::KernelId;
use gputrace_trace::options::Settings;
use gputrace_trace::record::wire::Handle;
use gputrace_trace::stack::StackId;
use std::collections::HashMap;
use std::sync::Arc;

/// What is left to do once the call has returned and been logged.
pub type Sequel = Box<dyn FnOnce(&mut Hooked)>;

#[derive(Clone, Copy)]
pub enum Hook {
    /// Runs after a call that succeeded, before the program sees its result.
    After(fn(&mut Hooked) -> Option<()>),
    /// Runs before the call, which it may change or answer.
    Around(fn(&mut Hooked) -> Option<Sequel>),
}

pub fn find(function: &Function, settings: &Settings) -> Option<Hook> {
    use Hook::{After, Around};
    Some(match family(&function.name) {
        "cuGetProcAddress" => After(lookups::cuda),
        "clGetExtensionFunctionAddress" | "clGetExtensionFunctionAddressForPlatform" => After(lookups::opencl),
        "clIcdGetFunctionAddressForPlatformKHR" => After(lookups::opencl),
        "clIcdGetPlatformIDsKHR" => After(lookups::platforms),

        "cuInit" => Around(causes::start_cuda),
        "cuDriverGetVersion" => After(causes::check_runtime),
        "cuLogsRegisterCallback" => Around(driver_log::register_cuda_callback),
        "clCreateContext" | "clCreateContextFromType" => Around(driver_log::create_opencl_context),
        "cuCtxEnablePeerAccess" | "cuCtxDisablePeerAccess" => Around(objects::set_peer_access),
        "clCreateUserEvent" if settings.follows_gates() => After(gates::user_event_created),
        "clSetUserEventStatus" => After(crate::failures::user_event_set),

        "clCreateProgramWithSource" => Around(opencl::programs::with_source),
        "clCreateProgramWithBinary" => Around(opencl::programs::with_binary),
        "clCreateProgramWithIL" | "clCreateProgramWithILKHR" => Around(opencl::programs::with_il),
        "clCreateProgramWithBuiltInKernels" => After(opencl::programs::with_built_in_kernels),
        "clBuildProgram" | "clCompileProgram" | "clLinkProgram" => Around(opencl::builds::build),
        "clGetProgramInfo" if settings.alters_builds() => Around(opencl::disguise::program_info),
        "clGetProgramBuildInfo" => Around(opencl::disguise::build_info),
        "clGetKernelArgInfo" => Around(opencl::disguise::argument_info),
        "clCreateKernel" => After(opencl::kernels::one),
        "clCreateKernelsInProgram" => After(opencl::kernels::all),
        "clCloneKernel" => After(opencl::kernels::clone),
        "clCreateCommandBufferKHR" | "clCommandNDRangeKernelKHR" | "clFinalizeCommandBufferKHR" => {
            After(opencl::kernels::command_buffer)
        }

        name if settings.times_device() && name.starts_with("clCreateCommandQueue") => {
            Around(opencl::profiling::create_queue)
        }
        "clGetCommandQueueInfo" if settings.times_device() => Around(opencl::profiling::queue_info),
        "clGetEventProfilingInfo" if settings.times_device() => Around(opencl::profiling::event_times),
        "clGetEventInfo" if settings.times_device() => Around(opencl::profiling::event_info),
        "clGetContextInfo" if settings.times_device() => Around(opencl::profiling::context_info),

        "cuModuleLoad" | "cuModuleLoadData" | "cuModuleLoadDataEx" | "cuModuleLoadFatBinary" => {
            Around(cuda::modules::load)
        }
        "cuLibraryLoadData" | "cuLibraryLoadFromFile" => Around(cuda::modules::load),
        "cuModuleUnload" | "cuLibraryUnload" => Around(cuda::modules::unload),
        "cuDevicePrimaryCtxRetain" => After(objects::primary_context_retained),
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => After(cuda::modules::context_gone),
        "cuModuleEnumerateFunctions" | "cuLibraryEnumerateKernels" => After(cuda::modules::enumerated),
        "cuLibraryGetModule" => After(cuda::modules::module_of_library),
        "cuModuleGetFunction" | "cuLibraryGetKernel" => After(cuda::modules::named_kernel),
        "cuKernelGetFunction" => After(cuda::modules::function_of_kernel),
        "cuGraphInstantiate" | "cuGraphInstantiateWithFlags" | "cuGraphInstantiateWithParams" => {
            After(cuda::graphs::instantiate)
        }
        "cuGraphConditionalHandleCreate" => After(objects::conditional_created),
        "cuStreamBeginCapture" | "cuStreamBeginCaptureToGraph" | "cuStreamBeginRecaptureToGraph" => {
            Around(captures::begin)
        }
        "cuStreamEndCapture" => Around(captures::end),
        "cuGraphExecUpdate" => After(cuda::graphs::update),
        "cuGraphExecKernelNodeSetParams" => After(cuda::graphs::set_kernel),
        "cuGraphExecDestroy" => Around(cuda::graphs::destroy),

        "cuLinkCreate" => Around(cuda::link::create),
        "nvJitLinkCreate" => After(nvjitlink::create),
        "cuLinkAddData" | "cuLinkAddFile" | "nvJitLinkAddData" | "nvJitLinkAddFile" => Around(links::add),
        "cuLinkComplete" | "nvJitLinkComplete" => Around(links::complete),
        "cuLinkDestroy" | "nvJitLinkDestroy" => Around(links::destroy),

        "nvrtcCreateProgram" => After(nvrtc::create),
        "nvrtcAddNameExpression" => After(nvrtc::add_name_expression),
        "nvrtcCompileProgram" => Around(nvrtc::compile),
        "nvrtcDestroyProgram" => Around(nvrtc::destroy),
        name if settings.alters_builds() && is_output_getter(name, function) => Around(ask_stand_in),
        _ => return None,
    })
}

fn is_output_getter(name: &str, function: &Function) -> bool {
    name.starts_with("nvJitLinkGetLinked")
        || (name.starts_with("nvrtcGet") && function.params.first().is_some_and(|param| param.name == "prog"))
}

fn ask_stand_in(call: &mut Hooked) -> Option<Sequel> {
    let name = &call.function().params[0].name;
    call.rewrite(name, call.state().stand_ins.get(&call.arg(name))?);
    None
}

type DeviceAndOptions = (u64, Option<Vec<u8>>);

/// What the hooks keep of one process's objects, by handle.
#[derive(Default)]
pub struct State {
    programs: Shared<HashMap<u64, Arc<opencl::Program>>>,
    /// Whether a device names arguments unasked, in a build with these options.
    has_argument_names: Shared<HashMap<DeviceAndOptions, bool>>,
    command_buffers: Shared<HashMap<u64, Vec<KernelId>>>,
    /// The queues that keep times though the program did not ask, each with the list that it gave.
    profiled_queues: Shared<HashMap<u64, Vec<u64>>>,
    units: Shared<HashMap<u64, nvrtc::Unit>>,
    links: Shared<HashMap<u64, links::Link>>,
    modules: Shared<HashMap<u64, cuda::modules::Module>>,
    graphs: Shared<HashMap<u64, cuda::graphs::Graph>>,
    /// For a compilation or link that was altered: the one whose outputs the program gets.
    stand_ins: Shared<HashMap<u64, u64>>,
}

/// Drops what is kept of an object that has ended.
pub fn forget(process: &Process, name: Handle, raw: u64) {
    let (tracer, state) = (process.tracer, &process.hooks);
    let is_gone = || tracer.handles.find_alive(name.kind, raw).is_none();
    match &gputrace_trace::table::dictionary().kinds[usize::from(name.kind)][..] {
        "program" => remove_if(&state.programs, raw, is_gone),
        "cmdbuf" => remove_if(&state.command_buffers, raw, is_gone),
        "module" if is_gone() => {
            process.forget_kernels_of(raw);
            remove_if(&state.modules, raw, is_gone);
        }
        _ => {}
    }
}

/// Asks under the lock, as the driver may have given the handle to another thread by now.
fn remove_if<T>(kept: &Shared<HashMap<u64, T>>, raw: u64, is_gone: impl Fn() -> bool) {
    let mut all = kept.lock();
    if is_gone() {
        all.remove(&raw);
    }
}

/// How a hook has changed a call. The log shows the call as the program made it.
#[derive(Default)]
pub struct Detour {
    /// They are made only once the hook has returned, and undone after the call.
    pub rewrites: Vec<(&'static Member, u64)>,
    /// A function to call instead.
    pub target: Option<usize>,
    /// A status to give, without calling any.
    pub answer: Option<i32>,
    /// That is `--fail`'s.
    pub is_injected: bool,
    pub sequel: Option<Sequel>,
    pub inspection: Option<crate::buffers::Inspection>,
    pub timing: Option<crate::timing::Timing>,
    /// For a call that may build something.
    pub stack: Option<StackId>,
}

/// A call, as a hook sees it.
pub struct Hooked<'a> {
    pub call: &'a Call,
    pub thread: &'a mut Thread,
    pub detour: &'a mut Detour,
    /// These three are zero before the call.
    pub code: i32,
    pub duration_ns: u64,
    pub result: u64,
}

impl Hooked<'_> {
    pub fn function(&self) -> &'static Function {
        self.call.plan().function
    }

    fn family(&self) -> &'static str {
        family(&self.function().name)
    }

    fn state(&self) -> &'static State {
        &self.thread.process.hooks
    }

    pub fn driver(&self) -> Driver {
        Driver(self.call.capture.target)
    }

    pub fn param(&self, names: &str) -> Option<&'static Member> {
        self.call.capture.param_named(names)
    }

    pub fn arg(&self, names: &str) -> u64 {
        self.call.capture.arg(names)
    }

    /// The handle that a parameter points to.
    fn arg_behind(&self, names: &str) -> Option<u64> {
        self.memory().word(self.arg(names))
    }

    fn text(&self, names: &str) -> Option<String> {
        self.memory().string(self.arg(names), usize::MAX).map(text_of)
    }

    /// An array of strings, less those that cannot be read.
    fn strings(&self, names: &str, count: &str) -> Vec<Vec<u8>> {
        let memory = self.memory();
        let strings = memory.words(self.arg(names), self.arg(count)).into_iter();
        strings.filter_map(|string| Some(memory.string(string, usize::MAX)?.into())).collect()
    }

    /// Direct once the call has succeeded, and otherwise checked.
    pub fn memory(&self) -> Memory {
        self.call.capture.memory(self.call.stage)
    }

    /// Whatever `value` points to must outlive the call.
    pub fn rewrite(&mut self, names: &str, value: u64) {
        let param = self.param(names).expect("a hook rewrites its own function's parameters");
        self.detour.rewrites.push((param, value));
    }

    /// Calls the driver's `name` instead, with these arguments, which must all go in registers.
    fn redirect(&mut self, name: &str, arguments: &[u64]) -> Option<()> {
        let api = self.thread.tracer.api;
        let params = &api.functions[usize::from(api.function_id(name)?)].params;
        self.detour.target = Some(self.driver().find(name)?);
        // On the stack, only the words that the caller has pushed are there.
        assert!(params.len() == arguments.len() && params.iter().all(|param| self.call.capture.arguments.holds(param)));
        self.detour.rewrites.extend(params.iter().zip(arguments.iter().copied()));
        Some(())
    }

    fn slot(&self, kind: &str, raw: u64) -> Option<&'static Slot> {
        let tracer = self.thread.tracer;
        tracer.handles.slot(tracer.kind(kind), raw)
    }

    fn name_of(&self, kind: &str, raw: u64) -> String {
        self.thread.tracer.name_of(kind, raw)
    }

    /// The handles that the driver has put in an output array.
    fn filled(&self, array: &str) -> Vec<u64> {
        self.param(array).map(|array| self.call.capture.filled(array)).unwrap_or_default()
    }

    /// A forked child cannot use the library after this.
    pub fn note_start(&mut self, library: Library) {
        let process = self.thread.process;
        let start = || Box::new((process.info.pid, self.thread.stack(&self.call.capture, Depth::Whole)));
        process.tracer.starts[library as usize].get_or_init(start);
    }

    /// Before a call that may build something.
    fn take_stack(&mut self) {
        self.detour.stack = self.thread.stack(&self.call.capture, Depth::Whole);
    }

    /// This call, as a build.
    fn build(&self, object: String, options: String, logs: Vec<BuildLog>) -> Build {
        let (function, duration_ns) = (self.function().name.clone(), self.duration_ns);
        Build {
            object,
            function,
            sources: Vec::new(),
            options,
            duration_ns,
            succeeded: self.code == 0,
            logs,
            stack: self.detour.stack,
        }
    }
}

fn sequel(work: impl FnOnce(&mut Hooked) + 'static) -> Option<Sequel> {
    Some(Box::new(work))
}

/// Strings as C takes an array of them.
struct CStrings {
    _strings: Vec<Vec<u8>>,
    pointers: Vec<*const u8>,
}

impl CStrings {
    fn new(strings: impl IntoIterator<Item = impl AsRef<[u8]>>) -> CStrings {
        let strings: Vec<_> = strings.into_iter().map(|string| crate::driver::terminated(string.as_ref())).collect();
        CStrings { pointers: strings.iter().map(|string| string.as_ptr()).collect(), _strings: strings }
    }
}

fn joined(options: &[Vec<u8>]) -> String {
    options.iter().map(text_of).collect::<Vec<_>>().join(" ")
}
