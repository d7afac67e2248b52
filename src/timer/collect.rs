//! Taking what is due out of one shard, for a bounded time under its lock.

use std::sync::Arc;
use std::task::Waker;

use super::TaskId;
use super::engine::Engine;
use super::lifecycle::Batch;
use super::repeat::DueRun;
use super::shard::{Shard, State};
use super::task::{Job, Task};
use super::work::Work;
use crate::clock::{Moment, NEVER_TICK, Nanos};
use crate::sync::MutexGuard;
use crate::sync::atomic::Ordering::Relaxed;
use crate::wheel::Due;

/// The timers' worth of work that one hold of a shard's lock may do.
const BUDGET: usize = 256;

pub(super) struct Turn {
    pub(super) number: u64,
    pub(super) moment: Moment,
}

/// What has been taken and not yet delivered. The driver keeps one, for its capacity.
#[derive(Default)]
pub(super) struct Harvest {
    pub(super) tasks: Vec<Task>,
    pub(super) wakers: Vec<Waker>,
    /// Runs of equal lateness, each with its length.
    pub(super) lateness: Vec<(Nanos, u64)>,
    batch: Option<Arc<Batch>>,
}

impl Harvest {
    /// Takes timers due by `limit` from a shard. Returns the tick of its next work in this turn.
    pub(super) fn collect(&mut self, engine: &Arc<Engine>, number: usize, turn: &Turn, limit: u64) -> u64 {
        let shard = &engine.shards[number];
        let mut state = shard.lock();
        if state.turn != turn.number {
            // Whatever is set from here on, and is already due, queues behind all that was pending.
            state.wheel.set_now(turn.moment.tick);
            (state.turn, state.watermark) = (turn.number, state.wheel.watermark());
        }
        let (mut spent, mut only_newcomers_left) = (0, false);
        while spent < BUDGET && !only_newcomers_left {
            match state.wheel.next_due(limit) {
                Due::Timer(key) => {
                    only_newcomers_left = !self.take(engine, shard, &mut state, TaskId::new(key, number), turn);
                    spent += 1;
                }
                Due::Busy(work) => spent += work,
                Due::Nothing => break,
            }
        }
        self.batch = None;
        let wake = state.wheel.next_work();
        shard.wake.store(wake, Relaxed);
        // The driver is about to take the lock again, and would win it from a caller that has had to sleep.
        MutexGuard::unlock_fair(state);
        if only_newcomers_left { NEVER_TICK } else { wake }
    }

    /// Takes a due timer, unless it was set during this turn: a task must not be able to keep a turn going.
    #[inline]
    fn take(&mut self, engine: &Arc<Engine>, shard: &Shard, state: &mut State, id: TaskId, turn: &Turn) -> bool {
        let key = id.key();
        let (tick, work) = state.wheel.due_entry(key);
        let work: &Work = work;
        if key.sequence.get() >= state.watermark
            || matches!(work, Work::Repeat(repeat) if repeat.ended_in_turn == turn.number)
        {
            return false;
        }
        if let Some(time) = work.wall_time().filter(|&time| time > turn.moment.wall) {
            // The wall clock has stepped back. This is the driver, so it needs no news.
            _ = shard.retarget(state, key, &engine.clock.wall_deadline(time, &turn.moment));
            return true;
        }
        let late = turn.moment.now - engine.clock.start_of(tick);
        match self.lateness.last_mut() {
            Some((last, count)) if *last == late => *count += 1,
            _ => self.lateness.push((late, 1)),
        }
        let job = match work {
            Work::Repeat(_) => DueRun::take(state, id).map(|due| Job::Repeat(Box::new(due))),
            _ => match state.remove(key) {
                Some(Work::Once(task)) => Some(Job::Once(task)),
                Some(Work::OnceAtWallTime(task)) => Some(Job::Once(task.1)),
                Some(Work::Sleep(waker)) => {
                    self.wakers.push(waker);
                    None
                }
                _ => None,
            },
        };
        if let Some(job) = job {
            state.fired += 1;
            let batch = self.batch.get_or_insert_with(|| Arc::new(Batch::new(engine, turn.moment.tick)));
            self.tasks.push(Task::new(job, Arc::clone(batch)));
        }
        true
    }
}
