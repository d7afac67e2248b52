//! What became of an occurrence, and how to ask for such records.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One entry of a job's [history](super::Scheduler::history): an attempt, or occurrences that did not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
    /// The job's id.
    #[serde(default)]
    pub job_id: String,
    /// Which of the job's [shards](super::Job::shards) it is about, from 0.
    #[serde(default)]
    pub shard: u16,
    /// When the occurrence was due; for a range, the first.
    pub scheduled_at: Timestamp,
    /// What became of it.
    pub outcome: Outcome,
    /// Which attempt this was, from 1; or 0 if it never started.
    pub attempt: u32,
    /// When the attempt started.
    pub started_at: Option<Timestamp>,
    /// When the attempt ended, or the occurrences were given up.
    pub ended_at: Timestamp,
    /// Whether it came from [`trigger_now`](super::Scheduler::trigger_now), [`rerun`](super::Scheduler::rerun) or
    /// another job's [`then`](super::Job::then).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub manual: bool,
    /// The [name](super::SchedulerBuilder::name) of the node that made the attempt, if it is known.
    #[serde(default)]
    pub node: Option<String>,
}

/// What became of an attempt, or of a range of occurrences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler returned `Ok`.
    Succeeded,
    /// The handler returned an error, panicked, or kept killing its process. This is the message, cut to 1 KiB.
    Failed(String),
    /// The handler outlasted the job's timeout.
    TimedOut,
    /// The handler saw that its run was cancelled or replaced, or that the job was removed.
    Cancelled,
    /// Its node crashed, lost its lease or shut down. The occurrence runs again.
    Interrupted,
    /// These occurrences were too late, by the misfire policy or the cadence.
    Missed {
        /// The last of them.
        through: Timestamp,
        /// How many they were. Only a record that release 0.1 wrote may lack it.
        count: Option<u64>,
    },
    /// These occurrences were dropped by the overlap policy, or by a pause, a removal or a change of schedule.
    Skipped {
        /// The last of them.
        through: Timestamp,
        /// How many they were. Only a record that release 0.1 wrote may lack it.
        count: Option<u64>,
    },
}

/// An [`Outcome`] without its details, to [select](RecordQuery::outcomes) records by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OutcomeKind {
    /// [`Outcome::Succeeded`].
    Succeeded,
    /// [`Outcome::Failed`].
    Failed,
    /// [`Outcome::TimedOut`].
    TimedOut,
    /// [`Outcome::Cancelled`].
    Cancelled,
    /// [`Outcome::Interrupted`].
    Interrupted,
    /// [`Outcome::Missed`].
    Missed,
    /// [`Outcome::Skipped`].
    Skipped,
}

impl Outcome {
    /// Which kind it is.
    pub fn kind(&self) -> OutcomeKind {
        match self {
            Outcome::Succeeded => OutcomeKind::Succeeded,
            Outcome::Failed(_) => OutcomeKind::Failed,
            Outcome::TimedOut => OutcomeKind::TimedOut,
            Outcome::Cancelled => OutcomeKind::Cancelled,
            Outcome::Interrupted => OutcomeKind::Interrupted,
            Outcome::Missed { .. } => OutcomeKind::Missed,
            Outcome::Skipped { .. } => OutcomeKind::Skipped,
        }
    }
}

/// Which [records](super::Scheduler::records) to read. By default, the newest 100 of all jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct RecordQuery {
    pub(super) since: Option<Timestamp>,
    pub(super) until: Option<Timestamp>,
    /// Sorted, with no repeats. None means any.
    pub(super) outcomes: Option<Vec<OutcomeKind>>,
    pub(super) limit: usize,
    /// Where the last page ended.
    pub(super) before: Option<Cursor>,
}

/// A record's place in the order of all records. Ids compare as bytes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cursor {
    /// As the store keeps it, which may be rounded down to a microsecond.
    pub(super) ended_at: Timestamp,
    pub(super) job_id: String,
    pub(super) shard: u16,
    pub(super) number: i64,
}

/// Some of the records that a [`RecordQuery`] selects.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RecordPage {
    /// The latest to end comes first.
    pub records: Vec<Record>,
    /// The query for the next page, unless this is the last.
    pub next: Option<RecordQuery>,
}

impl RecordQuery {
    /// The most records in a page.
    pub const MAX_LIMIT: usize = 10_000;

    /// The newest 100 records of all jobs.
    pub fn new() -> RecordQuery {
        RecordQuery { since: None, until: None, outcomes: None, limit: 100, before: None }
    }

    /// Only those that ended at this time or later.
    pub fn since(mut self, time: Timestamp) -> RecordQuery {
        self.since = Some(time);
        self
    }

    /// Only those that ended before this time.
    pub fn until(mut self, time: Timestamp) -> RecordQuery {
        self.until = Some(time);
        self
    }

    /// Only those with one of these outcomes.
    pub fn outcomes(mut self, kinds: impl IntoIterator<Item = OutcomeKind>) -> RecordQuery {
        let kinds = self.outcomes.insert(kinds.into_iter().collect());
        kinds.sort_unstable();
        kinds.dedup();
        self
    }

    /// The size of a page, from 1 to [`MAX_LIMIT`](Self::MAX_LIMIT).
    pub fn limit(mut self, records: usize) -> RecordQuery {
        self.limit = records;
        self
    }

    pub(super) fn matches(&self, place: &Cursor, kind: OutcomeKind) -> bool {
        self.since.is_none_or(|since| since <= place.ended_at)
            && self.until.is_none_or(|until| place.ended_at < until)
            && self.outcomes.as_ref().is_none_or(|kinds| kinds.contains(&kind))
            && self.before.as_ref().is_none_or(|before| place < before)
    }
}

impl Default for RecordQuery {
    fn default() -> RecordQuery {
        RecordQuery::new()
    }
}
