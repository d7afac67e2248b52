//! Jobs that outlive the scheduler that was given them.
//!
//! `cargo run --example nightly_jobs --features jobs`

use std::error::Error;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};
use tickwheel::jobs::{Job, Schedule, Scheduler, Store};

/// What the program does every time it starts.
fn start_up(database: &Path) -> Result<Scheduler, Box<dyn Error>> {
    let scheduler = Scheduler::builder(Store::sqlite(database)?)
        .handler("report", |trigger| {
            let subject = str::from_utf8(trigger.payload())?;
            println!("  writing the {subject} report that was due at {:.0}", trigger.scheduled_at());
            Ok(())
        })
        .start()?;

    let at_night = Schedule::Cron(Cron::unix("30 2 * * *")?, TimeZone::get("Europe/Berlin")?);
    scheduler.put(Job::new("nightly", "report", at_night).payload("sales").retry(3, Duration::from_secs(60)))?;
    Ok(scheduler)
}

fn main() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    let database = folder.path().join("jobs.db");

    println!("Starting, and asking for an extra report in one second.");
    let scheduler = start_up(&database)?;
    let soon = Schedule::Once(Timestamp::now() + Duration::from_secs(1));
    scheduler.put(Job::new("extra", "report", soon).payload("stock"))?;

    println!("Stopping for two seconds.");
    scheduler.shutdown()?;
    sleep(Duration::from_secs(2));

    println!("Starting again.");
    let scheduler = start_up(&database)?;
    while scheduler.history("extra")?.is_empty() {
        sleep(Duration::from_millis(10));
    }

    for status in scheduler.jobs()? {
        let outcomes: Vec<_> = scheduler.history(status.job.id())?.into_iter().map(|record| record.outcome).collect();
        let next = status.next_at.map_or("never".to_owned(), |time| time.to_string());
        println!("{}: so far {outcomes:?}, next {next}", status.job.id());
    }
    Ok(scheduler.shutdown()?)
}
