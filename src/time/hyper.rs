//! [`Timer`] as hyper's timer.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use hyper::rt;

use super::context;
use super::sleep::Sleep;
use crate::timer::Timer;

impl rt::Sleep for Sleep {}

/// hyper postpones a connection's sleep for each request. This one only notes that, and leaves the timer alone.
struct LazySleep {
    /// It never ends after `deadline`.
    sleep: Sleep,
    deadline: Instant,
}

impl rt::Sleep for LazySleep {}

impl Future for LazySleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let LazySleep { sleep, deadline } = self.get_mut();
        sleep.poll_postponed(|clock| clock.nanos_at(*deadline), context)
    }
}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        let sleep = Timer::sleep(self, duration);
        Box::pin(LazySleep { deadline: sleep.deadline().into(), sleep })
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(LazySleep { sleep: Timer::sleep_until(self, deadline), deadline })
    }

    fn now(&self) -> Instant {
        context::now_by(self.clock())
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<LazySleep>() {
            Some(mut ours) => {
                if deadline < ours.deadline {
                    Pin::new(&mut ours.sleep).reset(deadline.into());
                }
                ours.deadline = deadline;
            }
            None => *sleep = rt::Timer::sleep_until(self, deadline),
        }
    }
}
