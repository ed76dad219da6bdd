//! Checks the API table, and the forwarding of every function, against the real headers.

use gputrace_api::syntax::Headers;
use gputrace_tests::{Log, Run, Sandbox, dep, root, source};
use regex::Regex;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fmt::Write;

const CUDA_13: &str = "cuda13/nvidia/cu13/include";

struct Release<'a> {
    sandbox: &'a Sandbox,
    umbrella: String,
    include: String,
}

impl Release<'_> {
    /// What gcc finds declared, which owes nothing to the generator and its libclang.
    fn declared_functions(&self) -> BTreeSet<String> {
        self.sandbox
            .command(&["cc", "-fsyntax-only", "-aux-info", "declared", &self.include, "-xc", &self.umbrella])
            .ok();
        let prototype = Regex::new(r"\*/ extern [^(]*\b((?:cu|cl|nvrtc|nvJitLink)[A-Z]\w*) \(").unwrap();
        prototype.captures_iter(&self.sandbox.read("declared")).map(|found| found[1].to_owned()).collect()
    }

    fn check_types(&self, table: &Headers) {
        let mut code = format!("#include \"{}\"\n#include <stddef.h>\n", self.umbrella);
        let mut assert = |condition: String| writeln!(code, "_Static_assert({condition}, \"\");").unwrap();
        for constant in &table.constants {
            assert(format!("(long)({}) == {}L", constant.name, constant.value));
        }
        // The table names an anonymous union after its first member. C has no name for one.
        let is_anonymous = |name: &str| {
            table
                .records
                .get(name)
                .is_some_and(|record| record.is_union && name.ends_with(&format!(".{}", record.fields[0].name)))
        };
        for (&name, record) in &table.records {
            if name.match_indices('.').map(|(at, _)| &name[..at]).chain([name]).any(is_anonymous) {
                continue;
            }
            let ty =
                name.split_once('.').map_or(name.into(), |(outer, path)| format!("__typeof__((({outer} *)0)->{path})"));
            assert(format!("sizeof({ty}) == {}", record.size));
            for field in &record.fields {
                assert(format!("offsetof({ty}, {}) == {}", field.name, field.offset));
                if !is_anonymous(field.ty) {
                    assert(format!("sizeof((({ty} *)0)->{}) == {}", field.name, size_of(table, field.ty)));
                }
            }
        }
        self.sandbox.write("types.c", code);
        self.sandbox.command(&["cc", "-fsyntax-only", "-w", &self.include, "types.c"]).ok();
    }

    fn check_calls(&self, table: &Headers, functions: &[&String]) {
        let mut driver =
            String::from(".section .note.GNU-stack,\"\",@progbits\n.comm abi_driver,8\n.comm abi_reached,8\n.text\n");
        let mut program =
            format!("#include \"{}\"\n#include \"{}\"\nint main() {{\n", self.umbrella, source("programs/abi.hpp"));
        for name in functions {
            writeln!(
                driver,
                ".globl {name}\n.type {name},@function\n{name}: lea 1f(%rip),%r11; mov abi_reached@GOTPCREL(%rip),%rax\n\
                 mov %r11,(%rax); mov abi_driver@GOTPCREL(%rip),%rax; jmp *(%rax)\n1: .asciz \"{name}\""
            )
            .unwrap();
            let params = table.functions[name.as_str()].params.iter().enumerate();
            let added: u32 = params.map(|(at, (param, _))| u32::from(is_added_to(name, param)) << at).sum();
            writeln!(program, "test(\"{name}\", {name}, {added});").unwrap();
        }
        let sandbox = self.sandbox;
        sandbox.write("driver.s", driver);
        sandbox.write("calls.cpp", program + "}\n");
        sandbox.command(&["cc", "-shared", "driver.s", "-o", "libdriver.so"]).ok();
        sandbox
            .command(&[
                "c++",
                "-std=c++17",
                "-w",
                &self.include,
                "calls.cpp",
                "-L.",
                "-ldriver",
                "-ldl",
                "-Wl,-rpath,$ORIGIN",
            ])
            .ok();

        for topics in ["none", "errors"] {
            sandbox.gputrace(&format!("run -t {topics} -- ./a.out")).ok();
        }
        let ran = sandbox.gputrace("run -t all --format json -- ./a.out").ok();
        let log = Log::parse(&ran.stderr);
        assert_eq!(log.calls("").len(), 2 * functions.len());
        let mut compared = 0;
        for (line, call) in ran.stdout.lines().zip(log.calls("")) {
            let (name, passed) = line.split_once(' ').unwrap_or((line, ""));
            assert_eq!(call["function"], name);
            for ((param, _), passed) in table.functions[name].params.iter().zip(passed.split(' ')) {
                if let Some(logged) = as_number(&call["args"][param]) {
                    assert_eq!(logged, passed, "{param} of {call}");
                    compared += 1;
                }
            }
        }
        assert!(compared >= functions.len(), "only {compared} arguments were compared");
    }
}

