//! Drivers that do not start. `doctor` gives the same reasons as a traced program gets.

use super::{Explanation, Kind};
use crate::machine::{Cuda, Vendor, Vendors};
use crate::words::listed;

const CUDA_ERROR_STUB_LIBRARY: i32 = 34;
const CUDA_ERROR_NO_DEVICE: i32 = 100;
const CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: i32 = 803;
const CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE: i32 = 804;

/// For a `cuInit` that has returned `code`.
pub fn cuda(code: i32, machine: &Cuda) -> Option<Explanation> {
    let (loaded, module) = (&machine.loaded, machine.kernel_module.as_deref());
    let library = format!(
        "{}{}",
        loaded.path.display(),
        loaded.found_by.map(|by| format!(", chosen by {by},")).unwrap_or_default()
    );
    let fits = |version: Option<&str>| version.is_some() && module.is_none_or(|module| version == Some(module));
    let right = machine.others.iter().find(|other| fits(other.version.as_deref())).map(|right| right.path.display());
    let folder = loaded.path.parent().unwrap_or(&loaded.path).display();
    let use_the_right = match loaded.found_by {
        Some(by @ ("LD_LIBRARY_PATH" | "LD_PRELOAD")) => format!("take {folder} out of {by}"),
        _ => format!(
            "put the right one's folder in LD_LIBRARY_PATH, and take {folder} out of the program's rpath or of ld.so.conf"
        ),
    };
    let say = |message: String, fix: &str| Some(Explanation::new(Kind::WrongDriver, message).fix(fix));
    let install = "install NVIDIA's driver; in a container, start it with --gpus all";
    match (code, loaded.version.as_deref().zip(module).filter(|(own, module)| own != module), &machine.visible) {
        (CUDA_ERROR_STUB_LIBRARY, ..) => match right {
            Some(right) => say(format!("{library} is the toolkit's stub. The real one is {right}"), &use_the_right),
            None => say(format!("{library} is the toolkit's stub, and no real libcuda was found"), install),
        },
        (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH | CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, Some((own, module)), _) => {
            let message = format!("{library} is version {own}, and the kernel's module is {module}");
            match right {
                Some(right) => say(format!("{message}. The one that matches is {right}"), &use_the_right),
                None => say(
                    message,
                    "if the driver has just been upgraded, reboot; otherwise install the libcuda of the module's version",
                ),
            }
        }
        (CUDA_ERROR_NO_DEVICE, ..) if module.is_none() && !machine.has_device_files => {
            say(format!("{library} loads, but NVIDIA's kernel module is not running"), install)
        }
        (CUDA_ERROR_NO_DEVICE, ..) if !machine.has_device_files => say(
            "NVIDIA's kernel module runs, but there is no GPU under /dev".into(),
            "in a container, start it with --gpus all",
        ),
        (CUDA_ERROR_NO_DEVICE, _, Some(visible)) => say(
            format!("CUDA_VISIBLE_DEVICES={visible:?} likely hides every GPU"),
            "unset it, or list GPUs that nvidia-smi -L shows",
        ),
        _ => None,
    }
}

/// `driver` is the CUDA version that it supports, such as 12040.
pub fn old_driver(runtime: &str, major: u32, driver: u32, library: &str) -> Option<Explanation> {
    let message = format!(
        "{runtime} needs a driver for CUDA {major}, and {library} supports CUDA {}: the runtime's calls will fail with error 35",
        crate::words::cuda_version(driver)
    );
    let fix = format!("upgrade NVIDIA's driver, or install a build of the program for CUDA {}", driver / 1000);
    (1..major).contains(&(driver / 1000)).then(|| Explanation::new(Kind::WrongDriver, message).fix(fix))
}

/// Why a vendor's entry gives no platform. `loaded` is what `dlopen` made of its library.
pub fn vendor(vendor: &Vendor, loaded: Result<(), &str>) -> String {
    let library = &vendor.library;
    match loaded.map_err(|error| (error, error.split_once(": cannot open shared object file"))) {
        _ if library.trim().is_empty() => "it is empty or cannot be read".into(),
        Err(_) if library.trim() != library => {
            format!("it names {library:?}, with a space or a Windows line ending that the loader keeps")
        }
        Err((_, Some((missing, _)))) if missing == library => format!("its library {library} does not exist"),
        Err((_, Some((missing, _)))) => format!("its library {library} does not load: {missing} is missing"),
        Err((error, None)) => format!("its library does not load: {error}"),
        Ok(()) => {
            format!("its library {library} loads, but offers no platform: likely it has found no device of its own")
        }
    }
}

pub fn no_platform(vendors: &Vendors, load: impl Fn(&str) -> Result<(), String>) -> Explanation {
    let reason = |entry: &Vendor| {
        format!("{}: {}", entry.source, vendor(entry, load(&entry.library).as_ref().map(drop).map_err(|why| &why[..])))
    };
    let (message, fix) = match &vendors.entries[..] {
        [] => (
            format!("{} has no vendor entry", vendors.searched),
            "install an OpenCL driver: pocl-opencl-icd runs on any CPU",
        ),
        [one] => {
            (format!("there is one vendor entry, {}", reason(one)), "install what is missing, or correct the entry")
        }
        all => (
            format!(
                "none of the {} vendor entries works. {}",
                all.len(),
                Vec::from_iter(all.iter().map(reason)).join(". ")
            ),
            "install what is missing, or correct the entries",
        ),
    };
    Explanation::new(Kind::NoPlatform, message).fix(unlisted(vendors).unwrap_or(fix.into()))
}

pub fn unlisted(vendors: &Vendors) -> Option<String> {
    let names = Some(listed(&vendors.unlisted)).filter(|names| !names.is_empty())?;
    Some(format!(
        "{names} is installed, but no entry names it: write that name into a file NAME.icd in the vendors' folder"
    ))
}

#[test]
fn a_library_that_does_not_match_the_module_is_named_with_the_one_that_does() {
    use crate::machine::CudaLibrary;
    let library = |path: &str, version: &str, found_by| CudaLibrary {
        path: path.into(),
        version: Some(version.into()),
        found_by,
    };
    let machine = Cuda {
        loaded: library("/compat/libcuda.so.1", "550.1", Some("LD_LIBRARY_PATH")),
        others: vec![library("/old/libcuda.so.1", "535.2", None), library("/usr/lib64/libcuda.so.1", "580.3", None)],
        kernel_module: Some("580.3".into()),
        has_device_files: true,
        visible: Some(String::new()),
    };
    let words =
        ["chosen by LD_LIBRARY_PATH, is version 550.1", "module is 580.3", "matches is /usr/lib64", "take /compat out"];
    super::assert_says(cuda(803, &machine), &words);
    super::assert_says(cuda(100, &machine), &["CUDA_VISIBLE_DEVICES=\"\""]);
    assert!(cuda(999, &machine).is_none());
}
