//! Where jobs and nodes stand, as callers are told.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::error::Error;
use super::format::decode;
use super::job::Job;
use super::record::OutcomeKind;
use super::state::StoredOutcome;
use super::store::{Connection, Head, NodeId, Row};

/// A stored job, and where it stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job as it was last put. If it is [unreadable](JobState::Unreadable), only its id, handler and payload are.
    pub job: Job,
    /// What it is doing. Of a job with shards, it is the first of these that any is: running, retrying, scheduled.
    pub state: JobState,
    /// Its next occurrence. There is none when it has finished, is manual or paused, or counts from the end of a run
    /// under way.
    pub next_at: Option<Timestamp>,
    /// Whether it is paused, even if it is still running.
    pub paused: bool,
    /// Whether a run has started, on any node, and is not yet recorded as ended.
    pub running: bool,
    /// How many occurrences are in its overlap queue.
    pub queued: usize,
    /// The group that [`sync`](super::Scheduler::sync) put it in.
    pub group: Option<String>,
}

/// What a job is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its time, a free node or a trigger.
    Scheduled,
    /// An attempt is under way.
    Running {
        /// When it started.
        since: Timestamp,
        /// The [name](super::SchedulerBuilder::name) of its node, unless that has lost its lease.
        node: Option<String>,
    },
    /// An attempt failed or was interrupted, and another will follow.
    Retrying {
        /// When that is due.
        at: Timestamp,
    },
    /// It is paused, and not running.
    Paused,
    /// Its schedule has no more occurrences.
    Finished {
        /// What its last record says, or that of a shard that did not succeed. None if it never had an occurrence.
        outcome: Option<OutcomeKind>,
    },
    /// This node cannot read it, as when the machine lacks its time zone. It can still be put again or removed.
    Unreadable {
        /// What is wrong with it.
        cause: String,
    },
}

/// A node whose lease stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeStatus {
    /// Its [name](super::SchedulerBuilder::name).
    pub name: String,
    /// The names of its handlers, in order.
    pub handlers: Vec<String>,
    /// When it started.
    pub started_at: Timestamp,
    /// Whether it is shutting down, and so starts nothing more.
    pub stopping: bool,
}

/// Whether jobs are being run.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Health {
    /// Whether the database answered. If not, nothing is known of `lateness` and `unserved_handlers`.
    pub database: Result<(), Error>,
    /// Whether this node is still starting jobs.
    pub running: bool,
    /// How long the oldest job that is due has waited for a node.
    pub lateness: Duration,
    /// The handlers that have jobs due, but no node, in order.
    pub unserved_handlers: Vec<String>,
}

impl Health {
    /// Whether the database answers, this node is running, and every due job has a node. How much `lateness` is too
    /// much is for you to say.
    pub fn is_ok(&self) -> bool {
        self.database.is_ok() && self.running && self.unserved_handlers.is_empty()
    }
}

/// How a node describes itself in the store. The names of the fields are part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct About {
    pub name: String,
    pub handlers: Vec<String>,
    pub started_at: Timestamp,
    pub stopping: bool,
    /// The length of its lease.
    #[serde(default, with = "jiff::fmt::serde::unsigned_duration::optional")]
    pub lease: Option<Duration>,
}

impl About {
    pub(super) fn serves(&self, handler: &str) -> bool {
        !self.stopping && self.handlers.iter().any(|name| name == handler)
    }

    pub(super) fn status(self) -> NodeStatus {
        let About { name, handlers, started_at, stopping, .. } = self;
        NodeStatus { name, handlers, started_at, stopping }
    }
}

pub(super) fn live_nodes(store: &mut dyn Connection) -> Result<Vec<(NodeId, About)>, Error> {
    Ok(store.nodes()?.into_iter().filter_map(|(id, about)| Some((id, decode(&about).ok()?))).collect())
}

