//! Timing work that several threads do at once.

use std::sync::Barrier;
use std::thread;
use std::time::Instant;

/// Wall time per operation when each of `threads` threads calls `work` with its share of `ops`.
pub fn across_threads(threads: usize, ops: usize, work: impl Fn(usize) + Sync) -> f64 {
    let ready = Barrier::new(threads);
    let timed = || {
        super::tidy_the_allocator();
        ready.wait();
        let start = Instant::now();
        work(ops / threads);
        (start, Instant::now())
    };
    let (starts, ends): (Vec<_>, Vec<_>) = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(timed)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    super::per_op(*ends.iter().max().unwrap() - *starts.iter().min().unwrap(), ops / threads * threads)
}
