//! Records: what a thread appends to its lane. `docs/recording.md` gives the grammar.

pub mod blank;
pub mod wire;
pub mod work;

use crate::stack::StackId;
use gputrace_api::FunctionId;
use wire::{Damaged, Reader, Tag, Writer};
use work::Work;

/// A record's kind is a function's id, or one of these.
const ANCHOR: u16 = 0xffff;
const EVENT: u16 = 0xfffe;
const CHANGE: u16 = 0xfffd;
const SPAN: u16 = 0xfffc;

/// A length byte that says that the length follows in four bytes.
const LONG: u8 = 0xff;

/// The most that framing and a record's fixed fields take.
pub const OVERHEAD: usize = 96;

/// A reading of the processor's counter. Only an [`Anchor`] can turn it into a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticks(pub u64);

impl Ticks {
    /// Never negative, though the counters of two processors may disagree.
    #[inline]
    pub fn since(self, earlier: Ticks) -> Ticks {
        Ticks(self.0.saturating_sub(earlier.0))
    }
}

/// Says whose the records after it are, and ties their ticks to the clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Anchor {
    pub tid: u32,
    pub ticks: Ticks,
    pub time_ns: u64,
    /// Nanoseconds in 2³² ticks.
    pub rate: u64,
}

impl Anchor {
    #[inline]
    pub fn duration_ns(&self, ticks: Ticks) -> u64 {
        ((u128::from(ticks.0) * u128::from(self.rate)) >> 32) as u64
    }

    #[inline]
    pub fn time_ns(&self, at: Ticks) -> u64 {
        let (later, earlier) = (self.duration_ns(at.since(self.ticks)), self.duration_ns(self.ticks.since(at)));
        self.time_ns.saturating_add(later).saturating_sub(earlier)
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Zero is success.
    pub code: i32,
    /// A failure that healthy programs provoke.
    pub routine: bool,
    /// `--fail` has given the code, and the driver was not called.
    pub injected: bool,
    pub stack: Option<StackId>,
}

impl Outcome {
    #[inline]
    pub fn is_failure(self) -> bool {
        self.code != 0 && !self.routine
    }
}

/// One item of the log.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub pid: u32,
    pub rank: Option<u32>,
    pub tid: u32,
    /// For a call, when it began.
    pub time_ns: u64,
    pub body: Body<'a>,
}

impl Entry<'_> {
    #[inline]
    pub fn end_ns(&self) -> u64 {
        let Body::Call(Call { end: Some((_, duration_ns)), .. }) = self.body else { return self.time_ns };
        self.time_ns.saturating_add(duration_ns)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Body<'a> {
    Call(Call<'a>),
    /// A [`crate::event::Event`], as JSON.
    Event(&'a [u8]),
    /// An encoded [`crate::objects::Change`].
    Change(&'a [u8]),
    /// An encoded [`work::Span`].
    Span(&'a [u8]),
}

impl<'a> Body<'a> {
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Body::Call(Call { values: bytes, .. }) | Body::Event(bytes) | Body::Change(bytes) | Body::Span(bytes) => {
                bytes
            }
        }
    }

    #[inline]
    pub fn with_bytes<'b>(self, bytes: &'b [u8]) -> Body<'b> {
        match self {
            Body::Call(Call { function, end, work, .. }) => Body::Call(Call { function, values: bytes, end, work }),
            Body::Event(_) => Body::Event(bytes),
            Body::Change(_) => Body::Change(bytes),
            Body::Span(_) => Body::Span(bytes),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    pub function: FunctionId,
    /// A value for each parameter, then the one that it returned, if any.
    pub values: &'a [u8],
    /// With the duration in nanoseconds. `None` if it never returned.
    pub end: Option<(Outcome, u64)>,
    pub work: Option<Work>,
}

/// What is as frequent as calls, and so is not stored as an event.
#[derive(Clone, Copy)]
pub enum Note<'a> {
    Change(&'a crate::objects::Change<'a>),
    Span(&'a work::Span<'a>),
}

/// A place in one lane's stream of records. Writer and reader each keep one, and so agree on times.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub pid: u32,
    pub rank: Option<u32>,
    /// A reader adds it to all times, so that the processes of a job count from one moment.
    pub offset_ns: u64,
    pub anchor: Anchor,
    /// When the last record was made.
    pub ticks: Ticks,
}

