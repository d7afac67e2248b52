//! One lock and one wheel. A thread schedules on its home shard; anyone may cancel there.

use std::mem::{self, ManuallyDrop};

use super::wall::WallTasks;
use super::work::Work;
use crate::clock::{Deadline, NEVER_TICK};
use crate::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use crate::sync::{Mutex, MutexGuard};
use crate::{Key, Wheel};

/// The atomics are written under the lock, and tell the driver which shards it need not lock.
pub(super) struct Shard {
    state: Mutex<State>,
    /// No later than the tick on which the wheel next has work. Only the driver raises it, so a timer that is set and
    /// cancelled over and over wakes the driver just once.
    pub(super) wake: AtomicU64,
    /// Whether any task here may be following the wall clock.
    pub(super) watches_wall: AtomicBool,
}

pub(super) struct State {
    /// The driver empties it before it goes. Without drop glue the slab's code is small enough to be inlined.
    pub(super) wheel: Wheel<ManuallyDrop<Work>>,
    /// The entries that are not sleeps.
    pub(super) tasks: usize,
    pub(super) wall: WallTasks,
    pub(super) scheduled: u64,
    pub(super) cancelled: u64,
    pub(super) fired: u64,
    pub(super) refuses_tasks: bool,
    /// Someone in `join` wants to hear when `tasks` falls to zero.
    pub(super) joined: bool,
    /// The last turn that came here, and the wheel's watermark when it did.
    pub(super) turn: u64,
    pub(super) watermark: u64,
}

/// What the driver must be told once the lock is released.
#[must_use]
#[derive(Clone, Copy)]
pub(super) enum News {
    Nothing,
    WakeBy(u64),
    WatchWallClock,
}

impl Shard {
    pub(super) fn new(keep: usize) -> Shard {
        let state = State {
            wheel: Wheel::paged(keep),
            tasks: 0,
            wall: WallTasks::new(),
            scheduled: 0,
            cancelled: 0,
            fired: 0,
            refuses_tasks: false,
            joined: false,
            turn: 0,
            watermark: 0,
        };
        Shard { state: Mutex::new(state), wake: AtomicU64::new(NEVER_TICK), watches_wall: AtomicBool::new(false) }
    }

    #[inline]
    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Adds the task that `work` makes.
    #[inline(always)]
    pub(super) fn add_task(&self, state: &mut State, work: impl FnOnce() -> Work, deadline: &Deadline) -> (Key, News) {
        state.tasks += 1;
        state.scheduled += 1;
        let key = state.wheel.insert_with(deadline.tick, || ManuallyDrop::new(work()));
        (key, self.publish(state, deadline))
    }

    /// Gives a task a new deadline, or `None` if it is gone.
    #[inline]
    pub(super) fn retarget(&self, state: &mut State, key: Key, deadline: &Deadline) -> Option<News> {
        let work = state.wheel.get_mut(key)?;
        state.wall.forget(work);
        let tick = if work.retarget(deadline) { deadline.tick } else { NEVER_TICK };
        state.wheel.reset(key, tick);
        Some(self.publish(state, &Deadline { tick, ..*deadline }))
    }

    #[inline(always)]
    fn publish(&self, state: &mut State, deadline: &Deadline) -> News {
        let news = self.publish_tick(state, deadline.tick);
        if deadline.wall.is_some_and(|wall| state.wall.add(wall)) {
            self.watches_wall.store(true, Relaxed);
            return News::WatchWallClock;
        }
        news
    }

    #[inline(always)]
    pub(super) fn publish_tick(&self, state: &State, tick: u64) -> News {
        let wake = state.wheel.wake_for(tick);
        if wake >= self.wake.load(Relaxed) {
            return News::Nothing;
        }
        self.wake.store(wake, Relaxed);
        News::WakeBy(wake)
    }
}

impl State {
    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<Work> {
        let mut work = ManuallyDrop::new(None);
        self.remove_into(key, &mut work);
        ManuallyDrop::into_inner(work)
    }

    /// Copies the work once. Handed back by value, it would be copied at each call on the way.
    #[inline(always)]
    pub(super) fn remove_into(&mut self, key: Key, removed: &mut ManuallyDrop<Option<Work>>) {
        let Some(work) = self.wheel.get_mut(key) else { return };
        self.tasks -= usize::from(work.is_task());
        self.wall.forget(work);
        *removed = ManuallyDrop::new(Some(mem::take(&mut **work)));
        self.wheel.cancel_and_trim(key);
    }
}
