//! Running async code in virtual time.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use crate::clock::ManualClock;
use crate::sync::Parker;
use crate::timer::Timer;

impl ManualClock {
    /// Runs `main` on this thread, and steps this clock to the next deadline whenever it is idle. Nothing sleeps.
    ///
    /// `main` is given a timer on this clock, which is also [entered](Timer::enter), and whose tasks run inline. With
    /// no deadline left it waits to be woken by another thread; with one, time does not wait for other threads.
    ///
    /// ```
    /// use std::future::pending;
    /// use tickwheel::{ManualClock, time::{self, Duration}};
    ///
    /// ManualClock::new().block_on(async |_timer| {
    ///     let start = time::now();
    ///     assert!(time::timeout(Duration::from_secs(3600), pending::<()>()).await.is_err());
    ///     assert_eq!(time::now() - start, Duration::from_secs(3600));
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If `main` calls [`Timer::join`] while a task is pending, since that would block the thread which has to run it.
    pub fn block_on<T>(&self, main: impl AsyncFnOnce(&Timer) -> T) -> T {
        let (timer, mut driver) = Timer::builder().clock(self.clone()).manual().expect("default settings are valid");
        timer.mark_turned_by_this_thread();
        let _entered = timer.enter();
        let parker = Parker::default();
        driver.set_waker(parker.waker());
        let signal = Arc::new(Signal { raised: AtomicBool::new(true), thread: parker.waker() });
        let waker = Waker::from(Arc::clone(&signal));
        let mut main = pin!(main(&timer));
        loop {
            if signal.raised.swap(false, Ordering::AcqRel)
                && let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&waker))
            {
                return output;
            }
            match driver.turn() {
                _ if signal.raised.load(Ordering::Acquire) => {}
                Some(next) => self.advance(next.saturating_duration_since(self.now())),
                None => parker.park(None),
            }
        }
    }
}

/// The waker of `main`.
struct Signal {
    raised: AtomicBool,
    thread: Waker,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raised.store(true, Ordering::Release);
        self.thread.wake_by_ref();
    }
}
