//! A timing-wheel engine for servers that set, postpone and cancel millions of timeouts.
//!
//! | You want | Use | Feature |
//! |---|---|---|
//! | deadlines in your own event loop, with no thread or clock | [`Wheel`] | none; `no_std` with `alloc` |
//! | the same in `Instant`s, or by your own key | [`InstantWheel`], [`ExpiringMap`]; see the [`wheel_guide`] | `std` |
//! | closures run later, once or repeatedly | [`Timer`]; see the [`guide`] | `std` (default) |
//! | async sleeps, timeouts and intervals on any executor | [`time`] | `std`; `tokio`, `tower`, `hyper`, `stream`, `test-util` |
//! | closures run on a calendar | `cron` | `cron` |
//! | jobs that survive restarts, on one node or many | `jobs` | `jobs`, `postgres` |
//!
//! ```
//! use std::time::Duration;
//!
//! let timer = tickwheel::Timer::new();
//! let idle = timer.schedule(Duration::from_secs(30), || println!("connection idle"))?;
//! timer.reset(idle, Duration::from_millis(10));
//! timer.join();
//! # Ok::<(), tickwheel::Rejected>(())
//! ```

// `loom-tests` compiles this file too, and its unit tests must not run there, outside a model.
// A plain `cfg` would show as a badge on every page of the docs.
#![cfg_attr(tickwheel_loom, cfg(not(test)))]
#![cfg_attr(not(any(feature = "std", test)), no_std)]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![deny(unsafe_code)]

extern crate alloc;

mod wheel;

pub use wheel::{Expired, Key, Wheel};

#[cfg(feature = "std")]
mod cadence;
#[cfg(feature = "std")]
mod clock;
#[cfg(feature = "std")]
mod error;
#[cfg(feature = "std")]
mod instant_wheel;
#[cfg(feature = "std")]
pub mod runner;
#[cfg(feature = "std")]
#[cfg_attr(tickwheel_loom, path = "../loom-tests/sync.rs")]
mod sync;
#[cfg(feature = "std")]
mod task;
#[cfg(feature = "std")]
pub mod time;
#[cfg(feature = "std")]
mod timer;

#[cfg(feature = "std")]
pub use {
    cadence::Cadence,
    clock::{ManualClock, When},
    error::{BuildError, GlobalInUse, Rejected},
    instant_wheel::InstantWheel,
    runner::Runner,
    task::{Task, TaskId},
    time::{EnterGuard, ExpiringMap},
    timer::{Builder, Driver, Lateness, Run, Stats, TaskGuard, Timer},
};

#[cfg(feature = "cron")]
pub mod cron;
#[cfg(any(feature = "jobs", feature = "postgres"))]
pub mod jobs;

#[cfg(feature = "cron")]
pub use jiff;

#[cfg(all(any(doc, doctest), feature = "std"))]
#[doc = include_str!("../docs/timer.md")]
pub mod guide {}

#[cfg(all(any(doc, doctest), feature = "std"))]
#[doc = include_str!("../docs/wheel.md")]
pub mod wheel_guide {}

#[cfg(all(doctest, feature = "std"))]
#[doc = include_str!("../README.md")]
struct Readme;
