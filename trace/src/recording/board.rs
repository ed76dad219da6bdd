//! The launches that are not known to have finished. A process keeps them in a mapped file, so that
//! they outlive it.

use crate::explain::{Invocation, Launched};
use crate::kernel::KernelId;
use crate::record::wire::Handle;
use gputrace_api::{Dictionary, FunctionId};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const TRACKS: usize = 64;
const RING: usize = 256;

/// All zeros is an empty one.
#[repr(C)]
pub struct Board {
    pub tracks: [Track; TRACKS],
}

/// Of one stream or queue. The counts go on when another takes the track over.
#[repr(C)]
pub struct Track {
    /// A packed handle, or zero for a stream that has none.
    pub name: AtomicU64,
    pub launched: AtomicU64,
    pub finished: AtomicU64,
    /// The last launches: the function in the high half, and in the low the kernel's id plus one.
    ring: [AtomicU64; RING],
}

impl Board {
    pub(super) fn read(bytes: &[u8]) -> Box<Board> {
        let mut words = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
        let mut next = || AtomicU64::new(words.next().unwrap_or(0));
        let track =
            |_| Track { name: next(), launched: next(), finished: next(), ring: std::array::from_fn(|_| next()) };
        Box::new(Board { tracks: std::array::from_fn(track) })
    }
}

impl Track {
    /// Gives how many there have been.
    #[inline]
    pub fn add(&self, function: FunctionId, kernel: Option<KernelId>) -> u64 {
        let count = self.launched.fetch_add(1, Relaxed);
        self.ring[count as usize % RING]
            .store(u64::from(function) << 32 | kernel.map_or(0, |id| u64::from(id) + 1), Relaxed);
        count + 1
    }

    pub fn finish(&self, count: u64) {
        if self.finished.load(Relaxed) < count {
            self.finished.fetch_max(count, Relaxed);
        }
    }

    pub fn unfinished(&self) -> u64 {
        self.launched.load(Relaxed).saturating_sub(self.finished.load(Relaxed))
    }

    pub fn stream(&self, dictionary: &Dictionary) -> String {
        let name = Some(Handle::unpack(self.name.load(Relaxed))).filter(|name| name.number != 0);
        name.map_or("the default stream".into(), |name| name.name(dictionary))
    }

    /// Adds its unfinished launches, by kernel in the order of their first. Gives how many earlier ones it has lost.
    pub fn list(&self, dictionary: &Dictionary, list: &mut Vec<Launched>) -> u64 {
        let (unfinished, end, first) = (self.unfinished(), self.launched.load(Relaxed), list.len());
        let kept = unfinished.min(RING as u64);
        for entry in (end - kept..end).map(|count| self.ring[count as usize % RING].load(Relaxed)) {
            let (function, kernel) = ((entry >> 32) as FunctionId, (entry as u32).checked_sub(1));
            match list[first..].iter_mut().find(|known| known.kernel == kernel && known.call.function == function) {
                Some(known) => known.count += 1,
                None => {
                    let call = Invocation { function, values: Vec::new() };
                    list.push(Launched { call, kernel, stream: self.stream(dictionary), count: 1, stack: None })
                }
            }
        }
        unfinished - kept
    }
}
