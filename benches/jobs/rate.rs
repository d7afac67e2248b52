//! Sustained triggers a second, with p99 lateness under 100 ms.
//!
//! Jobs repeat at a fixed rate, with their phases spread evenly, and their handler only notes how late it is. A trial
//! judges every occurrence that is due in its measured seconds; one that has not run a second later is infinitely late.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use tickwheel::Cadence;
use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Job, Schedule, Scheduler};

use crate::baseline;
use crate::database::Database;

const WARM_UP: Duration = Duration::from_secs(2);
const MEASURED: Duration = Duration::from_secs(10);
const LIMIT: Duration = Duration::from_millis(100);

pub struct Load {
    pub period: Duration,
    rate: u32,
    start: Timestamp,
    measured: Range<Timestamp>,
    lateness: Mutex<Vec<Duration>>,
}

impl Load {
    fn new(period: u32, rate: u32) -> Arc<Load> {
        // Time to start the nodes and store the jobs.
        let start = Timestamp::now() + Duration::from_secs(2) + Duration::from_micros(40) * rate * period;
        let (period, measured) = (Duration::from_secs(period.into()), start + WARM_UP..start + WARM_UP + MEASURED);
        Arc::new(Load { period, rate, start, measured, lateness: Mutex::default() })
    }

    /// Each job's id and first time.
    pub fn jobs(&self) -> impl Iterator<Item = (String, Timestamp)> {
        let jobs = self.rate * self.period.as_secs() as u32;
        let mut ids: Vec<_> = (0..jobs).map(|number| format!("job-{number}")).collect();
        // Jobs that are due together are not neighbours in the table.
        fastrand::Rng::with_seed(1).shuffle(&mut ids);
        ids.into_iter().zip(0..).map(move |(id, number)| (id, self.start + self.period * number / jobs))
    }

    pub fn handle(&self, scheduled: Timestamp) {
        if self.measured.contains(&scheduled) {
            let late = Timestamp::now().duration_since(scheduled).try_into().expect("no trigger is early");
            self.lateness.lock().unwrap().push(late);
        }
    }

    pub fn is_over(&self) -> bool {
        Timestamp::now() > self.measured.end + Duration::from_secs(1)
    }
}

fn run_nodes(database: &Database, load: &Arc<Load>, nodes: u32) {
    let start = |_| {
        // Nodes that were started separately poll at different moments.
        thread::sleep(Duration::from_millis(250) / nodes);
        let load = Arc::clone(load);
        let builder = Scheduler::builder(database.store()).handler("note", move |trigger| {
            load.handle(trigger.scheduled_at());
            Ok(())
        });
        builder.start().unwrap()
    };
    let nodes: Vec<_> = (0..nodes).map(start).collect();
    let schedule = Schedule::Every(Cadence::FixedRate(load.period));
    crate::put_all(&nodes[0], load.jobs().map(|(id, first)| Job::new(&id, "note", schedule.clone()).start_at(first)));
    while !load.is_over() {
        thread::sleep(Duration::from_millis(100));
    }
    nodes.iter().for_each(|node| node.shutdown().unwrap());
}

/// Says whether the `rate` was sustained.
pub fn trial(contender: &str, period: u32, rate: u32) -> bool {
    let database = crate::database(if contender == "sqlite" { contender } else { "postgres" });
    let load = Load::new(period, rate);
    match contender {
        "baseline" => baseline::run(&database, &load, baseline::Commits::EachRow),
        "baseline-one-commit" => baseline::run(&database, &load, baseline::Commits::EachScan),
        "sqlite" | "postgres" => run_nodes(&database, &load, 1),
        "postgres-two-nodes" => run_nodes(&database, &load, 2),
        _ => panic!("unknown contender {contender}"),
    }
    let mut lateness = load.lateness.lock().unwrap();
    lateness.sort();
    let due = rate as usize * MEASURED.as_secs() as usize;
    let [median, p99] = [50, 99].map(|percent| lateness.get(due * percent / 100).copied());
    let sustained = p99.is_some_and(|p99| p99 < LIMIT);
    let [median, p99] = [median, p99].map(|late| late.map_or("never".to_owned(), |late| format!("{late:.1?}")));
    println!("  {contender}, period {period} s, {rate}/s: ran {} of {due}, median {median}, p99 {p99}", lateness.len());
    sustained
}

/// Doubles the rate until it fails, then closes in to a tenth.
pub fn find_highest(contender: &str, period: u32) {
    let (mut good, mut bad) = (0, 1000);
    while trial(contender, period, bad) {
        (good, bad) = (bad, bad * 2);
    }
    while bad - good > (good / 10).max(50) {
        let middle = good.midpoint(bad);
        *(if trial(contender, period, middle) { &mut good } else { &mut bad }) = middle;
    }
    println!("{contender}, period {period} s: {good} triggers a second");
}
