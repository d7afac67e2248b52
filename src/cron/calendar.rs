//! Finding matches. `croner` does that; it is handed plain lists, so that it need know neither dialect.

use croner::parser::{CronParser, FixedTimeRule};
use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone};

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
        let parser = CronParser::builder()
            .alternative_weekdays(true)
            .dom_and_dow(!pattern.either_day)
            .fixed_time_rule(if pattern.is_interval { FixedTimeRule::SingleValue } else { FixedTimeRule::All })
            .build();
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
        self.search(after, zone).into_iter().chain(self.end_of_skipped_match(after, zone)).min()
    }

    fn search(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        self.parts.iter().filter_map(|part| part.next_after(after, zone)).min()
    }

    /// The end of the gap, if the clocks skip the next time of day. croner makes that up only if the gap ends on a
    /// date that matches too, which it need not where the clocks go from 23:00 to midnight.
    fn end_of_skipped_match(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        if self.is_interval || zone.following(after).next().is_none() {
            return None;
        }
        let unchanging = TimeZone::fixed(zone.to_offset(after));
        let next = zone.to_ambiguous_timestamp(unchanging.to_datetime(self.search(after, &unchanging)?));
        let AmbiguousOffset::Gap { .. } = next.offset() else { return None };
        Some(zone.following(next.earlier().ok()?).next()?.timestamp())
    }
}

impl Part {
    fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        let mut after = after.to_zoned_datetime(zone.clone());
        loop {
            let next = self.cron.find_next_occurrence(&after, false).ok()?;
            if self.month_length.is_none_or(|length| next.days_in_month() as u16 == length) {
                return Some(next.timestamp());
            }
            // A February of the other length.
            after = next.end_of_day().ok()?;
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
