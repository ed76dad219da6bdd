//! Linking, by the CUDA driver or by nvJitLink. The two differ only in [`Linker`].

use super::cuda::jit::Jit;
use super::{Hooked, Sequel, sequel};
use crate::builds::{Files, Input, Product, build_log};
use crate::driver::{Driver, ok, terminated};
use gputrace_trace::event::Build;
use std::sync::Arc;

pub trait Linker: Send + Sync {
    fn options(&self) -> String;
    /// The code for an input that is PTX.
    fn ptx_type(&self) -> u64;
    /// All that has been logged so far. It is called after each step.
    fn log(&self, driver: Driver, handle: u64) -> String;
    /// These act on a handle of gputrace's own, or add to the program's. `bytes` is followed by a NUL.
    fn create(&self, driver: Driver) -> Option<u64>;
    fn add(&self, driver: Driver, handle: u64, input: &Addition, bytes: &[u8]) -> Option<i32>;
    fn destroy(&self, driver: Driver, handle: u64);
    /// What `call`, which has completed the link, has made.
    fn output(&self, call: &Hooked) -> Option<Vec<u8>>;
    /// Completes `twin`, and gives its output, which the program is to get from `call`.
    fn hand_over(&self, call: &Hooked, twin: u64) -> Option<Vec<u8>>;
}

/// How an input is added, but for its bytes.
#[derive(Clone)]
pub struct Addition {
    pub input_type: u32,
    pub name: String,
    /// Only the driver's linker has options for one input.
    pub options: Vec<(u32, u64)>,
}

#[derive(Clone)]
pub struct Link {
    linker: Arc<dyn Linker>,
    /// The inputs as the program gave them, each with a NUL added. Kept only while builds are altered.
    originals: Vec<(Addition, Arc<[u8]>)>,
    is_altered: bool,
    product: Product,
    duration_ns: u64,
    reported_log: String,
}

const HANDLE: &str = "state handle";

pub fn start(call: &Hooked, handle: u64, linker: impl Linker + 'static) {
    let product = Product { object: call.name_of("link", handle), ..Product::default() };
    let link = Link {
        linker: Arc::new(linker),
        originals: Vec::new(),
        is_altered: false,
        product,
        duration_ns: 0,
        reported_log: String::new(),
    };
    call.state().links.lock().insert(handle, link);
}

pub fn add(call: &mut Hooked) -> Option<Sequel> {
    call.take_stack();
    let (handle, is_file) = (call.arg(HANDLE), call.family().ends_with("File"));
    let linker = call.state().links.lock().get(&handle)?.linker.clone();
    let (path, data, size) = (call.arg("path fileName"), call.arg("data"), call.arg("size") as usize);
    let input = if is_file {
        Input::in_file(call.thread, path, None)
    } else {
        Input::in_memory(call.thread, data, Some(size), None)
    };
    let addition = Addition {
        input_type: call.arg("type inputType") as u32,
        name: call.text("name path fileName").unwrap_or_default(),
        options: Jit::for_call(call).iter().flat_map(Jit::inputs).collect(),
    };
    if let Some(altered) = input.product.altered {
        let new_type = if input.product.is_edited_ptx { linker.ptx_type() } else { addition.input_type.into() };
        let (address, size) = (altered.as_ptr() as u64, altered.len() as u64);
        if is_file {
            call.detour.answer = Some(linker.add(
                call.driver(),
                handle,
                &Addition { input_type: new_type as u32, ..addition.clone() },
                altered,
            )?);
        } else {
            [("type inputType", new_type), ("data", address), ("size", size)]
                .into_iter()
                .for_each(|(name, value)| call.rewrite(name, value));
        }
    }
    sequel(move |call| {
        let Some(mut link) = call.state().links.lock().remove(&handle) else { return };
        input.report(call.thread, &link.product.object);
        link.duration_ns += call.duration_ns;
        let log = link.linker.log(call.driver(), handle);
        if call.code != 0 {
            let build = link.build(call, log, input.ptx().as_deref());
            call.thread.report_build(build, input.folder(), input.product.altered.is_some(), Files::default);
        } else if let Some(bytes) = input.bytes.as_ref().filter(|_| call.thread.settings().alters_builds()) {
            link.originals.push((addition, terminated(bytes).into()));
        }
        link.is_altered |= input.product.altered.is_some();
        link.product.folders.extend(input.product.folders);
        link.product.signatures.extend(input.product.signatures);
        call.state().links.lock().insert(handle, link);
    })
}

impl Link {
    /// Links the program's own inputs, and gives that output, which is what the program gets.
    fn hand_over_original(&self, call: &Hooked) -> Option<Vec<u8>> {
        let driver = call.driver();
        let twin = self.linker.create(driver)?;
        let add =
            |(input, bytes): &(Addition, Arc<[u8]>)| ok(self.linker.add(driver, twin, input, bytes.split_last()?.1)?);
        let output = self.originals.iter().try_for_each(add).and_then(|()| self.linker.hand_over(call, twin));
        match output {
            Some(_) => drop(call.state().stand_ins.lock().insert(call.arg(HANDLE), twin)),
            None => self.linker.destroy(driver, twin),
        }
        output
    }

    /// With what `log` has gained since the last report.
    fn build(&mut self, call: &Hooked, log: String, source: Option<&[u8]>) -> Build {
        let new = log.strip_prefix(&self.reported_log).unwrap_or(&log).into();
        self.reported_log = log;
        call.build(self.product.object.clone(), self.linker.options(), vec![build_log(None, new, source, &[])])
    }
}

pub fn complete(call: &mut Hooked) -> Option<Sequel> {
    call.take_stack();
    let mut link = call.state().links.get(&call.arg(HANDLE))?;
    sequel(move |call| {
        let log = link.linker.log(call.driver(), call.arg(HANDLE));
        let build = Build { duration_ns: link.duration_ns + call.duration_ns, ..link.build(call, log, None) };
        let output = (call.code == 0).then(|| link.linker.output(call)).flatten();
        let folder = call.thread.dump_link(&link.product.folders);
        call.thread.report_build(build, Some(&folder), link.is_altered, || {
            let mut files = Files::default();
            output.iter().for_each(|output| files.add_binary("", output));
            files
        });
        let Some(output) = output else { return };
        match link.is_altered.then(|| link.hand_over_original(call)) {
            Some(Some(original)) => {
                call.thread.add_product(&original, Product { altered: Some(output.leak()), ..link.product })
            }
            unaltered_or_failed => {
                if unaltered_or_failed.is_some() {
                    call.thread.warn_of_altered_output(&link.product.object);
                }
                call.thread.add_product(&output, link.product);
            }
        }
    })
}

pub fn destroy(call: &mut Hooked) -> Option<Sequel> {
    let handle = if call.family() == "cuLinkDestroy" { call.arg(HANDLE) } else { call.arg_behind(HANDLE)? };
    let link = call.state().links.lock().remove(&handle)?;
    let twin = call.state().stand_ins.lock().remove(&handle);
    twin.inspect(|&twin| link.linker.destroy(call.driver(), twin));
    // The driver may write to the log buffers until it is done with the link.
    sequel(move |_| drop(link))
}
