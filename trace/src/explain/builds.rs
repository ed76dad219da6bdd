//! Builds that fail, and images that have no code for the GPU.

use super::{Explanation, Kind};
use crate::event::Build;
use crate::words::listed;

/// The first error of its log, with the line of source that it names.
pub fn failed(build: &Build) -> Explanation {
    let is_error = |line: &&str| ["error", "fatal"].iter().any(|word| line.to_lowercase().contains(word));
    let first = build.logs.iter().find_map(|log| {
        // A warning's line may have the word too.
        let mut errors = log.text.lines().enumerate().filter(|(_, line)| is_error(line) && !line.contains("warning"));
        errors
            .next()
            .or_else(|| log.text.lines().enumerate().find(|(_, line)| !line.trim().is_empty()))
            .map(|first| (log, first))
    });
    let Some((log, (at, line))) = first else {
        return Explanation::new(Kind::Build, format!("{} did not build, and its log is empty", build.object));
    };
    let excerpt = log.excerpts.iter().find(|excerpt| excerpt.after == at);
    let source = excerpt.map(|excerpt| format!("line {}: {}", excerpt.line, excerpt.text.trim()));
    // NVRTC's log quotes the line itself, and marks it in the next.
    let quoted = Vec::from_iter(log.text.lines().skip(at + 1).take(2));
    let quoted = if let [text, mark] = quoted[..] { (mark.trim() == "^").then(|| text.trim().into()) } else { None };
    // A linker's line may only be a heading.
    let quoted = quoted.or(log
        .text
        .lines()
        .nth(at + 1)
        .filter(|_| line.trim_end().ends_with(':'))
        .map(|next| next.trim().into()));
    let message = format!("{} did not build. The first error of its log:", build.object);
    let fix = "--dump saves the source, and --replace tries your edit of it without rebuilding the program";
    Explanation {
        quotes: [line.trim().into()].into_iter().chain(source.or(quoted)).collect(),
        ..Explanation::new(Kind::Build, message).fix(fix)
    }
}

pub fn never_built(program: &str) -> Explanation {
    Explanation::new(Kind::Build, format!("{program} has not been built"))
        .fix("call clBuildProgram first, also on a program from a binary")
}

/// What an image has.
#[derive(Clone, Default)]
pub struct Code {
    /// The file or object that it came from.
    pub origin: String,
    /// Such as `sm_90a`.
    pub cubins: Vec<String>,
    pub ptx: Vec<String>,
    /// Of the newest PTX, such as `8.5`.
    pub ptx_version: Option<String>,
}

/// `sm` is the GPU's architecture, such as 90.
pub fn no_code(code: &Code, sm: u32) -> Option<Explanation> {
    let cubins =
        if code.cubins.is_empty() { "no machine code".into() } else { format!("code for {}", listed(&code.cubins)) };
    let ptx = if code.ptx.is_empty() { "no PTX".into() } else { format!("PTX only for {}", listed(&code.ptx)) };
    let message = format!("{} has {cubins} and {ptx}; this GPU is sm_{sm}", code.origin);
    let (major, minor) = (sm / 10, sm % 10);
    let fix = format!(
        "build it with -gencode arch=compute_{sm},code=sm_{sm} (TORCH_CUDA_ARCH_LIST={major}.{minor}, CMAKE_CUDA_ARCHITECTURES={sm}), \
         or install a build that has that"
    );
    let is_there = code.cubins.iter().chain(&code.ptx).any(|has| *has == format!("sm_{sm}"));
    (!is_there).then(|| Explanation::new(Kind::NoCode, message).fix(fix))
}

/// `driver` is the CUDA version that it supports, such as 13000.
pub fn ptx_too_new(code: &Code, sm: u32, driver: u32) -> Explanation {
    let version = code.ptx_version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let cuda = crate::words::cuda_version(driver);
    let message = format!(
        "{} has no machine code for sm_{sm}, and its PTX{version} is from a newer toolkit than the driver's CUDA {cuda}",
        code.origin
    );
    Explanation::new(Kind::NoCode, message).fix(format!(
        "build it with -arch=sm_{sm} so that no PTX is needed, or with CUDA {cuda} or older, or upgrade the driver"
    ))
}
