//! Durations in bounded room: exact sums, and percentiles to within 1.6%.

use serde::{Deserialize, Serialize};

/// Each doubling is split into 2⁵ buckets.
const BITS: u32 = 5;

/// It keeps only the buckets between its least and greatest, as there is one for each of thousands of kernels.
#[derive(Clone, Default)]
pub struct Histogram {
    first: usize,
    buckets: Vec<u64>,
    total_ns: u64,
    max_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Times {
    pub count: u64,
    pub total_ns: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

#[inline]
fn bucket_of(ns: u64) -> usize {
    let shift = (ns | 1 << BITS).ilog2() - BITS;
    ((u64::from(shift) << BITS) + (ns >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> BITS).saturating_sub(1);
    (((bucket - (shift << BITS)) as u64) << shift) + (1 << shift >> 1)
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        (self.total_ns, self.max_ns) = (self.total_ns.saturating_add(ns), self.max_ns.max(ns));
        match self.buckets.get_mut(bucket_of(ns).wrapping_sub(self.first)) {
            Some(count) => *count += 1,
            None => *self.reach(bucket_of(ns)) += 1,
        }
    }

    #[cold]
    fn reach(&mut self, bucket: usize) -> &mut u64 {
        if self.buckets.is_empty() {
            self.first = bucket;
        } else if bucket < self.first {
            self.buckets.splice(..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        }
        self.buckets.resize(self.buckets.len().max(bucket - self.first + 1), 0);
        &mut self.buckets[bucket - self.first]
    }

    pub fn merge(&mut self, other: &Histogram) {
        (self.total_ns, self.max_ns) = (self.total_ns.saturating_add(other.total_ns), self.max_ns.max(other.max_ns));
        for (bucket, count) in (other.first..).zip(&other.buckets).filter(|(_, count)| **count > 0) {
            *self.reach(bucket) += count;
        }
    }

    pub fn times(&self) -> Times {
        let count: u64 = self.buckets.iter().sum();
        let percentile = |percent: u64| {
            let (wanted, mut seen) = ((count * percent).div_ceil(100), 0);
            let at = self.buckets.iter().take_while(|&&own| (seen += own, seen < wanted).1).count();
            if wanted == count { self.max_ns } else { middle_of(self.first + at).min(self.max_ns) }
        };
        Times { count, total_ns: self.total_ns, median_ns: percentile(50), p99_ns: percentile(99), max_ns: self.max_ns }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merged_percentiles_are_near_the_true_ones(values in prop::collection::vec((any::<u64>(), 12..64u32), 1..300)) {
            let mut values = Vec::from_iter(values.into_iter().map(|(value, shift)| value >> shift));
            let mut halves = [Histogram::default(), Histogram::default()];
            values.iter().enumerate().for_each(|(at, &value)| halves[at % 2].add(value));
            let [mut all, other] = halves;
            all.merge(&other);
            values.sort();
            let times = all.times();
            prop_assert_eq!((times.count, times.total_ns), (values.len() as u64, values.iter().sum()));
            for (found, percent) in [(times.median_ns, 50), (times.p99_ns, 99), (times.max_ns, 100)] {
                let exact = values[(values.len() * percent).div_ceil(100) - 1];
                prop_assert!(found.abs_diff(exact) <= exact / 64, "{found} for {exact}");
            }
        }
    }
}
