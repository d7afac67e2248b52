#![doc = include_str!("../../docs/cron.md")]

mod calendar;
mod dialect;
mod error;
mod field;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::SystemTime;

use calendar::Calendar;
pub use dialect::Dialect;
pub use error::CronError;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::timer::Rhythm;
use crate::{Rejected, Run, TaskId, Timer, When};

/// A parsed cron expression. Clones are cheap.
///
/// It displays as its text in upper case, with single spaces and no leading zeros. Two are equal if that text and
/// their dialects are.
#[derive(Clone)]
pub struct Cron {
    dialect: Dialect,
    text: Arc<str>,
    calendar: Arc<Calendar>,
}

impl Cron {
    /// The longest text that is accepted, in bytes.
    pub const MAX_LEN: usize = 1024;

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

    /// Parses either dialect, for a program whose settings say which.
    ///
    /// # Errors
    ///
    /// As [`quartz`](Self::quartz) and [`unix`](Self::unix).
    pub fn parse(dialect: Dialect, text: &str) -> Result<Cron, CronError> {
        if text.len() > Cron::MAX_LEN {
            return Err(CronError::TooLong { len: text.len() });
        }
        let calendar = Arc::new(dialect.parse(text)?);
        Ok(Cron { dialect, text: tidy(text).into(), calendar })
    }

    /// The dialect it was written in.
    pub fn dialect(&self) -> Dialect {
        self.dialect
    }

    /// The first match that is later than `after`, by the clocks of `zone`. The search ends with the year 4999.
    pub fn next_after(&self, after: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
        self.calendar.next_after(after, zone)
    }
}

fn tidy(text: &str) -> String {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_uppercase();
    let mut tidy = String::with_capacity(text.len());
    for (at, character) in text.char_indices() {
        let is_digit = |character: char| character.is_ascii_digit();
        let leading_zero = character == '0' && !tidy.ends_with(is_digit) && text[at + 1..].starts_with(is_digit);
        if !leading_zero {
            tidy.push(character);
        }
    }
    tidy
}

impl PartialEq for Cron {
    fn eq(&self, other: &Cron) -> bool {
        (self.dialect, &self.text) == (other.dialect, &other.text)
    }
}

impl Eq for Cron {}

impl Hash for Cron {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dialect, &self.text).hash(state);
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cron").field(&self.dialect).field(&self.text).finish()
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
        let first = next_after(self.clock().moment().wall).map(When::from).ok_or(Rejected::NoFutureTime);
        self.add_repeat(first, Rhythm::Calendar(Box::new(next_after)), Box::new(task))
    }
}
