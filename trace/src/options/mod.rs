//! Reads the options in [`OPTIONS`] into [`Settings`].

mod failures;
mod output;
mod selector;
mod table;
mod topics;
mod value;

pub use failures::{Checks, OnError, Pattern};
pub use output::{Format, Output};
pub use selector::Selector;
pub use table::{FAILURES, OPTIONS};
pub use topics::{Topic, Topics};

use crate::run::{self, Run};
use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;
use value::{Value, items, keyword, nearest};
use wildmatch::WildMatch;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    trace: Option<Topics>,
    pub only: Option<Selector>,
    pub skip: Option<Selector>,
    pub stacks: Option<Selector>,
    pub output: Output,
    pub format: Format,
    pub record: Option<PathBuf>,
    /// Zero if it was given wrongly.
    pub keep: Option<u64>,
    pub dump: Option<PathBuf>,
    pub replace: Option<PathBuf>,
    /// As typed, for OpenCL, and split into words, for NVRTC.
    pub build_options: Option<(String, Vec<String>)>,
    pub on_error: OnError,
    pub ignore: failures::Ignored,
    pub fail: Vec<Pattern>,
    pub hang: Option<Duration>,
    pub checks: Checks,
    pub capture: Option<PathBuf>,
    pub hash: bool,
    pub time: bool,
    /// Empty for all.
    pub kernels: Vec<WildMatch>,
    pub launches: Option<RangeInclusive<u64>>,
    pub run: Option<Run>,
}

/// The variables that make [`Settings::needs_sources`] true, for where there is no time to parse all.
pub const NEED_SOURCES: [&str; 4] =
    ["GPU_TRACE_DUMP", "GPU_TRACE_CAPTURE", "GPU_TRACE_REPLACE", "GPU_TRACE_BUILD_OPTIONS"];

type Apply = fn(&mut Settings, &Value) -> Result<(), String>;

pub struct Opt {
    pub flag: &'static str,
    pub short: Option<char>,
    pub variable: &'static str,
    /// Empty for a switch.
    pub value_name: &'static str,
    pub help: &'static str,
    pub group: Group,
    apply: Apply,
}

/// A heading of `--help`, and the page under `docs/` that says more.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Group {
    pub title: &'static str,
    pub page: &'static str,
}

impl Opt {
    /// On a wrong value, leaves `settings` alone and says what is wrong.
    pub fn apply(&self, settings: &mut Settings, raw: &OsStr, cwd: &Path) -> Result<(), String> {
        (self.apply)(settings, &Value { raw, cwd })
    }

    /// The words that its value is made of, if they are a fixed few.
    pub fn words(&self) -> Option<Vec<&'static str>> {
        Some(match self.flag {
            "trace" => Topics::NAMES.map(|name| name.0).into(),
            "format" => Format::NAMES.map(|name| name.0).into(),
            "on-error" => OnError::NAMES.map(|name| name.0).into(),
            "check" => Checks::NAMES.map(|name| name.0).into(),
            _ => return None,
        })
    }
}

impl Settings {
    /// Reads the `GPU_TRACE*` variables among `variables`, and lists what is wrong with them.
    pub fn from_variables(variables: &[(OsString, OsString)], cwd: &Path) -> (Settings, Vec<String>) {
        let (mut settings, mut problems) = (Settings::default(), Vec::new());
        for (name, value) in variables.iter().filter(|(name, _)| is_variable(name)) {
            let name = name.to_string_lossy();
            match OPTIONS.iter().find(|option| option.variable == name) {
                Some(_) if value.as_encoded_bytes().trim_ascii().is_empty() => {}
                Some(option) => {
                    problems.extend(option.apply(&mut settings, value, cwd).err().map(|why| format!("{name}: {why}")));
                }
                None if name == run::VARIABLE => settings.run = Run::parse(value),
                None => {
                    let nearest = nearest(&name, OPTIONS.iter().map(|option| option.variable));
                    problems.push(format!("there is no variable {name:?}{nearest}"));
                }
            }
        }
        // A wrong limit turns off what it limits.
        settings.record.take_if(|_| settings.keep == Some(0));
        (settings, problems)
    }

