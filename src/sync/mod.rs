//! Threads, locks and atomics. `loom-tests/sync.rs` stands in for this module when the source is model-checked.
//!
//! `Arc` is always std's, because loom has no `Weak`. Whatever a destructor then shares goes through these.

mod condvar;
mod spin_lock;
mod thread;

pub(crate) use std::sync::atomic;

pub(crate) use condvar::Condvar;
pub(crate) use parking_lot::{Mutex, MutexGuard};
pub(crate) use spin_lock::{FairSpinLock, SpinGuard, SpinLock};
pub(crate) use thread::{Parker, cores, spawn, thread_number, wake_punctually};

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
