//! Waiting to see whether a step of the wall clock lasts.
//!
//! An error, a correction and a resume from suspend all look the same at first: the wall clock parts from the steady
//! one. Only an error is undone. A run cannot be taken back, so the node waits a moment before it acts on the new time.
//! It does not go on by the old time meanwhile, because it would take what other nodes and calls write for another step.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::messages::{Action, Now};
use crate::jobs::clock::Reading;
use crate::jobs::report::Report;

pub(super) struct ClockStep {
    /// How long a step has to last.
    step_wait: Duration,
    /// What the next reading is compared with.
    last: Reading,
    wait: Option<Wait>,
}

/// Each with when the node first saw the step.
#[derive(Clone, Copy)]
enum Wait {
    /// `last` stays the reading from before the step, so that the wait ends as soon as the clock is back.
    Ahead(Now),
    /// Here the clock's return starts another wait, because it ends the leases that were renewed meanwhile.
    Behind(Now),
}

impl ClockStep {
    pub(super) fn new(step_wait: Duration, now: Now) -> ClockStep {
        ClockStep { step_wait, last: now.reading(), wait: None }
    }

    /// If a step back has just proved to last, returns the time that the clock went back to.
    pub(super) fn watch(&mut self, now: Now, actions: &mut Vec<Action>) -> Option<Timestamp> {
        let has_lasted = |seen: Now| now.steady >= seen.steady + self.step_wait;
        let mut went_back_to = None;
        self.wait = match (self.wait, now.reading().step_since(self.last)) {
            (Some(Wait::Ahead(seen)), Some(by)) if by.is_positive() => self.wait.filter(|_| !has_lasted(seen)),
            (Some(Wait::Behind(seen)), None) => {
                went_back_to = has_lasted(seen).then_some(seen.wall);
                self.wait.filter(|_| went_back_to.is_none())
            }
            (_, Some(by)) if !self.step_wait.is_zero() => {
                actions.push(Action::Report(Report::ClockStepped { by }));
                Some(if by.is_positive() { Wait::Ahead(now) } else { Wait::Behind(now) })
            }
            _ => None,
        };
        if !matches!(self.wait, Some(Wait::Ahead(_))) {
            self.last = now.reading();
        }
        went_back_to
    }

    /// The present reading, unless it is waiting to see whether that is right.
    pub(super) fn believed(&self) -> Option<Reading> {
        self.wait.is_none().then_some(self.last)
    }

    pub(super) fn waits_until(&self) -> Option<Instant> {
        self.wait.map(|(Wait::Ahead(seen) | Wait::Behind(seen))| seen.steady + self.step_wait)
    }
}
