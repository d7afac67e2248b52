//! The scheduler's calls. Each edits rows in one transaction; whichever node holds a job finds out from its row.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::{fmt, iter};

use super::job::{Spec, check_name};
use super::node::Node;
use super::rules::Change;
use super::schedule::later;
use super::state::State;
use super::store::{Row, Tables, Write};
use super::trigger::in_handler;
use super::{Error, Job, JobStatus, Record, Schedule, SchedulerBuilder, Store};

/// The most jobs in one statement.
const CHUNK: usize = 500;
const MAX_PUT_BYTES: usize = 64 << 20;

/// Runs the jobs in a [`Store`], alone or as one of several nodes. Clones share one node.
///
/// Calls block until the database has committed. They may be made from any thread, handler or async task.
///
/// Dropping the last clone is a [`shutdown`](Self::shutdown) that does not wait for handlers.
#[derive(Clone)]
#[must_use = "a scheduler stops when it is dropped"]
pub struct Scheduler {
    node: Arc<Node>,
    _owner: Option<Arc<Owner>>,
}

struct Owner(Arc<Node>);

impl Drop for Owner {
    fn drop(&mut self) {
        // The node has reported the error, and its lease will expire.
        _ = self.0.stop(false);
    }
}

impl Scheduler {
    /// The most jobs that one [`put_all`](Self::put_all) takes. Its transaction can hold up a node, and a longer one
    /// could make runs misfire or cost that node its lease.
    pub const MAX_PUT: usize = 50_000;

    /// Handlers and settings for a scheduler on `store`.
    pub fn builder(store: Store) -> SchedulerBuilder {
        SchedulerBuilder::new(store)
    }

    pub(super) fn owning(node: Arc<Node>) -> Scheduler {
        Scheduler { _owner: Some(Arc::new(Owner(Arc::clone(&node)))), node }
    }

    pub(super) fn borrowing(node: Arc<Node>) -> Scheduler {
        Scheduler { node, _owner: None }
    }

    /// Adds a job, or replaces the one with its id. Putting an unchanged job does nothing, so every start-up may.
    ///
    /// A job stays paused, and keeps its next time unless its schedule or start changes; then what was due and had not
    /// started is recorded as skipped. An occurrence that has started keeps its retries, which have the new handler and
    /// payload; [`remove`](Self::remove) the job first to call them off. A `Once` that is running or has finished runs
    /// again only if its time, handler or payload changes.
    ///
    /// # Errors
    ///
    /// If the job is past a limit, its cron expression has no future, or the database fails.
    pub fn put(&self, job: Job) -> Result<(), Error> {
        self.put_all([job])
    }

    /// [Puts](Self::put) all the jobs or none, in one transaction. Of two with the same id, the later counts.
    ///
    /// # Errors
    ///
    /// As `put`, or if there are more than [`MAX_PUT`](Self::MAX_PUT) jobs or 64 MiB of payloads.
    pub fn put_all(&self, jobs: impl IntoIterator<Item = Job>) -> Result<(), Error> {
        let mut bytes = 0;
        let check = |(job, count): (Job, usize)| {
            let job = job.checked()?;
            bytes += job.payload.len();
            Error::check("the number of jobs in one put_all", count, 0..=Self::MAX_PUT)?;
            Error::check("the payload bytes in one put_all", bytes, 0..=MAX_PUT_BYTES).map(|()| job)
        };
        let mut jobs = jobs.into_iter().zip(1..).map(check).collect::<Result<Vec<_>, _>>()?;
        jobs.reverse();
        jobs.sort_by(|a, b| a.id.cmp(&b.id));
        jobs.dedup_by(|a, b| a.id == b.id);
        let put = |tables: &mut Tables| {
            jobs.chunks(CHUNK).try_fold(false, |soon, jobs| Ok(self.put_chunk(tables, jobs)? || soon))
        };
        if self.node.store.for_call(|tables| tables.atomically(put))? {
            self.node.scan_soon();
        }
        Ok(())
    }

    /// Says whether any of the jobs needs a node soon.
    fn put_chunk(&self, tables: &mut Tables, jobs: &[Job]) -> Result<bool, Error> {
        let now = self.node.now();
        // With no locks, so that a start-up does not hold up the nodes that are running its jobs.
        let stored = tables.read(jobs.iter().map(Job::id))?;
        let stored: HashMap<_, _> = stored.iter().map(|row| (&*row.id, row)).collect();
        let (mut new, mut changed) = (Vec::new(), BTreeMap::new());
        for job in jobs {
            match stored.get(job.id()) {
                Some(row) if status(row).ok().flatten().is_some_and(|old| old.job == *job) => {}
                Some(_) => _ = changed.insert(job.id(), job),
                None => {
                    let mut change = Change::new(State::default(), now);
                    change.put(None, job)?;
                    new.push((job, change.state));
                }
            }
        }
        let raced = new.iter().zip(tables.insert(&new)?).filter(|(_, inserted)| !inserted);
        changed.extend(raced.map(|((job, _), _)| (job.id(), *job)));

        let rows = tables.lock(changed.keys().copied())?;
        if rows.len() < changed.len() {
            // One was pruned since it was read.
            return self.put_chunk(tables, jobs).map(|_| true);
        }
        // While this waited for the locks, a node may have run an occurrence that the new schedule has too.
        let now = self.node.now();
        let mut changes = Vec::new();
        for row in &rows {
            let (old, state) = row.state().map(|state| (row.job().ok(), state)).unwrap_or_default();
            let (job, mut change) = (changed[&*row.id], Change::new(state, now));
            change.put(old.as_ref(), job)?;
            changes.push((job, row, change));
        }
        tables.redefine(&changed.values().copied().collect::<Vec<_>>())?;
        let writes: Vec<_> = changes.iter().map(|(job, row, change)| Write::by_call(job, row, change)).collect();
        tables.write(&writes, self.node.settings.history_per_job)?;
        let horizon = later(now, self.node.settings.read_ahead);
        Ok(!rows.is_empty() || new.iter().any(|(_, state)| state.next.is_some_and(|next| next <= horizon)))
    }

