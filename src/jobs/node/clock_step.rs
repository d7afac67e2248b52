//! Waiting to see whether a step forward of the wall clock lasts.
//!
//! An error, a correction and a resume from suspend all look the same at first: the wall clock gains on the steady one.
//! Only an error is undone. A run cannot be taken back, so the node waits a moment before it acts on the new time. It
//! does not go on by the old time meanwhile, because it would take what other nodes and calls write for a step back.

use std::time::{Duration, Instant};

use super::messages::{Action, Now};
use crate::jobs::clock::Reading;
use crate::jobs::report::Report;

/// Every resume from suspend holds jobs up for this long, and those are far more common than errors. It is time enough
/// for each node to renew its lease by the new clock.
pub(in crate::jobs) const STEP_WAIT: Duration = Duration::from_secs(2);

pub(super) struct ClockStep {
    /// The latest reading that it believed.
    believed: Reading,
    /// When it first saw the step that it is waiting on.
    seen: Option<Now>,
}

impl ClockStep {
    pub(super) fn new(now: Now) -> ClockStep {
        ClockStep { believed: now.reading(), seen: None }
    }

    pub(super) fn watch(&mut self, now: Now, actions: &mut Vec<Action>) {
        // A test may set its manual clock forward and never advance it, so real time ends the wait too.
        let has_lasted = |seen: Now| now.steady >= seen.steady + STEP_WAIT || now.real >= seen.real + STEP_WAIT;
        match (now.reading().step_since(self.believed), self.seen) {
            (Some(by), None) => {
                self.seen = Some(now);
                actions.extend([Action::Report(Report::ClockStepped { by }), Action::AlarmAfter(STEP_WAIT)]);
            }
            (Some(_), Some(seen)) if !has_lasted(seen) => {}
            _ => *self = ClockStep::new(now),
        }
    }

    /// The present reading, unless it is waiting to see whether that is right.
    pub(super) fn believed(&self) -> Option<Reading> {
        self.seen.is_none().then_some(self.believed)
    }

    pub(super) fn waits_until(&self) -> Option<Instant> {
        self.seen.map(|seen| seen.steady + STEP_WAIT)
    }
}
