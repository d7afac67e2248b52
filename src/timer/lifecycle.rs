//! Who keeps a timer going, and how it ends.
//!
//! | While this lives | the timer |
//! |---|---|
//! | a [`Handle`], which every clone of a `Timer` shares | keeps its repeats and never-due tasks |
//! | an [`Anchor`], which handles and sleeps hold | keeps its driver |
//! | a [`Batch`], which tasks that were handed over share | keeps its driver, and makes `shutdown` and `join` wait |

use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;

use super::engine::Engine;
use super::shard::Shard;
use super::shield::in_user_code;
use super::work::Work;
use crate::clock::NEVER_TICK;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::sync::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Lifecycle {
    handle: Mutex<Weak<Handle>>,
    /// Raised before a handle can add a task, so whoever finds that task under its shard's lock sees this too.
    handles: AtomicUsize,
    /// The last handle has gone, and the driver has yet to drop what nobody can now cancel.
    orphaned: AtomicBool,
    /// Anchors and batches, in one counter so that exactly one of them is the last.
    users: AtomicUsize,
    /// Raised under the lock of the shard that the batch comes from.
    batches: AtomicUsize,
    /// No task is pending, and none will be again.
    pub(super) shut_down: AtomicBool,
    /// Read by every sleep, so kept away from what each batch writes.
    pub(super) driver_gone: CachePadded<AtomicBool>,
    looking: Mutex<()>,
    changed: Condvar,
}

impl Lifecycle {
    pub(super) fn wake_waiters(&self) {
        // Taking the lock orders this after a waiter's last look.
        drop(self.looking.lock());
        self.changed.notify_all();
    }

    fn wait_until(&self, done: impl Fn() -> bool) {
        if in_user_code() {
            return;
        }
        let mut looking = self.looking.lock();
        while !done() {
            self.changed.wait(&mut looking);
        }
    }
}

/// Keeps the driver going.
struct User(Arc<Engine>);

impl User {
    fn new(engine: &Arc<Engine>) -> User {
        engine.lifecycle.users.fetch_add(1, Relaxed);
        User(Arc::clone(engine))
    }
}

impl Drop for User {
    fn drop(&mut self) {
        if self.0.lifecycle.users.fetch_sub(1, AcqRel) == 1 {
            self.0.wake_driver();
        }
    }
}

/// There is one for each shard, each with its own reference count, so threads that make sleeps share no cache line.
#[repr(align(128))]
pub(super) struct Anchor(User);

impl Anchor {
    #[inline]
    pub(super) fn engine(&self) -> &Engine {
        &self.0.0
    }
}

pub(super) struct Handle {
    pub(super) engine: Arc<Engine>,
    pub(super) anchors: Box<[Arc<Anchor>]>,
}

impl Handle {
    /// The engine's handle, or a new one if a running task asks after the last has gone.
    pub(super) fn of(engine: &Arc<Engine>) -> Arc<Handle> {
        let mut current = engine.lifecycle.handle.lock();
        current.upgrade().unwrap_or_else(|| {
            let anchors = engine.shards.iter().map(|_| Arc::new(Anchor(User::new(engine))));
            let handle = Arc::new(Handle { engine: Arc::clone(engine), anchors: anchors.collect() });
            engine.lifecycle.handles.fetch_add(1, Relaxed);
            *current = Arc::downgrade(&handle);
            handle
        })
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.lifecycle.handles.fetch_sub(1, Relaxed);
        self.engine.lifecycle.orphaned.store(true, Release);
        self.engine.wake_driver();
    }
}

/// Tasks that left a shard together.
pub(super) struct Batch {
    user: User,
    /// The tick of the turn that handed them over.
    pub(super) tick: u64,
}

impl Batch {
    pub(super) fn new(engine: &Arc<Engine>, tick: u64) -> Batch {
        engine.lifecycle.batches.fetch_add(1, Relaxed);
        Batch { user: User::new(engine), tick }
    }

    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.user.0
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let lifecycle = &self.engine().lifecycle;
        if lifecycle.batches.fetch_sub(1, AcqRel) == 1 {
            lifecycle.wake_waiters();
        }
    }
}

impl Engine {
    pub(super) fn shutdown(&self) -> usize {
        let discarded = self.close();
        self.lifecycle.wait_until(|| self.lifecycle.batches.load(Acquire) == 0);
        discarded
    }

    /// Refuses new tasks and discards those pending.
    pub(super) fn close(&self) -> usize {
        self.shards.iter().for_each(|shard| shard.lock().refuses_tasks = true);
        let discarded = self.discard(|_, _| true);
        self.lifecycle.shut_down.store(true, Release);
        self.wake_driver();
        discarded
    }

    pub(super) fn join(&self) {
        self.lifecycle.wait_until(|| {
            // All at once, or a running task could add one to a shard already seen, and end before the last look.
            let mut states: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
            states.iter_mut().for_each(|state| state.joined = state.tasks > 0);
            states.iter().all(|state| state.tasks == 0) && self.lifecycle.batches.load(Acquire) == 0
        });
    }

    /// Once the last handle has gone, drops the tasks that would keep the threads for ever.
    pub(super) fn discard_orphans(&self) {
        if self.lifecycle.orphaned.load(Relaxed) && self.lifecycle.orphaned.swap(false, AcqRel) {
            // A running repeat may have asked for a new handle since.
            let orphaned = || self.lifecycle.handles.load(Relaxed) == 0;
            self.discard(|tick, work| (tick == NEVER_TICK || matches!(work, Work::Repeat(_))) && orphaned());
        }
    }

    /// Whether nothing is left to fire, and nobody is left to add anything.
    pub(super) fn is_finished(&self) -> bool {
        self.lifecycle.users.load(Acquire) == 0 && self.shards.iter().all(|shard| shard.lock().tasks == 0)
    }

    fn discard(&self, unwanted: impl Fn(u64, &Work) -> bool) -> usize {
        let mut discarded = 0;
        for shard in &self.shards {
            self.sweep(
                shard,
                |tick, work| work.is_task() && unwanted(tick, work),
                |task| {
                    discarded += 1;
                    self.limit.release();
                    self.counters.discarded.fetch_add(1, Relaxed);
                    self.shield.drop(task);
                },
            );
        }
        self.lifecycle.wake_waiters();
        discarded
    }

    /// Removes the `chosen` entries a page at a time, and hands each to `take` outside the lock.
    pub(super) fn sweep(&self, shard: &Shard, chosen: impl Fn(u64, &Work) -> bool, mut take: impl FnMut(Work)) {
        for part in 0.. {
            let mut state = shard.lock();
            if part >= state.wheel.parts() {
                return;
            }
            let keys = state.wheel.part(part).filter(|(_, tick, work)| chosen(*tick, work));
            let keys: Vec<_> = keys.map(|(key, ..)| key).collect();
            let removed: Vec<_> = keys.into_iter().filter_map(|key| state.remove(key)).collect();
            drop(state);
            removed.into_iter().for_each(&mut take);
        }
    }
}
