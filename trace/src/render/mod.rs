//! Turns entries into the log. The live log and `show` both come through here.

mod call;
mod event;
mod failure;
mod kernel;
mod memo;
mod memory;
mod out;
mod stack;
mod summary;
mod table;
mod value;

pub use memo::Memo;
pub use stack::describe;
pub use summary::{stream_name, task_name};
pub use table::Table;

use crate::event::Event;
use crate::explain::{Invocation, Launched};
use crate::kernel::{Kernel, KernelId};
use crate::objects::Change;
use crate::options::{Format, Settings, Topic, Topics};
use crate::record::wire::Damaged;
use crate::record::work::Span;
use crate::record::{Body, Call, Entry};
use crate::recording::BlobId;
use crate::stack::{Frame, Stacks};
use failure::Teller;
use gputrace_api::{Dictionary, FunctionId};
use out::Out;
use std::borrow::Cow;

/// Has what a process's records refer to.
pub trait Store: Stacks {
    /// The moment from which its times count.
    fn start_unix_ns(&self) -> u64;
    /// Tells it from other processes' stores, whose kernels have the same ids.
    fn identity(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
    fn blob(&self, id: BlobId) -> Option<Cow<'_, [u8]>>;
    fn kernel(&self, id: KernelId) -> Option<&Kernel>;
}

fn words(colour: bool, write: impl FnOnce(&mut Out<false>)) -> String {
    let mut bytes = Vec::new();
    write(&mut Out { bytes: &mut bytes, colour });
    String::from_utf8_lossy_owned(bytes)
}

/// Someone else's text, such that it stays on its line and sends nothing to a terminal.
pub fn printable(text: impl AsRef<str>) -> String {
    words(false, |out| out.escaped(text.as_ref().as_bytes(), false))
}

/// Such as `3.6us`.
pub fn duration(ns: u64) -> String {
    words(false, |out| out.duration(ns))
}

/// ` at blur.c:42 in main`, or nothing.
pub fn site(frame: Option<&Frame>) -> String {
    words(false, |out| out.site(frame.as_slice()))
}

pub fn uses_colour(is_terminal: bool) -> bool {
    is_terminal && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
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
        let colour = uses_colour(is_terminal);
        Log { dictionary, topics, format: settings.format, colour, printed: printed.collect() }
    }

    pub fn prints_calls_of(&self, function: FunctionId) -> bool {
        self.printed.get(usize::from(function)).is_some_and(|&printed| printed)
    }

    /// One that never returned is where the program hung or died, so `errors` shows it too.
    /// One of an unknown function is kept, to be found damaged.
    #[inline]
    pub fn leaves_out(&self, call: &Call) -> bool {
        self.printed.get(usize::from(call.function)) == Some(&false)
            && (call.end.is_some() || !self.topics.has(Topic::Errors))
    }

    /// Appends the whole lines, if any, that the settings ask for.
    pub fn render(
        &self,
        entry: &Entry,
        store: &dyn Store,
        memo: &mut Memo,
        lines: &mut Vec<u8>,
    ) -> Result<(), Damaged> {
        let start = lines.len();
        let result = match self.format {
            Format::Text => self.entry(entry, store, memo, &mut Out::<false> { bytes: lines, colour: self.colour }),
            Format::Json => self.entry(entry, store, memo, &mut Out::<true> { bytes: lines, colour: false }),
        };
        result.inspect_err(|_| lines.truncate(start))
    }

    fn entry<const JSON: bool>(
        &self,
        entry: &Entry,
        store: &dyn Store,
        memo: &mut Memo,
        out: &mut Out<JSON>,
    ) -> Result<(), Damaged> {
        match entry.body {
            Body::Call(ref call) if self.leaves_out(call) => Ok(()),
            Body::Call(ref call) => call::Line::new(entry, call, self.dictionary, store)?.call(memo, out),
            Body::Event(json) => {
                let event = Event::read(json)?;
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
                memory::change(entry, &change, &change.object.name(self.dictionary), store, out);
                Ok(())
            }
            Body::Change(_) => Ok(()),
            Body::Span(bytes) => {
                let span = Span::read(entry.time_ns, bytes)?;
                if self.prints_calls_of(span.function) {
                    summary::span(entry, &span, self.dictionary, store, out);
                }
                Ok(())
            }
        }
    }

    /// Appends a call without its times and its thread. In JSON it has no result either.
    pub fn bare_call(
        &self,
        entry: &Entry,
        call: &Call,
        store: &dyn Store,
        memo: &mut Memo,
        bytes: &mut Vec<u8>,
    ) -> Result<(), Damaged> {
        let line = call::Line::new(entry, call, self.dictionary, store)?;
        memo.append((call, store), bytes, |bytes| {
            if self.format == Format::Text {
                let out = &mut Out::<false> { bytes, colour: false };
                return line.result(line.invocation(out)?, out);
            }
            let start = bytes.len();
            line.invocation(&mut Out::<true> { bytes, colour: false })?;
            bytes[start] = b'{';
            bytes.push(b'}');
            Ok(())
        })
    }

    /// Text for `run` to say of a process that did not exit: what each thread was in, and what was pending.
    pub fn last_moments(&self, calls: &[(u32, Invocation)], launches: &[Launched], store: &dyn Store) -> String {
        let (mut text, entry) = (Vec::new(), &Entry { pid: 0, rank: None, tid: 0, time_ns: 0, body: Body::Event(&[]) });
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
        String::from_utf8_lossy_owned(text)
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
            Event::Summary(_) => self.topics.has(Topic::Summary),
            Event::Retry { .. } => false,
            Event::Pause | Event::Resume { hidden: 0 } => self.topics.has(Topic::Calls),
            Event::Notice { .. } | Event::Message { .. } | Event::Resume { .. } => true,
        }
    }
}
