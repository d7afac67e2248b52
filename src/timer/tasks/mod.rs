//! A timer's tasks, from `schedule` until they have run or been dropped.

mod limit;
mod pages;
mod queued;
mod state;
mod timing;
pub(super) mod wall;
mod wall_watch;
mod work;

use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicU64;

use crossbeam_utils::CachePadded;
use limit::Limit;
use pages::{EntryGuard, Pending};
use queued::Batches;
pub(super) use queued::{DueWork, QueuedBatch, QueuedTask};
pub(super) use state::{Buffers, Turn};
use state::{Change, Collector, State};
pub(super) use timing::Timing;
use wall_watch::WallWatch;
pub(super) use work::{Body, Calendar, Closure, NextRun, Work};

use super::common::Common;
use super::shard::{Shard, ShardState, Shards};
use super::waiters::Waiters;
use crate::clock::{Clock, Deadline, NEVER_TICK, Nanos};
use crate::error::Rejected;
use crate::sync::SpinGuard;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::task::TaskId;
use crate::wheel::Key;

/// What has become of the tasks so far. The fields are those of [`Stats`](crate::Stats).
#[derive(Default)]
pub(super) struct Counts {
    pub(super) pending: usize,
    pub(super) queued: usize,
    pub(super) running: usize,
    /// When the task that has been queued for longest was due.
    pub(super) oldest_due: Option<Nanos>,
    pub(super) scheduled: u64,
    pub(super) fired: u64,
    pub(super) cancelled: u64,
    pub(super) discarded: u64,
    pub(super) refused: u64,
}

pub(super) struct Tasks {
    pub(super) shards: Shards<State>,
    limit: Limit,
    pub(super) wall_watch: WallWatch,
    /// The threads in `join`. While there are any, every cancel goes straight to its shard, so that it can tell them.
    joining: AtomicUsize,
    batches: CachePadded<Batches>,
    waiters: CachePadded<Waiters>,
    discarded: CachePadded<AtomicU64>,
    refused: CachePadded<AtomicU64>,
}

/// Scheduling, cancelling and resetting.
impl Tasks {
    pub(super) fn new(max_pending: Option<usize>, capacity: usize) -> Tasks {
        let shards = Shards::new(|| State::new(capacity));
        if capacity > 0 {
            let mut state = shards[shards.home()].lock();
            state.deadlines.wheel.reserve(capacity);
            state.pages.reserve();
        }
        Tasks {
            wall_watch: WallWatch::new(shards.len()),
            shards,
            limit: Limit::new(max_pending),
            joining: AtomicUsize::new(0),
            batches: CachePadded::default(),
            waiters: CachePadded::default(),
            discarded: CachePadded::default(),
            refused: CachePadded::default(),
        }
    }

    /// Adds the task that `work` makes. Made only then, it can be written straight into its entry.
    #[inline(always)]
    pub(super) fn add(
        &self,
        common: &Common,
        (deadline, timing): (&Deadline, Timing),
        repeats: bool,
        work: impl FnOnce() -> Work,
    ) -> Result<TaskId, Rejected> {
        if let Err(full) = self.limit.acquire() {
            return Err(self.refuse(common, work, full));
        }
        let home = self.shards.home();
        let shard = &self.shards[home];
        shard.read_inbox(common);
        let mut state = shard.lock();
        if state.is_closed {
            drop(state);
            self.limit.release();
            return Err(self.refuse(common, work, Rejected::ShutDown));
        }
        let (key, change) = state.insert(deadline, (repeats, timing == Timing::Overdue), work);
        self.unlock_and_tell_driver(common, (home, shard), state, change, timing);
        Ok(TaskId::new(key, home))
    }

    #[inline(always)]
    fn unlock_and_tell_driver(
        &self,
        common: &Common,
        (number, shard): (usize, &Shard<State>),
        state: SpinGuard<'_, State>,
        change: Change,
        timing: Timing,
    ) {
        let published = shard.publish(&state, change.tick);
        if change.wall_is_new {
            self.wall_watch.begin(number);
        }
        drop(state);
        common.wake_driver_by(published);
        if change.wall_is_new || (timing != Timing::Ahead && common.throttles && common.alarm.make_urgent()) {
            common.wake_driver();
        }
    }

    #[cold]
    pub(super) fn refuse<T>(&self, common: &Common, task: T, reason: Rejected) -> Rejected {
        self.refused.fetch_add(1, Relaxed);
        common.catcher.drop(None, task);
        reason
    }

    #[inline]
    pub(super) fn cancel(&self, common: &Common, id: TaskId) -> bool {
        let home = self.shards.home();
        if id.shard() == home { self.cancel_in_shard(common, id) } else { self.cancel_from(common, home, id) }
    }

