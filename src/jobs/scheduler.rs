//! The scheduler's calls. Each is written once, as a message to the node, and the blocking form waits for the async.

use std::cell::Cell;
use std::cmp::Reverse;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use jiff::Timestamp;
use pollster::block_on;

use super::calls::{Call, EditCall, Reader, Reply, Service, Stop};
use super::command::Edit;
use super::error::{Cause, Error, Retry};
use super::format::storable;
use super::job::{Job, check_name};
use super::record::{Record, RecordPage, RecordQuery};
use super::status::{self, Health, JobStatus, NodeStatus};

/// The most jobs that one read fetches, so that a long listing does not hold up other calls.
const PAGE: usize = 500;
const MAX_PUT_BYTES: usize = 64 << 20;

/// What a thread is doing for a scheduler, which a shutdown on that thread cannot wait for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Caller,
    Handler,
    /// It is the node's own, even if it is now in a callback or a destructor of the user's.
    Node,
}

thread_local! { pub(super) static ROLE: Cell<Role> = const { Cell::new(Role::Caller) }; }

/// Runs the jobs in a [`Store`](super::Store), alone or as one of several nodes. Clones share one node.
///
/// Calls block until the database has committed, and those made at the same time share a commit. They may be made
/// from any thread or handler. Async code should use [`to_async`](Self::to_async).
///
/// Dropping the last clone is a [`shutdown`](Self::shutdown) that does not wait for handlers.
#[derive(Clone)]
#[must_use = "a scheduler stops when it is dropped"]
pub struct Scheduler(AsyncScheduler);

/// A [`Scheduler`] whose calls are awaited, on any executor. It counts as a clone.
///
/// A call is made when its future is first polled, and dropping the future does not take it back.
#[derive(Clone)]
#[must_use = "a scheduler stops when it is dropped"]
pub struct AsyncScheduler {
    service: Arc<dyn Service>,
    _owner: Option<Arc<Owner>>,
}

struct Owner(Arc<dyn Service>);

impl Drop for Owner {
    fn drop(&mut self) {
        // The node has reported any error, and its lease will expire.
        _ = block_on(stop(&*self.0, Stop::Now));
    }
}

impl Scheduler {
    /// The most jobs that one [`put_all`](Self::put_all) takes. Its transaction can hold up the runs of those jobs.
    pub const MAX_PUT: usize = 50_000;

    pub(super) fn owning(service: Arc<dyn Service>) -> Scheduler {
        Scheduler(AsyncScheduler { _owner: Some(Arc::new(Owner(Arc::clone(&service)))), service })
    }

    pub(super) fn borrowing(service: Arc<dyn Service>) -> Scheduler {
        Scheduler(AsyncScheduler { service, _owner: None })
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
    /// # use tickwheel::{jiff::*, jobs::*};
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
    /// As [`shutdown`](Self::shutdown).
    pub fn shutdown_within(&self, grace: Duration) -> Result<(), Error> {
        block_on(self.0.shutdown_within(grace))
    }
}

impl AsyncScheduler {
    /// The same scheduler, with calls that block.
    pub fn to_blocking(&self) -> Scheduler {
        Scheduler(self.clone())
    }

    /// As [`Scheduler::put`].
    pub async fn put(&self, job: Job) -> Result<(), Error> {
        self.put_all([job]).await
    }

    /// As [`Scheduler::put_all`].
    pub async fn put_all(&self, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        self.submit(puts(jobs)?, None).await.map(drop)
    }

    /// As [`Scheduler::sync`].
    pub async fn sync(&self, group: &str, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        check_name("a group's name", group)?;
        self.submit(puts(jobs)?, Some(group.to_owned())).await.map(drop)
    }

    /// As [`Scheduler::remove`].
    pub async fn remove(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::Remove).await
    }

