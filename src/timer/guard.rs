//! Tying a task to a scope.

use super::handle::Timer;
use crate::clock::When;
use crate::task::TaskId;

impl Timer {
    /// Ties a task to a value: when the guard is dropped, the task is cancelled. The guard counts as a clone.
    pub fn guard(&self, id: TaskId) -> TaskGuard {
        TaskGuard { timer: Some(self.clone()), id }
    }
}

/// Cancels a task when dropped. See [`Timer::guard`].
#[derive(Debug)]
#[must_use = "dropping the guard cancels the task"]
pub struct TaskGuard {
    /// Absent once detached.
    timer: Option<Timer>,
    id: TaskId,
}

impl TaskGuard {
    /// The task's id.
    pub fn id(&self) -> TaskId {
        self.id
    }

    /// As [`Timer::reset`].
    pub fn reset(&self, when: impl Into<When>) -> bool {
        self.timer.as_ref().is_some_and(|timer| timer.reset(self.id, when))
    }

    /// Gives up the guard and leaves the task scheduled.
    pub fn detach(mut self) -> TaskId {
        self.timer = None;
        self.id
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        if let Some(timer) = &self.timer {
            timer.cancel(self.id);
        }
    }
}
