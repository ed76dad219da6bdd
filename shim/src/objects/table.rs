//! Finds an object by its handle, and gives it a name that holds from run to run, such as `mem#3`.
//!
//! The table takes no lock. It is a chain of hash tables, each larger than the last. A key goes into
//! the first whose bucket has room, and never moves. An object that is gone stays, so that its
//! misuse can be explained, until another needs its place: the size follows the live objects.

use super::slot::{Life, Object, Slot};
use crate::sink::mapping;
use gputrace_api::{KindId, Library, MAX_KINDS};
use gputrace_trace::record::wire::Handle;
use once_cell::race::OnceNonZeroUsize;
use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FIRST_BITS: usize = 9;
const GROWTH_BITS: usize = 2;
const LEVELS: usize = 9;
const WAYS: usize = 8;

/// A thread that was filling a slot may not be there in a forked child.
const MOST_WAITS: usize = 10_000;

/// All zeros is an empty one. A key, once set, is replaced but never cleared.
#[repr(C, align(64))]
struct Bucket {
    keys: [AtomicU64; WAYS],
    slots: [Slot; WAYS],
}

#[repr(align(64))]
struct Counter(AtomicU64);

pub struct Handles {
    /// The address of each table.
    levels: [OnceNonZeroUsize; LEVELS],
    last_numbers: Box<[Counter; MAX_KINDS]>,
}

/// Addresses leave the top byte free.
#[inline(always)]
fn key_of(kind: KindId, raw: u64) -> u64 {
    raw ^ (u64::from(kind) + 1) << 56
}

