//! Starting, numbering and parking threads.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::Instant;
use std::{io, thread};

use crossbeam_utils::sync::Unparker;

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
    thread_local! { static NUMBER: Cell<usize> = const { Cell::new(0) }; }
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
