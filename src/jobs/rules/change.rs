//! A change in the making: its records, and what it does first if the clock or the zone data have changed.

use std::mem;
use std::time::Duration;

use jiff::Timestamp;

use crate::Cadence;
use crate::clock::LONGEST_STEP_BACK;
use crate::jobs::job::{Job, Spec};
use crate::jobs::record::{Outcome, Record};
use crate::jobs::schedule::{Schedule, Span, earlier, just_before, later, next_run};
use crate::jobs::state::{Phase, State, StoredOutcome, Waiting, count_triggers};
use crate::jobs::timetable::Timetable;

/// Readings of the clock by different nodes may differ by this much with no step between them.
pub(in crate::jobs) const CLOCK_JITTER: Duration = Duration::from_secs(1);

/// A change to one row, to be committed as a whole or not at all.
pub(in crate::jobs) struct Change<'a> {
    pub job: &'a Job,
    pub state: State,
    /// Whoever writes them adds the shard and the node.
    pub records: Vec<Recorded>,
    pub now: Timestamp,
    pub(super) timetable: Timetable<'a>,
}

#[derive(Clone, Debug)]
pub(in crate::jobs) struct Recorded {
    pub record: Record,
    /// Whether the occurrence will be tried again.
    pub retries: bool,
}

/// Why occurrences will not run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Dropped {
    Missed,
    Skipped,
    SkippedManual,
}

impl<'a> Change<'a> {
    pub(in crate::jobs) fn new(job: &'a Job, state: State, now: Timestamp) -> Self {
        let mut change = Change { job, state, records: Vec::new(), now, timetable: Timetable::of(job) };
        if let Some(counted_at) = change.state.counted_at.filter(|&at| at > later(now, CLOCK_JITTER)) {
            change.follow_step_back(counted_at.duration_since(now).unsigned_abs());
        }
        let State { next, last, .. } = change.state;
        change.state.next = next.and_then(|next| change.timetable.realigned(next, last));
        change
    }

