//! Sources and builds, whichever compiler they are for.

use super::Finished;
use gputrace_trace::event::{Build, BuildLog, Event, Source};
use gputrace_trace::options::Topic;
use gputrace_trace::recording::BlobId;
use std::collections::HashSet;
use std::sync::Mutex;

#[derive(Default)]
pub struct Builds {
    shown: Mutex<HashSet<BlobId>>,
}

impl Finished<'_> {
    /// Whether the live log or a recording has use for `topic`.
    pub(super) fn wants(&self, topic: Topic) -> bool {
        let settings = &self.thread.process.tracer.settings;
        settings.record.is_some() || settings.topics().has(topic)
    }

    pub(super) fn wants_build(&self) -> bool {
        self.wants(Topic::Build) || (self.code != 0 && self.wants(Topic::Errors))
    }

    pub(super) fn report_source(&mut self, program: u64, language: &str, name: Option<String>, text: &[u8]) {
        let id = BlobId::of(text);
        if self.thread.process.builds.shown.lock().is_ok_and(|mut shown| shown.insert(id)) {
            let source = Source { object: self.name_of("program", program), language: language.into(), name, id };
            self.thread.event(&Event::Source(source), &[(id, text)]);
        }
    }

    pub(super) fn report_build(&mut self, program: u64, options: String, mut logs: Vec<BuildLog>) {
        logs.retain(|log| !log.text.trim().is_empty());
        let (object, function) = (self.name_of("program", program), self.function().into());
        let build = Build { object, function, options, duration_ns: self.duration_ns, succeeded: self.code == 0, logs };
        self.thread.event(&Event::Build(build), &[]);
    }
}

/// A driver's text, up to its terminator.
pub fn text_of(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}
