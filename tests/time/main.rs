//! `tickwheel::time`.

mod context;
mod delay_queue;
mod executors;
mod expiring_map;
#[cfg(feature = "hyper")]
mod http;
#[cfg(feature = "tokio")]
mod idle_timeout;
mod instant;
mod interval;
#[cfg(feature = "test-util")]
mod paused;
mod sleep;
#[path = "../support/mod.rs"]
mod support;
#[cfg(feature = "tower")]
mod tower;
