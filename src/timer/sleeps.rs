//! The wakers of futures that wait for a tick.
//!
//! Waking a task costs an executor several times as much from outside as from one of its own threads. So a busy driver
//! *delegates*: it wakes one sleep in each shard, and whichever sleep of that shard finishes next wakes the others that
//! are due. Those that are still there at the driver's next turn, it wakes itself.
//!
//! A sleep does that inside `poll`, where its caller may hold locks. So it calls only wakers of the same type as its
//! own, which any future may do there, and returns the others to the driver.

use std::cell::Cell;
use std::task::Waker;
use std::{mem, ptr};

use crossbeam_utils::CachePadded;

use super::common::Common;
use super::reuse::{self, WakerId};
use super::shard::{BUDGET, Shard, ShardState, Shards};
use super::unwind::in_user_code;
use crate::clock::NEVER_TICK;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicU64};
use crate::sync::{Mutex, SpinGuard, per_thread};
use crate::wheel::{Key, PagedWheel};

/// The most that one finishing sleep wakes. Each of those goes on with the rest.
const DELEGATED: usize = 64;

per_thread! {
    /// Empty between calls, and kept for its capacity.
    static WAKERS: Cell<Vec<(u64, Waker)>> = Cell::new(Vec::new());
}

pub(super) struct State {
    wheel: PagedWheel<Waker>,
    /// The entry of a dropped sleep, for the next to [take over](reuse).
    spare: Option<(Key, WakerId)>,
}

impl ShardState for State {
    type Value = Waker;
    type Cache = ();
    const HAS_SPARE: bool = true;

