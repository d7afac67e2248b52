//! What the scheduler's calls do to a job.

use super::{Change, Dropped};
use crate::jobs::job::Spec;
use crate::jobs::schedule::Span;
use crate::jobs::{Error, Job, Overlap, Schedule};

impl Change {
    /// Makes `new` the job, in place of a different `old` one if there is any.
    pub(in crate::jobs) fn put(&mut self, old: Option<&Job>, new: &Job) -> Result<(), Error> {
        let Spec { schedule, start_at, .. } = &new.spec;
        let mut first = schedule.first(*start_at, self.now);
        if let Some(old) = old.filter(|_| !self.state.removed) {
            let same_work = (&old.spec.handler, &old.payload) == (&new.spec.handler, &new.payload);
            let same_times = (&old.spec.schedule, &old.spec.start_at) == (schedule, start_at);
            // A run that has started has the old work, so a `Once` with no start ahead needs another for the new.
            let runs_again = !same_work && matches!(schedule, Schedule::Once(_)) && !self.state.has_start_ahead();
            if same_times && !runs_again {
                return Ok(());
            }
            self.skip_due(&old.spec);
            // The past belongs to the old schedule, unless the job now asks for it.
            let replays = old.spec.start_at == *start_at && !matches!(schedule, Schedule::Once(_));
            if let Some(past) = first.filter(|&first| replays && first < self.now) {
                first = schedule.after(schedule.span(past, self.now).last).or(schedule.first(None, self.now));
            }
        }
        if let (Schedule::Cron(cron, _), None) = (schedule, first) {
            return Err(Error::Invalid(format!("job {:?}: `{cron}` matches no time in the future", new.id)));
        }
        (self.state.next, self.state.removed) = (first, false);
        Ok(())
    }

    pub(in crate::jobs) fn remove(&mut self, spec: &Spec) {
        self.state.removed = true;
        self.supersede(spec);
        self.give_up_waiting(spec, Dropped::Skipped, |_| true);
        self.skip_due(spec);
        (self.state.next, self.state.paused) = (None, false);
    }

    pub(in crate::jobs) fn pause(&mut self, spec: &Spec) {
        self.state.paused = true;
        if let Schedule::Once(_) = spec.schedule {
            // Its only occurrence is held back, not skipped.
            let due = self.state.waiting.iter().position(|waiting| !waiting.is_manual());
            let due = due.and_then(|place| self.state.waiting.remove(place));
            self.state.next = self.state.next.or(due.map(|due| due.span().first));
        }
        self.give_up_waiting(spec, Dropped::Skipped, |waiting| !waiting.is_manual());
    }

    pub(in crate::jobs) fn resume(&mut self, spec: &Spec) {
        if self.state.paused && !matches!(spec.schedule, Schedule::Once(_)) {
            self.skip_due(spec);
        }
        self.state.paused = false;
    }

    /// Adds an occurrence now, and says whether the overlap policy kept it.
    pub(in crate::jobs) fn trigger(&mut self, spec: &Spec) -> bool {
        self.admit(spec, self.now);
        let before = self.state.queued();
        self.overlap(spec, Span::single(self.now), true);
        self.state.queued() > before || spec.overlap == Overlap::Replace
    }

    /// Gives up what the schedule has made due and has not started.
    fn skip_due(&mut self, spec: &Spec) {
        let due = self.take_due(spec, self.now);
        self.give_up_waiting(spec, Dropped::Skipped, |waiting| !waiting.is_manual());
        if let Some(due) = due {
            self.give_up(spec, due, Dropped::Skipped);
        }
    }
}
