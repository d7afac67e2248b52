//! `Timer::cron`.

use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};
use tickwheel::{Driver, ManualClock, Rejected, Timer};

use crate::at;

fn on_a_timer(text: &str) -> (ManualClock, Timer, Driver, Receiver<Timestamp>) {
    on_a_timer_at("2027-03-01T00:00:00.5Z", text)
}

fn on_a_timer_at(now: &str, text: &str) -> (ManualClock, Timer, Driver, Receiver<Timestamp>) {
    let clock = ManualClock::new();
    clock.set_wall(at(now).try_into().unwrap());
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

/// The runs of an hourly task that is set at the first of these readings of the wall clock.
fn hourly_runs(readings: &[&str]) -> Vec<Timestamp> {
    let (clock, _timer, mut driver, runs) = on_a_timer_at(readings[0], "0 0 * * * ?");
    for reading in readings {
        clock.set_wall(at(reading).try_into().unwrap());
        driver.turn();
    }
    runs.try_iter().collect()
}

#[test]
fn a_task_set_while_the_clock_is_a_year_ahead_runs_from_the_corrected_time() {
    let runs = hourly_runs(&["2028-03-01T00:30Z", "2027-03-01T00:30Z", "2027-03-01T01:00Z", "2027-03-01T02:00Z"]);
    assert_eq!(runs, [at("2027-03-01T01:00Z"), at("2027-03-01T02:00Z")]);
}

#[test]
fn a_task_goes_on_after_the_clock_is_a_month_ahead_for_a_moment() {
    let runs = hourly_runs(&["2027-03-01T00:30Z", "2027-04-01T00:30Z", "2027-03-01T01:30Z", "2027-03-01T02:00Z"]);
    // The first is the run that the step forward made due.
    assert_eq!(runs, [at("2027-03-01T01:00Z"), at("2027-03-01T02:00Z")]);
}

#[test]
fn a_step_back_is_a_correction_only_if_it_is_over_three_hours() {
    let step_to = |reading| hourly_runs(&["2027-03-01T08:30Z", "2027-03-01T09:00Z", reading, "2027-03-01T07:00Z"]);
    assert_eq!(step_to("2027-03-01T06:00Z"), [at("2027-03-01T09:00Z")]);
    assert_eq!(step_to("2027-03-01T05:59:59Z"), [at("2027-03-01T09:00Z"), at("2027-03-01T06:00Z")]);
}
