//! Tries one driver, in a process of its own: a broken one may crash or hang.

use gputrace_trace::explain::meaning;
use gputrace_trace::image::until_nul;
use gputrace_trace::table;
use gputrace_trace::words::{cuda_version, size};
use libloading::Library;
use opencl3::device::{CL_DEVICE_GLOBAL_MEM_SIZE, CL_DEVICE_NAME, CL_DEVICE_TYPE_ALL, CL_DRIVER_VERSION};
use opencl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use opencl3::platform::platform::CL_PLATFORM_VERSION;
use serde::{Deserialize, Serialize};
use std::ffi::{CStr, OsStr, c_char};
use std::io::{self, Read, Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A driver for many GPUs can take half of this to start.
const PATIENCE: Duration = Duration::from_secs(60);
/// Sets the result apart from whatever the driver prints.
const MARK: &str = "\ngputrace-probe ";
const MOST_DEVICES: usize = 64;

#[derive(Clone, Copy)]
pub enum Api {
    Cuda,
    OpenCl,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Works { version: String, devices: Vec<String> },
    Fails { code: i32, status: String, meaning: Option<String> },
    DoesNotLoad(String),
    Dies(String),
}

pub fn in_child(api: Api, library: &OsStr) -> Outcome {
    let run = || {
        let mut output = tempfile::tempfile()?;
        let api = if matches!(api, Api::Cuda) { "cuda" } else { "opencl" };
        let mut command = Command::new("/proc/self/exe");
        command
            .args(["probe", api, "--"])
            .arg(library)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(Stdio::null());
        let (mut child, start, mut text) = (command.spawn()?, Instant::now(), Vec::new());
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(5)),
                None => {
                    return child.kill().map(|()| Outcome::Dies(format!("hangs, for over {} s", PATIENCE.as_secs())));
                }
            }
        };
        output.rewind().and_then(|()| output.read_to_end(&mut text))?;
        let text = String::from_utf8_lossy(&text);
        let outcome = text.rsplit_once(MARK).and_then(|(_, json)| serde_json::from_str(json.lines().next()?).ok());
        io::Result::Ok(outcome.unwrap_or(Outcome::Dies(format!("crashes, with {status}"))))
    };
    run().unwrap_or_else(|error| Outcome::Dies(format!("cannot be tried: {error}")))
}

/// The child's side.
pub fn main(api: &str, library: &OsStr) -> io::Result<()> {
    // SAFETY: the process exists to run this driver's code, and each function is called as its API documents.
    let outcome = unsafe {
        match Library::new(library).map(|library| &*Box::leak(Box::new(library))) {
            Ok(library) if api == "cuda" => cuda(library),
            Ok(library) => opencl(library),
            Err(error) => Err(error),
        }
    };
    let why =
        |error: libloading::Error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string);
    let outcome = outcome.unwrap_or_else(|error| Outcome::DoesNotLoad(why(error)));
    writeln!(io::stdout(), "{MARK}{}", serde_json::to_string(&outcome)?)
}

fn fails(function: &str, code: i32) -> Outcome {
    let dictionary = table::dictionary();
    let names = dictionary.functions.iter().find(|names| names.name == function).expect("the table has it");
    let status = dictionary.status_name(names, code).into_owned();
    Outcome::Fails { code, meaning: meaning(&status).map(String::from), status }
}

fn text(fill: impl FnOnce(&mut [u8; 256]) -> i32) -> String {
    let mut text = [0; 256];
    fill(&mut text);
    String::from_utf8_lossy(until_nul(&text)).trim().into()
}

