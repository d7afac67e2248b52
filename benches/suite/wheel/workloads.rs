//! The wheel workloads. Each takes the number of timers and a seed.

use std::hint::black_box;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::contenders::{Contender, Value};
use super::rig::Rig;
use crate::suite::per_op;

/// Small cases repeat, on fresh input, until they have done this much.
const MIN_OPS: usize = 300_000;

/// The range of deadlines, and the timeout of the steady workloads, in ticks.
fn span(n: usize) -> u64 {
    n.min(60_000) as u64
}

/// Sets `n` timers over `spread` ticks, then lets `drain` fire them. Returns the time per timer of each half.
fn fill_and_drain<C: Contender>(n: usize, seed: u64, spread: u64, drain: impl Fn(&mut Rig<C>)) -> (f64, f64) {
    let (mut filling, mut draining, mut done) = (Duration::ZERO, Duration::ZERO, 0);
    let mut random = Rng::with_seed(seed);
    while done < MIN_OPS {
        // Enough side by side that reading the clock costs nothing in comparison.
        let mut rigs: Vec<_> = (0..300_usize.div_ceil(n)).map(|_| Rig::<C>::new(n, random.u64(..))).collect();
        let delays: Vec<_> = (0..n * rigs.len()).map(|_| random.u64(1..=spread)).collect();
        let start = Instant::now();
        for (rig, delays) in rigs.iter_mut().zip(delays.chunks(n)) {
            delays.iter().enumerate().for_each(|(id, &delay)| rig.arm(id, delay));
        }
        let filled = Instant::now();
        rigs.iter_mut().for_each(&drain);
        (filling, draining) = (filling + (filled - start), draining + filled.elapsed());
        done += delays.len();
    }
    (per_op(filling, done), per_op(draining, done))
}

#[inline(always)]
fn fire_all<C: Contender>(rig: &mut Rig<C>, n: usize, spread: u64, step: u64) {
    (0..spread.div_ceil(step)).for_each(|_| rig.advance(rig.now + step));
    assert_eq!(rig.fired.len(), n);
}

pub fn insert<C: Contender>(n: usize, seed: u64) -> f64 {
    // The first pass leaves the allocator with memory that is already mapped.
    [(); 2].map(|()| fill_and_drain::<C>(n, seed, span(n), |_| ()).0)[1]
}

pub fn expire<C: Contender>(n: usize, seed: u64) -> f64 {
    fill_and_drain::<C>(n, seed, span(n), |rig| fire_all(rig, n, span(n), 1)).1
}

pub fn one_deadline<C: Contender>(n: usize, seed: u64) -> f64 {
    let mut rig = Rig::<C>::new(n, seed);
    let (start, rounds) = (Instant::now(), MIN_OPS.div_ceil(n));
    for _ in 0..rounds {
        (0..n).for_each(|id| rig.arm(id, 30_000));
        rig.advance(rig.now + 30_000);
        assert_eq!(rig.forget_fired(), n);
    }
    per_op(start.elapsed(), rounds * n)
}

pub fn hour_spread<C: Contender>(n: usize, seed: u64) -> f64 {
    const HOUR: u64 = 3_600_000;
    let (insert, expire) = fill_and_drain::<C>(n, seed, HOUR, |rig| fire_all(rig, n, HOUR, (HOUR / n as u64).max(10)));
    insert + expire
}

/// The longest single call of the `expire` workload.
pub fn longest_call<C: Contender>(n: usize, seed: u64) -> f64 {
    let mut rig = steady::<C>(n, seed);
    let timed_tick = |_| {
        let start = Instant::now();
        rig.advance(rig.now + 1);
        start.elapsed()
    };
    let longest = (0..span(n)).map(timed_tick).max();
    assert_eq!(rig.forget_fired(), n);
    per_op(longest.unwrap(), 1)
}

fn steady<C: Contender>(n: usize, seed: u64) -> Rig<C> {
    let mut rig = Rig::new(n, seed);
    for id in 0..n {
        let delay = rig.random.u64(1..=span(n));
        rig.arm(id, delay);
    }
    rig
}

/// What a steady workload does to a live timer. It is not a closure, which the compiler would inline for some
/// contenders and not for others.
#[derive(Clone, Copy)]
enum Change {
    Replace,
    Postpone,
    ResetAnywhere,
}

