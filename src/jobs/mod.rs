#![doc = include_str!("../../docs/jobs.md")]

// In layers: a module uses only those of its own group and the groups above it, and never in a circle.

// What a job is.
mod error;
mod record;
mod schedule;
mod schedule_text;

mod job;

// What becomes of it: pure functions of a job, its state and a time.
mod attendance;
mod state;
mod timetable;

mod rules;

// Keeping it.
mod format;
mod report;
mod store;

mod clock;
mod command;
mod entry;
mod retention;

mod plan;
mod status;

mod transaction;

// Running it.
mod calls;
mod requests;

mod async_scheduler;
mod node;

mod scheduler;

mod trigger;

mod shell;

mod builder;

#[cfg(test)]
mod simulation;
mod testing;

pub use async_scheduler::AsyncScheduler;
pub use builder::SchedulerBuilder;
pub use command::Command;
pub use error::{Cause, Error};
pub use job::{Job, Misfire, Overlap};
pub use record::{Outcome, OutcomeKind, Record, RecordPage, RecordQuery};
pub use schedule::Schedule;
pub use scheduler::Scheduler;
pub use status::{Health, JobState, JobStatus, NodeStatus};
pub use store::Store;
pub use trigger::Trigger;

#[cfg(doctest)]
#[doc = include_str!("../../docs/jobs-operating.md")]
struct Operating;