    pub(super) fn spec(&self) -> &'a Spec {
        &self.job.spec
    }

    /// Moves the times that were worked out before the clock went back by `step`, so that the job does not wait it out.
    fn follow_step_back(&mut self, step: Duration) {
        let (now, timetable, schedule) = (self.now, self.timetable, &self.spec().schedule);
        let state = &mut self.state;
        let is_correction = step > LONGEST_STEP_BACK || state.last > Some(later(now, LONGEST_STEP_BACK));
        state.counted_at = Some(now);
        state.late_before = state.late_before.map(|at| earlier(at, step));
        if let Some(Phase::RetryAt(at)) = state.current.as_mut().map(|current| &mut current.phase) {
            *at = earlier(*at, step);
        }
        if is_correction {
            // What waits for a time still to come fell due only by the wrong clock. It goes back to the schedule.
            for mut waiting in mem::take(&mut state.waiting) {
                match &mut waiting {
                    early if early.is_scheduled() && early.span().first > now => {
                        state.next = state.next.or(Some(early.span().first));
                        continue;
                    }
                    Waiting::Late(span) if span.last > now => *span = timetable.span(span.first, now),
                    _ => {}
                }
                state.waiting.push_back(waiting);
            }
        }
        let last = state.last;
        state.last = last.filter(|&last| !is_correction || last <= now);
        match schedule {
            _ if state.removed => {}
            Schedule::Cron(..) => {
                if state.next.is_none_or(|next| next > now) {
                    state.next = timetable.cron_after(state.last.map_or(now, |last| last.max(now)));
                }
            }
            &Schedule::Every(cadence) => {
                let on_grid = matches!(cadence, Cadence::FixedRate(_) | Cadence::SkipMissed(_));
                let latest = later(now, cadence.period());
                state.last = None;
                let awaits_run = state.next.is_none() && !on_grid && state.has_scheduled_work();
                if !awaits_run && state.next.is_none_or(|next| next > latest) {
                    // Only a correction keeps the phase. After a smaller step, that would run the same scheduled times again.
                    let grid = state.next.or(last).filter(|_| on_grid && is_correction);
                    state.next =
                        timetable.on_or_after(grid.map_or(latest, |at| first_on_grid(at, cadence.period(), now)));
                }
            }
            Schedule::Once(_) | Schedule::Manual => {}
        }
    }

    /// Notes that a time in the state was worked out from this reading of the clock, so that a step back can be seen.
    pub(super) fn note_clock_reading(&mut self) {
        self.state.counted_at = self.state.counted_at.max(Some(self.now));
    }

    /// A record, for its caller to fill in further.
    pub(super) fn record(&mut self, scheduled_at: Timestamp, outcome: Outcome) -> &mut Recorded {
        self.state.records = self.state.records.wrapping_add(1);
        self.state.result = Some(match outcome {
            Outcome::Succeeded => StoredOutcome::Ok,
            Outcome::Failed(_) => StoredOutcome::Failed,
            Outcome::TimedOut => StoredOutcome::TimedOut,
            Outcome::Cancelled => StoredOutcome::Cancelled,
            Outcome::Interrupted => StoredOutcome::Interrupted,
            Outcome::Missed { .. } => StoredOutcome::Missed,
            Outcome::Skipped { .. } => StoredOutcome::Skipped,
        });
        let record = Record {
            job_id: self.job.id.clone(),
            shard: 0,
            scheduled_at,
            outcome,
            attempt: 0,
            started_at: None,
            ended_at: self.now,
            manual: false,
            node: None,
        };
        // Most changes have one.
        self.records.reserve_exact(1);
        self.records.push_mut(Recorded { record, retries: false })
    }

    /// Records that these occurrences will not run.
    pub(super) fn drop_span(&mut self, span: Span, why: Dropped) {
        let through = span.last;
        let count = if why == Dropped::SkippedManual { Some(count_triggers(span)) } else { self.timetable.count(span) };
        let outcome = match why {
            Dropped::Missed => Outcome::Missed { through, count },
            Dropped::Skipped | Dropped::SkippedManual => Outcome::Skipped { through, count },
        };
        self.record(span.first, outcome).record.manual = why == Dropped::SkippedManual;
        if why != Dropped::SkippedManual {
            self.schedule_next_from(self.now);
        }
    }

    pub(super) fn drop_all_but_last(&mut self, span: Span, why: Dropped) {
        if span.first < span.last {
            self.drop_span(self.timetable.span(span.first, just_before(span.last)), why);
        }
    }

    pub(super) fn skip_waiting(&mut self, mut unwanted: impl FnMut(&Waiting) -> bool) {
        for waiting in mem::take(&mut self.state.waiting) {
            match (unwanted(&waiting), waiting.is_scheduled()) {
                (true, true) => self.drop_span(waiting.span(), Dropped::Skipped),
                (true, false) => self.drop_span(waiting.span(), Dropped::SkippedManual),
                (false, _) => self.state.waiting.push_back(waiting),
            }
        }
    }

    /// `SinceStart` and `SinceEnd` have no next occurrence until the last has started, ended or been dropped.
    pub(super) fn schedule_next_from(&mut self, event: Timestamp) {
        if let Some(Cadence::SinceStart(period) | Cadence::SinceEnd(period)) = self.spec().schedule.cadence()
            && self.state.next.is_none()
            && !self.state.removed
        {
            self.state.next = self.timetable.on_or_after(later(event, period));
            self.note_clock_reading();
        }
    }

    /// Takes from the schedule all that is due by `until`.
    pub(super) fn take_due(&mut self, until: Timestamp) -> Option<Span> {
        let due = self.timetable.span(self.state.next.filter(|&next| next <= until)?, until);
        self.state.next = self.timetable.after(due.last);
        if self.spec().recurs() {
            self.state.last = Some(due.last);
            self.note_clock_reading();
        }
        Some(due)
    }
}

/// The first time after `now` on the grid through `at`, which may be earlier or later.
pub(super) fn first_on_grid(at: Timestamp, period: Duration, now: Timestamp) -> Timestamp {
    let behind = (now.as_nanosecond() - at.as_nanosecond()).rem_euclid(period.as_nanos() as i128);
    let previous = earlier(now, Duration::from_nanos_u128(behind as u128));
    next_run(Cadence::FixedRate(period), previous, previous)
}
