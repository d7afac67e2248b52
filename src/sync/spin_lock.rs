//! Locks that are released with a plain store.
//!
//! Atomic read-modify-writes are most of what scheduling or cancelling costs, and a mutex that parks its waiters needs
//! a second one to unlock. These save that by having a waiter poll instead, which is rare and brief.

use std::time::Duration;
use std::{hint, thread};

use parking_lot::Mutex;
use spin::RelaxStrategy;

/// One byte, for a lock that is held for nanoseconds and almost never contended.
pub(crate) type SpinLock<T> = spin::mutex::SpinMutex<T, Nap>;
pub(crate) type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T, Nap>;

/// Sleeping, unlike spinning or yielding, lets a holder run that was preempted or has a lower priority.
pub(crate) struct Nap;

impl RelaxStrategy for Nap {
    #[cold]
    fn relax() {
        thread::sleep(Duration::from_micros(10));
    }
}

/// For a lock that the driver holds for microseconds, again and again. Two waiters poll, and any others park.
///
/// The second is often the driver. If it parked, then waking it could put the first off its core for a whole time slice.
#[derive(Default)]
pub(crate) struct FairSpinLock<T> {
    lock: SpinLock<T>,
    /// Held by the waiter that is first in line, and by the one behind it.
    first: SpinLock<()>,
    second: Mutex<()>,
}

impl<T> FairSpinLock<T> {
    pub(crate) fn new(value: T) -> Self {
        FairSpinLock { lock: SpinLock::new(value), first: SpinLock::new(()), second: Mutex::new(()) }
    }

    /// Locks after the waiter that is first in line, which one that locks in a loop would otherwise starve.
    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinGuard<'_, T> {
        let free = if self.first.is_locked() { None } else { self.lock.try_lock() };
        free.unwrap_or_else(|| self.wait())
    }

    #[cold]
    fn wait(&self) -> SpinGuard<'_, T> {
        let second = self.second.lock();
        let _first = spin_then_nap(&self.first);
        drop(second);
        spin_then_nap(&self.lock)
    }
}

fn spin_then_nap<T>(lock: &SpinLock<T>) -> SpinGuard<'_, T> {
    /// About as long as the driver's longest hold.
    const SPINS: usize = 1000;
    let attempt = |_| {
        hint::spin_loop();
        if lock.is_locked() { None } else { lock.try_lock() }
    };
    (0..SPINS).find_map(attempt).unwrap_or_else(|| lock.lock())
}