    #[inline(always)]
    fn cancel_in_shard(&self, common: &Common, id: TaskId) -> bool {
        let mut state = self.shards[id.shard()].lock();
        // So that the entry's cache miss and the wheel's overlap.
        state.pages.prefetch(id.key());
        if state.deadlines.remove(id.key()).is_none() {
            return false;
        }
        let mut task = ManuallyDrop::new(None);
        let in_time = self.take(state.pages.lock(id.key()), &mut task);
        state.pages.release(id.key());
        state.cancelled += u64::from(in_time);
        self.unlock_and_drop(common, state, id, &mut task);
        in_time
    }

    /// Cancels a task on another shard than `home`, and leaves that shard's lock alone.
    #[inline(never)]
    fn cancel_from(&self, common: &Common, home: usize, id: TaskId) -> bool {
        let Some(owner) = self.shards.get(id.shard()) else { return false };
        let mut outbox = self.shards[home].lock_outbox();
        // Under the outbox's lock, so that `join` either flushes this cancel or is seen here.
        if self.joining.load(Relaxed) > 0 {
            drop(outbox);
            return self.cancel_in_shard(common, id);
        }
        let Some(page) = outbox.cache.get(id.shard(), id.key(), || owner.lock().pages.share(id.key())) else {
            return false;
        };
        let mut task = ManuallyDrop::new(None);
        if !self.take(page.lock(id.key()), &mut task) {
            return false;
        }
        self.shards.remove_later(common, (home, outbox), id.shard(), id.key());
        common.catcher.call(Some(id), || *task = None);
        true
    }

    /// Moves the task in `entry`, if any, into `task`, where the caller drops it. A return value would be
    /// copied again by each function on the way.
    #[inline(always)]
    fn take(&self, entry: Option<EntryGuard<'_>>, task: &mut ManuallyDrop<Option<Pending>>) -> bool {
        let Some(mut entry) = entry else { return false };
        *task = ManuallyDrop::new(entry.take());
        // With the entry still locked, so that whoever finds the task gone also finds its room free.
        self.limit.release();
        true
    }

    /// Removes a task and its timer from a shard, if it is `wanted`.
    fn remove_if(&self, state: &mut State, key: Key, wanted: impl FnOnce(&mut Pending) -> bool) -> Option<Pending> {
        let task = state.pages.lock(key)?.take_if(wanted).inspect(|_| self.limit.release())?;
        state.remove(key);
        Some(task)
    }

    /// Unlocks a shard that task `id` was just removed from, and drops what is left of it.
    #[inline(always)]
    fn unlock_and_drop<T>(&self, common: &Common, state: SpinGuard<'_, State>, id: TaskId, task: &mut Option<T>) {
        let emptied = state.is_awaited && state.wheel().len() == 0;
        drop(state);
        common.catcher.call(Some(id), || *task = None);
        if emptied {
            self.waiters.wake();
        }
    }

    #[inline]
    pub(super) fn reset(&self, common: &Common, id: TaskId, deadline: Deadline, timing: Timing) -> bool {
        let Some(shard) = self.shards.get(id.shard()) else { return false };
        let mut state = shard.lock();
        let State { deadlines, pages, .. } = &mut *state;
        let Some(mut entry) = pages.lock(id.key()) else { return false };
        let change = deadlines.reset(id.key(), &mut entry, deadline.into(), timing == Timing::Overdue);
        drop(entry);
        self.unlock_and_tell_driver(common, (id.shard(), shard), state, change, timing);
        true
    }
}

/// Firing.
impl Tasks {
    /// Takes a batch of the tasks due by `limit` from shard `number`, with one bounded hold of its lock.
    /// Also returns the tick of the shard's next work, unless that is for a later turn.
    pub(super) fn take_due(
        &self,
        clock: &Clock,
        (number, limit): (usize, u64),
        turn: &Turn,
        buffers: &mut Buffers,
    ) -> (Option<QueuedBatch>, Option<u64>) {
        let shard = &self.shards[number];
        let mut state = shard.lock();
        let goes_on = state.take_due(limit, &mut Collector { clock, turn, shard: number, buffers });
        let batch = (!buffers.tasks.is_empty()).then(|| self.batches.insert(buffers.tasks.drain(..).collect()));
        let next_work = shard.unlock_after_firing(state, true);
        (batch, goes_on.then_some(next_work))
    }

    /// Call when the runner has finished with every task of `batch`.
    pub(super) fn finish(&self, batch: &QueuedBatch) {
        if self.batches.remove(batch) {
            self.waiters.wake();
        }
    }

    /// Call when a one-shot leaves the runner's queue, to start or to be dropped.
    pub(super) fn dequeue(&self) {
        self.limit.release();
    }

    pub(super) fn count_discarded(&self) {
        self.discarded.fetch_add(1, Relaxed);
    }

    /// Whether the repeat `id` has yet to be cancelled.
    pub(super) fn contains(&self, id: TaskId) -> bool {
        self.shards[id.shard()].lock().pages.lock(id.key()).is_some()
    }

