//! Building, compiling and linking, which may finish after the call has returned.

use super::{Built, Program, binaries_of, devices_of};
use crate::builds::{Files, Product, build_log};
use crate::driver::{Driver, terminated, text_of};
use crate::guard::Uncancellable;
use crate::hooks::{Hooked, Sequel, sequel};
use crate::shared::Shared;
use crate::thread::{self, Thread};
use gputrace_trace::event::Build;
use gputrace_trace::options::Topic;
use std::sync::Arc;
use std::time::Instant;

const CL_DEVICE_NAME: u32 = 0x102b;
const CL_DEVICE_VERSION: u32 = 0x102f;
const CL_PROGRAM_KERNEL_NAMES: u32 = 0x1168;
const CL_PROGRAM_BUILD_STATUS: u32 = 0x1181;
const CL_PROGRAM_BUILD_LOG: u32 = 0x1183;
const CL_BUILD_ERROR: i32 = -2;

/// The statuses that say that the program and devices were good: success, and bad code or options
/// in a build, compilation or link.
const ATTEMPTED: [i32; 7] = [0, -11, -15, -17, -43, -66, -67];

pub const ASK_FOR_NAMES: &str = "-cl-kernel-arg-info";

/// One build. A driver may call back at any time, even twice, so one with a callback is never freed.
struct Job {
    driver: Driver,
    function: &'static str,
    program: Arc<Program>,
    /// Empty for all of the program's.
    devices: Vec<u64>,
    options: String,
    start: Instant,
    notify: Option<(usize, u64)>,
    progress: Shared<Progress>,
}

#[derive(Default)]
enum Progress {
    #[default]
    InCall,
    /// The callback came during the call. It may have released the program, so it has taken the results.
    CalledBack(Results),
    Returned,
    Reported,
}

struct Results {
    build: Build,
    outputs: Files,
}

fn knows_argument_names(driver: Driver, program: u64) -> bool {
    let version = |device| text_of(driver.info("clGetDeviceInfo", device, CL_DEVICE_VERSION).unwrap_or_default());
    devices_of(driver, program).into_iter().all(|device| version(device).as_str() >= "OpenCL 1.2")
}

/// Works out the options that the driver gets, and notes what the program must not come to see.
fn choose_options(call: &Hooked, program: &Program) -> String {
    let (settings, given) = (call.thread.settings(), call.text("options"));
    let (mut options, mut built) = (given.clone().unwrap_or_default(), Built::default());
    if program.source.is_none() {
        return options;
    }
    built.is_whole = call.family() == "clBuildProgram";
    built.is_altered = program.replacement.is_some() || settings.build_options.is_some();
    built.has_added_names = built.is_whole
        && (settings.wants(Topic::Calls) || settings.wants(Topic::Errors))
        && !options.contains(ASK_FOR_NAMES)
        && knows_argument_names(call.driver(), call.arg("program"));
    if let Some((extra, _)) = &settings.build_options {
        options = format!("{options} {extra}").trim_start().into();
    }
    built.options = (built.has_added_names || built.is_altered).then_some(given);
    *program.built.lock() = built;
    options
}

fn linked_program(call: &mut Hooked) -> Program {
    let inputs = call.memory().words(call.arg("input_programs"), call.arg("num_input_programs"));
    let inputs: Vec<_> = inputs.into_iter().filter_map(|input| call.program(input)).collect();
    let folders: Vec<_> = inputs.iter().filter_map(|input| input.folder.clone()).collect();
    let program = Program { folder: Some(call.thread.dump_link(&folders)), ..Program::default() };
    program.built.lock().is_altered = inputs.iter().any(|input| input.built.lock().is_altered);
    program
}

