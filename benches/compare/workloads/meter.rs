//! Counting and timing work that is spread over threads.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use crossbeam_utils::CachePadded;

pub const MS: Duration = Duration::from_millis(1);
/// A run that waits this long for something has lost it.
pub const PATIENCE: Duration = Duration::from_secs(60);

const STRIPES: usize = 16;

/// A counter with a cache line for each thread, so that counting does not become the work.
pub struct Counter([CachePadded<AtomicU64>; STRIPES]);

impl Counter {
    pub const fn new() -> Counter {
        Counter([const { CachePadded::new(AtomicU64::new(0)) }; STRIPES])
    }

    #[inline]
    pub fn increment(&self) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        self.0[STRIPE.with(|stripe| *stripe)].fetch_add(1, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.iter().map(|stripe| stripe.load(Relaxed)).sum()
    }

    pub fn wait_for(&self, count: u64) {
        let start = Instant::now();
        while self.get() < count {
            assert!(start.elapsed() < PATIENCE, "the count stopped at {} of {count}", self.get());
            thread::sleep(MS);
        }
    }
}

/// Wall time, and the CPU time of all threads.
pub struct Stopwatch(Instant, ProcessTime);

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch(Instant::now(), ProcessTime::now())
    }

    pub fn wall(&self) -> Duration {
        self.0.elapsed()
    }

    pub fn cpu(&self) -> Duration {
        self.1.elapsed()
    }
}
