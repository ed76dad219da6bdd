//! What is worked out once from the settings and the API table. A forked child shares it.

use crate::arch::Words;
use crate::capture::{self, Outputs, Setter, Steps, Template};
use crate::effort::Effort;
use crate::failures::Faults;
use crate::hooks::{self, Hook};
use crate::objects::{self, Device, Handles, Kinds, Watch};
use crate::pending::Work;
use crate::{arch, guard, sink, startup};
use gputrace_api::{Api, Flow, Function, FunctionId, KindId, Length, Library, Member, Shape, Status, family};
use gputrace_trace::kernel::Kernel;
use gputrace_trace::options::{Settings, Topic};
use gputrace_trace::render::Log;
use gputrace_trace::run::Run;
use gputrace_trace::stack::Node;
use gputrace_trace::stack::StackId;
use gputrace_trace::table;
use once_cell::race::OnceBox;
use std::borrow::Cow;
use std::ops::Range;
use std::path::PathBuf;

/// The calls that may end the events of `--time`, or that those would outlive.
const ENDS_TIMES: [&str; 7] = [
    "cuCtxDestroy",
    "cuCtxDetach",
    "cuGreenCtxDestroy",
    "cuDevicePrimaryCtxRelease",
    "cuDevicePrimaryCtxReset",
    "clReleaseCommandQueue",
    "clReleaseContext",
];

pub struct Tracer {
    pub settings: Settings,
    /// What is wrong with the settings, to be said at the first GPU call.
    pub problems: Vec<String>,
    pub api: &'static Api,
    pub plans: Vec<Plan>,
    pub log: Log<'static>,
    /// The process that made it.
    pub first_pid: u32,
    pub logs_memory: bool,
    /// It matters which work waits for a user event.
    pub follows_gates: bool,
    /// Where each process keeps its files, and where it says that it has had a real failure.
    pub folder: Option<PathBuf>,
    pub failures_folder: Option<PathBuf>,
    /// By library: the first process to start it, with the stack.
    pub starts: [OnceBox<(u32, Option<StackId>)>; 4],
    /// The modules that hold a CUDA runtime.
    pub runtimes: boxcar::Vec<Range<usize>>,
    is_idle: bool,
    pub handles: Handles,
    pub kinds: Kinds,
    pub handle_keys: Box<[bool]>,
    pub devices: boxcar::Vec<Device>,
    /// What stacks are made of, by id less one.
    pub items: boxcar::Vec<Node>,
    /// Of kernels and graphs, by id. It is read without a lock.
    pub descriptions: boxcar::Vec<Kernel>,
    /// The kinds of handle that an OpenCL kernel takes as arguments.
    pub argument_kinds: &'static [KindId],
}

/// What to do at a call of one function.
pub struct Plan {
    pub id: FunctionId,
    pub function: &'static Function,
    pub stack_words: usize,
    pub steps: Steps,
    pub template: Option<Template>,
    /// For a CUDA launch that can take the short way.
    pub launch_mask: Option<Words>,
    /// The live log prints its calls.
    pub is_printed: bool,
    /// Even a successful call is captured: it is logged, names handles, or has a hook.
    pub is_captured: bool,
    /// Its arguments are shown while it is in progress. Otherwise only its name is.
    pub shows_arguments: bool,
    /// There is more to do before it, and after it, than its record.
    pub is_prepared: bool,
    pub is_eventful: bool,
    /// An option or a hook adds to what is always done at its calls.
    pub has_extras: bool,
    /// `--check` applies to it.
    pub is_checked: bool,
    pub is_query: bool,
    /// It is `cuKernelGetFunction`, and eventful only for its hook.
    pub gets_function: bool,
    /// The parameter whose pointee the call overwrites.
    pub inout: Option<&'static Member>,
    /// OpenCL's wait list with its count, and the output event, which programs point into the list.
    pub events: Option<[&'static Member; 3]>,
    /// An output array, and the output that says how much of it was filled. The program may leave
    /// the second NULL.
    pub filled: Option<(&'static Member, &'static Member)>,
    /// OpenCL's `errcode_ret`.
    pub status_param: Option<&'static Member>,
    /// `--stacks` picks it.
    pub takes_stack: bool,
    pub watch: Watch,
    pub work: Option<Work>,
    /// If anything has use for it.
    pub effort: Option<Effort>,
    /// `--time` measures its work, or must read finished times before it.
    pub is_timed: bool,
    pub ends_times: bool,
    pub faults: Faults,
    pub setter: Option<Setter>,
    pub hook: Option<Hook>,
}

pub fn get() -> &'static Tracer {
    static TRACER: OnceBox<Tracer> = OnceBox::new();
    TRACER.get_or_init(|| Box::new(Tracer::new()))
}

