//! Reads one lane file in order, in bounded memory, with no file left open.

use super::lane::{BUFFER, Fill, Head, MAGIC, SLOTS, Slot};
use crate::record::work::{Block, Work};
use crate::record::{self, Body, Call, Cursor, Entry, Ticks};
use crate::stack::StackId;
use anyhow::{Result, ensure};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

const CHUNK: u64 = 128 << 10;

/// Is told of the bytes that have been read since it was last told.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

pub struct Stream {
    pub progress: Option<Progress>,
    pub path: PathBuf,
    pub cursor: Cursor,
    /// The part of the file still to be read.
    unread: Range<u64>,
    /// The head's buffer, which comes after that.
    buffered: Option<Vec<u8>>,
    /// The file ends inside its head.
    is_cut: bool,
    window: Vec<u8>,
    position: usize,
    /// The current entry, less its bytes, which are the end of the window up to `position`.
    current: Option<(Entry<'static>, usize)>,
    /// The calls that had not returned: start, function, values and site.
    unfinished: Vec<(Ticks, u16, Vec<u8>, Option<StackId>)>,
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    bytes.get(offset..).and_then(|rest| rest.first_chunk()).map_or(0, |word| u64::from_le_bytes(*word))
}

fn read_range(file: &mut File, range: Range<u64>, into: &mut Vec<u8>) -> std::io::Result<u64> {
    file.seek(SeekFrom::Start(range.start))?;
    into.reserve((range.end - range.start) as usize);
    Ok(file.take(range.end - range.start).read_to_end(into)? as u64)
}

impl Stream {
    pub fn open(path: PathBuf, cursor: Cursor) -> Result<Stream> {
        let mut file = File::open(&path)?;
        let (mut head, mut again) = (Vec::new(), Vec::new());
        let start = offset_of!(Head, buffer) as u64;
        // A live writer may empty the buffer while it is read. Then `appended` has moved on.
        let (fill, buffered) = loop {
            let mut buffered = Vec::new();
            head.clear();
            again.clear();
            read_range(&mut file, 0..start, &mut head)?;
            ensure!(head.starts_with(&MAGIC), "it is not a lane file");
            let fill = Fill::unpack(word(&head, offset_of!(Head, fill)));
            ensure!(fill.buffered <= BUFFER, "it is damaged");
            read_range(&mut file, start..start + fill.buffered as u64, &mut buffered)?;
            read_range(&mut file, 0..offset_of!(Head, slots) as u64, &mut again)?;
            if Fill::unpack(word(&again, offset_of!(Head, fill))).appended == fill.appended {
                break (fill, buffered);
            }
        };
        let slots = head.get(offset_of!(Head, slots)..).unwrap_or_default().chunks_exact(size_of::<Slot>());
        let unfinished = slots.take(SLOTS).filter_map(|slot| {
            let (start, ids) = (word(slot, offset_of!(Slot, start)), word(slot, offset_of!(Slot, function)));
            let values = slot[offset_of!(Slot, values)..].get(..usize::from((ids >> 16) as u16))?;
            (start != 0).then(|| (Ticks(start), ids as u16, values.to_vec(), StackId::new((ids >> 32) as u32)))
        });
        let after_head = size_of::<Head>() as u64;
        Ok(Stream {
            path,
            cursor,
            progress: None,
            is_cut: file.metadata()?.len() < after_head,
            unread: after_head..after_head + fill.appended,
            buffered: Some(buffered),
            window: Vec::new(),
            position: 0,
            current: None,
            unfinished: unfinished.collect(),
        })
    }

    /// Gives each entry to `visit`, up to one for which that gives something.
    #[inline(always)]
    pub fn find_map<T>(&mut self, mut visit: impl FnMut(&Entry) -> Option<T>) -> Result<Option<T>> {
        loop {
            let rest = &self.window[self.position..];
            let Some((frame, size)) = record::measure(rest).filter(|&(_, size)| size <= rest.len()) else {
                if self.refill()? {
                    continue;
                }
                return Ok(None);
            };
            self.position += size;
            let Some(entry) = self.cursor.read(&rest[frame..size])? else { continue };
            // The writer may have died after it committed the record, before it freed the slot.
            if let (false, Body::Call(call)) = (self.unfinished.is_empty(), &entry.body) {
                let anchor = &self.cursor.anchor;
                self.unfinished.retain(|slot| slot.1 != call.function || anchor.time_ns(slot.0) != entry.time_ns);
            }
            if let Some(found) = visit(&entry) {
                return Ok(Some(found));
            }
        }
    }

    /// Moves to the next entry, and gives the time at which it was logged. `None` is the end.
    #[inline]
    pub fn advance(&mut self) -> Result<Option<u64>> {
        self.current = self
            .find_map(|entry| Some((Entry { body: entry.body.with_bytes(&[]), ..*entry }, entry.body.bytes().len())))?;
        Ok(self.current.map(|_| self.cursor.anchor.time_ns(self.cursor.ticks)))
    }

    /// The note for a lane that could not be read to its end.
    pub fn complaint(&self, error: anyhow::Error) -> String {
        format!("cannot read all of {:?}: {error:#}", self.path)
    }

    pub fn unread_bytes(&self) -> u64 {
        self.unread.end - self.unread.start
    }

    #[inline]
    pub fn current(&self) -> Option<Entry<'_>> {
        let (entry, len) = self.current?;
        Some(Entry { body: entry.body.with_bytes(&self.window[self.position - len..self.position]), ..entry })
    }

    /// The buffer starts with an anchor, unless it is empty, so the records before it are not needed.
    pub fn skip_to_end(&mut self) {
        if self.buffered.as_ref().is_some_and(|buffered| !buffered.is_empty()) {
            self.unread = 0..0;
        }
        while !self.unfinished.is_empty() && matches!(self.advance(), Ok(Some(_))) {}
    }

    /// To be asked once the stream has ended.
    pub fn unfinished(&self) -> impl Iterator<Item = Entry<'_>> {
        self.unfinished.iter().map(|&(start, function, ref values, site)| {
            let work = site.map(|_| Work { block: Block::Waits, site, ..Work::default() });
            self.cursor.entry(start, Body::Call(Call { function, values, end: None, work }))
        })
    }

    fn refill(&mut self) -> Result<bool> {
        self.window.drain(..self.position);
        (self.position, self.current) = (0, None);
        if !self.unread.is_empty() {
            let end = self.unread.end.min(self.unread.start + CHUNK);
            let count = read_range(&mut File::open(&self.path)?, self.unread.start..end, &mut self.window)?;
            ensure!(count > 0, "it is cut short");
            self.unread.start += count;
            self.progress.iter().for_each(|progress| progress(count));
            return Ok(true);
        }
        let Some(buffered) = self.buffered.take() else {
            ensure!(self.window.is_empty() && !self.is_cut, "it is cut short");
            self.window = Vec::new();
            return Ok(false);
        };
        self.window.extend(buffered);
        Ok(true)
    }
}
