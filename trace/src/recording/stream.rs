//! Reads one lane in order, in bounded memory. What is cut or damaged is skipped
//! up to the next segment.

use super::lane::{BUFFER, Fill, Head, MAGIC, MOST_RECORD, SLOTS, Slot, segment_path};
use crate::files;
use crate::record::work::{Block, Work};
use crate::record::{self, Body, Call, Cursor, Entry, Ticks};
use crate::stack::StackId;
use anyhow::{Result, ensure};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::mem::offset_of;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const CHUNK: u64 = 128 << 10;
/// Segments are held open only at descriptors below this.
const MOST_HELD: i32 = 512;
const CUT: &str = "it is cut short";

/// Is told of the bytes that have been read since it was last told.
pub type Progress = Arc<dyn Fn(u64) + Send + Sync>;

pub struct Stream {
    pub progress: Option<Progress>,
    path: PathBuf,
    cursor: Cursor,
    /// The appended bytes that are still to be read, and where each segment of them starts.
    unread: Range<u64>,
    /// Those that `--keep` may drop are held open.
    segments: VecDeque<(u64, Option<File>)>,
    /// Under `--keep`, a segment that is gone is no damage.
    may_drop: bool,
    /// The head's buffer, which comes last.
    buffered: Option<Vec<u8>>,
    problem: Option<String>,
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

fn read_range(file: &mut File, range: Range<u64>, into: &mut Vec<u8>) -> io::Result<u64> {
    file.seek(SeekFrom::Start(range.start))?;
    into.reserve((range.end - range.start) as usize);
    Ok(file.take(range.end - range.start).read_to_end(into)? as u64)
}

/// Gives its counts, and whether it is cut short.
fn read_head(path: &Path, head: &mut Vec<u8>, buffered: &mut Vec<u8>) -> Result<(Fill, Option<String>)> {
    let (mut file, start) = (files::open(path)?, offset_of!(Head, buffer) as u64);
    // A live writer may empty the buffer while it is read. Then `appended` has moved on.
    loop {
        let mut again = Vec::new();
        head.clear();
        buffered.clear();
        read_range(&mut file, 0..start, head)?;
        ensure!(MAGIC.starts_with(&head[..head.len().min(MAGIC.len())]), "it is not a lane file");
        let fill = Fill::unpack(word(head, offset_of!(Head, fill)));
        ensure!(fill.buffered <= BUFFER, "it is damaged");
        read_range(&mut file, start..start + fill.buffered as u64, buffered)?;
        read_range(&mut file, 0..offset_of!(Head, slots) as u64, &mut again)?;
        if Fill::unpack(word(&again, offset_of!(Head, fill))).appended == fill.appended {
            return Ok((fill, (file.metadata()?.len() < size_of::<Head>() as u64).then(|| CUT.into())));
        }
    }
}

impl Stream {
    /// Reads the head, or else goes on without it. [`Stream::set_segments`] must follow.
    pub fn open(path: PathBuf, cursor: Cursor, may_drop: bool) -> Stream {
        let (mut head, mut buffered) = (Vec::new(), Vec::new());
        let (fill, problem) = read_head(&path, &mut head, &mut buffered).unwrap_or_else(|error| {
            (head, buffered) = Default::default();
            (Fill::default(), Some(format!("{error:#}")))
        });
        let (slots, _) = head.get(offset_of!(Head, slots)..).unwrap_or_default().as_chunks::<{ size_of::<Slot>() }>();
        let unfinished = slots.iter().take(SLOTS).filter_map(|slot| {
            let (start, ids) = (word(slot, offset_of!(Slot, start)), word(slot, offset_of!(Slot, function)));
            let values = slot[offset_of!(Slot, values)..].get(..usize::from((ids >> 16) as u16))?;
            (start != 0).then(|| (Ticks(start), ids as u16, values.to_vec(), StackId::new((ids >> 32) as u32)))
        });
        let is_headless = head.len() < offset_of!(Head, slots);
        Stream {
            path,
            cursor,
            progress: None,
            // Without its count, all that the segments hold is read.
            unread: 0..if is_headless { u64::MAX } else { fill.appended },
            segments: VecDeque::new(),
            may_drop,
            problem,
            buffered: Some(buffered),
            window: Vec::new(),
            position: 0,
            current: None,
            unfinished: unfinished.collect(),
        }
    }

    /// They must be in order, and listed after the head was read.
    pub fn set_segments(&mut self, starts: impl Iterator<Item = u64>) {
        let hold =
            |start| files::open(&segment_path(&self.path, start)).ok().filter(|file| file.as_raw_fd() < MOST_HELD);
        let starts = starts.filter(|start| self.unread.contains(start));
        self.segments = starts.map(|start| (start, self.may_drop.then(|| hold(start)).flatten())).collect();
        let first = self.start_of(0);
        if first > 0 && !self.may_drop {
            self.problem.get_or_insert("its first records are missing".into());
        }
        self.unread.start = first;
    }

