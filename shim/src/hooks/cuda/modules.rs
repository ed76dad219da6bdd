//! Loading modules and libraries, and taking kernels from them.

use super::jit::Jit;
use crate::builds::{Files, Input, build_log};
use crate::capture::memory::Memory;
use crate::driver::{Driver, terminated};
use crate::hooks::{Hooked, Sequel, sequel};
use crate::kernels::Signatures;
use crate::kernels::cuda::{Origin, UNKNOWN_OWNER};
use crate::objects;
use crate::process::Process;
use gputrace_api::Library;
use gputrace_trace::event::Build;
use gputrace_trace::explain::builds::Code;
use gputrace_trace::image::{self, Format, Image};
use std::sync::Arc;

/// The statuses that come from the image and the JIT: success, an invalid image, no binary for the GPU,
/// invalid PTX, no JIT, too new PTX, a disabled JIT, and a failed link.
const COMPILED: [i32; 8] = [0, 200, 209, 218, 221, 222, 223, 302];

#[derive(Clone)]
pub struct Module {
    /// Whose unloading ends it: its own, or its library's.
    owner: u64,
    signatures: Arc<[Arc<Signatures>]>,
    code: Arc<Code>,
    /// For `--capture`.
    image: Option<Arc<[u8]>>,
    /// A library may be compiled later, for another device.
    _jit: Option<Arc<Jit>>,
}

impl Process {
    /// These are of a module or library, by its handle.
    pub fn code_in(&self, module: u64) -> Option<Code> {
        self.hooks.modules.get(&module).map(|module| (*module.code).clone())
    }

    pub fn image_in(&self, module: u64) -> Option<Arc<[u8]>> {
        self.hooks.modules.get(&module)?.image
    }

    pub fn kernels_in(&self, module: u64) -> Vec<String> {
        let signatures = self.hooks.modules.get(&module).map(|module| module.signatures).unwrap_or_default();
        signatures.iter().flat_map(|signatures| signatures.symbols()).cloned().collect()
    }
}

/// Each device's architecture: 90 for `sm_90`.
fn architectures(driver: Driver) -> Option<Vec<u32>> {
    (0..driver.gpu_count()?).map(|device| driver.architecture(device)).collect()
}

/// Whether the driver has to compile: the image has PTX, and some device has no cubin in it.
fn needs_jit(driver: Driver, image: &Image) -> bool {
    let of = |format| image.parts.iter().filter(move |part| part.format == format);
    let lacks_cubin = |&sm: &u32| !of(Format::Cubin).any(|cubin| cubin.sm / 10 == sm / 10 && cubin.sm <= sm);
    image.format != Format::Cubin
        && of(Format::Ptx).next().is_some()
        && (of(Format::Cubin).next().is_none() || architectures(driver).iter().flatten().any(lacks_cubin))
}

/// Has the call load what is at `address`, with the JIT's options.
fn reroute(call: &mut Hooked, jit: &Jit, address: u64, is_altered: bool) -> Option<()> {
    if call.family().starts_with("cuModule") {
        let [count, keys, values] = jit.arguments();
        return call.redirect("cuModuleLoadDataEx", &[call.arg("module"), address, count, keys, values]);
    }
    // The two library loads differ in no other parameter.
    if is_altered {
        call.detour.target = Some(call.driver().find("cuLibraryLoadData")?);
        call.rewrite("code fileName", address);
    }
    jit.install(call);
    Some(())
}

