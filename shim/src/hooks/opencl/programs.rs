//! The ways to make a program: from source, binaries or IL.

use super::{Built, Program};
use crate::builds::{Files, Input};
use crate::hooks::{Hooked, Sequel, sequel};
use gputrace_trace::dump::Use;
use gputrace_trace::image::until_nul;
use gputrace_trace::recording::BlobId;
use std::sync::Arc;

const SOURCE_FILE: &str = "source.cl";

fn remember(call: &Hooked, program: Program) {
    call.state().programs.lock().insert(call.result, Arc::new(program));
}

/// The program's strings, joined.
fn source(call: &Hooked) -> Option<Vec<u8>> {
    let (memory, count) = (call.memory(), call.arg("count"));
    let (strings, lengths) = (memory.words(call.arg("strings"), count), memory.words(call.arg("lengths"), count));
    let mut text = Vec::new();
    for (at, string) in strings.into_iter().enumerate() {
        let length = lengths.get(at).filter(|&&length| length != 0).map_or(usize::MAX, |&length| length as usize);
        text.extend_from_slice(&memory.string(string, length)?);
    }
    Some(text)
}

fn folder_of(source: &[u8]) -> String {
    format!("opencl-{}", BlobId::of(source))
}

pub fn with_source(call: &mut Hooked) -> Option<Sequel> {
    let folder = call.thread.settings().replace.as_ref().and_then(|_| source(call)).map(|source| folder_of(&source));
    let edit = folder.as_ref().and_then(|folder| call.thread.edits_in(folder)?.get(SOURCE_FILE));
    let strings = Box::new(edit.map_or(std::ptr::null(), |edit| edit.as_ptr()));
    if let (Some(folder), Some(_)) = (&folder, edit) {
        call.thread.say_replacing(folder, SOURCE_FILE);
        call.thread.mark(folder, Use::Loaded);
        [("count", 1), ("strings", &raw const *strings as u64), ("lengths", 0)]
            .into_iter()
            .for_each(|(name, value)| call.rewrite(name, value));
    }
    sequel(move |call| {
        drop(strings);
        let Some(source) = (call.code == 0).then(|| source(call)).flatten() else { return };
        let (object, folder, replacement) =
            (call.name_of("program", call.result), folder_of(&source), edit.map(|edit| until_nul(edit)));
        call.thread.report_source(&object, "OpenCL", None, replacement.unwrap_or(&source));
        call.thread
            .dump_program(&folder, || Files { files: vec![(SOURCE_FILE.into(), source.clone())], kernels: Vec::new() });
        remember(
            call,
            Program { source: Some(source.into()), replacement, folder: Some(folder), ..Program::default() },
        );
    })
}

pub fn with_binary(call: &mut Hooked) -> Option<Sequel> {
    let (memory, count) = (call.memory(), call.arg("num_devices"));
    let (mut binaries, mut lengths) =
        (memory.words(call.arg("binaries"), count), memory.words(call.arg("lengths"), count));
    let mut inputs = Vec::new();
    for (binary, length) in binaries.iter_mut().zip(&mut lengths) {
        let input = Input::in_memory(call.thread, *binary, Some(*length as usize), None);
        if let Some(altered) = input.product.altered {
            (*binary, *length) = (altered.as_ptr() as u64, altered.len() as u64);
        }
        inputs.push(input);
    }
    if inputs.iter().any(|input| input.product.altered.is_some()) {
        call.rewrite("binaries", binaries.as_ptr() as u64);
        call.rewrite("lengths", lengths.as_ptr() as u64);
    }
    sequel(move |call| {
        drop((binaries, lengths));
        finish(call, inputs);
    })
}

pub fn with_il(call: &mut Hooked) -> Option<Sequel> {
    let (address, size) = (call.arg("il"), call.arg("length") as usize);
    let input = Input::in_memory(call.thread, address, Some(size), None);
    sequel(move |call| finish(call, vec![input]))
}

fn finish(call: &mut Hooked, inputs: Vec<Input>) {
    let object = call.name_of("program", call.result);
    inputs.iter().for_each(|input| input.report(call.thread, &object));
    let program = Program { folder: inputs.first().and_then(Input::folder).map(String::from), ..Program::default() };
    if inputs.iter().any(|input| input.product.altered.is_some()) {
        let original_binaries = inputs.into_iter().map(|input| input.bytes).collect();
        *program.built.lock() = Built { is_altered: true, original_binaries, ..Built::default() };
    }
    remember(call, program);
}

/// So that its kernels are described once.
pub fn with_built_in_kernels(call: &mut Hooked) -> Option<()> {
    remember(call, Program::default());
    Some(())
}
