//! Gives each driver object a name that holds from run to run, such as `mem#3`.
//!
//! The table takes no lock. It is a chain of hash tables, each larger than the last; a key goes
//! into the first one that has room near its place, and never moves.

use crate::kernels::Values;
use crate::sink::mapping;
use gputrace_api::{KindId, MAX_KINDS};
use gputrace_trace::kernel::KernelId;
use gputrace_trace::record::wire::Handle;
use once_cell::race::OnceNonZeroUsize;
use std::num::NonZero;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

const FIRST_BITS: usize = 12;
const GROWTH_BITS: usize = 3;
const LEVELS: usize = 6;
const PROBES: usize = 8;

/// All zeros is an empty one.
pub struct Slot {
    key: AtomicU64,
    number: AtomicU64,
    /// For a kernel or a graph: the id of its description, plus one.
    kernel: AtomicU32,
    values: AtomicPtr<Values>,
}

impl Slot {
    #[inline(always)]
    pub fn handle(&self, kind: KindId) -> Option<Handle> {
        Some(Handle { kind, number: self.number.load(Relaxed) }).filter(|handle| handle.number != 0)
    }

    #[inline(always)]
    pub fn kernel(&self) -> Option<KernelId> {
        self.kernel.load(Acquire).checked_sub(1)
    }

    pub fn set_kernel(&self, id: Option<KernelId>) {
        self.kernel.store(id.map_or(0, |id| id + 1), Release);
    }

    #[inline(always)]
    pub fn values(&self) -> Option<&'static Values> {
        // SAFETY: it is null, or what `set_values` was given.
        unsafe { self.values.load(Acquire).as_ref() }
    }

    pub fn set_values(&self, values: &'static Values) {
        self.values.store(std::ptr::from_ref(values).cast_mut(), Release);
    }
}

pub struct Handles {
    /// The address of each table.
    levels: [OnceNonZeroUsize; LEVELS],
    last_numbers: Box<[AtomicU64; MAX_KINDS]>,
}

impl Handles {
    pub fn new() -> Handles {
        Handles { levels: Default::default(), last_numbers: Box::new([const { AtomicU64::new(0) }; MAX_KINDS]) }
    }

    #[inline(always)]
    pub fn find(&self, kind: KindId, raw: u64) -> Option<Handle> {
        self.slot(kind, raw)?.handle(kind)
    }

    #[inline(always)]
    pub fn slot(&self, kind: KindId, raw: u64) -> Option<&Slot> {
        self.place::<false>(kind, raw)
    }

    /// The name of an object that a query gave, which may be the first that gputrace hears of it.
    #[inline]
    pub fn find_or_name(&self, kind: KindId, raw: u64) -> Option<Handle> {
        self.find(kind, raw).or_else(|| {
            let slot = self.place::<true>(kind, raw)?;
            let _ = slot.number.compare_exchange(0, self.next_number(kind), Relaxed, Relaxed);
            self.find(kind, raw)
        })
    }

    /// A new name, whatever the driver used the address for before.
    pub fn name_new(&self, kind: KindId, raw: u64) -> Option<Handle> {
        let number = self.next_number(kind);
        let slot = self.place::<true>(kind, raw)?;
        slot.number.store(number, Relaxed);
        slot.set_kernel(None);
        Some(Handle { kind, number })
    }

    fn next_number(&self, kind: KindId) -> u64 {
        self.last_numbers[usize::from(kind)].fetch_add(1, Relaxed) + 1
    }

    #[inline(always)]
    fn place<const ADD: bool>(&self, kind: KindId, raw: u64) -> Option<&Slot> {
        // Addresses leave the top byte free.
        let key = raw ^ (u64::from(kind) + 1) << 56;
        let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        for (level, first) in self.levels.iter().enumerate() {
            let bits = FIRST_BITS + GROWTH_BITS * level;
            let len = (1 << bits) + PROBES;
            let map = || NonZero::new(mapping::anonymous_array::<Slot>(len) as usize).expect("a mapping is not NULL");
            let first = if ADD { first.get_or_init(map) } else { first.get()? };
            // SAFETY: the mapping is zeroed, never unmapped, and `len` slots long.
            let slots = unsafe { std::slice::from_raw_parts(first.get() as *const Slot, len) };
            for slot in &slots[(hash >> (64 - bits)) as usize..][..PROBES] {
                let mut found = slot.key.load(Relaxed);
                if found == 0 && ADD {
                    found = slot.key.compare_exchange(0, key, Relaxed, Relaxed).map_or_else(|other| other, |_| key);
                }
                if found == key || found == 0 {
                    return (found != 0).then_some(slot);
                }
            }
        }
        None
    }
}