/// Starts a record in `buffer`, for [`finish`] to frame.
#[inline(always)]
fn begin(buffer: &mut [u8], kind: u16) -> Writer<'_> {
    let mut writer = Writer::new(buffer, 1);
    writer.raw(&kind.to_le_bytes());
    writer
}

/// Frames the record that a writer has left in `buffer[..end]`, and gives its size.
#[inline(always)]
pub fn finish(buffer: &mut [u8], end: usize) -> usize {
    let len = end - 1;
    if len < LONG.into() {
        buffer[0] = len as u8;
        return end;
    }
    buffer.copy_within(1..end, 5);
    buffer[0] = LONG;
    buffer[1..5].copy_from_slice(&(len as u32).to_le_bytes());
    end + 4
}

/// The sizes of the frame and of the whole of the record that `bytes` starts with, if it holds the frame.
#[inline]
pub fn measure(bytes: &[u8]) -> Option<(usize, usize)> {
    match *bytes {
        [LONG, a, b, c, d, ..] => Some((5, 5 + u32::from_le_bytes([a, b, c, d]) as usize)),
        [len, ..] if len != LONG => Some((1, 1 + usize::from(len))),
        _ => None,
    }
}

impl Cursor {
    /// Writes a whole record, and gives its size.
    pub fn write_anchor(&mut self, buffer: &mut [u8], anchor: Anchor) -> usize {
        (self.anchor, self.ticks) = (anchor, anchor.ticks);
        let mut writer = begin(buffer, ANCHOR);
        for number in [anchor.tid.into(), anchor.ticks.0, anchor.time_ns, anchor.rate] {
            writer.head(Tag::Unsigned, number);
        }
        let end = writer.position();
        finish(buffer, end)
    }

    /// Writes a whole record, and gives its size.
    pub fn write_event(&mut self, buffer: &mut [u8], now: Ticks, json: &[u8]) -> usize {
        let mut writer = self.begin_timed(buffer, EVENT, now);
        writer.raw(json);
        let end = writer.position();
        finish(buffer, end)
    }

    /// Writes a whole record, and gives its size and that of its body, which ends it.
    pub fn write_note(&mut self, buffer: &mut [u8], now: Ticks, note: Note) -> (usize, usize) {
        let mut writer = self.begin_timed(buffer, if let Note::Change(_) = note { CHANGE } else { SPAN }, now);
        let start = writer.position();
        match note {
            Note::Change(change) => change.write(&mut writer),
            Note::Span(span) => span.write(self.anchor.time_ns(self.ticks), &mut writer),
        }
        let end = writer.position();
        (finish(buffer, end), end - start)
    }

