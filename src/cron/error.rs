//! Why an expression was refused.

use std::{error, fmt};

use super::{Cron, Dialect};

/// Why a cron expression was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CronError {
    /// The text is longer than [`Cron::MAX_LEN`].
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
}

impl fmt::Display for CronError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            CronError::TooLong { len } => {
                write!(f, "the cron expression is {len} bytes long, but the limit is {}", Cron::MAX_LEN)
            }
            CronError::FieldCount { dialect: Dialect::Quartz, found } => {
                let hint = if *found == 5 { "; 5 fields are the Unix dialect, which `Cron::unix` reads" } else { "" };
                let fields = "second, minute, hour, day of month, month, day of week, optional year";
                write!(f, "a Quartz cron expression has 6 or 7 fields ({fields}), but this has {found}{hint}")
            }
            CronError::FieldCount { dialect: Dialect::Unix, found } => {
                let quartz = matches!(found, 6 | 7);
                let hint =
                    if quartz { "; 6 or 7 fields are the Quartz dialect, which `Cron::quartz` reads" } else { "" };
                let fields = "minute, hour, day of month, month, day of week";
                write!(f, "a Unix cron expression has 5 fields ({fields}), but this has {found}{hint}")
            }
            CronError::Field { name, text, allowed } => write!(f, "the cron {name} is `{text}`, but must be {allowed}"),
        }
    }
}

impl error::Error for CronError {}
