//! Async sleeps, timeouts and intervals with tokio's API, on any executor.
//!
#![doc = include_str!("../../docs/async.md")]

mod context;
pub mod delay_queue;
pub mod error;
mod fairness;
#[cfg(feature = "hyper")]
mod hyper;
mod instant;
mod interval;
mod shortlist;
mod sleep;
mod timeout;
mod virtual_time;

pub use std::time::Duration;

pub use context::EnterGuard;
#[doc(inline)]
pub use delay_queue::DelayQueue;
pub use instant::{Instant, now};
pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Timeout, timeout, timeout_at};
