//! A real library, for queries of gputrace's own. They are made under the thread's guard, so they
//! are not traced.

use crate::room::with_room;
use crate::route::object::{self, Object};
use crate::route::symbols::Symbol;
use crate::route::{linker, scope, thunks};
use gputrace_trace::image::until_nul;
use rustc_hash::FxHashMap;

pub const CL_DEVICE_NAME: u32 = 0x102b;
const CL_EVENT_COMMAND_EXECUTION_STATUS: u32 = 0x11d3;
pub const CL_EVENT_COMMAND_QUEUE: u32 = 0x11d0;
pub const CL_IMAGE_ELEMENT_SIZE: u32 = 0x1111;
pub const CL_INVALID_PROGRAM_EXECUTABLE: i32 = -45;
pub const CL_INVALID_VALUE: i32 = -30;
pub const CL_KERNEL_ARG_ADDRESS_QUALIFIER: u32 = 0x1196;
pub const CL_KERNEL_PROGRAM: u32 = 0x1194;
pub const CL_MEM_ASSOCIATED_MEMOBJECT: u32 = 0x1107;
pub const CL_MEM_SIZE: u32 = 0x1102;
pub const CL_PROGRAM_BUILD_OPTIONS: u32 = 0x1182;
pub const CL_PROGRAM_KERNEL_NAMES: u32 = 0x1168;
pub const CL_PROGRAM_SOURCE: u32 = 0x1164;
pub const CL_QUEUE_CONTEXT: u32 = 0x1090;
pub const CL_QUEUE_DEVICE: u32 = 0x1091;
pub const CL_QUEUE_PROPERTIES: u32 = 0x1093;

pub const CUDA_ERROR_INVALID_VALUE: i32 = 1;
pub const CUDA_ERROR_NOT_INITIALIZED: i32 = 3;
pub const CUDA_ERROR_NOT_READY: i32 = 600;
pub const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: i32 = 2;
pub const CU_STREAM_LEGACY: u64 = 1;
/// The highest handle that stands for a default stream.
pub const CU_STREAM_PER_THREAD: u64 = 2;
const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const COMPUTE_CAPABILITY_MINOR: i32 = 76;

/// The library that holds this address.
#[derive(Clone, Copy)]
pub struct Driver(pub usize);

/// Gives the driver's function `$name` as a closure that returns its status, or `None` if it has none.
/// Each use must follow the vendor's prototype, and pass what the function is documented to take.
macro_rules! function {
    ($driver:expr, $name:expr, $params:tt) => {
        function!($driver, $name, $params -> i32)
    };
    ($driver:expr, $name:expr, ($($param:ident: $ty:ty),*) -> $result:ty) => {
        $driver.find($name).map(|address| {
            // SAFETY: see the macro.
            move |$($param: $ty),*| unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> $result>(address)($($param),*)
            }
        })
    };
}
pub(crate) use function;

impl Driver {
    pub fn find(self, name: &str) -> Option<usize> {
        let symbol = Symbol::find(name.as_bytes())?;
        // An OpenCL vendor exports nothing, and a wrapper may not have every function.
        object::definition_beside(self.0, symbol.name())
            .or_else(|| thunks::target_in(symbol, &Object::at(self.0)?))
            .or_else(|| scope::local(symbol, self.0))
    }

    /// The output of an NVRTC or nvJitLink getter, whose size comes from the getter `{name}Size`.
    pub fn output(self, name: &str, handle: u64) -> Option<Vec<u8>> {
        let mut size = 0;
        ok(function!(self, &format!("{name}Size"), (handle: u64, size: &mut usize))?(handle, &mut size))?;
        // Some logs are a terminator longer than they are said to be.
        let mut output = vec![0; size + 1];
        ok(function!(self, name, (handle: u64, output: *mut u8))?(handle, output.as_mut_ptr()))?;
        output.truncate(size);
        Some(output).filter(|output| !output.is_empty())
    }

    /// That of the current context.
    pub fn current_gpu(self) -> Option<i32> {
        let mut ordinal = 0;
        ok(function!(self, "cuCtxGetDevice", (device: &mut i32))?(&mut ordinal)).map(|()| ordinal)
    }

    pub fn gpu_count(self) -> Option<i32> {
        let mut count = 0;
        ok(function!(self, "cuDeviceGetCount", (count: &mut i32))?(&mut count)).map(|()| count)
    }

    pub fn gpu_name(self, device: i32) -> Option<String> {
        let (get, mut name) =
            (function!(self, "cuDeviceGetName", (name: &mut [u8; 256], size: i32, device: i32))?, [0; 256]);
        ok(get(&mut name, 255, device)).map(|()| text_of(name))
    }

