//! A timing-wheel engine.

// `loom-tests` compiles this file too, and its unit tests must not run there, outside a model.
#![cfg(not(all(tickwheel_loom, test)))]
#![cfg_attr(not(any(feature = "std", test)), no_std)]
#![deny(unsafe_code)]

extern crate alloc;

mod wheel;

pub use wheel::{Expired, Key, Wheel};

#[cfg(feature = "std")]
mod cadence;
#[cfg(feature = "std")]
mod clock;
#[cfg(feature = "std")]
pub mod runner;
#[cfg(feature = "std")]
#[cfg_attr(tickwheel_loom, path = "../loom-tests/sync.rs")]
mod sync;
#[cfg(feature = "std")]
pub mod time;
#[cfg(feature = "std")]
mod timer;

#[cfg(feature = "std")]
pub use {
    cadence::Cadence,
    clock::{ManualClock, When},
    runner::Runner,
    time::EnterGuard,
    timer::{BuildError, Builder, Driver, Lateness, Rejected, Run, Stats, Task, TaskGuard, TaskId, Timer},
};
