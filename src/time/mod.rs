//! Async sleeps, timeouts and intervals with tokio's API, on any executor.
//!
#![doc = include_str!("../../docs/async.md")]

mod context;
pub mod delay_queue;
pub mod error;
mod expiring_map;
mod fairness;
#[cfg(feature = "hyper")]
mod hyper;
#[cfg(feature = "tokio")]
mod idle_timeout;
mod instant;
mod interval;
#[cfg_attr(not(feature = "test-util"), path = "never_paused.rs")]
mod paused;
mod shortlist;
mod sleep;
mod timeout;
#[cfg(feature = "tower")]
mod tower;
mod virtual_time;

pub use std::time::Duration;

#[doc(no_inline)]
pub use crate::instant_wheel::InstantWheel;

pub use context::EnterGuard;
#[doc(inline)]
pub use delay_queue::DelayQueue;
pub use expiring_map::ExpiringMap;
#[cfg(feature = "tokio")]
pub use idle_timeout::IdleTimeout;
pub use instant::{Instant, now};
pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
pub use timeout::{FutureExt, Timeout, timeout, timeout_at};
#[cfg(feature = "test-util")]
#[doc(no_inline)]
pub use tokio::time::{advance, pause, resume};
#[cfg(feature = "tower")]
pub use tower::{ResponseFuture, TimeoutLayer, TimeoutService};