pub fn load(call: &mut Hooked) -> Option<Sequel> {
    let is_library = call.family().starts_with("cuLibrary");
    let (path, address) =
        (call.param("fname fileName").map(|_| call.arg("fname fileName")), call.arg("image fatCubin code"));
    let newest = call.thread.settings().replace.as_ref().and_then(|_| architectures(call.driver())?.into_iter().min());
    let input = match path {
        Some(path) => Input::in_file(call.thread, path, newest),
        None => Input::in_memory(call.thread, address, None, newest),
    };
    let altered = input.product.altered;
    let image = altered.map_or(input.image.clone(), |altered| image::inspect(&altered));
    let is_compiled = image.is_some_and(|image| needs_jit(call.driver(), &image));
    if is_compiled {
        call.take_stack();
    }
    let jit = (is_compiled || altered.is_some()).then(|| Jit::for_call(call)).flatten().map(Arc::new);

    // A file's PTX must be in memory to be loaded with options.
    let from_file = input.bytes.as_deref().filter(|_| path.is_some() && jit.is_some() && !is_library).map(terminated);
    let address = altered.or(from_file.as_deref()).map_or(input.address, |bytes| bytes.as_ptr() as u64);
    if jit.as_ref().and_then(|jit| reroute(call, jit, address, altered.is_some())).is_none() && altered.is_some() {
        call.thread.notice(format!(
            "{} cannot be given an altered image here, so it loads the original after all",
            call.family()
        ));
    }
    sequel(move |call| {
        drop(from_file);
        let handle = (call.code == 0).then(|| call.arg_behind("module library")).flatten();
        let object = call.name_of(if is_library { "library" } else { "module" }, handle.unwrap_or(0));
        input.report(call.thread, &object);
        let log = jit.as_ref().map(|jit| jit.finish_step());
        let code = Arc::new(input.code(call.code != 0 || log.as_ref().is_some_and(|log| !log.is_empty())));
        call.thread.refused_image = (call.code != 0).then(|| (*code).clone());
        if let (Some(jit), Some(log), true) = (&jit, log, is_compiled && COMPILED.contains(&call.code)) {
            // A library's load succeeds whatever its JIT says, and the error comes with the first kernel.
            let succeeded = call.code == 0 && !log.contains("fatal");
            let source = (!log.is_empty()).then(|| input.ptx()).flatten();
            let build = call.build(object, jit.describe(), vec![build_log(None, log, source.as_deref(), &[])]);
            let build = Build { succeeded, sources: Vec::from_iter(input.source_id()), ..build };
            call.thread.report_build(build, input.folder(), altered.is_some(), Files::default);
        }
        if let Some(handle) = handle {
            call.state().modules.lock().insert(
                handle,
                Module {
                    owner: handle,
                    code,
                    image: call
                        .thread
                        .settings()
                        .capture
                        .as_ref()
                        .and(altered.or(input.bytes.as_deref()))
                        .map(Arc::from),
                    signatures: input.product.signatures.into(),
                    _jit: jit.filter(|_| is_library),
                },
            );
        }
    })
}

pub fn unload(call: &mut Hooked) -> Option<Sequel> {
    // Before the call: once it returns, another thread may have been given the handle.
    let handle = call.arg("hmod library");
    call.thread.process.forget_kernels_of(handle);
    call.thread.process.forget_kernels_of(UNKNOWN_OWNER);
    let module = call.state().modules.lock().remove(&handle)?;
    sequel(move |call| {
        if call.code != 0 {
            std::mem::forget(module)
        }
    })
}

pub fn module_of_library(call: &mut Hooked) -> Option<()> {
    let (library, module) = (call.state().modules.get(&call.arg("library"))?, call.arg_behind("pMod")?);
    call.state().modules.lock().insert(module, library);
    Some(())
}

pub fn context_gone(call: &mut Hooked) -> Option<()> {
    call.thread.process.forget_kernels_of(UNKNOWN_OWNER);
    call.param("dev").and_then(|_| objects::context_ended(call.thread, &call.call.capture))
}

/// The call gives no names, and its handles may be those of kernels that are gone.
pub fn enumerated(call: &mut Hooked) -> Option<()> {
    let owner = call.state().modules.get(&call.arg("mod lib")).map(|module| module.owner);
    let (process, handles) = (
        call.thread.process,
        Memory::CHECKED.words(call.arg("functions kernels"), call.arg("numFunctions numKernels")),
    );
    for &handle in handles.iter().filter(|&&handle| call.slot("kernel", handle).is_some()) {
        process.tracer.handles.find_or_name(process.tracer.kinds.kernel, handle, Library::Cuda);
    }
    for handle in handles
        .into_iter()
        .filter(|handle| process.kernel_origin(*handle).is_some_and(|origin| Some(origin.owner) != owner))
    {
        process.set_kernel_origin(handle, None);
    }
    Some(())
}

pub fn named_kernel(call: &mut Hooked) -> Option<()> {
    let module = call.state().modules.get(&call.arg("hmod library"));
    let (owner, signatures) =
        module.map_or((UNKNOWN_OWNER, Arc::default()), |module| (module.owner, module.signatures));
    let is_kernel = call.family() == "cuLibraryGetKernel";
    let origin = call.text("name").map(|symbol| Origin { symbol: symbol.into(), is_kernel, owner, signatures });
    call.thread.process.set_kernel_origin(call.arg_behind("hfunc pKernel")?, origin);
    Some(())
}

pub fn function_of_kernel(call: &mut Hooked) -> Option<()> {
    let process = call.thread.process;
    let origin = process.kernel_origin(call.arg("kernel")).map(|kernel| Origin { is_kernel: false, ..kernel });
    process.set_kernel_origin(call.arg_behind("pFunc")?, origin);
    call.thread.keep_function(&call.call.capture)
}
