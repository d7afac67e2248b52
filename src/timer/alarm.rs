//! How the driver is woken before the time it chose.

use std::sync::Arc;
use std::task::Waker;

use crate::clock::NEVER_TICK;
use crate::sync::Mutex;
use crate::sync::atomic::{
    AtomicU64,
    Ordering::{AcqRel, Relaxed},
};

/// The alarm's tick once something is due at once.
const URGENT: u64 = 0;

pub(super) struct Alarm {
    /// The earliest tick that the driver knows of.
    tick: AtomicU64,
    /// In an `Arc` because cloning a waker is user code, which may not run under the lock.
    waker: Mutex<Option<Arc<Waker>>>,
}

impl Alarm {
    pub(super) fn new() -> Alarm {
        Alarm { tick: AtomicU64::new(NEVER_TICK), waker: Mutex::new(None) }
    }

    /// Call after publishing `tick` on a shard. True if the driver has to be woken for it.
    pub(super) fn bring_forward(&self, tick: u64) -> bool {
        self.tick.fetch_min(tick, AcqRel) > tick
    }

    /// Asks for a turn even if the driver is putting off those it owes. True if it has to be woken for that.
    pub(super) fn make_urgent(&self) -> bool {
        self.tick.load(Relaxed) != URGENT && self.bring_forward(URGENT)
    }

    /// Sets the alarm for the `earliest` tick that any shard has published. Returns the tick on which to turn: that
    /// one, but not before `put_off_to` unless something is urgent.
    pub(super) fn set(&self, put_off_to: u64, earliest: impl FnOnce() -> u64) -> u64 {
        // Each `bring_forward` comes either before this swap, which then makes its shard's tick visible to
        // `earliest`, or after it, and then compares its tick with a time that the driver has yet to sleep until.
        let was_urgent = self.tick.swap(NEVER_TICK, AcqRel) == URGENT;
        let tick = earliest();
        let tick = self.tick.fetch_min(tick, AcqRel).min(tick);
        if was_urgent { tick } else { tick.max(put_off_to) }
    }

    pub(super) fn waker(&self) -> Option<Arc<Waker>> {
        self.waker.lock().clone()
    }

    pub(super) fn replace_waker(&self, waker: Option<Waker>) -> Option<Arc<Waker>> {
        std::mem::replace(&mut self.waker.lock(), waker.map(Arc::new))
    }
}
