//! Each option is one row, which serves as a flag of `run` and as a variable.

use super::{Checks, Format, Group, OnError, Opt, Output, Pattern, Selector, Topics};

const LOG: Group = Group { title: "The log", page: "usage.md" };
const RECORDING: Group = Group { title: "Recording and timing", page: "time.md" };
pub const FAILURES: Group = Group { title: "Failures", page: "failures.md" };
const KERNELS: Group = Group { title: "Kernel sources", page: "kernels.md" };
const LAUNCHES: Group = Group { title: "Inside launches", page: "launches.md" };

pub const OPTIONS: &[Opt] = &[
    Opt {
        flag: "trace",
        short: Some('t'),
        variable: "GPU_TRACE",
        value_name: "LIST",
        help: "Topics to log: calls, errors, build, source, mem, summary, all, none. \
               The default is calls,errors,build, or errors,build while recording without --only or --skip",
        group: LOG,
        apply: |settings, value| Topics::parse(&value.text()).map(|topics| settings.trace = Some(topics)),
    },
    Opt {
        flag: "only",
        short: None,
        variable: "GPU_TRACE_ONLY",
        value_name: "LIST",
        help: "Print only these calls: globs (cuMem*) and classes (%launch %mem %copy %sync %build %query)",
        group: LOG,
        apply: |settings, value| Selector::parse(&value.text()).map(|only| settings.only = Some(only)),
    },
    Opt {
        flag: "skip",
        short: None,
        variable: "GPU_TRACE_SKIP",
        value_name: "LIST",
        help: "Do not print these calls; written like --only",
        group: LOG,
        apply: |settings, value| Selector::parse(&value.text()).map(|skip| settings.skip = Some(skip)),
    },
    Opt {
        flag: "stacks",
        short: None,
        variable: "GPU_TRACE_STACKS",
        value_name: "LIST",
        help: "Also take a call stack at these calls; written like --only",
        group: LOG,
        apply: |settings, value| Selector::parse(&value.text()).map(|stacks| settings.stacks = Some(stacks)),
    },
    Opt {
        flag: "output",
        short: Some('o'),
        variable: "GPU_TRACE_OUTPUT",
        value_name: "FILE",
        help: "Where the log goes: stderr (the default), stdout, or a file to append to. \
               %p is the process id, %h the host, %r the rank, %% a percent sign",
        group: LOG,
        apply: |settings, value| Output::parse(value).map(|output| settings.output = output),
    },
    Opt {
        flag: "format",
        short: None,
        variable: "GPU_TRACE_FORMAT",
        value_name: "FORMAT",
        help: "text (the default), or json: one object a line",
        group: LOG,
        apply: |settings, value| Format::parse(&value.text()).map(|format| settings.format = format),
    },
    Opt {
        flag: "record",
        short: None,
        variable: "GPU_TRACE_RECORD",
        value_name: "DIR",
        help: "Record every call of every process into this folder, for `gputrace show` and `gputrace report`",
        group: RECORDING,
        apply: |settings, value| value.folder().map(|folder| settings.record = Some(folder)),
    },
    Opt {
        flag: "keep",
        short: None,
        variable: "GPU_TRACE_KEEP",
        value_name: "SIZE",
        help: "Keep only the newest SIZE of each process's calls, such as 500M. Sources and explained failures stay",
        group: RECORDING,
        apply: |settings, value| {
            let size = value.size();
            settings.keep = Some(size.clone().unwrap_or(0));
            size.map(drop)
        },
    },
    Opt {
        flag: "time",
        short: None,
        variable: "GPU_TRACE_TIME",
        value_name: "",
        help: "Measure kernels, copies and graph launches on the device, for `gputrace report`. Without --record, it adds the topic summary",
        group: RECORDING,
        apply: |settings, value| value.switch().map(|is_on| settings.time = is_on),
    },
    Opt {
        flag: "on-error",
        short: None,
        variable: "GPU_TRACE_ON_ERROR",
        value_name: "ACTION",
        help: "What the first real failure does: continue (the default), exit with 1, abort with a core dump, or trap into a debugger",
        group: FAILURES,
        apply: |settings, value| OnError::parse(&value.text()).map(|action| settings.on_error = action),
    },
    Opt {
        flag: "ignore",
        short: None,
        variable: "GPU_TRACE_IGNORE",
        value_name: "LIST",
        help: "More failures to treat as routine: CALL, CALL:CODE, or driver",
        group: FAILURES,
        apply: |settings, value| {
            super::failures::Ignored::parse(&value.text()).map(|ignored| settings.ignore = ignored)
        },
    },
    Opt {
        flag: "fail",
        short: None,
        variable: "GPU_TRACE_FAIL",
        value_name: "LIST",
        help: "Make calls fail without reaching the driver: CALL:CODE for all, or CALL:CODE:NTH, where NTH is like 3, 3..5 or 3..",
        group: FAILURES,
        apply: |settings, value| Pattern::parse_injections(&value.text()).map(|patterns| settings.fail = patterns),
    },
    Opt {
        flag: "hang",
        short: None,
        variable: "GPU_TRACE_HANG",
        value_name: "DURATION",
        help: "Report calls that block for longer than this, such as 30s, with the work that they wait for",
        group: FAILURES,
        apply: |settings, value| super::value::duration(&value.text()).map(|duration| settings.hang = Some(duration)),
    },
    Opt {
        flag: "check",
        short: None,
        variable: "GPU_TRACE_CHECK",
        value_name: "LIST",
        help: "fault: name the CUDA kernel that faults, without waiting for any. sync: wait after each launch. \
               nan: find the first launch that makes a NaN or an infinity",
        group: FAILURES,
        apply: |settings, value| Checks::parse(&value.text()).map(|checks| settings.checks = checks),
    },
    Opt {
        flag: "dump",
        short: None,
        variable: "GPU_TRACE_DUMP",
        value_name: "DIR",
        help: "Write each program's source, options, build logs and binaries into this folder",
        group: KERNELS,
        apply: |settings, value| value.folder().map(|folder| settings.dump = Some(folder)),
    },
    Opt {
        flag: "replace",
        short: None,
        variable: "GPU_TRACE_REPLACE",
        value_name: "DIR",
        help: "Build the sources and PTX that you have edited in this dump, instead of the program's own",
        group: KERNELS,
        apply: |settings, value| value.folder().map(|folder| settings.replace = Some(folder)),
    },
    Opt {
        flag: "build-options",
        short: None,
        variable: "GPU_TRACE_BUILD_OPTIONS",
        value_name: "TEXT",
        help: "Append these options to every build of OpenCL or NVRTC source",
        group: KERNELS,
        apply: |settings, value| {
            let text = value.text().trim().to_owned();
            let words = shlex::split(&text).ok_or("it has an unclosed quote")?;
            settings.build_options = (!words.is_empty()).then_some((text, words));
            Ok(())
        },
    },
    Opt {
        flag: "capture",
        short: None,
        variable: "GPU_TRACE_CAPTURE",
        value_name: "DIR",
        help: "Save launches into this folder, with their buffers before and after, for `gputrace replay`",
        group: LAUNCHES,
        apply: |settings, value| value.folder().map(|folder| settings.capture = Some(folder)),
    },
    Opt {
        flag: "hash",
        short: None,
        variable: "GPU_TRACE_HASH",
        value_name: "",
        help: "Hash each launch's buffers, so that `gputrace diff` finds the first output that differs",
        group: LAUNCHES,
        apply: |settings, value| value.switch().map(|is_on| settings.hash = is_on),
    },
    Opt {
        flag: "kernel",
        short: None,
        variable: "GPU_TRACE_KERNEL",
        value_name: "LIST",
        help: "Apply --check sync and nan, --capture and --hash only to kernels whose names match these globs",
        group: LAUNCHES,
        apply: |settings, value| super::value::globs(&value.text()).map(|globs| settings.kernels = globs),
    },
    Opt {
        flag: "launches",
        short: None,
        variable: "GPU_TRACE_LAUNCHES",
        value_name: "A..B",
        help: "Apply them only to these of the launches that --kernel picks, counted from 1",
        group: LAUNCHES,
        apply: |settings, value| {
            // A wrong limit turns off what it limits.
            let range = super::value::range(&value.text());
            settings.launches = Some(range.clone().unwrap_or(0..=0));
            range.map(drop)
        },
    },
];
