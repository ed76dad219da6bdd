//! Turns entries into the log. The live log and `show` both come through here.

mod call;
mod event;
mod kernel;
mod memory;
mod out;
mod stack;
mod value;

use crate::event::Event;
use crate::kernel::{Kernel, KernelId};
use crate::objects::Change;
use crate::options::{Format, Settings, Topic, Topics};
use crate::record::wire::Damaged;
use crate::record::{Body, Call, Entry};
use crate::recording::BlobId;
use crate::stack::Stacks;
use gputrace_api::{Dictionary, FunctionId};
use out::Out;
use std::borrow::Cow;

/// Has what a process's records refer to.
pub trait Store: Stacks {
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
            Body::Change(bytes) if self.topics.has(Topic::Mem) => {
                let change = Change::read(bytes)?;
                let kind = self.dictionary.kinds.get(usize::from(change.object.kind)).ok_or(Damaged)?;
                memory::change(entry, &change, kind, store, out);
                Ok(())
            }
            Body::Change(_) => Ok(()),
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
        let failure = call.end.map(|(outcome, _)| outcome).filter(|outcome| errors && outcome.is_failure());
        // A call that never returned is where the program hung or died, so `errors` shows it too.
        if self.prints_calls_of(call.function) || (errors && call.end.is_none()) {
            line.call(failure.is_none(), out)?;
        }
        failure.map_or(Ok(()), |outcome| line.error(outcome, out))
    }

    pub fn prints_event(&self, event: &Event) -> bool {
        match event {
            Event::Process(_) | Event::RangeBegin { .. } | Event::RangeEnd { .. } => self.topics.has(Topic::Calls),
            Event::Source(_) | Event::Image(_) => self.topics.has(Topic::Source),
            Event::Build(build) => {
                self.topics.has(Topic::Build) || (!build.succeeded && self.topics.has(Topic::Errors))
            }
            Event::Finding(_) => self.topics.has(Topic::Errors),
            Event::Memory(census) => census.message.is_some() || self.topics.has(Topic::Mem),
            Event::Pause | Event::Resume { hidden: 0 } => self.topics.has(Topic::Calls),
            Event::Notice { .. } | Event::Message { .. } | Event::Resume { .. } => true,
        }
    }
}
