//! The scheduler's calls in their blocking form, which waits for the async one.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use pollster::block_on;

use super::async_scheduler::{AsyncScheduler, MAX_PUT};
use super::calls::Service;
use super::error::Error;
use super::job::Job;
use super::record::{Record, RecordPage, RecordQuery};
use super::status::{Health, JobStatus, NodeStatus};

/// Runs the jobs in a [`Store`](super::Store), alone or as one of several nodes. Clones share one node.
///
/// Calls block until the database has committed, and those made at the same time share a commit. They may be made
/// from any thread or handler. Async code should use [`to_async`](Self::to_async).
///
/// Dropping the last clone is a [`shutdown`](Self::shutdown) that does not wait for handlers.
#[derive(Clone)]
#[must_use = "a scheduler stops when it is dropped"]
pub struct Scheduler(AsyncScheduler);

impl Scheduler {
    /// The most jobs that one [`put_all`](Self::put_all) takes. Its transaction can hold up the runs of those jobs.
    pub const MAX_PUT: usize = MAX_PUT;

    pub(super) fn owning(service: Arc<dyn Service>) -> Scheduler {
        Scheduler(AsyncScheduler::new(service, true))
    }

    pub(super) fn borrowing(service: Arc<dyn Service>) -> Scheduler {
        Scheduler(AsyncScheduler::new(service, false))
    }

    /// The same scheduler, with calls that are awaited.
    pub fn to_async(&self) -> AsyncScheduler {
        self.0.clone()
    }

    /// Adds a job, or replaces the one with its id. Putting an unchanged job does nothing, so every start-up may.
    ///
    /// A job stays paused and in its group, and keeps its next time unless its times change; then what was due and had
    /// not started is recorded as skipped. An occurrence that has started keeps its retries, which have the new handler
    /// and payload. A `Once` runs again only if its time changes, which also calls off its retries.
    ///
    /// # Errors
    ///
    /// If the job is past a limit, or the database fails.
    pub fn put(&self, job: Job) -> Result<(), Error> {
        block_on(self.0.put(job))
    }

    /// [Puts](Self::put) all the jobs or none, in one transaction. Of two with the same id, the later counts.
    ///
    /// # Errors
    ///
    /// As `put`, or if there are more than [`MAX_PUT`](Self::MAX_PUT) jobs or 64 MiB of payloads.
    pub fn put_all(&self, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        block_on(self.0.put_all(jobs))
    }

    /// Makes these the jobs of `group`: it [puts](Self::put_all) them and [removes](Self::remove) the group's others,
    /// all or nothing. This is the call for a start-up. A job in a group never ages out.
    ///
    /// # Errors
    ///
    /// As `put_all`, or if the group's name is past the limit of an id.
    pub fn sync(&self, group: &str, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        block_on(self.0.sync(group, jobs))
    }

