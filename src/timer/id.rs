//! Naming a task, and tying it to a scope.

use std::num::NonZeroU64;

use super::Timer;
use crate::{Key, When};

/// Names one task of one [`Timer`]. A spent id, or another timer's, finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TaskId {
    sequence: NonZeroU64,
    /// The shard above the key's index. As two words, an id travels in registers.
    location: u64,
}

impl TaskId {
    #[inline]
    pub(super) fn new(key: Key, shard: usize) -> TaskId {
        TaskId { sequence: key.sequence, location: (shard as u64) << 32 | u64::from(key.index) }
    }

    #[inline]
    pub(super) fn key(self) -> Key {
        Key { sequence: self.sequence, index: self.location as u32 }
    }

    #[inline]
    pub(super) fn shard(self) -> usize {
        (self.location >> 32) as usize
    }
}

/// Cancels a task when dropped. See [`Timer::guard`].
#[derive(Debug)]
#[must_use = "dropping the guard cancels the task"]
pub struct TaskGuard {
    /// Absent once detached.
    pub(super) timer: Option<Timer>,
    pub(super) id: TaskId,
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
