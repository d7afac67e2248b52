//! Waiting under a [`Mutex`](parking_lot::Mutex), in a way that is safe across `fork`.

use std::sync::PoisonError;
use std::time::Duration;

use parking_lot::MutexGuard;

/// A condition variable on std's.
///
/// parking_lot's keeps its waiters in one table for the whole process. In the child of a `fork`, that table would point
/// into the stacks of idle threads that are gone, and whose memory the child's own threads are given.
#[derive(Default)]
pub(crate) struct Condvar {
    waiting: std::sync::Mutex<usize>,
    changed: std::sync::Condvar,
}

impl Condvar {
    pub(crate) fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        self.wait_for(guard, Duration::MAX);
    }

    pub(crate) fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, timeout: Duration) {
        // Locked before `guard` is released, so that no notification falls in between.
        let mut waiting = self.waiting();
        *waiting += 1;
        MutexGuard::unlocked(guard, || {
            *self.changed.wait_timeout(waiting, timeout).unwrap_or_else(PoisonError::into_inner).0 -= 1;
        });
    }

    pub(crate) fn notify_one(&self) {
        if *self.waiting() > 0 {
            self.changed.notify_one();
        }
    }

    pub(crate) fn notify_all(&self) {
        if *self.waiting() > 0 {
            self.changed.notify_all();
        }
    }

    fn waiting(&self) -> std::sync::MutexGuard<'_, usize> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