    /// Removes a job, and says whether there was one. A run under way is [cancelled](super::Trigger::is_cancelled).
    /// Its history stays until it ages out.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn remove(&self, id: &str) -> Result<bool, Error> {
        block_on(self.0.remove(id))
    }

    /// Stops a job's schedule and its retries. Once this returns no node starts either, although a run that has started
    /// goes on. [`trigger_now`](Self::trigger_now) still works, under the overlap policy: what it queues behind a retry
    /// waits, with that retry, for the resume.
    ///
    /// # Errors
    ///
    /// If there is no such job, it cannot be read, or the database fails.
    pub fn pause(&self, id: &str) -> Result<(), Error> {
        block_on(self.0.pause(id))
    }

    /// Ends a pause. The occurrences that it covered are recorded as skipped, but a `Once` is only late.
    ///
    /// # Errors
    ///
    /// As [`pause`](Self::pause).
    pub fn resume(&self, id: &str) -> Result<(), Error> {
        block_on(self.0.resume(id))
    }

    /// Adds an occurrence now, without moving the schedule. It is durable, and never misfires. Returns false if the
    /// overlap policy skipped it.
    ///
    /// # Errors
    ///
    /// As [`pause`](Self::pause).
    pub fn trigger_now(&self, id: &str) -> Result<bool, Error> {
        block_on(self.0.trigger_now(id))
    }

    /// As [`trigger_now`](Self::trigger_now), but the handler sees this scheduled time, such as that of a failed or
    /// missed occurrence.
    ///
    /// # Errors
    ///
    /// As [`pause`](Self::pause), or if the time is in the future.
    pub fn rerun(&self, id: &str, scheduled_at: Timestamp) -> Result<bool, Error> {
        block_on(self.0.rerun(id, scheduled_at))
    }

    /// [Cancels](super::Trigger::is_cancelled) a job's run, on any node, or drops the retry that it is waiting for.
    /// That occurrence is not tried again, but the schedule goes on. Returns false if there was neither.
    ///
    /// # Errors
    ///
    /// As [`pause`](Self::pause).
    pub fn cancel_run(&self, id: &str) -> Result<bool, Error> {
        block_on(self.0.cancel_run(id))
    }

    /// The job with this id, if there is one.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn job(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        block_on(self.0.job(id))
    }

    /// Every job, in order of id. [`jobs_after`](Self::jobs_after) reads a page at a time.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub fn jobs(&self) -> Result<Vec<JobStatus>, Error> {
        block_on(self.0.jobs())
    }

    /// The first `limit` jobs whose ids sort after `id`, which is `""` for the first page.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn jobs_after(&self, id: &str, limit: usize) -> Result<Vec<JobStatus>, Error> {
        block_on(self.0.jobs_after(id, limit))
    }

    /// What became of a job's occurrences, newest record first, as far back as it is
    /// [kept](super::SchedulerBuilder::keep_history).
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn history(&self, id: &str) -> Result<Vec<Record>, Error> {
        block_on(self.0.history(id))
    }

    /// A page of the records of all jobs, the latest to end first.
    ///
    /// ```
    /// # use tickwheel::{jiff::{SignedDuration, Timestamp}, jobs::*};
    /// # let scheduler = Scheduler::builder(Store::memory()).start()?;
    /// let last_night = RecordQuery::new().since(Timestamp::now() - SignedDuration::from_hours(12));
    /// let mut query = Some(last_night.outcomes([OutcomeKind::Failed, OutcomeKind::TimedOut]));
    /// while let Some(page) = query.map(|query| scheduler.records(&query)).transpose()? {
    ///     page.records.iter().for_each(|record| println!("{}: {:?}", record.job_id, record.outcome));
    ///     query = page.next;
    /// }
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the query's limit is out of range, or the database fails.
    pub fn records(&self, query: &RecordQuery) -> Result<RecordPage, Error> {
        block_on(self.0.records(query))
    }

    /// The nodes whose leases stand, in order of name.
    ///
    /// # Errors
    ///
    /// If the database fails.
    pub fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        block_on(self.0.nodes())
    }

    /// Whether the database answers, and due jobs are being run.
    pub fn health(&self) -> Health {
        block_on(self.0.health())
    }

    /// Stops this node. Running handlers are [cancelled](super::Trigger::is_cancelled) at once, and it waits for them,
    /// unless it is called from one. To let them finish, use [`shutdown_within`](Self::shutdown_within).
    ///
    /// The other calls go on working afterwards.
    ///
    /// # Errors
    ///
    /// If the database fails. The node stops all the same, and its jobs move on when its lease expires.
    pub fn shutdown(&self) -> Result<(), Error> {
        block_on(self.0.shutdown())
    }

    /// Stops this node for a deploy: it starts nothing more, and returns as soon as its running handlers have finished.
    ///
    /// Those that outlast `grace` are [cancelled](super::Trigger::is_cancelled), and 100 ms later it returns without
    /// them. A handler that is still going then keeps its job while the process lives, and if it finishes without having
    /// seen the cancellation, that is recorded. If the process exits first, the job runs again within about 4 s.
    ///
    /// # Errors
    ///
    /// As [`shutdown`](Self::shutdown), but until `grace` or the lease runs out it keeps trying to record the runs that
    /// have finished.
    pub fn shutdown_within(&self, grace: Duration) -> Result<(), Error> {
        block_on(self.0.shutdown_within(grace))
    }
}

impl AsyncScheduler {
    /// The same scheduler, with calls that block.
    pub fn to_blocking(&self) -> Scheduler {
        Scheduler(self.clone())
    }
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("running", &self.0.service.is_running()).finish_non_exhaustive()
    }
}
