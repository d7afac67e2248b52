//! When something that repeats runs next.

use std::time::Duration;

/// How a repeat spaces its runs. They differ only when a run is late or slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cadence {
    /// On a grid from the first time; missed runs are made up. The JDK's `scheduleAtFixedRate`, tokio's `Burst`.
    FixedRate(Duration),
    /// On a grid from the first time; one run stands for all that were missed. tokio's `Skip`.
    SkipMissed(Duration),
    /// A period after the last run started. `java.util.Timer.schedule`, tokio's `Delay`.
    SinceStart(Duration),
    /// A period after the last run ended. The JDK's `scheduleWithFixedDelay`.
    SinceEnd(Duration),
}

impl Cadence {
    /// The period, whichever way it is counted.
    pub fn period(self) -> Duration {
        let (Self::FixedRate(period) | Self::SkipMissed(period) | Self::SinceStart(period) | Self::SinceEnd(period)) =
            self;
        period
    }

    /// The run after one that was `scheduled`, `started` and `ended` at these times, all in nanoseconds from any one
    /// origin. The period must not be zero.
    pub(crate) fn next_run(self, scheduled: i128, started: i128, ended: impl FnOnce() -> i128) -> i128 {
        let period = self.period().as_nanos() as i128;
        match self {
            Cadence::FixedRate(_) => scheduled + period,
            Cadence::SkipMissed(_) => scheduled + ((started - scheduled).max(0) / period + 1) * period,
            Cadence::SinceStart(_) => started + period,
            Cadence::SinceEnd(_) => ended() + period,
        }
    }
}
