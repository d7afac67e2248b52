//! Finding matches. `croner` does that; it is handed plain lists and civil times, so that it need know neither the
//! dialect nor what to do when the clocks change.

use croner::parser::CronParser;
use jiff::civil::DateTime;
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{SignedDuration, Timestamp};

/// A checked expression, in croner's syntax. Weekday 1 is Sunday.
pub(super) struct Pattern {
    /// Seconds, minutes and hours.
    pub(super) time: String,
    pub(super) day: Day,
    pub(super) months: Vec<u16>,
    pub(super) weekday: String,
    pub(super) year: String,
    /// Whether a date need match only one of `day` and `weekday`.
    pub(super) either_day: bool,
    /// Whether it keeps its rhythm when the clocks change, rather than running once for each time of day.
    pub(super) is_interval: bool,
}

pub(super) enum Day {
    Listed(String),
    /// `L-3`, or with the suffix `L-3W`.
    BeforeLast {
        days: u16,
        suffix: &'static str,
    },
}

/// The union of its parts. Only `L-3` has several: croner lacks it, so it is one plain day for each length of month.
pub(super) struct Calendar {
    parts: Vec<Part>,
    is_interval: bool,
}

struct Part {
    cron: croner::Cron,
    month_length: Option<u16>,
}

impl Calendar {
    pub(super) fn new(pattern: &Pattern) -> Calendar {
        let Pattern { time, weekday, year, .. } = pattern;
        let parser = CronParser::builder().alternative_weekdays(true).dom_and_dow(!pattern.either_day).build();
        let part = |day: &str, month_length: Option<u16>| {
            let fits = |month: &u16| month_length.is_none_or(|length| can_last(*month, length));
            let months = Some(list(pattern.months.iter().copied().filter(fits))).filter(|list| !list.is_empty())?;
            let cron = parser.parse(&format!("{time} {day} {months} {weekday} {year}"));
            Some(Part { cron: cron.expect("croner accepts lists of values that are in range"), month_length })
        };
        let parts = match pattern.day {
            Day::Listed(ref days) => part(days, None).into_iter().collect(),
            Day::BeforeLast { days, suffix } => ((days + 1).max(28)..=31)
                .filter_map(|length| part(&format!("{}{suffix}", length - days), Some(length)))
                .collect(),
        };
        Calendar { parts, is_interval: pattern.is_interval }
    }

    pub(super) fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let mut offset = zone.to_offset(after);
        let start = offset.to_datetime(after);
        let mut next = match zone.to_ambiguous_timestamp(start).offset() {
            // The times of day in this repeated hour ran on its first pass.
            AmbiguousOffset::Fold { before, .. } if !self.is_interval && before != offset => {
                let change = zone.following(before.to_timestamp(start).ok()?).next()?;
                self.first_from(before.to_datetime(change.timestamp()))
            }
            _ => self.first_after(start),
        };
        for change in zone.following(after) {
            // The clocks jump from `leaves` to `enters`.
            let [leaves, enters] = [offset, change.offset()].map(|offset| offset.to_datetime(change.timestamp()));
            if next.is_some_and(|next| next < leaves) {
                break;
            }
            if self.is_interval {
                next = Some(self.first_from(enters)?);
            } else if next? < enters {
                return Some(change.timestamp());
            }
            offset = change.offset();
        }
        offset.to_timestamp(next?).ok()
    }

    fn first_after(&self, after: DateTime) -> Option<DateTime> {
        self.parts.iter().filter_map(|part| part.first_after(after)).min()
    }

    fn first_from(&self, from: DateTime) -> Option<DateTime> {
        self.first_after(from.checked_sub(SignedDuration::from_secs(1)).ok()?)
    }
}

impl Part {
    fn first_after(&self, mut after: DateTime) -> Option<DateTime> {
        loop {
            let next = self.cron.find_next_occurrence(&after, false).ok()?;
            if self.month_length.is_none_or(|length| next.days_in_month() as u16 == length) {
                return Some(next);
            }
            // A February of the other length.
            after = next.end_of_day();
        }
    }
}

fn can_last(month: u16, days: u16) -> bool {
    match month {
        2 => days <= 29,
        4 | 6 | 9 | 11 => days == 30,
        _ => days == 31,
    }
}

pub(super) fn list(values: impl IntoIterator<Item = u16>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}
