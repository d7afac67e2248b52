//! The synchronisation primitives: std's, or loom's when `loom-tests` compiles this source.
//!
//! `Arc` is always std's, because loom has no `Weak`. Whatever a destructor then shares goes through these.

use std::io;
use std::sync::PoisonError;
use std::time::Duration;

pub(crate) use imp::{MutexGuard, atomic};
#[cfg(tickwheel_loom)]
use loom::{sync as imp, thread};
pub(crate) use os::{Parker, cores, thread_number};
#[cfg(not(tickwheel_loom))]
use std::{sync as imp, thread};

/// Declares a thread-local whose first use needs no check.
macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        #[cfg(not(tickwheel_loom))]
        std::thread_local! { $(#[$doc])* static $name: $type = const { $value }; }
        #[cfg(tickwheel_loom)]
        loom::thread_local! { $(#[$doc])* static $name: $type = $value; }
    };
}
pub(crate) use per_thread;

/// A mutex without poisoning: no user code runs under any of ours.
#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(imp::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Mutex(imp::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Condvar(imp::Condvar);

impl Condvar {
    pub(crate) fn wait<'a, T>(&self, guard: MutexGuard<'a, T>, at_most: Option<Duration>) -> MutexGuard<'a, T> {
        match at_most {
            Some(timeout) => self.0.wait_timeout(guard, timeout).unwrap_or_else(PoisonError::into_inner).0,
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Starts a named thread that ends by itself.
pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let builder = thread::Builder::new().name(name);
    #[cfg(tickwheel_loom)]
    let builder = builder.stack_size(1 << 16);
    builder.spawn(body).map(drop)
}

#[cfg(not(tickwheel_loom))]
mod os {
    use std::cell::Cell;
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
    use std::task::Waker;
    use std::time::Instant;

    use crossbeam_utils::sync::Unparker;

    pub(crate) fn cores() -> usize {
        static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, Into::into));
        *CORES
    }

    /// Numbers threads in the order in which they first ask.
    #[inline]
    pub(crate) fn thread_number() -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        thread_local! { static NUMBER: Cell<usize> = const { Cell::new(0) }; }
        if NUMBER.get() == 0 {
            NUMBER.set(NEXT.fetch_add(1, Relaxed));
        }
        NUMBER.get()
    }

    /// Has its own token, so user code that parks the same thread cannot swallow a wake-up.
    #[derive(Default)]
    pub(crate) struct Parker(crossbeam_utils::sync::Parker);

    struct Unpark(Unparker);

    impl std::task::Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.unpark();
        }
    }

    impl Parker {
        pub(crate) fn waker(&self) -> Waker {
            std::sync::Arc::new(Unpark(self.0.unparker().clone())).into()
        }

        pub(crate) fn park(&self, until: Option<Instant>) {
            match until {
                Some(deadline) => self.0.park_deadline(deadline),
                None => self.0.park(),
            }
        }
    }
}

#[cfg(tickwheel_loom)]
#[path = "../loom-tests/os.rs"]
mod os;
