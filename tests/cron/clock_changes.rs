//! Daylight saving, and other changes of a zone's offset.

use tickwheel::cron::Cron;
use tickwheel::jiff::{SignedDuration, Timestamp, tz::TimeZone};

use crate::{assert_matches, at, matches};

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

                    let (start, end) = (change - minute * 150, change + minute * 149);
                    let earlier = runs.partition_point(|&run| run < after);
                    let last = cron.last_before(after, &zone).filter(|&last| last >= start);
                    assert_eq!(last, runs[..earlier].last().copied(), "{cron} before {after}");
                    assert_eq!(cron.count(after..=end, &zone), runs[earlier..].len() as u64, "{cron} from {after}");
                    let so_far = runs.partition_point(|&run| run <= after) as u64;
                    assert_eq!(cron.count(start..=after, &zone), so_far, "{cron} until {after}");
                }
            }
        }
    }
}
