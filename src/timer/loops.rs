//! The two loops that turn a driver: on a thread of its own, and in a task of the user's executor.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use super::driver::Driver;
use crate::sync::{self, Parker};

/// About how long a sleeping thread takes to wake.
const WAKE_UP_TIME: Duration = Duration::from_micros(40);

#[derive(Clone, Copy, PartialEq)]
enum Wait {
    No,
    Until(Instant),
    UntilWoken,
}

/// How far the executor's clock seems to be ahead of the system's, as it is in paused time. Asking it to sleep until a
/// time that it has passed would spin, and keep it from ever going idle.
#[derive(Default)]
struct Lead(Duration);

impl Lead {
    const MOST: Duration = Duration::from_secs(10 * 365 * 86_400);

    /// Doubles the lead for as long as sleeps end before the time that was `wanted`.
    fn sleep_ended(&mut self, wanted: Instant) {
        let early = wanted.saturating_duration_since(Instant::now());
        self.0 = if early.is_zero() { early } else { Lead::MOST.min(2 * self.0 + early) };
    }
}

impl Driver {
    /// Turns the timer from a task of your executor, until nothing is left to fire and nobody can add anything.
    ///
    /// `sleep_until` is the executor's own sleep; it is not used on a [`ManualClock`](crate::ManualClock). Wakers and
    /// [`Inline`](crate::runner::Inline) tasks are called from this future, so a timer that one thread uses never wakes
    /// anything from another.
    ///
    /// ```
    /// use tickwheel::{Timer, time::Duration};
    ///
    /// let (timer, driver) = Timer::builder().manual()?;
    /// let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    /// runtime.spawn(driver.drive(|at| tokio::time::sleep_until(at.into())));
    /// runtime.block_on(timer.sleep(Duration::from_millis(1)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn drive<S: Future<Output = ()>>(mut self, mut sleep_until: impl FnMut(Instant) -> S) {
        let (mut sleep, mut waker, mut lead) = (pin!(None::<S>), None::<Waker>, Lead::default());
        // The time that the sleep is for, and whether it was over at its first poll.
        let mut asked: Option<(Instant, bool)> = None;
        poll_fn(|context| {
            if !waker.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                self.set_waker(waker.insert(context.waker().clone()).clone());
            }
            let mut has_ended =
                |sleep: Pin<&mut Option<S>>| sleep.as_pin_mut().is_some_and(|s| s.poll(context).is_ready());
            if let Some((next, ended_at_once)) = asked.take()
                && (ended_at_once || has_ended(sleep.as_mut()))
            {
                lead.sleep_ended(next);
            }
            let Some(wait) = self.turn_and_plan() else { return Poll::Ready(()) };
            let next = if let Wait::Until(next) = wait { Some(next) } else { None };
            sleep.set(next.map(|next| sleep_until(next + lead.0)));
            let ended_at_once = has_ended(sleep.as_mut());
            asked = next.map(|next| (next, ended_at_once));
            if ended_at_once || wait == Wait::No {
                // Not a loop, so that the executor's other tasks get their turn.
                context.waker().wake_by_ref();
            }
            Poll::Pending
        })
        .await;
    }

    /// The body of the driver thread.
    pub(super) fn run(mut self) {
        sync::wake_punctually();
        let parker = Parker::default();
        self.set_waker(parker.waker());
        self.delegate_when_busy();
        while let Some(wait) = self.turn_and_plan() {
            match wait {
                Wait::No => {}
                Wait::Until(next) => self.sleep_until(next, &parker),
                Wait::UntilWoken => parker.park(None),
            }
        }
    }

    /// Turns, and says what a loop should wait for then. `None` when the timer is finished.
    fn turn_and_plan(&mut self) -> Option<Wait> {
        let wait = match (self.turn(), self.engine().common.clock.manual()) {
            (Some(next), None) => Wait::Until(next),
            // A task set during the turn can be due already, and the clock will not say so again.
            (Some(next), Some(clock)) if next <= clock.now() => Wait::No,
            _ => Wait::UntilWoken,
        };
        (!self.engine().is_finished()).then_some(wait)
    }

    fn sleep_until(&self, next: Instant, parker: &Parker) {
        if self.engine().common.clock.tick() > WAKE_UP_TIME {
            return parker.park(Some(next));
        }
        // A tick this short asks for more than the kernel can give, so wake ahead of it and spin for the rest.
        parker.park(Some(next - WAKE_UP_TIME));
        while (Duration::from_nanos(1)..=WAKE_UP_TIME).contains(&next.saturating_duration_since(Instant::now())) {
            std::hint::spin_loop();
        }
    }
}
