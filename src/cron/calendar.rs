//! Finding and counting matches in a time zone.
//!
//! A *local* time is what the zone's clocks show, in seconds since they showed 1970. Matches are found in local time,
//! and turned into timestamps one [`Period`] at a time.

use std::iter;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::dates::{Dates, SECONDS_A_DAY};
use super::times::Times;

/// No two offsets from UTC are this far apart, so a change of the clocks has no effect on times further from it.
const REACH_OF_A_CHANGE: i64 = 3 * SECONDS_A_DAY;

/// What an expression matches, whatever its dialect.
pub(super) struct Calendar {
    pub(super) times: Times,
    pub(super) dates: Dates,
    /// Whether it keeps its spacing when the clocks change, rather than running once for each time of day.
    pub(super) is_interval: bool,
}

/// The time between two changes of the clocks, in Unix seconds.
struct Period {
    start: i64,
    end: i64,
    offset: i64,
    /// The first local time that is this period's to run.
    first_local: i64,
}

impl Calendar {
    /// The first match later than the Unix second `after`.
    pub(super) fn next_after(&self, after: i64, zone: &TimeZone) -> Option<i64> {
        for Period { start, end, offset, first_local } in self.periods(after, zone) {
            let local = self.first_local_from(first_local);
            if let Some(time) = local.map(|local| local - offset).filter(|&time| time < end) {
                return Some(time.max(start));
            }
            // The match may be years away, so skip to just before it. But not if the clocks change soon: they may go back,
            // and bring round a match that is earlier than `first_local`.
            if end > start + REACH_OF_A_CHANGE && local? - REACH_OF_A_CHANGE > end {
                return self.next_after(local? - REACH_OF_A_CHANGE, zone);
            }
        }
        None
    }

    /// The last match that is not later than the Unix second `until`.
    pub(super) fn last_until(&self, mut until: i64, zone: &TimeZone) -> Option<i64> {
        loop {
            let time = Timestamp::from_second(until).ok()?;
            let offset = seconds(zone.to_offset(time));
            let local = self.last_local_until(until + offset);
            let Some(change) = zone.preceding(time.checked_add(Duration::from_nanos(1)).ok()?).next() else {
                return Some(local? - offset);
            };
            let start = change.timestamp().as_second();
            let offset_before = seconds(zone.to_offset(Timestamp::from_second(start - 1).ok()?));
            if let Some(local) =
                local.filter(|&local| local >= self.first_local_after_change(start, offset_before, offset))
            {
                return Some((local - offset).max(start));
            }
            let is_near_change = until < start + REACH_OF_A_CHANGE;
            until = if is_near_change { start - 1 } else { (start - 1).min(local? + REACH_OF_A_CHANGE) };
        }
    }

    /// How many matches are later than `after`, but not than `until`.
    pub(super) fn count(&self, after: i64, until: i64, zone: &TimeZone) -> u64 {
        let in_period = |Period { start, end, offset, first_local }| {
            // However many times the clocks skipped, they make one run at the start.
            let at_start = self.count_local(first_local..start + offset + 1).min(1);
            at_start + self.count_local(first_local.max(start + offset + 1)..end.min(until + 1) + offset)
        };
        self.periods(after, zone).take_while(|period| period.start <= until).map(in_period).sum()
    }

    /// The periods from `after` on. The first starts there, and leaves that second out.
    fn periods(&self, after: i64, zone: &TimeZone) -> impl Iterator<Item = Period> {
        let from = Timestamp::from_second(after).unwrap_or(Timestamp::MIN);
        let offset = zone.to_offset(from);
        let first_local = self.end_of_repeat(from, offset, zone).unwrap_or(after + seconds(offset) + 1);
        let mut next = Some(Period { start: after, end: i64::MAX, offset: seconds(offset), first_local });
        let mut changes = zone.following(from);
        iter::from_fn(move || {
            let mut period = next.take()?;
            if let Some(change) = changes.next() {
                let (start, offset) = (change.timestamp().as_second(), seconds(change.offset()));
                let first_local = self.first_local_after_change(start, period.offset, offset);
                next = Some(Period { start, end: i64::MAX, offset, first_local });
                period.end = start;
            }
            Some(period)
        })
    }

    /// The first local time that belongs to the period from `start`. For times of day it is where the clocks stood before
    /// the change. So times that they skipped run at the start, and those that they repeat do not run again.
    fn first_local_after_change(&self, start: i64, offset_before: i64, offset: i64) -> i64 {
        start + if self.is_interval { offset } else { offset_before }
    }

    /// If `time` is in the second pass of a repeated hour, whose times of day have run, the local time that ends it.
    fn end_of_repeat(&self, time: Timestamp, offset: Offset, zone: &TimeZone) -> Option<i64> {
        if self.is_interval {
            return None;
        }
        let local = offset.to_datetime(time);
        match zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Fold { before, .. } if before != offset => {
                let change = zone.following(before.to_timestamp(local).ok()?).next()?;
                Some(change.timestamp().as_second() + seconds(before))
            }
            _ => None,
        }
    }

    fn first_local_from(&self, local: i64) -> Option<i64> {
        let (today, time) = split(local);
        let later_today = self.times.first_from(time);
        let day = self.dates.first_from(today + i64::from(later_today.is_none()))?;
        let time = if day == today { later_today } else { self.times.first_from(0) };
        Some(day * SECONDS_A_DAY + i64::from(time?))
    }

    fn last_local_until(&self, until: i64) -> Option<i64> {
        let (today, time) = split(until);
        let earlier_today = self.times.last_until(time);
        let day = self.dates.last_until(today - i64::from(earlier_today.is_none()))?;
        let time = if day == today { earlier_today } else { self.times.last_until(SECONDS_A_DAY as u32 - 1) };
        Some(day * SECONDS_A_DAY + i64::from(time?))
    }

    fn count_local(&self, local: Range<i64>) -> u64 {
        if local.is_empty() {
            return 0;
        }
        let (start, end) = (split(local.start), split(local.end));
        let earlier_that_day = |(day, time)| match self.times.count_before(time) {
            0 => 0,
            count => u64::from(count) * self.dates.count(day..day + 1),
        };
        let a_day = u64::from(self.times.count_before(SECONDS_A_DAY as u32));
        self.dates.count(start.0..end.0) * a_day + earlier_that_day(end) - earlier_that_day(start)
    }
}

/// The day and the time of day.
fn split(local: i64) -> (i64, u32) {
    (local.div_euclid(SECONDS_A_DAY), local.rem_euclid(SECONDS_A_DAY) as u32)
}

fn seconds(offset: Offset) -> i64 {
    offset.seconds().into()
}
