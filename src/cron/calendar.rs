//! Finding and counting matches in a time zone.
//!
//! A *local* time is what the zone's clocks show, in seconds since they showed 1970. Matches are found in local time,
//! and turned into timestamps one [`Period`] at a time.

use std::iter;
use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::dates::{Dates, SECONDS_A_DAY};
use super::times::Times;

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
    /// The first local time that is this period's to run. For times of day it is where the last period stopped, so
    /// that times which the clocks skipped run at `start`, and those which they repeat do not run again.
    first_local: i64,
}

impl Calendar {
    /// The first match later than the Unix second `after`.
    pub(super) fn next_after(&self, after: i64, zone: &TimeZone) -> Option<i64> {
        let mut found: Option<(i64, i64)> = None;
        for period in self.periods(after, zone) {
            let still_first = |&(from, local): &(i64, i64)| (from..=local).contains(&period.first_local);
            found =
                found.filter(still_first).or_else(|| Some((period.first_local, self.first_from(period.first_local)?)));
            match found {
                Some((_, local)) if local - period.offset < period.end => {
                    return Some((local - period.offset).max(period.start));
                }
                // Even with no match ahead, the next change may set the clocks back to before the last one.
                None if period.start > after => break,
                _ => {}
            }
        }
        None
    }

    /// The last match that is not later than `until`, by bisection: at most 41 searches.
    pub(super) fn last_until(&self, mut until: i64, zone: &TimeZone) -> Option<i64> {
        let mut last = self.next_after(Timestamp::MIN.as_second(), zone).filter(|&first| first <= until)?;
        while last < until {
            let middle = last + (until - last) / 2;
            match self.next_after(middle, zone).filter(|&next| next <= until) {
                Some(next) => last = next,
                None => until = middle,
            }
        }
        Some(last)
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
                let first_local =
                    if self.is_interval { start + offset } else { period.first_local.max(start + period.offset) };
                next = Some(Period { start, end: i64::MAX, offset, first_local });
                period.end = start;
            }
            Some(period)
        })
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

    fn first_from(&self, local: i64) -> Option<i64> {
        let (today, time) = split(local);
        let later_today = self.times.first_from(time);
        let day = self.dates.first_from(today + i64::from(later_today.is_none()))?;
        let time = if day == today { later_today } else { self.times.first_from(0) };
        Some(day * SECONDS_A_DAY + i64::from(time?))
    }

    fn count_local(&self, local: Range<i64>) -> u64 {
        if local.is_empty() {
            return 0;
        }
        let (start, end) = (split(local.start), split(local.end));
        let earlier_that_day = |(day, time)| self.dates.count(day..day + 1) * u64::from(self.times.count_before(time));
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
