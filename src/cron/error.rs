//! Why an expression was refused.

use std::{error, fmt};

use super::dialect::Dialect;

/// The longest text that is accepted, in bytes.
pub(super) const MAX_LEN: usize = 1024;

/// Why a cron expression was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CronError {
    /// The text is longer than [`Cron::MAX_LEN`](super::Cron::MAX_LEN).
    TooLong {
        /// Its length in bytes.
        len: usize,
    },
    /// The text has the wrong number of fields for its dialect.
    FieldCount {
        /// The dialect that was asked for.
        dialect: Dialect,
        /// How many fields it has.
        found: usize,
    },
    /// One field is wrong.
    Field {
        /// Which field, such as `"day of month"`.
        name: &'static str,
        /// What it says.
        text: String,
        /// What it may say.
        allowed: String,
    },
    /// The text starts with `CRON_TZ=` or `TZ=`. A [`Cron`](super::Cron) has no zone.
    ZonePrefix,
    /// The text starts with `@every`, which is a period and not a calendar.
    Every,
}

impl fmt::Display for CronError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CronError::TooLong { len } => {
                write!(f, "the cron expression is {len} bytes long, but the limit is {MAX_LEN}")
            }
            CronError::FieldCount { dialect, found } => {
                let fields = match dialect {
                    Dialect::Unix => "5 fields (minute, hour, day of month, month, day of week)",
                    Dialect::Spring => "6 fields (second, minute, hour, day of month, month, day of week)",
                    Dialect::Quartz => {
                        "6 or 7 fields (second, minute, hour, day of month, month, day of week, optional year)"
                    }
                };
                let hint = match (dialect, found) {
                    (Dialect::Quartz, 1) => "; `Cron::unix` and `Cron::spring` read nicknames such as `@daily`",
                    (_, 5) => "; 5 fields are the Unix dialect, which `Cron::unix` reads",
                    (_, 6) => {
                        "; `Cron::spring` reads Spring's 6 fields, where weekday 1 is Monday, and `Cron::quartz` reads \
                         Quartz's, where it is Sunday and one day field is always `?`"
                    }
                    (_, 7) => "; 7 fields are the Quartz dialect, which `Cron::quartz` reads",
                    _ => "",
                };
                write!(f, "a {dialect:?} cron expression has {fields}, but this has {found}{hint}")
            }
            CronError::ZonePrefix => f.write_str(
                "a `Cron` has no time zone: `Schedule::parse` reads text that starts with `CRON_TZ=` or `TZ=`, or pass \
                 that zone to `Timer::cron` beside the rest of the text",
            ),
            CronError::Every => f.write_str(
                "`@every` is a period, not a calendar: `Schedule::parse` reads it, or use a `Cadence` on a `Timer`",
            ),
            CronError::Field { name, text, allowed } => write!(f, "the cron {name} is `{text}`, but must be {allowed}"),
        }
    }
}

impl error::Error for CronError {}
