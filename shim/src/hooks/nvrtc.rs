//! NVRTC's programs, which are called units here to tell them from the program that is traced.

use super::{CStrings, Hooked, Sequel, joined, sequel};
use crate::builds::{Files, Product, build_log};
use crate::driver::{Driver, function, ok, terminated, text_of};
use crate::kernels::Signatures;
use gputrace_trace::dump::{Use, build_folder, header_file};
use gputrace_trace::event::Build;
use gputrace_trace::image::until_nul;
use gputrace_trace::recording::BlobId;
use std::sync::Arc;
use std::time::Instant;

const SOURCE_FILE: &str = "source.cu";
const OUTPUTS: [&str; 3] = ["nvrtcGetPTX", "nvrtcGetCUBIN", "nvrtcGetLTOIR"];

#[derive(Clone)]
pub struct Unit {
    name: Option<String>,
    /// The dump's file name and the text of the source, and then of each header.
    files: Vec<(String, Vec<u8>)>,
    include_names: Vec<Vec<u8>>,
    expressions: Vec<Vec<u8>>,
    folder: String,
}

pub fn create(call: &mut Hooked) -> Option<()> {
    let (handle, source) = (call.arg_behind("prog")?, call.memory().string(call.arg("src"), usize::MAX)?);
    let (object, include_names) = (call.name_of("program", handle), call.strings("includeNames", "numHeaders"));
    let (name, mut files) =
        (call.text("name").filter(|name| !name.is_empty()), vec![(SOURCE_FILE.into(), source.to_vec())]);
    call.thread.report_source(&object, "CUDA", name.clone(), &source);
    for (index, (include, text)) in include_names.iter().zip(call.strings("headers", "numHeaders")).enumerate() {
        call.thread.report_source(&object, "CUDA", Some(text_of(include)), &text);
        files.push((header_file(index + 1, &text_of(include)), text));
    }
    // Not by the unit's name, which is often that of a temporary file.
    let ids: String = files.iter().map(|(_, text)| BlobId::of(text).to_string()).collect();
    let folder = format!("cuda-{}", if files.len() == 1 { BlobId::of(&source) } else { BlobId::of(ids.as_bytes()) });
    call.thread.dump_program(&folder, || Files { files: files.clone(), kernels: Vec::new() });
    call.state().units.lock().insert(handle, Unit { name, files, include_names, expressions: Vec::new(), folder });
    Some(())
}

pub fn add_name_expression(call: &mut Hooked) -> Option<()> {
    let expression = call.text("name_expression")?;
    call.state().units.lock().get_mut(&call.arg("prog"))?.expressions.push(expression.into());
    Some(())
}

pub fn destroy(call: &mut Hooked) -> Option<Sequel> {
    let handle = call.arg_behind("prog")?;
    call.state().units.lock().remove(&handle);
    let stand_in = call.state().stand_ins.lock().remove(&handle)?;
    release(call.driver(), stand_in);
    None
}

fn release(driver: Driver, mut handle: u64) {
    function!(driver, "nvrtcDestroyProgram", (handle: &mut u64)).map(|destroy| destroy(&mut handle));
}

impl Unit {
    /// Compiles it under a handle of gputrace's own, and gives that and the status.
    fn compile(&self, driver: Driver, options: &[Vec<u8>]) -> Option<(u64, i32)> {
        type Strings = *const *const u8;
        let create = function!(driver, "nvrtcCreateProgram", (
            handle: &mut u64, source: *const u8, name: *const u8, count: i32, headers: Strings, names: Strings
        ))?;
        let add = function!(driver, "nvrtcAddNameExpression", (handle: u64, expression: *const u8))?;
        let compile = function!(driver, "nvrtcCompileProgram", (handle: u64, count: i32, options: Strings))?;
        let (texts, names, options) = (
            CStrings::new(self.files.iter().map(|file| &file.1)),
            CStrings::new(&self.include_names),
            CStrings::new(options),
        );
        let (name, mut handle) = (terminated(self.name.as_deref().unwrap_or_default().as_bytes()), 0);
        let (source, headers) = texts.pointers.split_first()?;
        ok(create(
            &mut handle,
            *source,
            name.as_ptr(),
            headers.len() as i32,
            headers.as_ptr(),
            names.pointers.as_ptr(),
        ))?;
        for expression in &self.expressions {
            add(handle, terminated(expression).as_ptr());
        }
        Some((handle, compile(handle, options.pointers.len() as i32, options.pointers.as_ptr())))
    }

