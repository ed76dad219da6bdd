//! A scratch folder in which programs are built and run.

use crate::{Log, built, dep, root, source, target};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use tempfile::TempDir;

const POCL: &str = "/etc/OpenCL/vendors/pocl.icd";

pub struct Sandbox(TempDir);

pub struct Ran {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    fn ran(&mut self) -> Ran;

    /// Also checks that it succeeds.
    #[track_caller]
    fn ok(&mut self) -> Ran {
        let ran = self.ran();
        let last = |text: &str| text[text.floor_char_boundary(text.len().saturating_sub(3000))..].to_owned();
        assert!(ran.status.success(), "{}\n{}\n{}", ran.status, last(&ran.stdout), last(&ran.stderr));
        ran
    }
}

impl Run for Command {
    fn ran(&mut self) -> Ran {
        let output = self.output().unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into();
        Ran { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        Sandbox(TempDir::new().unwrap())
    }
}

impl Sandbox {
    pub fn inside(folder: &Path) -> Sandbox {
        Sandbox(TempDir::new_in(folder).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// The sorted names in a folder.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.0.path()).stdin(Stdio::null());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("GPU_TRACE")) {
            command.env_remove(name);
        }
        command.env("PYTHONPATH", root().join("python")).env("PYTHONDONTWRITEBYTECODE", "1");
        // PoCL takes seconds to compile a kernel, so its cache is kept between runs.
        command.env("POCL_CACHE_DIR", target().join("test-deps/pocl-cache"));
        // Tests expect the same of every machine, whatever other OpenCL it has.
        if Path::new(POCL).exists() {
            command.env("OCL_ICD_VENDORS", POCL);
        }
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command(&["bash", "-c", script]);
        command.env("GPUTRACE", built("gputrace"));
        command
    }

    /// `line` is split at spaces.
    pub fn gputrace(&self, line: &str) -> Command {
        let mut command = self.command(&[&built("gputrace")]);
        command.args(line.split_whitespace());
        command
    }

    /// Runs under the library alone.
    pub fn preloaded(&self, words: &[&str]) -> Command {
        let mut command = self.command(words);
        command.env("LD_PRELOAD", self.gputrace("lib").ok().stdout.trim());
        command
    }

    /// Compiles a C file under `tests/`, against the real headers. It finds libraries in the sandbox.
    pub fn compile(&self, file: &str, output: &str, flags: &str) {
        let includes = ["cuda13/nvidia/cu13/include", "conda/include"].map(|folder| format!("-I{}", dep(folder)));
        let mut command = self.command(&["cc", "-O2", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-pthread"]);
        command.args([&source(file), "-o", output, "-L.", "-Wl,-rpath,$ORIGIN", "-DCL_TARGET_OPENCL_VERSION=300"]);
        command.arg("-I").arg(root().join("include"));
        command.args(flags.split_whitespace()).args(includes).arg("-ldl").ok();
    }

    /// Compiles a file under `tests/` as `app`, with the machine's CUDA toolkit.
    pub fn nvcc(&self, file: &str, flags: &str) {
        let cupti = "$(dirname \"$(readlink -f \"$(command -v nvcc)\")\")/../extras/CUPTI";
        let architecture = if flags.contains("-arch") { "" } else { "-arch=native" };
        let flags = format!("{flags} -I'{}'", root().join("include").display());
        let folders = "-I$C/include -L$C/lib64 -Xlinker -rpath=$C/lib64:$C/../../lib64";
        self.shell(&format!("C={cupti}; nvcc -O2 {architecture} {folders} '{}' -o app {flags}", source(file))).ok();
    }

    pub fn library(&self, file: &str, output: &str, flags: &str) {
        let name = output.rsplit('/').next().unwrap();
        std::fs::create_dir_all(self.path(output).parent().unwrap()).unwrap();
        self.compile(file, output, &format!("-shared -fPIC -Wl,-soname,{name} {flags}"));
    }

    /// Builds `programs/NAME.c` as `app`, on the fake libcuda.
    pub fn with_fake_cuda(name: &str) -> Sandbox {
        let sandbox = Sandbox::default();
        sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "");
        sandbox.compile(&format!("programs/{name}.c"), "app", "-l:libcuda.so.1");
        sandbox
    }

    /// Builds `programs/NAME.c` as `app`, on the real NVRTC and nvJitLink and the fake libcuda.
    pub fn with_compilers(name: &str) -> Sandbox {
        let sandbox = Sandbox::default();
        for library in ["libnvrtc.so.13", "libnvrtc-builtins.so.13.5", "libnvJitLink.so.13"] {
            std::os::unix::fs::symlink(dep(&format!("cuda13/nvidia/cu13/lib/{library}")), sandbox.path(library))
                .unwrap();
        }
        // Under another name, so that NVRTC does not take it for a driver.
        sandbox.library("programs/fake_cuda.c", "libfake.so", "");
        sandbox.compile(&format!("programs/{name}.c"), "app", "-l:libnvrtc.so.13 -l:libnvJitLink.so.13 -lfake");
        sandbox
    }

    /// The folder in `dump` that the index gives for a kernel.
    pub fn dumped(&self, kernel: &str) -> String {
        let index = self.read("dump/index.tsv");
        let folder = index.lines().find_map(|line| line.strip_prefix(kernel)?.strip_prefix('\t')?.split('\t').next());
        format!("dump/{}", folder.unwrap_or_else(|| panic!("{kernel} is not in {index}")))
    }

    pub fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{text}");
        self.write(name, text.replace(from, to));
    }

