//! The outcome of a build, which may come after its call has returned.

use super::{Program, binaries_of, devices_of};
use crate::builds::{Files, Product, build_log};
use crate::driver::{CL_DEVICE_NAME, CL_PROGRAM_KERNEL_NAMES, Driver, text_of};
use crate::guard::Uncancellable;
use crate::hooks::Hooked;
use crate::shared::Shared;
use crate::thread::{self, Thread};
use gputrace_api::Library;
use gputrace_trace::event::Build;
use gputrace_trace::recording::BlobId;
use gputrace_trace::stack::StackId;
use std::sync::Arc;
use std::time::Instant;

const CL_PROGRAM_BUILD_STATUS: u32 = 0x1181;
const CL_PROGRAM_BUILD_LOG: u32 = 0x1183;
const CL_BUILD_ERROR: i32 = -2;

/// A driver may call back at any time, even twice, so a job with a callback is never freed. Once
/// reported, it holds little.
pub struct Job {
    notify: Option<(usize, u64)>,
    progress: Shared<Progress>,
}

enum Progress {
    InCall(Request),
    /// The callback came during the call. It may have released the program, so it took the results.
    CalledBack(Request, Box<Results>),
    Returned(Request),
    Reported,
}

type Request = Arc<Details>;

struct Details {
    driver: Driver,
    function: &'static str,
    program: Arc<Program>,
    /// A compilation's headers with their names, or a link's inputs.
    parts: Vec<(String, Arc<Program>)>,
    /// Empty for all of the program's.
    devices: Vec<u64>,
    options: String,
    start: Instant,
    stack: Option<StackId>,
}

struct Results {
    build: Build,
    outputs: Files,
}

impl Job {
    pub fn start(
        call: &mut Hooked,
        program: &Arc<Program>,
        options: String,
        parts: &[Arc<Program>],
        names: &[Vec<u8>],
    ) -> Arc<Job> {
        let named = |(at, part): (usize, &Arc<Program>)| (names.get(at).map(text_of).unwrap_or_default(), part.clone());
        let request = Details {
            driver: call.driver(),
            function: &call.function().name,
            program: program.clone(),
            parts: parts.iter().enumerate().map(named).collect(),
            devices: call.memory().words(call.arg("device_list"), call.arg("num_devices")),
            options,
            start: Instant::now(),
            stack: call.detour.stack,
        };
        let notify = Some((call.arg("pfn_notify") as usize, call.arg("user_data"))).filter(|notify| notify.0 != 0);
        let job = Arc::new(Job { notify, progress: Shared::new(Progress::InCall(request.into())) });
        if notify.is_some() {
            call.rewrite("pfn_notify", on_finished as *const () as u64);
            call.rewrite("user_data", Arc::into_raw(job.clone()) as u64);
        }
        job
    }

    pub fn returned(&self, call: &mut Hooked, handle: u64, was_attempted: bool) {
        let mut progress = self.progress.lock();
        let (request, results) = match std::mem::replace(&mut *progress, Progress::Reported) {
            Progress::InCall(request) if self.notify.is_some() && call.code == 0 => {
                return *progress = Progress::Returned(request);
            }
            Progress::InCall(request) if was_attempted => (request, None),
            Progress::CalledBack(request, results) => (request, Some(*results)),
            _ => return,
        };
        drop(progress);
        let mut results = results.unwrap_or_else(|| request.results(call.thread, handle));
        results.build.succeeded &= call.code == 0;
        request.report(call.thread, handle, results);
    }

    fn finished(&self, thread: &mut Thread, handle: u64) {
        let request = match &*self.progress.lock() {
            Progress::InCall(request) | Progress::Returned(request) => request.clone(),
            _ => return,
        };
        let results = request.results(thread, handle);
        let mut progress = self.progress.lock();
        match *progress {
            Progress::InCall(_) => *progress = Progress::CalledBack(request, results.into()),
            Progress::Returned(_) => {
                *progress = Progress::Reported;
                drop(progress);
                request.report(thread, handle, results);
            }
            _ => {}
        }
    }
}

