//! A schedule as one line of a settings file.

use std::time::Duration;

use jiff::fmt::friendly::SpanParser;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::error::Error;
use super::schedule::Schedule;
use crate::Cadence;
use crate::cron::{Cron, CronError, Dialect, text};

impl Schedule {
    /// Reads a cron expression in `dialect`, to run in `zone`; or a period such as `@every 1h30m`, which is a
    /// [`Cadence::FixedRate`].
    ///
    /// A leading `CRON_TZ=Asia/Tokyo` or `TZ=Asia/Tokyo` takes the place of `zone`. It may also give an offset, such as
    /// `+08:00`, or a POSIX rule.
    ///
    /// ```
    /// # use tickwheel::{cron::*, jiff::tz::TimeZone, jobs::Schedule};
    /// let schedule = Schedule::parse("CRON_TZ=Asia/Tokyo 0 9 * * *", Dialect::Unix, &TimeZone::UTC)?;
    /// assert_eq!(schedule, Schedule::Cron(Cron::unix("0 9 * * *")?, TimeZone::get("Asia/Tokyo")?));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the text is none of these or is longer than [`Cron::MAX_LEN`], the zone is unknown here, or
    /// the period is under 1 ms. A zone such as `GMT+8` is refused, as it is east of Greenwich in Java but west in POSIX.
    pub fn parse(text: &str, dialect: Dialect, zone: &TimeZone) -> Result<Schedule, Error> {
        let invalid = |error: CronError| Error::Invalid(error.to_string());
        if text.len() > Cron::MAX_LEN {
            return Err(invalid(CronError::TooLong { len: text.len() }));
        }
        let (zone, text) = match text::strip_zone_prefix(text.trim()) {
            Some(rest) => {
                let (name, rest) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
                (parse_zone(name.trim_matches(['"', '\'']))?, rest.trim_start())
            }
            None => (zone.clone(), text.trim()),
        };
        if text::strip_zone_prefix(text).is_some() {
            return Err(Error::Invalid("the schedule names its time zone twice".to_owned()));
        }
        match text::strip_every(text) {
            Some(period) => Ok(Schedule::Every(Cadence::FixedRate(parse_period(period, text)?))),
            None => Ok(Schedule::Cron(Cron::parse(dialect, text).map_err(invalid)?, zone)),
        }
    }
}

fn parse_zone(name: &str) -> Result<TimeZone, Error> {
    let upper = name.to_ascii_uppercase();
    let offset = ["GMT", "UTC", "UT"].iter().find_map(|prefix| upper.strip_prefix(prefix));
    if offset
        .is_some_and(|offset| offset.starts_with(['+', '-']) && offset.contains(|digit| ('1'..='9').contains(&digit)))
    {
        return Err(Error::Invalid(format!(
            "the time zone `{name}` lies on one side of Greenwich in Java and on the other in POSIX: write a name such \
             as `Asia/Shanghai`, or an offset such as `+08:00`, which is east"
        )));
    }
    DateTimeParser::new().parse_time_zone(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        Error::Invalid(format!(
            "the time zone `{name}` is not known here: write a name such as `Asia/Tokyo`, or an offset such as `+09:00`"
        ))
    })
}

fn parse_period(period: &str, whole: &str) -> Result<Duration, Error> {
    let refuse = |reason: &str| Error::Invalid(format!("the period of `@every` is `{period}`, but {reason}"));
    // Among small letters, a lone capital may well be meant as months.
    let is_lone_capital = period.trim_start_matches(|c: char| !c.is_alphabetic()) == "M";
    if is_lone_capital && whole.contains(char::is_lowercase) {
        return Err(refuse("`M` is unclear: write `m` for minutes, or a cron expression for months"));
    }
    let words = period.split_whitespace().collect::<Vec<_>>().join(" ").to_ascii_lowercase();
    match SpanParser::new().parse_unsigned_duration(words) {
        Ok(period) if period >= Duration::from_millis(1) => Ok(period),
        Ok(_) => Err(refuse("must be at least 1 ms")),
        Err(_) => Err(refuse("must be in hours, minutes, seconds or milliseconds, such as `1h30m`, `48h` or `500ms`")),
    }
}
