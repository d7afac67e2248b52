//! The scheduling rules: how a job's state changes, and what is recorded. They have no clock, lock or database.

mod arrivals;
mod attempts;
mod edits;

pub(super) use attempts::Ending;
use jiff::Timestamp;

use super::job::Spec;
use super::schedule::{self, Span};
use super::state::{State, Waiting};
use super::{Outcome, Record};

/// A change to one job, to be committed as a whole or not at all.
pub(super) struct Change {
    pub(super) state: State,
    pub(super) records: Vec<Record>,
    pub(super) now: Timestamp,
}

/// Why occurrences will not run.
#[derive(Clone, Copy)]
enum Dropped {
    Missed,
    Skipped,
    SkippedManual,
}

impl Change {
    pub(super) fn new(state: State, now: Timestamp) -> Change {
        Change { state, records: Vec::new(), now }
    }

    fn record(&mut self, record: Record) {
        self.state.records += 1;
        self.records.push(record);
    }

    fn give_up(&mut self, spec: &Spec, span: Span, why: Dropped) {
        let (through, count) = (span.last, spec.schedule.count(span));
        let outcome = match why {
            Dropped::Missed => Outcome::Missed { through, count },
            Dropped::Skipped | Dropped::SkippedManual => Outcome::Skipped { through, count },
        };
        let manual = matches!(why, Dropped::SkippedManual);
        let (scheduled_at, ended_at) = (span.first, self.now);
        self.record(Record { scheduled_at, outcome, attempt: 0, started_at: None, ended_at, manual });
        if !manual {
            self.count_from(spec, span.last, self.now);
        }
    }

    fn give_up_all_but_last(&mut self, spec: &Spec, span: Span, why: Dropped) {
        if span.first < span.last {
            self.give_up(spec, spec.schedule.span(span.first, schedule::just_before(span.last)), why);
        }
    }

    fn give_up_waiting(&mut self, spec: &Spec, why: Dropped, mut unwanted: impl FnMut(&Waiting) -> bool) {
        for waiting in std::mem::take(&mut self.state.waiting) {
            if unwanted(&waiting) {
                self.give_up(spec, waiting.span(), if waiting.is_manual() { Dropped::SkippedManual } else { why });
            } else {
                self.state.waiting.push_back(waiting);
            }
        }
    }

    /// `SinceStart` and `SinceEnd` have no next occurrence until the last has started, ended or been given up.
    fn count_from(&mut self, spec: &Spec, scheduled: Timestamp, event: Timestamp) {
        if let Some(cadence) = spec.schedule.cadence().filter(|_| !self.state.removed) {
            self.state.next.get_or_insert_with(|| schedule::next_run(cadence, scheduled, event));
        }
    }

    /// Takes from the schedule all that is due by `until`.
    fn take_due(&mut self, spec: &Spec, until: Timestamp) -> Option<Span> {
        let due = spec.schedule.span(self.state.next.filter(|&next| next <= until)?, until);
        self.state.next = spec.schedule.after(due.last);
        Some(due)
    }

    /// The latest time at which an occurrence is now past the misfire threshold.
    fn misfire_line(&self, spec: &Spec) -> Timestamp {
        schedule::just_before(schedule::earlier(self.now, spec.misfire_threshold))
    }
}
