//! Calling a handler, blocking or async, and telling the node how that ended.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{error, thread};

use tracing::Span;

use super::role::{ROLE, Role};
use crate::jobs::error::describe;
use crate::jobs::node::Event;
use crate::jobs::record::Outcome;
use crate::jobs::requests::RunId;
use crate::jobs::rules::Ending;
use crate::jobs::trigger::{Clocks, Trigger};

const MAX_MESSAGE_LEN: usize = 1024;

pub(in crate::jobs) type HandlerResult = Result<(), Box<dyn error::Error + Send + Sync>>;
pub(in crate::jobs) type Blocking = Arc<dyn Fn(&Trigger) -> HandlerResult + Send + Sync>;

/// The node, as an attempt sees it.
pub(super) trait Inbox: Send + Sync {
    fn send(&self, event: Event);
    /// Whatever was to run an attempt of this handler has dropped it, and so will run no others.
    fn executor_failed(&self, handler: usize);
    fn clocks(&self) -> &Clocks;
}

/// Dropping it ends the run, so the node hears of that exactly once, whatever becomes of the task that has it.
pub(super) struct Attempt {
    pub inbox: Arc<dyn Inbox>,
    pub run: RunId,
    pub handler: usize,
    pub trigger: Trigger,
    pub outcome: Option<Outcome>,
}

impl Attempt {
    pub(super) fn call(mut self, handler: &Blocking) {
        // The process may have been frozen since the commit.
        if !self.trigger.signal.notice() {
            let span = self.begin();
            let result = as_handler(|| span.in_scope(|| handler(&self.trigger)).map_err(|error| describe(&*error)));
            self.finish(result);
        }
    }

    pub(super) fn begin(&self) -> Span {
        let Trigger { job, scheduled_at, attempt, shard, signal, .. } = &self.trigger;
        if let Some(at) = job.spec.timeout.and_then(|timeout| self.inbox.clocks().clock.steady().checked_add(timeout)) {
            _ = signal.times_out.set(at);
            self.inbox.send(Event::Began(self.run, at));
        }
        let span = || tracing::info_span!("job", job = job.id, handler = job.handler, %scheduled_at, attempt, shard);
        // A subscriber's panic is not the job's failure.
        panic::catch_unwind(AssertUnwindSafe(span)).unwrap_or_else(|_| Span::none())
    }

    pub(super) fn finish(&mut self, result: thread::Result<Result<(), String>>) {
        let signal = &self.trigger.signal;
        self.outcome = Some(match result.unwrap_or_else(|panic| Err(describe_panic(&*panic))) {
            _ if signal.was_noticed() => Outcome::Interrupted,
            _ if signal.has_timed_out() => Outcome::TimedOut,
            Err(message) => Outcome::Failed(message[..message.floor_char_boundary(MAX_MESSAGE_LEN)].to_owned()),
            Ok(()) => Outcome::Succeeded,
        });
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let signal = &self.trigger.signal;
        let outcome = match self.outcome.take() {
            Some(outcome) => outcome,
            None if signal.has_timed_out() => Outcome::TimedOut,
            None => {
                if !signal.was_noticed() && !signal.is_unwanted() {
                    self.inbox.executor_failed(self.handler);
                }
                Outcome::Interrupted
            }
        };
        self.inbox.send(Event::Ended(self.run, Ending { outcome, at: self.inbox.clocks().clock.wall() }));
    }
}

pub(super) fn as_handler<T>(work: impl FnOnce() -> T) -> thread::Result<T> {
    let role = ROLE.replace(Role::Handler);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    ROLE.set(role);
    result
}

fn describe_panic(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
    format!("panicked: {}", message.unwrap_or("no message"))
}
