//! Tells the user's code from the rest, by where it is installed and what it is called.

use super::{Symbol, file_name};
use memchr::memmem;
use serde::{Deserialize, Serialize};

/// From the nearest to the user to the furthest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    Library,
    /// Of the GPU's API.
    Driver,
    /// Of the language.
    Runtime,
}

const RUNTIME_MODULES: &[&str] = &[
    "libc.so",
    "libc-2.",
    "ld-linux",
    "libpthread",
    "libstdc++",
    "libgomp",
    "libasan",
    "libffi",
    "_ctypes.",
    "_cffi_backend.",
    "python3",
    "libpython3",
];
const DRIVER_MODULES: &[&str] = &["libcuda.so", "libcudart", "libOpenCL"];
const SYSTEM_FOLDERS: &[&str] = &[
    "/lib/",
    "/lib64/",
    "/usr/lib/",
    "/usr/lib64/",
    "/usr/include/",
    "/usr/local/cuda",
    "/opt/nvidia/",
    "/opt/intel/",
];
/// Where the headers and crates come from that are compiled into the user's program.
const BORROWED_SOURCES: &[&str] =
    &["/include/c++/", "/include/CL/", "/targets/x86_64-linux/include/", "/.cargo/registry/", "/cargo/registry/"];
/// The static CUDA runtime, and what nvcc generates for a launch.
const DRIVER_SYMBOLS: &[&str] =
    &["libcudart_static_", "__cudart", "cudart::", "__cuda", "__device_stub", "__wrapper__"];

/// What `torch.fx` and pyopencl call the code that they write.
const GENERATED_PYTHON: &[&str] = &["<eval_with_key>", "<generated", "<pyopencl invoker"];

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

/// The installed Python package that a file is part of.
pub fn package_of(path: &str) -> Option<&str> {
    let (_, rest) = path.rsplit_once("/site-packages/").or_else(|| path.rsplit_once("/dist-packages/"))?;
    rest.split('/').next()
}

pub fn python_role(file: &[u8]) -> Role {
    let has = |part: &str| memmem::find(file, part.as_bytes()).is_some();
    // The script that pip writes for a package's command.
    let is_launcher = || has("/bin/") && !file.ends_with(b".py");
    let is_generated = GENERATED_PYTHON.iter().any(|start| file.starts_with(start.as_bytes()));
    if has("/site-packages/") || has("/dist-packages/") || is_generated {
        Role::Library
    } else if has("/lib/python3.") || has("/lib64/python3.") || file.starts_with(b"<frozen ") || is_launcher() {
        Role::Runtime
    } else {
        Role::User
    }
}

pub fn module_role(path: &str) -> Role {
    if starts_with_any(file_name(path), RUNTIME_MODULES) || path.contains("/lib-dynload/") {
        Role::Runtime
    } else if starts_with_any(file_name(path), DRIVER_MODULES) {
        Role::Driver
    } else if starts_with_any(path, SYSTEM_FOLDERS) || package_of(path).is_some() {
        Role::Library
    } else {
        Role::User
    }
}

pub fn symbol_role(symbol: &Symbol) -> Role {
    let (function, file) = (symbol.function.as_deref().unwrap_or_default(), symbol.file.as_deref());
    let is_cuda_call = function.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase));
    match file {
        Some(file) if file.starts_with("/rustc/") || file.contains("/lib/rustlib/") => Role::Runtime,
        _ if function == "_start" || starts_with_any(function, &["std::rt::", "std::sys::"]) => Role::Runtime,
        _ if starts_with_any(function, DRIVER_SYMBOLS) || (is_cuda_call && file.is_none()) => Role::Driver,
        Some(file) if file.ends_with(".cudafe1.stub.c") => Role::Driver,
        Some(file) if starts_with_any(file, SYSTEM_FOLDERS) || package_of(file).is_some() => Role::Library,
        Some(file) if BORROWED_SOURCES.iter().any(|part| file.contains(part)) => Role::Library,
        None if starts_with_any(function, &["std::", "core::", "alloc::", "cl::", "thrust::", "cub::"]) => {
            Role::Library
        }
        _ => Role::User,
    }
}
