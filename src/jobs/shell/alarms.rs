//! Setting the node's alarms on a timer.

use std::time::{Duration, Instant, SystemTime};

use jiff::Timestamp;

use crate::jobs::node::Now;
use crate::jobs::schedule::later;
use crate::{Rejected, TaskId, Timer, When};

/// Two readings of the clocks never turn one wall time into quite the same instant.
const NOISE: Duration = Duration::from_micros(20);

/// An alarm that is no longer needed is left to ring, which is cheaper than moving it at every event.
pub(super) struct Alarms {
    timer: Timer,
    /// A manual clock's wall time can step while its steady time stands still, so no poll would notice. For one, this
    /// is how far a step may go unnoticed.
    watches_wall: Option<Duration>,
    steady: Option<(Instant, TaskId)>,
    wall: Option<(Timestamp, TaskId)>,
}

impl Alarms {
    pub(super) fn new(timer: Timer, watches_wall: Option<Duration>) -> Alarms {
        Alarms { timer, watches_wall, steady: None, wall: None }
    }

    /// Has `ring` called no later than either time.
    pub(super) fn set<F: FnOnce() + Send + 'static>(
        &mut self,
        (steady, wall): (Option<Instant>, Option<Timestamp>),
        now: Now,
        ring: impl Fn() -> F,
    ) -> Result<(), Rejected> {
        let in_steady_time =
            wall.and_then(|at| now.steady.checked_add(at.duration_since(now.wall).try_into().unwrap_or_default()));
        let noise = if self.watches_wall.is_some() { Duration::ZERO } else { NOISE };
        if let Some(at) = steady.into_iter().chain(in_steady_time).min()
            && self.steady.is_none_or(|(set, _)| at + noise < set)
        {
            self.steady = Some((at, self.replace(self.steady.map(|(_, task)| task), at.into(), ring())?));
        }
        if let Some(at) = self.watches_wall.map(|step| later(now.wall, step).min(wall.unwrap_or(Timestamp::MAX)))
            && self.wall.is_none_or(|(set, _)| at < set)
            && let Ok(time) = SystemTime::try_from(at)
        {
            self.wall = Some((at, self.replace(self.wall.map(|(_, task)| task), time.into(), ring())?));
        }
        Ok(())
    }

    fn replace(
        &self,
        old: Option<TaskId>,
        when: When,
        ring: impl FnOnce() + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        old.inspect(|&task| _ = self.timer.cancel(task));
        self.timer.schedule(when, ring)
    }

    pub(super) fn clear(&mut self) {
        let tasks = [self.steady.take().map(|(_, task)| task), self.wall.take().map(|(_, task)| task)];
        tasks.into_iter().flatten().for_each(|task| _ = self.timer.cancel(task));
    }
}