unsafe fn cuda(library: &Library) -> Result<Outcome, libloading::Error> {
    // SAFETY: see `main`.
    unsafe {
        let code = library.get::<extern "C" fn(u32) -> i32>("cuInit")?(0);
        if code != 0 {
            let mut outcome = fails("cuInit", code);
            if let Outcome::Fails { meaning: meaning @ None, .. } = &mut outcome {
                let mut words: *const c_char = std::ptr::null();
                library
                    .get::<extern "C" fn(i32, &mut *const c_char) -> i32>("cuGetErrorString")
                    .map(|get| get(code, &mut words))
                    .ok();
                *meaning = (!words.is_null()).then(|| CStr::from_ptr(words).to_string_lossy().into());
            }
            return Ok(outcome);
        }
        let (mut version, mut count) = (0, 0);
        library.get::<extern "C" fn(&mut i32) -> i32>("cuDriverGetVersion")?(&mut version);
        library.get::<extern "C" fn(&mut i32) -> i32>("cuDeviceGetCount")?(&mut count);
        let name = library.get::<extern "C" fn(*mut u8, i32, i32) -> i32>("cuDeviceGetName")?;
        let attribute = library.get::<extern "C" fn(&mut i32, i32, i32) -> i32>("cuDeviceGetAttribute")?;
        let memory = library.get::<extern "C" fn(&mut u64, i32) -> i32>("cuDeviceTotalMem_v2")?;
        let device = |ordinal| {
            let (mut major, mut minor, mut bytes) = (0, 0, 0);
            let _ =
                (attribute(&mut major, 75, ordinal), attribute(&mut minor, 76, ordinal), memory(&mut bytes, ordinal));
            let name = text(|text| name(text.as_mut_ptr(), 255, ordinal));
            format!("GPU {ordinal}: {name}, sm_{major}{minor}, {}", size(bytes))
        };
        Ok(Outcome::Works {
            version: format!("CUDA {}", cuda_version(version as u32)),
            devices: (0..count).map(device).collect(),
        })
    }
}

/// The start of the table that each of a vendor's handles points to.
#[repr(C)]
struct Dispatch {
    platforms: usize,
    platform_info: Info,
    devices: extern "C" fn(Handle, u64, u32, *mut Handle, &mut u32) -> i32,
    device_info: Info,
}

type Handle = *const *const Dispatch;
type Info = extern "C" fn(Handle, u32, usize, *mut u8, usize) -> i32;

/// As a loader does, so that no other vendor is loaded.
unsafe fn opencl(library: &Library) -> Result<Outcome, libloading::Error> {
    type Platforms = extern "C" fn(u32, *mut Handle, &mut u32) -> i32;
    let (mut platforms, mut count) = ([std::ptr::null(); MOST_DEVICES], 0);
    // SAFETY: see `main`.
    let find =
        unsafe { library.get::<extern "C" fn(*const c_char) -> Option<Platforms>>("clGetExtensionFunctionAddress")? };
    let code = find(c"clIcdGetPlatformIDsKHR".as_ptr())
        .map_or(0, |get| get(MOST_DEVICES as u32, platforms.as_mut_ptr(), &mut count));
    if code != 0 || count == 0 {
        return Ok(fails("clGetPlatformIDs", if code == 0 { CL_PLATFORM_NOT_FOUND_KHR } else { code }));
    }
    let (mut versions, mut names) = (Vec::new(), Vec::new());
    for &platform in platforms.iter().take(count as usize) {
        // SAFETY: see `main`.
        let (table, mut devices, mut count) = (unsafe { &**platform }, [std::ptr::null(); MOST_DEVICES], 0);
        let ask = |info: Info, handle, key| text(|text| info(handle, key, 255, text.as_mut_ptr(), 0));
        versions.push(ask(table.platform_info, platform, CL_PLATFORM_VERSION));
        (table.devices)(platform, CL_DEVICE_TYPE_ALL, MOST_DEVICES as u32, devices.as_mut_ptr(), &mut count);
        for &device in devices.iter().take(count as usize) {
            let ([name, driver], mut bytes) =
                ([CL_DEVICE_NAME, CL_DRIVER_VERSION].map(|key| ask(table.device_info, device, key)), [0; 8]);
            (table.device_info)(device, CL_DEVICE_GLOBAL_MEM_SIZE, 8, bytes.as_mut_ptr(), 0);
            names.push(format!("{name}, driver {driver}, {}", size(u64::from_le_bytes(bytes))));
        }
    }
    Ok(Outcome::Works { version: versions.join("; "), devices: names })
}
