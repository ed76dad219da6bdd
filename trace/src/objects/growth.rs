//! Tells a leak from a pool, by when the objects that are still alive were made.
//!
//! Time is counted in launches, copies and waits, so that a slow build or a long pause says nothing.

/// Fewer make no trend.
const FEWEST: usize = 8;
/// No pool of events, streams or modules is this large.
const MANY: usize = 1000;

/// Of the objects that one call stack has made.
pub struct History<'a> {
    /// When it made its first, alive or not.
    pub start: u64,
    /// When it made each that is alive.
    pub births: &'a [u64],
    pub now: u64,
    pub is_memory: bool,
    /// Nothing can be done with them again, as with the event of an OpenCL command.
    pub is_single_use: bool,
}

impl History<'_> {
    /// A pool is filled early, and a ring holds only late objects. A leak has some from every quarter.
    pub fn is_growing(&self) -> bool {
        let count = self.births.len();
        let end = if self.is_single_use { self.births.iter().copied().max().unwrap_or(0) } else { self.now };
        let span = end.saturating_sub(self.start);
        let mut quarters = [0; 4];
        for birth in self.births {
            quarters[(birth.saturating_sub(self.start) * 4 / (span + 1)).min(3) as usize] += 1;
        }
        let is_spread = quarters.iter().all(|&born| born >= count.div_ceil(16));
        (count >= FEWEST && is_spread) || (count >= MANY && (!self.is_memory || span == 0))
    }
}

#[test]
fn only_what_keeps_growing_is_a_leak() {
    let grows = |births: Vec<u64>, now, is_memory, is_single_use| {
        History { start: 0, births: &births, now, is_memory, is_single_use }.is_growing()
    };
    assert!(grows((0..10).collect(), 10, true, false), "one for each step");
    assert!(grows((0..100).map(|step| step * 50).collect(), 5000, true, false), "one for every fifty");
    assert!(!grows(vec![0; 64], 1, true, false), "a pool, used once");
    assert!(!grows((0..2000).collect(), 100_000, true, false), "weights, each copied in");
    assert!(!grows((984..1000).collect(), 1000, false, true), "a ring of the last events");
    assert!(!grows(vec![0, 40, 70, 99], 100, true, false), "a few");
    assert!(grows((0..20).collect(), 5000, false, true), "the events of an early loop");
    assert!(grows(vec![0; 5000], 0, true, false), "a loop that does nothing else");
}
