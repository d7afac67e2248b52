//! A point in time, read from the current timer's clock.

use std::ops::{Add, AddAssign, Sub, SubAssign};
use std::time::Duration;
use std::{fmt, time};

use super::context;
use crate::clock::When;

/// A point in monotonic time, with the methods of `tokio::time::Instant`.
///
/// It wraps std's, and converts to and from it. The difference is that [`now`](Self::now) and
/// [`elapsed`](Self::elapsed) follow virtual time in tests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(time::Instant);

/// Short for [`Instant::now`].
#[inline]
pub fn now() -> Instant {
    Instant::now()
}

impl Instant {
    /// The time by the [current](crate::Timer::enter) timer's clock.
    #[inline]
    pub fn now() -> Instant {
        Instant(context::now())
    }

    /// The same point in time as std's `instant`.
    #[inline]
    pub fn from_std(instant: time::Instant) -> Instant {
        Instant(instant)
    }

    /// The same point in time, as std's type.
    #[inline]
    pub fn into_std(self) -> time::Instant {
        self.0
    }

    /// The time from this instant until [`now`](Self::now), or zero if it is still to come.
    #[inline]
    pub fn elapsed(&self) -> Duration {
        Instant::now() - *self
    }

    /// The time since `earlier`, or zero if that is in fact later.
    #[inline]
    pub fn duration_since(&self, earlier: Instant) -> Duration {
        self.0.saturating_duration_since(earlier.0)
    }

    /// The same as [`duration_since`](Self::duration_since).
    #[inline]
    pub fn saturating_duration_since(&self, earlier: Instant) -> Duration {
        self.duration_since(earlier)
    }

    /// The time since `earlier`, or `None` if that is in fact later.
    #[inline]
    pub fn checked_duration_since(&self, earlier: Instant) -> Option<Duration> {
        self.0.checked_duration_since(earlier.0)
    }

    /// The instant `duration` later, or `None` if the platform cannot represent it, where `+` would panic.
    #[inline]
    pub fn checked_add(&self, duration: Duration) -> Option<Instant> {
        self.0.checked_add(duration).map(Instant)
    }

    /// The instant `duration` earlier, or `None` if the platform cannot represent it, where `-` would panic.
    #[inline]
    pub fn checked_sub(&self, duration: Duration) -> Option<Instant> {
        self.0.checked_sub(duration).map(Instant)
    }
}

impl Add<Duration> for Instant {
    type Output = Instant;

    #[inline]
    fn add(self, duration: Duration) -> Instant {
        Instant(self.0 + duration)
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, duration: Duration) {
        self.0 += duration;
    }
}

impl Sub<Duration> for Instant {
    type Output = Instant;

    #[inline]
    fn sub(self, duration: Duration) -> Instant {
        Instant(self.0 - duration)
    }
}

impl SubAssign<Duration> for Instant {
    #[inline]
    fn sub_assign(&mut self, duration: Duration) {
        self.0 -= duration;
    }
}

/// As [`Instant::duration_since`].
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Instant) -> Duration {
        self.duration_since(earlier)
    }
}

impl From<time::Instant> for Instant {
    #[inline]
    fn from(instant: time::Instant) -> Instant {
        Instant(instant)
    }
}

impl From<Instant> for time::Instant {
    #[inline]
    fn from(instant: Instant) -> time::Instant {
        instant.0
    }
}

impl From<Instant> for When {
    #[inline]
    fn from(deadline: Instant) -> When {
        deadline.0.into()
    }
}

#[cfg(feature = "tokio")]
impl From<tokio::time::Instant> for Instant {
    #[inline]
    fn from(instant: tokio::time::Instant) -> Instant {
        Instant(instant.into_std())
    }
}

#[cfg(feature = "tokio")]
impl From<Instant> for tokio::time::Instant {
    #[inline]
    fn from(instant: Instant) -> tokio::time::Instant {
        instant.0.into()
    }
}

impl fmt::Debug for Instant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
