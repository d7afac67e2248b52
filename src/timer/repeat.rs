//! Tasks that run again.
//!
//! A repeat keeps one wheel entry for life, so its `TaskId` stays valid. For each run the body is taken out and the
//! entry waits at "never": runs cannot overlap, and whoever has the body finds out about a cancel by the entry's absence.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::engine::Engine;
use super::lifecycle::Batch;
use super::shard::State;
use super::work::Work;
use super::{TaskId, Timer};
use crate::clock::{self, Deadline, Nanos};
use crate::{Cadence, When};

pub(super) struct Repeat {
    /// Absent during a run.
    pub(super) body: Option<Body>,
    /// Absent during a run, unless `reset` has chosen the next.
    pub(super) next: Option<Deadline>,
    /// The shard's turn when the last run ended. That same turn does not start another.
    pub(super) ended_in_turn: u64,
}

pub(super) struct Body {
    pub(super) rhythm: Rhythm,
    pub(super) task: Box<dyn FnMut(&mut Run) + Send>,
}

pub(crate) enum Rhythm {
    Cadence(Cadence),
    /// The first wall-clock time after the given one, if there is any.
    #[cfg(feature = "cron")]
    Calendar(Box<dyn Fn(SystemTime) -> Option<SystemTime> + Send>),
}

/// One run of a repeat, as its task sees it.
pub struct Run {
    id: TaskId,
    deadline: Deadline,
    again: Option<Deadline>,
    stopped: bool,
    batch: Arc<Batch>,
}

impl Run {
    /// The repeat's id.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// The timer it runs on. Unlike a clone captured by the task, this does not keep the repeat going for ever.
    pub fn timer(&self) -> Timer {
        Timer::of(self.batch.engine())
    }

    /// When this run was due. That is before now, by a long way for a run that makes up a missed one.
    pub fn scheduled_at(&self) -> Instant {
        self.batch.engine().clock.instant(self.deadline.at)
    }

    /// When this run was due, by the wall clock.
    pub fn scheduled_wall(&self) -> SystemTime {
        if let Some(wall) = self.deadline.wall {
            return wall.time;
        }
        let moment = self.batch.engine().clock.moment();
        let ago = Duration::from_nanos(moment.now.saturating_sub(self.deadline.at).max(0) as u64);
        moment.wall.checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Sets the time of the next run, from which the cadence then continues. A [`Timer::reset`] during this run
    /// takes precedence.
    pub fn again(&mut self, when: impl Into<When>) {
        self.again = Some(self.batch.engine().clock.resolve(when.into()));
    }

    /// Makes this run the last.
    pub fn stop(&mut self) {
        self.stopped = true;
    }

    fn next_deadline(&self, rhythm: &Rhythm, started: Nanos) -> Option<Deadline> {
        let clock = &self.batch.engine().clock;
        match rhythm {
            _ if self.stopped => None,
            _ if self.again.is_some() => self.again,
            Rhythm::Cadence(cadence) => {
                let at = cadence.next_run(self.deadline.at.into(), started.into(), || clock.now().into());
                Some(clock.deadline(clock::saturate(at)))
            }
            #[cfg(feature = "cron")]
            Rhythm::Calendar(next_after) => {
                // Never before this run's own time, so that a wall clock set back does not repeat it.
                let moment = clock.moment();
                Some(clock.wall_deadline(next_after(moment.wall.max(self.scheduled_wall()))?, &moment))
            }
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("id", &self.id).field("scheduled_at", &self.scheduled_at()).finish_non_exhaustive()
    }
}

/// A repeat's body, out of its entry for one run.
pub(super) struct DueRun {
    id: TaskId,
    deadline: Deadline,
    body: Body,
}

impl DueRun {
    /// Takes the body out of the due repeat `id`.
    pub(super) fn take(state: &mut State, id: TaskId) -> Option<DueRun> {
        let work = state.wheel.get_mut(id.key())?;
        state.wall.forget(work);
        let Work::Repeat(repeat) = &mut **work else { return None };
        let due = DueRun { id, deadline: repeat.next.take()?, body: repeat.body.take()? };
        state.wheel.reset(id.key(), clock::NEVER_TICK);
        Some(due)
    }

    pub(super) fn run(self, batch: &Arc<Batch>) {
        let engine = batch.engine();
        // It may have been cancelled since it was handed over.
        if !engine.shards[self.id.shard()].lock().wheel.contains(self.id.key()) {
            return engine.shield.drop(self.body);
        }
        let mut due = Some(self);
        while let Some(this) = due {
            due = this.once(batch, true);
        }
    }

    pub(super) fn skip(self, batch: &Arc<Batch>) {
        self.once(batch, false);
    }

    /// Runs or skips, then puts the body back. Returns the next run instead if that is a missed one to make up.
    fn once(self, batch: &Arc<Batch>, call: bool) -> Option<DueRun> {
        let DueRun { id, deadline, mut body } = self;
        let engine = batch.engine();
        let mut run = Run { id, deadline, again: None, stopped: false, batch: Arc::clone(batch) };
        let started = engine.clock.now();
        if call {
            engine.shield.call(|| (body.task)(&mut run));
        }
        let next = run.next_deadline(&body.rhythm, started);
        let makes_up = call && run.again.is_none() && matches!(body.rhythm, Rhythm::Cadence(Cadence::FixedRate(_)));
        engine.rearm(id, body, next, |next| makes_up && next.tick <= batch.tick)
    }
}

impl Engine {
    fn rearm(
        &self,
        id: TaskId,
        body: Body,
        next: Option<Deadline>,
        at_once: impl Fn(&Deadline) -> bool,
    ) -> Option<DueRun> {
        let shard = &self.shards[id.shard()];
        let mut state = shard.lock();
        let turn = state.turn;
        let Some(Work::Repeat(repeat)) = state.wheel.get_mut(id.key()).map(|work| &mut **work) else {
            drop(state);
            self.shield.drop(body);
            return None;
        };
        let Some(next) = next else {
            let entry = state.remove(id.key());
            self.dispose(state, &mut Some((entry, body)));
            return None;
        };
        if repeat.next.is_none() && at_once(&next) {
            state.fired += 1;
            return Some(DueRun { id, deadline: next, body });
        }
        let next = repeat.next.unwrap_or(next);
        repeat.body = Some(body);
        repeat.ended_in_turn = turn;
        let news = shard.retarget(&mut state, id.key(), &next)?;
        drop(state);
        self.tell_driver(news);
        None
    }
}
