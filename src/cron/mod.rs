#![doc = include_str!("../../docs/cron.md")]

mod bits;
mod calendar;
mod dates;
mod dialect;
mod error;
mod field;
mod parse;
pub(crate) mod text;
mod times;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::SystemTime;

use calendar::Calendar;
pub use dialect::Dialect;
pub use error::CronError;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Rejected, Run, TaskId, Timer};

/// A parsed cron expression. Clones are cheap.
///
/// It displays as its text in upper case, with single spaces and no leading zeros. Two are equal if that text and
/// their dialects are.
#[derive(Clone)]
pub struct Cron(Arc<Parsed>);

struct Parsed {
    dialect: Dialect,
    text: String,
    calendar: Calendar,
}

impl Cron {
    /// The longest text that is accepted, in bytes.
    pub const MAX_LEN: usize = error::MAX_LEN;

    /// Parses the dialect of Quartz and XXL-job: 6 or 7 fields, seconds first, in which weekday 1 is Sunday.
    ///
    /// # Errors
    ///
    /// If the text is not such an expression, or is longer than [`MAX_LEN`](Self::MAX_LEN).
    pub fn quartz(text: &str) -> Result<Cron, CronError> {
        Cron::parse(Dialect::Quartz, text)
    }

    /// Parses the dialect of crontab(5): 5 fields, minutes first, in which weekdays 0 and 7 are Sunday; or a nickname
    /// such as `@daily`.
    ///
    /// # Errors
    ///
    /// If the text is not such an expression, or is longer than [`MAX_LEN`](Self::MAX_LEN).
    pub fn unix(text: &str) -> Result<Cron, CronError> {
        Cron::parse(Dialect::Unix, text)
    }

    /// Parses the dialect of Spring 5.3 and later: 6 fields, seconds first, in which weekdays 0 and 7 are Sunday and
    /// both day fields must match; or a nickname such as `@daily`.
    ///
    /// # Errors
    ///
    /// If the text is not such an expression, or is longer than [`MAX_LEN`](Self::MAX_LEN).
    pub fn spring(text: &str) -> Result<Cron, CronError> {
        Cron::parse(Dialect::Spring, text)
    }

    /// Parses any dialect, for a program whose settings say which.
    ///
    /// # Errors
    ///
    /// As [`quartz`](Self::quartz), [`unix`](Self::unix) and [`spring`](Self::spring).
    pub fn parse(dialect: Dialect, text: &str) -> Result<Cron, CronError> {
        if text.len() > Cron::MAX_LEN {
            return Err(CronError::TooLong { len: text.len() });
        }
        let mut text = text::tidy(text);
        let calendar = parse::parse(dialect, &text)?;
        text.make_ascii_uppercase();
        Ok(Cron(Arc::new(Parsed { dialect, text, calendar })))
    }

    /// The dialect it was written in.
    pub fn dialect(&self) -> Dialect {
        self.0.dialect
    }

    /// The first match that is later than `after`, by the clocks of `zone`.
    pub fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        Timestamp::from_second(self.0.calendar.next_after(second_of(after), zone)?).ok()
    }

    /// The last match that is earlier than `before`, by the clocks of `zone`.
    pub fn last_before(&self, before: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        Timestamp::from_second(self.0.calendar.last_until(second_before(before), zone)?).ok()
    }

    /// How many matches lie in `range`. Its cost grows with the months in the range, not with the matches.
    pub fn count(&self, range: RangeInclusive<Timestamp>, zone: &TimeZone) -> u64 {
        self.0.calendar.count(second_before(*range.start()), second_of(*range.end()), zone)
    }
}

/// Rounds down, where jiff rounds a time before 1970 up.
fn second_of(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() < 0)
}

/// The last whole second that is earlier than `time`.
fn second_before(time: Timestamp) -> i64 {
    time.as_second() - i64::from(time.subsec_nanosecond() <= 0)
}

impl PartialEq for Cron {
    fn eq(&self, other: &Cron) -> bool {
        (self.0.dialect, &self.0.text) == (other.0.dialect, &other.0.text)
    }
}

impl Eq for Cron {}

impl Hash for Cron {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.0.dialect, &self.0.text).hash(state);
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.text)
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cron").field(&self.0.dialect).field(&self.0.text).finish()
    }
}

impl Timer {
    /// Runs `task` at each match of `cron` in `zone`, until it is cancelled, [stops](Run::stop) or has no match left.
    ///
    /// It follows the wall clock. Runs never overlap; after a stall it runs once and goes on from the present.
    ///
    /// # Errors
    ///
    /// If `cron` matches no time in the future, or the timer is shut down or full.
    pub fn cron(
        &self,
        cron: Cron,
        zone: TimeZone,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        let next_after = move |after: SystemTime| -> Option<SystemTime> {
            cron.next_after(after.try_into().ok()?, &zone)?.try_into().ok()
        };
        self.repeat_on_calendar(next_after, task)
    }
}
