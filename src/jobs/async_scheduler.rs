//! The scheduler's calls, each as a message to the node and a wait for its reply.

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
pub(super) const MAX_PUT: usize = 50_000;

/// A [`Scheduler`](super::Scheduler) whose calls are awaited, on any executor. It counts as a clone.
///
/// A call is made when its future is first polled, and dropping the future does not take it back.
#[derive(Clone)]
#[must_use = "a scheduler stops when it is dropped"]
pub struct AsyncScheduler {
    pub(super) service: Arc<dyn Service>,
    _owner: Option<Arc<Owner>>,
}

struct Owner(Arc<dyn Service>);

impl Drop for Owner {
    fn drop(&mut self) {
        // The node has reported any error, and its lease will expire.
        _ = block_on(stop(&*self.0, Stop::Now));
    }
}

impl AsyncScheduler {
    /// If it `owns` the node, that stops when the last clone is dropped.
    pub(super) fn new(service: Arc<dyn Service>, owns: bool) -> AsyncScheduler {
        AsyncScheduler { _owner: owns.then(|| Arc::new(Owner(Arc::clone(&service)))), service }
    }

    /// As [`Scheduler::put`](super::Scheduler::put).
    pub async fn put(&self, job: Job) -> Result<(), Error> {
        self.put_all([job]).await
    }

    /// As [`Scheduler::put_all`](super::Scheduler::put_all).
    pub async fn put_all(&self, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        self.submit(puts(jobs)?, None).await.map(drop)
    }

    /// As [`Scheduler::sync`](super::Scheduler::sync).
    pub async fn sync(&self, group: &str, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        check_name("a group's name", group)?;
        self.submit(puts(jobs)?, Some(group.to_owned())).await.map(drop)
    }

    /// As [`Scheduler::remove`](super::Scheduler::remove).
    pub async fn remove(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::Remove(None)).await
    }

    /// As [`Scheduler::pause`](super::Scheduler::pause).
    pub async fn pause(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Edit::Pause).await.map(drop)
    }

    /// As [`Scheduler::resume`](super::Scheduler::resume).
    pub async fn resume(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Edit::Resume).await.map(drop)
    }

    /// As [`Scheduler::trigger_now`](super::Scheduler::trigger_now).
    pub async fn trigger_now(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::Trigger).await
    }

    /// As [`Scheduler::rerun`](super::Scheduler::rerun).
    pub async fn rerun(&self, id: &str, scheduled_at: Timestamp) -> Result<bool, Error> {
        self.edit(id, Edit::Rerun(scheduled_at)).await
    }

    /// As [`Scheduler::cancel_run`](super::Scheduler::cancel_run).
    pub async fn cancel_run(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Edit::CancelRun).await
    }

    /// As [`Scheduler::job`](super::Scheduler::job).
    pub async fn job(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        let id = checked_id(id)?;
        self.read(move |Reader { store, .. }| {
            let rows = store.read(&[&id])?;
            Ok(status::statuses(store, rows)?.pop())
        })
        .await
    }

    /// As [`Scheduler::jobs`](super::Scheduler::jobs).
    pub async fn jobs(&self) -> Result<Vec<JobStatus>, Error> {
        self.jobs_after("", usize::MAX).await
    }

    /// As [`Scheduler::jobs_after`](super::Scheduler::jobs_after).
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

    /// As [`Scheduler::history`](super::Scheduler::history).
    pub async fn history(&self, id: &str) -> Result<Vec<Record>, Error> {
        let id = checked_id(id)?;
        let mut records = self.read(move |Reader { store, kept, .. }| store.history(&id, kept)).await?;
        // Only one shard's numbers tell the order, but they tell it whatever the clock has done.
        let has_shards = records.iter().any(|(_, record)| record.shard > 0);
        records.sort_by_key(|(number, record)| Reverse((has_shards.then_some(record.ended_at), *number, record.shard)));
        Ok(records.into_iter().map(|(_, record)| record).collect())
    }

    /// As [`Scheduler::records`](super::Scheduler::records).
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

    /// As [`Scheduler::nodes`](super::Scheduler::nodes).
    pub async fn nodes(&self) -> Result<Vec<NodeStatus>, Error> {
        let mut nodes = self.read(|Reader { store, .. }| status::live_nodes(store)).await?;
        nodes.sort_by(|(a_id, a), (b_id, b)| (&a.name, a_id).cmp(&(&b.name, b_id)));
        Ok(nodes.into_iter().map(|(_, about)| about.status()).collect())
    }

    /// As [`Scheduler::health`](super::Scheduler::health).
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

    /// As [`Scheduler::shutdown`](super::Scheduler::shutdown).
    pub async fn shutdown(&self) -> Result<(), Error> {
        stop(&*self.service, Stop::Waiting).await
    }

    /// As [`Scheduler::shutdown_within`](super::Scheduler::shutdown_within).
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
        Error::check("the number of jobs in one put_all", count, 0..=MAX_PUT)?;
        Error::check("the payload bytes in one put_all", bytes, 0..=MAX_PUT_BYTES).map(|()| Box::new(job))
    };
    let mut jobs = jobs.into_iter().zip(1..).map(check).collect::<Result<Vec<_>, _>>()?;
    jobs.reverse();
    jobs.sort_by(|a, b| a.id.cmp(&b.id));
    jobs.dedup_by(|a, b| a.id == b.id);
    Ok(jobs.into_iter().map(|job| (job.id.clone(), Edit::Put(job, None))).collect())
}

impl fmt::Debug for AsyncScheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncScheduler").field("running", &self.service.is_running()).finish_non_exhaustive()
    }
}