impl Tracer {
    fn new() -> Tracer {
        guard::stop_tracing_on_panic();
        let startup = startup::get();
        let (settings, problems) = Settings::from_variables(&startup.variables, &startup.cwd);
        let log = Log::new(&settings, table::dictionary(), sink::is_terminal(&settings));
        let mut api = table::load_api();
        let stack_words: Vec<_> =
            api.functions.iter_mut().map(|function| arch::place_params(&mut function.params)).collect();
        let api: &Api = Box::leak(Box::new(api));
        let kinds = Kinds::new(&api.functions);
        let plan = |(id, (function, stack_words)): (FunctionId, (&'static Function, usize))| {
            let hook = hooks::find(function, &settings);
            let is_logged = settings.record.is_some() || log.prints_calls_of(id);
            let names = &table::dictionary().functions[usize::from(id)];
            let (watch, work) = (Watch::new(function, names, &kinds), Work::new(function, names, api));
            let faults = Faults::new(function, names, &settings);
            let takes_stack = is_logged && settings.stacks.as_ref().is_some_and(|stacks| stacks.matches(names));
            let is_checked = work.as_ref().is_some_and(Work::is_launch)
                && (settings.checks.fault || settings.checks.sync || settings.reads_buffers());
            let (is_summed, times) = (settings.topics().has(Topic::Summary), settings.times_device());
            let effort = Effort::new(function, names, api, watch.kernel.is_some())
                .filter(|_| times || settings.wants(Topic::Summary));
            let is_timed = times && effort.as_ref().is_some_and(Effort::is_on_device);
            let ends_times = times && ENDS_TIMES.contains(&family(&function.name));
            let steps = Steps::new(api, function);
            let uses_arguments = is_logged || is_checked || effort.is_some() || hook.is_some();
            let is_captured = uses_arguments || is_summed || !matches!(steps.outputs, Outputs::None);
            let may_block = watch.is_work && !(watch.is_launch && function.library == Library::Cuda);
            let is_prepared = watch.releases
                || work.is_some()
                || effort.is_some()
                || ends_times
                || faults.may_inject()
                || settings.hang.is_some()
                || matches!(hook, Some(Hook::Around(_)));
            Plan {
                id,
                function,
                stack_words,
                template: (names.has_class("query") && function.library == Library::Cuda && !function.checked)
                    .then(|| Template::new(id, &steps))
                    .flatten(),
                launch_mask: steps.launch.and_then(|_| Words::mask(&function.params, stack_words)),
                steps,
                is_printed: log.prints_calls_of(id),
                is_captured,
                shows_arguments: uses_arguments || settings.hang.is_some() || (settings.run.is_some() && may_block),
                is_prepared,
                is_eventful: is_prepared || takes_stack || hook.is_some() || function.role.is_some(),
                has_extras: is_checked
                    || is_timed
                    || takes_stack
                    || hook.is_some()
                    || faults.may_inject()
                    || settings.hang.is_some(),
                is_checked,
                is_query: names.has_class("query"),
                gets_function: function.name == "cuKernelGetFunction" && !(is_prepared || takes_stack),
                takes_stack,
                watch,
                work,
                effort,
                is_timed,
                ends_times,
                faults,
                inout: function.params.iter().find(|param| flow(param) == Some(Flow::InOut)),
                events: match function.logged_params() {
                    [.., count, list, event] if list.name == "event_wait_list" => Some([count, list, event]),
                    _ => None,
                },
                filled: filled(function),
                status_param: function.params.last().filter(|_| function.status == Status::LastParam),
                setter: Setter::new(function),
                hook,
            }
        };
        let plans = (0..).zip(api.functions.iter().zip(stack_words)).map(plan).collect();
        let mut pointers =
            api.functions.iter().flat_map(|function| &function.params).filter_map(|param| param.shape.pointer());
        let argument_kinds = pointers
            .find_map(|pointer| if let Shape::BytesOrHandle(kinds) = &pointer.to { Some(&kinds[..]) } else { None });
        let (handles, descriptions) = (Handles::new(), boxcar::Vec::new());
        Tracer {
            first_pid: std::process::id(),
            follows_gates: settings.follows_gates(),
            folder: settings.record.clone().or(settings.run.as_ref().map(Run::board_folder)),
            failures_folder: settings.run.as_ref().map(Run::failures_folder).filter(|folder| folder.is_dir()),
            starts: Default::default(),
            runtimes: boxcar::Vec::new(),
            is_idle: settings.is_idle() && problems.is_empty(),
            logs_memory: settings.wants(Topic::Mem),
            kinds,
            handle_keys: capture::handle_keys(api),
            devices: boxcar::Vec::new(),
            items: boxcar::Vec::new(),
            settings,
            problems,
            api,
            plans,
            log,
            handles,
            descriptions,
            argument_kinds: argument_kinds.unwrap_or_default(),
        }
    }

    pub fn kind(&self, name: &str) -> KindId {
        objects::kind_id(name)
    }

    /// A handle as the log shows it. What a failed call would have made is "a module", say.
    pub fn name_of(&self, kind: &str, raw: u64) -> String {
        match self.handles.find(self.kind(kind), raw) {
            Some(handle) => format!("{kind}#{}", handle.number),
            None if raw == 0 => format!("a {kind}"),
            None => format!("{raw:#x}"),
        }
    }

    /// Nothing is asked for, so calls go straight to the driver.
    pub fn is_idle(&self) -> bool {
        self.is_idle
    }
}

impl Plan {
    pub fn status_name(&self, code: i32) -> Cow<'static, str> {
        let dictionary = table::dictionary();
        dictionary.status_name(&dictionary.functions[usize::from(self.id)], code)
    }
}

fn flow(param: &Member) -> Option<Flow> {
    param.shape.pointer().map(|pointer| pointer.flow)
}

fn filled(function: &Function) -> Option<(&Member, &Member)> {
    if function.library != Library::OpenCl || function.checked {
        return None;
    }
    function.params.iter().find_map(|array| {
        array.shape.pointer()?.lengths.iter().find_map(|length| match *length {
            Length::Member(at) => {
                Some((array, &function.params[usize::from(at)])).filter(|(_, count)| flow(count) == Some(Flow::Out))
            }
            Length::Fixed(_) => None,
        })
    })
}
