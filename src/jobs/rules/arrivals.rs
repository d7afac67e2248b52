//! Occurrences that have fallen due: which wait, which are given up, and which is next.

use jiff::Timestamp;

use super::{Change, Dropped};
use crate::Cadence;
use crate::jobs::job::Spec;
use crate::jobs::schedule::Span;
use crate::jobs::state::{Occurrence, Waiting};
use crate::jobs::{Misfire, Overlap};

impl Change {
    /// Deals with the occurrences that are due by `until`.
    pub(in crate::jobs) fn admit(&mut self, spec: &Spec, until: Timestamp) {
        if self.state.paused {
            return;
        }
        let Some(due) = self.take_due(spec, until) else { return };
        let line = self.misfire_line(spec);
        let misfired = due.first <= line;
        let (busy, running_since) = (self.state.current.is_some(), self.state.running_since());
        // Each run of a catch-up may add one to the backlog it takes one from. More is a handler that is too slow.
        let joins_catch_up = |backlog: Span| {
            let will_run = spec.misfire == Misfire::RunAll || backlog.first > line;
            will_run && due.first == due.last && running_since >= Some(backlog.last)
        };
        match self.state.waiting.back_mut() {
            Some(Waiting::Late(backlog))
                if spec.schedule.after(backlog.last) == Some(due.first)
                    && (misfired || !busy || joins_catch_up(*backlog)) =>
            {
                backlog.last = due.last;
            }
            last if misfired || (last.is_none() && !busy) => self.state.waiting.push_back(Waiting::Late(due)),
            _ => self.overlap(spec, due, false),
        }
    }

    /// Applies the overlap policy to occurrences that find the job occupied.
    pub(super) fn overlap(&mut self, spec: &Spec, due: Span, manual: bool) {
        let skipped = if manual { Dropped::SkippedManual } else { Dropped::Skipped };
        let bound = match (spec.overlap, spec.schedule.cadence()) {
            (Overlap::Queue(bound), Some(Cadence::SkipMissed(_))) if !manual => bound.min(1),
            (Overlap::Queue(bound), _) => bound,
            (Overlap::Skip, _) => 0,
            (Overlap::Replace, _) => {
                self.supersede(spec);
                self.give_up_waiting(spec, Dropped::Skipped, Waiting::is_queued);
                self.give_up_all_but_last(spec, due, skipped);
                return self.state.waiting.push_back(Waiting::Queued(Occurrence { at: due.last, manual }));
            }
        };
        // One that is about to start is not behind anything.
        let starting = self.state.current.is_none() && self.state.waiting.front().is_none_or(Waiting::is_queued);
        let mut rest = Some(due);
        for _ in self.state.queued()..bound + usize::from(starting) {
            let Some(span) = rest else { break };
            self.state.waiting.push_back(Waiting::Queued(Occurrence { at: span.first, manual }));
            rest = beyond(spec, span, span.first);
        }
        if let Some(rest) = rest {
            self.give_up(spec, rest, skipped);
        }
    }

    /// Takes the occurrence whose turn it is.
    pub(super) fn take_waiting(&mut self, spec: &Spec) -> Option<Occurrence> {
        loop {
            let late = match self.state.waiting.pop_front()? {
                Waiting::Queued(occurrence) => return Some(occurrence),
                Waiting::Late(late) => late,
            };
            let (chosen, through) = self.choose(spec, late);
            if let Some(rest) = beyond(spec, late, through) {
                self.state.waiting.push_front(Waiting::Late(rest));
            }
            if let Some(at) = chosen {
                return Some(Occurrence { at, manual: false });
            }
        }
    }

    /// Which of the `late` occurrences runs now, and the last that this settles.
    fn choose(&mut self, spec: &Spec, late: Span) -> (Option<Timestamp>, Timestamp) {
        let line = self.misfire_line(spec);
        let missed = || spec.schedule.span(late.first, late.last.min(line));
        match (Some(spec.misfire).filter(|_| late.first <= line), spec.schedule.cadence()) {
            (Some(Misfire::Skip), _) => {
                let missed = missed();
                self.give_up(spec, missed, Dropped::Missed);
                (None, missed.last)
            }
            // `SkipMissed` would otherwise run twice: once for each side of the threshold.
            (Some(Misfire::FireOnce), cadence) => {
                let missed = if matches!(cadence, Some(Cadence::SkipMissed(_))) { late } else { missed() };
                self.give_up_all_but_last(spec, missed, Dropped::Missed);
                (Some(missed.last), missed.last)
            }
            (None, Some(Cadence::SkipMissed(_))) => {
                if let Some(rest) = beyond(spec, late, late.first) {
                    self.give_up(spec, rest, Dropped::Missed);
                }
                (Some(late.first), late.last)
            }
            (Some(Misfire::RunAll) | None, _) => (Some(late.first), late.first),
        }
    }

    /// After a crash, what was queued has waited for a node and not for the job, so the misfire policy applies.
    pub(super) fn misfire_queue(&mut self, spec: &Spec) {
        let line = self.misfire_line(spec);
        let misfired = |waiting: &Waiting| waiting.is_queued() && !waiting.is_manual() && waiting.span().last <= line;
        let spared = match spec.misfire {
            Misfire::RunAll => return,
            Misfire::FireOnce if self.state.due_at().is_none_or(|next| next > line) => {
                self.state.waiting.iter().copied().rfind(misfired)
            }
            Misfire::FireOnce | Misfire::Skip => None,
        };
        self.give_up_waiting(spec, Dropped::Missed, |waiting| misfired(waiting) && Some(*waiting) != spared);
    }
}

/// What is left of `span` after its occurrence `through`.
fn beyond(spec: &Spec, span: Span, through: Timestamp) -> Option<Span> {
    let first = if through < span.last { spec.schedule.after(through)? } else { return None };
    // A zone's rules may have changed since `last` was worked out.
    Some(Span { first: first.min(span.last), ..span })
}
