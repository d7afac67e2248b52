//! The wakers of futures that wait for a tick.
//!
//! Waking a task costs an executor several times as much from outside as from one of its own threads. So a busy driver
//! *delegates*: it wakes one sleep in each shard, and whichever sleep of that shard finishes next wakes the others that
//! are due. Those that are still there at the driver's next turn, it wakes itself.

use std::cell::Cell;
use std::task::Waker;

use crossbeam_utils::CachePadded;

use super::common::Common;
use super::shard::{BUDGET, ShardState, Shards};
use super::unwind::in_user_code;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::per_thread;
use crate::wheel::{Key, PagedWheel};

/// The most that one finishing sleep wakes. Each of those goes on with the rest.
const DELEGATED: usize = 64;

per_thread! {
    /// Empty between calls, and kept for its capacity.
    static DUE: Cell<Vec<(u64, Waker)>> = Cell::new(Vec::new());
}

impl ShardState for PagedWheel<Waker> {
    type Value = Waker;
    type Cache = ();

    #[inline(always)]
    fn wheel(&self) -> &PagedWheel<Waker> {
        self
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Waker> {
        self.cancel(key)
    }
}

/// Where a waker waits, and for which tick.
#[derive(Clone, Copy)]
pub(super) struct SleepKey {
    key: Key,
    shard: u16,
    tick: u64,
}

pub(super) struct Sleeps {
    pub(super) shards: Shards<PagedWheel<Waker>>,
    /// The driver has left the ticks before this one to the sleeps themselves.
    delegated_before: CachePadded<AtomicU64>,
    closed: AtomicBool,
}

impl Sleeps {
    pub(super) fn new(capacity: usize) -> Sleeps {
        Sleeps {
            shards: Shards::new(|| PagedWheel::new(capacity)),
            delegated_before: CachePadded::default(),
            closed: AtomicBool::new(false),
        }
    }

    /// Whether the driver has gone. Every waker added before then is woken.
    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Adds `waker` to this thread's shard, unless the driver has gone.
    #[inline]
    pub(super) fn insert(&self, common: &Common, tick: u64, waker: Waker) -> Option<SleepKey> {
        let home = self.shards.home();
        let shard = &self.shards[home];
        shard.read_inbox(common);
        let mut wheel = shard.lock();
        // Under the lock, so that `close` either finds this waker or has already raised the flag.
        if self.is_closed() {
            return None;
        }
        let key = wheel.insert(tick, waker);
        let published = shard.publish(&wheel, tick);
        drop(wheel);
        common.wake_driver_by(published);
        Some(SleepKey { key, shard: home as u16, tick })
    }

    /// Moves a waker to another tick. False if it has been woken.
    #[inline]
    pub(super) fn reset(&self, common: &Common, sleep: &mut SleepKey, tick: u64) -> bool {
        if tick == sleep.tick {
            return true;
        }
        let shard = &self.shards[usize::from(sleep.shard)];
        // A tick long past would count as lateness. Only one before all the others can be.
        sleep.tick = if tick < shard.next_work() { tick.max(common.clock.tick_now()) } else { tick };
        let mut wheel = shard.lock();
        if !wheel.reset(sleep.key, sleep.tick) {
            return false;
        }
        let published = shard.publish(&wheel, sleep.tick);
        drop(wheel);
        common.wake_driver_by(published);
        true
    }

    /// Removes a waker, unless it has been woken. From a thread other than the one that added it, that can take a
    /// second, in which it may still be woken.
    #[inline]
    pub(super) fn remove(&self, common: &Common, sleep: SleepKey) {
        let (owner, home) = (usize::from(sleep.shard), self.shards.home());
        if self.shards[owner].next_work() > sleep.tick {
            // The wheel has been past that tick.
        } else if owner == home {
            let waker = self.shards[home].lock().cancel(sleep.key);
            drop(waker);
        } else {
            self.remove_from_another_thread(common, home, sleep);
        }
    }

    #[inline(never)]
    fn remove_from_another_thread(&self, common: &Common, home: usize, sleep: SleepKey) {
        self.shards.remove_later(common, (home, self.shards[home].lock_outbox()), sleep.shard.into(), sleep.key);
    }

    /// Call when a sleep has finished, to wake those that the driver has left to it.
    #[inline]
    pub(super) fn wake_delegated(&self, common: &Common, finished: SleepKey) {
        let (number, before) = (usize::from(finished.shard), self.delegated_before.load(Relaxed));
        // A waker that polls its future on the spot would otherwise nest one call in another for every batch.
        if self.shards[number].next_work() < before && !in_user_code() {
            self.wake_some(common, number, before - 1, DELEGATED);
        }
    }

    /// Wakes one due sleep in each shard, and leaves it the others up to tick `now`. Returns the tick of the next work,
    /// as it was before those wakes.
    pub(super) fn delegate(&self, common: &Common, now: u64) -> u64 {
        let last_time = self.delegated_before.swap(now + 1, Relaxed);
        let next_work = |number: usize| {
            let mut tick = self.shards[number].next_work();
            // Left over, since the sleep that was woken was dropped, or its executor is behind.
            while tick < last_time {
                (_, tick) = self.wake(common, number, last_time - 1, BUDGET);
            }
            if tick <= now { self.wake_some(common, number, now, 1) } else { tick }
        };
        (0..self.shards.len()).map(next_work).fold(u64::MAX, u64::min)
    }

    /// Wakes up to `most` sleeps due by `limit`, and at least one if there is any. Returns as [`wake`](Self::wake).
    #[inline(never)]
    fn wake_some(&self, common: &Common, number: usize, limit: u64, most: usize) -> u64 {
        loop {
            let (woken, next_work) = self.wake(common, number, limit, most);
            if woken > 0 || next_work > limit {
                return next_work;
            }
        }
    }

    /// Wakes up to `most` sleeps due by `limit`, with one bounded hold of a shard's lock. Returns how many, and the
    /// tick of the shard's next work as it was before they woke.
    pub(super) fn wake(&self, common: &Common, number: usize, limit: u64, most: usize) -> (usize, u64) {
        let mut due = DUE.try_with(Cell::take).unwrap_or_default();
        let shard = &self.shards[number];
        let mut wheel = shard.lock();
        wheel.set_now(limit);
        let mut budget = BUDGET;
        while due.len() < most
            && let Some(sleep) = wheel.take_due(limit, &mut budget)
        {
            // Waking writes to the task, which has not been in any cache since it went to sleep.
            branches::prefetch_write_data::<(), 0>(sleep.value.data());
            due.push((sleep.deadline, sleep.value));
        }
        let next_work = shard.unlock_after_firing(wheel);

        let (woken, now) = (due.len(), common.clock.now());
        for same_tick in due.chunk_by(|(one, _), (other, _)| one == other) {
            common.lateness.record(now - common.clock.start_of(same_tick[0].0), same_tick.len() as u64);
        }
        due.drain(..).for_each(|(_, waker)| common.catcher.call(None, || waker.wake()));
        _ = DUE.try_with(|kept| kept.set(due));
        (woken, next_work)
    }

    /// Refuses new wakers, and wakes all the others.
    pub(super) fn close(&self, common: &Common) {
        self.closed.store(true, Release);
        self.shards.flush(common);
        for shard in self.shards.iter() {
            shard.sweep(|wheel, key, _| wheel.cancel(key), |waker| common.catcher.call(None, || waker.wake()));
        }
    }
}
