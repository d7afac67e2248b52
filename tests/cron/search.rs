//! Searching and counting, against another implementation and against each other.

use std::iter;

use croner::parser::CronParser;
use fastrand::Rng;
use tickwheel::cron::{Cron, Dialect};
use tickwheel::jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::{assert_matches, at, matches};

fn field(random: &mut Rng, min: u32, max: u32) -> String {
    let item = |random: &mut Rng| {
        let first = random.u32(min..max);
        let last = random.u32(first + 1..=max);
        match random.u32(..4) {
            0 => format!("{first}-{last}"),
            1 => format!("{first}-{last}/{}", random.u32(1..=max)),
            _ => last.to_string(),
        }
    };
    match random.u32(..4) {
        0 => "*".to_owned(),
        1 => item(random),
        _ => [item(random), item(random)].join(","),
    }
}

/// An expression that croner reads as we do, with the settings that make it so.
fn expression(random: &mut Rng) -> (Cron, CronParser) {
    let dialect = random.choice([Dialect::Quartz, Dialect::Unix, Dialect::Spring]).unwrap();
    let [second, minute, hour, mut day, month, mut weekday] =
        [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (1, 7)].map(|(min, max)| field(random, min, max));
    match random.u32(..if dialect == Dialect::Unix { 1 } else { 8 }) {
        1 => day = random.choice(["L", "LW"]).unwrap().to_owned(),
        2 => day = format!("{}W", random.u32(1..=31)),
        3 => weekday = format!("{}L", random.u32(1..=7)),
        4 => weekday = format!("{}#{}", random.u32(1..=7), random.u32(1..=5)),
        _ => {}
    }
    let text = match dialect {
        Dialect::Unix => format!("{minute} {hour} {day} {month} {weekday}"),
        Dialect::Spring => format!("{second} {minute} {hour} {day} {month} {weekday}"),
        _ if random.bool() => format!("{second} {minute} {hour} {day} {month} ? {}", field(random, 2020, 2060)),
        _ => format!("{second} {minute} {hour} ? {month} {weekday}"),
    };
    let parser =
        CronParser::builder().alternative_weekdays(dialect == Dialect::Quartz).dom_and_dow(dialect != Dialect::Unix);
    (Cron::parse(dialect, &text).unwrap(), parser.build())
}

fn some_time(random: &mut Rng) -> Timestamp {
    Timestamp::from_second(random.i64(1_500_000_000..2_500_000_000)).unwrap()
}

#[test]
fn croner_finds_the_same_matches() {
    let mut random = Rng::with_seed(1);
    let utc = TimeZone::UTC;
    for _ in 0..3000 {
        let (cron, parser) = expression(&mut random);
        let oracle = parser.parse(&cron.to_string()).unwrap();
        let start = some_time(&mut random);
        for after in iter::successors(Some(start), |&after| cron.next_after(after, &utc)).take(4) {
            let expected = oracle.find_next_occurrence(&utc.to_datetime(after), false).ok();
            assert_eq!(cron.next_after(after, &utc).map(|next| utc.to_datetime(next)), expected, "{cron:?} {after}");
        }
    }
}

#[test]
fn counting_and_searching_backward_agree_with_searching_forward() {
    let mut random = Rng::with_seed(2);
    let zones = ["UTC", "America/Santiago", "Europe/Dublin", "Asia/Kathmandu"].map(|name| TimeZone::get(name).unwrap());
    for _ in 0..1000 {
        let ((cron, _), zone) = (expression(&mut random), random.choice(&zones).unwrap());
        // Some are before 1970, where a fraction of a second is negative.
        let start = some_time(&mut random) - SignedDuration::from_millis(random.i64(0..2_000_000_000_000));
        let all: Vec<_> =
            iter::successors(Some(start), |&after| cron.next_after(after, zone)).skip(1).take(300).collect();
        for (index, pair) in all.windows(2).enumerate().step_by(37) {
            let just_after = pair[0] + SignedDuration::from_nanos(1);
            assert_eq!(cron.last_before(pair[1], zone), Some(pair[0]), "{cron:?} {start}");
            assert_eq!(cron.last_before(just_after, zone), Some(pair[0]), "{cron:?} {start}");
            assert_eq!(cron.count(all[0]..=pair[1], zone), index as u64 + 2, "{cron:?} {start}");
            assert_eq!(cron.count(just_after..=pair[1] - SignedDuration::from_nanos(1), zone), 0, "{cron:?} {start}");
        }
    }
}

#[test]
fn a_century_of_seconds_is_counted() {
    let (start, end) = (at("2000-01-01T00:00Z"), at("2100-01-01T00:00Z"));
    let (cron, zone) = (Cron::spring("* * * * * *").unwrap(), TimeZone::get("Europe/Berlin").unwrap());
    assert_eq!(cron.count(start..=end, &zone), end.duration_since(start).as_secs() as u64 + 1);
    assert_eq!(cron.count(end..=start, &zone), 0);
}

#[test]
fn the_rarest_dates_are_found() {
    // No gap between matches is longer: 2100 is not a leap year.
    assert_matches(Cron::spring("0 0 0 29 2 MON"), "UTC", "2072-02-29T00:00Z", &["2112-02-29", "2140-02-29"]);
    assert_matches(Cron::quartz("0 0 0 1 1 ? 2199"), "Europe/Berlin", "1999-01-01T00:00Z", &["2198-12-31T23"]);
    let never = Cron::unix("0 0 30 2 *").unwrap();
    assert_eq!(matches(&never, "Europe/Berlin", "2027-01-01T00:00Z").next(), None);
    assert_eq!(never.last_before(Timestamp::MAX, &TimeZone::UTC), None);
}

#[test]
fn the_ends_of_time_do_not_panic() {
    for zone in ["UTC", "Pacific/Kiritimati", "America/Adak"].map(|name| TimeZone::get(name).unwrap()) {
        for cron in ["* * * * *", "0 0 * * *"].map(|text| Cron::unix(text).unwrap()) {
            assert_eq!(cron.next_after(Timestamp::MAX, &zone), None);
            assert_eq!(cron.last_before(Timestamp::MIN, &zone), None);
            assert!(cron.next_after(Timestamp::MIN, &zone) > Some(Timestamp::MIN));
            assert!(cron.last_before(Timestamp::MAX, &zone) > Some(at("9999-12-01T00:00Z")));
            assert!(cron.count(Timestamp::MIN..=Timestamp::MAX, &zone) > 7_000_000);
        }
    }
}
