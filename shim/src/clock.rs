//! Ties the processor's ticks to the system's clock, with no pause to calibrate.
//!
//! The rate comes from the ticks and time since the library was loaded. An anchor is trusted for no
//! longer than the span that its rate was measured over, so the error stays near that of one reading.

use crate::arch;
use gputrace_trace::record::{Anchor, Ticks};
use std::time::Instant;

/// About 30 ms: the system's clock is slewed, so even a well-measured rate goes stale.
const LONGEST_TRUST: Ticks = Ticks(100_000_000);

pub struct Origin {
    ticks: Ticks,
    instant: Instant,
    pub unix_ns: u64,
}

/// Of three readings, the one least disturbed by an interrupt.
fn reading() -> (Ticks, Instant) {
    let once = |_| {
        let (before, instant) = (arch::ticks(), Instant::now());
        let spread = arch::ticks().since(before);
        (spread, Ticks(before.0 + spread.0 / 2), instant)
    };
    let (_, ticks, instant) = (0..3).map(once).min().expect("there are three");
    (ticks, instant)
}

impl Origin {
    pub fn now() -> Origin {
        let (ticks, instant) = reading();
        Origin { ticks, instant, unix_ns: gputrace_trace::run::unix_ns() }
    }

    /// An anchor for the recent moment `at`, with times that count from `start_unix_ns`, and when
    /// the next one is due.
    pub fn anchor(&self, tid: u32, at: Ticks, start_unix_ns: u64) -> (Anchor, Ticks) {
        let (ticks, instant) = reading();
        let (age, age_ns) = (ticks.since(self.ticks), (instant - self.instant).as_nanos());
        let rate = ((age_ns << 32) / u128::from(age.0.max(1))) as u64;
        let now = Anchor { tid, ticks, time_ns: (self.unix_ns + age_ns as u64).saturating_sub(start_unix_ns), rate };
        (Anchor { ticks: at, time_ns: now.time_ns(at), ..now }, Ticks(ticks.0 + age.min(LONGEST_TRUST).0))
    }
}
