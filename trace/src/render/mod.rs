//! Turns entries into the log. The live log and `show` both come through here.

mod call;
mod event;
mod kernel;
mod out;
mod value;

use crate::event::Event;
use crate::kernel::{Kernel, KernelId};
use crate::options::{Format, Settings, Topic, Topics};
use crate::record::wire::Damaged;
use crate::record::{Body, Call, Entry};
use crate::recording::BlobId;
use gputrace_api::{Dictionary, FunctionId};
use out::Out;
use std::borrow::Cow;

/// Has what a process's records refer to.
pub trait Store {
    fn blob(&self, id: BlobId) -> Option<Cow<'_, [u8]>>;
    fn kernel(&self, id: KernelId) -> Option<&Kernel>;
}

pub struct Log<'a> {
    dictionary: &'a Dictionary,
    topics: Topics,
    format: Format,
    colour: bool,
    /// For each function, whether its calls are printed.
    printed: Vec<bool>,
}

impl<'a> Log<'a> {
    pub fn new(settings: &Settings, dictionary: &'a Dictionary, is_terminal: bool) -> Self {
        let topics = settings.topics();
        let printed = dictionary.functions.iter().map(|function| {
            topics.has(Topic::Calls)
                && settings.only.as_ref().is_none_or(|only| only.matches(function))
                && !settings.skip.as_ref().is_some_and(|skip| skip.matches(function))
        });
        let colour = is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Log { dictionary, topics, format: settings.format, colour, printed: printed.collect() }
    }

    pub fn prints_calls_of(&self, function: FunctionId) -> bool {
        self.printed.get(usize::from(function)).is_some_and(|&printed| printed)
    }

    /// Appends the whole lines, if any, that the settings ask for.
    pub fn render(&self, entry: &Entry, store: &dyn Store, lines: &mut Vec<u8>) -> Result<(), Damaged> {
        let start = lines.len();
        let result = match self.format {
            Format::Text => self.entry(entry, store, &mut Out::<false> { bytes: lines, colour: self.colour }),
            Format::Json => self.entry(entry, store, &mut Out::<true> { bytes: lines, colour: false }),
        };
        result.inspect_err(|_| lines.truncate(start))
    }

    fn entry<const JSON: bool>(&self, entry: &Entry, store: &dyn Store, out: &mut Out<JSON>) -> Result<(), Damaged> {
        match entry.body {
            Body::Call(call) => self.call(entry, &call, store, out),
            Body::Event(json) => {
                let event: Event = serde_json::from_slice(json).map_err(|_| Damaged)?;
                if self.prints_event(&event) {
                    event::render(entry, &event, store, out);
                }
                Ok(())
            }
        }
    }

    fn call<const JSON: bool>(
        &self,
        entry: &Entry,
        call: &Call,
        store: &dyn Store,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        let names = self.dictionary.functions.get(usize::from(call.function)).ok_or(Damaged)?;
        let line = call::Line { entry, call, names, dictionary: self.dictionary, store };
        let errors = self.topics.has(Topic::Errors);
        // A call that never returned is where the program hung or died, so `errors` shows it too.
        if self.prints_calls_of(call.function) || (errors && call.end.is_none()) {
            line.call(out)?;
        }
        match call.end {
            Some((outcome, _)) if errors && outcome.is_failure() => line.error(outcome, out),
            _ => Ok(()),
        }
    }

    fn prints_event(&self, event: &Event) -> bool {
        match event {
            Event::Process(_) => self.topics.has(Topic::Calls),
            Event::Source(_) | Event::Image(_) => self.topics.has(Topic::Source),
            Event::Build(build) => {
                self.topics.has(Topic::Build) || (!build.succeeded && self.topics.has(Topic::Errors))
            }
            Event::Notice { .. } => true,
        }
    }
}
