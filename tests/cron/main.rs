//! Cron expressions, and closures that run on them.
#![cfg(feature = "cron")]

mod clock_changes;
mod dialects;
#[cfg(feature = "jobs")]
mod schedule_text;
mod search;
mod timer;

use std::iter;

use tickwheel::cron::{Cron, CronError};
use tickwheel::jiff::{Timestamp, tz::TimeZone};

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
