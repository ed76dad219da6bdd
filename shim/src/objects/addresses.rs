//! Finds the allocation that an address is in.
//!
//! The ranges are behind a lock, and each thread keeps those that it has met. A free changes only
//! the object's slot, so those stay good until the next allocation.

use super::slot::{Object, Slot};
use crate::process;
use gputrace_trace::record::wire::Handle;
use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// So many freed ranges are kept, to explain a later use.
const MOST_FREED: usize = 4096;
const RECENT: usize = 32;
const LARGE: u64 = 1 << 21;

static GENERATION: AtomicU64 = AtomicU64::new(0);
static LOWEST: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST: AtomicU64 = AtomicU64::new(0);

/// An allocation, or the gap between two.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
    object: Option<(&'static Slot, u64)>,
}

/// The spans that a thread has met, each with the generation that it is good for.
pub struct Met([Cell<(u64, Span)>; RECENT]);

impl Met {
    pub const fn new() -> Met {
        Met([const { Cell::new((0, Span { start: 0, end: 0, object: None })) }; RECENT])
    }
}

#[derive(Default)]
pub struct Addresses {
    spans: BTreeMap<u64, Span>,
    /// Their starts and numbers, the oldest first.
    freed: VecDeque<(u64, u64)>,
}

/// An address in an allocation, which may have been freed.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub slot: &'static Slot,
    pub number: u64,
    pub offset: u64,
}

impl Pointer {
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.slot.has_alive(self.number)
    }

    pub fn name(&self) -> Handle {
        Handle { kind: crate::tracer::get().kinds.buf, number: self.number }
    }
}

impl Addresses {
    /// It takes the place of any that it overlaps.
    pub fn add(&mut self, range: Range<u64>, slot: &'static Slot, number: u64) {
        while let Some((&start, _)) = self.spans.range(..range.end).next_back().filter(|(_, old)| old.end > range.start)
        {
            self.spans.remove(&start);
        }
        self.spans.insert(range.start, Span { start: range.start, end: range.end, object: Some((slot, number)) });
        LOWEST.store(LOWEST.load(Relaxed).min(range.start), Relaxed);
        HIGHEST.store(HIGHEST.load(Relaxed).max(range.end), Relaxed);
        GENERATION.store(GENERATION.load(Relaxed) + 1, Release);
    }

    pub fn retire(&mut self, object: &Object) {
        self.freed.push_back((object.raw, object.name.number));
        if self.freed.len() > MOST_FREED
            && let Some((start, number)) = self.freed.pop_front()
            && self.spans.get(&start).and_then(|span| span.object).is_some_and(|object| object.1 == number)
        {
            self.spans.remove(&start);
        }
    }

    fn around(&self, address: u64) -> Span {
        match self.spans.range(..=address).next_back() {
            Some((_, &span)) if address < span.end => span,
            before => Span {
                start: before.map_or(0, |(_, span)| span.end),
                end: self.spans.range(address..).next().map_or(u64::MAX, |(&start, _)| start),
                object: None,
            },
        }
    }
}

/// False for most numbers that are no pointer to an allocation.
#[inline(always)]
pub fn may_hold(address: u64) -> bool {
    address >= LOWEST.load(Relaxed) && address < HIGHEST.load(Relaxed)
}

#[inline(always)]
pub fn find(address: u64) -> Option<Pointer> {
    if may_hold(address) { look_up(address) } else { None }
}

#[inline(always)]
pub fn find_alive(address: u64) -> Option<Pointer> {
    find(address).filter(Pointer::is_alive)
}

fn look_up(address: u64) -> Option<Pointer> {
    let (generation, met) = (GENERATION.load(Acquire), &crate::thread::local().met.0);
    let place = |key: u64| &met[(key ^ key >> 5) as usize % RECENT];
    let known = |key| {
        Some(place(key).get()).filter(|(age, span)| *age == generation && (span.start..span.end).contains(&address))
    };
    let (_, span) = known(address / LARGE).or_else(|| known(address >> 9)).unwrap_or_else(|| {
        let span = ask_process(address);
        place(if span.end - span.start >= LARGE { address / LARGE } else { address >> 9 }).set((generation, span));
        (generation, span)
    });
    span.object.map(|(slot, number)| Pointer { slot, number, offset: address - span.start })
}

#[cold]
fn ask_process(address: u64) -> Span {
    process::get().objects.addresses.lock().around(address)
}
