//! Which timer the free functions use.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop};
use std::time::Instant;

use super::paused;
use crate::clock::Clock;
use crate::sync::per_thread;
use crate::timer::{Timer, TimerRef};

per_thread! {
    /// Innermost last, each with the number of its guard. It has no destructor, so that it still works inside the
    /// destructors of other thread-locals.
    static ENTERED: RefCell<ManuallyDrop<Vec<(u64, TimerRef)>>> = RefCell::new(ManuallyDrop::new(Vec::new()));
}
per_thread! {
    static THREAD_EXIT: ThreadExit = ThreadExit;
}

/// Frees [`ENTERED`] as the thread ends, with the timers whose guards were forgotten.
struct ThreadExit;

impl Drop for ThreadExit {
    fn drop(&mut self) {
        _ = ENTERED.try_with(|entered| mem::take(&mut **entered.borrow_mut()));
    }
}

#[inline]
fn entered() -> Option<TimerRef> {
    ENTERED.with(|entered| Some(entered.borrow().last()?.1.clone()))
}

#[inline]
pub(super) fn current() -> TimerRef {
    entered().unwrap_or(TimerRef::GLOBAL)
}

/// The time for sleeps on the current timer. It does not start the global timer.
#[inline]
pub(super) fn now() -> Instant {
    match entered() {
        Some(timer) => now_by(timer.clock()),
        None => match Timer::try_global() {
            Some(timer) => now_by(timer.clock()),
            None => paused::now().unwrap_or_else(Instant::now),
        },
    }
}

/// The time for sleeps on a timer with this clock.
#[inline]
pub(super) fn now_by(clock: &Clock) -> Instant {
    clock.manual().is_none().then(paused::now).flatten().unwrap_or_else(|| clock.now_instant())
}

/// Keeps a timer current on this thread. See [`Timer::enter`].
#[derive(Debug)]
#[must_use = "the timer is current only until the guard is dropped"]
pub struct EnterGuard {
    number: u64,
    not_send: PhantomData<*const ()>,
}

impl Timer {
    /// Makes the free functions of [`time`](crate::time) use this timer on this thread, until the guard is dropped.
    /// Otherwise they use [`Timer::global`].
    ///
    /// Guards nest, and may be dropped in any order. A future stays with the timer that it was made on.
    pub fn enter(&self) -> EnterGuard {
        // The first use registers the destructor.
        _ = THREAD_EXIT.try_with(|_| ());
        let timer = self.to_ref();
        ENTERED.with(|entered| {
            let mut entered = entered.borrow_mut();
            let number = entered.last().map_or(0, |(number, _)| number + 1);
            entered.push((number, timer));
            EnterGuard { number, not_send: PhantomData }
        })
    }
}

impl Drop for EnterGuard {
    fn drop(&mut self) {
        // Dropped after the borrow has ended, since the last hold on a timer calls its driver's waker.
        let _timer = ENTERED.with(|entered| {
            let mut entered = entered.borrow_mut();
            let position = entered.iter().rposition(|&(number, _)| number == self.number)?;
            let (_, timer) = entered.remove(position);
            // `ThreadExit` has been dropped already, so nothing else will free the list.
            if THREAD_EXIT.try_with(|_| ()).is_err() {
                entered.shrink_to_fit();
            }
            Some(timer)
        });
    }
}