    /// Builds `programs/NAME.c` as `app`, on the system's OpenCL.
    pub fn with_opencl(name: &str) -> Sandbox {
        let sandbox = Sandbox::default();
        sandbox.compile(&format!("programs/{name}.c"), "app", "-lOpenCL");
        sandbox
    }

    /// Builds `programs/NAME.c` as `app`, with debug info, on the system's OpenCL and the fake libcuda.
    pub fn with_both(name: &str) -> Sandbox {
        let sandbox = Sandbox::default();
        sandbox.library("programs/fake_cuda.c", "libcuda.so.1", "");
        sandbox.compile(&format!("programs/{name}.c"), "app", "-g -l:libcuda.so.1 -lOpenCL");
        sandbox
    }

    /// The JSON log of a program that may crash.
    pub fn log_of(&self, options: &str, words: &[&str]) -> Log {
        self.gputrace(&format!("run --format json -o log.json {options} --")).args(words).ran();
        let log = Log::parse(&self.read("log.json"));
        std::fs::remove_file(self.path("log.json")).unwrap();
        log
    }

    /// Runs a program untraced, under the library alone and under `run --record`; checks that it
    /// behaves the same, and that `show` gives what was logged live. Gives the log of the last.
    /// `stable` drops what differs between any two runs of the program.
    #[track_caller]
    pub fn trace_unchanged_by(&self, words: &[&str], variables: &[(&str, &str)], stable: fn(&str) -> String) -> Log {
        let run = |command: &mut Command| {
            let ran = command.envs(variables.iter().copied()).ok();
            stable(&ran.stdout)
        };
        let untraced = run(&mut self.command(words));
        assert_eq!(run(self.preloaded(words).env("GPU_TRACE", "all").env("GPU_TRACE_OUTPUT", "alone.txt")), untraced);
        assert!(self.read("alone.txt").contains(") = "), "the library alone logged no call");
        assert_eq!(run(self.gputrace("run -t all --format json -o live.json --record rec --").args(words)), untraced);

        let (live, shown) = (self.read("live.json"), self.gputrace("show rec -t all --format json").ok());
        // Only `show` has the unfinished calls, and the summary of a process that did not exit.
        let is_late = |line: &&str| {
            line.contains("\"duration_ns\":null") || (line.starts_with("{\"type\":\"summary") && !live.contains(line))
        };
        let sorted = |text: &str| {
            let mut lines: Vec<_> = text.lines().filter(|line| !is_late(line)).map(String::from).collect();
            lines.sort();
            lines
        };
        assert!(sorted(&shown.stdout) == sorted(&live), "`show` differs from the live log: {}", shown.stderr);
        self.command(&["rm", "-r", "alone.txt", "live.json", "rec"]).ok();
        Log::parse(&live)
    }

    #[track_caller]
    pub fn trace_unchanged(&self, words: &[&str], variables: &[(&str, &str)]) -> Log {
        self.trace_unchanged_by(words, variables, str::to_owned)
    }
}
