//! `ExpiringMap` against delay_map, each on its real clock and std's hasher, in a task of a current-thread runtime.

use std::future::poll_fn;
use std::time::{Duration, Instant};

use delay_map::HashMapDelay;
use fastrand::Rng;
use tickwheel::ExpiringMap;

use crate::suite::{Case, OURS, Run, per_op, size_label};

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(1);
/// Small cases repeat until they have done this much.
const MIN_OPS: usize = 100_000;

trait Map {
    fn new(ttl: Duration, capacity: usize) -> Self;
    fn insert(&mut self, key: u64, value: u64);
    fn touch(&mut self, key: u64) -> bool;
    /// `None` once the map is empty.
    async fn next_expired(&mut self) -> Option<(u64, u64)>;
    fn len(&self) -> usize;
}

impl Map for ExpiringMap<u64, u64> {
    fn new(ttl: Duration, capacity: usize) -> Self {
        let mut map = Self::new(ttl);
        map.reserve(capacity);
        map
    }

    fn insert(&mut self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn touch(&mut self, key: u64) -> bool {
        self.touch(&key).is_some()
    }

    async fn next_expired(&mut self) -> Option<(u64, u64)> {
        poll_fn(|context| self.poll_expired(context)).await
    }

    fn len(&self) -> usize {
        self.len()
    }
}

impl Map for HashMapDelay<u64, u64> {
    fn new(ttl: Duration, capacity: usize) -> Self {
        Self::with_capacity(ttl, capacity)
    }

    fn insert(&mut self, key: u64, value: u64) {
        self.insert(key, value);
    }

    fn touch(&mut self, key: u64) -> bool {
        self.update_timeout(&key, LONG)
    }

    async fn next_expired(&mut self) -> Option<(u64, u64)> {
        poll_fn(|context| self.poll_expired(context)).await.map(Result::unwrap)
    }

    fn len(&self) -> usize {
        self.len()
    }
}

/// Distinct keys in no order, as session ids are.
fn key(number: usize) -> u64 {
    (number as u64).wrapping_mul(0x2545_F491_4F6C_DD1D)
}

/// A pre-sized map with `n` entries, and how long inserting them took.
fn filled<M: Map>(n: usize, ttl: Duration) -> (M, Duration) {
    let mut map = M::new(ttl, n);
    let start = Instant::now();
    (0..n).for_each(|number| map.insert(key(number), number as u64));
    let elapsed = start.elapsed();
    assert_eq!(map.len(), n);
    (map, elapsed)
}

async fn insert<M: Map>(n: usize, _seed: u64) -> f64 {
    // The first pass leaves the allocator with memory that is already mapped.
    drop(filled::<M>(n, LONG));
    let rounds = MIN_OPS.div_ceil(n);
    per_op((0..rounds).map(|_| filled::<M>(n, LONG).1).sum(), rounds * n)
}

async fn touch<M: Map>(n: usize, seed: u64) -> f64 {
    let (mut map, mut random, touches) = (filled::<M>(n, LONG).0, Rng::with_seed(seed), 5 * MIN_OPS);
    let start = Instant::now();
    (0..touches).for_each(|_| assert!(map.touch(key(random.usize(..n)))));
    per_op(start.elapsed(), touches)
}

/// The clock starts once every entry is due, so that it times no waiting.
async fn expire<M: Map>(n: usize, _seed: u64) -> f64 {
    let (rounds, mut elapsed) = (MIN_OPS.div_ceil(n), Duration::ZERO);
    for _ in 0..rounds {
        let (mut map, mut sum) = (filled::<M>(n, SHORT).0, 0);
        tokio::time::sleep(2 * SHORT).await;
        let start = Instant::now();
        while let Some((_, value)) = map.next_expired().await {
            sum += value;
        }
        elapsed += start.elapsed();
        assert_eq!(sum, (0..n as u64).sum::<u64>());
    }
    per_op(elapsed, rounds * n)
}

fn on_a_runtime(workload: impl AsyncFn(u64) -> f64 + 'static) -> Run {
    Box::new(move |seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        // Unconstrained, so that tokio's budget does not make the peer yield.
        runtime.block_on(tokio::task::coop::unconstrained(workload(seed)))
    })
}

macro_rules! cases {
    ($workload:ident) => {
        [1000, 1_000_000].map(|n| Case {
            name: format!("wheel/ExpiringMap {}/{}", stringify!($workload), size_label(n)),
            contenders: vec![
                (OURS, on_a_runtime(async move |seed| $workload::<ExpiringMap<u64, u64>>(n, seed).await)),
                ("delay_map", on_a_runtime(async move |seed| $workload::<HashMapDelay<u64, u64>>(n, seed).await)),
            ],
            standard: false,
        })
    };
}

pub fn cases() -> Vec<Case> {
    [cases!(insert), cases!(touch), cases!(expire)].into_iter().flatten().collect()
}