    /// Notes the outputs of `given`, which the program gets, as standing for those of `real`, or for
    /// an edit of the PTX that a build with these options made.
    fn add_products(&self, call: &mut Hooked, given: u64, real: u64, options: &[Vec<u8>]) {
        let (driver, build) = (call.driver(), build_folder(&self.folder, &joined(options), false));
        let signatures = driver.output("nvrtcGetPTX", real).map(|ptx| Signatures::of_ptx(&ptx, Some(&self.files[0].1)));
        let mut product = Product {
            object: call.name_of("program", call.arg("prog")),
            folders: vec![self.folder.clone()],
            signatures: signatures.map(Arc::new).into_iter().collect(),
            ..Product::default()
        };
        call.thread.mark(&self.folder, Use::Built);
        if let Some((name, ptx)) =
            call.thread.edits_in(&build).and_then(|edits| edits.first_key_value()).filter(|_| given == real)
        {
            call.thread.say_replacing(&build, name);
            call.thread.mark(&build, Use::Built);
            product.use_ptx(ptx);
            product.folders.push(build);
        }
        for getter in OUTPUTS {
            let Some(output) = driver.output(getter, given) else { continue };
            let altered =
                (given != real).then(|| driver.output(getter, real)).flatten().map(|altered| &*altered.leak());
            call.thread.add_product(&output, Product { altered: altered.or(product.altered), ..product.clone() });
        }
    }

    fn build(&self, call: &Hooked, handle: u64, options: &[Vec<u8>]) -> Build {
        // NVRTC quotes the source itself.
        let log =
            call.driver().output("nvrtcGetProgramLog", handle).map(|log| build_log(None, text_of(log), None, &[]));
        let build = call.build(call.name_of("program", call.arg("prog")), joined(options), log.into_iter().collect());
        Build { sources: self.files.iter().map(|file| BlobId::of(&file.1)).collect(), ..build }
    }

    fn outputs(&self, driver: Driver, handle: u64) -> Files {
        let mut files = Files::default();
        OUTPUTS
            .iter()
            .filter_map(|getter| driver.output(getter, handle))
            .for_each(|output| files.add_binary("", &output));
        // A cubin with line information holds the PTX again.
        let mut names = std::collections::HashSet::new();
        files.files.retain(|file| names.insert(file.0.clone()));
        if !self.expressions.is_empty() {
            files.add(
                "name-expressions.txt",
                self.expressions.iter().map(|expression| text_of(expression) + "\n").collect::<String>(),
            );
        }
        files
    }
}

pub fn compile(call: &mut Hooked) -> Option<Sequel> {
    call.take_stack();
    let (handle, options) = (call.arg("prog"), call.strings("options", "numOptions"));
    let unit = call.state().units.get(&handle)?;
    // Programs compile an empty source to learn about the compiler.
    let is_altered = call.thread.edits_in(&unit.folder).is_some() || call.thread.settings().build_options.is_some();
    let has_all_options = options.len() as u64 == call.arg("numOptions");
    if is_altered && has_all_options && !unit.files[0].1.is_empty() {
        return compile_altered(call, &unit, &options);
    }
    sequel(move |call| {
        let options = call.strings("options", "numOptions");
        if call.code == 0 {
            unit.add_products(call, handle, handle, &options);
        }
        let (build, driver) = (unit.build(call, handle, &options), call.driver());
        call.thread.report_build(build, Some(&unit.folder), false, || unit.outputs(driver, handle));
    })
}

/// Compiles the altered unit and the original. The program gets the status of the first, and the
/// outputs of the second.
fn compile_altered(call: &mut Hooked, original: &Unit, options: &[Vec<u8>]) -> Option<Sequel> {
    let (driver, mut unit) = (call.driver(), original.clone());
    for (name, text) in &mut unit.files {
        if let Some(edit) = call.thread.edits_in(&original.folder).and_then(|edits| edits.get(name)) {
            call.thread.say_replacing(&original.folder, name);
            *text = until_nul(edit).into();
        }
    }
    let extra =
        call.thread.settings().build_options.iter().flat_map(|(_, words)| words).map(|word| word.clone().into());
    let (all_options, start): (Vec<_>, _) = (options.iter().cloned().chain(extra).collect(), Instant::now());
    let (altered, code) = unit.compile(driver, &all_options)?;
    let build = Build {
        duration_ns: start.elapsed().as_nanos() as u64,
        succeeded: code == 0,
        ..unit.build(call, altered, &all_options)
    };

    let outputs = if call.thread.settings().dump.is_some() { unit.outputs(driver, altered) } else { Files::default() };
    let stand_in = match (code == 0).then(|| original.compile(driver, options)).flatten() {
        Some((twin, 0)) => {
            unit.add_products(call, twin, altered, options);
            release(driver, altered);
            twin
        }
        failed => {
            if let Some((twin, _)) = failed {
                release(driver, twin);
                unit.add_products(call, altered, altered, options);
                call.thread.warn_of_altered_output(&build.object);
            }
            call.thread.mark(&original.folder, Use::Loaded);
            altered
        }
    };
    let earlier = call.state().stand_ins.lock().insert(call.arg("prog"), stand_in);
    earlier.inspect(|&earlier| release(driver, earlier));
    call.detour.answer = Some(code);
    sequel(move |call| call.thread.report_build(build, Some(&unit.folder), true, || outputs))
}
