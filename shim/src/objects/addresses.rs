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
    /// With its packed name.
    object: Option<(&'static Slot, u64)>,
}

/// The spans that a thread has met, each with the generation that it is good for.
#[repr(C)]
pub struct Met {
    last: Cell<(u64, Span)>,
    recent: [Cell<(u64, Span)>; RECENT],
}

impl Met {
    pub const fn new() -> Met {
        const NONE: (u64, Span) = (0, Span { start: 0, end: 0, object: None });
        Met { last: Cell::new(NONE), recent: [const { Cell::new(NONE) }; RECENT] }
    }
}

#[derive(Default)]
pub struct Addresses {
    spans: BTreeMap<u64, Span>,
    /// Their starts and names, the oldest first.
    freed: VecDeque<(u64, u64)>,
}

/// An address in an allocation, which may have been freed.
#[derive(Clone, Copy)]
pub struct Pointer {
    pub slot: &'static Slot,
    pub name: Handle,
    pub offset: u64,
}

impl Pointer {
    #[inline]
    pub fn is_alive(&self) -> bool {
        self.slot.has_alive(self.name)
    }
}

impl Addresses {
    /// It takes the place of any that it overlaps.
    pub fn add(&mut self, range: Range<u64>, slot: &'static Slot, name: Handle) {
        while let Some((&start, _)) = self.spans.range(..range.end).next_back().filter(|(_, old)| old.end > range.start)
        {
            self.spans.remove(&start);
        }
        self.spans.insert(range.start, Span { start: range.start, end: range.end, object: Some((slot, name.pack())) });
        LOWEST.store(LOWEST.load(Relaxed).min(range.start), Relaxed);
        HIGHEST.store(HIGHEST.load(Relaxed).max(range.end), Relaxed);
        GENERATION.store(GENERATION.load(Relaxed) + 1, Release);
    }

    pub fn retire(&mut self, object: &Object) {
        self.freed.push_back((object.raw, object.name.pack()));
        if self.freed.len() > MOST_FREED
            && let Some((start, name)) = self.freed.pop_front()
            && self.spans.get(&start).and_then(|span| span.object).is_some_and(|object| object.1 == name)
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
    may_hold(address).then_some(())?;
    let (generation, met) = (GENERATION.load(Acquire), &crate::thread::local().met);
    if !is_known(&met.last, generation, address) {
        look_up(met, generation, address);
    }
    let (_, span) = met.last.get();
    span.object.map(|(slot, name)| Pointer {
        slot,
        name: Handle::unpack(name),
        offset: address.wrapping_sub(span.start),
    })
}

#[inline(always)]
pub fn find_alive(address: u64) -> Option<Pointer> {
    find(address).filter(Pointer::is_alive)
}

#[inline(always)]
fn is_known(place: &Cell<(u64, Span)>, generation: u64, address: u64) -> bool {
    let (age, span) = place.get();
    age == generation && (span.start..span.end).contains(&address)
}

/// Makes the address's span the last that was met.
#[inline(never)]
fn look_up(met: &Met, generation: u64, address: u64) {
    let place = |key: u64| &met.recent[(key ^ key >> 5) as usize % RECENT];
    let (large, small) = (place(address / LARGE), place(address >> 9));
    let known = [large, small].into_iter().find(|place| is_known(place, generation, address));
    met.last.set(known.map(Cell::get).unwrap_or_else(|| {
        let span = ask_process(address);
        if span.end - span.start >= LARGE { large } else { small }.set((generation, span));
        (generation, span)
    }));
}

#[cold]
fn ask_process(address: u64) -> Span {
    process::get().objects.addresses.lock().around(address)
}
