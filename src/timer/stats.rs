//! Counting what a timer has done. What scheduling and cancelling count, they count in the shard they already hold.

use std::time::Duration;

use super::engine::Engine;
use crate::clock::Nanos;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What a timer has done since it was built. Sleeps are not tasks, and show only in `wakeups` and `lateness`.
///
/// While the timer is in use, the fields are read at slightly different moments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// As [`Timer::pending`](crate::Timer::pending).
    pub pending: usize,
    /// Tasks accepted. A repeat counts once.
    pub scheduled: u64,
    /// Tasks handed to the runner. A repeat counts once for each run.
    pub fired: u64,
    /// Calls of `cancel` that returned true.
    pub cancelled: u64,
    /// Tasks dropped without running: by shutdown, by the last handle's drop, or by the runner.
    pub discarded: u64,
    /// Tasks that were [`Rejected`](crate::Rejected).
    pub refused: u64,
    /// Panics caught in tasks, destructors, wakers, the runner and the panic handler.
    pub panicked: u64,
    /// Turns of the driver.
    pub wakeups: u64,
    /// How far behind the driver has been.
    pub lateness: Lateness,
}

/// The time from a timer's tick to the start of the turn that fired it.
///
/// It leaves out the rounding of the deadline up to that tick, and any wait in the runner. Percentiles are rounded up,
/// by at most a quarter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lateness {
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The worst.
    pub max: Duration,
}

#[derive(Default)]
pub(super) struct Counters {
    pub(super) discarded: AtomicU64,
    pub(super) refused: AtomicU64,
    pub(super) wakeups: AtomicU64,
    lateness: Mutex<Histogram>,
}

impl Counters {
    /// Moves in runs of equal lateness, each with its length.
    pub(super) fn add_lateness(&self, runs: &mut Vec<(Nanos, u64)>) {
        if !runs.is_empty() {
            let mut histogram = self.lateness.lock();
            runs.drain(..).for_each(|(late, count)| histogram.record(late.max(0) as u64, count));
        }
    }
}

/// Four buckets to each doubling.
#[derive(Default)]
struct Histogram {
    buckets: Vec<u64>,
    max: u64,
}

impl Histogram {
    fn record(&mut self, nanos: u64, count: u64) {
        let shift = (nanos | 4).ilog2() - 2;
        let bucket = 4 * shift as usize + (nanos >> shift) as usize;
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += count;
        self.max = self.max.max(nanos);
    }

    fn percentile(&self, percent: u64) -> Duration {
        let mut wanted = (self.buckets.iter().sum::<u64>() * percent).div_ceil(100);
        let reaches = |&count: &u64| {
            wanted = wanted.saturating_sub(count);
            wanted == 0
        };
        let bucket = self.buckets.iter().position(reaches).unwrap_or(0) as u64;
        let shift = (bucket / 4).saturating_sub(1);
        Duration::from_nanos(self.max.min(((bucket - 4 * shift + 1) << shift) - 1))
    }
}

impl Engine {
    pub(super) fn stats(&self) -> Stats {
        let histogram = self.counters.lateness.lock();
        let (p50, p99) = (histogram.percentile(50), histogram.percentile(99));
        let lateness = Lateness { p50, p99, max: Duration::from_nanos(histogram.max) };
        drop(histogram);

        let mut stats = Stats {
            discarded: self.counters.discarded.load(Relaxed),
            refused: self.counters.refused.load(Relaxed),
            panicked: self.shield.panics.load(Relaxed),
            wakeups: self.counters.wakeups.load(Relaxed),
            lateness,
            ..Stats::default()
        };
        for state in self.shards.iter().map(|shard| shard.lock()) {
            stats.pending += state.tasks;
            stats.scheduled += state.scheduled;
            stats.fired += state.fired;
            stats.cancelled += state.cancelled;
        }
        stats
    }
}
