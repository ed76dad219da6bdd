//! The command line, whose options come from the table that the library reads too.

use crate::reading::Runs;
use anyhow::{Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command, ValueHint, value_parser};
use gputrace_trace::options::{FAILURES, OPTIONS, Opt, Settings};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Each is a command line and what it is for. A command's help has its own, and the overview those with a star.
const EXAMPLES: &str = "\
* run -t errors -- python train.py | explain each failure
* run -- ./app | log every call too
  run --only %launch,%copy -- ./app | only launches and copies
* run -t errors --check fault -- ./app | name the kernel that faults
* run -t errors --hang 30s -- ./app | say what it is stuck in
* run -t errors,mem -- ./app | what holds memory, and what leaks
* run -t errors --check nan -- ./app | find the first NaN
* run --record rec --time -- ./app | record it all, with times on the device
  run --dump src -- ./app | save its kernels, for --replace src
  show rec | the log that it would have printed
  show rec -t errors | only its failures
  show rec --only %launch --format json | its launches, for jq
* report rec | sum that up on one screen
  report rec --html report.html | one page, for a bug report
  report host1/rec host2/rec | a job on two hosts
  export rec --to perfetto -o app.pftrace | a timeline for ui.perfetto.dev
  export rec --to parquet -o tables | tables for DuckDB or Spark
  diff good bad | two recordings, best made with --hash
  replay c/0053-relax | one launch from --capture c
  replay c/0053-relax --device 1 --tolerance 1e-5 | on another GPU
  man > gputrace.1 | read it with man -l gputrace.1
  completions bash > ~/.gputrace.bash | source that in ~/.bashrc";

fn examples(is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let rows =
        Vec::from_iter(EXAMPLES.lines().filter(|line| is_wanted(line)).filter_map(|line| line[2..].split_once(" | ")));
    let width = rows.iter().map(|row| row.0.len()).max()?;
    Some(
        rows.iter()
            .fold("Examples:".into(), |text, (line, what)| format!("{text}\n  gputrace {line:width$}  # {what}")),
    )
}

fn option(option: &Opt) -> Arg {
    Arg::new(option.flag)
        .long(option.flag)
        .short(option.short)
        .value_names(Some(option.value_name).filter(|name| !name.is_empty()))
        .value_parser(value_parser!(OsString))
        .allow_hyphen_values(option.value_name == "TEXT")
        .action(ArgAction::Append)
        .num_args(usize::from(!option.value_name.is_empty()))
        .default_missing_values(option.value_name.is_empty().then_some("1"))
        .value_hint(match option.value_name {
            "" => ValueHint::Unknown,
            "DIR" => ValueHint::DirPath,
            "FILE" => ValueHint::FilePath,
            _ => ValueHint::Other,
        })
        .help(option.help)
}

