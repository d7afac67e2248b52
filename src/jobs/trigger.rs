//! One call of a handler, and how it is told to stop.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Instant;
use std::{fmt, future, mem};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use slab::Slab;

use super::clock::Clock;
use super::error::{Cause, Error, Retry};
use super::job::Job;
use super::node::Cancel;
use super::scheduler::Scheduler;

/// One attempt at one occurrence of a job, as its handler sees it. Clones are the same attempt.
///
/// An occurrence is run again after a crash, so [`job_id`](Self::job_id) and [`scheduled_at`](Self::scheduled_at)
/// together, with the [`shard`](Self::shard) if there are any, are the key with which to make a handler idempotent.
#[derive(Clone)]
pub struct Trigger {
    pub(super) scheduler: Scheduler,
    pub(super) job: Arc<Job>,
    pub(super) scheduled_at: Timestamp,
    pub(super) attempt: u32,
    pub(super) shard: u16,
    pub(super) signal: Arc<Signal>,
}

/// What a node's runs read for themselves, because the node may not have had a turn since the process was frozen.
pub(super) struct Clocks {
    pub clock: Clock,
    pub leased_until: Mutex<Instant>,
}

/// What a run and its node tell each other.
#[derive(Default)]
pub(super) struct Signal {
    /// None in a test's trigger.
    clocks: Option<Arc<Clocks>>,
    unwanted: AtomicBool,
    timed_out: AtomicBool,
    pub times_out: OnceLock<Instant>,
    /// The handler has been told to give up, so its return says nothing of whether the work was done.
    noticed: AtomicBool,
    wakers: Mutex<Slab<Waker>>,
}

/// One future's place among those that a cancellation wakes. A long run may make and drop any number of them.
pub(super) struct Listener {
    signal: Arc<Signal>,
    place: Option<usize>,
}

impl Signal {
    pub(super) fn new(clocks: Arc<Clocks>) -> Signal {
        Signal { clocks: Some(clocks), ..Signal::default() }
    }

    pub(super) fn cancel(&self, why: Cancel) {
        if why == Cancel::TimedOut { &self.timed_out } else { &self.unwanted }.store(true, SeqCst);
        let wakers: Vec<_> = self.wakers.lock().iter().map(|(_, waker)| waker.clone()).collect();
        wakers.into_iter().for_each(Waker::wake);
    }

    pub(super) fn is_unwanted(&self) -> bool {
        self.unwanted.load(SeqCst)
            || self.clocks.as_ref().is_some_and(|clocks| *clocks.leased_until.lock() <= Instant::now())
    }

    pub(super) fn has_timed_out(&self) -> bool {
        let deadline = self.times_out.get().zip(self.clocks.as_ref());
        self.timed_out.load(SeqCst) || deadline.is_some_and(|(&at, clocks)| at <= clocks.clock.steady())
    }

    pub(super) fn was_noticed(&self) -> bool {
        self.noticed.load(SeqCst)
    }

    /// Whether the handler should stop. It is taken to have been told the answer.
    pub(super) fn notice(&self) -> bool {
        if self.is_unwanted() {
            self.noticed.store(true, SeqCst);
        }
        self.was_noticed() || self.has_timed_out()
    }
}

impl Listener {
    pub(super) fn new(signal: &Arc<Signal>) -> Listener {
        Listener { signal: Arc::clone(signal), place: None }
    }

    pub(super) fn wake_on_cancel(&mut self, waker: &Waker) {
        let mut wakers = self.signal.wakers.lock();
        let old = match self.place {
            Some(place) if wakers[place].will_wake(waker) => None,
            Some(place) => Some(mem::replace(&mut wakers[place], waker.clone())),
            None => {
                self.place = Some(wakers.insert(waker.clone()));
                None
            }
        };
        // A waker may own a task that has another listener.
        drop((wakers, old));
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let waker = self.place.map(|place| self.signal.wakers.lock().remove(place));
        drop(waker);
    }
}

impl Trigger {
    /// The job's id.
    pub fn job_id(&self) -> &str {
        &self.job.id
    }

    /// When the occurrence was due. It is the same for every attempt, and every shard.
    pub fn scheduled_at(&self) -> Timestamp {
        self.scheduled_at
    }

    /// Which attempt this is, from 1. Both retries and runs after an interruption count.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Which of the job's [shards](Job::shards) this is, from 0.
    pub fn shard(&self) -> u16 {
        self.shard
    }

    /// How many shards the job has.
    pub fn shards(&self) -> u16 {
        self.job.spec.shards
    }

    /// The job's payload.
    pub fn payload(&self) -> &[u8] {
        &self.job.payload
    }

    /// The payload that [`Job::json`] wrote.
    ///
    /// # Errors
    ///
    /// If it is not the JSON of a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let context = || format!("the payload of job {:?} is not the JSON that its handler expects", self.job.id);
        serde_json::from_slice(self.payload())
            .map_err(|cause| Error::Json(Cause::new(cause, Retry::Never).context(context())))
    }

    /// Whether the handler should stop. Once true it stays true.
    ///
    /// | Why | What follows |
    /// |---|---|
    /// | the job's timeout | a failed attempt |
    /// | `cancel_run`, a newer occurrence replaces it, or the job was removed | it is recorded as cancelled |
    /// | the scheduler is shutting down, or cannot keep its lease | it is run again, whatever the handler returns |
    pub fn is_cancelled(&self) -> bool {
        self.signal.notice()
    }

    /// Completes once [`is_cancelled`](Self::is_cancelled) is true, on any executor. An async handler's own future is
    /// dropped then, so this is for the tasks that it has spawned, and for blocking handlers that wait on futures.
    pub async fn cancelled(&self) {
        let mut listener = Listener::new(&self.signal);
        future::poll_fn(|context| {
            listener.wake_on_cancel(context.waker());
            if self.is_cancelled() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// The scheduler it runs on. Unlike a clone captured by the handler, this does not keep it going for ever.
    pub fn scheduler(&self) -> Scheduler {
        self.scheduler.clone()
    }

    /// As another attempt than the first, for a [test](Self::for_test).
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Trigger {
        Trigger { attempt, ..self }
    }

    /// As another shard than the first, for a [test](Self::for_test).
    #[must_use]
    pub fn with_shard(self, shard: u16) -> Trigger {
        Trigger { shard, ..self }
    }

    /// Cancels it as a shutdown would, for a [test](Self::for_test).
    pub fn cancel(&self) {
        self.signal.cancel(Cancel::Unwanted);
    }
}

impl fmt::Debug for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trigger")
            .field("job_id", &self.job_id())
            .field("scheduled_at", &self.scheduled_at)
            .field("attempt", &self.attempt)
            .field("shard", &self.shard)
            .finish_non_exhaustive()
    }
}
