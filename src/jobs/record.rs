//! What became of an occurrence.

use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One entry of a job's [history](super::Scheduler::history): an attempt, or occurrences that did not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Record {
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
    /// Whether it came from [`trigger_now`](super::Scheduler::trigger_now).
    #[serde(default, skip_serializing_if = "Not::not")]
    pub manual: bool,
}

/// What became of an attempt, or of a range of occurrences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Outcome {
    /// The handler returned `Ok`.
    Succeeded,
    /// The handler returned an error or panicked. This is the message, cut to 1 KiB.
    Failed(String),
    /// The handler outlasted the job's timeout.
    TimedOut,
    /// The handler saw that a newer occurrence had replaced it, or that the job was removed.
    Cancelled,
    /// Its node crashed, lost its lease or shut down. The occurrence runs again.
    Interrupted,
    /// These occurrences were too late, by the misfire policy or the cadence.
    Missed {
        /// The last of them.
        through: Timestamp,
        /// How many they were, unless they were over 1,000 of a cron schedule.
        count: Option<u64>,
    },
    /// These occurrences were dropped by the overlap policy, or by a pause, a removal or a change of schedule.
    Skipped {
        /// The last of them.
        through: Timestamp,
        /// How many they were, unless they were over 1,000 of a cron schedule.
        count: Option<u64>,
    },
}
