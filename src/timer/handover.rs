//! What a [`Task`] does when it is run or dropped.

use std::panic::RefUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::engine::{Engine, KeepAlive};
use super::tasks::{Body, DueWork, QueuedBatch, QueuedTask};
use crate::clock::Deadline;
use crate::task::{Batch, Source, Task, TaskId};

/// Tasks that the runner has. `join` and `shutdown` wait until it has run or dropped them all.
pub(super) struct HandedOver {
    engine: KeepAlive,
    batch: QueuedBatch,
    /// The tick of the turn that took them.
    tick: u64,
}

impl RefUnwindSafe for HandedOver {}

impl HandedOver {
    pub(super) fn batch(engine: &Arc<Engine>, batch: QueuedBatch, tick: u64) -> Batch {
        let len = batch.tasks.len();
        Batch::new(HandedOver { engine: KeepAlive::new(engine), batch, tick }, len)
    }

    /// Makes or skips one run of a repeat, and then each that is to be made up at once.
    fn repeat(&self, id: TaskId, due: (Deadline, Body), runs: bool) {
        let mut due = Some(due);
        while let Some((deadline, mut body)) = due {
            let next = body(id, &deadline, runs);
            due = self.engine.tasks.rearm(&self.engine.common, id, (body, next), self.tick);
        }
    }
}

impl Source for HandedOver {
    fn id(&self, position: usize) -> TaskId {
        self.batch.tasks[position].id
    }

    fn deadline(&self, position: usize) -> Instant {
        self.engine.common.clock.instant(self.batch.tasks[position].deadline)
    }

    fn run(&self, position: usize) {
        let (Engine { common, tasks, .. }, task) = (&**self.engine, &self.batch.tasks[position]);
        self.batch.prefetch_after(position);
        let Some(work) = task.take() else { return };
        if matches!(work, DueWork::Repeat(_)) && !tasks.contains(task.id) {
            // It has been cancelled since it was handed over.
            return common.catcher.drop(Some(task.id), work);
        }
        task.is_running.store(true, Relaxed);
        common.lateness.record(common.clock.now_or_earlier().saturating_sub(task.late_from), 1);
        match work {
            DueWork::Once(closure) => {
                tasks.dequeue();
                common.catcher.run(task.id, || closure.call());
            }
            DueWork::Repeat(due) => self.repeat(task.id, *due, true),
        }
        task.is_running.store(false, Relaxed);
    }

    fn discard(&self, position: usize) {
        let (Engine { common, tasks, .. }, task) = (&**self.engine, &self.batch.tasks[position]);
        let Some(work) = task.take() else { return };
        tasks.count_discarded();
        match work {
            DueWork::Once(closure) => {
                tasks.dequeue();
                common.catcher.drop(Some(task.id), closure);
            }
            DueWork::Repeat(due) => self.repeat(task.id, *due, false),
        }
    }
}

impl Drop for HandedOver {
    fn drop(&mut self) {
        self.engine.tasks.finish(&self.batch);
    }
}

/// One-shots that `shutdown_now` has returned. The timer has no more to do with them than to report their panics.
pub(super) struct HandedBack {
    engine: Arc<Engine>,
    tasks: Vec<QueuedTask>,
}

impl RefUnwindSafe for HandedBack {}

impl HandedBack {
    /// Shuts the timer down, and gives the one-shots that had not started, by deadline.
    pub(super) fn tasks(engine: &Arc<Engine>) -> Vec<Task> {
        let mut tasks = Vec::new();
        engine.close_with(|id, deadline, work| match work.into_once() {
            Ok(closure) => tasks.push(QueuedTask::new(id, deadline, deadline, DueWork::Once(closure))),
            Err(repeat) => engine.common.catcher.drop(Some(id), repeat),
        });
        tasks.append(&mut engine.tasks.withdraw_queued());
        tasks.sort_unstable_by_key(|task| (task.deadline, task.id.key().sequence()));
        let len = tasks.len();
        Batch::new(HandedBack { engine: Arc::clone(engine), tasks }, len).into_tasks().collect()
    }
}

impl Source for HandedBack {
    fn id(&self, position: usize) -> TaskId {
        self.tasks[position].id
    }

    fn deadline(&self, position: usize) -> Instant {
        self.engine.common.clock.instant(self.tasks[position].deadline)
    }

    fn run(&self, position: usize) {
        if let Some(DueWork::Once(closure)) = self.tasks[position].take() {
            self.engine.common.catcher.run(self.id(position), || closure.call());
        }
    }

    fn discard(&self, position: usize) {
        self.engine.common.catcher.drop(Some(self.id(position)), self.tasks[position].take());
    }
}
