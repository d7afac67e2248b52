//! Several nodes on one store in memory, through a seeded order of events and faults, with the promises checked after
//! every step. The nodes, requests and transactions are the real ones; only the shell is replaced.
//!
//! A failure prints its seed. `TICKWHEEL_SEED=n` runs that one alone and prints its steps, and `TICKWHEEL_SEEDS=n` runs
//! more of them.

mod clock_steps;
mod faults;
mod jobs;
mod process;
mod promises;
mod world;

use std::panic::{self, AssertUnwindSafe};
use std::{env, thread};

use faults::Trouble;
use promises::Tally;
use world::World;

fn simulate(trouble: Trouble) -> Tally {
    let setting = |name| env::var(name).ok().map(|number| number.parse::<u64>().expect("a number"));
    let only = setting("TICKWHEEL_SEED");
    let seeds = only.map_or(0..setting("TICKWHEEL_SEEDS").unwrap_or(1000), |seed| seed..seed + 1);
    let mut tally = Tally::default();
    for seed in seeds {
        match panic::catch_unwind(AssertUnwindSafe(|| World::new(seed, trouble, only.is_some()).run())) {
            Ok(more) => more.into_iter().for_each(|(what, times)| *tally.entry(what).or_default() += times),
            Err(_) => panic!("TICKWHEEL_SEED={seed} breaks a promise in {:?}", thread::current().name()),
        }
    }
    tally
}

/// A simulation that never came to a case has shown nothing about it.
#[track_caller]
fn assert_covers(tally: &Tally, cases: &[&str]) {
    if env::var("TICKWHEEL_SEED").is_err() {
        cases.iter().for_each(|case| assert!(tally.contains_key(case), "no {case} in {tally:?}"));
    }
}

#[test]
fn with_nothing_broken_every_occurrence_starts_once() {
    let tally = simulate(Trouble::default());
    assert_covers(&tally, &["Succeeded", "Failed", "TimedOut", "Cancelled", "Skipped", "follower", "start by a write"]);
}

#[test]
fn a_job_that_kills_its_process_is_given_up_and_no_other_is() {
    assert_covers(&simulate(Trouble { killer: true, ..Trouble::default() }), &["given up", "Interrupted"]);
}

#[test]
fn crashes_pauses_and_unanswered_commits_lose_nothing() {
    let tally = simulate(Trouble { crashes: true, errors: true, ..Trouble::default() });
    assert_covers(&tally, &["Interrupted", "Missed", "lost lease", "stray", "late commit"]);
}

#[test]
fn jobs_go_on_and_history_stays_through_steps_of_the_clock() {
    let tally = simulate(Trouble { clock_steps: true, ..Trouble::default() });
    assert_covers(&tally, &["clock step", "claim across a step", "Missed"]);
}

#[test]
fn jobs_go_on_through_everything_and_failovers_that_lose_commits() {
    let tally = simulate(Trouble { crashes: true, errors: true, clock_steps: true, failovers: true, killer: false });
    assert_covers(&tally, &["failover", "stray"]);
}