    pub fn gpu_attribute(self, device: i32, attribute: i32) -> Option<u32> {
        let (get, mut value) =
            (function!(self, "cuDeviceGetAttribute", (value: &mut u32, attribute: i32, device: i32))?, 0);
        ok(get(&mut value, attribute, device)).map(|()| value)
    }

    /// 90 for `sm_90`.
    pub fn architecture(self, device: i32) -> Option<u32> {
        Some(
            10 * self.gpu_attribute(device, COMPUTE_CAPABILITY_MAJOR)?
                + self.gpu_attribute(device, COMPUTE_CAPABILITY_MINOR)?,
        )
    }

    /// The result of a `clGet*Info` on one object.
    pub fn info(self, name: &str, object: u64, key: u32) -> Option<Vec<u8>> {
        let get = function!(self, name, (object: u64, key: u32, size: usize, value: *mut u8, size_ret: *mut usize))?;
        query(|size, value, size_ret| get(object, key, size, value, size_ret))
    }

    /// Such a result that is one number or handle.
    pub fn number(self, name: &str, object: u64, key: u32) -> Option<u64> {
        number_of(&self.info(name, object, key)?)
    }

    /// A `clGet*Info` on an object and a device, or a kernel and an argument's index.
    pub fn info_for(self, name: &str) -> Option<impl Fn(u64, u64, u32) -> Option<Vec<u8>> + use<>> {
        let get = function!(self, name, (
            object: u64, which: u64, key: u32, size: usize, value: *mut u8, size_ret: *mut usize
        ))?;
        Some(move |object, which, key| query(|size, value, size_ret| get(object, which, key, size, value, size_ret)))
    }
}

/// A thread's finds, for queries that are made at every call of some function.
#[derive(Default)]
pub struct Finds {
    unloads: u64,
    /// By the driver and the address of the name.
    found: FxHashMap<(usize, usize), Option<usize>>,
    last: ((usize, usize), Option<usize>),
}

pub struct Remembered<'a>(pub Driver, pub &'a mut Finds);

/// The address of `cuCtxGetCurrent`.
#[derive(Clone, Copy)]
pub struct ContextQuery(usize);

impl ContextQuery {
    #[inline(always)]
    pub fn ask(self) -> Option<u64> {
        let mut context = 0;
        // SAFETY: that is its prototype.
        ok(unsafe { std::mem::transmute::<usize, unsafe extern "C" fn(&mut u64) -> i32>(self.0)(&mut context) })?;
        Some(context).filter(|&context| context != 0)
    }
}

impl Remembered<'_> {
    pub fn context_query(self) -> Option<ContextQuery> {
        self.find("cuCtxGetCurrent").map(ContextQuery)
    }

    /// Above zero, an OpenCL event is still under way. Below, it has failed or cannot be asked.
    pub fn event_status(self, event: u64) -> i32 {
        let get =
            function!(self, "clGetEventInfo", (event: u64, key: u32, size: usize, value: &mut i32, size_ret: u64));
        let mut status = -1;
        get.map(|get| get(event, CL_EVENT_COMMAND_EXECUTION_STATUS, 4, &mut status, 0));
        status
    }

    #[inline(always)]
    pub fn find(self, name: &'static str) -> Option<usize> {
        match self.1.last {
            (key, found) if key == (self.0.0, name.as_ptr().addr()) && self.1.unloads == linker::unloads() => found,
            _ => self.find_anew(name),
        }
    }

    #[inline(never)]
    fn find_anew(self, name: &'static str) -> Option<usize> {
        let (Remembered(driver, finds), unloads) = (self, linker::unloads());
        if std::mem::replace(&mut finds.unloads, unloads) != unloads {
            finds.found.clear();
        }
        let key = (driver.0, name.as_ptr().addr());
        finds.last = (key, *finds.found.entry(key).or_insert_with(|| with_room(|| driver.find(name))));
        finds.last.1
    }
}

pub fn ok(status: i32) -> Option<()> {
    (status == 0).then_some(())
}

/// Asks OpenCL for a result's size, and then for the result.
pub fn query(ask: impl Fn(usize, *mut u8, *mut usize) -> i32) -> Option<Vec<u8>> {
    let mut size = 0;
    ok(ask(0, std::ptr::null_mut(), &mut size))?;
    let mut result = vec![0; size];
    (size == 0 || ask(size, result.as_mut_ptr(), std::ptr::null_mut()) == 0).then_some(result)
}

/// A driver's text, up to its terminator.
pub fn text_of(bytes: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(until_nul(bytes.as_ref())).into()
}

pub fn number_of(answer: &[u8]) -> Option<u64> {
    matches!(answer.len(), 4 | 8).then(|| crate::capture::memory::unsigned(answer, answer.len()))
}

pub fn words_of(bytes: impl AsRef<[u8]>) -> Vec<u64> {
    bytes.as_ref().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
}

pub fn terminated(text: &[u8]) -> Vec<u8> {
    [text, &[0]].concat()
}
