//! Which lines held a device's memory at its peak. A program that frees all as it exits, as Python does, shows its leaks only here.

use gputrace_trace::objects::Change;
use gputrace_trace::recording::Process;
use gputrace_trace::render::site;
use gputrace_trace::stack::{Frame, Stack, StackId};
use rustc_hash::FxHashMap;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Holder {
    pub site: Option<Frame>,
    pub count: u64,
    pub bytes: u64,
}

/// Its stack, its bytes, and how many peaks came before it.
type Allocation = (Option<StackId>, u64, u64);

#[derive(Default)]
pub struct Peak {
    live: FxHashMap<u64, Allocation>,
    /// The count and bytes of what was live at the last peak, and has been freed.
    freed: FxHashMap<Option<StackId>, (u64, u64)>,
    peaks: u64,
}

impl Peak {
    pub fn add(&mut self, change: &Change, is_peak: bool) {
        if !change.is_free && change.storage.takes_room() {
            self.live.insert(change.object.pack(), (change.stack, change.bytes, self.peaks));
        } else if let Some(allocation) = self.live.remove(&change.object.pack()) {
            self.free(allocation);
        }
        if is_peak {
            self.peaks += 1;
            self.freed.clear();
        }
    }

    fn free(&mut self, (stack, bytes, peaks): Allocation) {
        if peaks < self.peaks {
            let sum = self.freed.entry(stack).or_default();
            *sum = (sum.0 + 1, sum.1.saturating_add(bytes));
        }
    }

    /// The largest first.
    pub fn holders(mut self, process: &Process) -> Vec<Holder> {
        std::mem::take(&mut self.live).into_values().for_each(|allocation| self.free(allocation));
        let mut lines = BTreeMap::new();
        for (stack, (count, bytes)) in self.freed {
            let frame = Stack::new(process, stack).site(1).first().copied();
            let line = lines.entry(site(frame)).or_insert_with(|| Holder { site: frame.cloned(), count: 0, bytes: 0 });
            (line.count, line.bytes) = (line.count + count, line.bytes.saturating_add(bytes));
        }
        let mut holders = Vec::from_iter(lines.into_values());
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        holders
    }
}