unsafe extern "C-unwind" fn on_finished(program: u64, job: &'static Job) {
    thread::local().with_thread(|thread| {
        let _uncancellable = Uncancellable::begin();
        job.finished(thread, program);
    });
    let Some((notify, user_data)) = job.notify else { return };
    // SAFETY: it is the program's callback, and gets what the driver would have given it.
    unsafe { std::mem::transmute::<usize, unsafe extern "C-unwind" fn(u64, u64)>(notify)(program, user_data) }
}

impl Details {
    /// A link that fails may leave no program, and so no log.
    fn results(&self, thread: &Thread, handle: u64) -> Results {
        let (driver, tracer, duration_ns) = (self.driver, thread.tracer, self.start.elapsed().as_nanos() as u64);
        let get = driver.info_for("clGetProgramBuildInfo").filter(|_| handle != 0);
        let info = |device, key| get.as_ref().and_then(|get| get(handle, device, key));
        let devices =
            if self.devices.is_empty() && handle != 0 { devices_of(driver, handle) } else { self.devices.clone() };
        let has_failed = |&device: &u64| {
            info(device, CL_PROGRAM_BUILD_STATUS).is_some_and(|status| status == CL_BUILD_ERROR.to_le_bytes())
        };
        let headers: Vec<_> =
            self.parts.iter().filter_map(|(name, header)| Some((name.as_str(), header.text()?))).collect();
        let log = |&device: &u64| {
            // A context that was made from a type of device has never shown its devices.
            tracer.handles.find_or_name(tracer.kind("device"), device, Library::OpenCl);
            let name = || text_of(driver.info("clGetDeviceInfo", device, CL_DEVICE_NAME).unwrap_or_default());
            let label = (devices.len() > 1).then(|| format!("{} ({})", tracer.name_of("device", device), name()));
            Some(build_log(label, text_of(info(device, CL_PROGRAM_BUILD_LOG)?), self.program.text(), &headers))
        };
        let (succeeded, logs) = (!devices.iter().any(has_failed), devices.iter().filter_map(log).collect());
        let build = Build {
            sources: self
                .program
                .text()
                .into_iter()
                .chain(headers.iter().map(|header| header.1))
                .map(BlobId::of)
                .collect(),
            object: String::new(),
            function: self.function.into(),
            options: self.options.clone(),
            duration_ns,
            succeeded,
            logs,
            stack: self.stack,
        };
        let is_dumped = succeeded && handle != 0 && thread.settings().dump.is_some();
        Results { build, outputs: if is_dumped { self.outputs(thread, handle) } else { Files::default() } }
    }

    fn outputs(&self, thread: &Thread, handle: u64) -> Files {
        let mut outputs = Files::default();
        // A program that came from binaries has them in its folder already.
        let is_from_source = self.program.built.lock().recipe.is_some();
        let binaries = is_from_source.then(|| binaries_of(self.driver, handle)).flatten();
        for (number, binary) in (1..).zip(binaries.unwrap_or_default()).filter(|(_, binary)| !binary.is_empty()) {
            outputs.add_binary(&format!("device{number}-"), &binary);
            let (object, folders) =
                (thread.tracer.name_of("program", handle), self.program.folder.iter().cloned().collect());
            thread.process.builds.add_product(&binary, Product { object, folders, ..Product::default() });
        }
        let names = text_of(self.driver.info("clGetProgramInfo", handle, CL_PROGRAM_KERNEL_NAMES).unwrap_or_default());
        outputs.kernels = names.split_terminator(';').map(String::from).collect();
        outputs
    }

    fn report(&self, thread: &mut Thread, handle: u64, Results { build, mut outputs }: Results) {
        let mut headers = String::new();
        for (name, part) in &self.parts {
            let (Some(folder), Some(text)) = (&part.folder, part.text().filter(|_| thread.settings().dump.is_some()))
            else {
                continue;
            };
            // The index should lead from a linked kernel to the source that can be edited.
            let text = text_of(text);
            thread.index_kernels(folder, outputs.kernels.iter().filter(|kernel| text.contains(*kernel)));
            headers.extend((!name.is_empty()).then(|| format!("{}\t{folder}\n", name.escape_debug())));
        }
        if !headers.is_empty() {
            outputs.add("headers.tsv", headers);
        }
        let (object, is_altered) = (thread.tracer.name_of("program", handle), self.program.built.lock().is_altered);
        thread.report_build(Build { object, ..build }, self.program.folder.as_deref(), is_altered, || outputs);
    }
}