    /// As [`Scheduler::pause`].
    pub async fn pause(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Edit::Pause).await.map(drop)
    }

    /// As [`Scheduler::resume`].
    pub async fn resume(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Edit::Resume).await.map(drop)
    }

    /// As [`Scheduler::trigger_now`].
    pub async fn trigger_now(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::Trigger).await
    }

    /// As [`Scheduler::rerun`].
    pub async fn rerun(&self, id: &str, scheduled_at: Timestamp) -> Result<bool, Error> {
        self.edit(id, Edit::Rerun(scheduled_at)).await
    }

    /// As [`Scheduler::cancel_run`].
    pub async fn cancel_run(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::CancelRun).await
    }

    /// As [`Scheduler::job`].
    pub async fn job(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        let id = checked_id(id)?;
        self.read(move |Reader { store, .. }| {
            let rows = store.read(&[&id])?;
            Ok(status::statuses(store, rows)?.pop())
        })
        .await
    }

    /// As [`Scheduler::jobs`].
    pub async fn jobs(&self) -> Result<Vec<JobStatus>, Error> {
        self.jobs_after("", usize::MAX).await
    }

    /// As [`Scheduler::jobs_after`].
    pub async fn jobs_after(&self, id: &str, limit: usize) -> Result<Vec<JobStatus>, Error> {
        let (mut jobs, mut after) = (Vec::new(), if id.is_empty() { String::new() } else { checked_id(id)? });
        while jobs.len() < limit {
            let size = PAGE.min(limit - jobs.len());
            let read = move |Reader { store, .. }: Reader| {
                let rows = store.page(&after, size)?;
                Ok((rows.last().map(|row| row.key.id.to_string()), status::statuses(store, rows)?))
            };
            let (Some(last), page) = self.read(read).await? else { break };
            after = last;
            jobs.extend(page);
        }
        Ok(jobs)
    }

    /// As [`Scheduler::history`].
    pub async fn history(&self, id: &str) -> Result<Vec<Record>, Error> {
        let id = checked_id(id)?;
        let mut records = self.read(move |Reader { store, kept, .. }| store.history(&id, kept)).await?;
        // Only one shard's numbers tell the order, but they tell it whatever the clock has done.
        let has_shards = records.iter().any(|(_, record)| record.shard > 0);
        records.sort_by_key(|(number, record)| Reverse((has_shards.then_some(record.ended_at), *number, record.shard)));
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    /// As [`Scheduler::records`].
    pub async fn records(&self, query: &RecordQuery) -> Result<RecordPage, Error> {
        Error::check("the size of a page", query.limit, 1..=RecordQuery::MAX_LIMIT)?;
        // One more tells whether there is another page.
        let longer = query.clone().limit(query.limit + 1);
        let mut found = self.read(move |Reader { store, .. }| store.records(&longer)).await?;
        let before = (found.len() > query.limit).then(|| found[query.limit - 1].0.clone());
        found.truncate(query.limit);
        let next = before.map(|before| RecordQuery { before: Some(before), ..query.clone() });
        Ok(RecordPage { records: found.into_iter().map(|(_, record)| record).collect(), next })
    }

    /// As [`Scheduler::nodes`].
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        let mut nodes = self.read(|Reader { store, .. }| status::live_nodes(store)).await?;
        nodes.sort_by(|(a_id, a), (b_id, b)| (&a.name, a_id).cmp(&(&b.name, b_id)));
        Ok(nodes.into_iter().map(|(_, about)| about.status()).collect())
    }

    /// As [`Scheduler::health`].
    pub async fn health(&self) -> Health {
        let read = self.read(|Reader { store, clock, .. }| status::health(store, clock.wall())).await;
        let unknown = |error| Health {
            database: Err(error),
            running: true,
            lateness: Duration::ZERO,
            unserved_handlers: Vec::new(),
        };
        Health { running: self.service.is_running(), ..read.unwrap_or_else(unknown) }
    }

    /// As [`Scheduler::shutdown`].
    pub async fn shutdown(&self) -> Result<(), Error> {
        stop(&*self.service, Stop::Waiting).await
    }

    /// As [`Scheduler::shutdown_within`].
    pub async fn shutdown_within(&self, grace: Duration) -> Result<(), Error> {
        stop(&*self.service, Stop::Within(grace)).await
    }

    async fn edit(&self, id: &str, edit: Edit) -> Result<bool, Error> {
        self.submit(vec![(checked_id(id)?, edit)], None).await
    }

    async fn submit(&self, edits: Vec<(String, Edit)>, group: Option<String>) -> Result<bool, Error> {
        ask(|reply| self.service.call(Call::Edit(EditCall { edits, group, reply }))).await
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(Reader) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        ask(|reply| {
            self.service.call(Call::Read(Box::new(|reader| {
                let answer = reader.and_then(read);
                let result = answer.as_ref().map(drop).map_err(Error::clone);
                _ = reply.send(answer);
                result
            })));
        })
        .await
    }
}

async fn ask<T>(send: impl FnOnce(Reply<T>)) -> Result<T, Error> {
    let (reply, answer) = oneshot::channel();
    send(reply);
    answer.await.unwrap_or_else(|_| Err(Error::Database(Cause::text("the call panicked", Retry::Never))))
}

async fn stop(service: &dyn Service, how: Stop) -> Result<(), Error> {
    ask(|reply| service.stop(how, reply)).await
}

fn checked_id(id: &str) -> Result<String, Error> {
    check_name("a job's id", id).map(|()| id.to_owned())
}

fn puts(jobs: impl IntoIterator<Item = Job>) -> Result<Vec<(String, Edit)>, Error> {
    let mut bytes = 0;
    let check = |(job, count): (Job, usize)| {
        let job = storable(job)?;
        bytes += job.payload.len();
        Error::check("the number of jobs in one put_all", count, 0..=Scheduler::MAX_PUT)?;
        Error::check("the payload bytes in one put_all", bytes, 0..=MAX_PUT_BYTES).map(|()| job)
    };
    let mut jobs = jobs.into_iter().zip(1..).map(check).collect::<Result<Vec<_>, _>>()?;
    jobs.reverse();
    jobs.sort_by(|a, b| a.id.cmp(&b.id));
    jobs.dedup_by(|a, b| a.id == b.id);
    Ok(jobs.into_iter().map(|job| (job.id.clone(), Edit::Put(Box::new(job)))).collect())
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("running", &self.0.service.is_running()).finish_non_exhaustive()
    }
}

impl fmt::Debug for AsyncScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncScheduler").field("running", &self.service.is_running()).finish_non_exhaustive()
    }
}
