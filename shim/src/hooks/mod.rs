//! What is particular to a few calls. A hook runs after its call has been logged.

mod builds;
mod lookups;
mod nvrtc;
mod opencl;

pub use builds::Builds;

use crate::call::Call;
use crate::capture::memory::Memory;
use crate::route::object::{self, Object};
use crate::route::scope;
use crate::route::symbols::Symbol;
use crate::route::thunks;
use crate::thread::Thread;
use gputrace_trace::table;

pub type Hook = fn(&mut Finished);

pub fn find(family: &str) -> Option<Hook> {
    Some(match family {
        "cuGetProcAddress" => lookups::cuda,
        "clGetExtensionFunctionAddress"
        | "clGetExtensionFunctionAddressForPlatform"
        | "clIcdGetFunctionAddressForPlatformKHR" => lookups::opencl,
        "clIcdGetPlatformIDsKHR" => lookups::platforms,
        "clCreateProgramWithSource" => opencl::source,
        "clBuildProgram" | "clCompileProgram" | "clLinkProgram" => opencl::build,
        "nvrtcCreateProgram" => nvrtc::source,
        "nvrtcCompileProgram" => nvrtc::build,
        _ => return None,
    })
}

/// A call that has returned, before the program sees its result.
pub struct Finished<'a> {
    pub call: &'a Call,
    pub thread: &'a mut Thread,
    pub code: i32,
    pub duration_ns: u64,
    pub result: &'a mut u64,
}

impl Finished<'_> {
    fn function(&self) -> &'static str {
        &self.call.plan().function.name
    }

    fn arg(&self, name: &str) -> u64 {
        let param = self.call.plan().function.params.iter().find(|param| param.name == name);
        self.call.capture.arguments.get(param.expect("a hook names its own function's parameters"))
    }

    /// A way to read the arguments of a call that succeeded.
    fn accepted(&self) -> Option<Memory> {
        // SAFETY: hooks read only what their function's documentation has the driver read or write.
        (self.code == 0).then(|| unsafe { Memory::trusted_if(true) })
    }

    /// An address in the library that serves the call.
    fn library(&self) -> usize {
        self.call.route.target
    }

    /// Another function of that library, for a query of gputrace's own.
    ///
    /// # Safety
    /// `F` must be the function's type.
    unsafe fn sibling<F>(&self, name: &str) -> Option<F> {
        let symbol = Symbol::find(name.as_bytes())?;
        // An OpenCL vendor exports nothing, and a wrapper may not have every function.
        let address = object::definition_beside(self.library(), symbol.name())
            .or_else(|| thunks::target_in(symbol, &Object::at(self.library())?))
            .or_else(|| scope::local(symbol, self.library()))?;
        // SAFETY: the caller's promise.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }

    /// A handle as the log shows it.
    fn name_of(&self, kind: &str, raw: u64) -> String {
        let id = table::dictionary().kinds.iter().position(|known| known == kind);
        let handle = id.and_then(|id| self.thread.process.tracer.handles.find(id as _, raw));
        handle.map_or(format!("{raw:#x}"), |handle| format!("{kind}#{}", handle.number))
    }
}
