//! A job's occurrences: its schedule, shifted by its spread, between its start and end, without the dates left out.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use super::job::{Job, Spec};
use super::schedule::{Schedule, Span, earlier, just_before, later, next_run};
use crate::Cadence;

static UTC: TimeZone = TimeZone::UTC;

/// A change in a zone's rules moves an occurrence by less than this.
const ZONE_CHANGE: Duration = Duration::from_secs(3 * 3600);

/// Its methods take and give shifted times. A date is left out by the time before the shift.
#[derive(Clone, Copy)]
pub(super) struct Timetable<'a> {
    spec: &'a Spec,
    shift: Duration,
}

impl<'a> Timetable<'a> {
    pub(super) fn of(job: &'a Job) -> Self {
        let window = job.spec.spread.as_millis();
        let shift = if window == 0 { 0 } else { (window * u128::from(hash(&job.id))) >> 64 };
        Timetable { spec: &job.spec, shift: Duration::from_millis(shift as u64) }
    }

    /// The first occurrence of a job that is put `now`. A `Once` or a start may make that a time in the past.
    pub(super) fn first(self, now: Timestamp) -> Option<Timestamp> {
        let now = if self.spec.schedule.cadence().is_some() { now } else { self.unshifted(now) };
        self.allowed(self.spec.schedule.first(self.spec.start_at, now)?)
    }

    /// The occurrence that follows one, if that can be told without running it. For cron any time will do.
    pub(super) fn after(self, occurrence: Timestamp) -> Option<Timestamp> {
        self.allowed(self.spec.schedule.after(self.unshifted(occurrence))?)
    }

    /// The occurrence for a time that a cadence has come to, which the start, end or dates may put off or rule out.
    pub(super) fn on_or_after(self, time: Timestamp) -> Option<Timestamp> {
        self.allowed(self.unshifted(time).max(self.spec.start_at.unwrap_or(Timestamp::MIN)))
    }

    /// The first occurrence of a cron job that is later than `time`.
    pub(super) fn cron_after(self, time: Timestamp) -> Option<Timestamp> {
        self.after(time.max(self.spec.start_at.map_or(time, |start| just_before(self.shifted(start)))))
    }

    /// Where a cron job's occurrence is by this machine's zone data, which may be newer than those that placed it.
    pub(super) fn realigned(self, stored: Timestamp, last: Option<Timestamp>) -> Option<Timestamp> {
        if !matches!(self.spec.schedule, Schedule::Cron(..)) {
            return Some(stored);
        }
        let next = self.after(just_before(stored));
        if next == Some(stored) {
            return next;
        }
        let from = earlier(stored, ZONE_CHANGE).max(last.unwrap_or(Timestamp::MIN));
        let before = self.cron_after(from).filter(|&at| at < stored).map(|first| self.span(first, stored).last);
        [next, before].into_iter().flatten().min_by_key(|at| at.duration_since(stored).abs())
    }

    /// The occurrences from `first` that are not later than `until`.
    pub(super) fn span(self, first: Timestamp, until: Timestamp) -> Span {
        let from = self.unshifted(first);
        let mut until = self.unshifted(self.spec.end_at.map_or(until, |end| end.min(until)));
        while from < until {
            let last = self.spec.schedule.span(from, until).last;
            match self.left_out(last) {
                Some(day) => until = just_before(day.first),
                None => return Span { first, last: self.shifted(last) },
            }
        }
        Span::single(first)
    }

    pub(super) fn count(self, span: Span) -> Option<u64> {
        if span.first == span.last {
            return Some(1);
        }
        let (first, last) = (self.unshifted(span.first), self.unshifted(span.last));
        let schedule = &self.spec.schedule;
        let up_to = |time: Timestamp| schedule.count(schedule.span(first, time));
        let days = self.spec.except.iter().filter_map(|&date| self.day(date));
        let mut within = days.filter(|day| first < day.first && day.last < last);
        within.try_fold(up_to(last)?, |count, day| Some(count - (up_to(day.last)? - up_to(just_before(day.first))?)))
    }

    /// The first time, from this unshifted one of the schedule's, that the dates and the end allow.
    fn allowed(self, mut time: Timestamp) -> Option<Timestamp> {
        while let Some(day) = self.left_out(time) {
            time = match &self.spec.schedule {
                Schedule::Every(Cadence::FixedRate(period) | Cadence::SkipMissed(period)) => {
                    next_run(Cadence::SkipMissed(*period), time, day.last)
                }
                Schedule::Every(_) => later(day.last, Duration::from_nanos(1)),
                schedule => schedule.after(day.last)?,
            };
        }
        Some(self.shifted(time)).filter(|&time| self.spec.end_at.is_none_or(|end| time <= end))
    }

    /// The whole day of an unshifted time, if its date is left out.
    fn left_out(self, time: Timestamp) -> Option<Span> {
        let except = Some(&self.spec.except).filter(|dates| !dates.is_empty())?;
        let date = except[except.binary_search(&self.zone().to_datetime(time).date()).ok()?];
        // Where the clock goes back over midnight, a date comes round again after the next has begun.
        self.day(date).filter(|day| time <= day.last)
    }

    fn day(self, date: Date) -> Option<Span> {
        let start = |date: Date| self.zone().to_timestamp(date.into()).ok();
        Some(Span { first: start(date)?, last: just_before(start(date.tomorrow().ok()?)?) })
    }

    fn zone(self) -> &'a TimeZone {
        if let Schedule::Cron(_, zone) = &self.spec.schedule { zone } else { &UTC }
    }

    fn shifted(self, time: Timestamp) -> Timestamp {
        if self.shift.is_zero() { time } else { later(time, self.shift) }
    }

    fn unshifted(self, time: Timestamp) -> Timestamp {
        if self.shift.is_zero() { time } else { earlier(time, self.shift) }
    }
}

/// Part of the stored format, because every node must find the same shift: FNV-1a, and then a multiplication that
/// carries a difference in the last byte into the high bits.
fn hash(id: &str) -> u64 {
    let fnv = id
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    (fnv ^ (fnv >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}