pub fn build(call: &mut Hooked) -> Option<Sequel> {
    let is_link = call.family() == "clLinkProgram";
    let program =
        if is_link { Arc::new(linked_program(call)) } else { call.program(call.arg("program")).unwrap_or_default() };
    let options = choose_options(call, &program);
    let (is_changed, has_added_names) = {
        let built = program.built.lock();
        (built.options.is_some(), built.has_added_names)
    };
    let passed =
        terminated(format!("{options} {}", if has_added_names { ASK_FOR_NAMES } else { "" }).trim().as_bytes());
    if is_changed {
        call.rewrite("options", passed.as_ptr() as u64);
    }
    let job = Arc::new(Job {
        driver: call.driver(),
        function: &call.function().name,
        program,
        devices: call.memory().words(call.arg("device_list"), call.arg("num_devices")),
        options,
        start: Instant::now(),
        notify: Some((call.arg("pfn_notify") as usize, call.arg("user_data"))).filter(|notify| notify.0 != 0),
        progress: Shared::default(),
    });
    if job.notify.is_some() {
        call.rewrite("pfn_notify", on_finished as *const () as u64);
        call.rewrite("user_data", Arc::into_raw(job.clone()) as u64);
    }
    sequel(move |call| {
        drop(passed);
        let handle = if is_link { call.result } else { call.arg("program") };
        if is_link && handle != 0 {
            call.state().programs.lock().insert(handle, job.program.clone());
        }
        let is_over = job.notify.is_none() || call.code != 0;
        let progress =
            std::mem::replace(&mut *job.progress.lock(), if is_over { Progress::Reported } else { Progress::Returned });
        let mut results = match progress {
            Progress::CalledBack(results) => results,
            _ if is_over && ATTEMPTED.contains(&call.code) => job.results(call.thread, handle),
            _ => return,
        };
        *job.progress.lock() = Progress::Reported;
        results.build.succeeded &= call.code == 0;
        job.report(call.thread, handle, results);
    })
}

unsafe extern "C-unwind" fn on_finished(program: u64, job: &'static Job) {
    thread::local().with_thread(|thread| {
        let _uncancellable = Uncancellable::begin();
        let results = job.results(thread, program);
        let mut progress = job.progress.lock();
        match *progress {
            Progress::InCall => *progress = Progress::CalledBack(results),
            Progress::Returned => {
                *progress = Progress::Reported;
                drop(progress);
                job.report(thread, program, results);
            }
            _ => {}
        }
    });
    let Some((notify, user_data)) = job.notify else { return };
    // SAFETY: it is the program's callback, and gets what the driver would have given it.
    unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn(u64, u64)>(notify)(program, user_data) }
}

impl Job {
    /// A link that fails may leave no program, and so no log.
    fn results(&self, thread: &Thread, handle: u64) -> Results {
        let (driver, duration_ns) = (self.driver, self.start.elapsed().as_nanos() as u64);
        let get = driver.info_for("clGetProgramBuildInfo").filter(|_| handle != 0);
        let devices =
            if self.devices.is_empty() && handle != 0 { devices_of(driver, handle) } else { self.devices.clone() };
        let info = |device, key| get.as_ref().and_then(|get| get(handle, device, key));
        let succeeded = devices.iter().all(|&device| {
            info(device, CL_PROGRAM_BUILD_STATUS).is_none_or(|status| status != CL_BUILD_ERROR.to_le_bytes())
        });
        let tracer = thread.process.tracer;
        let log = |&device: &u64| {
            // A context that was made from a type of device has never shown its devices.
            tracer.handles.find_or_name(tracer.kind("device"), device);
            let name = || text_of(driver.info("clGetDeviceInfo", device, CL_DEVICE_NAME).unwrap_or_default());
            let label = (devices.len() > 1).then(|| format!("{} ({})", tracer.name_of("device", device), name()));
            let source = self.program.replacement.or(self.program.source.as_deref());
            Some(build_log(label, text_of(info(device, CL_PROGRAM_BUILD_LOG)?), source))
        };
        let (function, options, logs) =
            (self.function.into(), self.options.clone(), devices.iter().filter_map(log).collect());

        let mut outputs = Files::default();
        if succeeded && handle != 0 && thread.settings().dump.is_some() && !self.program.built.lock().is_altered {
            // A program that came from binaries has them in its folder already.
            let binaries = (self.program.source.is_some() || self.function == "clLinkProgram")
                .then(|| binaries_of(driver, handle));
            for (number, binary) in
                (1..).zip(binaries.flatten().unwrap_or_default()).filter(|(_, binary)| !binary.is_empty())
            {
                outputs.add_binary(&format!("device{number}-"), &binary);
                let folders = self.program.folder.iter().cloned().collect();
                let object = thread.process.tracer.name_of("program", handle);
                thread.add_product(&binary, Product { object, folders, ..Default::default() });
            }
            let names = text_of(driver.info("clGetProgramInfo", handle, CL_PROGRAM_KERNEL_NAMES).unwrap_or_default());
            outputs.kernels = names.split_terminator(';').map(String::from).collect();
        }
        Results { build: Build { object: String::new(), function, options, duration_ns, succeeded, logs }, outputs }
    }

    fn report(&self, thread: &mut Thread, handle: u64, Results { build, outputs }: Results) {
        let folder = self.program.folder.as_deref().filter(|_| !self.program.built.lock().is_altered);
        thread.report_build(
            Build { object: thread.process.tracer.name_of("program", handle), ..build },
            folder,
            || outputs,
        );
    }
}
