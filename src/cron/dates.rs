//! The dates that an expression matches, as days since 1970. They are found a month at a time.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;

use super::bits::Bits;

pub(super) const SECONDS_A_DAY: i64 = 86_400;

/// Any month comes round again, with the same length and weekdays, within this many years. The slowest is a leap
/// February, across a century that is no leap year.
const LONGEST_WAIT: i16 = 40;

pub(super) struct Dates {
    pub(super) days: Days,
    pub(super) weekdays: Weekdays,
    /// Whether a date need match only one of `days` and `weekdays`.
    pub(super) either_day: bool,
    pub(super) months: Bits,
    /// In order. `None` is every year.
    pub(super) years: Option<Box<[i16]>>,
}

/// The day-of-month field.
#[derive(Default)]
pub(super) struct Days {
    pub(super) exact: DayNumbers,
    /// `15W` and `LW`.
    pub(super) nearest_weekday: DayNumbers,
}

#[derive(Default)]
pub(super) struct DayNumbers {
    pub(super) from_start: Bits,
    /// `L` is 0, and `L-3` is 3.
    pub(super) from_end: Bits,
}

/// The day-of-week field. Sunday is 0.
#[derive(Default)]
pub(super) struct Weekdays {
    /// Those that match among a month's first seven days, its second seven, and so on.
    pub(super) nth: [Bits; 5],
    /// Those that match among its last seven.
    pub(super) last: Bits,
}

#[derive(Clone, Copy)]
struct Month {
    len: u32,
    first_weekday: u32,
}

impl Dates {
    /// The first match on or after `day`.
    pub(super) fn first_from(&self, day: i64) -> Option<i64> {
        let from = date(day)?;
        let last_year = if self.years.is_some() { i16::MAX } else { from.year() + LONGEST_WAIT };
        self.by_month(from, last_year).find_map(|(eve, days)| Some(eve + i64::from(days.first()?)))
    }

    pub(super) fn count(&self, days: Range<i64>) -> u64 {
        let Some(from) = date(days.start) else { return 0 };
        let months = self.by_month(from, date(days.end).unwrap_or(Date::MAX).year());
        months.map(|(eve, matches)| u64::from(matches.below((days.end - eve).clamp(0, 32) as u32).len())).sum()
    }

    /// For each matching month, the day before it starts and its matching days, from `from` on.
    fn by_month(&self, from: Date, last_year: i16) -> impl Iterator<Item = (i64, Bits)> {
        self.years(from.year()..=last_year).flat_map(move |year| {
            let first_month = if year == from.year() { from.month() as u32 } else { 1 };
            self.months.at_least(first_month).iter().filter_map(move |month| {
                let first = Date::new(year, month as i8, 1).ok()?;
                let eve = Offset::UTC.to_timestamp(first.into()).ok()?.as_second() / SECONDS_A_DAY - 1;
                let first_weekday = first.weekday().to_sunday_zero_offset() as u32;
                let days = self.days_in(Month { len: first.days_in_month() as u32, first_weekday });
                Some((eve, if first <= from { days.at_least(from.day() as u32) } else { days }))
            })
        })
    }

    fn years(&self, within: RangeInclusive<i16>) -> impl Iterator<Item = i16> {
        let first_from = |from: i16| match &self.years {
            Some(years) => years.get(years.partition_point(|&year| year < from)).copied(),
            None => Some(from),
        };
        let years = std::iter::successors(first_from(*within.start()), move |year| first_from(year + 1));
        years.take_while(move |year| year <= within.end())
    }

    fn days_in(&self, month: Month) -> Bits {
        let (days, weekdays) = (self.days.within(month).0, self.weekdays.within(month).0);
        Bits(if self.either_day { days | weekdays } else { days & weekdays })
    }
}

impl Days {
    fn within(&self, month: Month) -> Bits {
        let mut days = self.exact.within(month);
        for day in self.nearest_weekday.within(month).iter() {
            days.insert(match month.weekday(day) {
                0 if day == month.len => day - 2,
                0 => day + 1,
                6 if day == 1 => day + 2,
                6 => day - 1,
                _ => day,
            });
        }
        days
    }
}

impl DayNumbers {
    fn within(&self, month: Month) -> Bits {
        let from_end = self.from_end.0.reverse_bits() >> (63 - month.len);
        month.clip(self.from_start.0 | from_end)
    }
}

impl Weekdays {
    fn within(&self, month: Month) -> Bits {
        // Rotates a set of weekdays to fit the seven days that start with `day`.
        let week = |weekdays: Bits, day: u32| ((weekdays.0 << 7 | weekdays.0) >> month.weekday(day) & 0x7f) << day;
        let last = week(self.last, month.len - 6);
        month.clip((0..).zip(self.nth).fold(last, |days, (nth, weekdays)| days | week(weekdays, 1) << (7 * nth)))
    }
}

impl Month {
    fn weekday(self, day: u32) -> u32 {
        (self.first_weekday + day - 1) % 7
    }

    fn clip(self, days: u64) -> Bits {
        Bits(days).at_least(1).below(self.len + 1)
    }
}

fn date(day: i64) -> Option<Date> {
    // The first timestamp of all is not a midnight.
    let second = (day * SECONDS_A_DAY).max(Timestamp::MIN.as_second());
    Some(Offset::UTC.to_datetime(Timestamp::from_second(second).ok()?).date())
}
