//! What the scheduler's calls do to a job.

use jiff::Timestamp;

use super::change::{CLOCK_JITTER, Change, Dropped, first_on_grid};
use crate::Cadence;
use crate::jobs::job::{Job, Misfire, Overlap};
use crate::jobs::schedule::{Schedule, Span, earlier, just_before, later};
use crate::jobs::state::{TRIGGER_STEP, Waiting};
use crate::jobs::timetable::Timetable;

/// How many spans of triggers from `then` may wait before new triggers join the last, which keeps the state small.
const MOST_SPANS: usize = 32;

impl<'a> Change<'a> {
    /// Makes `new` the job from the time `put_at`. Jobs that finished before `forgotten_before` may have been pruned.
    pub(in crate::jobs) fn put(&mut self, new: &'a Job, put_at: Timestamp, forgotten_before: Timestamp) {
        let (old, spec, timetable, now) = (self.spec(), &new.spec, Timetable::of(new), self.now);
        let same_schedule = (&old.schedule, old.start_at) == (&spec.schedule, spec.start_at);
        let same_times =
            same_schedule && (old.spread, old.end_at, &old.except) == (spec.spread, spec.end_at, &spec.except);
        let (was_there, mut first) = (!self.state.removed, timetable.first(put_at));
        let same_once = old.is_once() && spec.is_once() && self.timetable.first(put_at) == first;
        if (same_times || same_once) && (was_there || self.state.spent) {
            (self.job, self.timetable) = (new, timetable);
            (self.state.removed, self.state.spent) = (false, false);
            return;
        }

        let pending = self.state.next;
        if was_there {
            if old.is_once() {
                self.call_off_retry();
            }
            self.skip_due(put_at);
        }
        if spec.recurs() {
            // The new schedule has occurrences in the past only if a new `start_at` asks for them. Otherwise it begins
            // after the put, and after the last occurrence that a node has taken, in case this clock lags that node's.
            let asks_for_past = spec.start_at.is_some() && old.start_at != spec.start_at;
            // A cadence ignores a last occurrence that a step back of the clock has left in the future.
            let is_near = |last: &Timestamp| spec.schedule.cadence().is_none() || *last <= later(now, CLOCK_JITTER);
            let from = self.state.last.filter(is_near).map_or(put_at, |last| last.max(put_at));
            first = match spec.schedule {
                _ if asks_for_past => first,
                Schedule::Every(cadence) => {
                    let keeps_phase = was_there && same_schedule && old.spread == spec.spread;
                    match (cadence, if keeps_phase { pending.or(first) } else { first }) {
                        (Cadence::FixedRate(period) | Cadence::SkipMissed(period), Some(at))
                            if keeps_phase || at <= from =>
                        {
                            timetable.on_or_after(first_on_grid(at, period, from))
                        }
                        (_, Some(at)) if at < put_at => timetable.on_or_after(later(put_at, cadence.period())),
                        (_, at) => at.and_then(|at| timetable.on_or_after(at)),
                    }
                }
                _ => timetable.cron_after(from),
            };
            self.note_clock_reading();
        }
        (self.job, self.timetable) = (new, timetable);
        (self.state.next, self.state.removed, self.state.spent) = (first, false, false);
        if spec.misfire != Misfire::RunAll
            && self.may_have_finished_before(forgotten_before)
            && let Some(all) = self.take_due(now)
        {
            self.drop_span(all, Dropped::Missed);
            self.state.next = None;
        }
        self.note_lateness(put_at);
    }

    /// Whether a job with this schedule could have had all its runs by a time.
    fn may_have_finished_before(&self, time: Timestamp) -> bool {
        let Some(first) = self.state.next.filter(|&first| first < time) else { return false };
        match self.spec().schedule.cadence() {
            Some(Cadence::SinceStart(period) | Cadence::SinceEnd(period)) => {
                self.spec().end_at.is_some_and(|end| end < later(time, period))
            }
            _ => self.timetable.after(self.timetable.span(first, just_before(time)).last).is_none(),
        }
    }

    fn call_off_retry(&mut self) {
        match self.state.current.as_mut().filter(|current| !current.occurrence.manual) {
            Some(current) => current.moved = true,
            None => return,
        }
        if self.state.retry_at().is_some() {
            self.supersede();
        }
    }

