//! What a future needs of a timer: its clock, and a waker filed for a tick.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;
use std::task::Waker;

use super::engine::Engine;
use super::lifecycle::Anchor;
use super::work::Work;
use super::{TaskId, Timer};
use crate::clock::Clock;
use crate::sync::atomic::Ordering::{Acquire, Relaxed};

/// A future's hold on its timer. The global timer never ends, so it needs none.
#[derive(Clone)]
pub(crate) struct Binding(Option<Arc<Anchor>>);

/// A waker's entry in a shard.
#[derive(Clone, Copy)]
pub(crate) struct Filed(TaskId);

impl Timer {
    #[inline]
    pub(crate) fn bind(&self) -> Binding {
        let engine = self.engine();
        Binding((!engine.is_global).then(|| Arc::clone(&self.handle.anchors[engine.home()])))
    }
}

impl Binding {
    pub(crate) const GLOBAL: Binding = Binding(None);

    #[inline(always)]
    fn engine(&self) -> &Engine {
        match &self.0 {
            Some(anchor) => anchor.engine(),
            None => Timer::global().engine(),
        }
    }

    #[inline(always)]
    pub(crate) fn clock(&self) -> &Clock {
        &self.engine().clock
    }

    /// Whether the driver has been dropped. Every waker filed before then is woken.
    #[inline]
    pub(crate) fn is_stranded(&self) -> bool {
        self.engine().lifecycle.driver_gone.load(Acquire)
    }

    /// Files `waker` on this thread's shard, unless the driver has been dropped.
    #[inline]
    pub(crate) fn file(&self, tick: u64, waker: Waker) -> Option<Filed> {
        let engine = self.engine();
        let home = engine.home();
        let shard = &engine.shards[home];
        let mut state = shard.lock();
        // Under the lock, so that the driver's last sweep either finds this entry or has already raised the flag.
        if engine.lifecycle.driver_gone.load(Acquire) {
            return None;
        }
        let key = state.wheel.insert_with(tick, || ManuallyDrop::new(Work::Sleep(waker)));
        let news = shard.publish_tick(&state, tick);
        drop(state);
        engine.tell_driver(news);
        Some(Filed(TaskId::new(key, home)))
    }

    /// False if the waker has been woken, and so is no longer filed.
    #[inline]
    pub(crate) fn refile(&self, Filed(id): Filed, tick: u64) -> bool {
        let engine = self.engine();
        let shard = &engine.shards[id.shard()];
        let mut state = shard.lock();
        let news = state.wheel.reset(id.key(), tick).then(|| shard.publish_tick(&state, tick));
        drop(state);
        news.map(|news| engine.tell_driver(news)).is_some()
    }

    /// Takes back the waker filed for `tick`, unless it has been woken.
    #[inline]
    pub(crate) fn withdraw(&self, Filed(id): Filed, tick: u64) -> Option<Waker> {
        let shard = &self.engine().shards[id.shard()];
        // The driver has been past that tick, so there is no need to wait for the lock that it may still be using.
        if shard.wake.load(Relaxed) > tick {
            return None;
        }
        let mut state = shard.lock();
        let Work::Sleep(waker) = &mut **state.wheel.get_mut(id.key())? else { return None };
        let waker = mem::replace(waker, Waker::noop().clone());
        state.wheel.cancel_and_trim(id.key());
        Some(waker)
    }
}
