//! `Schedule::parse`.

use std::time::Duration;

use tickwheel::Cadence;
use tickwheel::cron::{Cron, Dialect};
use tickwheel::jiff::tz::{self, TimeZone};
use tickwheel::jobs::{Error, Schedule};

fn parse(text: &str) -> Result<Schedule, Error> {
    Schedule::parse(text, Dialect::Unix, &TimeZone::UTC)
}

#[test]
fn a_zone_in_the_text_takes_the_place_of_the_one_given() {
    let tokyo = TimeZone::get("Asia/Tokyo").unwrap();
    for (prefix, zone) in [
        ("", &TimeZone::UTC),
        ("CRON_TZ=Asia/Tokyo", &tokyo),
        ("TZ=Asia/Tokyo", &tokyo),
        ("  cron_tz = \"asia/tokyo\"\n", &tokyo),
        ("TZ=+08:00", &TimeZone::fixed(tz::offset(8))),
        ("TZ=CST-8", &TimeZone::posix("CST-8").unwrap()),
    ] {
        let expected = Schedule::Cron(Cron::unix("0 9 * * *").unwrap(), zone.clone());
        assert_eq!(parse(&format!("{prefix} 0 9 * * *")).unwrap(), expected, "{prefix}");
    }
    let spring = Schedule::parse("TZ=Asia/Tokyo 0 0 9 * * 1", Dialect::Spring, &TimeZone::UTC).unwrap();
    assert_eq!(spring, Schedule::Cron(Cron::spring("0 0 9 * * 1").unwrap(), tokyo));
}

#[test]
fn every_is_a_fixed_rate() {
    for (text, millis) in [
        ("@every 1h30m", 5_400_000),
        (" @EVERY\t1H  30M ", 5_400_000),
        ("@EVERY 5M", 300_000),
        ("@every 1.5h", 5_400_000),
        ("@every 90 seconds", 90_000),
        ("@every 1ms", 1),
        ("TZ=Asia/Tokyo @every 48h", 172_800_000),
    ] {
        assert_eq!(parse(text).unwrap(), Schedule::Every(Cadence::FixedRate(Duration::from_millis(millis))), "{text}");
    }
}

#[test]
fn bad_text_is_refused_with_the_cause() {
    for (text, expected) in [
        ("CRON_TZ=Mars/Olympus 0 9 * * *", "`Mars/Olympus` is not known"),
        ("TZ=Etc/Unknown 0 9 * * *", "is not known"),
        ("TZ=", "is not known"),
        ("TZ=GMT+8 0 9 * * *", "Java"),
        ("TZ=utc-05:00 0 9 * * *", "Java"),
        ("TZ=UTC TZ=Asia/Tokyo 0 9 * * *", "twice"),
        ("TZ=UTC", "has 0"),
        ("0 0 9 * * 1", "has 6"),
        ("@every", "`1h30m`"),
        ("@every 1d", "`48h`"),
        ("@every 5", "`1h30m`"),
        ("@every -5m", "`1h30m`"),
        ("@every 99999999999999999999h", "`1h30m`"),
        ("@every 1M", "months"),
        ("@every 0s", "at least 1 ms"),
        (&format!("{:1025}", "@every 1h"), "1024"),
    ] {
        assert!(matches!(parse(text), Err(Error::Invalid(reason)) if reason.contains(expected)), "{:?}", parse(text));
    }
}
