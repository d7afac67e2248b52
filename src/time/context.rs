//! Which timer the free functions use.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::time::Instant;

use crate::Timer;
use crate::sync::per_thread;
use crate::timer::Binding;

per_thread! {
    /// Innermost last, each with the number of its guard.
    static ENTERED: RefCell<Vec<(u64, Binding)>> = RefCell::new(Vec::new());
}

/// The entered timer. There is none while the thread's locals are being destroyed.
#[inline]
fn entered() -> Option<Binding> {
    ENTERED.try_with(|entered| Some(entered.borrow().last()?.1.clone())).ok()?
}

#[inline]
pub(super) fn current() -> Binding {
    entered().unwrap_or(Binding::GLOBAL)
}

/// The time by the current timer's clock. It does not start the global timer.
#[inline]
pub(super) fn now() -> Instant {
    entered().map_or_else(Instant::now, |timer| timer.clock().now_instant())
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
        let binding = self.bind();
        ENTERED.with(|entered| {
            let mut entered = entered.borrow_mut();
            let number = entered.last().map_or(0, |(number, _)| number + 1);
            entered.push((number, binding));
            EnterGuard { number, not_send: PhantomData }
        })
    }
}

impl Drop for EnterGuard {
    fn drop(&mut self) {
        // Dropped after the borrow has ended, since the last hold on a timer calls its driver's waker.
        let _binding = ENTERED.try_with(|entered| {
            let mut entered = entered.borrow_mut();
            let position = entered.iter().rposition(|&(number, _)| number == self.number)?;
            Some(entered.remove(position))
        });
    }
}
