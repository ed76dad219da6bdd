//! Building, compiling and linking: what the driver is asked to do.

use super::recipe::{Recipe, Step};
use super::results::Job;
use super::{Built, Program, devices_of};
use crate::driver::{Driver, terminated, text_of};
use crate::hooks::{Hooked, Sequel, sequel};
use gputrace_trace::options::Topic;
use std::sync::Arc;

const CL_DEVICE_VERSION: u32 = 0x102f;
const ASK_FOR_NAMES: &str = "-cl-kernel-arg-info";

/// The statuses that say that the program and devices were good: success, and bad code or options
/// in a build, compilation or link.
const ATTEMPTED: [i32; 7] = [0, -11, -15, -17, -43, -66, -67];

fn knows_argument_names(driver: Driver, program: u64) -> bool {
    let version = |device| text_of(driver.info("clGetDeviceInfo", device, CL_DEVICE_VERSION).unwrap_or_default());
    devices_of(driver, program).into_iter().all(|device| version(device).as_str() >= "OpenCL 1.2")
}

/// A compilation's headers, or a link's inputs.
fn parts_of(call: &Hooked) -> Vec<Arc<Program>> {
    let handles =
        call.memory().words(call.arg("input_headers input_programs"), call.arg("num_input_headers num_input_programs"));
    handles.into_iter().map(|handle| call.program(handle).unwrap_or_default()).collect()
}

fn step(call: &Hooked, program: &Program, parts: &[Arc<Program>], header_names: &[Vec<u8>]) -> Option<Step> {
    Some(match call.family() {
        "clBuildProgram" => Step::Build(program.source.clone()?),
        "clCompileProgram" => {
            let headers =
                header_names.iter().zip(parts).map(|(name, header)| Some((name.clone(), header.source.clone()?)));
            Step::Compile(program.source.clone()?, headers.collect::<Option<_>>()?)
        }
        _ => Step::Link(parts.iter().map(|input| input.built.lock().recipe.clone()).collect::<Option<_>>()?),
    })
}

fn joined(options: &[u8], more: Option<&str>) -> Vec<u8> {
    more.map_or(options.into(), |more| [options, b" ", more.as_bytes()].concat().trim_ascii_start().into())
}

pub fn build(call: &mut Hooked) -> Option<Sequel> {
    let (settings, is_link, parts) = (call.thread.settings(), call.family() == "clLinkProgram", parts_of(call));
    let program = match is_link {
        true => {
            let folders: Vec<_> = parts.iter().filter_map(|input| input.folder.clone()).collect();
            Arc::new(Program { folder: Some(call.thread.dump_link(&folders)), ..Program::default() })
        }
        false => call.program(call.arg("program")).unwrap_or_default(),
    };

    // Options that cannot be read cannot be added to.
    let given = call.memory().string(call.arg("options"), usize::MAX).map(Vec::from);
    let may_add = program.source.is_some() && (given.is_some() || call.arg("options") == 0);
    let extra = settings.build_options.as_ref().filter(|_| may_add).map(|(extra, _)| extra.as_str());
    let options = joined(given.as_deref().unwrap_or_default(), extra);
    // Some drivers give the names for NULL options, which any added option would end.
    let has_added_names = may_add
        && call.family() == "clBuildProgram"
        && (settings.wants(Topic::Calls) || settings.wants(Topic::Errors) || extra.is_some())
        && !text_of(&options).contains(ASK_FOR_NAMES)
        && knows_argument_names(call.driver(), call.arg("program"));
    let passed = terminated(&joined(&options, has_added_names.then_some(ASK_FOR_NAMES)));
    let has_added_options = has_added_names || extra.is_some();
    if has_added_options {
        call.rewrite("options", passed.as_ptr() as u64);
    }

    // Set now, as a callback may make kernels before the call returns. A program made from an
    // altered binary stays as it is.
    let header_names = call.strings("header_include_names", "num_input_headers");
    let earlier = (is_link || program.source.is_some()).then(|| {
        let is_altered =
            |program: &Program| program.replacement.is_some() || (is_link && program.built.lock().is_altered);
        let built = Built {
            recipe: Some(Arc::new(Recipe {
                options: given,
                step: step(call, &program, &parts, &header_names).unwrap_or(Step::Unknown),
            })),
            has_added_options,
            has_added_names,
            is_altered: extra.is_some() || is_altered(&program) || parts.iter().any(|part| is_altered(part)),
            ..Built::default()
        };
        std::mem::replace(&mut *program.built.lock(), built)
    });

    call.take_stack();
    let job = Job::start(call, &program, text_of(options), &parts, &header_names);
    sequel(move |call| {
        drop(passed);
        let (handle, was_attempted) =
            (if is_link { call.result } else { call.arg("program") }, ATTEMPTED.contains(&call.code));
        if is_link && handle != 0 {
            call.state().programs.lock().insert(handle, program.clone());
        }
        if let Some(earlier) = earlier.filter(|_| !was_attempted) {
            *program.built.lock() = earlier;
        }
        job.returned(call, handle, was_attempted);
    })
}
