//! Turns entries into output on several cores, and writes it in order.

use crate::output::Output;
use anyhow::{Context, Result, anyhow};
use gputrace_trace::record::Entry;
use gputrace_trace::record::wire::Damaged;
use gputrace_trace::render::Memo;
use std::io::Write;
use std::ops::Range;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{Builder, available_parallelism, scope};

/// One thread reads the recording, and cannot keep more busy.
const MOST_WORKERS: usize = 4;
const BATCH_ENTRIES: usize = 2048;
const BATCH_BYTES: usize = 256 << 10;
/// A worker that has made so much writes it before it goes on, as one entry can stand for a whole source.
const MOST_UNWRITTEN: usize = 2 << 20;

/// An entry whose output is still to be made.
struct Gap<T> {
    tag: T,
    /// Less its bytes.
    entry: Entry<'static>,
    /// Its place in the batch's `ready`.
    at: usize,
    /// Of the batch's `bodies`.
    body: Range<usize>,
}

struct Batch<T> {
    ready: Vec<u8>,
    bodies: Vec<u8>,
    gaps: Vec<Gap<T>>,
}

impl<T> Default for Batch<T> {
    fn default() -> Self {
        Batch { ready: Vec::new(), bodies: Vec::new(), gaps: Vec::new() }
    }
}

/// Full batches go to a worker, and come back empty.
type Ends<T> = (Sender<Batch<T>>, Receiver<Batch<T>>);

/// The reading thread's end. A `T` is what a worker has to know besides the entry.
pub struct Feed<T> {
    batch: Batch<T>,
    /// They get the batches in turn.
    workers: Vec<Ends<T>>,
}

impl<T> Feed<T> {
    /// What is appended to it comes next in the output, as it is.
    #[inline]
    pub fn ready(&mut self) -> &mut Vec<u8> {
        &mut self.batch.ready
    }

    /// What a worker makes of it comes next in the output.
    #[inline]
    pub fn push(&mut self, tag: T, entry: &Entry) -> Result<()> {
        let Batch { ready, bodies, gaps } = &mut self.batch;
        let start = bodies.len();
        bodies.extend_from_slice(entry.body.bytes());
        let entry = Entry { body: entry.body.with_bytes(&[]), ..*entry };
        gaps.push(Gap { tag, entry, at: ready.len(), body: start..bodies.len() });
        self.send_if_full()
    }

    /// To be called now and then by a reader that appends to [`Feed::ready`].
    #[inline]
    pub fn send_if_full(&mut self) -> Result<()> {
        let Batch { ready, bodies, gaps } = &self.batch;
        if gaps.len() < BATCH_ENTRIES && ready.len() + bodies.len() < BATCH_BYTES { Ok(()) } else { self.send() }
    }

    fn send(&mut self) -> Result<()> {
        let (full, empty) = &self.workers[0];
        let batch = std::mem::replace(&mut self.batch, empty.recv()?);
        full.send(batch).map_err(|_| anyhow!("a worker has stopped"))?;
        self.workers.rotate_left(1);
        Ok(())
    }
}

/// Workers pass the output round a ring, and only the one that holds it writes.
struct Turn<'a> {
    held: Option<&'a mut Output>,
    from: Receiver<&'a mut Output>,
    to: Sender<&'a mut Output>,
}

impl Turn<'_> {
    /// False if the ring is broken, as another worker could not write.
    fn write(&mut self, bytes: &mut Vec<u8>) -> std::io::Result<bool> {
        self.held = self.held.take().or_else(|| self.from.recv().ok());
        let Some(output) = &mut self.held else { return Ok(false) };
        output.write_all(bytes)?;
        bytes.clear();
        bytes.shrink_to(2 * MOST_UNWRITTEN);
        Ok(true)
    }

    fn pass(&mut self) {
        // The next worker has ended if it has no batch left.
        self.held.take().map(|output| self.to.send(output));
    }
}

/// What a worker keeps from one entry to the next, for `make` to use.
#[derive(Default)]
pub struct Scratch {
    pub memo: Memo,
    pub text: Vec<u8>,
}

/// Gives how many entries were damaged.
fn work<T>(
    (empty, full): Ends<T>,
    mut turn: Turn,
    make: impl Fn(T, &Entry, &mut Scratch, &mut Vec<u8>) -> Result<(), Damaged>,
) -> std::io::Result<u64> {
    let (mut scratch, mut bytes, mut damaged) = (Scratch::default(), Vec::new(), 0);
    for mut batch in full {
        let mut copied = 0;
        for gap in batch.gaps.drain(..) {
            bytes.extend_from_slice(&batch.ready[copied..gap.at]);
            copied = gap.at;
            let entry = Entry { body: gap.entry.body.with_bytes(&batch.bodies[gap.body]), ..gap.entry };
            damaged += u64::from(make(gap.tag, &entry, &mut scratch, &mut bytes).is_err());
            if bytes.len() > MOST_UNWRITTEN && !turn.write(&mut bytes)? {
                return Ok(damaged);
            }
        }
        bytes.extend_from_slice(&batch.ready[copied..]);
        if !turn.write(&mut bytes)? {
            break;
        }
        turn.pass();
        batch.ready.clear();
        batch.bodies.clear();
        let _ = empty.send(batch);
    }
    Ok(damaged)
}

/// Has `make` append the output of each entry that `read` pushes, or else nothing.
/// Gives what `read` does, and how many entries `make` found damaged.
pub fn write<T: Send, R>(
    (output, what): (&mut Output, &str),
    make: impl Fn(T, &Entry, &mut Scratch, &mut Vec<u8>) -> Result<(), Damaged> + Sync,
    read: impl FnOnce(&mut Feed<T>) -> Result<R>,
) -> Result<(R, u64)> {
    let count = available_parallelism().map_or(1, usize::from).min(MOST_WORKERS);
    let (mut to, from): (Vec<_>, Vec<_>) = (0..count).map(|_| channel()).unzip();
    to[0].send(output).expect("its receiver is here");
    to.rotate_left(1);
    scope(|scope| {
        let (mut feed, mut threads) = (Feed { batch: Batch::default(), workers: Vec::new() }, Vec::new());
        for (from, to) in from.into_iter().zip(to) {
            let ((send_full, full), (send_empty, empty), make) = (channel(), channel(), &make);
            // One to work on, and one that waits.
            (0..2).for_each(|_| _ = send_empty.send(Batch::default()));
            let run = move || work((send_empty, full), Turn { held: None, from, to }, make);
            threads.push(Builder::new().spawn_scoped(scope, run).context("cannot start a thread")?);
            feed.workers.push((send_full, empty));
        }
        let result = read(&mut feed).and_then(|result| feed.send().map(|()| result));
        drop(feed);
        let counts = threads.into_iter().map(|thread| thread.join().expect("a worker does not panic"));
        // It comes first, as it is also why reading has stopped.
        let damaged = counts.sum::<std::io::Result<u64>>().with_context(|| format!("cannot write {what}"))?;
        Ok((result?, damaged))
    })
}
