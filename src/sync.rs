//! Threads, locks and atomics. `loom-tests/sync.rs` stands in for this file when the source is model-checked.
//!
//! `Arc` is always std's, because loom has no `Weak`. Whatever a destructor then shares goes through these.

use std::cell::Cell;
pub(crate) use std::sync::atomic;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::Instant;
use std::{io, thread};

use crossbeam_utils::sync::Unparker;
// Unlike std's, this mutex backs off before it sleeps, which halves the cost of cancelling from another thread, and it
// is eventually fair, so a busy driver cannot starve a caller.
pub(crate) use parking_lot::{Condvar, Mutex, MutexGuard};

/// Threads come and go, so it takes more shards than cores for the busy ones to rarely share.
pub(crate) const SHARDS_PER_CORE: usize = 4;

/// Declares a thread-local whose first use needs no check.
macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        thread_local! { $(#[$doc])* static $name: $type = const { $value }; }
    };
}
pub(crate) use per_thread;

/// Starts a named thread that ends by itself.
pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).spawn(body).map(drop)
}

pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, Into::into));
    *CORES
}

/// Numbers threads in the order in which they first ask.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    per_thread! { static NUMBER: Cell<usize> = Cell::new(0); }
    if NUMBER.get() == 0 {
        NUMBER.set(NEXT.fetch_add(1, Relaxed));
    }
    NUMBER.get()
}

/// Stops Linux from letting this thread's sleeps run 50 µs over. If it refuses, tasks are only that much later.
pub(crate) fn wake_punctually() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}

/// Has its own token, so user code that parks the same thread cannot swallow a wake-up.
#[derive(Default)]
pub(crate) struct Parker(crossbeam_utils::sync::Parker);

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl Parker {
    pub(crate) fn waker(&self) -> Waker {
        Arc::new(Unpark(self.0.unparker().clone())).into()
    }

    pub(crate) fn park(&self, until: Option<Instant>) {
        match until {
            Some(deadline) => self.0.park_deadline(deadline),
            None => self.0.park(),
        }
    }
}
