//! One field: its range, its names, and the values that a list of ranges and steps stands for.

use std::ops::RangeInclusive;

use super::CronError;

pub(super) struct Field {
    name: &'static str,
    min: u16,
    max: u16,
    /// The names of `min` and the values after it.
    names: &'static [&'static str],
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
const WEEKDAYS: &[&str] = &["SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY"];

pub(super) const SECOND: Field = Field::numeric("second", 0, 59);
pub(super) const MINUTE: Field = Field::numeric("minute", 0, 59);
pub(super) const HOUR: Field = Field::numeric("hour", 0, 23);
pub(super) const MONTH: Field = Field { names: MONTHS, ..Field::numeric("month", 1, 12) };
pub(super) const YEAR: Field = Field::numeric("year", 1970, 2199);
pub(super) const UNIX_DAY: Field = Field::numeric("day of month", 1, 31);
pub(super) const UNIX_WEEKDAY: Field = Field { names: WEEKDAYS, ..Field::numeric("day of week", 0, 7) };
pub(super) const QUARTZ_DAY: Field =
    Field { extras: "; or alone `?`, `L`, `L-0` to `L-30`, `LW` or `15W`", ..UNIX_DAY };
pub(super) const QUARTZ_WEEKDAY: Field =
    Field { min: 1, extras: "; or alone `?`, `L`, `FRIL` or `FRI#1` to `FRI#5`", ..UNIX_WEEKDAY };

/// Whether a range may run over the field's end and start again, as `22-2` does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wrap {
    Allowed,
    Refused,
}

impl Field {
    const fn numeric(name: &'static str, min: u16, max: u16) -> Field {
        Field { name, min, max, names: &[], extras: "" }
    }

    /// The values of a list such as `1,5-9/2,*/10`, in order.
    pub(super) fn values(&self, text: &str, wrap: Wrap) -> Result<Vec<u16>, CronError> {
        let mut values = Vec::new();
        for item in text.split(',') {
            let (range, step) = item.split_once('/').map_or((item, None), |(range, step)| (range, Some(step)));
            let (first, last) = self.range(range, step.is_some()).ok_or_else(|| self.out_of_range(text))?;
            if last < first && wrap == Wrap::Refused {
                let allowed = format!("a range that runs upward within {}-{}, or a list of them", self.min, self.max);
                return Err(self.error(text, allowed));
            }
            let step = step.map_or(Some(1), |step| number(step, 1..=self.cycle()));
            let step = step.ok_or_else(|| self.error(text, format!("in steps of 1-{}", self.cycle())))?;
            let last = if last < first { last + self.cycle() } else { last };
            values.extend((first..=last).step_by(step.into()).map(|at| self.min + (at - self.min) % self.cycle()));
        }
        values.sort_unstable();
        values.dedup();
        Ok(values)
    }

    fn range(&self, text: &str, stepped: bool) -> Option<(u16, u16)> {
        let end = self.min + self.cycle() - 1;
        match text.split_once('-') {
            None if text == "*" || (text.is_empty() && stepped) => Some((self.min, end)),
            None => self.value(text).map(|first| (first, if stepped { end.max(first) } else { first })),
            Some((first, last)) => {
                let (first, last) = (self.value(first)?, self.value(last)?);
                // Where Sunday is both 0 and 7, it is 7 in `FRI-SUN`.
                let last_again = last + self.cycle();
                Some((first, if last < first && last_again <= self.max { last_again } else { last }))
            }
        }
    }

    /// A number in range, or at least three letters of a name.
    pub(super) fn value(&self, text: &str) -> Option<u16> {
        let begins = |name: &str| name.get(..text.len().max(3)).is_some_and(|name| name.eq_ignore_ascii_case(text));
        let named = || (self.min..).zip(self.names).find(|(_, name)| begins(name)).map(|(value, _)| value);
        number(text, self.min..=self.max).or_else(named)
    }

    /// How many different values there are.
    pub(super) fn cycle(&self) -> u16 {
        if self.names.is_empty() { self.max - self.min + 1 } else { self.names.len() as u16 }
    }

    pub(super) fn out_of_range(&self, text: &str) -> CronError {
        let Field { min, max, extras, .. } = self;
        let names = match self.names {
            [first, .., last] => format!(" or {}-{}", &first[..3], &last[..3]),
            _ => String::new(),
        };
        self.error(text, format!("`*` or values, ranges and steps within {min}-{max}{names}{extras}"))
    }

    pub(super) fn error(&self, text: &str, allowed: impl Into<String>) -> CronError {
        CronError::Field { name: self.name, text: text.to_owned(), allowed: allowed.into() }
    }
}

pub(super) fn number(text: &str, range: RangeInclusive<u16>) -> Option<u16> {
    text.parse().ok().filter(|value| range.contains(value) && !text.starts_with('+'))
}
