//! Starting and ending attempts.

use std::time::Duration;

use jiff::Timestamp;

use super::{Change, Dropped};
use crate::Cadence;
use crate::jobs::job::Spec;
use crate::jobs::schedule::{self, Span};
use crate::jobs::state::{Current, Pace, Phase};
use crate::jobs::{Outcome, Record};

const SLOW: Duration = Duration::from_millis(500);
const MAX_BACKOFF: Duration = Duration::from_secs(3600);

/// How a handler's call ended.
#[derive(Clone)]
pub(in crate::jobs) struct Ending {
    /// `Interrupted` if the handler saw a cancellation other than its timeout, whatever it then returned.
    pub(in crate::jobs) outcome: Outcome,
    pub(in crate::jobs) at: Timestamp,
}

impl Change {
    /// Starts an attempt, if one is due.
    pub(in crate::jobs) fn start(&mut self, spec: &Spec) {
        if self.state.start_at().is_none_or(|at| at > self.now) {
            return;
        }
        let phase = Phase::RunningSince(self.now);
        let current = match self.state.current {
            Some(current) => Current { phase, attempt: current.attempt.saturating_add(1), ..current },
            None => {
                let Some(occurrence) = self.take_waiting(spec) else { return };
                if !occurrence.manual && matches!(spec.schedule.cadence(), Some(Cadence::SinceStart(_))) {
                    self.count_from(spec, occurrence.at, self.now);
                }
                Current { occurrence, phase, attempt: 1, failures: 0, superseded: false }
            }
        };
        self.state.current = Some(current);
        self.state.starts += 1;
    }

    /// Ends the running attempt. With no `ending`, the node that started it is gone.
    pub(in crate::jobs) fn end(&mut self, spec: &Spec, ending: Option<Ending>) {
        let Some(since) = self.state.running_since() else { return };
        let Ending { outcome, at } = match ending {
            Some(ending) => {
                // Only what fell due before the end overlapped it, however long that has taken to commit.
                self.admit(spec, ending.at);
                self.state.pace = if ending.at < schedule::later(since, SLOW) { Pace::Quick } else { Pace::Slow };
                ending
            }
            None => {
                self.misfire_queue(spec);
                Ending { outcome: Outcome::Interrupted, at: self.now }
            }
        };
        let Some(mut current) = self.state.current.take() else { return };
        let (outcome, retry_at) = match outcome {
            Outcome::Interrupted if current.superseded => (Outcome::Cancelled, None),
            Outcome::Interrupted => (outcome, Some(at)),
            Outcome::Failed(_) | Outcome::TimedOut if current.failures < spec.retries && !current.superseded => {
                let backoff = spec.backoff.saturating_mul(2u32.saturating_pow(current.failures));
                current.failures += 1;
                (outcome, Some(schedule::later(at, backoff.min(MAX_BACKOFF.max(spec.backoff)))))
            }
            _ => (outcome, None),
        };
        let Current { occurrence, attempt, .. } = current;
        let (scheduled_at, manual) = (occurrence.at, occurrence.manual);
        self.record(Record { scheduled_at, outcome, attempt, started_at: Some(since), ended_at: at, manual });
        self.state.current = retry_at.map(|at| Current { phase: Phase::RetryAt(at), ..current });
        if retry_at.is_none() && !manual && self.state.waiting.iter().all(|waiting| waiting.is_manual()) {
            self.count_from(spec, scheduled_at, at);
        }
    }

    /// Cancels the running attempt, or gives up the retry that is waiting.
    pub(super) fn supersede(&mut self, spec: &Spec) {
        match &mut self.state.current {
            Some(Current { phase: Phase::RunningSince(_), superseded, .. }) => *superseded = true,
            Some(Current { phase: Phase::RetryAt(_), occurrence, .. }) => {
                let why = if occurrence.manual { Dropped::SkippedManual } else { Dropped::Skipped };
                let span = Span::single(occurrence.at);
                self.state.current = None;
                self.give_up(spec, span, why);
            }
            None => {}
        }
    }
}
