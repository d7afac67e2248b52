//! Cron expressions, and closures that run on them.
#![cfg(feature = "cron")]

use std::iter;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tickwheel::cron::{Cron, CronError};
use tickwheel::jiff::{SignedDuration, Timestamp, tz::TimeZone};
use tickwheel::{Driver, ManualClock, Rejected, Timer};

fn at(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn matches(cron: &Cron, zone: &str, after: &str) -> impl Iterator<Item = Timestamp> + use<> {
    let (cron, zone) = (cron.clone(), TimeZone::get(zone).unwrap());
    iter::successors(Some(at(after)), move |&time| cron.next_after(time, &zone)).skip(1)
}

/// Checks the first matches, each given as a prefix of its time in UTC.
#[track_caller]
fn assert_matches(cron: Result<Cron, CronError>, zone: &str, after: &str, expected: &[&str]) {
    let cron = cron.unwrap();
    let found = matches(&cron, zone, after).zip(expected).map(|(time, like)| time.to_string()[..like.len()].to_owned());
    assert_eq!(found.collect::<Vec<_>>(), expected, "{cron}");
}

#[test]
fn quartz_agrees_with_every_vector_however_it_is_typed() {
    let rows: Vec<_> = include_str!("data/quartz.tsv").lines().filter(|line| !line.starts_with('#')).collect();
    assert_eq!(rows.len(), 443);
    for row in rows {
        let [text, zone, start, expected] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let padded = text.replace(" 1", " 001").replace("-2", "-02").replace("/3", "/03").replace("#4", "#04");
        let untidy = format!(" \t{}\n", padded.to_lowercase().replace(' ', " \t "));
        assert_eq!(Cron::quartz(text).ok(), Cron::quartz(&untidy).ok());
        for text in [text, &untidy] {
            let found = Cron::quartz(text).map_or("error".to_owned(), |cron| {
                let times = matches(&cron, zone, start).map(|time| time.to_string());
                times.chain(["end".to_owned()]).take(6).collect::<Vec<_>>().join(" ")
            });
            assert_eq!(found, expected, "{text}");
        }
    }
}

#[test]
fn days_before_the_last_follow_leap_years_and_find_the_nearest_weekday() {
    let start = "2027-01-01T00:00Z";
    assert_matches(Cron::quartz("0 0 0 L-1 FEB ?"), "UTC", start, &["2027-02-27", "2028-02-28", "2029-02-27"]);
    assert_matches(Cron::quartz("0 0 0 L-28 FEB ?"), "UTC", start, &["2028-02-01", "2032-02-01"]);
    assert_matches(Cron::quartz("0 0 0 L-3W * ?"), "UTC", start, &["2027-01-28", "2027-02-25", "2027-03-29"]);
    assert_eq!(matches(&Cron::quartz("0 0 0 L-30 2,4 ?").unwrap(), "UTC", start).next(), None);
}

#[test]
fn unix_follows_crontab() {
    let monday = "2027-03-01T00:00Z";
    for (text, expected) in [
        ("*/20 9-17 * * *", &["2027-03-01T09:00:00", "2027-03-01T09:20:00"][..]),
        ("0 0 * * 1", &["2027-03-08"]),
        ("0 0 * * 0", &["2027-03-07"]),
        ("0 0 * * 7", &["2027-03-07"]),
        ("0 0 * * 0-7", &["2027-03-02", "2027-03-03"]),
        ("0 0 * * fri-Sun", &["2027-03-05", "2027-03-06", "2027-03-07", "2027-03-12"]),
        ("0 0 1 jan,July *", &["2027-07-01", "2028-01-01"]),
        // Either day field matches, unless one starts with a star.
        ("30 4 1,15 * 5", &["2027-03-01", "2027-03-05", "2027-03-12", "2027-03-15"]),
        ("0 0 */2 * 5", &["2027-03-05", "2027-03-19"]),
        ("0 0 1-31 * 5", &["2027-03-02", "2027-03-03"]),
        ("@hourly", &["2027-03-01T01:00"]),
        (" @DAILY ", &["2027-03-02T00:00"]),
        ("@midnight", &["2027-03-02T00:00"]),
        ("@weekly", &["2027-03-07T00:00"]),
        ("@monthly", &["2027-04-01T00:00"]),
        ("@yearly", &["2028-01-01T00:00"]),
        ("@annually", &["2028-01-01T00:00"]),
    ] {
        assert_matches(Cron::unix(text), "UTC", monday, expected);
    }
}

#[test]
fn an_error_names_the_field_the_text_and_the_range() {
    for (result, expected) in [
        (Cron::quartz("60 0 0 * * ?"), ["second", "`60`", "0-59"]),
        (Cron::quartz("0 0/0 0 * * ?"), ["minute", "`0/0`", "1-60"]),
        (Cron::quartz("0 0 0 L,5 * ?"), ["day of month", "`L,5`", "1-31"]),
        (Cron::quartz("0 0 0 1 smarch ?"), ["month", "`smarch`", "1-12 or JAN-DEC"]),
        (Cron::quartz("0 0 0 ? * 0"), ["day of week", "`0`", "1-7 or SUN-SAT"]),
        (Cron::quartz("0 0 0 1 * MON"), ["day of week", "`MON`", "`?`"]),
        (Cron::quartz("0 0 0 ? * ?"), ["day of week", "`?`", "1-7"]),
        (Cron::quartz("0 0 0 1 * ? 27"), ["year", "`27`", "1970-2199"]),
        (Cron::quartz("0 0 * * *"), ["6 or 7", "has 5", "Cron::unix"]),
        (Cron::unix("0 0 0 * * ?"), ["5 fields", "has 6", "Cron::quartz"]),
        (Cron::unix("0 22-2 * * *"), ["hour", "`22-2`", "0-23"]),
        (Cron::unix("0 0 L * *"), ["day of month", "`L`", "1-31"]),
        (Cron::unix("0 0 * * 8"), ["day of week", "`8`", "0-7"]),
        (Cron::unix("@reboot"), ["nickname", "`@reboot`", "@daily"]),
        (Cron::unix(""), ["Unix", "5 fields", "has 0"]),
        (Cron::unix(&format!("{:1025}", "* * * * *")), ["1025", "limit", "1024"]),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
    }
    assert!(Cron::unix(&format!("{:1024}", "* * * * *")).is_ok());
}

#[test]
fn any_text_is_refused_or_makes_progress_and_survives_display() {
    let pieces = ["*", "*", "*", "1", "2", "7", "0", "30", "L", "W", "-", "/", ",", "#", "?", "FEB", "sun", "é", "+"];
    let zones = ["UTC", "Europe/Dublin", "Australia/Lord_Howe"].map(|name| TimeZone::get(name).unwrap());
    let mut random = fastrand::Rng::with_seed(5);
    let mut accepted = 0;
    for _ in 0..40_000 {
        let mut fields = ["0", "30", "2", "*", "*", "?", "*"].map(String::from);
        if random.bool() {
            fields.swap(3, 5);
        }
        for _ in 0..2 {
            fields[random.usize(..7)] = (0..random.usize(1..4)).map(|_| random.choice(pieces).unwrap()).collect();
        }
        let unix = fields[1..6].join(" ").replace('?', "*");
        for cron in [Cron::quartz(&fields.join(" ")), Cron::unix(&unix)].into_iter().flatten() {
            accepted += 1;
            let after = Timestamp::new(random.i64(-100_000_000..2_000_000_000), random.i32(0..1_000_000_000)).unwrap();
            let zone = random.choice(&zones).unwrap();
            let next = cron.next_after(after, zone);
            assert!(next.is_none_or(|next| next > after && next.subsec_nanosecond() == 0), "{cron} after {after}");
            assert_eq!(Cron::parse(cron.dialect(), &cron.to_string()).unwrap().next_after(after, zone), next);
        }
    }
    assert!(accepted > 1000, "{accepted}");
}

#[test]
fn the_ends_of_time_do_not_panic() {
    let cron = Cron::unix("* * * * *").unwrap();
    assert_eq!(cron.next_after(Timestamp::MAX, &TimeZone::UTC), None);
    assert!(cron.next_after(Timestamp::MIN, &TimeZone::UTC).is_none_or(|next| next > Timestamp::MIN));
}

#[test]
fn a_daily_time_in_dublin_keeps_its_local_time_when_summer_ends() {
    let expected = ["2025-10-25T01:05", "2025-10-26T02:05", "2025-10-27T02:05"];
    assert_matches(Cron::unix("5 2 * * *"), "Europe/Dublin", "2025-10-24T12:00Z", &expected);
}

#[test]
fn a_time_of_day_runs_once_when_the_clocks_skip_it_or_repeat_it() {
    let berlin = "Europe/Berlin";
    for cron in [Cron::quartz("0 30 2 * * ?"), Cron::unix("30 2 * * *")] {
        assert_matches(cron.clone(), berlin, "2025-03-29T12:00Z", &["2025-03-30T01:00:00", "2025-03-31T00:30"]);
        assert_matches(cron.clone(), berlin, "2025-10-25T12:00Z", &["2025-10-26T00:30", "2025-10-27T01:30"]);
        assert_matches(cron, berlin, "2025-10-26T01:10Z", &["2025-10-27T01:30"]);
    }
    let twice = Cron::unix("30 2,14 * * *");
    assert_matches(twice.clone(), berlin, "2025-03-29T20:00Z", &["2025-03-30T01:00", "2025-03-30T12:30"]);
    assert_matches(twice, berlin, "2025-10-25T20:00Z", &["2025-10-26T00:30", "2025-10-26T13:30"]);
}

#[test]
fn a_time_of_day_is_made_up_when_the_skipped_hour_ends_on_the_next_date() {
    // On Saturday 29 March 2025 the clocks there went from 23:00 to midnight.
    let (nuuk, start) = ("America/Nuuk", "2025-03-25T00:00Z");
    assert_matches(Cron::unix("30 23 * * SAT"), nuuk, start, &["2025-03-30T01:00:00", "2025-04-06T00:30"]);
    assert_matches(Cron::unix("30 23 * * *"), nuuk, "2025-03-29T12:00Z", &["2025-03-30T01:00:00", "2025-03-31T00:30"]);
    assert_matches(Cron::quartz("0 30 23 L-2 3 ? 2025"), nuuk, start, &["2025-03-30T01:00:00"]);
}

#[test]
fn an_interval_keeps_its_rhythm_when_the_clocks_change() {
    for (text, seconds) in [("0 * * * * ?", 60), ("0 0/30 * * * ?", 1800), ("0 15 0-23 * * ?", 3600)] {
        for start in ["2025-03-29T22:00Z", "2025-10-25T22:00Z"] {
            let times: Vec<_> = matches(&Cron::quartz(text).unwrap(), "Europe/Berlin", start).take(400).collect();
            let gap = SignedDuration::from_secs(seconds);
            assert!(times.windows(2).all(|pair| pair[1].duration_since(pair[0]) == gap), "{text} from {start}");
        }
    }
}

#[test]
fn an_interval_that_ends_in_the_repeated_hour_runs_on_both_passes() {
    let found = matches(&Cron::quartz("0 */30 2 26 10 ? 2025").unwrap(), "Europe/Berlin", "2025-10-01T00:00Z");
    let expected = ["00:00", "00:30", "01:00", "01:30"].map(|time| at(&format!("2025-10-26T{time}Z")));
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

#[test]
fn an_open_step_makes_an_interval_wherever_it_is_in_a_list() {
    let expected = ["2025-10-26T00:00", "2025-10-26T01:00", "2025-10-26T07:00"];
    assert_matches(Cron::quartz("0 0 2/6,9-10 * * ?"), "Europe/Berlin", "2025-10-25T22:00Z", &expected);
}

/// The model walks the minutes. It is given the matches by a clock that never changes, and applies the manual's table.
#[test]
fn every_kind_of_clock_change_agrees_with_a_walk_through_the_minutes() {
    let minute = SignedDuration::from_mins(1);
    for (zone, year) in [
        ("Europe/Berlin", 2025),
        ("America/Santiago", 2025),
        ("America/Havana", 2025),
        ("America/Nuuk", 2025),
        ("Australia/Lord_Howe", 2025),
        ("Antarctica/Troll", 2025),
        ("Pacific/Apia", 2011),
    ] {
        let zone = TimeZone::get(zone).unwrap();
        let changes = zone.following(at(&format!("{year}-01-01T00:00Z"))).take(3).map(|change| change.timestamp());
        for change in changes {
            let date = zone.to_datetime(change - minute).date();
            let only_that_day = format!("{} {} ? {}", date.day(), date.month(), date.year());
            let times = [("0 0", false), ("15,45 1-3", false), ("30 23", false), ("0 2/24", false)];
            let times = times.into_iter().chain([("*/20 *", true), ("0/15 0,2,23", true), ("0 */2", true)]);
            for ((time, is_interval), days) in times.flat_map(|time| [(time, "* * ?"), (time, &only_that_day)]) {
                let cron = Cron::quartz(&format!("0 {time} {days}")).unwrap();
                let on_the_wall = |time| TimeZone::UTC.to_timestamp(zone.to_datetime(time)).unwrap();
                let minutes = || (-150..150).map(|minutes| change + minute * minutes);
                let mut latest = on_the_wall(change - minute * 151);
                let is_run = |&time: &Timestamp| {
                    let wall = on_the_wall(time);
                    let since = if is_interval { wall - minute } else { latest };
                    latest = latest.max(wall);
                    cron.next_after(since, &TimeZone::UTC).is_some_and(|next| next <= wall)
                };
                let runs: Vec<_> = minutes().filter(is_run).collect();
                let half_a_second = SignedDuration::from_millis(500);
                for after in minutes().step_by(10).flat_map(|time| [time - half_a_second, time]) {
                    let next = cron.next_after(after, &zone).filter(|&next| next < change + minute * 150);
                    let expected = runs.iter().copied().find(|&run| run > after);
                    assert_eq!(next, expected, "{cron} after {after} in {:?}", zone.iana_name());
                }
            }
        }
    }
}

fn on_a_timer(text: &str) -> (ManualClock, Timer, Driver, Receiver<Timestamp>) {
    let clock = ManualClock::new();
    clock.set_wall(at("2027-03-01T00:00:00.5Z").try_into().unwrap());
    let (timer, driver) = Timer::builder().clock(clock.clone()).manual().unwrap();
    let (send, runs) = mpsc::channel();
    let task = move |run: &mut tickwheel::Run| send.send(run.scheduled_wall().try_into().unwrap()).unwrap();
    timer.cron(Cron::quartz(text).unwrap(), TimeZone::UTC, task).unwrap();
    (clock, timer, driver, runs)
}

#[test]
fn an_expression_for_one_second_runs_once_and_is_finished() {
    let text = "5 0 0 1 3 ? 2027";
    let (clock, timer, mut driver, runs) = on_a_timer(text);
    for _ in 0..100 {
        clock.advance(Duration::from_millis(100));
        driver.turn();
    }
    assert_eq!(runs.try_iter().collect::<Vec<_>>(), [at("2027-03-01T00:00:05Z")]);
    assert_eq!(timer.pending(), 0);
    assert_eq!(timer.cron(Cron::quartz(text).unwrap(), TimeZone::UTC, |_| ()), Err(Rejected::NoFutureTime));
}

#[test]
fn after_a_stall_a_task_runs_once_and_goes_on() {
    let (clock, _timer, mut driver, runs) = on_a_timer("0 * * * * ?");
    for seconds in [3600, 0, 59, 1] {
        clock.advance(Duration::from_secs(seconds));
        driver.turn();
    }
    assert_eq!(runs.try_iter().collect::<Vec<_>>(), [at("2027-03-01T00:01Z"), at("2027-03-01T01:01Z")]);
}

#[test]
fn a_wall_clock_set_back_repeats_no_run() {
    let (clock, _timer, mut driver, runs) = on_a_timer("0 0 * * * ?");
    for wall in ["2027-03-01T01:00:01Z", "2027-03-01T00:30Z", "2027-03-01T01:00:01Z", "2027-03-01T02:00:01Z"] {
        clock.set_wall(at(wall).try_into().unwrap());
        driver.turn();
    }
    assert_eq!(runs.try_iter().collect::<Vec<_>>(), [at("2027-03-01T01:00Z"), at("2027-03-01T02:00Z")]);
}
