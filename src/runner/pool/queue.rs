//! The tasks that wait for a worker.

use std::collections::VecDeque;

use crate::task::{Batch, Task};

/// Room that an empty queue keeps.
const KEPT: usize = 4096;

pub(super) enum Item {
    Task(Task),
    /// It stays in the queue while workers take its tasks, so that one which blocks holds up none of the others.
    Batch(Batch),
}

impl Item {
    fn len(&self) -> usize {
        if let Item::Batch(batch) = self { batch.len() } else { 1 }
    }

    /// Runs one task, or if the worker `stays`, all that other workers do not take. It calls `on_start` before each.
    #[inline]
    pub(super) fn run(self, stays: bool, mut on_start: impl FnMut()) {
        match self {
            Item::Task(task) => {
                on_start();
                task.run();
            }
            Item::Batch(batch) => while batch.run_next(&mut on_start) && stays {},
        }
    }
}

/// Its counts are of tasks, and wrap. Workers take tasks from a batch without the pool's lock, so `len` can fall under it.
#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Item>,
    added: usize,
    /// The tasks of the items that have left.
    removed: usize,
}

impl Queue {
    pub(super) fn extend(&mut self, items: impl Iterator<Item = Item>) {
        self.items.extend(items.inspect(|item| self.added = self.added.wrapping_add(item.len())));
    }

    /// What a worker should take its next task from. That can be a batch with none left, to drop outside the lock.
    pub(super) fn next(&mut self) -> Option<Item> {
        if let Some(Item::Batch(batch)) = self.items.front()
            && batch.taken() < batch.len()
        {
            return Some(Item::Batch(batch.clone()));
        }
        self.items.pop_front().inspect(|item| self.removed = self.removed.wrapping_add(item.len()))
    }

    /// How many tasks workers have taken.
    pub(super) fn taken(&self) -> usize {
        let from_first = if let Some(Item::Batch(batch)) = self.items.front() { batch.taken() } else { 0 };
        self.removed.wrapping_add(from_first)
    }

    pub(super) fn len(&self) -> usize {
        self.added.wrapping_sub(self.taken())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn shrink(&mut self) {
        self.items.shrink_to(KEPT);
    }
}
