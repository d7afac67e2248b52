//! One scheduler's share of the work, as a state machine: events in, actions out. It has no clock, lock, thread or
//! database, so the simulation can run it through any order of events.
//!
//! A node claims a job only when it is due and a slot is free, and holds it only until that run's end is written. So
//! only the holder starts a job's runs, which makes the overlap policy hold across nodes. Whatever happens while a
//! request is under way goes into the next, so batches grow with the load.

mod clock_step;
mod lease;
mod machine;
mod maintenance;
mod messages;
mod queues;
mod runs;

pub(super) use machine::Node;
pub(super) use messages::{Action, Cancel, Config, Event, Launch, Now};
