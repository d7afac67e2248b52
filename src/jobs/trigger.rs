//! One call of a handler.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use jiff::Timestamp;

use super::builder::Handler;
use super::error::describe;
use super::node::Node;
use super::rules::Ending;
use super::state::Current;
use super::{Job, Outcome, Scheduler};
use crate::TaskId;

const MAX_MESSAGE_LEN: usize = 1024;

thread_local! { static IN_HANDLER: Cell<bool> = const { Cell::new(false) }; }

pub(super) fn in_handler() -> bool {
    IN_HANDLER.get()
}

/// One attempt at one occurrence of a job, as its handler sees it.
///
/// An occurrence is run again after a crash, so [`job_id`](Self::job_id) and [`scheduled_at`](Self::scheduled_at)
/// together are the key with which to make a handler idempotent.
pub struct Trigger {
    node: Arc<Node>,
    job: Arc<Job>,
    current: Current,
    flight: Arc<Flight>,
    times_out: Option<Instant>,
}

/// What a handler's thread and its node tell each other.
#[derive(Default)]
pub(super) struct Flight {
    /// Which of the job's starts this is.
    pub(super) start: u64,
    cancelled: AtomicBool,
    /// The handler has been told to give up, so its return says nothing of whether the work was done.
    noticed: AtomicBool,
    /// The timer's task that calls the handler.
    pub(super) task: OnceLock<TaskId>,
    pub(super) ending: OnceLock<Ending>,
}

impl Flight {
    pub(super) fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }
}

impl Trigger {
    pub(super) fn new(node: Arc<Node>, job: Arc<Job>, current: Current, start: u64) -> Trigger {
        Trigger { node, job, current, flight: Arc::new(Flight { start, ..Flight::default() }), times_out: None }
    }

    pub(super) fn flight(&self) -> Arc<Flight> {
        Arc::clone(&self.flight)
    }

    /// The job's id.
    pub fn job_id(&self) -> &str {
        &self.job.id
    }

    /// When the occurrence was due. It is the same for every attempt.
    pub fn scheduled_at(&self) -> Timestamp {
        self.current.occurrence.at
    }

    /// Which attempt this is, from 1. Both retries and runs after an interruption count.
    pub fn attempt(&self) -> u32 {
        self.current.attempt
    }

    /// The job's payload.
    pub fn payload(&self) -> &[u8] {
        &self.job.payload
    }

    /// Whether the handler should stop. Once true it stays true.
    ///
    /// | Why | What follows |
    /// |---|---|
    /// | the job's timeout | a failed attempt |
    /// | a newer occurrence replaces it, or the job was removed | it is recorded as cancelled |
    /// | the scheduler is shutting down, or cannot keep its lease | it is run again, whatever the handler returns |
    pub fn is_cancelled(&self) -> bool {
        if self.is_disowned() || self.node.is_stopping() {
            self.flight.noticed.store(true, Relaxed);
        }
        self.flight.noticed.load(Relaxed) || self.has_timed_out()
    }

    /// The scheduler it runs on. Unlike a clone captured by the handler, this does not keep it going for ever.
    pub fn scheduler(&self) -> Scheduler {
        Scheduler::borrowing(Arc::clone(&self.node))
    }

    fn is_disowned(&self) -> bool {
        self.flight.cancelled.load(Relaxed) || self.node.lease_has_lapsed()
    }

    fn has_timed_out(&self) -> bool {
        self.times_out.is_some_and(|at| at <= self.node.timer.now())
    }

    pub(super) fn run(mut self, handler: &Handler) {
        // The process may have been frozen since the commit.
        if self.is_disowned() {
            return;
        }
        self.times_out = self.job.spec.timeout.and_then(|timeout| self.node.timer.now().checked_add(timeout));
        let outer = IN_HANDLER.replace(true);
        let result = panic::catch_unwind(AssertUnwindSafe(|| handler(&self).map_err(|error| describe(&*error))));
        IN_HANDLER.set(outer);
        let outcome = match result.unwrap_or_else(|panic| Err(describe_panic(&*panic))) {
            _ if self.flight.noticed.load(Relaxed) => Outcome::Interrupted,
            _ if self.has_timed_out() => Outcome::TimedOut,
            Err(message) => Outcome::Failed(message[..message.floor_char_boundary(MAX_MESSAGE_LEN)].to_owned()),
            Ok(()) => Outcome::Succeeded,
        };
        if matches!(outcome, Outcome::Failed(_) | Outcome::TimedOut) {
            tracing::warn!(job = self.job_id(), attempt = self.attempt(), ?outcome, "a job's attempt failed");
        }
        _ = self.flight.ending.set(Ending { outcome, at: self.node.now() });
    }
}

/// A trigger whose handler was never called has been interrupted.
impl Drop for Trigger {
    fn drop(&mut self) {
        self.flight.ending.get_or_init(|| Ending { outcome: Outcome::Interrupted, at: self.node.now() });
    }
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", message.unwrap_or("no message"))
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger")
            .field("job_id", &self.job_id())
            .field("scheduled_at", &self.scheduled_at())
            .field("attempt", &self.attempt())
            .finish_non_exhaustive()
    }
}
