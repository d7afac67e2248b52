//! Where a job stands. All of it is stored, so any node can carry on from it.
//!
//! Each occurrence is in exactly one place. It moves from `next` through `waiting` and `current` to the history, and
//! each move is one commit.

use std::collections::VecDeque;
use std::ops::Not;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::schedule::Span;
use super::{Job, JobStatus, Schedule};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The first occurrence that has not been looked at.
    pub(super) next: Option<Timestamp>,
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(super) waiting: VecDeque<Waiting>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) current: Option<Current>,
    /// How many attempts have started. It names the latest, so that the end of an earlier one is not taken for it.
    pub(super) starts: u64,
    /// How many records have been written. It orders them.
    pub(super) records: i64,
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) paused: bool,
    /// The row outlives the job, so that one put under the same id still waits for the last run to end.
    #[serde(skip_serializing_if = "Not::not")]
    pub(super) removed: bool,
    pub(super) pace: Pace,
}

/// How long a job's last attempt took. The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Pace {
    #[default]
    Untried = 0,
    Quick = 1,
    Slow = 2,
}

impl Pace {
    pub(super) const ALL: [Pace; 3] = [Pace::Untried, Pace::Quick, Pace::Slow];
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Waiting {
    /// Nothing of the job's own held these up. The cadence or the misfire policy decides when their turn comes.
    Late(Span),
    /// In the overlap queue. It runs however long it waits.
    Queued(Occurrence),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Occurrence {
    pub(super) at: Timestamp,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) manual: bool,
}

/// The occurrence that has started, and has yet to succeed or run out of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Current {
    pub(super) occurrence: Occurrence,
    pub(super) phase: Phase,
    pub(super) attempt: u32,
    pub(super) failures: u32,
    /// It was replaced or removed: its handler is told, and there is no retry.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub(super) superseded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    RunningSince(Timestamp),
    RetryAt(Timestamp),
}

impl Waiting {
    pub(super) fn span(self) -> Span {
        match self {
            Waiting::Late(span) => span,
            Waiting::Queued(occurrence) => Span::single(occurrence.at),
        }
    }

    pub(super) fn is_queued(&self) -> bool {
        matches!(self, Waiting::Queued(_))
    }

    pub(super) fn is_manual(&self) -> bool {
        matches!(self, Waiting::Queued(occurrence) if occurrence.manual)
    }
}

impl State {
    pub(super) fn running_since(&self) -> Option<Timestamp> {
        if let Phase::RunningSince(since) = self.current?.phase { Some(since) } else { None }
    }

    /// When the next occurrence has to be looked at.
    pub(super) fn due_at(&self) -> Option<Timestamp> {
        self.next.filter(|_| !self.paused)
    }

    /// When an attempt could next start.
    pub(super) fn start_at(&self) -> Option<Timestamp> {
        match self.current {
            Some(Current { phase: Phase::RetryAt(at), occurrence, .. }) if occurrence.manual || !self.paused => {
                Some(at)
            }
            Some(_) => None,
            None => self.waiting.front().map(|waiting| waiting.span().first).or(self.due_at()),
        }
    }

    /// When the job next needs a node.
    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        [self.running_since(), self.start_at(), self.due_at()].into_iter().flatten().min()
    }

    /// Whether an attempt has yet to start, even if a pause or a run is holding it back.
    pub(super) fn has_start_ahead(&self) -> bool {
        let retries = matches!(self.current, Some(Current { phase: Phase::RetryAt(_), .. }));
        retries || self.next.is_some() || !self.waiting.is_empty()
    }

    /// Whether nothing is left to run, now or later.
    pub(super) fn has_ended(&self, schedule: &Schedule) -> bool {
        let idle = !self.has_start_ahead() && self.current.is_none();
        idle && (self.removed || *schedule != Schedule::Manual)
    }

    pub(super) fn queued(&self) -> usize {
        self.waiting.iter().filter(|waiting| waiting.is_queued()).count()
    }

    pub(super) fn status(&self, job: Job) -> JobStatus {
        let (paused, running) = (self.paused, self.running_since().is_some());
        JobStatus { job, next_at: self.next, paused, running, queued: self.queued() }
    }
}
