//! `tickwheel::time`.

mod delay_queue;
mod executors;
#[cfg(feature = "hyper")]
mod http;
mod interval;
mod sleep;
#[path = "../support/mod.rs"]
mod support;
