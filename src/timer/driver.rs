//! The driver: finds what is due across the shards, delivers it, and says when to look again.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;
use std::time::Instant;

use super::dispatcher::Dispatcher;
use super::engine::Engine;
use super::handover::HandedOver;
use super::shard::{BUDGET, ShardState, Shards};
use super::sleeps::WokenBy;
use super::tasks::{Buffers, Turn, wall};
use super::throttle::Throttle;
use crate::clock::{self, NEVER, NEVER_TICK};
use crate::runner::Runner;

/// Fires the tasks of a timer built with [`Builder::manual`](crate::Builder::manual), from your own loop, task or test.
///
/// Dropping it shuts the timer down without waiting, and wakes its sleeps, which then panic unless they are due.
pub struct Driver {
    engine: Arc<Engine>,
    dispatcher: Dispatcher,
    throttle: Option<Throttle>,
    /// Whether, when busy, it leaves most sleeps to be woken from their executors' threads. Only a driver with a thread
    /// of its own does: one that a user turns wakes everything within the call.
    delegates: bool,
    /// Whether the last turn put off this one.
    was_put_off: bool,
    turns: u64,
    /// The timers fired so far.
    fired: usize,
    /// These two are empty between turns, and kept for their capacity.
    due_shards: Vec<(u64, usize)>,
    taken: Buffers,
}

impl Driver {
    pub(super) fn new(engine: Arc<Engine>, runner: Box<dyn Runner>) -> Driver {
        Driver {
            throttle: engine.common.throttles.then(Throttle::default),
            engine,
            dispatcher: Dispatcher::new(runner),
            delegates: false,
            was_put_off: false,
            turns: 0,
            fired: 0,
            due_shards: Vec::new(),
            taken: Buffers::default(),
        }
    }

    /// Hands every due task to the runner and wakes every due sleep. Returns when to call again, or `None` if only a
    /// new task can make that necessary.
    ///
    /// What is due is settled by one reading of the clock, and a task scheduled during the turn cannot keep it going.
    /// The time returned may be earlier than any deadline: after a cancel, or when timers have to move within the
    /// wheel. On the default [tick](crate::Builder::tick) it may be up to 1 ms after one, while the timer is busy.
    pub fn turn(&mut self) -> Option<Instant> {
        self.turns += 1;
        let Engine { common, tasks, sleeps, turns, .. } = &*self.engine;
        turns.store(self.turns, Relaxed);
        self.engine.discard_orphans();
        if self.engine.is_closed() {
            self.dispatcher.close(common);
        }
        tasks.wall_watch.follow(&common.clock, &tasks.shards);
        sleeps.wake_returned(common);
        let turn = Turn { number: self.turns, moment: common.clock.moment() };
        let now = turn.moment.tick;
        tasks.shards.flush_for_turn(common, now);
        sleeps.shards.flush_for_turn(common, now);

        let mut put_off_to = None;
        // A turn that was put off counts against the limit, even if the sleeps have seen to its work.
        if self.was_put_off || tasks.shards.next_work().min(sleeps.shards.next_work()) <= now {
            put_off_to = self.throttle.as_mut().and_then(|throttle| throttle.spend(now));
            let fired_before = self.fired;
            let next_work = self.wake_sleeps(now, put_off_to.is_some() && self.delegates).min(self.fire_tasks(&turn));
            // Waiting is worth it only to take in timers that were set already. So one loop of short sleeps, which sets
            // each after the last has fired, stays punctual.
            put_off_to = put_off_to.filter(|&tick| next_work < tick);
            if self.fired == fired_before && put_off_to.is_none() {
                self.engine.tasks.shards.forget_emptied();
                self.engine.sleeps.shards.forget_emptied();
            }
        }
        self.was_put_off = put_off_to.is_some();
        self.set_alarm(&turn, put_off_to.unwrap_or(0))
    }

