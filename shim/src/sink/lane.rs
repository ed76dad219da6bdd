//! A thread's stream of records. `gputrace_trace::recording::lane` has the file's layout.
//!
//! Without a recording each record overwrites the last. The head is then plain memory, or under `run` a
//! file that shows the calls in progress.

use super::mapping;
use super::recorder::Recorder;
use crate::process::Process;
use gputrace_api::FunctionId;
use gputrace_trace::files;
use gputrace_trace::record::blank::{self, Blank};
use gputrace_trace::record::wire::Writer;
use gputrace_trace::record::work::Work;
use gputrace_trace::record::{self, Anchor, Cursor, Note, OVERHEAD, Outcome, Ticks};
use gputrace_trace::recording::lane::{BUFFER, Fill, Head, MAGIC, MOST_RECORD, Slot};
use gputrace_trace::stack::StackId;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::Release};

/// The room that a call's record gets.
const CALL_ROOM: usize = 32 << 10;

/// What each call needs comes first.
#[repr(C)]
pub struct Lane {
    head: &'static mut Head,
    fill: Fill,
    is_recording: bool,
    pub cursor: Cursor,
    /// Why recording has paused, until the user is told.
    pub failure: Option<io::Error>,
    recorder: Option<&'static Recorder>,
    /// Counts the calls that should have been recorded.
    lost: Option<&'static AtomicU64>,
    /// `--keep` drops none of it.
    pub is_lasting: bool,
    /// Opened anew for each append: the program may close descriptors that are not its own.
    path: Option<PathBuf>,
    /// The head that is not in use: the file's while recording is paused, or else the plain one.
    other: Option<(&'static mut Head, Fill)>,
}

/// Stores to mapped memory, after all that was stored before.
#[inline(always)]
fn publish(place: &mut u64, value: u64) {
    // SAFETY: the reference is unique and aligned.
    unsafe { AtomicU64::from_ptr(place) }.store(value, Release);
}

fn recorded_head(recorder: &Recorder) -> io::Result<(&'static mut Head, PathBuf)> {
    let mut blank = vec![0; size_of::<Head>()];
    blank[..MAGIC.len()].copy_from_slice(&MAGIC);
    let (path, file) = recorder.create_lane(&blank)?;
    // SAFETY: the file is new and as long as a head, and any bytes are a valid one.
    Ok((unsafe { &mut *mapping::shared(&file)? }, path))
}

pub struct OpenSlot<'a>(&'a mut Slot);

impl OpenSlot<'_> {
    #[inline(always)]
    pub fn values(&mut self) -> &mut [u8] {
        &mut self.0.values
    }

    #[inline(always)]
    pub fn publish(self, function: FunctionId, len: usize, start: Ticks) -> Mark {
        (self.0.function, self.0.len, self.0.site) = (function, len as u16, 0);
        publish(&mut self.0.start, start.0);
        Mark(NonNull::from(&mut self.0.start))
    }
}

/// Frees a slot without a way back through the thread's state.
#[derive(Clone, Copy)]
pub struct Mark(NonNull<u64>);

impl Mark {
    #[inline(always)]
    pub fn clear(self) {
        // SAFETY: heads are never unmapped, and the slot is this call's.
        unsafe { AtomicU64::from_ptr(self.0.as_ptr()) }.store(0, Release);
    }
}

impl Lane {
    /// It starts to record at its first anchor.
    pub fn new(process: &'static Process) -> Lane {
        // SAFETY: the mapping is new, and all zeros is a valid head.
        let head = unsafe { &mut *mapping::anonymous() };
        let cursor = Cursor { pid: process.info.pid, rank: process.info.rank, ..Cursor::default() };
        Lane {
            cursor,
            failure: None,
            head,
            fill: Fill::default(),
            is_recording: false,
            recorder: process.files().and_then(Result::ok),
            lost: process.lost_calls(),
            is_lasting: false,
            path: None,
            other: None,
        }
    }

