//! The ways of writing cron expressions.

/// A way of writing cron expressions. It is never guessed, because weekday 1 differs between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Dialect {
    /// Quartz and XXL-job: 6 or 7 fields; 1 is Sunday.
    Quartz,
    /// crontab(5): 5 fields; 1 is Monday.
    Unix,
    /// Spring 5.3 and later: 6 fields; 1 is Monday.
    Spring,
}
