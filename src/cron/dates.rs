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
        let from = date(day);
        let years = from.year()..=from.year() + self.longest_wait();
        self.years(years).find_map(|year| {
            from_month(self.months, year, from).iter().find_map(|month| {
                let (eve, days) = self.month(year, month)?;
                Some(eve + i64::from(days.at_least(day_of_month(day, eve)).first()?))
            })
        })
    }

    /// The last match on or before `day`.
    pub(super) fn last_until(&self, day: i64) -> Option<i64> {
        let until = date(day);
        let years = until.year() - self.longest_wait()..=until.year();
        self.years(years).rev().find_map(|year| {
            until_month(self.months, year, until).iter().rev().find_map(|month| {
                let (eve, days) = self.month(year, month)?;
                Some(eve + i64::from(days.below(day_of_month(day, eve) + 1).last()?))
            })
        })
    }

    pub(super) fn count(&self, range: Range<i64>) -> u64 {
        let (from, until) = (date(range.start), date(range.end));
        let months = self.years(from.year()..=until.year()).flat_map(|year| {
            let months = until_month(from_month(self.months, year, from), year, until);
            months.iter().filter_map(move |month| self.month(year, month))
        });
        let within = |(eve, days): (i64, Bits)| {
            days.at_least(day_of_month(range.start, eve)).below(day_of_month(range.end, eve))
        };
        months.map(|month| u64::from(within(month).len())).sum()
    }

    /// How many years a search must cover before it gives up.
    fn longest_wait(&self) -> i16 {
        if self.years.is_some() { 2 * Date::MAX.year() } else { LONGEST_WAIT }
    }

    fn years(&self, within: RangeInclusive<i16>) -> impl DoubleEndedIterator<Item = i16> {
        let listed = self.years.as_deref().unwrap_or_default();
        let [start, end] = [*within.start(), within.end() + 1].map(|end| listed.partition_point(|&year| year < end));
        let every = *within.start()..if self.years.is_none() { within.end() + 1 } else { *within.start() };
        listed[start..end].iter().copied().chain(every)
    }

    /// The day before a month starts, and the days of it that match.
    fn month(&self, year: i16, month: u32) -> Option<(i64, Bits)> {
        let first = Date::new(year, month as i8, 1).ok()?;
        let eve = Offset::UTC.to_timestamp(first.into()).ok()?.as_second() / SECONDS_A_DAY - 1;
        let first_weekday = first.weekday().to_sunday_zero_offset() as u32;
        Some((eve, self.days_in(Month { len: first.days_in_month() as u32, first_weekday })))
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

/// Those `months` of `year` that are not over by `from`.
fn from_month(months: Bits, year: i16, from: Date) -> Bits {
    if year == from.year() { months.at_least(from.month() as u32) } else { months }
}

/// Those `months` of `year` that have begun by `until`.
fn until_month(months: Bits, year: i16, until: Date) -> Bits {
    if year == until.year() { months.below(until.month() as u32 + 1) } else { months }
}

/// Which day of the month after `eve` it is: 0 if it is earlier than that month, and at most 32.
fn day_of_month(day: i64, eve: i64) -> u32 {
    (day - eve).clamp(0, 32) as u32
}

/// The nearest date that has a timestamp.
fn date(day: i64) -> Date {
    let end_of_time = if day < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Offset::UTC.to_datetime(Timestamp::from_second(day * SECONDS_A_DAY).unwrap_or(end_of_time)).date()
}
