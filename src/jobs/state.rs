//! Where a job, or one shard of it, stands. All of it is stored, so any node can carry on from it.
//!
//! Each occurrence is in exactly one place. It moves from `next` through `waiting` and `current` to the history.
//! The names of these types' fields and variants are part of the stored format.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::job::Spec;
use super::schedule::{Schedule, Span};

/// The least time between two triggers of one job: the history tells no closer ones apart.
pub(super) const TRIGGER_STEP: Duration = Duration::from_micros(1);

/// How many triggers a span holds, one step apart.
pub(super) fn count_triggers(span: Span) -> u64 {
    (span.last.duration_since(span.first).unsigned_abs().as_nanos() / TRIGGER_STEP.as_nanos()) as u64 + 1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct State {
    /// The first occurrence that has not been looked at.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) next: Option<Timestamp>,
    /// The latest that has, if the job recurs. No change of schedule, zone data or clock brings it round again.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) last: Option<Timestamp>,
    /// The latest reading of the clock that a time here was worked out from. An earlier one shows a step back.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) counted_at: Option<Timestamp>,
    /// The scheduled time of the latest trigger. No two have the same, because that time is part of a run's key.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) triggered_at: Option<Timestamp>,
    /// Occurrences before this were past the misfire threshold already when the job was put or resumed.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) late_before: Option<Timestamp>,
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    pub(super) waiting: VecDeque<Waiting>,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) current: Option<Current>,
    /// How many attempts have started. It names the latest, so that the end of an earlier one is not taken for it.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) starts: u64,
    /// How many records have been written. It orders them.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) records: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) paused: bool,
    /// The row outlives the job, so that one put under the same id still waits for the last run to end.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) removed: bool,
    /// It is a removed `Once` that had finished, and so does not run if it is put again for the same time.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) spent: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) pace: Pace,
    /// What the latest record says.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) result: Option<StoredOutcome>,
    /// On shard 0 of a job that others follow: the shards that have succeeded, for occurrences where some have not.
    /// Once shard 0 has finished, one that has not has a copy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) succeeded: Vec<Succeeded>,
}

/// Evenly spaced occurrences, and the shards that have succeeded in each. Version 2 stored `[first, shards]`, which
/// reads as one occurrence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Succeeded {
    pub(super) first: Timestamp,
    pub(super) shards: Vec<u16>,
    /// If there is more than one: the time from each to the next, and the last.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) rest: Option<(SignedDuration, Timestamp)>,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How long a job's last attempt took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Pace {
    #[default]
    Untried,
    Quick,
    Slow,
}

/// The stored form of an `OutcomeKind`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum StoredOutcome {
    Ok,
    Failed,
    TimedOut,
    Cancelled,
    Interrupted,
    Missed,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Waiting {
    /// Nothing of the job's own held these up, so the overlap policy does not apply to them.
    Late(Span),
    /// In the overlap queue.
    Queued(Occurrence),
    /// Triggers from `then`, one `TRIGGER_STEP` apart. They are outside the queue's bound.
    Following(Span),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Occurrence {
    pub(super) at: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) manual: bool,
}

/// The occurrence that has started, and has yet to succeed or run out of attempts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Current {
    pub(super) occurrence: Occurrence,
    pub(super) phase: Phase,
    pub(super) attempt: u32,
    pub(super) failures: u32,
    /// How many attempts in a row have ended with their node's death.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) crashes: u32,
    /// It was cancelled, replaced or removed: its handler is told, and it does not run again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) superseded: bool,
    /// It is of a `Once` that has been moved, so a failure is not retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) moved: bool,
    /// The attempt has been recorded as timed out, but its handler has yet to return.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) timed_out: bool,
    /// Its node has shut down without waiting for it, so if that node now vanishes it has not crashed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) abandoned: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    RunningSince(Timestamp),
    RetryAt(Timestamp),
}

impl Waiting {
    pub(super) fn span(self) -> Span {
        match self {
            Waiting::Late(span) | Waiting::Following(span) => span,
            Waiting::Queued(occurrence) => Span::single(occurrence.at),
        }
    }

    pub(super) fn is_queued(&self) -> bool {
        matches!(self, Waiting::Queued(_))
    }

    pub(super) fn is_following(&self) -> bool {
        matches!(self, Waiting::Following(_))
    }

    /// Whether it came from the schedule, and not from a call or another job.
    pub(super) fn is_scheduled(&self) -> bool {
        !matches!(self, Waiting::Queued(Occurrence { manual: true, .. }) | Waiting::Following(_))
    }
}

impl State {
    pub(super) fn running_since(&self) -> Option<Timestamp> {
        if let Phase::RunningSince(since) = self.current?.phase { Some(since) } else { None }
    }

    pub(super) fn retry_at(&self) -> Option<Timestamp> {
        if let Phase::RetryAt(at) = self.current?.phase { Some(at) } else { None }
    }

    /// When the next occurrence has to be looked at.
    pub(super) fn due_at(&self) -> Option<Timestamp> {
        self.next.filter(|_| !self.paused)
    }

    /// When an attempt could next start.
    pub(super) fn start_at(&self) -> Option<Timestamp> {
        match (self.current, self.waiting.front()) {
            (Some(current), _) => self.retry_at().filter(|_| current.occurrence.manual || !self.paused),
            // What waits has been due, even if the clock has since gone back.
            (None, Some(waiting)) => Some(waiting.span().first.min(self.counted_at.unwrap_or(Timestamp::MAX))),
            (None, None) => self.due_at(),
        }
    }

    /// When the job next needs a node.
    pub(super) fn wake_at(&self) -> Option<Timestamp> {
        [self.running_since(), self.start_at(), self.due_at()].into_iter().flatten().min()
    }

    /// Whether an occurrence of the schedule has been taken from it and has yet to end.
    pub(super) fn has_scheduled_work(&self) -> bool {
        self.current.is_some_and(|current| !current.occurrence.manual) || self.waiting.iter().any(Waiting::is_scheduled)
    }

    /// Whether an occurrence with a scheduled time in this span may be under way or still to come.
    pub(super) fn has_yet_to_end(&self, Span { first, last }: Span) -> bool {
        self.current.is_some_and(|current| (first..=last).contains(&current.occurrence.at))
            || self.waiting.iter().any(|waiting| waiting.span().first <= last && first <= waiting.span().last)
            || self.due_at().is_some_and(|next| next <= last)
    }

    /// Whether nothing is left to run, now or later.
    pub(super) fn has_ended(&self, spec: &Spec) -> bool {
        let idle = self.next.is_none() && self.waiting.is_empty() && self.current.is_none();
        idle && (self.removed || !matches!(spec.schedule, Schedule::Manual))
    }

    /// How many count towards the queue's bound.
    pub(super) fn queued(&self) -> usize {
        self.waiting.iter().filter(|waiting| waiting.is_queued()).count()
    }

    /// The triggers from `then` that wait.
    pub(super) fn following(&self) -> impl Iterator<Item = Span> {
        self.waiting.iter().filter(|waiting| waiting.is_following()).map(|waiting| waiting.span())
    }

    /// How many wait their turn, within the queue's bound or outside it.
    pub(super) fn queue_len(&self) -> usize {
        self.queued() + self.following().map(count_triggers).sum::<u64>() as usize
    }
}