    #[inline(always)]
    fn wheel(&self) -> &PagedWheel<Waker> {
        &self.wheel
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Waker> {
        self.wheel.cancel(key)
    }

    #[inline(always)]
    fn remove_spare(&mut self) -> Option<Waker> {
        self.wheel.cancel(self.spare.take()?.0)
    }
}

/// Where a waker waits, and for which tick.
#[derive(Clone, Copy)]
pub(super) struct SleepKey {
    key: Key,
    shard: u16,
    tick: u64,
    waker: WakerId,
}

impl SleepKey {
    #[inline]
    pub(super) fn will_wake(&self, waker: &Waker) -> bool {
        self.waker == WakerId::of(waker)
    }
}

#[derive(Clone, Copy)]
pub(super) enum WokenBy<'a> {
    /// It wakes up to this many.
    Driver(usize),
    /// One that has finished, and has this waker.
    Sleep(&'a Waker),
}

pub(super) struct Sleeps {
    pub(super) shards: Shards<State>,
    /// The driver has left the ticks before this one to the sleeps themselves.
    delegated_before: CachePadded<AtomicU64>,
    /// Due wakers that a sleep took and may not call, and the tick of one of them. Both are written under the lock.
    returned: CachePadded<Mutex<Vec<(u64, Waker)>>>,
    returned_tick: CachePadded<AtomicU64>,
    closed: AtomicBool,
}

impl Sleeps {
    pub(super) fn new(capacity: usize) -> Sleeps {
        Sleeps {
            shards: Shards::new(|| State { wheel: PagedWheel::new(capacity), spare: None }),
            delegated_before: CachePadded::default(),
            returned: CachePadded::default(),
            returned_tick: AtomicU64::new(NEVER_TICK).into(),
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
    pub(super) fn insert(&self, common: &Common, tick: u64, waker: &Waker) -> Option<SleepKey> {
        let home = self.shards.home();
        let shard = &self.shards[home];
        shard.read_inbox(common);
        let id = WakerId::of(waker);
        if reuse::note_arm(id) {
            let mut state = shard.lock();
            if let Some((key, _)) = state.spare.take_if(|&mut (_, spare)| spare == id)
                && state.wheel.reset(key, tick)
            {
                unlock_and_tell_driver(common, shard, state, tick);
                return Some(SleepKey { key, shard: home as u16, tick, waker: id });
            }
        }
        let waker = waker.clone();
        let (id, mut state) = (WakerId::of(&waker), shard.lock());
        // Under the lock, so that `close` either finds this waker or has already raised the flag.
        if self.is_closed() {
            return None;
        }
        let key = state.wheel.insert(tick, waker);
        unlock_and_tell_driver(common, shard, state, tick);
        Some(SleepKey { key, shard: home as u16, tick, waker: id })
    }

    /// Moves a waker to another tick. False if it has been woken.
    #[inline]
    pub(super) fn reset(&self, common: &Common, sleep: &mut SleepKey, tick: u64) -> bool {
        if tick == sleep.tick {
            return true;
        }
        let shard = &self.shards[usize::from(sleep.shard)];
        // A tick long past would count as lateness, so it becomes the present one. The shard's next work is not in the
        // past while the driver keeps up, which spares most resets a reading of the clock.
        sleep.tick = if tick < shard.next_work() { tick.max(common.clock.tick_now()) } else { tick };
        let mut state = shard.lock();
        if !state.wheel.reset(sleep.key, sleep.tick) {
            return false;
        }
        unlock_and_tell_driver(common, shard, state, sleep.tick);
        true
    }

    /// Removes a waker, unless it has been woken. From a thread other than the one that added it, or in a loop of
    /// timeouts, that can take a second, in which it may still be woken. No entry stays on a manual clock, which may never move.
    #[inline]
    pub(super) fn remove(&self, common: &Common, sleep: &SleepKey) {
        let (owner, home) = (usize::from(sleep.shard), self.shards.home());
        if self.shards[owner].next_work() > sleep.tick {
            // The wheel has been past that tick.
        } else if owner != home {
            self.remove_from_another_thread(common, home, sleep);
        } else if reuse::note_drop(sleep.waker) && common.clock.manual().is_none() {
            make_spare(common, &self.shards[home], sleep);
        } else {
            let waker = self.shards[home].lock().wheel.cancel(sleep.key);
            drop(waker);
        }
    }

    #[inline(never)]
    fn remove_from_another_thread(&self, common: &Common, home: usize, sleep: &SleepKey) {
        self.shards.remove_later(common, (home, self.shards[home].lock_outbox()), sleep.shard.into(), sleep.key);
    }

    /// Call when a sleep with this `waker` has finished, to wake those that the driver has left to it. Says whether it
    /// woke any.
    #[inline]
    pub(super) fn wake_delegated(&self, common: &Common, finished: &SleepKey, waker: &Waker) -> bool {
        let (number, end) = (usize::from(finished.shard), self.delegated_before.load(Relaxed));
        // A waker that polls its future on the spot would otherwise nest one call in another.
        self.shards[number].next_work() < end
            && !in_user_code()
            && self.wake_some(common, number, end - 1, WokenBy::Sleep(waker)).0 > 0
    }

    /// Wakes one due sleep in each shard, and leaves it the others up to tick `now`. Returns the tick of the next work,
    /// as it was before those wakes.
    pub(super) fn delegate(&self, common: &Common, now: u64) -> u64 {
        let previous_end = self.delegated_before.swap(now + 1, Relaxed);
        let next_work = |number: usize| {
            let mut tick = self.shards[number].next_work();
            // Left over from last time: the sleep that was woken was dropped, or its executor is behind.
            while tick < previous_end {
                (_, tick) = self.wake(common, number, previous_end - 1, WokenBy::Driver(BUDGET));
            }
            if tick <= now { self.wake_some(common, number, now, WokenBy::Driver(1)).1 } else { tick }
        };
        (0..self.shards.len()).map(next_work).fold(NEVER_TICK, u64::min)
    }

    /// As [`wake`](Self::wake), but goes on until it has woken a sleep or none is due.
    #[inline(never)]
    fn wake_some(&self, common: &Common, number: usize, limit: u64, by: WokenBy<'_>) -> (usize, u64) {
        loop {
            let (woken, next_work) = self.wake(common, number, limit, by);
            if woken > 0 || next_work > limit {
                return (woken, next_work);
            }
        }
    }

    /// Wakes sleeps due by `limit`, with one bounded hold of a shard's lock. Returns how many, and the tick of the
    /// shard's next work as it was before they woke.
    pub(super) fn wake(&self, common: &Common, number: usize, limit: u64, by: WokenBy<'_>) -> (usize, u64) {
        let mut due = WAKERS.try_with(Cell::take).unwrap_or_default();
        let most = if let WokenBy::Driver(most) = by { most } else { DELEGATED };
        let shard = &self.shards[number];
        let mut state = shard.lock();
        state.wheel.set_now(limit);
        let mut budget = BUDGET;
        while due.len() < most
            && let Some(sleep) = state.wheel.take_due(limit, &mut budget)
        {
            prefetch_task(&sleep.value);
            due.push((sleep.deadline, sleep.value));
        }
        let next_work = shard.unlock_after_firing(state, matches!(by, WokenBy::Driver(_)));
        if let WokenBy::Sleep(own) = by {
            self.return_to_driver(common, due.extract_if(.., |(_, waker)| !ptr::eq(waker.vtable(), own.vtable())));
        }
        let woken = due.len();
        wake_all(common, &mut due);
        _ = WAKERS.try_with(|kept| kept.set(due));
        (woken, next_work)
    }

    fn return_to_driver(&self, common: &Common, wakers: impl Iterator<Item = (u64, Waker)>) {
        let mut wakers = wakers.peekable();
        let Some(&(tick, _)) = wakers.peek() else { return };
        let mut returned = self.returned.lock();
        returned.extend(wakers);
        self.returned_tick.store(tick, Relaxed);
        drop(returned);
        common.wake_driver_by(Some(tick));
    }

    /// Wakes the sleeps that were delegated to another kind of executor than their own.
    pub(super) fn wake_returned(&self, common: &Common) {
        if self.returned_tick.load(Relaxed) != NEVER_TICK {
            let mut returned = self.returned.lock();
            self.returned_tick.store(NEVER_TICK, Relaxed);
            let mut due = mem::take(&mut *returned);
            drop(returned);
            wake_all(common, &mut due);
        }
    }

    /// The tick by which the driver must turn.
    pub(super) fn next_turn(&self) -> u64 {
        self.shards.next_turn().min(self.returned_tick.load(Relaxed))
    }

    /// Refuses new wakers, and wakes all the others.
    pub(super) fn close(&self, common: &Common) {
        self.closed.store(true, Release);
        self.shards.flush(common);
        for shard in self.shards.iter() {
            shard.sweep(|state, key, _| state.remove(key), |waker| common.catcher.call(None, || waker.wake()));
        }
    }
}

#[inline(always)]
fn unlock_and_tell_driver(common: &Common, shard: &Shard<State>, state: SpinGuard<'_, State>, tick: u64) {
    let published = shard.publish(&state, tick);
    drop(state);
    common.wake_driver_by(published);
}

/// Leaves the entry of a dropped sleep as the spare, in place of the last, until the driver next flushes the shard.
#[inline(always)]
fn make_spare(common: &Common, shard: &Shard<State>, sleep: &SleepKey) {
    let mut state = shard.lock();
    let last = state.remove_spare();
    state.wheel.prefetch([sleep.key]);
    state.spare = Some((sleep.key, sleep.waker));
    // Under the lock, which the driver takes after it has called off a flush.
    let needs_flush = !shard.flush_is_set();
    drop(state);
    if needs_flush {
        shard.set_flush(common, shard.lock_outbox());
    }
    if last.is_some() {
        common.catcher.drop(None, last);
    }
}

/// A task has not been in any cache since it went to sleep. A waker points to its header, which waking writes to, and
/// executors keep the future just behind that.
#[inline]
fn prefetch_task(waker: &Waker) {
    for line in 0..4 {
        branches::prefetch_write_data::<(), 0>(waker.data().wrapping_byte_add(64 * line));
    }
}

/// Empties `due`, which has each waker's tick.
fn wake_all(common: &Common, due: &mut Vec<(u64, Waker)>) {
    let now = common.clock.now();
    for same_tick in due.chunk_by(|(one, _), (other, _)| one == other) {
        common.lateness.record(now - common.clock.start_of(same_tick[0].0), same_tick.len() as u64);
    }
    due.drain(..).for_each(|(_, waker)| common.catcher.call(None, || waker.wake()));
}
