//! Where `join` and `shutdown` wait.

use crate::sync::{Condvar, Mutex};

#[derive(Default)]
pub(super) struct Waiters {
    checking: Mutex<()>,
    changed: Condvar,
}

impl Waiters {
    pub(super) fn wait_until(&self, done: impl Fn() -> bool) {
        let mut checking = self.checking.lock();
        while !done() {
            self.changed.wait(&mut checking);
        }
    }

    /// Call after a change that may be the one awaited, and under no lock.
    pub(super) fn wake(&self) {
        // Taking the lock orders this after a waiter's last check.
        drop(self.checking.lock());
        self.changed.notify_all();
    }
}
