//! What `src/sync.rs` takes from the operating system, as loom can model it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};
use std::time::Instant;

use super::{Condvar, Mutex};

pub(crate) fn cores() -> usize {
    2
}

/// Starts again with each execution, which must take the same path for the same schedule.
pub(crate) fn thread_number() -> usize {
    loom::lazy_static! { static ref NEXT: AtomicUsize = AtomicUsize::new(0); }
    loom::thread_local! { static NUMBER: usize = NEXT.fetch_add(1, Relaxed); }
    NUMBER.with(|number| *number)
}

#[derive(Default)]
pub(crate) struct Parker(Arc<Token>);

#[derive(Default)]
struct Token {
    available: Mutex<bool>,
    changed: Condvar,
}

impl Wake for Token {
    fn wake(self: Arc<Self>) {
        *self.available.lock() = true;
        self.changed.notify_one();
    }
}

impl Parker {
    pub(crate) fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    /// Never times out, so a lost wake-up is a deadlock, which loom reports.
    pub(crate) fn park(&self, _until: Option<Instant>) {
        let mut available = self.0.available.lock();
        while !std::mem::take(&mut *available) {
            available = self.0.changed.wait(available, None);
        }
    }
}