pub fn command() -> Command {
    let program = Arg::new("program")
        .value_name("PROGRAM")
        .help("The program and its arguments")
        .value_parser(value_parser!(OsString))
        .required(true)
        .num_args(1..)
        .trailing_var_arg(true);
    let run = Command::new("run")
        .about("Run a program and trace its GPU calls, and those of its children")
        .args(
            OPTIONS
                .iter()
                .map(|row| option(row).help(format!("{} [{}]", row.help, row.variable)).help_heading(row.group.title)),
        )
        .arg(
            Arg::new("exit-code")
                .long("exit-code")
                .value_name("N")
                .value_parser(value_parser!(u8).range(1..))
                .overrides_with("exit-code")
                .help_heading(FAILURES.title)
                .help("Exit with N if any process had a real failure, misuse or leak"),
        )
        .arg(program.value_hint(ValueHint::CommandWithArguments));
    let which_run = Arg::new("run").long("run").value_name("N").value_parser(Runs::parse);
    let which_run =
        which_run.help("If the folder was recorded into more than once: a run's number from 1, last, or all");
    let reader = |name, flags: &[&str]| {
        let recording = Arg::new("recording")
            .value_name("RECORDING")
            .help("The folder that was given to --record. For a job on several hosts, each host's, or one that holds them")
            .value_parser(value_parser!(PathBuf))
            .num_args(1..)
            .required(true);
        Command::new(name)
            .args(OPTIONS.iter().filter(|row| flags.contains(&row.flag)).map(option))
            .args([recording, which_run.clone()])
    };
    let show = reader("show", &["trace", "only", "skip", "format"]).about("Print the log from a recording");
    let file = |name, flag, value| Arg::new(name).long(flag).value_name(value).value_parser(value_parser!(PathBuf));
    let report = reader("report", &["format"]).about("Sum up a recording: failures, time, memory and builds").args([
        file("html", "html", "FILE")
            .conflicts_with("format")
            .help("Write one page that also has a timeline and the kernels' sources"),
        Arg::new("top")
            .long("top")
            .value_name("N")
            .value_parser(value_parser!(usize))
            .default_value("5")
            .help("The rows of each table, in text"),
    ]);
    let export = reader("export", &["only", "skip"])
        .about("Write a recording for Perfetto's viewer, or as Parquet tables")
        .args([
            Arg::new("to")
                .long("to")
                .value_name("FORMAT")
                .value_parser(["perfetto", "parquet"])
                .ignore_case(true)
                .required(true),
            file("destination", "output", "PATH")
                .short('o')
                .required(true)
                .help("A file for perfetto, or - for stdout; a folder for parquet"),
        ]);
    let path = |name, help| Arg::new(name).help(help).value_parser(value_parser!(PathBuf)).required(true);
    let tolerance = Arg::new("tolerance")
        .long("tolerance")
        .value_name("T")
        .allow_negative_numbers(true)
        .value_parser(|text: &str| {
            text.trim()
                .parse()
                .ok()
                .filter(|limit: &f64| *limit >= 0.0)
                .ok_or("it must be a number from 0 up, such as 1e-5")
        })
        .help("Let floats differ by T times the larger of 1 and their size");
    let diff = Command::new("diff")
        .about("Show the first place where two recordings, or two captures, part; exit with 1 if they do")
        .args([
            path("A", "A folder that was given to --record or --capture, or one launch's"),
            path("B", "Another of the same kind"),
            tolerance.clone(),
            which_run.clone(),
        ]);
    let replay = Command::new("replay").about("Run a captured launch again; exit with 1 if its output differs").args([
        path("capture", "One launch's folder, from --capture").value_name("CAPTURE"),
        Arg::new("device").long("device").value_name("DEVICE").help("Its number from 0, or part of its name"),
        tolerance,
    ]);
    let doctor = Command::new("doctor").about("Say which CUDA and OpenCL drivers load here, and why the others do not");
    let operand = |name| Arg::new(name).value_parser(value_parser!(OsString)).required(true);
    let probe = Command::new("probe").hide(true).args([operand("api"), operand("library")]);
    Command::new("gputrace")
        .version(env!("CARGO_PKG_VERSION"))
        .about("strace for GPU programs: logs and explains the CUDA and OpenCL calls of an unmodified program")
        .subcommand_required(true)
        .arg_required_else_help(true)
        .subcommands([
            run,
            show,
            report,
            export,
            diff,
            replay,
            doctor,
            probe,
            Command::new("lib").about("Print the library's path, for LD_PRELOAD=$(gputrace lib)"),
            Command::new("man").about("Print the man page"),
            Command::new("completions").about("Print the completions for a shell").arg(
                Arg::new("shell")
                    .value_name("SHELL")
                    .value_parser(value_parser!(clap_complete::Shell))
                    .ignore_case(true)
                    .required(true),
            ),
            Command::new("reference").hide(true),
        ])
        .after_help(examples(|line| line.starts_with('*')).unwrap_or_default())
        .mut_subcommands(|command| match examples(|line| line[2..].split(' ').next() == Some(command.get_name())) {
            Some(text) => command.after_help(text),
            None => command,
        })
}

/// Applies the flags that were given, and lists them. Lists and texts that are given twice are joined; of any
/// other option the last value counts.
pub fn apply_flags(matches: &ArgMatches, settings: &mut Settings, cwd: &Path) -> Result<Vec<(&'static Opt, OsString)>> {
    let mut given = Vec::new();
    for option in OPTIONS {
        let Ok(Some(values)) = matches.try_get_many::<OsString>(option.flag) else { continue };
        let mut values: Vec<_> = values.map(OsString::as_os_str).collect();
        let separator = match option.value_name {
            "LIST" => ",",
            "TEXT" => " ",
            _ => {
                values.drain(..values.len() - 1);
                ""
            }
        };
        let value = values.join(separator.as_ref());
        option.apply(settings, &value, cwd).map_err(|why| anyhow!("--{}: {why}", option.flag))?;
        given.push((option, value));
    }
    Ok(given)
}