    /// Writes all of a call's record but its values.
    #[inline(always)]
    pub fn begin_call<'a>(
        &mut self,
        buffer: &'a mut [u8],
        function: FunctionId,
        end: Ticks,
        duration: Ticks,
        outcome: Outcome,
        work: Option<&Work>,
    ) -> Writer<'a> {
        let mut writer = self.begin_timed(buffer, function, end);
        writer.head(Tag::Unsigned, duration.0);
        let flags = [outcome.injected, outcome.routine, outcome.stack.is_some(), work.is_some()];
        writer.signed(flags.into_iter().fold(outcome.code.into(), |status, flag| status * 2 + i64::from(flag)));
        if let Some(stack) = outcome.stack {
            writer.head(Tag::Unsigned, stack.get().into());
        }
        if let Some(work) = work {
            work.write(&mut writer);
        }
        writer
    }

    #[inline(always)]
    fn begin_timed<'a>(&mut self, buffer: &'a mut [u8], kind: u16, now: Ticks) -> Writer<'a> {
        let mut writer = begin(buffer, kind);
        writer.head(Tag::Unsigned, now.since(self.ticks).0);
        self.ticks = self.ticks.max(now);
        writer
    }

    /// Moves past one record, less its frame. An anchor is no entry.
    #[inline(always)]
    pub fn read<'a>(&mut self, record: &'a [u8]) -> Result<Option<Entry<'a>>, Damaged> {
        let (kind, rest) = record.split_first_chunk().ok_or(Damaged)?;
        let (kind, mut reader) = (u16::from_le_bytes(*kind), Reader(rest));
        if kind == ANCHOR {
            let mut next = || reader.unsigned();
            self.anchor = Anchor { tid: next()? as u32, ticks: Ticks(next()?), time_ns: next()?, rate: next()? };
            self.anchor.time_ns = self.anchor.time_ns.saturating_add(self.offset_ns);
            self.ticks = self.anchor.ticks;
            return Ok(None);
        }
        self.ticks.0 = self.ticks.0.wrapping_add(reader.unsigned()?);
        match kind {
            EVENT => return Ok(Some(self.entry(self.ticks, Body::Event(reader.0)))),
            CHANGE => return Ok(Some(self.entry(self.ticks, Body::Change(reader.0)))),
            SPAN => return Ok(Some(self.entry(self.ticks, Body::Span(reader.0)))),
            _ => {}
        }
        let (duration, status) = (Ticks(reader.unsigned()?), reader.signed()?);
        let stack = if status & 2 == 0 { None } else { StackId::new(reader.unsigned()? as u32) };
        let outcome =
            Outcome { code: (status >> 4) as i32, routine: status & 4 != 0, injected: status & 8 != 0, stack };
        let work = if status & 1 == 0 { None } else { Some(Work::read(&mut reader)?) };
        Ok(Some(self.call(kind, duration, outcome, work, reader.0)))
    }

    /// The entry for the call whose record was the last.
    #[inline(always)]
    pub fn call<'a>(
        &self,
        function: FunctionId,
        duration: Ticks,
        outcome: Outcome,
        work: Option<Work>,
        values: &'a [u8],
    ) -> Entry<'a> {
        let end = Some((outcome, self.anchor.duration_ns(duration)));
        self.entry(self.ticks.since(duration), Body::Call(Call { function, values, end, work }))
    }

    #[inline(always)]
    pub fn entry<'a>(&self, at: Ticks, body: Body<'a>) -> Entry<'a> {
        Entry { pid: self.pid, rank: self.rank, tid: self.anchor.tid, time_ns: self.anchor.time_ns(at), body }
    }
}

#[cfg(test)]
mod tests {
    use super::work::{Block, Route, Task};
    use super::*;
    use proptest::prelude::*;

    fn work() -> impl Strategy<Value = Work> {
        let copy = (0..Route::ALL.len(), any::<u64>()).prop_map(|(at, bytes)| Task::Copy(Route::ALL[at], bytes));
        let task = prop_oneof![Just(Task::Nothing), prop::option::of(0..u32::MAX).prop_map(Task::Launch), copy];
        (task, 0..4usize, any::<u32>()).prop_map(|(task, block, site)| Work {
            task,
            block: [Block::No, Block::Waits, Block::Pageable, Block::Stalled][block],
            site: StackId::new(site).filter(|_| block > 0),
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn calls_survive_the_round_trip(calls in prop::collection::vec(
            (0..2000u16, 0..1u64 << 40, any::<(i32, bool, bool, u32)>(), prop::option::of(work()), prop::collection::vec(any::<u8>(), 0..600)),
            1..20,
        )) {
            let (mut writer, mut reader, mut buffer) = (Cursor::default(), Cursor::default(), [0; 1024]);
            let size = writer.write_anchor(&mut buffer, Anchor { tid: 7, ticks: Ticks(1 << 50), time_ns: 1 << 45, rate: 1 << 31 });
            prop_assert!(reader.read(&buffer[1..size]).unwrap().is_none());
            for (function, ticks, (code, routine, injected, stack), work, values) in calls {
                let (outcome, duration) = (Outcome { code, routine, injected, stack: StackId::new(stack % 3 * (stack / 2)) }, Ticks(ticks / 3));
                let mut out = writer.begin_call(&mut buffer, function, Ticks(writer.ticks.0 + ticks), duration, outcome, work.as_ref());
                out.raw(&values);
                let end = out.position();
                let size = finish(&mut buffer, end);
                let (frame, measured) = measure(&buffer).unwrap();
                let (read, written) = (reader.read(&buffer[frame..measured]).unwrap(), writer.call(function, duration, outcome, work, &values));
                prop_assert_eq!((measured, format!("{read:?}")), (size, format!("{:?}", Some(written))));
            }
        }
    }
}
