//! Durable jobs.
//!
//! ```text
//! .ci/postgres cargo bench -p tickwheel-benches --features jobs --bench jobs [-- WHAT]
//!
//! rate CONTENDER PERIOD [RATE..]  triggers a second, from jobs that repeat every PERIOD seconds; with no RATE, finds
//!                                 the highest. CONTENDER: sqlite, postgres, postgres-two-nodes, baseline or
//!                                 baseline-one-commit
//! calls STORE [JOBS..]            a scan and each call, in a table of idle jobs. STORE: sqlite or postgres
//! ```

mod baseline;
mod calls;
#[allow(dead_code)]
#[path = "../../tests/jobs/database.rs"]
mod database;
mod rate;

use std::time::{Duration, Instant};

use database::Database;
use tickwheel::jobs::{Job, Scheduler};

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let number = |text: &&str| text.parse().expect("a whole number");
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["rate", contender, period] => rate::find_highest(contender, number(period)),
        ["rate", contender, period, rates @ ..] => {
            rates.iter().for_each(|rate| _ = rate::trial(contender, number(period), number(rate)));
        }
        ["calls", store] => [10_000, 1_000_000].into_iter().for_each(|jobs| calls::measure(store, jobs)),
        ["calls", store, sizes @ ..] => sizes.iter().for_each(|jobs| calls::measure(store, number(jobs))),
        [] => {
            for store in ["sqlite", "postgres"] {
                [10_000, 1_000_000].into_iter().for_each(|jobs| calls::measure(store, jobs));
                [1, 10].into_iter().for_each(|period| rate::find_highest(store, period));
            }
            ["postgres-two-nodes", "baseline", "baseline-one-commit"]
                .into_iter()
                .for_each(|contender| rate::find_highest(contender, 1));
        }
        other => panic!("unknown arguments {other:?}: see the top of benches/jobs/main.rs"),
    }
}

fn database(store: &str) -> Database {
    match store {
        "sqlite" => Database::sqlite(),
        "postgres" => Database::postgres(),
        _ => panic!("unknown store {store}"),
    }
}

/// Prints the median time of `work`, which is given the number of the try.
fn report(name: &str, tries: u32, mut work: impl FnMut(u32)) {
    let time = |number| {
        let start = Instant::now();
        work(number);
        start.elapsed()
    };
    let mut times: Vec<Duration> = (0..tries).map(time).collect();
    times.sort();
    println!("  {name:<48}{:>10.2?}", times[times.len() / 2]);
}

/// Puts any number of jobs, in calls of the largest size.
fn put_all(scheduler: &Scheduler, jobs: impl Iterator<Item = Job>) {
    let mut jobs = jobs.peekable();
    while jobs.peek().is_some() {
        scheduler.put_all(jobs.by_ref().take(Scheduler::MAX_PUT)).unwrap();
    }
}