    /// The variables that hold paths, such that a child in another folder reads the same ones.
    pub fn absolute_paths(&self) -> impl Iterator<Item = (&'static str, &Path)> {
        let output = match &self.output {
            Output::File(pattern) => Some(&pattern.0),
            _ => None,
        };
        let paths = [
            ("GPU_TRACE_OUTPUT", output),
            ("GPU_TRACE_RECORD", self.record.as_ref()),
            ("GPU_TRACE_DUMP", self.dump.as_ref()),
            ("GPU_TRACE_CAPTURE", self.capture.as_ref()),
            ("GPU_TRACE_REPLACE", self.replace.as_ref()),
        ];
        paths.into_iter().filter_map(|(variable, path)| Some((variable, path?.as_path())))
    }

    /// Nothing is asked for.
    pub fn is_idle(&self) -> bool {
        self.topics() == Topics::NONE
            && self.record.is_none()
            && !self.needs_sources()
            && self.fail.is_empty()
            && !self.run.as_ref().is_some_and(|run| run.failures_folder().is_dir())
    }

    /// Builds may give other code than the program asked for.
    pub fn alters_builds(&self) -> bool {
        self.replace.is_some() || self.build_options.is_some()
    }

    /// A program that takes binaries from its cache would defeat what is asked for.
    pub fn needs_sources(&self) -> bool {
        self.dump.is_some() || self.capture.is_some() || self.alters_builds()
    }

    /// The content of buffers is looked at.
    pub fn reads_buffers(&self) -> bool {
        self.checks.nan || self.hash || self.capture.is_some()
    }

    /// gputrace waits, or reports waits, so it must know what they wait for.
    pub fn follows_gates(&self) -> bool {
        self.hang.is_some() || self.checks.sync || self.reads_buffers()
    }

    /// Whether the live log or a recording has use for `topic`.
    pub fn wants(&self, topic: Topic) -> bool {
        self.record.is_some() || self.topics().has(topic)
    }

    /// Times on the device are asked for, and something shows them.
    pub fn times_device(&self) -> bool {
        self.time && (self.wants(Topic::Summary) || self.wants(Topic::Calls))
    }

    pub fn with_format(self, format: Format) -> Settings {
        Settings { format, ..self }
    }

    pub fn with_topics(self, topics: Topics) -> Settings {
        Settings { trace: Some(topics), ..self }
    }

    pub fn topics(&self) -> Topics {
        let always = Topics::from(Topic::Errors).with(Topic::Build);
        // These have nothing to show but errors.
        let needs_errors = self.on_error != OnError::Continue
            || self.hang.is_some()
            || self.checks.fault
            || self.checks.sync
            || self.checks.nan;
        let chosen = self.trace.map(|chosen| if needs_errors { chosen.with(Topic::Errors) } else { chosen });
        chosen.unwrap_or(if self.record.is_some() && self.only.is_none() && self.skip.is_none() {
            always
        } else if self.time {
            always.with(Topic::Calls).with(Topic::Summary)
        } else {
            always.with(Topic::Calls)
        })
    }
}