    /// Puts a repeat's body back after a run. If its next run is one to make up by tick `now`, returns that instead.
    pub(super) fn rearm(
        &self,
        common: &Common,
        id: TaskId,
        (body, next): (Body, Option<NextRun>),
        now: u64,
    ) -> Option<(Deadline, Body)> {
        let shard = &self.shards[id.shard()];
        let mut state = shard.lock();
        let Some(next) = next else {
            let task = self.remove_if(&mut state, id.key(), |_| true);
            self.unlock_and_drop(common, state, id, &mut Some((task, body)));
            return None;
        };
        let State { deadlines, pages, turn, fired, .. } = &mut *state;
        let mut entry = pages.lock(id.key());
        let Some(repeat) = entry.as_mut().and_then(|entry| entry.as_mut()?.work.as_repeat()) else {
            drop(entry);
            self.unlock_and_drop(common, state, id, &mut Some(body));
            return None;
        };
        if repeat.next.is_none() && next.catches_up && next.deadline.tick <= now {
            *fired += 1;
            return Some((next.deadline, body));
        }
        let next = repeat.next.take().unwrap_or(next);
        (repeat.body, repeat.ended_in_turn) = (Some(body), *turn);
        let timing = Timing::of(&common.clock, &next.deadline);
        // A fixed rate that has fallen behind is what the throttle is for, so that is not urgent.
        let urgency = if next.catches_up { Timing::Ahead } else { timing };
        let change = deadlines.reset(id.key(), &mut entry?, next, timing == Timing::Overdue);
        self.unlock_and_tell_driver(common, (id.shard(), shard), state, change, urgency);
        None
    }
}

/// Counting and ending.
impl Tasks {
    pub(super) fn pending(&self, common: &Common) -> usize {
        self.shards.flush(common);
        self.shards.timers()
    }

    pub(super) fn counts(&self, common: &Common) -> Counts {
        let mut counts = Counts { cancelled: self.shards.flush(common), ..Counts::default() };
        for state in self.shards.iter().map(Shard::lock) {
            counts.pending += state.wheel().len();
            counts.scheduled += state.scheduled;
            counts.fired += state.fired;
            counts.cancelled += state.cancelled;
        }
        for task in self.batches.all().iter().flat_map(|tasks| tasks.iter()) {
            if task.is_waiting.load(Relaxed) {
                counts.queued += 1;
                counts.oldest_due = Some(counts.oldest_due.map_or(task.late_from, |oldest| oldest.min(task.late_from)));
            } else {
                counts.running += usize::from(task.is_running.load(Relaxed));
            }
        }
        Counts { discarded: self.discarded.load(Relaxed), refused: self.refused.load(Relaxed), ..counts }
    }

    /// Refuses new tasks and removes those pending, each of which goes to `take`.
    pub(super) fn close(&self, take: impl FnMut(TaskId, Nanos, Work)) {
        self.shards.iter().for_each(|shard| shard.lock().is_closed = true);
        self.discard(|_, _| true, take);
    }

    /// After [`close`](Self::close), takes back the one-shots that wait in the runner.
    pub(super) fn withdraw_queued(&self) -> Vec<QueuedTask> {
        let batches = self.batches.all();
        let withdrawn: Vec<_> =
            batches.iter().flat_map(|tasks| tasks.iter()).filter_map(QueuedTask::withdraw).collect();
        for _ in &withdrawn {
            self.dequeue();
            self.count_discarded();
        }
        withdrawn
    }

    /// Drops the tasks that only a cancel would end, for as long as `nobody_can_cancel`.
    pub(super) fn discard_endless(&self, common: &Common, nobody_can_cancel: impl Fn() -> bool) {
        let unwanted =
            |tick, work: &mut Work| (tick == NEVER_TICK || work.as_repeat().is_some()) && nobody_can_cancel();
        self.discard(unwanted, |id, _, work| common.catcher.drop(Some(id), work));
    }

    fn discard(&self, unwanted: impl Fn(u64, &mut Work) -> bool, mut take: impl FnMut(TaskId, Nanos, Work)) {
        for (number, shard) in self.shards.iter().enumerate() {
            let remove = |state: &mut State, key, tick| {
                let task = self.remove_if(state, key, |task| unwanted(tick, &mut task.work))?;
                Some((TaskId::new(key, number), task))
            };
            shard.sweep(remove, |(id, Pending { deadline, work, .. })| {
                self.count_discarded();
                take(id, deadline, work);
            });
        }
        self.waiters.wake();
    }

    /// Waits until the runner has finished with every task that it was given.
    pub(super) fn wait_for_runner(&self) {
        self.waiters.wait_until(|| self.batches.is_empty());
    }

    /// Waits until no task is pending or with the runner.
    pub(super) fn join(&self, common: &Common) {
        self.joining.fetch_add(1, Relaxed);
        self.shards.flush(common);
        self.waiters.wait_until(|| {
            // All at once, or a running task could add one to a shard already seen, and end before the last check.
            let mut states: Vec<_> = self.shards.iter().map(Shard::lock).collect();
            states.iter_mut().for_each(|state| state.is_awaited = state.wheel().len() > 0);
            states.iter().all(|state| !state.is_awaited) && self.batches.is_empty()
        });
        self.joining.fetch_sub(1, Relaxed);
    }
}