/// To get a build's or the driver's log, gputrace puts its own callback in front, or adds buffers. `builds.rs` and the
/// GPU checks show that the program still gets what it asked for.
fn is_added_to(function: &str, param: &str) -> bool {
    match gputrace_api::family(function) {
        "clBuildProgram" | "clCompileProgram" | "clLinkProgram" => matches!(param, "pfn_notify" | "user_data"),
        "clCreateContext" | "clCreateContextFromType" => matches!(param, "pfn_notify" | "user_data"),
        "cuLogsRegisterCallback" => matches!(param, "callbackFunc" | "userData"),
        "cuLinkCreate" => param != "stateOut",
        _ => false,
    }
}

/// A number or an address, in decimal. Not what a pointer points to: the test leaves that zero.
fn as_number(value: &Value) -> Option<String> {
    match value {
        Value::Number(number) if number.as_f64() != Some(0.0) => Some(number.to_string()),
        Value::String(text) => {
            u64::from_str_radix(text.strip_prefix("0x")?, 16).ok().filter(|&n| n != 0).map(|n| n.to_string())
        }
        _ => None,
    }
}

fn size_of(table: &Headers, ty: &str) -> u32 {
    match ty.strip_prefix('[').and_then(|array| array.split_once(']')) {
        Some((count, item)) => count.parse::<u32>().unwrap() * size_of(table, item),
        None if ty == "address" || ty.starts_with('*') => 8,
        None if ty == "char" => 1,
        None if let Ok(bits) = ty[1..].parse::<u32>() => bits / 8,
        None if let Some(aliased) = table.aliases.get(ty) => size_of(table, aliased),
        None => table.records.get(ty).map_or(4, |record| record.size),
    }
}

/// `includes` are the releases of the headers, newest first.
fn check(api: &str, includes: &[&str]) {
    let path = |extension| root().join(format!("api/headers/{api}.{extension}"));
    let text = std::fs::read_to_string(path("txt")).unwrap();
    let (table, sandbox) = (Headers::parse(&text).unwrap(), Sandbox::default());
    let mut covered = BTreeSet::new();
    for include in includes {
        let release = Release {
            sandbox: &sandbox,
            umbrella: path("h").display().to_string(),
            include: format!("-I{}", dep(include)),
        };
        if covered.is_empty() {
            release.check_types(&table);
        }
        let declared = release.declared_functions();
        let new: Vec<_> = declared.difference(&covered).collect();
        if !new.is_empty() {
            release.check_calls(&table, &new);
        }
        covered.extend(declared);
    }
    assert!(covered.iter().eq(table.functions.keys()));
}

#[test]
fn cuda() {
    check("cuda", &[CUDA_13, "cuda12/nvidia/cuda_runtime/include", "cuda11/nvidia/cuda_runtime/include"]);
}

#[test]
fn nvrtc_and_nvjitlink() {
    check("compilers", &[CUDA_13, "cuda12/nvidia/cuda_nvrtc/include"]);
}

#[test]
fn opencl() {
    check("opencl", &["conda/include"]);
}
