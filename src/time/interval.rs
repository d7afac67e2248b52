//! Ticks at a steady period.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::instant::Instant;
use super::sleep::{Sleep, sleep, sleep_until};
use crate::cadence::Cadence;
use crate::clock::{self, Nanos};
use crate::timer::Timer;

/// As in tokio, a tick no later than this was not missed, so that ordinary lateness never shifts the schedule.
const TOLERANCE: Nanos = 5_000_000;

/// Ticks at once and then every `period`, on the [current](Timer::enter) timer.
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    Interval::new(sleep(Duration::ZERO), period)
}

/// Ticks at `start` and then every `period`, on the [current](Timer::enter) timer.
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    Interval::new(sleep_until(start), period)
}

impl Timer {
    /// As [`time::interval`](interval), on this timer.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn interval(&self, period: Duration) -> Interval {
        Interval::new(self.sleep(Duration::ZERO), period)
    }

    /// As [`time::interval_at`](interval_at), on this timer.
    ///
    /// # Panics
    ///
    /// If `period` is zero.
    #[track_caller]
    pub fn interval_at(&self, start: impl Into<Instant>, period: Duration) -> Interval {
        Interval::new(self.sleep_until(start), period)
    }
}

/// What an [`Interval`] does after a tick that was taken more than 5 ms late.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MissedTickBehavior {
    /// Ticks as fast as it can until it has caught up.
    #[default]
    Burst,
    /// Counts the period afresh from the late tick.
    Delay,
    /// Drops the missed ticks, and keeps to the original grid.
    Skip,
}

/// Yields at a steady period, however long the work between ticks takes. With the `stream` feature it is a `Stream`.
#[derive(Debug)]
pub struct Interval {
    next: Sleep,
    period: Duration,
    when_missed: MissedTickBehavior,
}

impl Interval {
    #[track_caller]
    fn new(first: Sleep, period: Duration) -> Interval {
        assert!(!period.is_zero(), "`period` must be non-zero");
        Interval { next: first, period, when_missed: MissedTickBehavior::default() }
    }

    /// Waits for the next tick, and returns when it was due. Dropping the future loses no tick.
    pub async fn tick(&mut self) -> Instant {
        poll_fn(|context| self.poll_tick(context)).await
    }

    /// Polls for the next tick, which gives the time it was due. Only the latest waker is woken.
    pub fn poll_tick(&mut self, context: &mut Context<'_>) -> Poll<Instant> {
        ready!(Pin::new(&mut self.next).poll(context));
        let (due, tick) = (self.next.at(), self.next.deadline());
        let now = if self.when_missed == MissedTickBehavior::Burst { due } else { self.next.clock().now() };
        let cadence = match self.when_missed {
            MissedTickBehavior::Delay if self.was_delayed(due, now) => Cadence::SinceStart,
            MissedTickBehavior::Skip if now.saturating_sub(due) > TOLERANCE => Cadence::SkipMissed,
            _ => Cadence::FixedRate,
        };
        self.next.move_to(clock::saturate(cadence(self.period).next_run(due.into(), now.into(), || now.into())));
        Poll::Ready(tick)
    }

    /// Whether a tick was taken late enough to shift the schedule. Rounding up to the timer's resolution does not count,
    /// or a coarse timer would shift it each time, unless that made the next tick due as well.
    fn was_delayed(&self, due: Nanos, now: Nanos) -> bool {
        let clock = self.next.clock();
        let fires_at = clock.start_of(clock.tick_for(due));
        let late_from = if now.saturating_sub(due) < clock::nanos(self.period) { fires_at } else { due };
        now.saturating_sub(late_from) > TOLERANCE
    }

    /// Puts the next tick one period from now.
    pub fn reset(&mut self) {
        self.reset_after(self.period);
    }

    /// Makes the next tick due now.
    pub fn reset_immediately(&mut self) {
        self.reset_after(Duration::ZERO);
    }

    /// Puts the next tick `after` from now.
    pub fn reset_after(&mut self, after: Duration) {
        Pin::new(&mut self.next).reset_after(after);
    }

    /// Puts the next tick at `deadline`. If that has passed, the ticks since then count as missed.
    pub fn reset_at(&mut self, deadline: Instant) {
        Pin::new(&mut self.next).reset(deadline);
    }

    /// When the next tick is due.
    pub fn deadline(&self) -> Instant {
        self.next.deadline()
    }

    /// The time between ticks.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// What it does after a missed tick.
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.when_missed
    }

    /// Sets what it does after a missed tick.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.when_missed = behavior;
    }
}

#[cfg(feature = "stream")]
impl futures_core::Stream for Interval {
    type Item = Instant;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Instant>> {
        self.get_mut().poll_tick(context).map(Some)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}