/// Whether an environment variable is meant for gputrace, rightly spelled or not.
pub fn is_variable(name: &OsStr) -> bool {
    let mut parts = name.as_encoded_bytes().split(|&byte| byte == b'_');
    let mut next_is = |word: &str| parts.next().is_some_and(|part| part.eq_ignore_ascii_case(word.as_bytes()));
    next_is("GPU") && next_is("TRACE")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> (Settings, Vec<String>) {
        let variables: Vec<_> = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Settings::from_variables(&variables, Path::new("/start"))
    }

    #[test]
    fn untidy_values_work_like_tidy_ones() {
        let (settings, problems) = read(&[
            ("GPU_TRACE", " Calls , SOURCE,\r"),
            ("GPU_TRACE_FORMAT", "JSON\r"),
            ("GPU_TRACE_OUTPUT", " StdOut\r"),
            ("GPU_TRACE_RECORD", "my rec\r"),
            ("GPU_TRACE_ONLY", ""),
        ]);
        assert_eq!(problems, [""; 0]);
        assert_eq!(settings.topics(), Topics::from(Topic::Calls).with(Topic::Source));
        assert_eq!((settings.format, settings.output), (Format::Json, Output::Stdout));
        assert_eq!(settings.record.unwrap(), Path::new("/start/my rec"));
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_value_is_taken_or_gets_a_printable_complaint(
            at in 0..OPTIONS.len(),
            value in "(calls|cuInit|clFinish|sync|%mem|9{1,22}|1|[.][.]|[a-zA-Z]|[ ,:*%'\r\n\x1b-]|\\PC){0,6}",
        ) {
            let (_, problems) = read(&[(OPTIONS[at].variable, &value)]);
            assert!(problems.iter().all(|problem| problem.starts_with(OPTIONS[at].variable) && !problem.contains(['\x1b', '\n'])), "{problems:?}");
        }

        #[test]
        fn letter_case_and_spaces_change_nothing(flips: u64, margin in "[ \t]{0,2}", ending in "[ \r]{0,2}") {
            let tidy = [("GPU_TRACE", "calls,summary"), ("GPU_TRACE_KEEP", "2gib"), ("GPU_TRACE_CHECK", "nan,sync"), ("GPU_TRACE_TIME", "on"), ("GPU_TRACE_ONLY", "%launch")];
            let flip = |(at, c): (usize, char)| if flips >> at & 1 == 1 { c.to_ascii_uppercase() } else { c };
            let untidy = tidy.map(|(name, value)| (name, format!("{margin}{}{ending}", String::from_iter(value.char_indices().map(flip))).replace(',', &format!(",{margin}"))));
            assert_eq!(format!("{:?}", read(&untidy.each_ref().map(|(name, value)| (*name, &value[..])))), format!("{:?}", read(&tidy)));
        }
    }

    #[test]
    fn a_wrong_size_turns_the_recording_off() {
        let (settings, problems) = read(&[("GPU_TRACE_KEEP", "5"), ("GPU_TRACE_RECORD", "r")]);
        assert!(settings.record.is_none() && problems[0].contains("500M"));
    }

    #[test]
    fn recording_leaves_calls_out_of_the_default_log() {
        assert!(read(&[]).0.topics().has(Topic::Calls));
        let topics = read(&[("GPU_TRACE_RECORD", "r")]).0.topics();
        assert!(!topics.has(Topic::Calls) && topics.has(Topic::Errors));
    }

    #[test]
    fn a_wrong_value_names_the_nearest_and_keeps_the_default() {
        for (name, value, hint) in [
            ("GPU_TRACE", "source,erors", "nearest is errors"),
            ("GPU_TRACE_FORMAT", "jsno", "nearest is json"),
            ("GPU_TRACE_ONLY", "%lanch", "nearest is launch"),
            ("GPU_TRACE_SKIP", "clFinsh", "nearest is clFinish"),
            ("GPU_TRACE_OUTPUT", "log.%d", "%p"),
            ("GPU_TRACE_OUPUT", "log", "nearest is GPU_TRACE_OUTPUT"),
            ("gpu_trace", "all", "nearest is GPU_TRACE"),
        ] {
            let (settings, problems) = read(&[(name, value)]);
            assert!(problems[0].contains(name) && problems[0].contains(hint), "{problems:?}");
            assert_eq!(format!("{settings:?}"), format!("{:?}", Settings::default()));
        }
    }
}
