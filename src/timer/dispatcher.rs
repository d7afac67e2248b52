//! The driver's calls to its runner.

use super::common::Common;
use super::shard::BUDGET;
use crate::runner::Runner;
use crate::task::{Batch, Task};

/// Gathers small batches, since each call of a runner may have to wake a thread.
pub(super) struct Dispatcher {
    /// Dropped after shutdown, so that its threads end although sleeps go on.
    runner: Option<Box<dyn Runner>>,
    batches: Vec<Batch>,
    /// The tasks in `batches`.
    gathered: usize,
    /// Empty between calls, and kept for its capacity.
    tasks: Vec<Task>,
}

impl Dispatcher {
    pub(super) fn new(runner: Box<dyn Runner>) -> Dispatcher {
        Dispatcher { runner: Some(runner), batches: Vec::new(), gathered: 0, tasks: Vec::new() }
    }

    pub(super) fn push(&mut self, common: &Common, batch: Batch) {
        self.gathered += batch.len();
        self.batches.push(batch);
        if self.gathered >= BUDGET / 2 {
            self.flush(common);
        }
    }

    /// Gives the runner all that has been pushed.
    pub(super) fn flush(&mut self, Common { catcher, .. }: &Common) {
        self.gathered = 0;
        let mut runner = self.runner.as_mut().filter(|_| !self.batches.is_empty());
        if let Some(runner) = &mut runner {
            catcher.call(None, || runner.run_batches(&mut self.batches));
        }
        self.batches.drain(..).for_each(|batch| self.tasks.extend(batch.into_tasks()));
        let mut tasks = self.tasks.drain(..);
        if let Some(runner) = runner.filter(|_| tasks.len() > 0) {
            catcher.call(None, || runner.run_all(&mut tasks));
            // What a runner left, or had not reached when it panicked.
            tasks.for_each(|task| catcher.call(Some(task.id()), || runner.run(task)));
        }
    }

    pub(super) fn close(&mut self, common: &Common) {
        common.catcher.drop(None, self.runner.take());
    }
}
