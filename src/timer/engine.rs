//! What handles, the driver and running tasks share, and who keeps it going.
//!
//! | While this lives | the timer |
//! |---|---|
//! | a handle, which every clone of a `Timer` shares | keeps its repeats and never-due tasks |
//! | a [`KeepAlive`], which handles, sleeps and tasks with the runner hold | keeps its driver |

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::thread::ThreadId;
// For values that order nothing, and so need not slow loom down.
use std::sync::atomic as plain;

use crossbeam_utils::CachePadded;

use super::common::Common;
use super::sleeps::Sleeps;
use super::tasks::{Tasks, Work};
use crate::clock::{Listener, Nanos};
use crate::runner::Threads;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicBool, AtomicUsize};
use crate::task::TaskId;

pub(super) struct Engine {
    pub(super) common: Common,
    pub(super) tasks: Tasks,
    pub(super) sleeps: Sleeps,
    pub(super) threads: Option<Threads>,
    pub(super) turns: CachePadded<plain::AtomicU64>,
    /// The thread that alone turns the driver, between polls of the user's code, if there is known to be one.
    pub(super) turned_by: OnceLock<ThreadId>,
    /// Raised before a handle can add a task, so whoever finds that task under its shard's lock sees this too.
    handles: CachePadded<AtomicUsize>,
    keep_alives: CachePadded<AtomicUsize>,
    /// The last handle has gone, and the driver has yet to drop what nobody can now cancel.
    orphaned: AtomicBool,
    /// No task is pending, and none will be again.
    closed: AtomicBool,
    global: plain::AtomicBool,
}

/// No user code runs under its locks, so no panic can leave it half changed.
impl RefUnwindSafe for Engine {}
impl UnwindSafe for Engine {}

impl Engine {
    pub(super) fn new(common: Common, tasks: Tasks, sleeps: Sleeps, threads: Option<Threads>) -> Arc<Engine> {
        let engine = Arc::new(Engine {
            common,
            tasks,
            sleeps,
            threads,
            turns: CachePadded::default(),
            turned_by: OnceLock::new(),
            handles: CachePadded::default(),
            keep_alives: CachePadded::default(),
            orphaned: AtomicBool::new(false),
            closed: AtomicBool::new(false),
            global: plain::AtomicBool::new(false),
        });
        if let Some(clock) = engine.common.clock.manual() {
            clock.listen(Arc::<Engine>::downgrade(&engine));
        }
        engine
    }

    #[inline]
    pub(super) fn is_global(&self) -> bool {
        self.global.load(Relaxed)
    }

    pub(super) fn mark_global(&self) {
        self.global.store(true, Relaxed);
    }

    pub(super) fn add_handle(&self) {
        self.handles.fetch_add(1, Relaxed);
    }

    pub(super) fn remove_handle(&self) {
        if self.handles.fetch_sub(1, Relaxed) == 1 {
            self.orphaned.store(true, Release);
            self.common.wake_driver();
        }
    }

    /// Once the last handle has gone, drops the tasks that would keep the threads for ever.
    pub(super) fn discard_orphans(&self) {
        if self.orphaned.load(Relaxed) && self.orphaned.swap(false, AcqRel) {
            // A running repeat may have asked for a new handle since.
            self.tasks.discard_endless(&self.common, || self.handles.load(Relaxed) == 0);
        }
    }

    /// Refuses new tasks and removes those pending, each of which goes to `take`.
    pub(super) fn close_with(&self, take: impl FnMut(TaskId, Nanos, Work)) {
        self.tasks.close(take);
        self.closed.store(true, Release);
        self.common.wake_driver();
    }

    /// Refuses new tasks and drops those pending. Returns how many.
    pub(super) fn close(&self) -> usize {
        let mut dropped = 0;
        self.close_with(|id, _, work| {
            dropped += 1;
            self.common.catcher.drop(Some(id), work);
        });
        dropped
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Acquire)
    }

    /// Whether nothing is left to fire, and nobody is left to add anything.
    pub(super) fn is_finished(&self) -> bool {
        self.keep_alives.load(Acquire) == 0 && self.tasks.pending(&self.common) == 0
    }
}

impl Listener for Engine {
    fn clock_moved(&self) {
        self.common.wake_driver();
    }
}

/// Keeps the driver going.
pub(super) struct KeepAlive(Arc<Engine>);

impl KeepAlive {
    pub(super) fn new(engine: &Arc<Engine>) -> KeepAlive {
        engine.keep_alives.fetch_add(1, Relaxed);
        KeepAlive(Arc::clone(engine))
    }
}

impl Deref for KeepAlive {
    type Target = Arc<Engine>;

    #[inline(always)]
    fn deref(&self) -> &Arc<Engine> {
        &self.0
    }
}

impl Drop for KeepAlive {
    fn drop(&mut self) {
        if self.0.keep_alives.fetch_sub(1, AcqRel) == 1 {
            self.0.common.wake_driver();
        }
    }
}
