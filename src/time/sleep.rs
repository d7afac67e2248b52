//! The future that all others here are built on.
//!
//! The clock alone decides whether a sleep is over. The driver's only part is to wake it.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::context;
use super::fairness::RunPosition;
use super::instant::Instant;
use super::paused::TokioAlarm;
use crate::clock::{Clock, Nanos};
use crate::timer::{Registration, Timer, TimerRef};

/// Waits until `duration` has passed, on the [current](Timer::enter) timer.
#[inline(always)]
pub fn sleep(duration: Duration) -> Sleep {
    Sleep::new(context::current(), |clock| clock.after(duration))
}

/// Waits until `deadline`, on the [current](Timer::enter) timer.
#[inline]
pub fn sleep_until(deadline: Instant) -> Sleep {
    Sleep::new(context::current(), |clock| clock.nanos_at(deadline.into()))
}

impl Timer {
    /// As [`time::sleep`](sleep), on this timer.
    #[inline]
    pub fn sleep(&self, duration: Duration) -> Sleep {
        Sleep::new(self.to_ref(), |clock| clock.after(duration))
    }

    /// As [`time::sleep_until`](sleep_until), on this timer.
    #[inline]
    pub fn sleep_until(&self, deadline: impl Into<Instant>) -> Sleep {
        Sleep::new(self.to_ref(), |clock| clock.nanos_at(deadline.into().into_std()))
    }
}

/// A future that finishes at a deadline, and never before. It allocates nothing, and dropping it cancels it.
///
/// # Panics
///
/// If it is polled before its deadline after its timer's [`Driver`](crate::Driver) was dropped, since it would hang.
#[must_use = "futures do nothing unless they are awaited or polled"]
pub struct Sleep {
    timer: TimerRef,
    at: Nanos,
    position: RunPosition,
    /// Nothing touches a shard until a poll finds that the sleep has to wait.
    armed: Option<Registration>,
    /// Only in tests, on a runtime that can pause. Its clock then replaces the timer's.
    tokio: Option<TokioAlarm>,
}

impl Sleep {
    #[inline(always)]
    pub(super) fn new(timer: TimerRef, at: impl FnOnce(&Clock) -> Nanos) -> Sleep {
        let clock = timer.clock();
        let tokio = TokioAlarm::new(clock);
        let at = at(tokio.as_ref().map_or(clock, TokioAlarm::clock));
        Sleep { timer, at, position: RunPosition::current(), armed: None, tokio }
    }

    /// When it finishes.
    pub fn deadline(&self) -> Instant {
        self.clock().instant(self.at).into()
    }

    /// Whether the deadline has passed.
    #[inline]
    pub fn is_elapsed(&self) -> bool {
        self.clock().has_passed(self.at)
    }

    /// Moves the deadline, earlier or later, even after the sleep has finished.
    #[inline]
    pub fn reset(self: Pin<&mut Self>, deadline: Instant) {
        let at = self.clock().nanos_at(deadline.into());
        self.get_mut().move_to(at);
    }

    /// Moves the deadline to `duration` from now, by the timer's clock. It is cheaper than reading the time for
    /// [`reset`](Self::reset).
    #[inline]
    pub fn reset_after(self: Pin<&mut Self>, duration: Duration) {
        let at = self.clock().after(duration);
        self.get_mut().move_to(at);
    }

    #[inline(always)]
    pub(super) fn clock(&self) -> &Clock {
        self.tokio.as_ref().map_or_else(|| self.timer.clock(), TokioAlarm::clock)
    }

    /// The timer's tick on which it is due.
    #[inline(always)]
    fn tick(&self) -> u64 {
        let clock = self.timer.clock();
        clock.tick_for(if self.tokio.is_some() { clock.nanos_at(self.deadline().into()) } else { self.at })
    }

    pub(super) fn at(&self) -> Nanos {
        self.at
    }

    #[inline]
    pub(super) fn move_to(&mut self, at: Nanos) {
        (self.at, self.position) = (at, RunPosition::current());
        if let Some(alarm) = &mut self.tokio {
            alarm.move_to(at);
        }
        let Some(mut armed) = self.armed else { return };
        // If the waker has been woken, a poll is on its way, and that will arm it again.
        self.armed = self.timer.reset(&mut armed, self.tick()).then_some(armed);
    }

    /// Polls as if the deadline had been postponed to `until`. It is moved only once it has passed, so postponing costs
    /// nothing but one needless wake.
    #[cfg(any(feature = "hyper", feature = "tokio"))]
    #[inline]
    pub(super) fn poll_postponed(&mut self, until: impl Fn(&Clock) -> Nanos, context: &mut Context<'_>) -> Poll<()> {
        loop {
            std::task::ready!(Pin::new(&mut *self).poll(context));
            let at = until(self.clock());
            if at <= self.at {
                return Poll::Ready(());
            }
            self.move_to(at);
        }
    }

    /// Says whether it was armed.
    #[inline]
    pub(super) fn disarm(&mut self) -> bool {
        self.tokio.as_mut().is_some_and(TokioAlarm::disarm) | self.leave_timer()
    }

    #[inline]
    fn leave_timer(&mut self) -> bool {
        // By reference, since a copy would have to wait for the stores that wrote it.
        self.armed.as_ref().inspect(|armed| self.timer.deregister(armed));
        self.armed.take().is_some()
    }

    #[inline]
    fn arm(&mut self, waker: &Waker) {
        self.leave_timer();
        let registration = self.timer.register(self.tick(), waker);
        self.armed = Some(registration.expect("a sleep can never finish: its timer's driver was dropped"));
    }
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let sleep = self.get_mut();
        if sleep.is_elapsed() {
            let woke_others = sleep.armed.take().map(|armed| sleep.timer.finish(&armed, context.waker()));
            let has_waited = woke_others.is_some() | sleep.disarm();
            // An executor may keep a task that this one woke for this thread alone, where it would wait for however
            // long this poll goes on. Yielding lets it go first.
            if woke_others != Some(true) && (has_waited || !sleep.position.must_yield()) {
                // A loop may poll a finished sleep over and over.
                sleep.position = RunPosition::current();
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
        } else if sleep.tokio.as_mut().is_some_and(|alarm| alarm.arm(sleep.at, context.waker())) {
            sleep.leave_timer();
        } else if sleep.armed.as_ref().is_none_or(|armed| !sleep.timer.will_wake(armed, context.waker())) {
            // Should the deadline pass just now, the driver finds the entry overdue and wakes it.
            sleep.arm(context.waker());
        }
        Poll::Pending
    }
}

impl Drop for Sleep {
    #[inline]
    fn drop(&mut self) {
        self.leave_timer();
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").field("deadline", &self.deadline()).finish_non_exhaustive()
    }
}
