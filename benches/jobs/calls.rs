//! What a scan and each call cost as the table grows.

use std::time::Duration;

use tickwheel::jobs::{Job, Schedule, Scheduler};
use tickwheel::{Cadence, ManualClock, Timer};

use crate::report;

const DUE: u32 = 400;

pub fn measure(store: &str, jobs: u32) {
    println!("{store}, {jobs} idle jobs");
    let database = crate::database(store);
    // The scheduler's work happens in `turn`, on this thread, where it can be timed.
    let clock = ManualClock::new();
    let (timer, mut driver) = Timer::builder().clock(clock.clone()).manual().unwrap();
    let builder = Scheduler::builder(database.store()).timer(timer.clone()).lease(Duration::from_secs(3600));
    let scheduler = builder.handler("nothing", |_| Ok(())).start().unwrap();
    let mut advance = |millis| {
        clock.advance(Duration::from_millis(millis));
        while driver.turn().is_some_and(|next| next <= timer.now()) {}
    };
    let job =
        |id: &str, seconds| Job::new(id, "nothing", Schedule::Every(Cadence::FixedRate(Duration::from_secs(seconds))));
    let id = |number: u32| format!("job-{}", number * 7919 % jobs);
    let idle = || (0..jobs).map(|number| job(&format!("job-{number}"), 86_400 + u64::from(number)));

    report("put_all, new, in all", 1, |_| crate::put_all(&scheduler, idle()));
    report("put_all, unchanged, in all", 1, |_| crate::put_all(&scheduler, idle()));
    report("jobs, in all", 1, |_| assert_eq!(scheduler.jobs().unwrap().len(), jobs as usize));
    report("scan that finds nothing", 201, |_| advance(251));

    // One group falls due every 20 s. Its ids are spread through the table.
    let due = (0..21 * DUE).map(|number| {
        let at =
            tickwheel::jiff::Timestamp::try_from(clock.wall()).unwrap() + Duration::from_secs(20) * (number / DUE + 1);
        Job::new(&format!("{}-due-{number}", id(number)), "nothing", Schedule::Once(at))
    });
    scheduler.put_all(due).unwrap();
    report(&format!("scan that finds {DUE}, with their runs"), 21, |_| advance(20_000));
    assert_eq!(database.count("tickwheel_history"), i64::from(21 * DUE));

    report("put, new", 101, |number| scheduler.put(job(&format!("new-{number}"), 3600)).unwrap());
    report("put, changed", 101, |number| scheduler.put(job(&id(number), 3600)).unwrap());
    report("job", 101, |number| assert!(scheduler.job(&id(number)).unwrap().is_some()));
    report("jobs_after, 100", 101, |number| _ = scheduler.jobs_after(&id(number), 100).unwrap());
    report("pause", 101, |number| scheduler.pause(&id(number)).unwrap());
    report("resume", 101, |number| scheduler.resume(&id(number)).unwrap());
    report("trigger_now", 101, |number| assert!(scheduler.trigger_now(&id(number)).unwrap()));
    for _ in 0..1000 {
        scheduler.trigger_now(&id(0)).unwrap();
        advance(0);
    }
    report("history, 1000 records", 21, |_| assert_eq!(scheduler.history(&id(0)).unwrap().len(), 1000));
    report("remove", 101, |number| assert!(scheduler.remove(&id(number)).unwrap()));
    report("shutdown", 1, |_| scheduler.shutdown().unwrap());
}
