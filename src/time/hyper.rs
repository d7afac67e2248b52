//! [`Timer`] as hyper's timer.

use std::pin::Pin;
use std::time::{Duration, Instant};

use hyper::rt;

use super::context;
use super::sleep::Sleep;
use crate::timer::Timer;

impl rt::Sleep for Sleep {}

impl rt::Timer for Timer {
    fn sleep(&self, duration: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Timer::sleep(self, duration))
    }

    fn sleep_until(&self, deadline: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Timer::sleep_until(self, deadline))
    }

    fn now(&self) -> Instant {
        context::now_by(self.clock())
    }

    fn reset(&self, sleep: &mut Pin<Box<dyn rt::Sleep>>, deadline: Instant) {
        match sleep.as_mut().downcast_mut_pin::<Sleep>() {
            Some(ours) => ours.reset(deadline.into()),
            None => *sleep = rt::Timer::sleep_until(self, deadline),
        }
    }
}
