//! Loading modules and libraries, and taking kernels from them.

use super::jit::Jit;
use crate::builds::{Files, Input, build_log};
use crate::driver::{Driver, function, ok, terminated};
use crate::hooks::{Hooked, Sequel, sequel};
use crate::kernels::Signatures;
use crate::kernels::cuda::Origin;
use gputrace_trace::event::Build;
use gputrace_trace::image::{self, Format, Image};
use std::sync::Arc;

const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: i32 = 76;

/// The statuses that come from the image and the JIT: success, an invalid image, no binary for the GPU,
/// invalid PTX, no JIT, too new PTX, a disabled JIT, and a failed link.
const COMPILED: [i32; 8] = [0, 200, 209, 218, 221, 222, 223, 302];

#[derive(Clone)]
pub struct Module {
    signatures: Arc<[Arc<Signatures>]>,
    /// A library may be compiled later, for another device.
    _jit: Option<Arc<Jit>>,
}

/// Whether the driver has to compile: the image has PTX, and some device has no cubin in it.
fn needs_jit(driver: Driver, image: &Image) -> Option<bool> {
    let of = |format| image.parts.iter().filter(move |part| part.format == format);
    if image.format == Format::Cubin || of(Format::Ptx).next().is_none() || of(Format::Cubin).next().is_none() {
        return Some(image.format != Format::Cubin && of(Format::Ptx).next().is_some());
    }
    let (get, mut count) =
        (function!(driver, "cuDeviceGetAttribute", (value: &mut u32, attribute: i32, device: i32))?, 0);
    ok(function!(driver, "cuDeviceGetCount", (count: &mut i32))?(&mut count))?;
    let lacks_cubin = |device| {
        let (mut major, mut minor) = (0, 0);
        get(&mut major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
        get(&mut minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
        !of(Format::Cubin).any(|cubin| cubin.sm / 10 == major && cubin.sm % 10 <= minor)
    };
    Some((0..count).any(lacks_cubin))
}

pub fn load(call: &mut Hooked) -> Option<Sequel> {
    let is_library = call.family().starts_with("cuLibrary");
    let (path, address) =
        (call.param("fname fileName").map(|_| call.arg("fname fileName")), call.arg("image fatCubin code"));
    let input = match path {
        Some(path) => Input::in_file(call.thread, path),
        None => Input::in_memory(call.thread, address, None),
    };
    let altered = input.product.altered;
    let image = altered.map_or(input.image.clone(), |altered| image::inspect(&altered));
    let is_compiled = image.is_some_and(|image| needs_jit(call.driver(), &image) == Some(true));
    let jit = (is_compiled || altered.is_some()).then(|| Jit::for_call(call)).flatten().map(Arc::new);

    // A file's PTX must be in memory to be loaded with options.
    let from_file = input.bytes.as_deref().filter(|_| path.is_some() && jit.is_some() && !is_library).map(terminated);
    if let Some(jit) = &jit {
        let address = altered.or(from_file.as_deref()).map_or(input.address, |bytes| bytes.as_ptr() as u64);
        let [count, keys, values] = jit.arguments();
        if !is_library {
            call.redirect("cuModuleLoadDataEx", &[call.arg("module"), address, count, keys, values]);
        } else {
            jit.install(call);
        }
        // The two library loads differ in no other parameter.
        if is_library && altered.is_some() {
            call.detour.target = Some(call.driver().find("cuLibraryLoadData")?);
            call.rewrite("code fileName", address);
        }
    }
    sequel(move |call| {
        drop(from_file);
        let handle = (call.code == 0).then(|| call.arg_behind("module library")).flatten();
        let object = call.name_of(if is_library { "library" } else { "module" }, handle.unwrap_or(0));
        input.report(call.thread, &object);
        let log = jit.as_ref().map(|jit| jit.finish_step());
        if let (Some(jit), Some(log), true) = (&jit, log, is_compiled && COMPILED.contains(&call.code)) {
            // A library's load succeeds whatever its JIT says, and the error comes with the first kernel.
            let succeeded = call.code == 0 && !log.contains("fatal");
            let source = (!log.is_empty()).then(|| input.ptx()).flatten();
            let build = call.build(object, jit.describe(), vec![build_log(None, log, source.as_deref())]);
            call.thread.report_build(Build { succeeded, ..build }, input.own_folder(), Files::default);
        }
        if let Some(handle) = handle {
            call.state().modules.lock().insert(
                handle,
                Module { signatures: input.product.signatures.into(), _jit: jit.filter(|_| is_library) },
            );
        }
    })
}

pub fn unload(call: &mut Hooked) -> Option<Sequel> {
    // Before the call: once it returns, another thread may have been given the handle.
    let module = call.state().modules.lock().remove(&call.arg("hmod library"))?;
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

pub fn function(call: &mut Hooked) -> Option<()> {
    let (origins, is_kernel) = (&call.thread.process.kernels.origins, call.family() == "cuLibraryGetKernel");
    let handle = call.arg_behind("hfunc pKernel pFunc")?;
    let origin = match call.text("name") {
        Some(symbol) => {
            let signatures = call.state().modules.get(&call.arg("hmod library")).map(|module| module.signatures);
            Some(Origin { symbol: symbol.into(), is_kernel, signatures: signatures.unwrap_or_default() })
        }
        None => origins.get(&call.arg("kernel")).map(|kernel| Origin { is_kernel, ..kernel }),
    };
    let old = match origin.clone() {
        Some(origin) => origins.lock().insert(handle, origin),
        None => origins.lock().remove(&handle),
    };
    // Programs ask again for kernels that they have. Otherwise the address was an unloaded kernel's.
    let is_same =
        |(old, new): (Origin, Origin)| old.symbol == new.symbol && Arc::ptr_eq(&old.signatures, &new.signatures);
    if !old.zip(origin).is_some_and(is_same) {
        call.slot("kernel", handle)?.set_kernel(None);
    }
    Some(())
}