    /// Sets the waker that is woken when the time that [`turn`](Self::turn) returned moves earlier, or a
    /// [`ManualClock`](crate::ManualClock) moves. Call `turn` after setting it.
    pub fn set_waker(&mut self, waker: Waker) {
        let common = &self.engine.common;
        common.catcher.drop(None, common.alarm.replace_waker(Some(waker)));
    }

    pub(super) fn engine(&self) -> &Engine {
        &self.engine
    }

    pub(super) fn delegate_when_busy(&mut self) {
        self.delegates = true;
    }

    /// Returns the tick of the next work, as it was before the woken tasks could set more.
    fn wake_sleeps(&mut self, now: u64, delegate: bool) -> u64 {
        let Engine { common, sleeps, .. } = &*self.engine;
        if delegate {
            return sleeps.delegate(common, now);
        }
        merge(&sleeps.shards, &mut self.due_shards, now, |shard, limit| {
            let (woken, next_work) = sleeps.wake(common, shard, limit, WokenBy::Driver(BUDGET));
            self.fired += woken;
            Some(next_work)
        })
    }

    /// Returns the tick of the next work, as it was before the last tasks could set more.
    fn fire_tasks(&mut self, turn: &Turn) -> u64 {
        let Driver { engine, dispatcher, due_shards, taken, fired, .. } = self;
        let now = turn.moment.tick;
        let next_work = merge(&engine.tasks.shards, due_shards, now, |shard, limit| {
            let (batch, next_work) = engine.tasks.take_due(&engine.common.clock, (shard, limit), turn, taken);
            if let Some(batch) = batch {
                *fired += batch.tasks.len();
                dispatcher.push(&engine.common, HandedOver::batch(engine, batch, now));
            }
            next_work
        });
        dispatcher.flush(&engine.common);
        next_work
    }

    fn set_alarm(&self, turn: &Turn, put_off_to: u64) -> Option<Instant> {
        let Engine { common, tasks, sleeps, .. } = &*self.engine;
        let tick = common.alarm.set(put_off_to, || tasks.shards.next_turn().min(sleeps.next_turn()));
        let mut at = common.clock.start_of(tick);
        // A manual clock says when it steps. The system's has to be watched.
        if common.clock.manual().is_none() && tasks.wall_watch.is_needed() {
            at = at.min(turn.moment.now + clock::nanos(wall::POLL));
        }
        (at != NEVER).then(|| common.clock.instant(at))
    }
}

/// Fires the shards up to tick `now`, in order of tick. Returns the tick of the next work in any.
///
/// `fire` is given a shard and the tick to go up to, which is where the next shard has work. It does a bounded share,
/// and returns the tick of that shard's next work, unless the rest must wait for another turn.
fn merge<S: ShardState>(
    shards: &Shards<S>,
    due: &mut Vec<(u64, usize)>,
    now: u64,
    mut fire: impl FnMut(usize, u64) -> Option<u64>,
) -> u64 {
    let mut later = NEVER_TICK;
    for (number, shard) in shards.iter().enumerate() {
        match shard.next_work() {
            tick if tick <= now => due.push((tick, number)),
            tick => later = later.min(tick),
        }
    }
    due.sort_unstable();
    while !due.is_empty() {
        let (_, shard) = due.remove(0);
        match fire(shard, due.first().map_or(now, |&(tick, _)| tick)) {
            // Behind its equals, so that a crowded shard lets the others have their turn.
            Some(tick) if tick <= now => due.insert(due.partition_point(|&(other, _)| other <= tick), (tick, shard)),
            next_work => later = later.min(next_work.unwrap_or(NEVER_TICK)),
        }
    }
    later
}

impl Drop for Driver {
    fn drop(&mut self) {
        let common = &self.engine.common;
        common.catcher.drop(None, common.alarm.replace_waker(None));
        self.engine.close();
        self.dispatcher.close(common);
        self.engine.sleeps.close(common);
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("turns", &self.turns).finish_non_exhaustive()
    }
}
