//! Tasks that run again.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::engine::Engine;
use super::handle::Timer;
use super::tasks::{Calendar, NextRun, Timing, Work, wall};
use crate::cadence::Cadence;
use crate::clock::{self, Clock, Deadline, Nanos, When};
use crate::error::Rejected;
use crate::task::TaskId;

impl Timer {
    /// Runs `task` at `first`, and then on a [`Cadence`] until it is cancelled or [stops](Run::stop).
    ///
    /// Runs never overlap, and one that panics does not end the repeat. If `first` is a `SystemTime`, only the first
    /// run follows the wall clock.
    ///
    /// ```
    /// # use {std::time::Duration, tickwheel::{Cadence, Timer}};
    /// let timer = Timer::new();
    /// let mut attempts = 0;
    /// timer.repeat(Duration::ZERO, Cadence::SinceEnd(Duration::from_millis(1)), move |run| {
    ///     attempts += 1;
    ///     if attempts == 3 { run.stop() } else { run.again(Duration::from_millis(1 << attempts)) }
    /// })?;
    /// timer.join();
    /// # assert_eq!(timer.stats().fired, 3);
    /// # Ok::<(), tickwheel::Rejected>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the period is zero, or the timer is shut down or full.
    pub fn repeat(
        &self,
        first: impl Into<When>,
        cadence: Cadence,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        let (deadline, timing) = Timing::resolve(self.clock(), first.into());
        let first = if cadence.period().is_zero() { Err(Rejected::ZeroPeriod) } else { Ok((deadline.into(), timing)) };
        self.add_repeat(first, task, move |clock, run, started| {
            let at = cadence.next_run(run.deadline.at.into(), started.into(), || clock.now().into());
            let catches_up = matches!(cadence, Cadence::FixedRate(_));
            Some(NextRun { catches_up, ..clock.deadline(clock::saturate(at)).into() })
        })
    }

    /// Runs `task` at each wall-clock time that `next_after` gives, which is the first after the one it is given.
    ///
    /// A step back of up to 3 hours repeats no run. After a longer one, runs go on from the corrected time.
    /// `next_after` may be called under a lock, so it must be quick and not panic.
    #[cfg_attr(not(feature = "cron"), expect(dead_code, reason = "calendars come from the layer above"))]
    pub(crate) fn repeat_on_calendar(
        &self,
        next_after: impl Fn(SystemTime) -> Option<SystemTime> + Send + Sync + 'static,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        let calendar: Calendar = Arc::new(next_after);
        let next = move |clock: &Clock, last: Option<&Run>| {
            let moment = clock.moment();
            let last = last.and_then(|run| run.deadline.wall);
            let time = calendar(last.map_or(moment.wall, |last| wall::resume_after(last, &moment)))?;
            Some(NextRun { calendar: Some(Arc::clone(&calendar)), ..clock.wall_deadline(time, &moment).into() })
        };
        let first = next(self.clock(), None).map(|first| (first, Timing::Ahead)).ok_or(Rejected::NoFutureTime);
        self.add_repeat(first, task, move |clock, run, _| next(clock, Some(run)))
    }

    /// Adds a repeat, or refuses it for the reason that it has no `first` run. `next` is given each run, and its start.
    fn add_repeat(
        &self,
        first: Result<(NextRun, Timing), Rejected>,
        mut task: impl FnMut(&mut Run) + Send + 'static,
        next: impl Fn(&Clock, &Run, Nanos) -> Option<NextRun> + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        let Engine { common, tasks, .. } = &**self.engine();
        let (first, timing) = match first {
            Ok(first) => first,
            Err(reason) => return Err(tasks.refuse(common, task, reason)),
        };
        let engine = Arc::downgrade(self.engine());
        let body = move |id: TaskId, &deadline: &Deadline, runs: bool| {
            let engine = engine.upgrade()?;
            let mut run = Run { id, deadline, again: None, stopped: false, engine: Arc::clone(&engine) };
            let started = engine.common.clock.now();
            if runs {
                engine.common.catcher.run(id, || task(&mut run));
            }
            let planned = || next(&engine.common.clock, &run, started);
            let next = if run.stopped { None } else { run.again.map(NextRun::from).or_else(planned) };
            next.map(|next| NextRun { catches_up: next.catches_up && runs, ..next })
        };
        let deadline = first.deadline;
        let work = Work::repeat(first, Box::new(body));
        tasks.add(common, (&deadline, timing), true, || work)
    }
}

/// One run of a repeat, as its task sees it.
pub struct Run {
    id: TaskId,
    deadline: Deadline,
    again: Option<Deadline>,
    stopped: bool,
    engine: Arc<Engine>,
}

impl Run {
    /// The repeat's id.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The timer it runs on. Unlike a clone captured by the task, this does not keep the repeat going for ever.
    pub fn timer(&self) -> Timer {
        Timer::of(&self.engine)
    }

    /// When this run was due. That is before now, by a long way for a run that makes up a missed one.
    pub fn scheduled_at(&self) -> Instant {
        self.engine.common.clock.instant(self.deadline.at)
    }

    /// When this run was due, by the wall clock.
    pub fn scheduled_wall(&self) -> SystemTime {
        if let Some(wall) = self.deadline.wall {
            return wall.time;
        }
        let moment = self.engine.common.clock.moment();
        let ago = Duration::from_nanos(moment.now.saturating_sub(self.deadline.at).max(0) as u64);
        moment.wall.checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Sets the time of the next run, from which the cadence then continues. A [`Timer::reset`] during this run
    /// takes precedence.
    pub fn again(&mut self, when: impl Into<When>) {
        self.again = Some(self.engine.common.clock.resolve(when.into()));
    }

    /// Makes this run the last.
    pub fn stop(&mut self) {
        self.stopped = true;
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("id", &self.id).field("scheduled_at", &self.scheduled_at()).finish_non_exhaustive()
    }
}
