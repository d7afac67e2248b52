//! Threads, locks and atomics. `loom-tests/sync.rs` stands in for this file when the source is model-checked.
//!
//! `Arc` is always std's, because loom has no `Weak`. Whatever a destructor then shares goes through these.

use std::cell::Cell;
pub(crate) use std::sync::atomic;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, PoisonError};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use crossbeam_utils::sync::Unparker;
// Unlike std's, this mutex backs off before it sleeps, and can be unlocked fairly, so a busy driver cannot starve a
// caller.
pub(crate) use parking_lot::{Mutex, MutexGuard};

/// For a lock that is held for nanoseconds and almost never contended. It is one byte, and unlocks with a plain store.
pub(crate) type BriefMutex<T> = spin::mutex::SpinMutex<T, Nap>;
pub(crate) type BriefMutexGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, Nap>;

/// Sleeping, unlike spinning or yielding, lets a holder of lower priority run.
pub(crate) struct Nap;

impl spin::RelaxStrategy for Nap {
    #[cold]
    fn relax() {
        thread::sleep(Duration::from_nanos(1));
    }
}

/// Chooses a size, which in a model has to be small for its limit to be reached.
pub(crate) const fn small_in_models(real: usize, _in_models: usize) -> usize {
    real
}

/// Threads come and go, so it takes more shards than cores for the busy ones to rarely share.
pub(crate) const SHARDS_PER_CORE: usize = 4;

/// Declares a thread-local whose first use needs no check.
macro_rules! per_thread {
    ($(#[$doc:meta])* static $name:ident: $type:ty = $value:expr;) => {
        thread_local! { $(#[$doc])* static $name: $type = const { $value }; }
    };
}
pub(crate) use per_thread;

/// Starts a named thread that ends by itself. It may run on all the process's cores, even if this thread is pinned.
pub(crate) fn spawn(name: String, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name).spawn(|| unpinned(body)).map(drop)
}

/// The cores that the process may use.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| unpinned(thread::available_parallelism).map_or(1, Into::into));
    *CORES
}

/// Runs `body` with the process's cores added to this thread's. Those are the main thread's, as `taskset` has it.
///
/// Only on Linux does a thread inherit the pinning of the one that started it.
fn unpinned<T>(body: impl FnOnce() -> T) -> T {
    #[cfg(target_os = "linux")]
    {
        use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_setaffinity};
        let process = Pid::from_raw(std::process::id() as i32);
        if let (Ok(own), Ok(mut all)) = (sched_getaffinity(None), sched_getaffinity(process)) {
            (0..CpuSet::MAX_CPU).filter(|&core| own.is_set(core)).for_each(|core| all.set(core));
            if all != own && sched_setaffinity(None, &all).is_ok() {
                let result = body();
                _ = sched_setaffinity(None, &own);
                return result;
            }
        }
    }
    body()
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

/// A condition variable for [`Mutex`], on std's.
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
