//! Answers a program's queries as the driver would have, had gputrace not changed its builds.

use super::recipe::{Recipe, Step, Twin};
use super::{CL_INVALID_VALUE, CL_PROGRAM_BINARIES, CL_PROGRAM_BINARY_SIZES, CL_PROGRAM_CONTEXT, CL_PROGRAM_SOURCE};
use super::{Program, binaries_of, devices_of};
use crate::builds::Product;
use crate::capture::memory;
use crate::driver::{
    CL_INVALID_PROGRAM_EXECUTABLE, CL_KERNEL_ARG_ADDRESS_QUALIFIER, CL_KERNEL_PROGRAM, CL_PROGRAM_BUILD_OPTIONS,
    Driver, function, terminated, words_of,
};
use crate::hooks::{Hooked, Sequel};

const CL_KERNEL_ARG_INFO_NOT_AVAILABLE: i32 = -19;

/// Follows the rules of every `clGet*Info`. With no `result`, the buffer is left as it is.
fn answer(call: &mut Hooked, size: usize, result: Option<&[u8]>) {
    let fits = call.arg("param_value") == 0 || call.arg("param_value_size") as usize >= size;
    if fits {
        // SAFETY: the program gave both for the driver to write to, and the first is large enough.
        unsafe {
            memory::write_bytes(call.arg("param_value"), result.unwrap_or_default());
            memory::write(call.arg("param_value_size_ret"), size);
        }
    }
    call.detour.answer = Some(if fits { 0 } else { CL_INVALID_VALUE });
}

pub(super) fn answer_bytes(call: &mut Hooked, result: &[u8]) {
    answer(call, result.len(), Some(result));
}

/// Follows `recipe` in the context of `program`.
fn twin_of(driver: Driver, program: u64, recipe: &Recipe) -> Option<Twin> {
    recipe.follow(driver, *words_of(driver.info("clGetProgramInfo", program, CL_PROGRAM_CONTEXT)?).first()?)
}

pub fn build_info(call: &mut Hooked) -> Option<Sequel> {
    let program =
        call.program(call.arg("program")).filter(|_| call.arg("param_name") as u32 == CL_PROGRAM_BUILD_OPTIONS)?;
    let given = Some(program.built.lock()).filter(|built| built.has_added_options)?.recipe.as_ref()?.options.clone();
    // The driver answers for a device that the program was not built for, or that is not valid.
    let actual = call.driver().info_for("clGetProgramBuildInfo")?(
        call.arg("program"),
        call.arg("device"),
        CL_PROGRAM_BUILD_OPTIONS,
    )?;
    if actual.len() > 1 {
        answer_bytes(call, &terminated(&given.unwrap_or_default()));
    }
    None
}

/// Some drivers have the names without being asked, and some only with no options at all. A tiny
/// kernel, built with the program's own options, tells what this one would have said.
pub fn argument_info(call: &mut Hooked) -> Option<Sequel> {
    let (driver, kernel) = (call.driver(), call.arg("kernel"));
    let id = call.slot("kernel", kernel)?.kernel()?;
    let count = call.thread.tracer.descriptions[id as usize].description.params.as_ref()?.len();
    let handle = *words_of(driver.info("clGetKernelInfo", kernel, CL_KERNEL_PROGRAM)?).first()?;
    let program = call
        .program(handle)
        .filter(|program| program.built.lock().has_added_names && (call.arg("arg_indx") as usize) < count)?;
    let options = program.built.lock().recipe.as_ref()?.options.clone();

    let key = (*devices_of(driver, handle).first()?, options);
    let has_names = call.state().has_argument_names.get(&key).or_else(|| {
        let create = function!(driver, "clCreateKernel", (program: u64, name: *const u8, status: usize) -> u64)?;
        let (release, get) =
            (function!(driver, "clReleaseKernel", (kernel: u64))?, driver.info_for("clGetKernelArgInfo")?);
        let source = b"__kernel void gputrace_probe(int gputrace_value) {}".to_vec().into();
        let twin = twin_of(driver, handle, &Recipe { options: key.1.clone(), step: Step::Build(source) })?;
        let probe = Some(create(twin.handle, c"gputrace_probe".as_ptr().cast(), 0)).filter(|&probe| probe != 0)?;
        let has_names = get(probe, 0, CL_KERNEL_ARG_ADDRESS_QUALIFIER).is_some();
        release(probe);
        Some(has_names)
    })?;
    call.state().has_argument_names.lock().insert(key, has_names);
    call.detour.answer = (!has_names).then_some(CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
    None
}

pub fn program_info(call: &mut Hooked) -> Option<Sequel> {
    let (program, key) = (call.program(call.arg("program"))?, call.arg("param_name") as u32);
    if key == CL_PROGRAM_SOURCE && program.replacement.is_some() {
        answer_bytes(call, &terminated(program.source.as_ref()?));
    }
    if !matches!(key, CL_PROGRAM_BINARY_SIZES | CL_PROGRAM_BINARIES) || !program.built.lock().is_altered {
        return None;
    }
    let Some(binaries) = original_binaries(call, &program) else {
        let object = call.name_of("program", call.arg("program"));
        call.thread
            .notice(format!("the binary of {object} is withheld, so that the altered build stays out of any cache"));
        call.detour.answer = Some(CL_INVALID_PROGRAM_EXECUTABLE);
        return None;
    };
    if key == CL_PROGRAM_BINARY_SIZES {
        answer_bytes(call, &binaries.iter().flat_map(|binary| binary.len().to_le_bytes()).collect::<Vec<_>>());
        return None;
    }
    answer(call, 8 * binaries.len(), None);
    let places = call.memory().words(call.arg("param_value"), binaries.len() as u64);
    for (place, binary) in places.into_iter().zip(&binaries).filter(|_| call.detour.answer == Some(0)) {
        // SAFETY: the program has made each place as large as it was told to, or NULL.
        unsafe { memory::write_bytes(place, binary) };
    }
    None
}

/// `None` if the original does not build, or was linked from binaries.
fn original_binaries(call: &mut Hooked, program: &Program) -> Option<Vec<Vec<u8>>> {
    let (driver, handle) = (call.driver(), call.arg("program"));
    let (known, recipe) = {
        let built = program.built.lock();
        (built.original_binaries.clone(), built.recipe.clone())
    };
    if known.is_some() {
        return known;
    }
    let originals = binaries_of(driver, twin_of(driver, handle, &*recipe?)?.handle)?;
    for (original, altered) in
        originals.iter().zip(binaries_of(driver, handle)?).filter(|(_, altered)| !altered.is_empty())
    {
        call.thread.add_product(
            original,
            Product { object: call.name_of("program", handle), altered: Some(altered.leak()), ..Product::default() },
        );
    }
    program.built.lock().original_binaries = Some(originals.clone());
    Some(originals)
}
