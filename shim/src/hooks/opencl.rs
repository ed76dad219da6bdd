//! OpenCL's sources and build logs.

use super::Finished;
use super::builds::text_of;
use crate::capture::memory::{self, Memory};
use gputrace_trace::event::BuildLog;
use gputrace_trace::options::Topic;

const CL_PLATFORM_VERSION: u32 = 0x0901;
const CL_DEVICE_NAME: u32 = 0x102b;
const CL_PROGRAM_DEVICES: u32 = 0x1163;
const CL_PROGRAM_BUILD_LOG: u32 = 0x1183;
/// The statuses that say that the compiler ran: success, and failure to build, compile or link.
const BUILT: [i32; 4] = [0, -11, -15, -17];

type GetInfo = unsafe extern "C" fn(u64, u32, usize, *mut u8, *mut usize) -> i32;
type GetDeviceInfo = unsafe extern "C" fn(u64, u64, u32, usize, *mut u8, *mut usize) -> i32;

/// Asks for a result's size, and then for the result.
fn query(ask: impl Fn(usize, *mut u8, *mut usize) -> i32) -> Option<Vec<u8>> {
    let mut size = 0;
    (ask(0, std::ptr::null_mut(), &mut size) == 0).then_some(())?;
    let mut result = vec![0; size];
    (size == 0 || ask(size, result.as_mut_ptr(), std::ptr::null_mut()) == 0).then_some(result)
}

fn info(call: &Finished, function: &str, object: u64, name: u32) -> Option<Vec<u8>> {
    // SAFETY: the type is that of every clGet*Info on one object, and the driver has accepted the object.
    unsafe {
        let get: GetInfo = call.sibling(function)?;
        query(|size, value, size_ret| get(object, name, size, value, size_ret))
    }
}

/// Through the platform's dispatch table, as a vendor need not export the function.
pub fn platform_version(platform: u64) -> Option<String> {
    let get = Memory::CHECKED.word(Memory::CHECKED.word(platform)? + 8).filter(|&get| get != 0)?;
    // SAFETY: the second entry of every dispatch table is clGetPlatformInfo.
    let version = query(|size, value, size_ret| unsafe {
        std::mem::transmute::<u64, GetInfo>(get)(platform, CL_PLATFORM_VERSION, size, value, size_ret)
    });
    version.map(|version| text_of(&version))
}

pub fn source(call: &mut Finished) {
    let Some(memory) = call.accepted().filter(|_| call.wants(Topic::Source)) else { return };
    let lengths = memory.words(call.arg("lengths"), call.arg("count"));
    let mut text = Vec::new();
    for (at, string) in memory.words(call.arg("strings"), call.arg("count")).into_iter().enumerate() {
        let length = lengths.get(at).filter(|&&length| length != 0).map_or(usize::MAX, |&length| length as usize);
        text.extend_from_slice(&memory.string(string, length).unwrap_or_default());
    }
    call.report_source(*call.result, "OpenCL", None, &text);
}

pub fn build(call: &mut Finished) {
    let program = if call.function() == "clLinkProgram" { *call.result } else { call.arg("program") };
    if !call.wants_build() || !BUILT.contains(&call.code) || program == 0 {
        return;
    }
    let mut devices = Memory::CHECKED.words(call.arg("device_list"), call.arg("num_devices"));
    if devices.is_empty() {
        let all = info(call, "clGetProgramInfo", program, CL_PROGRAM_DEVICES).unwrap_or_default();
        devices.extend(all.chunks_exact(8).map(|device| memory::unsigned(device, 8)));
    }
    let log = |&device: &u64| {
        // SAFETY: the type is the function's, and the driver has accepted the program and the device.
        let text = unsafe {
            let get: GetDeviceInfo = call.sibling("clGetProgramBuildInfo")?;
            query(|size, value, size_ret| get(program, device, CL_PROGRAM_BUILD_LOG, size, value, size_ret))?
        };
        let name = || text_of(&info(call, "clGetDeviceInfo", device, CL_DEVICE_NAME).unwrap_or_default());
        let device = (devices.len() > 1).then(|| format!("{} ({})", call.name_of("device", device), name()));
        Some(BuildLog { device, text: text_of(&text) })
    };
    let logs = devices.iter().filter_map(log).collect();
    let options = text_of(&Memory::CHECKED.string(call.arg("options"), usize::MAX).unwrap_or_default());
    call.report_build(program, options, logs);
}
