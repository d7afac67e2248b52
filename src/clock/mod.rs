//! Reading the time, and every conversion between std's times, nanoseconds and ticks.

mod fast;
mod manual;
mod scale;
#[cfg(feature = "test-util")]
mod tokio;

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub(crate) use manual::Listener;
pub use manual::ManualClock;
pub(crate) use scale::Scale;
#[cfg(feature = "test-util")]
pub(crate) use tokio::{TokioClock, catch_quietly};

/// Monotonic time, in nanoseconds from the clock's origin. Arithmetic saturates, at 292 years, into [`NEVER`].
pub(crate) type Nanos = i64;

pub(crate) const NEVER: Nanos = Nanos::MAX;
pub(crate) const NEVER_TICK: u64 = u64::MAX;

/// A calendar waits out a step back of the wall clock of up to this long, so as to repeat no run. A longer one is a
/// correction: the times that it brings round again have not really been.
pub(crate) const LONGEST_STEP_BACK: Duration = Duration::from_secs(3 * 3600);

/// All system clocks share an origin, so that they can share a thread's last reading.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// When a task is due. Make one with `into()` from a [`Duration`] (from now), an [`Instant`] (std's or
/// [ours](crate::time::Instant)) or a [`SystemTime`].
///
/// Only a `SystemTime` follows steps of the wall clock. A time more than 292 years away means never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct When(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    After(Duration),
    At(Instant),
    Wall(SystemTime),
}

impl When {
    /// The delay, if it is given as one.
    #[inline]
    pub(crate) fn delay(self) -> Option<Duration> {
        if let Kind::After(delay) = self.0 { Some(delay) } else { None }
    }
}

impl From<Duration> for When {
    #[inline]
    fn from(delay: Duration) -> When {
        When(Kind::After(delay))
    }
}

impl From<Instant> for When {
    #[inline]
    fn from(deadline: Instant) -> When {
        When(Kind::At(deadline))
    }
}

impl From<SystemTime> for When {
    #[inline]
    fn from(deadline: SystemTime) -> When {
        When(Kind::Wall(deadline))
    }
}

/// A [`When`], resolved against a clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    pub(crate) at: Nanos,
    pub(crate) tick: u64,
    pub(crate) wall: Option<WallDeadline>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct WallDeadline {
    pub(crate) time: SystemTime,
    /// The [`Moment::skew`] that placed it on the monotonic clock.
    pub(crate) skew: i128,
}

/// One reading of both clocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    pub(crate) now: Nanos,
    pub(crate) tick: u64,
    pub(crate) wall: SystemTime,
}

impl Moment {
    /// Wall time less monotonic time, in nanoseconds. It changes when the wall clock steps or the machine suspends.
    pub(crate) fn skew(&self) -> i128 {
        unix_nanos(self.wall) - i128::from(self.now)
    }
}

#[derive(Debug)]
pub(crate) struct Clock {
    source: Source,
    scale: Scale,
    /// Whether the tick is long enough to hide the fast counter's margin.
    fast: bool,
}

#[derive(Debug)]
enum Source {
    System,
    Manual(ManualClock),
    #[cfg(feature = "test-util")]
    Tokio(TokioClock),
}

impl Clock {
    pub(crate) fn new(manual: Option<ManualClock>, tick: Duration) -> Clock {
        let fast = manual.is_none() && nanos(tick) >= 8 * fast::MARGIN;
        if fast {
            fast::calibrate();
        }
        let origin = manual.as_ref().map_or(*ORIGIN, ManualClock::origin);
        Clock { source: manual.map_or(Source::System, Source::Manual), scale: Scale::new(origin, tick), fast }
    }

    /// A clock whose first tick starts now, so that in paused time a whole number of ticks from now needs no rounding.
    #[cfg(feature = "test-util")]
    pub(crate) fn of_runtime(runtime: TokioClock, tick: Duration) -> Clock {
        Clock { scale: Scale::new(runtime.now(), tick), source: Source::Tokio(runtime), fast: false }
    }

    pub(crate) fn tick(&self) -> Duration {
        self.scale.tick()
    }

    pub(crate) fn manual(&self) -> Option<&ManualClock> {
        if let Source::Manual(manual) = &self.source { Some(manual) } else { None }
    }

    pub(crate) fn now(&self) -> Nanos {
        self.manual().map_or_else(|| nanos(self.now_instant() - self.origin()), ManualClock::elapsed)
    }

    #[inline]
    pub(crate) fn now_instant(&self) -> Instant {
        match &self.source {
            Source::System => Instant::now(),
            Source::Manual(manual) => manual.now(),
            #[cfg(feature = "test-util")]
            Source::Tokio(runtime) => runtime.now(),
        }
    }

