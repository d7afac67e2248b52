//! A task on its way from the driver to a thread that runs it.

use std::fmt;
use std::sync::Arc;

use super::lifecycle::Batch;
use super::repeat::DueRun;
use super::work::Closure;
use crate::sync::atomic::Ordering::Relaxed;

/// A due task, as a [`Runner`](crate::Runner) receives it.
///
/// If it is dropped without [`run`](Self::run) it counts as discarded; a repeat then goes on to its next run.
pub struct Task {
    job: Option<Job>,
    batch: Arc<Batch>,
}

pub(super) enum Job {
    Once(Closure),
    Repeat(Box<DueRun>),
}

impl Task {
    pub(super) fn new(job: Job, batch: Arc<Batch>) -> Task {
        Task { job: Some(job), batch }
    }

    /// Runs the task on this thread. A panic in it is caught and reported.
    pub fn run(mut self) {
        let engine = self.batch.engine();
        match self.job.take() {
            Some(Job::Once(task)) => {
                engine.limit.release();
                engine.shield.call(|| task.call());
            }
            Some(Job::Repeat(due)) => due.run(&self.batch),
            None => {}
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let Some(job) = self.job.take() else { return };
        let engine = self.batch.engine();
        engine.counters.discarded.fetch_add(1, Relaxed);
        match job {
            Job::Once(task) => {
                engine.limit.release();
                engine.shield.drop(task);
            }
            Job::Repeat(due) => due.skip(&self.batch),
        }
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task").finish_non_exhaustive()
    }
}