#[inline(always)]
fn bucket_of(level: &'static [Bucket], key: u64) -> &'static Bucket {
    &level[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize & (level.len() - 1)]
}

impl Handles {
    pub fn new() -> Handles {
        Handles {
            levels: Default::default(),
            last_numbers: Box::new([const { Counter(AtomicU64::new(0)) }; MAX_KINDS]),
        }
    }

    #[inline(always)]
    fn level<const ADD: bool>(&self, level: usize) -> Option<&'static [Bucket]> {
        let (cell, len) = (self.levels.get(level)?, 1 << (FIRST_BITS + GROWTH_BITS * level));
        let map = || NonZero::new(mapping::anonymous_array::<Bucket>(len) as usize).expect("a mapping is not NULL");
        let first = if ADD { cell.get_or_init(map) } else { cell.get()? };
        // SAFETY: the mapping is zeroed, never unmapped, and `len` buckets long.
        Some(unsafe { std::slice::from_raw_parts(first.get() as *const Bucket, len) })
    }

    #[inline(always)]
    fn place(&self, key: u64) -> Option<(&'static AtomicU64, &'static Slot)> {
        let bucket = bucket_of(self.level::<false>(0)?, key);
        match bucket.keys[0].load(Acquire) {
            found if found == key => Some((&bucket.keys[0], &bucket.slots[0])),
            0 => None,
            _ => self.search(key),
        }
    }

    #[inline(never)]
    fn search(&self, key: u64) -> Option<(&'static AtomicU64, &'static Slot)> {
        let mut level = 0;
        loop {
            let bucket = bucket_of(self.level::<false>(level)?, key);
            for place in bucket.keys.iter().zip(&bucket.slots) {
                match place.0.load(Acquire) {
                    found if found == key => return Some(place),
                    0 => return None,
                    _ => {}
                }
            }
            level += 1;
        }
    }

    #[inline(always)]
    pub fn slot(&self, kind: KindId, raw: u64) -> Option<&'static Slot> {
        self.place(key_of(kind, raw)).map(|place| place.1)
    }

    #[inline(always)]
    pub fn live_slot(&self, kind: KindId, raw: u64) -> Option<&'static Slot> {
        self.slot(kind, raw).filter(|one| !one.life().is_gone())
    }

    /// The same for a handle that is most often the `last` that was found, as a thread's context is.
    #[inline(always)]
    pub fn live_slot_again(&self, last: &Cell<Option<&'static Slot>>, kind: KindId, raw: u64) -> Option<&'static Slot> {
        last.get().filter(|slot| slot.is_live_one_of(kind, raw)).or_else(|| self.keep_live_slot(last, kind, raw))
    }

    #[cold]
    fn keep_live_slot(&self, last: &Cell<Option<&'static Slot>>, kind: KindId, raw: u64) -> Option<&'static Slot> {
        last.set(self.live_slot(kind, raw).filter(|slot| slot.name().is_some()));
        last.get()
    }

    #[inline(always)]
    pub fn find(&self, kind: KindId, raw: u64) -> Option<Handle> {
        self.slot(kind, raw)?.name()
    }

    #[inline(always)]
    pub fn find_alive(&self, kind: KindId, raw: u64) -> Option<Handle> {
        self.live_slot(kind, raw)?.name()
    }

    pub fn slots(&self) -> impl Iterator<Item = &'static Slot> {
        let buckets = (0..LEVELS).map_while(|level| self.level::<false>(level)).flatten();
        buckets.flat_map(|bucket| &bucket.slots[..bucket.keys.iter().take_while(|key| key.load(Relaxed) != 0).count()])
    }

    /// An object that a query gave, which may be the first that gputrace hears of it. If it was taken
    /// to be gone, then OpenCL has kept it alive, and CUDA has put another at its address.
    pub fn find_or_name(&self, kind: KindId, raw: u64, library: Library) -> Option<&'static Slot> {
        if let Some(slot) = self.slot(kind, raw).filter(|slot| !slot.life().is_gone() && slot.name().is_some()) {
            return Some(slot);
        }
        let (slot, old) = self.claim(kind, raw)?;
        match old {
            Some(old) if !old.is_gone() => slot.publish(old),
            Some(_) if library == Library::OpenCl => slot.publish(Life::UNTRACKED),
            _ => slot.fill(&Object::new(self.next_name(kind), raw), Life::UNTRACKED),
        }
        Some(slot)
    }

    /// A new name, whatever the driver used the address for before.
    pub fn name_new(&self, kind: KindId, raw: u64) -> Option<Handle> {
        let (slot, object) = (self.claim(kind, raw)?.0, Object::new(self.next_name(kind), raw));
        slot.fill(&object, Life::UNTRACKED);
        Some(object.name)
    }

    pub fn next_name(&self, kind: KindId) -> Handle {
        Handle { kind, number: self.last_numbers[usize::from(kind)].0.fetch_add(1, Relaxed) + 1 }
    }

    /// A slot for the handle, which no other thread changes until it is published. If the handle
    /// was known, its object is still in there, and this gives its life.
    pub fn claim(&self, kind: KindId, raw: u64) -> Option<(&'static Slot, Option<Life>)> {
        let key = key_of(kind, raw);
        for waits in 0.. {
            let Some((own_key, slot)) = self.place(key) else {
                match self.make_room(key)? {
                    Some(slot) => return Some((slot, None)),
                    None => continue,
                }
            };
            match slot.claim(|life| own_key.load(Acquire) == key && (!life.is_claimed() || waits > MOST_WAITS)) {
                Some(old) if own_key.load(Relaxed) == key => return Some((slot, slot.name().and(Some(old)))),
                Some(other) => slot.publish(other),
                None => std::thread::yield_now(),
            }
        }
        None
    }

    /// Gives the key the claimed slot of an object that is gone, or else says to look for it again.
    /// `None` if the table is full.
    fn make_room(&self, key: u64) -> Option<Option<&'static Slot>> {
        for level in 0..LEVELS {
            let bucket = bucket_of(self.level::<true>(level)?, key);
            if let Some(free) = bucket.keys.iter().find(|found| [0, key].contains(&found.load(Relaxed))) {
                let _ = free.compare_exchange(0, key, Release, Relaxed);
                return Some(None);
            }
            let gone = bucket.keys.iter().zip(&bucket.slots).filter(|(_, slot)| slot.life().is_gone());
            if let Some((old_key, slot)) = gone.min_by_key(|(_, slot)| slot.time()) {
                return Some(slot.claim(Life::is_gone).map(|_| {
                    old_key.store(key, Release);
                    slot
                }));
            }
        }
        None
    }
}