    /// A time that is not before now, and at most a small part of a tick after. It never goes back on one thread.
    #[inline]
    pub(crate) fn now_or_later(&self) -> Nanos {
        if self.fast { fast::now_or_later(|| self.now()) } else { self.now() }
    }

    /// A time that is not after now, and at most a small part of a tick before.
    #[inline]
    pub(crate) fn now_or_earlier(&self) -> Nanos {
        if self.fast { self.now_or_later() - fast::MARGIN } else { self.now() }
    }

    /// Needs a true reading only when `at` is very near.
    #[inline]
    pub(crate) fn has_passed(&self, at: Nanos) -> bool {
        if !self.fast {
            return at <= self.now();
        }
        // The bound is a true reading plus the margin.
        let bound = fast::now_or_later(|| self.now());
        at <= bound && (at <= bound - fast::MARGIN || at <= self.now())
    }

    /// The last tick that has started.
    pub(crate) fn tick_now(&self) -> u64 {
        self.scale.tick_at(self.now())
    }

    pub(crate) fn moment(&self) -> Moment {
        let (wall, now) = match self.manual() {
            Some(manual) => manual.wall_and_elapsed(),
            // In this order, a pause between the readings makes wall deadlines late rather than early.
            None => (SystemTime::now(), self.now()),
        };
        Moment { now, tick: self.scale.tick_at(now), wall }
    }

    #[inline(always)]
    pub(crate) fn resolve(&self, when: When) -> Deadline {
        match when.0 {
            Kind::After(Duration::ZERO) => {
                // Already due, so there is no need to wait for the next tick.
                let at = self.now();
                Deadline { at, tick: self.scale.tick_at(at), wall: None }
            }
            Kind::After(delay) => self.deadline(self.after(delay)),
            Kind::At(instant) => self.deadline(self.nanos_at(instant)),
            Kind::Wall(time) => self.wall_deadline(time, &self.moment()),
        }
    }

    #[inline]
    pub(crate) fn after(&self, delay: Duration) -> Nanos {
        if delay.is_zero() {
            self.now()
        } else {
            (self.now_or_later() as u64 + nanos(delay) as u64).min(NEVER as u64) as Nanos
        }
    }

    #[inline]
    pub(crate) fn deadline(&self, at: Nanos) -> Deadline {
        Deadline { at, tick: self.tick_for(at), wall: None }
    }

    pub(crate) fn wall_deadline(&self, time: SystemTime, moment: &Moment) -> Deadline {
        let skew = moment.skew();
        let at = saturate(unix_nanos(time) - skew);
        let tick = if at <= moment.now { self.tick_for(at).min(moment.tick) } else { self.tick_for(at) };
        Deadline { at, tick, wall: Some(WallDeadline { time, skew }) }
    }

    /// The first tick that is not before `at`.
    #[inline]
    pub(crate) fn tick_for(&self, at: Nanos) -> u64 {
        self.scale.tick_for(at)
    }

    #[inline]
    pub(crate) fn start_of(&self, tick: u64) -> Nanos {
        self.scale.start_of(tick)
    }

    #[inline]
    pub(crate) fn nanos_at(&self, instant: Instant) -> Nanos {
        self.scale.nanos_at(instant)
    }

    pub(crate) fn instant(&self, at: Nanos) -> Instant {
        self.scale.instant(at)
    }

    pub(crate) fn origin(&self) -> Instant {
        self.scale.origin()
    }

    pub(crate) fn scale(&self) -> Scale {
        self.scale
    }
}

pub(crate) fn instant(origin: Instant, at: Nanos) -> Instant {
    let distance = Duration::from_nanos(at.unsigned_abs());
    // Not every platform can name an instant long before it started.
    if at < 0 { origin.checked_sub(distance).unwrap_or(origin) } else { origin + distance }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> Nanos {
    const LAST_WHOLE_SECOND: u64 = NEVER as u64 / 1_000_000_000;
    if duration.as_secs() < LAST_WHOLE_SECOND { duration.as_nanos() as Nanos } else { NEVER }
}

pub(crate) fn saturate(nanos: i128) -> Nanos {
    nanos.clamp((-NEVER).into(), NEVER.into()) as Nanos
}

fn unix_nanos(time: SystemTime) -> i128 {
    match time.duration_since(UNIX_EPOCH) {
        Ok(since) => since.as_nanos() as i128,
        Err(before) => -(before.duration().as_nanos() as i128),
    }
}
