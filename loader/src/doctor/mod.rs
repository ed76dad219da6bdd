//! `gputrace doctor`: which drivers load here, and why the others do not.

pub mod probe;

use anyhow::Result;
use gputrace_trace::explain::{Explanation, drivers};
use gputrace_trace::machine::{self, Cuda, CudaLibrary, Vendor};
use probe::{Api, Outcome};
use std::io::{self, Write};

/// A line, and those to go below it.
struct Report {
    title: String,
    details: Vec<String>,
    has_device: bool,
}

fn explained(explanation: Explanation) -> Vec<String> {
    [format!("cause: {}", explanation.message)]
        .into_iter()
        .chain(explanation.fix.map(|fix| format!("fix: {fix}")))
        .collect()
}

fn report(title: String, outcome: Outcome, explain: impl FnOnce(&Outcome) -> Vec<String>) -> Report {
    let (verdict, has_device) = match &outcome {
        Outcome::Works { version, devices } if devices.is_empty() => (format!("{version}, with no device"), false),
        Outcome::Works { version, .. } => (format!("works, {version}"), true),
        Outcome::Fails { status, .. } => (format!("fails with {status}"), false),
        Outcome::DoesNotLoad(_) => ("does not load".into(), false),
        Outcome::Dies(how) => (how.clone(), false),
    };
    let details = if let Outcome::Works { devices, .. } = &outcome { devices.clone() } else { explain(&outcome) };
    Report { title: format!("{title}: {verdict}"), details, has_device }
}

fn cuda(library: &CudaLibrary, is_first: bool) -> Report {
    let version = library.version.as_ref().map(|version| format!(", version {version}")).unwrap_or_default();
    let found = match library.found_by {
        Some(by) if is_first => format!("the one that loads, through {by}"),
        Some(by) => format!("behind it, in {by}"),
        None => "on no search path".into(),
    };
    let title = format!("{} ({found}{version})", library.path.display());
    report(title, probe::in_child(Api::Cuda, library.path.as_os_str()), |outcome| match outcome {
        Outcome::DoesNotLoad(why) => vec![format!("cause: {why}")],
        // One that no program loads needs no mending.
        Outcome::Fails { code, meaning, .. } => match drivers::cuda(*code, &Cuda::around(&library.path)) {
            Some(explanation) => {
                explained(Explanation { fix: explanation.fix.clone().filter(|_| is_first), ..explanation })
            }
            None => meaning.iter().map(|meaning| format!("meaning: {meaning}")).collect(),
        },
        _ => Vec::new(),
    })
}

fn opencl(vendor: &Vendor) -> Report {
    let title = format!("{} ({})", vendor.source, vendor.library);
    report(title, probe::in_child(Api::OpenCl, vendor.library.as_ref()), |outcome| match outcome {
        Outcome::DoesNotLoad(why) => vec![format!("cause: {}", drivers::vendor(vendor, Err(why)))],
        Outcome::Fails { .. } => vec![format!("cause: {}", drivers::vendor(vendor, Ok(())))],
        _ => {
            vec![format!("fix: it will do the same to every OpenCL program; reinstall it, or remove {}", vendor.source)]
        }
    })
}

/// Drivers and files give the names, so they must send nothing to a terminal.
fn line(indent: usize, text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{:indent$}{}", "", crate::printable(text))
}

/// Gives 1 if no driver has a device.
pub fn doctor() -> Result<i32> {
    let mut has_device = false;
    let mut print = |report: Report| {
        has_device |= report.has_device;
        line(2, &report.title).and_then(|()| report.details.iter().try_for_each(|detail| line(4, detail)))
    };

    let module =
        machine::kernel_module().map_or("no NVIDIA kernel module".into(), |version| format!("kernel module {version}"));
    let libraries = machine::cuda_libraries();
    line(0, &format!("CUDA: {module}"))?;
    if libraries.first().is_none_or(|first| first.found_by.is_none()) {
        line(
            2,
            "no libcuda.so.1 is on the search path, so CUDA programs will say that there is no driver, or that it is too old",
        )?;
    }
    libraries
        .iter()
        .enumerate()
        .try_for_each(|(at, library)| print(cuda(library, at == 0 && library.found_by.is_some())))?;

    let vendors = machine::opencl_vendors(None);
    line(0, &format!("OpenCL: vendor entries in {}", vendors.searched))?;
    vendors.entries.iter().try_for_each(|vendor| print(opencl(vendor)))?;
    if vendors.entries.is_empty() {
        explained(drivers::no_platform(&vendors, |_| Ok(()))).iter().try_for_each(|detail| line(2, detail))?;
    } else if let Some(advice) = drivers::unlisted(&vendors) {
        line(2, &advice)?;
    }
    Ok(i32::from(!has_device))
}
