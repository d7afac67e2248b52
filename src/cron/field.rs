//! One field: its range, its names, and the values that a list of ranges and steps stands for.

use std::ops::RangeInclusive;

use super::bits::Bits;
use super::dialect::Dialect;
use super::error::CronError;

#[derive(Clone, Copy)]
pub(super) struct Field {
    name: &'static str,
    min: u32,
    max: u32,
    /// The names of `first_named` and the values after it.
    names: &'static [&'static str],
    /// Where `*` starts. It is above `min` only in Spring's week, which runs from Monday but also takes 0 for Sunday.
    first_named: u32,
    /// Whether Quartz lets a range run over the field's end and start again, as `22-2` does.
    wraps: bool,
    /// What else the dialect allows here, for the error.
    extras: &'static str,
}

const MONTHS: &[&str] = &[
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
];
const FROM_SUNDAY: &[&str] = &["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];
const FROM_MONDAY: &[&str] = &["MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY", "SUNDAY"];

pub(super) const SECOND: Field = Field::numeric("second", 0, 59);
pub(super) const MINUTE: Field = Field::numeric("minute", 0, 59);
pub(super) const HOUR: Field = Field::numeric("hour", 0, 23);
pub(super) const MONTH: Field = Field { names: MONTHS, ..Field::numeric("month", 1, 12) };
pub(super) const YEAR: Field = Field { wraps: false, ..Field::numeric("year", 1970, 2199) };
pub(super) const UNIX_DAY: Field = Field::numeric("day of month", 1, 31);
pub(super) const DAY: Field = Field { extras: "; or `?`, `L`, `L-0` to `L-30`, `LW` or `15W`", ..UNIX_DAY };
pub(super) const UNIX_WEEKDAY: Field = Field { names: FROM_SUNDAY, ..Field::numeric("day of week", 0, 7) };
pub(super) const QUARTZ_WEEKDAY: Field =
    Field { min: 1, first_named: 1, extras: "; or alone `?`, `L`, `FRIL` or `FRI#1` to `FRI#5`", ..UNIX_WEEKDAY };
pub(super) const SPRING_WEEKDAY: Field =
    Field { names: FROM_MONDAY, first_named: 1, extras: "; or `?`, `FRIL` or `FRI#1` to `FRI#5`", ..UNIX_WEEKDAY };

/// One item of a list, such as `9-17/2`. In a range that wraps, `last` is past the field's end.
pub(super) struct Item {
    first: u32,
    last: u32,
    step: u32,
    /// Whether it runs to the end of the field, as `*` and `0/5` do.
    pub(super) is_open: bool,
}

impl Field {
    const fn numeric(name: &'static str, min: u32, max: u32) -> Field {
        Field { name, min, max, names: &[], first_named: min, wraps: true, extras: "" }
    }

    /// The values of a list such as `1,5-9/2,*/10`, and whether any of its items is open.
    pub(super) fn list(&self, text: &str, dialect: Dialect) -> Result<(Bits, bool), CronError> {
        let (mut values, mut is_open) = (Bits::default(), false);
        for item in items(text) {
            let item = self.item(item, text, dialect)?;
            values.0 |= self.bits(&item).0;
            is_open |= item.is_open;
        }
        Ok((values, is_open))
    }

    /// Reads one item of the list `whole`.
    pub(super) fn item(&self, text: &str, whole: &str, dialect: Dialect) -> Result<Item, CronError> {
        let (range, step) = split(text, b'/');
        let (first, last) = split(range, b'-');
        let value = |text| self.value(text).ok_or_else(|| self.out_of_range(whole));
        let is_all = range == "*" || (range.is_empty() && step.is_some());
        let is_open = is_all || (last.is_none() && step.is_some());
        let first = if is_all { self.first_named } else { value(first)? };
        let (first, last) = match last {
            Some(last) => self.upward(first, value(last)?, dialect).ok_or_else(|| self.downward(whole))?,
            None if is_open => (first, first.max(self.first_named + self.cycle() - 1)),
            None => (first, first),
        };
        let steps = match dialect {
            Dialect::Quartz if is_open => 0..=self.cycle(),
            Dialect::Quartz => 0..=u32::MAX,
            Dialect::Unix | Dialect::Spring => 1..=u32::MAX,
        };
        match step.map_or(Some(1), |step| number(step, steps.clone())) {
            // Quartz reads `*/0` as `*`, and `5/0` as `5`.
            Some(0) if is_all => Ok(Item { first, last, step: 1, is_open }),
            Some(0) => Ok(Item { first, last: first, step: 1, is_open: false }),
            Some(step) => Ok(Item { first, last, step, is_open }),
            None if *steps.end() == u32::MAX => Err(self.error(whole, "in steps of a whole number, 1 or more")),
            None => Err(self.error(whole, format!("in steps of 1-{}", steps.end()))),
        }
    }

    /// A range's ends, moved so that it runs upward, if the dialect allows that.
    fn upward(&self, first: u32, last: u32, dialect: Dialect) -> Option<(u32, u32)> {
        let last_again = last + self.cycle();
        match dialect {
            // Sunday is both 0 and 7. Spring takes it as 0 at the start of any range, even `SUN-SUN`.
            Dialect::Spring if self.min < self.first_named && first == self.max => Some((self.min, last)),
            _ if first <= last => Some((first, last)),
            Dialect::Unix if last_again <= self.max => Some((first, last_again)),
            Dialect::Quartz if self.wraps => Some((first, last_again)),
            _ => None,
        }
    }

    pub(super) fn values(&self, item: &Item) -> impl Iterator<Item = u32> {
        let values = (item.first..item.last + 1).step_by(item.step as usize);
        values.map(|value| if value > self.max { value - self.cycle() } else { value })
    }

    pub(super) fn bits(&self, item: &Item) -> Bits {
        if item.step == 1 && item.last <= self.max {
            return Bits(u64::MAX).at_least(item.first).below(item.last + 1);
        }
        Bits(self.values(item).fold(0, |bits, value| bits | 1 << value))
    }

    /// A number in range, or at least three letters of a name.
    pub(super) fn value(&self, text: &str) -> Option<u32> {
        let begins = |name: &str| name.get(..text.len().max(3)).is_some_and(|name| name.eq_ignore_ascii_case(text));
        let named = || (self.first_named..).zip(self.names).find(|(_, name)| begins(name)).map(|(value, _)| value);
        number(text, self.min..=self.max).or_else(named)
    }

    /// How many different values there are.
    pub(super) fn cycle(&self) -> u32 {
        if self.names.is_empty() { self.max - self.min + 1 } else { self.names.len() as u32 }
    }

    #[cold]
    pub(super) fn out_of_range(&self, text: &str) -> CronError {
        let Field { min, max, extras, .. } = self;
        let names = match self.names {
            [first, .., last] => format!(" or {}-{}", &first[..3], &last[..3]),
            _ => String::new(),
        };
        self.error(text, format!("`*` or values, ranges and steps within {min}-{max}{names}{extras}"))
    }

    #[cold]
    fn downward(&self, text: &str) -> CronError {
        self.error(text, format!("a range that runs upward within {}-{}, or a list of them", self.min, self.max))
    }

    #[cold]
    pub(super) fn error(&self, text: &str, allowed: impl Into<String>) -> CronError {
        CronError::Field { name: self.name, text: text.to_owned(), allowed: allowed.into() }
    }
}

pub(super) fn items(text: &str) -> impl Iterator<Item = &str> {
    parts(text, b',')
}

/// As `str::split`, whose search is made for long texts and takes most of the time on these.
pub(super) fn parts(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let part;
        (part, rest) = split(rest?, separator);
        Some(part)
    })
}

/// What comes before the first `separator`, and what comes after it if there is one.
pub(super) fn split(text: &str, separator: u8) -> (&str, Option<&str>) {
    text.bytes().position(|byte| byte == separator).map_or((text, None), |at| (&text[..at], Some(&text[at + 1..])))
}

pub(super) fn number(text: &str, range: RangeInclusive<u32>) -> Option<u32> {
    text.parse().ok().filter(|value| range.contains(value) && !text.starts_with('+'))
}
