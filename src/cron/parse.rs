//! What each dialect's text means.

use super::bits::Bits;
use super::calendar::Calendar;
use super::dates::{Dates, Days, Weekdays};
use super::dialect::Dialect;
use super::error::CronError;
use super::field::{self, DAY, HOUR, MINUTE, MONTH, SECOND, UNIX_DAY, YEAR};
use super::field::{QUARTZ_WEEKDAY, SPRING_WEEKDAY, UNIX_WEEKDAY};
use super::text;
use super::times::Times;

/// In the Unix dialect. Spring's mean the same.
const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

/// Reads [tidy](text::tidy) text.
pub(super) fn parse(dialect: Dialect, text: &str) -> Result<Calendar, CronError> {
    if text::strip_zone_prefix(text).is_some() {
        return Err(CronError::ZonePrefix);
    }
    if text::strip_every(text).is_some() {
        return Err(CronError::Every);
    }
    let (mut fields, mut found) = ([""; 7], 0);
    for field in field::parts(text, b' ').filter(|field| !field.is_empty()) {
        fields[found.min(6)] = field;
        found += 1;
    }
    let [second, minute, hour, day, month, weekday, year] = match (dialect, fields.get(..found)) {
        (Dialect::Unix | Dialect::Spring, Some(&[name])) if name.starts_with('@') => {
            return parse(Dialect::Unix, expand(name)?);
        }
        (Dialect::Unix, Some(&[minute, hour, day, month, weekday])) => ["0", minute, hour, day, month, weekday, ""],
        (Dialect::Quartz, _) if found == 6 || found == 7 => fields,
        (Dialect::Spring, _) if found == 6 => fields,
        _ => return Err(CronError::FieldCount { dialect, found }),
    };
    if dialect == Dialect::Quartz && (day == "?") == (weekday == "?") {
        return Err(not_one_question_mark(day, weekday, text));
    }

    let (seconds, _) = SECOND.list(second, dialect)?;
    let (minutes, open_minutes) = MINUTE.list(minute, dialect)?;
    let (hours, open_hours) = HOUR.list(hour, dialect)?;
    let dates = Dates {
        days: days(day, dialect)?,
        months: MONTH.list(month, dialect)?.0,
        weekdays: weekdays(weekday, dialect)?,
        either_day: dialect == Dialect::Unix && !day.starts_with('*') && !weekday.starts_with('*'),
        years: if matches!(year, "" | "*") { None } else { Some(years(year)?) },
    };
    let is_interval = ((open_minutes || open_hours) && minutes.len() * hours.len() > 1) || hours.len() == HOUR.cycle();
    Ok(Calendar { times: Times { hours, minutes, seconds }, dates, is_interval })
}

fn expand(nickname: &str) -> Result<&'static str, CronError> {
    let known = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(nickname));
    known.map(|&(_, text)| text).ok_or_else(|| CronError::Field {
        name: "nickname",
        text: nickname.to_owned(),
        allowed: format!("one of {}", NICKNAMES.map(|(name, _)| name).join(", ")),
    })
}

/// Someone who made Spring's text fit by adding a `?` would move each numbered weekday, so that is warned against.
fn not_one_question_mark(day: &str, weekday: &str, text: &str) -> CronError {
    let allowed = if day == "?" {
        "`*` or days within 1-7 in Quartz, where only one of the two day fields is `?`".to_owned()
    } else if parse(Dialect::Spring, text).is_ok() {
        "read by `Cron::spring` if this is Spring's text, where weekday 1 is Monday. In Quartz weekday 1 is Sunday, \
         and one of the two day fields is `?`"
            .to_owned()
    } else {
        format!("`?` if the day of month is `{day}`: in Quartz one of the two is `?`")
    };
    QUARTZ_WEEKDAY.error(weekday, allowed)
}

fn days(text: &str, dialect: Dialect) -> Result<Days, CronError> {
    let mut days = Days::default();
    if dialect == Dialect::Unix {
        days.exact.from_start = UNIX_DAY.list(text, dialect)?.0;
        return Ok(days);
    }
    let refused = || DAY.out_of_range(text);
    for item in field::items(if text == "?" { "*" } else { text }) {
        let nearest = item.strip_suffix(['W', 'w']);
        let numbers = if nearest.is_some() { &mut days.nearest_weekday } else { &mut days.exact };
        match (nearest.unwrap_or(item).strip_prefix(['L', 'l']), nearest) {
            (Some(""), _) => numbers.from_end.insert(0),
            (Some(offset), _) => {
                let offset = offset.strip_prefix('-').and_then(|offset| field::number(offset, 0..=30));
                numbers.from_end.insert(offset.ok_or_else(refused)?);
            }
            (None, Some(day)) => numbers.from_start.insert(DAY.value(day).ok_or_else(refused)?),
            (None, None) => numbers.from_start.0 |= DAY.bits(&DAY.item(item, text, dialect)?).0,
        }
    }
    Ok(days)
}

fn weekdays(text: &str, dialect: Dialect) -> Result<Weekdays, CronError> {
    let (field, list, takes_one_of_month) = match (dialect, text) {
        (Dialect::Unix, _) => (&UNIX_WEEKDAY, text, false),
        (Dialect::Spring, "?") => (&SPRING_WEEKDAY, "*", false),
        (Dialect::Spring, _) => (&SPRING_WEEKDAY, text, true),
        (Dialect::Quartz, "?") => (&QUARTZ_WEEKDAY, "*", false),
        // Alone, `L` is the last day of the week.
        (Dialect::Quartz, "L" | "l") => (&QUARTZ_WEEKDAY, "7", false),
        (Dialect::Quartz, _) => (&QUARTZ_WEEKDAY, text, !text.contains(',')),
    };
    let from_sunday = |days: Bits| if dialect == Dialect::Quartz { days.0 >> 1 } else { (days.0 | days.0 >> 7) & 0x7f };
    let refused = || field.out_of_range(text);
    let one = |day: &str| field.value(day).map(|day| from_sunday(Bits(1 << day))).ok_or_else(refused);

    let mut weekdays = Weekdays::default();
    for item in field::items(list) {
        match (item.strip_suffix(['L', 'l']), field::split(item, b'#')) {
            (Some(day), _) if takes_one_of_month => weekdays.last.0 |= one(day)?,
            (_, (day, Some(nth))) if takes_one_of_month => {
                weekdays.nth[field::number(nth, 1..=5).ok_or_else(refused)? as usize - 1].0 |= one(day)?;
            }
            _ => {
                let days = from_sunday(field.bits(&field.item(item, text, dialect)?));
                weekdays.nth.iter_mut().for_each(|week| week.0 |= days);
            }
        }
    }
    Ok(weekdays)
}

fn years(text: &str) -> Result<Box<[i16]>, CronError> {
    let mut years = Vec::new();
    for item in field::items(text) {
        years.extend(YEAR.values(&YEAR.item(item, text, Dialect::Quartz)?).map(|year| year as i16));
    }
    years.sort();
    years.dedup();
    Ok(years.into())
}
