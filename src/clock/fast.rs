//! A cheap upper bound on the time.
//!
//! The CPU's counter is much faster to read than `Instant`, but it drifts from it. So `Instant` stays the truth, and
//! the counter only answers one question: is this thread's last reading younger than a short window? If so, the
//! window's end is a time that has not come yet. Drift cannot add up, because each window starts from a true reading.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{array, fs, thread};

use super::{Nanos, nanos};
use crate::sync;

const WINDOW: Nanos = 10_000;
/// How far the bound may be ahead: the window, and room for a counter that runs up to 9% slow.
pub(super) const MARGIN: Nanos = WINDOW + WINDOW / 10;

static COUNTER: OnceLock<(quanta::Clock, Window)> = OnceLock::new();

thread_local! {
    static LAST: Cell<Reading> = const { Cell::new(Reading { count: 0, bound: 0 }) };
}

#[derive(Clone, Copy)]
struct Reading {
    count: u64,
    bound: Nanos,
}

struct Window {
    /// Its length in counts, or 0 once the counter has been seen to step back.
    counts: AtomicU64,
}

impl Window {
    #[inline]
    fn bound(&self, last: &Cell<Reading>, count: u64, now: impl FnOnce() -> Nanos) -> Nanos {
        if count.wrapping_sub(last.get().count) >= self.counts.load(Relaxed) {
            self.restart(last, count, now);
        }
        last.get().bound
    }

    #[cold]
    fn restart(&self, last: &Cell<Reading>, count: u64, now: impl FnOnce() -> Nanos) {
        // A counter that goes back could land inside a window that has long since closed.
        if count < last.get().count && self.counts.load(Relaxed) != 0 {
            self.counts.store(0, Relaxed);
        }
        // The count was read first, so a pause before this reading only shortens the window.
        last.set(Reading { count, bound: now() + MARGIN });
    }
}

#[inline]
pub(super) fn now_or_later(now: impl FnOnce() -> Nanos) -> Nanos {
    match COUNTER.get() {
        Some((counter, window)) => LAST.with(|last| window.bound(last, counter.raw(), now)),
        None => now() + MARGIN,
    }
}

/// Brings the counter into use, if the system trusts it too. Calibration can spin for 200 ms, so it has a thread.
pub(super) fn calibrate() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let calibrate = || {
            if kernel_keeps_time_by_the_counter() {
                let (counter, start) = (quanta::Clock::new(), Instant::now());
                let pause = || thread::sleep(Duration::from_millis(1));
                let counts = counts_in_window(|| counter.raw(), || nanos(start.elapsed()), pause);
                COUNTER.get_or_init(|| (counter, Window { counts: AtomicU64::new(counts) }));
            }
        };
        // Without the thread every reading is a true one, which is only slower.
        _ = sync::spawn("tickwheel-clock".into(), calibrate);
    });
}

/// Measures how far the counter goes in a [`WINDOW`]. quanta's own ratio will not do: it can be far too high if the
/// thread is held up while quanta takes it.
fn counts_in_window(count: impl Fn() -> u64, now: impl Fn() -> Nanos, pause: impl Fn()) -> u64 {
    let mut samples: [u64; 3] = array::from_fn(|_| {
        // The times enclose the counts, so being held up anywhere can only make the window shorter, which is safe.
        let (start, first) = (now(), count());
        pause();
        let (last, end) = (count(), now());
        last.saturating_sub(first).saturating_mul(WINDOW as u64).checked_div((end - start) as u64).unwrap_or(0)
    });
    // The median, because the counter may run on during a suspend, while the time does not.
    samples.sort_unstable();
    samples[1]
}

/// Linux checks that the counter agrees across cores, and changes its clock source if not.
fn kernel_keeps_time_by_the_counter() -> bool {
    fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource")
        .is_ok_and(|source| matches!(source.trim(), "tsc" | "arch_sys_counter"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Nanos = 1_000_000_000;

    /// Reads at irregular times a counter that nominally counts nanoseconds, and checks each bound.
    fn bounds_hold(counter: impl Fn(Nanos) -> Nanos) -> Window {
        let window = Window { counts: AtomicU64::new(WINDOW as u64) };
        let last = Cell::new(Reading { count: 0, bound: 0 });
        let mut random = fastrand::Rng::with_seed(7);
        let (mut now, mut previous) = (3 * SECOND, 0);
        while now < 3600 * SECOND {
            now += if random.u8(..) == 0 { random.i64(0..2 * SECOND) } else { random.i64(0..3000) };
            let bound = window.bound(&last, counter(now) as u64, || now);
            assert!((now..=now + MARGIN).contains(&bound), "{bound} at {now}");
            assert!(bound >= previous);
            previous = bound;
        }
        window
    }

    #[test]
    fn a_stall_or_a_suspend_at_any_point_of_the_calibration_never_lengthens_the_window() {
        const COUNTS_PER_NANO: u64 = 3;
        for (stalled_step, time_goes_on) in (0..15).flat_map(|step| [(step, true), (step, false)]) {
            let (steps, time, counter) = (Cell::new(0), Cell::new(0), Cell::new(0));
            let step = |length: Nanos| {
                let stall = if steps.replace(steps.get() + 1) == stalled_step { SECOND / 4 } else { 0 };
                time.set(time.get() + length + if time_goes_on { stall } else { 0 });
                counter.set(counter.get() + (length + stall) as u64 * COUNTS_PER_NANO);
            };
            let counts =
                counts_in_window(|| (step(10), counter.get()).1, || (step(20), time.get()).1, || step(1_000_000));
            let exact = WINDOW as u64 * COUNTS_PER_NANO;
            assert!((exact * 99 / 100..=exact).contains(&counts), "{counts} with a stall at step {stalled_step}");
        }
    }

    #[test]
    fn a_tick_of_100_microseconds_is_long_enough_for_the_counter() {
        assert!(crate::clock::Clock::new(None, Duration::from_micros(100)).fast);
    }

    #[test]
    fn a_slow_or_fast_counter_is_never_early_and_its_error_does_not_grow() {
        for per_mille in [999, 1001] {
            assert_ne!(bounds_hold(|now| now / 1000 * per_mille).counts.into_inner(), 0);
        }
    }

    #[test]
    fn a_counter_that_steps_forward_costs_one_true_reading() {
        assert_ne!(
            bounds_hold(|now| now + if now > 3 * SECOND + 5000 { 2 * SECOND } else { 0 }).counts.into_inner(),
            0
        );
    }

    #[test]
    fn a_counter_that_steps_back_is_not_used_again() {
        assert_eq!(
            bounds_hold(|now| now - if now > 3 * SECOND + 5000 { 2 * SECOND } else { 0 }).counts.into_inner(),
            0
        );
    }
}
