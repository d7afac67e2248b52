//! What tasks and sleeps both need.

use crossbeam_utils::CachePadded;

use super::alarm::Alarm;
use super::lateness::Histogram;
use super::unwind::{PanicCatcher, PanicHandler};
use crate::clock::Clock;

/// Whatever is often written is padded, so that scheduling reads no cache line that another core writes.
pub(super) struct Common {
    pub(super) clock: Clock,
    /// Whether the driver may put off turns while it is busy.
    pub(super) throttles: bool,
    pub(super) catcher: PanicCatcher,
    pub(super) alarm: CachePadded<Alarm>,
    pub(super) lateness: CachePadded<Histogram>,
}

impl Common {
    pub(super) fn new(clock: Clock, throttles: bool, on_panic: PanicHandler) -> Common {
        Common {
            clock,
            throttles,
            catcher: PanicCatcher::new(on_panic),
            alarm: CachePadded::new(Alarm::new()),
            lateness: CachePadded::new(Histogram::new()),
        }
    }

    /// Tells the driver of a tick that a shard has just published, if it has. Call under no lock.
    #[inline]
    pub(super) fn wake_driver_by(&self, published: Option<u64>) {
        if published.is_some_and(|tick| self.alarm.bring_forward(tick)) {
            self.wake_driver();
        }
    }

    #[cold]
    pub(super) fn wake_driver(&self) {
        if let Some(waker) = self.alarm.waker() {
            self.catcher.call(None, move || waker.wake_by_ref());
        }
    }
}