/// The health of the store's jobs, whatever this node is doing.
pub(super) fn health(store: &mut dyn Connection, now: Timestamp) -> Result<Health, Error> {
    let (mut due, nodes) = (store.queues(None, Timestamp::MIN, now, 0)?, live_nodes(store)?);
    due.retain(|head| head.wake_at <= now);
    let lateness = due.iter().map(|head| now.duration_since(head.wake_at).unsigned_abs()).max().unwrap_or_default();
    let is_unserved = |head: &&Head| !nodes.iter().any(|(_, node)| node.serves(&head.queue.handler));
    let mut unserved_handlers: Vec<_> =
        due.iter().filter(is_unserved).map(|head| head.queue.handler.to_string()).collect();
    unserved_handlers.sort_unstable();
    unserved_handlers.dedup();
    Ok(Health { database: Ok(()), running: true, lateness, unserved_handlers })
}

/// The status of each job that has not been removed, in order of id, from all its rows.
pub(super) fn statuses(store: &mut dyn Connection, mut rows: Vec<Row>) -> Result<Vec<JobStatus>, Error> {
    let nodes = if rows.iter().any(|row| row.progress.owner.is_some()) { live_nodes(store)? } else { Vec::new() };
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let mut jobs: Vec<JobStatus> = Vec::new();
    for shard in rows.into_iter().filter_map(|row| status(row, &nodes)) {
        match jobs.last_mut().filter(|status| status.job.id == shard.job.id) {
            Some(status) => status.merge(shard),
            None => jobs.push(shard),
        }
    }
    Ok(jobs)
}

fn status(row: Row, nodes: &[(NodeId, About)]) -> Option<JobStatus> {
    let (entry, cause) = Entry::read(row).map_or_else(|bad| (bad.entry, Some(bad.cause)), |entry| (entry, None));
    let Entry { owner, group, job, state: stored, .. } = Some(entry).filter(|entry| !entry.state.removed)?;
    let state = match (cause, stored.running_since(), stored.retry_at()) {
        (Some(cause), ..) => JobState::Unreadable { cause },
        (_, Some(since), _) => {
            let node = nodes.iter().find(|(id, _)| Some(*id) == owner);
            JobState::Running { since, node: node.map(|(_, about)| about.name.clone()) }
        }
        _ if stored.paused => JobState::Paused,
        (.., Some(at)) => JobState::Retrying { at },
        _ if stored.has_ended(&job.spec) => JobState::Finished { outcome: stored.result.map(kind) },
        _ => JobState::Scheduled,
    };
    let (paused, running, queued) = (stored.paused, stored.running_since().is_some(), stored.queue_len());
    Some(JobStatus { job: Arc::unwrap_or_clone(job), state, next_at: stored.due_at(), paused, running, queued, group })
}

impl JobStatus {
    fn merge(&mut self, shard: JobStatus) {
        let interest = |state: &JobState| match state {
            JobState::Finished { outcome: None | Some(OutcomeKind::Succeeded) } => 0,
            JobState::Finished { .. } => 1,
            JobState::Scheduled => 2,
            JobState::Retrying { .. } => 3,
            JobState::Paused => 4,
            JobState::Running { .. } => 5,
            JobState::Unreadable { .. } => 6,
        };
        if interest(&shard.state) > interest(&self.state) {
            self.state = shard.state;
        }
        self.next_at = self.next_at.into_iter().chain(shard.next_at).min();
        self.running |= shard.running;
        self.queued = self.queued.max(shard.queued);
    }
}

fn kind(stored: StoredOutcome) -> OutcomeKind {
    match stored {
        StoredOutcome::Ok => OutcomeKind::Succeeded,
        StoredOutcome::Failed => OutcomeKind::Failed,
        StoredOutcome::TimedOut => OutcomeKind::TimedOut,
        StoredOutcome::Cancelled => OutcomeKind::Cancelled,
        StoredOutcome::Interrupted => OutcomeKind::Interrupted,
        StoredOutcome::Missed => OutcomeKind::Missed,
        StoredOutcome::Skipped => OutcomeKind::Skipped,
    }
}