    /// Removes a job, and says whether there was one. A run under way is [cancelled](super::Trigger::is_cancelled).
    /// Its history stays until it ages out.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn remove(&self, id: &str) -> Result<bool, Error> {
        // Even a job that cannot be read here can be removed.
        let read = |row: &Row| {
            let job = row.job().unwrap_or_else(|_| Job::new(id, "", Schedule::Manual));
            Ok((job, row.state().unwrap_or_default()))
        };
        match self.edit_as(id, read, Change::remove) {
            Err(Error::NotFound(_)) => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Stops a job's schedule and its retries. Once this returns no node starts either, although a run that has started
    /// goes on. [`trigger_now`](Self::trigger_now) still works, under the overlap policy: what it queues behind a retry
    /// waits, with that retry, for the resume.
    ///
    /// # Errors
    ///
    /// If there is no such job, or the database fails.
    pub fn pause(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Change::pause)
    }

    /// Ends a pause. The occurrences that it covered are recorded as skipped, but a `Once` is only late.
    ///
    /// # Errors
    ///
    /// If there is no such job, or the database fails.
    pub fn resume(&self, id: &str) -> Result<(), Error> {
        self.edit(id, Change::resume)
    }

    /// Adds an occurrence now, without moving the schedule. It is durable, and never misfires. Returns false if the
    /// overlap policy skipped it.
    ///
    /// # Errors
    ///
    /// If there is no such job, or the database fails.
    pub fn trigger_now(&self, id: &str) -> Result<bool, Error> {
        self.edit(id, Change::trigger)
    }

    /// The job with this id, if there is one.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, the job cannot be read, or the database fails.
    pub fn job(&self, id: &str) -> Result<Option<JobStatus>, Error> {
        check_name("a job's id", id)?;
        self.node.store.for_call(|tables| tables.read(iter::once(id)))?.first().map_or(Ok(None), status)
    }

    /// Every job, in order of id. [`jobs_after`](Self::jobs_after) reads a page at a time.
    ///
    /// # Errors
    ///
    /// If a job cannot be read, or the database fails.
    pub fn jobs(&self) -> Result<Vec<JobStatus>, Error> {
        self.jobs_after("", usize::MAX)
    }

    /// The first `limit` jobs whose ids sort after `id`, which is `""` for the first page.
    ///
    /// # Errors
    ///
    /// If the id is past its limit, a job cannot be read, or the database fails.
    pub fn jobs_after(&self, id: &str, limit: usize) -> Result<Vec<JobStatus>, Error> {
        if !id.is_empty() {
            check_name("a job's id", id)?;
        }
        let (mut jobs, mut after) = (Vec::new(), id.to_owned());
        while jobs.len() < limit {
            let page = self.node.store.for_call(|tables| tables.page(&after, CHUNK.min(limit - jobs.len())))?;
            let Some(last) = page.last() else { break };
            after.clone_from(&last.id);
            page.iter().try_for_each(|row| status(row).map(|status| jobs.extend(status)))?;
        }
        Ok(jobs)
    }

    /// What became of a job's occurrences, newest record first, as far back as it is
    /// [kept](SchedulerBuilder::keep_history).
    ///
    /// # Errors
    ///
    /// If the id is past its limit, or the database fails.
    pub fn history(&self, id: &str) -> Result<Vec<Record>, Error> {
        check_name("a job's id", id)?;
        self.node.store.for_call(|tables| tables.history(id, self.node.settings.history_per_job))
    }

    /// Stops this node. Jobs that are not running are handed back at once. Running handlers are
    /// [cancelled](super::Trigger::is_cancelled), and it waits for them, unless it is called from one.
    ///
    /// The other calls go on working afterwards.
    ///
    /// # Errors
    ///
    /// If the database fails. The node stops all the same, and its jobs move on when its lease expires.
    pub fn shutdown(&self) -> Result<(), Error> {
        self.node.stop(!in_handler())
    }

    fn edit<T>(&self, id: &str, edit: impl FnOnce(&mut Change, &Spec) -> T) -> Result<T, Error> {
        self.edit_as(id, |row| Ok((row.job()?, row.state()?)), edit)
    }

    fn edit_as<T>(
        &self,
        id: &str,
        read: impl FnOnce(&Row) -> Result<(Job, State), Error>,
        edit: impl FnOnce(&mut Change, &Spec) -> T,
    ) -> Result<T, Error> {
        check_name("a job's id", id)?;
        let not_found = || Error::NotFound(id.to_owned());
        let answer = self.node.store.for_call(|tables| {
            tables.atomically(|tables| {
                let row = tables.lock(iter::once(id))?.pop().ok_or_else(not_found)?;
                let (job, state) = Some(read(&row)?).filter(|(_, state)| !state.removed).ok_or_else(not_found)?;
                let mut change = Change::new(state, self.node.now());
                let answer = edit(&mut change, &job.spec);
                tables.write(&[Write::by_call(&job, &row, &change)], self.node.settings.history_per_job)?;
                Ok(answer)
            })
        })?;
        self.node.scan_soon();
        Ok(answer)
    }
}

fn status(row: &Row) -> Result<Option<JobStatus>, Error> {
    let state = row.state()?;
    (!state.removed).then(|| Ok(state.status(row.job()?))).transpose()
}

impl fmt::Debug for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler").field("settings", &self.node.settings).finish_non_exhaustive()
    }
}
