//! Starting and ending attempts.

use std::time::Duration;

use jiff::Timestamp;

use super::change::{CLOCK_JITTER, Change};
use crate::Cadence;
use crate::jobs::job::Job;
use crate::jobs::record::Outcome;
use crate::jobs::schedule::{earlier, later};
use crate::jobs::state::{Current, Pace, Phase, State, Waiting};

const SLOW: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// A crash takes every run on the node with it, and says nothing of which was to blame. So after this many in a row
/// an occurrence runs apart from the other suspects, and only the one at fault goes on to be given up.
pub(in crate::jobs) const SUSPECT_AFTER: u32 = 3;
const GIVE_UP_AFTER: u32 = 5;

/// How a handler's call ended.
#[derive(Clone, Debug)]
pub(in crate::jobs) struct Ending {
    /// `Interrupted` if the handler saw a cancellation other than its timeout, whatever it then returned.
    pub outcome: Outcome,
    pub at: Timestamp,
}

/// The state of a job that was claimed `at` a time, if the claim was itself the start of an attempt.
///
/// A claim is the start whenever one is due and nothing would have to be recorded first, even supposing that the job had
/// had no node since it fell due. That depends only on the row, so everyone who reads it agrees, and most runs need no
/// write of their own to start.
pub(in crate::jobs) fn started_by_claim(job: &Job, state: &State, at: Timestamp) -> Option<State> {
    // Either the clock has gone back or the claim was slow, and only a new reading can tell which.
    if state.counted_at > Some(later(at, CLOCK_JITTER)) {
        return None;
    }
    let mut change = Change::new(job, state.clone(), at);
    change.misfire(earlier(at, job.spec.misfire_threshold));
    change.admit(at);
    (change.start() && change.records.is_empty()).then_some(change.state)
}

impl Change<'_> {
    /// Starts an attempt if one is due, and says whether it did.
    pub(in crate::jobs) fn start(&mut self) -> bool {
        if self.state.start_at().is_none_or(|at| at > self.now) {
            return false;
        }
        let phase = Phase::RunningSince(self.now);
        let current = match self.state.current {
            Some(current) => Current { phase, attempt: current.attempt.saturating_add(1), ..current },
            None => {
                let Some(occurrence) = self.take_waiting() else { return false };
                if !occurrence.manual && matches!(self.spec().schedule.cadence(), Some(Cadence::SinceStart(_))) {
                    self.schedule_next_from(self.now);
                }
                Current {
                    occurrence,
                    phase,
                    attempt: 1,
                    failures: 0,
                    crashes: 0,
                    superseded: false,
                    moved: false,
                    timed_out: false,
                    abandoned: false,
                }
            }
        };
        self.state.current = Some(current);
        self.state.starts = self.state.starts.wrapping_add(1);
        true
    }

    /// Records that the running attempt timed out `at` a time. It goes on running, so that no other starts beside it.
    pub(in crate::jobs) fn time_out(&mut self, at: Timestamp) {
        if let Some(current) = self.state.current.filter(|current| !current.timed_out) {
            self.record_attempt(current, Outcome::TimedOut, at.min(self.now), self.retries_failure(current));
            self.state.current = Some(Current { timed_out: true, ..current });
        }
    }

    /// Ends the running attempt, whose handler has returned or was never called.
    pub(in crate::jobs) fn end(&mut self, Ending { outcome, at }: Ending) {
        let Some(since) = self.state.running_since() else { return };
        let at = at.min(self.now);
        // Only what fell due before the end overlapped it, however long that has taken to commit.
        self.admit(at);
        let Some(current) = self.state.current else { return };
        let mut crashes = current.crashes;
        if outcome != Outcome::Interrupted {
            self.state.pace = if at < later(since, SLOW) { Pace::Quick } else { Pace::Slow };
            crashes = 0;
        }
        self.conclude(Current { crashes, ..current }, outcome, at);
    }

    /// Ends the running attempt, which its node knows nothing of.
    pub(in crate::jobs) fn interrupt(&mut self) {
        if let Some(current) = self.state.current.filter(|_| self.state.running_since().is_some()) {
            self.conclude(current, Outcome::Interrupted, self.now);
        }
    }

    /// Ends the running attempt, whose node is gone.
    pub(in crate::jobs) fn crash(&mut self) {
        let Some(mut current) = self.state.current.filter(|_| self.state.running_since().is_some()) else { return };
        current.crashes = current.crashes.saturating_add(u32::from(!current.abandoned));
        let outcome = if current.crashes < GIVE_UP_AFTER || current.superseded {
            Outcome::Interrupted
        } else {
            let times = current.crashes;
            Outcome::Failed(format!("given up: its process died, or lost its lease, during {times} attempts in a row"))
        };
        self.conclude(current, outcome, self.now);
    }

    fn conclude(&mut self, mut current: Current, outcome: Outcome, at: Timestamp) {
        let spec = self.spec();
        let (outcome, retry_at) = match if current.timed_out { Outcome::TimedOut } else { outcome } {
            Outcome::Interrupted if current.superseded => (Outcome::Cancelled, None),
            Outcome::Interrupted => (Outcome::Interrupted, Some(at)),
            failure @ (Outcome::Failed(_) | Outcome::TimedOut) if self.retries_failure(current) => {
                let backoff = spec.backoff.saturating_mul(2u32.saturating_pow(current.failures));
                current.failures += 1;
                (failure, Some(later(at, backoff.min(MAX_BACKOFF.max(spec.backoff)))))
            }
            outcome => (outcome, None),
        };
        let (scheduled, is_scheduled) = (current.occurrence.at, !current.occurrence.manual);
        if is_scheduled && spec.is_once() && outcome == Outcome::Succeeded {
            // It may have been removed while it ran, and put again for the same time.
            self.state.next.take_if(|next| *next == scheduled);
            self.state.waiting.retain(|waiting| !waiting.is_scheduled() || waiting.span().first != scheduled);
            self.state.spent = self.state.removed && self.timetable.first(self.now) == Some(scheduled);
        }
        if !current.timed_out {
            self.record_attempt(current, outcome, at, retry_at.is_some());
        }
        self.state.current =
            retry_at.map(|at| Current { phase: Phase::RetryAt(at), timed_out: false, abandoned: false, ..current });
        if retry_at.is_some() {
            self.note_clock_reading();
        } else if is_scheduled && !self.state.waiting.iter().any(Waiting::is_scheduled) {
            self.schedule_next_from(at);
        }
    }

    fn retries_failure(&self, current: Current) -> bool {
        let is_called_off = current.superseded || current.moved || current.crashes >= GIVE_UP_AFTER;
        current.failures < self.spec().retries && !is_called_off
    }

    fn record_attempt(&mut self, current: Current, outcome: Outcome, at: Timestamp, retries: bool) {
        let started_at = self.state.running_since().map(|since| since.min(at));
        let recorded = self.record(current.occurrence.at, outcome);
        recorded.retries = retries;
        let record = &mut recorded.record;
        (record.attempt, record.manual) = (current.attempt, current.occurrence.manual);
        (record.started_at, record.ended_at) = (started_at, at);
    }
}
