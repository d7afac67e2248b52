#![doc = include_str!("../../docs/jobs.md")]

mod builder;
mod error;
mod job;
mod node;
mod record;
mod rules;
mod schedule;
mod schedule_text;
mod scheduler;
mod state;
mod store;
mod trigger;

pub use builder::SchedulerBuilder;
pub use error::Error;
pub use job::{Job, JobStatus, Misfire, Overlap};
pub use record::{Outcome, Record};
pub use schedule::Schedule;
pub use scheduler::Scheduler;
pub use store::Store;
pub use trigger::Trigger;
