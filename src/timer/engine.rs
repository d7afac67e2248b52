//! What handles, the driver and running tasks share, and the calls that add, remove and move a task.
//!
//! Locks nest in one order only: [`Lifecycle`]'s, then shards by rising number. No user code runs under any.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_utils::CachePadded;

use super::alarm::Alarm;
use super::lifecycle::Lifecycle;
use super::limit::Limit;
use super::shard::{News, Shard, State};
use super::shield::{PanicHandler, Shield};
use super::stats::Counters;
use super::work::Work;
use super::{Rejected, TaskId};
use crate::ManualClock;
use crate::clock::{Clock, Deadline, Listener};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{self, MutexGuard};

#[derive(Default)]
pub(super) struct Settings {
    pub(super) tick: Duration,
    pub(super) clock: Option<ManualClock>,
    pub(super) max_pending: Option<usize>,
    pub(super) capacity: usize,
    pub(super) on_panic: Option<PanicHandler>,
    pub(super) is_global: bool,
}

/// Whatever is written after start-up is padded, so that scheduling reads no line that another core writes.
pub(super) struct Engine {
    pub(super) clock: Clock,
    pub(super) shards: Box<[CachePadded<Shard>]>,
    pub(super) limit: Limit,
    pub(super) shield: Shield,
    pub(super) is_global: bool,
    pub(super) alarm: CachePadded<Alarm>,
    pub(super) lifecycle: CachePadded<Lifecycle>,
    pub(super) counters: CachePadded<Counters>,
}

impl Engine {
    pub(super) fn new(settings: Settings) -> Arc<Engine> {
        let shards = (sync::SHARDS_PER_CORE * sync::cores()).next_power_of_two().min(256);
        let engine = Arc::new(Engine {
            clock: Clock::new(settings.clock, settings.tick),
            shards: (0..shards).map(|_| CachePadded::new(Shard::new(settings.capacity))).collect(),
            limit: Limit::new(settings.max_pending),
            shield: Shield::new(settings.on_panic),
            is_global: settings.is_global,
            alarm: CachePadded::new(Alarm::new()),
            lifecycle: CachePadded::default(),
            counters: CachePadded::default(),
        });
        if settings.capacity > 0 {
            engine.shards[engine.home()].lock().wheel.reserve(settings.capacity);
        }
        if let Some(clock) = engine.clock.manual() {
            clock.listen(Arc::<Engine>::downgrade(&engine));
        }
        engine
    }

    /// The calling thread's shard.
    #[inline]
    pub(super) fn home(&self) -> usize {
        sync::thread_number() & (self.shards.len() - 1)
    }

    #[inline(always)]
    pub(super) fn add(&self, work: impl FnOnce() -> Work, deadline: &Deadline) -> Result<TaskId, Rejected> {
        if let Err(full) = self.limit.acquire() {
            return Err(self.refuse(work, full));
        }
        let home = self.home();
        let shard = &self.shards[home];
        let mut state = shard.lock();
        if state.refuses_tasks {
            drop(state);
            self.limit.release();
            return Err(self.refuse(work, Rejected::ShutDown));
        }
        let (key, news) = shard.add_task(&mut state, work, deadline);
        drop(state);
        self.tell_driver(news);
        Ok(TaskId::new(key, home))
    }

    #[cold]
    pub(super) fn refuse<T>(&self, task: T, reason: Rejected) -> Rejected {
        self.counters.refused.fetch_add(1, Relaxed);
        self.shield.drop(task);
        reason
    }

    #[inline]
    pub(super) fn cancel(&self, id: TaskId) -> bool {
        let Some(shard) = self.shards.get(id.shard()) else { return false };
        let mut state = shard.lock();
        let mut work = ManuallyDrop::new(None);
        state.remove_into(id.key(), &mut work);
        if work.is_none() {
            return false;
        }
        state.cancelled += 1;
        self.dispose(state, &mut work);
        true
    }

    /// Unlocks a shard that `task` was just removed from, and drops the task where it lies.
    #[inline(always)]
    pub(super) fn dispose<T>(&self, state: MutexGuard<'_, State>, task: &mut Option<T>) {
        let emptied = state.joined && state.tasks == 0;
        // Still under the lock, so that whoever finds the task gone also finds its room free.
        self.limit.release();
        drop(state);
        self.shield.call(|| *task = None);
        if emptied {
            self.lifecycle.wake_waiters();
        }
    }

    #[inline]
    pub(super) fn reset(&self, id: TaskId, deadline: &Deadline) -> bool {
        let Some(shard) = self.shards.get(id.shard()) else { return false };
        let news = shard.retarget(&mut shard.lock(), id.key(), deadline);
        news.map(|news| self.tell_driver(news)).is_some()
    }

    #[inline]
    pub(super) fn tell_driver(&self, news: News) {
        match news {
            News::Nothing => {}
            News::WakeBy(tick) if !self.alarm.bring_forward(tick) => {}
            News::WakeBy(_) | News::WatchWallClock => self.wake_driver(),
        }
    }

    #[cold]
    pub(super) fn wake_driver(&self) {
        if let Some(waker) = self.alarm.waker() {
            self.shield.call(move || waker.wake_by_ref());
        }
    }
}

impl Listener for Engine {
    fn clock_moved(&self) {
        self.wake_driver();
    }
}
