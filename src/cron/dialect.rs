//! What each dialect's text means.

use super::CronError;
use super::calendar::{Calendar, Day, Pattern, list};
use super::field::{self, HOUR, MINUTE, MONTH, QUARTZ_DAY, QUARTZ_WEEKDAY, SECOND, UNIX_DAY, UNIX_WEEKDAY, Wrap, YEAR};

/// A way of writing cron expressions. It is never guessed, because weekday 1 differs between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// Quartz and XXL-job: 6 or 7 fields; 1 is Sunday.
    Quartz,
    /// crontab(5): 5 fields; 1 is Monday.
    Unix,
}

const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

impl Dialect {
    pub(super) fn parse(self, text: &str) -> Result<Calendar, CronError> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let pattern = match (self, &fields[..]) {
            (Dialect::Unix, &[nickname]) if nickname.starts_with('@') => return self.parse(expand(nickname)?),
            (Dialect::Unix, &[minute, hour, day, month, weekday]) => Pattern {
                day: Day::Listed(list(UNIX_DAY.values(day, Wrap::Refused)?)),
                weekday: list(UNIX_WEEKDAY.values(weekday, Wrap::Refused)?.into_iter().map(|day| day + 1)),
                either_day: !day.starts_with('*') && !weekday.starts_with('*'),
                ..common(["0", minute, hour, month], Wrap::Refused)?
            },
            (Dialect::Quartz, &[second, minute, hour, day, month, weekday, ref year @ ..]) if year.len() <= 1 => {
                let pattern = Pattern {
                    day: quartz_day(day)?,
                    weekday: quartz_weekday(weekday)?,
                    year: match year {
                        [] | ["*"] => "*".to_owned(),
                        _ => list(YEAR.values(year[0], Wrap::Refused)?),
                    },
                    ..common([second, minute, hour, month], Wrap::Allowed)?
                };
                if (day == "?") == (weekday == "?") {
                    let allowed = if day == "?" { "`*` or days within 1-7" } else { "`?`" };
                    let reason = format!("the day of month is `{day}`, and exactly one of the two is `?` in Quartz");
                    return Err(QUARTZ_WEEKDAY.error(weekday, format!("{allowed}: {reason}")));
                }
                pattern
            }
            _ => return Err(CronError::FieldCount { dialect: self, found: fields.len() }),
        };
        Ok(Calendar::new(&pattern))
    }
}

fn expand(nickname: &str) -> Result<&'static str, CronError> {
    let known = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(nickname));
    known.map(|&(_, text)| text).ok_or_else(|| CronError::Field {
        name: "nickname",
        text: nickname.to_owned(),
        allowed: format!("one of {}", NICKNAMES.map(|(name, _)| name).join(", ")),
    })
}

/// The fields that the dialects share, on every day of every year.
fn common([second, minute, hour, month]: [&str; 4], wrap: Wrap) -> Result<Pattern, CronError> {
    let (seconds, minutes, hours) =
        (SECOND.values(second, wrap)?, MINUTE.values(minute, wrap)?, HOUR.values(hour, wrap)?);
    // `0/5` is Quartz's usual spelling of `*/5`.
    let is_open = |item: &str| item.contains('*') || (item.contains('/') && !item.contains('-'));
    let has_rhythm = minute.split(',').chain(hour.split(',')).any(is_open) && minutes.len() * hours.len() > 1;
    Ok(Pattern {
        is_interval: has_rhythm || hours.len() == usize::from(HOUR.cycle()),
        time: [seconds, minutes, hours].map(list).join(" "),
        day: Day::Listed("*".to_owned()),
        months: MONTH.values(month, wrap)?,
        weekday: "*".to_owned(),
        year: "*".to_owned(),
        either_day: false,
    })
}

fn quartz_day(text: &str) -> Result<Day, CronError> {
    let upper = text.to_ascii_uppercase();
    let (day, suffix) = upper.strip_suffix('W').map_or((&*upper, ""), |day| (day, "W"));
    let day = match (day, day.strip_prefix("L-")) {
        ("?", _) if suffix.is_empty() => Some(Day::Listed("*".to_owned())),
        ("L", _) => Some(Day::Listed(upper.clone())),
        (_, Some(days)) => field::number(days, 0..=30).map(|days| Day::BeforeLast { days, suffix }),
        _ if suffix.is_empty() => Some(Day::Listed(list(QUARTZ_DAY.values(text, Wrap::Allowed)?))),
        _ => QUARTZ_DAY.value(day).map(|day| Day::Listed(format!("{day}W"))),
    };
    day.ok_or_else(|| QUARTZ_DAY.out_of_range(text))
}

fn quartz_weekday(text: &str) -> Result<String, CronError> {
    let weekday = match (text.strip_suffix(['L', 'l']), text.split_once('#')) {
        _ if text == "?" => Some("*".to_owned()),
        // Alone, `L` is the last day of the week.
        (Some(""), _) => Some("7".to_owned()),
        (Some(day), _) => QUARTZ_WEEKDAY.value(day).map(|day| format!("{day}L")),
        (_, Some((day, nth))) => {
            QUARTZ_WEEKDAY.value(day).zip(field::number(nth, 1..=5)).map(|(day, nth)| format!("{day}#{nth}"))
        }
        _ => Some(list(QUARTZ_WEEKDAY.values(text, Wrap::Allowed)?)),
    };
    weekday.ok_or_else(|| QUARTZ_WEEKDAY.out_of_range(text))
}