    /// Where a call that is nested `depth` deep shows that it is in progress.
    #[inline(always)]
    pub fn slot(&mut self, depth: usize) -> Option<OpenSlot<'_>> {
        self.head.slots.get_mut(depth).map(OpenSlot)
    }

    /// Not in a child that was forked inside the call.
    #[inline(always)]
    pub fn is_in_call(&self) -> bool {
        self.head.slots[0].start != 0
    }

    /// The arguments of the call that is nested `depth` deep.
    pub fn in_progress(&self, depth: usize) -> &[u8] {
        self.head.slots.get(depth).map_or(&[], |slot| &slot.values[..slot.len as usize])
    }

    #[inline(always)]
    pub fn free(&mut self, depth: usize) {
        self.restart(depth, Ticks(0));
    }

    /// Moves the start of the call that is nested `depth` deep.
    #[inline(always)]
    pub fn restart(&mut self, depth: usize, start: Ticks) {
        if let Some(slot) = self.head.slots.get_mut(depth) {
            publish(&mut slot.start, start.0);
        }
    }

    pub fn set_site(&mut self, depth: usize, site: Option<StackId>) {
        if let Some(slot) = self.head.slots.get_mut(depth) {
            slot.site = site.map_or(0, StackId::get);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fill.buffered == 0
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.fill.buffered > BUFFER - CALL_ROOM - OVERHEAD
    }

    /// Also makes room for one more record, and tries again to record: a disk may have room again,
    /// or the program a free descriptor.
    pub fn anchor(&mut self, anchor: Anchor) {
        if let Some(board) = self.recorder.take_if(|recorder| !recorder.keeps_records) {
            // Without it the calls in progress are not shown, which is all that is lost.
            let _ = recorded_head(board).map(|(head, _)| self.head = head);
        }
        if let Some(recorder) = self.recorder.filter(|_| !self.is_recording) {
            self.failure = self.resume(recorder).err();
        }
        if self.is_full() {
            self.append(&[]);
        }
        if self.recorder.is_none() {
            // It says whose the calls in progress are. Records go after it.
            self.fill.buffered = self.cursor.write_anchor(&mut self.head.buffer, anchor);
            return publish(&mut self.head.fill, self.fill.pack());
        }
        let size = self.cursor.write_anchor(&mut self.head.buffer[self.fill.buffered..], anchor);
        self.commit(size);
    }

    /// Records a call that has returned, and frees its slot. `values` is given what the slot holds.
    #[inline(always)]
    pub fn call(
        &mut self,
        depth: usize,
        function: FunctionId,
        end: Ticks,
        duration: Ticks,
        (outcome, work): (Outcome, Option<&Work>),
        values: impl FnOnce(&mut Writer, Option<&[u8]>),
    ) -> Range<usize> {
        let at = self.fill.buffered;
        let room = &mut self.head.buffer[at..at + CALL_ROOM];
        let mut out = self.cursor.begin_call(room, function, end, duration, outcome, work);
        let before = out.position();
        // A child that was forked inside the call has a new lane, with an empty slot.
        values(&mut out, self.head.slots.get(depth).filter(|slot| slot.start != 0).map(|slot| &slot.values[..]));
        let after = out.position();
        let size = record::finish(room, after);
        self.commit(size);
        self.free(depth);
        if !self.is_recording {
            self.lost.inspect(|lost| _ = lost.fetch_add(1, Relaxed));
        }
        at + size - (after - before)..at + size
    }

    /// Records nothing, and gives nothing, unless the call fits its blank.
    #[inline(always)]
    pub fn blank_call(&mut self, blank: &Blank, times: (Ticks, Ticks), numbers: [u64; blank::NUMBERS]) -> Option<()> {
        (self.is_recording && !self.is_full()).then_some(())?;
        let room = self.head.buffer[self.fill.buffered..].first_chunk_mut()?;
        let size = self.cursor.write_blank(room, blank, times, numbers)?;
        self.advance(size);
        Some(())
    }

    /// What [`Lane::call`] or [`Lane::note`] has just written.
    pub fn bytes(&self, values: Range<usize>) -> &[u8] {
        &self.head.buffer[values]
    }

    pub fn event(&mut self, now: Ticks, json: &[u8]) {
        let mut record = vec![0; json.len() + OVERHEAD];
        let size = self.cursor.write_event(&mut record, now, json);
        if size > CALL_ROOM {
            return self.append(if size <= MOST_RECORD { &record[..size] } else { &[] });
        }
        self.head.buffer[self.fill.buffered..][..size].copy_from_slice(&record[..size]);
        self.commit(size);
    }

    /// Gives the place of the record's body.
    pub fn note(&mut self, now: Ticks, note: Note) -> Range<usize> {
        let at = self.fill.buffered;
        let (size, body) = self.cursor.write_note(&mut self.head.buffer[at..at + CALL_ROOM], now, note);
        self.commit(size);
        at + size - body..at + size
    }

    #[inline(always)]
    fn commit(&mut self, size: usize) {
        if self.is_recording {
            self.advance(size);
        }
    }

    #[inline(always)]
    fn advance(&mut self, size: usize) {
        self.fill.buffered += size;
        publish(&mut self.head.fill, self.fill.pack());
    }

    /// Moves the buffer's records to the end of a segment, followed by `large`.
    #[cold]
    fn append(&mut self, large: &[u8]) {
        let Some((path, recorder)) = self.path.as_ref().zip(self.recorder).filter(|_| self.is_recording) else {
            return;
        };
        let (offset, parts) = (self.fill.appended, [&self.head.buffer[..self.fill.buffered], large]);
        let growth = (self.fill.buffered + large.len()) as u64;
        let append = || {
            let (file, start) = recorder.segments.open(path, self.is_lasting, offset, growth)?;
            let write =
                |offset, part: &[u8]| files::write_at(&file, part, offset - start).map(|()| offset + part.len() as u64);
            parts.into_iter().filter(|part| !part.is_empty()).try_fold(offset, write)
        };
        // Under `--keep`, the second try has a new segment, which may be within a limit on a file's size.
        match append().or_else(|_: io::Error| append()) {
            Ok(appended) => {
                self.fill = Fill { appended, buffered: 0 };
                publish(&mut self.head.fill, self.fill.pack());
            }
            Err(why) => {
                self.failure = Some(why);
                self.switch_heads();
            }
        }
    }

    fn resume(&mut self, recorder: &Recorder) -> io::Result<()> {
        if self.path.is_none() {
            let (head, path) = recorded_head(recorder)?;
            (self.other, self.path) = (Some((head, Fill::default())), Some(path));
        }
        self.switch_heads();
        Ok(())
    }

    /// Pausing leaves the file whole as it stands.
    fn switch_heads(&mut self) {
        let Some((head, fill)) = &mut self.other else { return };
        self.head.slots.swap_with_slice(&mut head.slots);
        std::mem::swap(&mut self.head, head);
        std::mem::swap(&mut self.fill, fill);
        self.is_recording = !self.is_recording;
    }
}
