//! Tells a leak from a pool, by when the objects that are still alive were made.
//!
//! Time is counted in launches, copies and waits, so that a slow build or a long pause says nothing.

/// Fewer make no trend.
const FEWEST: usize = 8;
/// So many, made one after another as the work went on, are a leak even if that has stopped.
const MANY: usize = 1000;
const MANY_ALLOCATIONS: usize = 10_000;
/// So many that were never put to any work are no pool.
const MANY_UNUSED: usize = 256;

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
        let (count, last) = (self.births.len(), self.births.iter().copied().max().unwrap_or(0));
        let many = match (self.is_single_use, self.is_memory) {
            (true, _) => FEWEST,
            (_, true) => MANY_ALLOCATIONS,
            _ => MANY,
        };
        (count >= FEWEST && self.is_spread_up_to(self.now))
            || (count >= many && self.is_spread_up_to(last))
            || (count >= MANY_UNUSED && self.now <= self.start)
    }

    fn is_spread_up_to(&self, end: u64) -> bool {
        let (span, mut quarters) = (u128::from(end.saturating_sub(self.start)), [0; 4]);
        for birth in self.births {
            quarters[(u128::from(birth.saturating_sub(self.start)) * 4 / (span + 1)).min(3) as usize] += 1;
        }
        quarters.iter().all(|&born| born >= self.births.len().div_ceil(16))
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
    assert!(grows(vec![0; 900], 0, true, false), "a loop that does nothing else");
    assert!(!grows(vec![0; 1024], 5000, false, false), "a large pool of events");
    assert!(grows((0..50_000).collect(), 500_000, true, false), "a long first phase");
}
