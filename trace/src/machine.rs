//! Finds the drivers that are installed, without loading any.

use memchr::memmem;
use std::path::{Path, PathBuf};
use std::{env, fs};

const LIBCUDA: &str = "libcuda.so.1";
const SYSTEM_FOLDERS: [&str; 4] = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/lib"];
/// Where drivers are put that the dynamic linker may not know of.
const OTHER_FOLDERS: [&str; 5] = [
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/local/cuda/compat",
    "/usr/local/cuda/lib64/stubs",
];

#[derive(Clone)]
pub struct CudaLibrary {
    pub path: PathBuf,
    /// From the name of the file that it leads to.
    pub version: Option<String>,
    /// `None` if it is on no search path.
    pub found_by: Option<&'static str>,
}

pub struct Cuda {
    pub loaded: CudaLibrary,
    pub others: Vec<CudaLibrary>,
    pub kernel_module: Option<String>,
    pub has_device_files: bool,
    pub visible: Option<String>,
}

/// Each file called `name` in the dynamic linker's order, with what leads to it.
fn search(name: &str) -> Vec<(PathBuf, &'static str)> {
    let variable = |name| env::split_paths(&env::var_os(name).unwrap_or_default()).collect::<Vec<_>>();
    let preloaded =
        variable("LD_PRELOAD").into_iter().filter(|path| path.ends_with(name)).map(|path| (path, "LD_PRELOAD"));
    let listed = variable("LD_LIBRARY_PATH").into_iter().filter(|folder| !folder.as_os_str().is_empty());
    // The cache ends with its paths, each terminated.
    let (cache, ending) = (fs::read("/etc/ld.so.cache").unwrap_or_default(), format!("/{name}\0"));
    let cached = memmem::find_iter(&cache, &ending).map(|at| {
        let start = memchr::memrchr(0, &cache[..at]).map_or(0, |end| end + 1);
        (PathBuf::from(&*String::from_utf8_lossy(&cache[start..at + ending.len() - 1])), "ld.so.cache")
    });
    let system = SYSTEM_FOLDERS.iter().map(|folder| (Path::new(folder).join(name), "the system's folders"));
    let all = preloaded.chain(listed.map(|folder| (folder.join(name), "LD_LIBRARY_PATH"))).chain(cached).chain(system);
    all.filter(|(path, _)| path.is_file()).collect()
}

fn real(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or(path.into())
}

impl CudaLibrary {
    fn new(path: PathBuf, found_by: Option<&'static str>) -> CudaLibrary {
        let name = real(&path).file_name().map(|name| name.to_string_lossy().into_owned());
        let version = name
            .and_then(|name| Some(name.strip_prefix("libcuda.so.")?.to_owned()))
            .filter(|version| version.contains('.'));
        CudaLibrary { path, version, found_by }
    }
}

/// Each once. The first is the one that a program without an rpath loads, if it is on a search path.
pub fn cuda_libraries() -> Vec<CudaLibrary> {
    let others = OTHER_FOLDERS
        .iter()
        .flat_map(|folder| [LIBCUDA, "libcuda.so"].map(|name| (Path::new(folder).join(name), None)));
    let mut libraries: Vec<CudaLibrary> = Vec::new();
    for (path, found_by) in search(LIBCUDA).into_iter().map(|(path, by)| (path, Some(by))).chain(others) {
        if path.is_file() && libraries.iter().all(|known| real(&known.path) != real(&path)) {
            libraries.push(CudaLibrary::new(path, found_by));
        }
    }
    libraries
}

pub fn kernel_module() -> Option<String> {
    Some(fs::read_to_string("/sys/module/nvidia/version").ok()?.trim().into())
}

impl Cuda {
    pub fn around(loaded: &Path) -> Cuda {
        let (same, others): (Vec<_>, _) =
            cuda_libraries().into_iter().partition(|library| real(&library.path) == real(loaded));
        let is_gpu = |name: &str| {
            name == "dxg" || name.strip_prefix("nvidia").is_some_and(|number| number.parse::<u32>().is_ok())
        };
        let mut files = fs::read_dir("/dev").into_iter().flatten().flatten();
        Cuda {
            loaded: CudaLibrary::new(loaded.into(), same.first().and_then(|library| library.found_by)),
            others,
            kernel_module: kernel_module(),
            has_device_files: files.any(|file| is_gpu(&file.file_name().to_string_lossy())),
            visible: env::var("CUDA_VISIBLE_DEVICES").ok(),
        }
    }
}

pub struct Vendor {
    /// The file or variable that names it.
    pub source: String,
    pub library: String,
}

pub struct Vendors {
    pub searched: String,
    pub entries: Vec<Vendor>,
    /// Drivers that no entry names.
    pub unlisted: Vec<&'static str>,
}

/// As ocl-icd and Khronos's loader find them. A given `loader` heeds only the variables that its file
/// names, and one from conda has a folder of its own.
pub fn opencl_vendors(loader: Option<&Path>) -> Vendors {
    let file = loader.map(|loader| fs::read(loader).unwrap_or_default());
    let heeds = |name: &str| file.as_ref().is_none_or(|file| memmem::find(file, name.as_bytes()).is_some());
    let variable = |name| env::var(name).ok().filter(|value| !value.is_empty() && heeds(name));
    let own = loader
        .and_then(|loader| Some(real(loader).parent()?.parent()?.join("etc/OpenCL/vendors")))
        .filter(|own| own.is_dir());
    let folder = variable("OPENCL_VENDOR_PATH").map(PathBuf::from).or(own).unwrap_or("/etc/OpenCL/vendors".into());
    let read = |file: PathBuf| Vendor {
        library: fs::read_to_string(&file).unwrap_or_default().split('\n').next().unwrap_or_default().into(),
        source: file.display().to_string(),
    };
    let list = |folder: &Path| {
        let mut files: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|file| file.path()).collect();
        files.sort();
        files
            .into_iter()
            .filter(|file| file.is_file() && file.extension().is_some_and(|end| end == "icd"))
            .map(read)
            .collect()
    };
    let (searched, mut entries) = match variable("OCL_ICD_VENDORS") {
        None => (folder.display().to_string(), list(&folder)),
        // Only ocl-icd, which has that other variable, takes more than a folder.
        Some(chosen) if Path::new(&chosen).is_dir() || !heeds("OPENCL_VENDOR_PATH") => {
            (format!("{chosen} (from OCL_ICD_VENDORS)"), list(chosen.as_ref()))
        }
        Some(file) if file.ends_with(".icd") => {
            let path = if Path::new(&file).is_file() { PathBuf::from(&file) } else { folder.join(&file) };
            ("OCL_ICD_VENDORS".into(), vec![read(path)])
        }
        Some(library) => ("OCL_ICD_VENDORS".into(), vec![Vendor { source: "OCL_ICD_VENDORS".into(), library }]),
    };
    let named = variable("OCL_ICD_FILENAMES").unwrap_or_default();
    entries.extend(
        named
            .split_terminator(':')
            .map(|library| Vendor { source: "OCL_ICD_FILENAMES".into(), library: library.into() }),
    );
    let is_unlisted =
        |name: &&str| !search(name).is_empty() && !entries.iter().any(|entry| entry.library.contains(name));
    Vendors { searched, unlisted: ["libnvidia-opencl.so.1"].into_iter().filter(is_unlisted).collect(), entries }
}