    /// No node could have run a job before it was put or resumed `at` a time, so all until then counts towards a misfire.
    fn note_lateness(&mut self, at: Timestamp) {
        let spec = self.spec();
        let cutoff = earlier(at, spec.misfire_threshold);
        let runs_anyway = spec.misfire == Misfire::RunAll || (spec.misfire == Misfire::FireOnce && spec.is_once());
        self.state.late_before = self.state.next.filter(|&next| next < cutoff && !runs_anyway).map(|_| cutoff);
    }

    pub(in crate::jobs) fn remove(&mut self, at: Timestamp) {
        self.state.spent = self.spec().is_once() && self.state.next.is_none() && !self.state.has_scheduled_work();
        self.state.removed = true;
        self.supersede();
        self.skip_waiting(|_| true);
        self.skip_due(at);
        (self.state.next, self.state.late_before, self.state.paused) = (None, None, false);
        self.state.succeeded.clear();
    }

    pub(in crate::jobs) fn pause(&mut self) {
        self.state.paused = true;
        if self.spec().is_once() {
            // Its only occurrence is held back, not skipped.
            let due = self.state.waiting.iter().position(Waiting::is_scheduled);
            let due = due.and_then(|place| self.state.waiting.remove(place));
            self.state.next = self.state.next.or(due.map(|due| due.span().first));
        }
        self.skip_waiting(Waiting::is_scheduled);
    }

    pub(in crate::jobs) fn resume(&mut self) {
        if self.state.paused {
            if !self.spec().is_once() {
                self.skip_due(self.now);
            }
            self.note_lateness(self.now);
        }
        self.state.paused = false;
    }

    /// The scheduled time for a trigger: now, or just after that of the last.
    pub(in crate::jobs) fn trigger_time(&self) -> Timestamp {
        let last = self.state.triggered_at.filter(|&last| last <= later(self.now, CLOCK_JITTER));
        last.map_or(self.now, |last| later(last, TRIGGER_STEP).max(self.now))
    }

    /// The scheduled time that a new trigger has on all of a job's `shards`. If it `follows` another job, and many such
    /// wait, it gets the time just after the last one's, so that the two are stored as one span.
    pub(in crate::jobs) fn next_trigger(shards: impl Iterator<Item = &'a Self> + Clone, follows: bool) -> Timestamp {
        let usual = shards.clone().map(Change::trigger_time).max().expect("a job has a shard");
        let joins_last = follows && shards.clone().any(Change::has_most_spans);
        let last = shards.filter_map(|shard| shard.state.triggered_at).max().filter(|_| joins_last);
        last.map_or(usual, |last| later(last, TRIGGER_STEP).min(usual))
    }

    fn has_most_spans(&self) -> bool {
        self.state.following().count() >= MOST_SPANS
    }

    pub(in crate::jobs) fn trigger(&mut self, at: Timestamp) -> bool {
        let is_kept = self.rerun(at);
        // The next trigger from `then` could not join the last span if it had to come after one that was skipped.
        if is_kept || !self.has_most_spans() {
            self.state.triggered_at = Some(at);
        }
        is_kept
    }

    /// Adds a trigger from `then`, which no queue is too long for. Says whether the overlap policy kept it.
    pub(in crate::jobs) fn follow(&mut self, at: Timestamp) -> bool {
        if !matches!(self.spec().overlap, Overlap::Queue(_)) {
            return self.trigger(at);
        }
        self.admit_if_idle();
        match self.state.waiting.iter_mut().rfind(|waiting| waiting.is_following()) {
            Some(Waiting::Following(span)) if later(span.last, TRIGGER_STEP) == at => span.last = at,
            _ => self.state.waiting.push_back(Waiting::Following(Span::single(at))),
        }
        self.state.triggered_at = Some(at);
        self.note_clock_reading();
        true
    }

    /// What is due goes before a trigger. If the job is busy, only a node can tell an overlap from a misfire.
    fn admit_if_idle(&mut self) {
        if self.state.current.is_none() && self.state.waiting.is_empty() {
            self.admit(self.now);
        }
    }

    /// Adds an occurrence with this scheduled time, and says whether the overlap policy kept it.
    pub(in crate::jobs) fn rerun(&mut self, at: Timestamp) -> bool {
        self.admit_if_idle();
        let before = self.state.queued();
        self.overlap(Span::single(at), true);
        self.note_clock_reading();
        self.state.queued() > before || self.spec().overlap == Overlap::Replace
    }

    /// Skips what the schedule has made due by `until` and has not started.
    fn skip_due(&mut self, until: Timestamp) {
        let due = self.take_due(until);
        self.skip_waiting(Waiting::is_scheduled);
        if let Some(due) = due {
            self.drop_span(due, Dropped::Skipped);
        }
    }
}
