//! The clock of a tokio runtime, which a test can pause and advance.
//!
//! tokio says neither whether a clock is paused nor whether a runtime has a time driver, so both are found by trying.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::time::{Duration, Instant};
use std::{iter, thread};

use tokio::runtime::{self, Handle, RuntimeFlavor};
use tokio::time::Sleep;

#[derive(Clone, Debug)]
pub(crate) struct TokioClock(Handle);

impl TokioClock {
    /// The current runtime's clock, if it can be paused and has timers. Only a current-thread runtime can pause.
    pub(crate) fn current() -> Option<TokioClock> {
        let clock = TokioClock(Handle::try_current().ok()?);
        (clock.0.runtime_flavor() == RuntimeFlavor::CurrentThread && clock.has_time_driver()).then_some(clock)
    }

    fn has_time_driver(&self) -> bool {
        thread_local! {
            static LAST_TRIED: Cell<Option<(runtime::Id, bool)>> = const { Cell::new(None) };
        }
        if cfg!(panic = "abort") {
            // Trying would be fatal. Whoever pauses a clock means to use its timers.
            return self.is_virtual();
        }
        let known = LAST_TRIED.get().filter(|&(id, _)| id == self.0.id());
        let (id, has_driver) =
            known.unwrap_or_else(|| (self.0.id(), catch_quietly(|| tokio::time::sleep(Duration::ZERO)).is_some()));
        LAST_TRIED.set(Some((id, has_driver)));
        has_driver
    }

    pub(crate) fn now(&self) -> Instant {
        // tokio panics once its thread-local has been destroyed, as it may be in another one's destructor.
        if Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed()) {
            return Instant::now();
        }
        let _entered = self.0.enter();
        tokio::time::Instant::now().into_std()
    }

    /// Whether it has left the system's time: it is paused, or was once.
    pub(crate) fn is_virtual(&self) -> bool {
        // If it has not, two readings enclose the system's readings between them. A paused clock's cannot, as those
        // differ.
        let (before, first) = (self.now(), Instant::now());
        let second = iter::repeat_with(Instant::now).find(|&now| now > first);
        before > first || Some(self.now()) < second
    }

    pub(crate) fn sleep_until(&self, deadline: Instant) -> Sleep {
        let _entered = self.0.enter();
        tokio::time::sleep_until(deadline.into())
    }
}

/// Calls `body`, and gives `None` if it panics. The panic is expected, so the panic hook is not told.
pub(crate) fn catch_quietly<T>(body: impl FnOnce() -> T) -> Option<T> {
    thread_local! {
        static QUIET: Cell<bool> = const { Cell::new(false) };
    }
    static HOOK_WRAPPED: Once = Once::new();
    // std does not let a panicking thread change the hook.
    if !thread::panicking() {
        HOOK_WRAPPED.call_once(|| {
            let hook = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !QUIET.get() {
                    hook(info);
                }
            }));
        });
    }
    let was_quiet = QUIET.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(body));
    QUIET.set(was_quiet);
    result.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_panic_hook_sees_every_panic_but_the_one_that_finds_no_time_driver() {
        thread_local! {
            static SEEN: Cell<u32> = const { Cell::new(0) };
        }
        let hook = panic::take_hook();
        panic::set_hook(Box::new(move |info| (SEEN.set(SEEN.get() + 1), hook(info)).1));
        runtime::Builder::new_current_thread().build().unwrap().block_on(async {
            assert_eq!((TokioClock::current().is_none(), SEEN.get()), (true, 0));
            assert_eq!((panic::catch_unwind(|| panic!("expected")).is_err(), SEEN.get()), (true, 1));
        });
    }
}