    fn start_of(&self, segment: usize) -> u64 {
        self.segments.get(segment).map_or(self.unread.end, |segment| segment.0)
    }

    /// Whether `--keep` has dropped any of it. To be asked before it is read.
    pub fn has_dropped(&self) -> bool {
        self.may_drop && self.unread.start > 0
    }

    pub fn unread_bytes(&self) -> u64 {
        self.unread.end - self.unread.start
    }

    /// Gives each entry to `visit`, up to one for which that gives something.
    #[inline(always)]
    pub fn find_map<T>(&mut self, mut visit: impl FnMut(&Entry) -> Option<T>) -> Option<T> {
        loop {
            let rest = &self.window[self.position..];
            let Some((frame, size)) = record::measure(rest).filter(|&(_, size)| size <= rest.len()) else {
                self.refill()?;
                continue;
            };
            self.position += size;
            let entry = match self.cursor.read(&rest[frame..size]) {
                Ok(Some(entry)) => entry,
                Ok(None) => continue,
                Err(damage) => {
                    self.skip_segment(Some(damage.to_string()));
                    continue;
                }
            };
            // The writer may have died after it committed the record, before it freed the slot.
            if let (false, Body::Call(call)) = (self.unfinished.is_empty(), &entry.body) {
                let anchor = &self.cursor.anchor;
                self.unfinished.retain(|slot| slot.1 != call.function || anchor.time_ns(slot.0) != entry.time_ns);
            }
            if let Some(found) = visit(&entry) {
                return Some(found);
            }
        }
    }

    /// Moves to the next entry, and gives the time at which it was logged. `None` is the end.
    #[inline]
    pub fn advance(&mut self) -> Option<u64> {
        self.current = self
            .find_map(|entry| Some((Entry { body: entry.body.with_bytes(&[]), ..*entry }, entry.body.bytes().len())));
        self.current.map(|_| self.cursor.anchor.time_ns(self.cursor.ticks))
    }

    #[inline]
    pub fn current(&self) -> Option<Entry<'_>> {
        let (entry, len) = self.current?;
        Some(Entry { body: entry.body.with_bytes(&self.window[self.position - len..self.position]), ..entry })
    }

    /// The buffer starts with an anchor, unless it is empty, so the records before it are not needed.
    pub fn skip_to_end(&mut self) {
        if self.buffered.as_ref().is_some_and(|buffered| !buffered.is_empty()) {
            self.segments.clear();
        }
        while !self.unfinished.is_empty() && self.advance().is_some() {}
    }

    /// These two are to be asked once the stream has ended.
    pub fn complaint(&self) -> Option<String> {
        Some(format!("cannot read all of {:?}: {}", self.path, self.problem.as_ref()?))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Entry<'_>> {
        self.unfinished.iter().map(|&(start, function, ref values, site)| {
            let work = site.map(|_| Work { block: Block::Waits, site, ..Work::default() });
            self.cursor.entry(start, Body::Call(Call { function, values, end: None, work }))
        })
    }

    #[cold]
    fn skip_segment(&mut self, problem: Option<String>) {
        self.problem = self.problem.take().or(problem);
        (self.window, self.position) = (Vec::new(), 0);
        self.segments.pop_front();
        self.unread.start = self.start_of(0);
    }

    /// `None` at the end.
    fn refill(&mut self) -> Option<()> {
        self.window.drain(..self.position);
        self.position = 0;
        let Some(&(start, _)) = self.segments.front() else {
            let is_cut = !std::mem::replace(&mut self.window, self.buffered.take().unwrap_or_default()).is_empty();
            self.problem = self.problem.take().or(is_cut.then(|| CUT.into()));
            return (!self.window.is_empty()).then_some(());
        };
        let end = self.start_of(1);
        if self.unread.start == end || record::measure(&self.window).is_some_and(|(_, size)| size > MOST_RECORD) {
            self.skip_segment((!self.window.is_empty()).then(|| "it is damaged".into()));
            return Some(());
        }
        let range = self.unread.start - start..end.min(self.unread.start.saturating_add(CHUNK)) - start;
        let held = self.segments[0].1.as_ref().map(File::try_clone);
        match held
            .unwrap_or_else(|| files::open(&segment_path(&self.path, start)))
            .and_then(|mut file| read_range(&mut file, range, &mut self.window))
        {
            Ok(0) => self.skip_segment(Some(CUT.into())),
            Ok(count) => {
                self.unread.start += count;
                self.progress.iter().for_each(|progress| progress(count));
            }
            Err(error) if self.may_drop && error.kind() == io::ErrorKind::NotFound => {
                self.skip_segment(Some("--keep has dropped some of it meanwhile".into()))
            }
            Err(error) => self.skip_segment(Some(error.to_string())),
        }
        Some(())
    }
}
