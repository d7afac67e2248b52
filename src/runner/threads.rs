//! Counting a runner's threads.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::sync;

/// Starts a [`Runner`](super::Runner)'s threads and counts them, for the timer's stats. Clones share the counts.
#[derive(Clone, Debug, Default)]
pub struct Threads(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    alive: AtomicUsize,
    failed_to_start: AtomicU64,
}

/// Counts as a thread until it is dropped.
struct Alive(Threads);

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.0.alive.fetch_sub(1, Relaxed);
    }
}

impl Threads {
    /// Starts a thread, which counts as [`alive`](Self::alive) until `body` ends.
    ///
    /// # Errors
    ///
    /// If the system refuses. That is counted in [`failed_to_start`](Self::failed_to_start).
    pub fn spawn(&self, name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.0.alive.fetch_add(1, Relaxed);
        let alive = Alive(self.clone());
        self.spawn_helper(name, move || {
            let _alive = alive;
            body();
        })
    }

    /// Starts a thread that runs no tasks, and so is counted only if it fails to start.
    pub(super) fn spawn_helper(&self, name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        sync::spawn(name, body).inspect_err(|_| _ = self.0.failed_to_start.fetch_add(1, Relaxed))
    }

    /// How many threads there are to run tasks, busy or idle.
    pub fn alive(&self) -> usize {
        self.0.alive.load(Relaxed)
    }

    /// How many times the system has refused a thread.
    pub fn failed_to_start(&self) -> u64 {
        self.0.failed_to_start.load(Relaxed)
    }
}
