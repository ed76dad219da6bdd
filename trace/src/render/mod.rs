//! Turns entries into the log. The live log and `show` both come through here.

mod call;
mod event;
mod failure;
mod kernel;
mod memory;
mod out;
mod stack;
mod value;

use crate::event::Event;
use crate::explain::{Invocation, Launched};
use crate::kernel::{Kernel, KernelId};
use crate::objects::Change;
use crate::options::{Format, Settings, Topic, Topics};
use crate::record::wire::Damaged;
use crate::record::{Body, Call, Entry};
use crate::recording::BlobId;
use crate::stack::Stacks;
use failure::Teller;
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
                let teller = Teller { entry, dictionary: self.dictionary, store };
                match &event {
                    _ if !self.prints_event(&event) => {}
                    Event::Error(failure) => teller.failure(failure, out)?,
                    Event::Finding(finding) => teller.finding(finding, out)?,
                    Event::Tally { errors } => teller.tally(errors, out),
                    _ => event::render(entry, &event, store, out),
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
        // A call that never returned is where the program hung or died, so `errors` shows it too.
        if self.prints_calls_of(call.function) || (call.end.is_none() && self.topics.has(Topic::Errors)) {
            line.call(out)?;
        }
        Ok(())
    }

    /// Text for `run` to say of a process that did not exit: what each thread was in, and what was pending.
    pub fn last_moments(&self, calls: &[(u32, Invocation)], launches: &[Launched], store: &dyn Store) -> String {
        let (mut text, entry) = (Vec::new(), &Entry { pid: 0, tid: 0, time_ns: 0, body: Body::Event(&[]) });
        let (teller, out) = (
            Teller { entry, dictionary: self.dictionary, store },
            &mut Out::<false> { bytes: &mut text, colour: false },
        );
        // What is damaged is left out.
        for (tid, call) in calls {
            out.text(format_args!("  thread {tid} was in "));
            let _ = teller.invocation(call, out);
            out.put("\n");
        }
        if !launches.is_empty() {
            out.put("  launched since the last good wait:\n");
            let _ = teller.launches(launches, out);
        }
        String::from_utf8_lossy(&text).into()
    }

    pub fn prints_event(&self, event: &Event) -> bool {
        match event {
            Event::Process(_) | Event::Hashes { .. } | Event::RangeBegin { .. } | Event::RangeEnd { .. } => {
                self.topics.has(Topic::Calls)
            }
            Event::Source(_) | Event::Image(_) => self.topics.has(Topic::Source),
            Event::Build(build) => {
                self.topics.has(Topic::Build) || (!build.succeeded && self.topics.has(Topic::Errors))
            }
            Event::Error(_) | Event::Finding(_) | Event::Tally { .. } => self.topics.has(Topic::Errors),
            Event::Memory(census) => census.message.is_some() || self.topics.has(Topic::Mem),
            Event::Pause | Event::Resume { hidden: 0 } => self.topics.has(Topic::Calls),
            Event::Notice { .. } | Event::Message { .. } | Event::Resume { .. } => true,
        }
    }
}
