//! The node's I/O: it turns actions into requests, runs and log lines, and their results into events.

mod alarms;
mod attempt;
mod callers;
mod connection_thread;
mod dispatch;
mod handlers;
mod role;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;
mod worker;

pub(super) use dispatch::{OnRecord, Parts, Shell};
pub(super) use handlers::Handler;
