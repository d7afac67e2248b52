//! Occurrences that have fallen due: which wait, which are dropped, and which is next.

use std::mem;

use jiff::Timestamp;

use super::change::{Change, Dropped};
use crate::Cadence;
use crate::jobs::job::{Misfire, Overlap};
use crate::jobs::schedule::{Span, earlier, later};
use crate::jobs::state::{Current, Occurrence, Phase, TRIGGER_STEP, Waiting};

impl Change<'_> {
    /// Applies the misfire policy to the whole backlog, if any of it was due before `cutoff`: so long ago that it has
    /// gone without a node for more than the threshold.
    pub(in crate::jobs) fn misfire(&mut self, cutoff: Timestamp) {
        if self.state.paused {
            return;
        }
        let cutoff = self.state.late_before.take().map_or(cutoff, |late| late.max(cutoff)).min(self.now);
        let oldest = self.state.waiting.iter().find(|waiting| waiting.is_scheduled());
        if oldest.map(|waiting| waiting.span().first).or(self.state.next).is_none_or(|oldest| oldest >= cutoff) {
            return;
        }
        // Under `RunAll` an old backlog stays for a while. What falls due on time meanwhile is left to `admit`.
        let runs_all = self.spec().misfire == Misfire::RunAll;
        if (!runs_all || self.state.next < Some(cutoff))
            && let Some(due) = self.take_due(self.now)
        {
            self.add_late(due);
        }
        if runs_all {
            return;
        }

        let place = self.state.waiting.iter().take_while(|waiting| !waiting.is_scheduled()).count();
        let mut backlog: Vec<Span> = Vec::new();
        for waiting in mem::take(&mut self.state.waiting) {
            match backlog.last_mut() {
                _ if !waiting.is_scheduled() => self.state.waiting.push_back(waiting),
                Some(span) if self.timetable.after(span.last) == Some(waiting.span().first) => {
                    span.last = waiting.span().last
                }
                _ => backlog.push(waiting.span()),
            }
        }
        let spared = backlog.pop_if(|latest| self.spec().misfire == Misfire::FireOnce || latest.last >= cutoff);
        backlog.into_iter().for_each(|span| self.drop_span(span, Dropped::Missed));
        if let Some(latest) = spared {
            self.drop_all_but_last(latest, Dropped::Missed);
            self.state.waiting.insert(place, Waiting::Late(Span::single(latest.last)));
        }
    }

    /// Deals with the occurrences that are due by `until`.
    pub(in crate::jobs) fn admit(&mut self, until: Timestamp) {
        if self.state.paused {
            return;
        }
        let Some(due) = self.take_due(until) else { return };
        let is_idle = self.state.current.is_none();
        let is_late = match self.state.waiting.iter().rfind(|waiting| waiting.is_scheduled()) {
            None => is_idle,
            Some(Waiting::Late(backlog)) => is_idle || self.joins_catch_up(*backlog, due),
            Some(Waiting::Queued(_) | Waiting::Following(_)) => false,
        };
        if is_late { self.add_late(due) } else { self.overlap(due, false) }
    }

    /// Whether occurrences that find the job working off a `backlog` go on the end of it.
    ///
    /// Otherwise the overlap policy applies, which is meant for a handler that is too slow for its schedule. If only one
    /// occurrence has fallen due during this run, the handler is fast enough, and is busy only because it started late.
    /// `RunAll` promises to run everything, so all join while its backlog is older than the threshold.
    fn joins_catch_up(&self, backlog: Span, due: Span) -> bool {
        let is_far_behind = backlog.first < earlier(self.now, self.spec().misfire_threshold);
        let is_first_of_run = due.first == due.last && self.state.running_since() >= Some(backlog.last);
        is_first_of_run || (self.spec().misfire == Misfire::RunAll && is_far_behind)
    }

    fn add_late(&mut self, due: Span) {
        match self.state.waiting.iter_mut().rfind(|waiting| waiting.is_scheduled()) {
            Some(Waiting::Late(backlog)) if self.timetable.after(backlog.last) == Some(due.first) => {
                backlog.last = due.last
            }
            _ => self.state.waiting.push_back(Waiting::Late(due)),
        }
    }

    /// Applies the overlap policy to occurrences that find the job occupied.
    pub(super) fn overlap(&mut self, due: Span, manual: bool) {
        let skipped = if manual { Dropped::SkippedManual } else { Dropped::Skipped };
        let bound = match (self.spec().overlap, self.spec().schedule.cadence()) {
            (Overlap::Queue(bound), Some(Cadence::SkipMissed(_))) if !manual => bound.min(1),
            (Overlap::Queue(bound), _) => bound,
            (Overlap::Skip, _) => 0,
            (Overlap::Replace, _) => {
                self.supersede();
                self.skip_waiting(|waiting| waiting.is_queued() || waiting.is_following());
                self.drop_all_but_last(due, skipped);
                return self.state.waiting.push_back(Waiting::Queued(Occurrence { at: due.last, manual }));
            }
        };
        // If the job is idle, the first in the queue is about to start, and does not count towards the bound.
        let starting = self.state.current.is_none() && self.state.waiting.front().is_none_or(Waiting::is_queued);
        let mut rest = Some(due);
        for _ in self.state.queued()..bound + usize::from(starting) {
            let Some(span) = rest else { break };
            self.state.waiting.push_back(Waiting::Queued(Occurrence { at: span.first, manual }));
            rest = self.all_but_first(span);
        }
        if let Some(rest) = rest {
            self.drop_span(rest, skipped);
        }
    }

    /// Cancels the running attempt, or skips the retry that is waiting. Says whether there was either.
    pub(in crate::jobs) fn supersede(&mut self) -> bool {
        match &mut self.state.current {
            Some(Current { phase: Phase::RunningSince(_), superseded, .. }) => *superseded = true,
            &mut Some(Current { phase: Phase::RetryAt(_), occurrence, .. }) => {
                self.state.current = None;
                let why = if occurrence.manual { Dropped::SkippedManual } else { Dropped::Skipped };
                self.drop_span(Span::single(occurrence.at), why);
            }
            None => return false,
        }
        true
    }

    /// Takes the occurrence whose turn it is.
    pub(super) fn take_waiting(&mut self) -> Option<Occurrence> {
        let late = match self.state.waiting.pop_front()? {
            Waiting::Queued(occurrence) => return Some(occurrence),
            Waiting::Following(span) => {
                if span.first < span.last {
                    let rest = Span { first: later(span.first, TRIGGER_STEP), ..span };
                    self.state.waiting.push_front(Waiting::Following(rest));
                }
                return Some(Occurrence { at: span.first, manual: true });
            }
            Waiting::Late(late) => late,
        };
        if let Some(rest) = self.all_but_first(late) {
            let skips = matches!(self.spec().schedule.cadence(), Some(Cadence::SkipMissed(_)));
            let is_far_behind = late.first < earlier(self.now, self.spec().misfire_threshold);
            if skips && !(self.spec().misfire == Misfire::RunAll && is_far_behind) {
                self.drop_span(rest, Dropped::Missed);
            } else {
                self.state.waiting.push_front(Waiting::Late(rest));
            }
        }
        Some(Occurrence { at: late.first, manual: false })
    }

    fn all_but_first(&self, span: Span) -> Option<Span> {
        // A zone's rules may have changed since `last` was worked out.
        let second = || self.timetable.after(span.first).map_or(span.last, |second| second.min(span.last));
        (span.first < span.last).then(|| Span { first: second(), ..span })
    }
}
