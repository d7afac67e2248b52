//! Async sleeps, timeouts and intervals with tokio's API, on any executor.
//!
#![doc = include_str!("../../docs/async.md")]

mod context;
pub mod delay_queue;
pub mod error;
mod fairness;
#[cfg(feature = "hyper")]
mod hyper;
mod interval;
mod shortlist;
mod sleep;
mod timeout;
mod virtual_time;

pub use std::time::{Duration, Instant};

pub use context::{EnterGuard, now};
#[doc(inline)]
pub use delay_queue::DelayQueue;
pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{Timeout, timeout, timeout_at};
