//! Puts a device's times on the host's clock, with no wait to calibrate.
//!
//! A mark is reached after the host has asked for it, and before the host has seen it reached. Each
//! such bound moves the offset only as far as it must.

/// Two clocks part by less than one in so many.
const DRIFT: u64 = 10_000;
/// A mark that is later than this has waited behind other work.
const MOST_DRIFT_NS: u64 = 50_000;

#[derive(Default)]
pub struct DeviceClock {
    /// The host's time less the device's.
    offset: Option<i64>,
    /// When a bound was last met exactly.
    tight_ns: u64,
}

impl DeviceClock {
    pub fn to_host(&self, device_ns: i64) -> u64 {
        device_ns.wrapping_add(self.offset.unwrap_or(0)).max(0) as u64
    }

    /// On an idle device this bound is close, so a slack that drift could explain is taken up too.
    pub fn not_before(&mut self, device_ns: i64, host_ns: u64) {
        let drift = (host_ns.saturating_sub(self.tight_ns) / DRIFT).min(MOST_DRIFT_NS);
        if self.offset.is_none() || self.to_host(device_ns) <= host_ns + drift {
            (self.offset, self.tight_ns) = (Some((host_ns as i64).wrapping_sub(device_ns)), host_ns);
        }
    }

    pub fn not_after(&mut self, device_ns: i64, host_ns: u64) {
        if self.to_host(device_ns) > host_ns {
            self.offset = Some((host_ns as i64).wrapping_sub(device_ns));
        }
    }
}

#[test]
fn it_follows_a_clock_that_drifts_either_way_and_ignores_queued_marks() {
    for millionths in [-40, 40] {
        let (mut clock, device) =
            (DeviceClock::default(), |host: u64| 7e12 as i64 + host as i64 + host as i64 / 1_000_000 * millionths);
        for step in 1..100_000u64 {
            let asked = step * 1_000_000;
            let reached = asked + if step % 20 == 1 { 3_000 } else { 400_000 };
            clock.not_before(device(reached), asked);
            assert!(clock.to_host(device(reached)).abs_diff(reached) < 5_000, "{millionths} at {step}");
        }
    }
}
