//! Converting between instants, nanoseconds and ticks, so that nothing is ever early.

use std::time::{Duration, Instant};

use super::{NEVER, NEVER_TICK, Nanos, instant, nanos};

/// When tick 0 starts, and how long a tick is. A deadline rounds up to a tick, and the present time rounds down.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Scale {
    origin: Instant,
    tick_nanos: u64,
}

impl Scale {
    pub(crate) fn new(origin: Instant, tick: Duration) -> Scale {
        Scale { origin, tick_nanos: nanos(tick) as u64 }
    }

    pub(crate) fn origin(&self) -> Instant {
        self.origin
    }

    pub(crate) fn tick(&self) -> Duration {
        Duration::from_nanos(self.tick_nanos)
    }

    /// The first tick that is not before `at`.
    #[inline]
    pub(crate) fn tick_for(&self, at: Nanos) -> u64 {
        if at == NEVER { NEVER_TICK } else { (at.max(0) as u64).div_ceil(self.tick_nanos) }
    }

    /// The last tick that has started by `now`.
    #[inline]
    pub(crate) fn tick_at(&self, now: Nanos) -> u64 {
        now.max(0) as u64 / self.tick_nanos
    }

    #[inline]
    pub(crate) fn start_of(&self, tick: u64) -> Nanos {
        Nanos::try_from(tick.saturating_mul(self.tick_nanos)).unwrap_or(NEVER)
    }

    #[inline]
    pub(crate) fn nanos_at(&self, instant: Instant) -> Nanos {
        instant.checked_duration_since(self.origin).map_or_else(|| -nanos(self.origin - instant), nanos)
    }

    #[inline]
    pub(crate) fn instant(&self, at: Nanos) -> Instant {
        instant(self.origin, at)
    }
}
