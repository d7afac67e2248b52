//! Tasks that have left the wheel for the runner, and may not have started.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use slab::Slab;

use super::work::{Body, Closure};
use crate::clock::{Deadline, Nanos};
use crate::sync::{Mutex, SpinLock};
use crate::task::TaskId;

pub(in crate::timer) enum DueWork {
    Once(Closure),
    Repeat(Box<(Deadline, Body)>),
}

pub(in crate::timer) struct QueuedTask {
    pub(in crate::timer) id: TaskId,
    pub(in crate::timer) deadline: Nanos,
    /// The time from which its lateness counts.
    pub(in crate::timer) late_from: Nanos,
    /// These two are for the stats, which read them for every task, and so without the lock.
    pub(super) is_waiting: AtomicBool,
    pub(in crate::timer) is_running: AtomicBool,
    /// Taken by whoever comes first: the runner, or `shutdown_now`.
    work: SpinLock<Option<DueWork>>,
}

impl QueuedTask {
    pub(in crate::timer) fn new(id: TaskId, deadline: Nanos, late_from: Nanos, work: DueWork) -> QueuedTask {
        QueuedTask {
            id,
            deadline,
            late_from,
            is_waiting: true.into(),
            is_running: false.into(),
            work: SpinLock::new(Some(work)),
        }
    }

    pub(in crate::timer) fn take(&self) -> Option<DueWork> {
        self.take_if(|_| true)
    }

    fn take_if(&self, wanted: impl FnOnce(&mut DueWork) -> bool) -> Option<DueWork> {
        let mut work = self.work.lock();
        work.take_if(wanted).inspect(|_| self.is_waiting.store(false, Relaxed))
    }

    /// Moves a one-shot that has not started out of the runner's reach.
    pub(super) fn withdraw(&self) -> Option<QueuedTask> {
        let work = self.take_if(|work| matches!(work, DueWork::Once(_)))?;
        Some(QueuedTask::new(self.id, self.deadline, self.late_from, work))
    }
}

/// Tasks that left a shard together, and their place in [`Batches`].
pub(in crate::timer) struct QueuedBatch {
    pub(in crate::timer) tasks: Arc<[QueuedTask]>,
    place: usize,
}

impl QueuedBatch {
    /// Starts to fetch a task a little beyond `position`, since the driver's core has them all in its cache.
    #[inline]
    pub(in crate::timer) fn prefetch_after(&self, position: usize) {
        if let Some(task) = self.tasks.get(position + 6) {
            branches::prefetch_write_data::<_, 0>(&task.id);
            branches::prefetch_write_data::<_, 0>(&task.work);
        }
    }
}

/// Every batch of which the runner still has a task, waiting or running.
#[derive(Default)]
pub(super) struct Batches(Mutex<Slab<Arc<[QueuedTask]>>>);

impl Batches {
    /// Call under the lock of the shard that `tasks` come from, so that they are never in neither place.
    pub(super) fn insert(&self, tasks: Arc<[QueuedTask]>) -> QueuedBatch {
        QueuedBatch { place: self.0.lock().insert(Arc::clone(&tasks)), tasks }
    }

    /// Says whether it was the last.
    pub(super) fn remove(&self, batch: &QueuedBatch) -> bool {
        const KEPT: usize = 1024;
        let mut batches = self.0.lock();
        batches.remove(batch.place);
        if batches.is_empty() && batches.capacity() > KEPT {
            *batches = Slab::new();
        }
        batches.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub(super) fn all(&self) -> Vec<Arc<[QueuedTask]>> {
        self.0.lock().iter().map(|(_, tasks)| Arc::clone(tasks)).collect()
    }
}
