//! What a timer and a runner share: a task's name, and a task that is due.

use std::cell::Cell;
use std::num::NonZeroU64;
use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::time::Instant;
use std::{fmt, iter};

use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::per_thread;
use crate::wheel::Key;

per_thread! {
    static CURRENT: Cell<Option<TaskId>> = Cell::new(None);
}

/// Names one task of one [`Timer`](crate::Timer). A spent id, or another timer's, finds nothing.
///
/// It displays as a number that no other task in the process has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId {
    sequence: NonZeroU64,
    /// The shard above the key's index. As two words, an id travels in registers.
    location: u64,
}

impl TaskId {
    /// The task that this thread is running. In [`on_panic`](crate::Builder::on_panic), it is the task that panicked,
    /// or whose destructor did.
    pub fn current() -> Option<TaskId> {
        CURRENT.with(Cell::get)
    }

    /// Makes `id` current while `body`, which must not unwind, runs.
    #[inline]
    pub(crate) fn scope(id: Option<TaskId>, body: impl FnOnce()) {
        let outer = CURRENT.with(|current| current.replace(id));
        body();
        CURRENT.with(|current| current.set(outer));
    }

    #[inline]
    pub(crate) fn new(key: Key, shard: usize) -> TaskId {
        TaskId { sequence: key.sequence(), location: (shard as u64) << 32 | u64::from(key.index()) }
    }

    #[inline]
    pub(crate) fn key(self) -> Key {
        Key::from_parts(self.sequence, self.location as u32)
    }

    #[inline]
    pub(crate) fn shard(self) -> usize {
        (self.location >> 32) as usize
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.sequence.fmt(f)
    }
}

/// What holds the tasks of a [`Batch`]. Each is named by its position.
pub(crate) trait Source: Send + Sync + RefUnwindSafe {
    fn id(&self, position: usize) -> TaskId;
    fn deadline(&self, position: usize) -> Instant;
    fn run(&self, position: usize);
    fn discard(&self, position: usize);
}

/// Tasks that left a timer together. Clones share them, so several threads can take turns.
///
/// It is `pub` only because a hidden method of `Runner` takes it.
#[derive(Clone)]
pub struct Batch(Arc<Cursor<dyn Source>>);

struct Cursor<S: ?Sized> {
    len: usize,
    /// The position of the next task to run. It can go past the end.
    next: AtomicUsize,
    source: S,
}

/// Loom's atomics do not say so themselves.
impl<S: RefUnwindSafe + ?Sized> RefUnwindSafe for Cursor<S> {}

impl Batch {
    pub(crate) fn new(source: impl Source + 'static, len: usize) -> Batch {
        Batch(Arc::new(Cursor { len, next: AtomicUsize::new(0), source }))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len
    }

    /// How many tasks [`run_next`](Self::run_next) has begun.
    pub(crate) fn taken(&self) -> usize {
        self.0.next.load(Relaxed).min(self.len())
    }

    /// Runs the first task that no thread has taken, just after calling `on_start`. False if there was none.
    #[inline]
    pub(crate) fn run_next(&self, on_start: impl FnOnce()) -> bool {
        let position = self.0.next.fetch_add(1, Relaxed);
        if position < self.len() {
            on_start();
            self.0.source.run(position);
        }
        position < self.len()
    }

    /// Runs every task, in a batch that has no clone.
    pub(crate) fn run_all(self) {
        (0..self.len()).for_each(|position| self.0.source.run(position));
    }

    /// Splits a batch that has no clone.
    pub(crate) fn into_tasks(self) -> impl Iterator<Item = Task> {
        let len = self.len();
        iter::repeat_n(self, len).enumerate().map(|(position, batch)| Task { batch, position, has_run: false })
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// A task as a [`Runner`](crate::Runner) receives it, or as [`shutdown_now`](crate::Timer::shutdown_now) returns it.
///
/// If a runner drops it without [`run`](Self::run) it counts as discarded; a repeat then goes on to its next run.
pub struct Task {
    batch: Batch,
    position: usize,
    has_run: bool,
}

impl Task {
    /// The id that scheduling it returned.
    pub fn id(&self) -> TaskId {
        self.batch.0.source.id(self.position)
    }

    /// When it is due, by its timer's clock and before rounding to a tick.
    pub fn deadline(&self) -> Instant {
        self.batch.0.source.deadline(self.position)
    }

    /// Runs the task on this thread. A panic in it is caught and reported.
    pub fn run(mut self) {
        self.has_run = true;
        self.batch.0.source.run(self.position);
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if !self.has_run {
            self.batch.0.source.discard(self.position);
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").field("id", &self.id()).field("deadline", &self.deadline()).finish()
    }
}
