//! A histogram of how late timers were: four buckets to each doubling of nanoseconds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{array, fmt};

use crate::clock::Nanos;

const BUCKETS: usize = bucket(Nanos::MAX as u64) + 1;

const fn bucket(nanos: u64) -> usize {
    let shift = (nanos | 4).ilog2() - 2;
    4 * shift as usize + (nanos >> shift) as usize
}

/// The most nanoseconds that fall in `bucket`.
fn upper_bound(bucket: usize) -> Duration {
    let shift = (bucket / 4).saturating_sub(1);
    Duration::from_nanos((((bucket - 4 * shift + 1) as u64) << shift) - 1)
}

/// The time from each task's tick to its start, and from each sleep's tick to its wake.
///
/// It includes any wait in the runner, and leaves out the rounding of the deadline up to that tick. A task set for a
/// time that had passed counts from when the driver took it. Percentiles are rounded up, by at most a quarter.
///
/// ```
/// # let timer = tickwheel::Timer::new();
/// let earlier = timer.stats().lateness;
/// timer.schedule(std::time::Duration::ZERO, || ())?;
/// timer.join();
/// let recent = timer.stats().lateness.since(&earlier);
/// assert_eq!(recent.count(), 1);
/// println!("p99 since the last look: {:?}", recent.p99);
/// # Ok::<(), tickwheel::Rejected>(())
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lateness {
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The worst.
    pub max: Duration,
    counts: [u64; BUCKETS],
}

impl Lateness {
    fn new(counts: [u64; BUCKETS], max: Duration) -> Lateness {
        let percentile = |percent: u64| {
            let mut wanted = (counts.iter().sum::<u64>() * percent).div_ceil(100);
            let reaches = |&count: &u64| {
                wanted = wanted.saturating_sub(count);
                wanted == 0
            };
            upper_bound(counts.iter().position(reaches).unwrap_or(0)).min(max)
        };
        Lateness { p50: percentile(50), p99: percentile(99), max: percentile(100), counts }
    }

    /// How many starts and wakes it covers.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Each bucket's inclusive upper bound and count, in rising order. The bounds are always the same, and a timer's
    /// counts only rise.
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        self.counts.iter().enumerate().map(|(bucket, &count)| (upper_bound(bucket), count))
    }

    /// What has been added since an `earlier` reading of the same timer. Its `max` is rounded up as percentiles are.
    #[must_use]
    pub fn since(&self, earlier: &Lateness) -> Lateness {
        Lateness::new(array::from_fn(|bucket| self.counts[bucket].saturating_sub(earlier.counts[bucket])), self.max)
    }
}

impl Default for Lateness {
    fn default() -> Lateness {
        Lateness::new([0; BUCKETS], Duration::ZERO)
    }
}

impl fmt::Debug for Lateness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Lateness { p50, p99, max, .. } = self;
        f.debug_struct("Lateness").field("p50", p50).field("p99", p99).field("max", max).finish_non_exhaustive()
    }
}

/// Its atomics are std's even under loom, since nothing is ordered by them.
pub(super) struct Histogram {
    counts: Box<[AtomicU64]>,
    max: AtomicU64,
}

impl Histogram {
    pub(super) fn new() -> Histogram {
        Histogram { counts: (0..BUCKETS).map(|_| AtomicU64::new(0)).collect(), max: AtomicU64::new(0) }
    }

    pub(super) fn record(&self, late: Nanos, count: u64) {
        let late = late.max(0) as u64;
        if late > self.max.load(Relaxed) {
            self.max.fetch_max(late, Relaxed);
        }
        self.counts[bucket(late)].fetch_add(count, Relaxed);
    }

    pub(super) fn read(&self) -> Lateness {
        let counts = array::from_fn(|bucket| self.counts[bucket].load(Relaxed));
        Lateness::new(counts, Duration::from_nanos(self.max.load(Relaxed)))
    }
}
