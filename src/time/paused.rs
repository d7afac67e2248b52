//! Following tokio's paused time, for the feature `test-util`. Without it, `never_paused.rs` stands in.
//!
//! A sleep that is made on a runtime which can pause reads that runtime's clock, and sets a tokio timer when it has to
//! wait. It does so even while the clock runs, because after a `pause` tokio advances straight to the next timer that
//! it knows of. Until then the sleep is also registered with its own timer, and only that one wakes it.

use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Instant;

use tokio::task::coop;

use crate::clock::{Clock, NEVER, Nanos, TokioClock, catch_quietly};

/// The time by the current runtime's clock, if that can be paused.
pub(super) fn now() -> Option<Instant> {
    TokioClock::current().map(|clock| clock.now())
}

/// A sleep's part in a runtime that can pause.
pub(super) struct TokioAlarm(Box<State>);

struct State {
    runtime: TokioClock,
    clock: Clock,
    waker: Option<Waker>,
    sleep: Option<AssertUnwindSafe<Pin<Box<tokio::time::Sleep>>>>,
}

impl TokioAlarm {
    /// The alarm for a sleep whose timer has the clock `own`. A manual clock is left to its owner.
    pub(super) fn new(own: &Clock) -> Option<TokioAlarm> {
        let runtime = own.manual().is_none().then(TokioClock::current)??;
        let clock = Clock::of_runtime(runtime.clone(), own.tick());
        Some(TokioAlarm(Box::new(State { runtime, clock, waker: None, sleep: None })))
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// Has `waker` woken at `at` in virtual time. Says whether time is virtual already, so that this is enough.
    pub(super) fn arm(&mut self, at: Nanos, waker: &Waker) -> bool {
        let State { runtime, clock, sleep, .. } = &mut *self.0;
        let (deadline, is_virtual) = (clock.instant(at), runtime.is_virtual());
        sleep.take_if(|sleep| sleep.deadline().into_std() != deadline);
        if at != NEVER {
            let sleep = sleep.get_or_insert_with(|| AssertUnwindSafe(Box::pin(runtime.sleep_until(deadline))));
            if is_virtual {
                register(sleep.as_mut(), waker);
            } else {
                let waker = Arc::new(OnceVirtual { runtime: runtime.clone(), waker: waker.clone() }).into();
                // tokio's timers panic after their runtime has shut down. In real time, ours go on.
                catch_quietly(|| register(sleep.as_mut(), &waker));
            }
        }
        self.0.waker = Some(waker.clone());
        is_virtual
    }

    /// Moves the alarm, if it is armed.
    pub(super) fn move_to(&mut self, at: Nanos) {
        if let Some(waker) = self.0.waker.take() {
            self.arm(at, &waker);
        }
    }

    /// Says whether it was armed.
    pub(super) fn disarm(&mut self) -> bool {
        self.0.sleep = None;
        self.0.waker.take().is_some()
    }
}

fn register(sleep: Pin<&mut tokio::time::Sleep>, waker: &Waker) {
    // For a task that has spent its budget, tokio would not set the timer.
    if pin!(coop::unconstrained(sleep)).poll(&mut Context::from_waker(waker)).is_ready() {
        waker.wake_by_ref();
    }
}

/// Passes a wake on only if the clock has been paused since.
struct OnceVirtual {
    runtime: TokioClock,
    waker: Waker,
}

impl Wake for OnceVirtual {
    fn wake(self: Arc<Self>) {
        if self.runtime.is_virtual() {
            self.waker.wake_by_ref();
        }
    }
}