/// Keeps `n` timers live for at least three timeouts, and in each makes `change` to about `n` random ones. Those that
/// fire are set again. With a `batch` size it is an event loop that is given that many events at a time, and has their
/// timers read before it handles them.
#[inline(always)]
fn while_time_moves<C: Contender>(n: usize, seed: u64, change: Change, batch: Option<usize>) -> f64 {
    let (mut rig, timeout) = (steady::<C>(n, seed), span(n));
    let per_tick = n.div_ceil(timeout as usize);
    let per_turn = batch.unwrap_or(per_tick);
    let ticks_per_turn = per_turn.div_ceil(per_tick);
    let turns = (MIN_OPS / per_turn).max(3 * timeout as usize / ticks_per_turn);
    let chosen: Vec<_> = (0..turns * per_turn).map(|_| rig.random.u32(..n as u32)).collect();
    let start = Instant::now();
    for ids in chosen.chunks_exact(per_turn) {
        if batch.is_some() {
            rig.read_ahead(ids);
        }
        for id in ids.iter().map(|&id| id as usize) {
            match change {
                Change::Replace => {
                    rig.cancel(id);
                    rig.arm(id, timeout);
                }
                Change::Postpone => rig.reset(id, timeout),
                Change::ResetAnywhere => {
                    let delay = rig.random.u64(1..=timeout);
                    rig.reset(id, delay);
                }
            }
        }
        rig.advance(rig.now + ticks_per_turn as u64);
        rig.rearm_fired(|_| timeout);
    }
    per_op(start.elapsed(), chosen.len())
}

pub fn churn<C: Contender>(n: usize, seed: u64) -> f64 {
    while_time_moves::<C>(n, seed, Change::Replace, None)
}

pub fn churn_in_batches<C: Contender>(n: usize, seed: u64) -> f64 {
    while_time_moves::<C>(n, seed, Change::Replace, Some(32))
}

pub fn postpone<C: Contender>(n: usize, seed: u64) -> f64 {
    while_time_moves::<C>(n, seed, Change::Postpone, None)
}

pub fn postpone_in_batches<C: Contender>(n: usize, seed: u64) -> f64 {
    while_time_moves::<C>(n, seed, Change::Postpone, Some(32))
}

/// Resets to any time within the timeout, so that most are to an earlier one.
pub fn reset_anywhere<C: Contender>(n: usize, seed: u64) -> f64 {
    while_time_moves::<C>(n, seed, Change::ResetAnywhere, None)
}

/// The `n` live timers are not due during the run, so that it times only the pair of calls and what they defer.
pub fn arm_cancel<C: Contender>(n: usize, seed: u64) -> f64 {
    const PER_TICK: usize = 32;
    let (mut rig, timeout) = (Rig::<C>::new(n, seed), span(n));
    let ticks = (MIN_OPS / PER_TICK).max(3 * timeout as usize);
    for id in 0..n {
        let delay = 2 * ticks as u64 + 70_000 + rig.random.u64(1..=timeout);
        rig.arm(id, delay);
    }
    let start = Instant::now();
    for _ in 0..ticks {
        for id in 0..PER_TICK {
            let handle = rig.timers.insert(black_box(rig.now + timeout), Value::new(id));
            assert!(rig.timers.cancel(black_box(handle)).is_some_and(|value| value.id() == id));
        }
        rig.advance(rig.now + 1);
    }
    assert_eq!(rig.forget_fired(), 0);
    per_op(start.elapsed(), ticks * PER_TICK)
}

/// Lifetimes in seconds and their shares in percent, in clusters 4 and 27 of Twitter's production caches: Yang, Yue
/// and Vinayak, OSDI 2020, and github.com/twitter/cache-trace (CC BY 4.0).
const CACHE_MIXES: [[(u64, usize); 6]; 2] = [
    [(60, 39), (300, 24), (3600, 13), (600, 12), (14_400, 9), (86_400, 3)],
    [(8_000_640, 28), (86_400, 25), (3600, 20), (14_400, 18), (21_600, 6), (43_200, 2)],
];

/// The mean over both mixes. Each run starts in the steady state, and lasts at least three mean lifetimes.
pub fn ttl<C: Contender>(n: usize, seed: u64) -> f64 {
    let run = |mix: [(u64, usize); 6]| {
        let lifetimes: Vec<_> = mix.iter().flat_map(|&(seconds, share)| vec![seconds * 1000; share]).collect();
        let mut rig = Rig::made_by(C::far_reaching, n, seed);
        for id in 0..n {
            // A timer is met in proportion to its lifetime, at any point in it.
            let mut left = rig.random.u64(0..lifetimes.iter().sum());
            let met = mix.iter().find(|&&(seconds, share)| {
                left.checked_sub(seconds * 1000 * share as u64).map(|rest| left = rest).is_none()
            });
            rig.arm(id, 1 + left % (met.unwrap().0 * 1000));
        }
        // A contender that is far behind is judged on what it has done by then.
        let give_up = Duration::from_micros(n.max(200_000) as u64);
        let (start, mut fired) = (Instant::now(), 0);
        while fired < (3 * n).max(MIN_OPS / 2) && start.elapsed() < give_up {
            for _ in 0..256 {
                let wake = rig.timers.next_wake().expect("timers are live");
                rig.advance(wake.max(rig.now + 1));
                fired += rig.rearm_fired(|random| lifetimes[random.usize(..lifetimes.len())]);
            }
        }
        per_op(start.elapsed(), fired.max(1))
    };
    CACHE_MIXES.map(run).iter().sum::<f64>() / 2.0
}
