//! What a service does: async handlers, commands, calls from many threads and questions about the history.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Command, OutcomeKind, RecordQuery, Scheduler};
use tokio::sync::Barrier;

use crate::backlogs::{JOBS, analyze, postgres};
use crate::database::Database;
use crate::relay;
use crate::table::{Table, median, medians};
use crate::trials::{BATCH, HANDLER, builder, drain, once, per_second, put, status};

fn backlog(jobs: usize) -> Database {
    let database = postgres();
    put(builder(&database.address), jobs, once);
    analyze(&database);
    database
}

pub fn asynchronous() -> Table {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _context = runtime.enter();
    // Threads that the process has while so many runs are under way at once.
    let threads_at = |runs| {
        let (database, all, threads) = (backlog(BATCH), Arc::new(Barrier::new(runs)), Arc::new(AtomicUsize::new(0)));
        let most = Arc::clone(&threads);
        drain(BATCH, |ran| {
            builder(&database.address).concurrency(HANDLER, runs).async_handler(HANDLER, move |_| {
                let (all, ran, most) = (Arc::clone(&all), Arc::clone(&ran), Arc::clone(&most));
                async move {
                    if all.wait().await.is_leader() {
                        most.fetch_max(status("Threads:") as usize, Relaxed);
                    }
                    ran.count()
                }
            })
        });
        threads.load(Relaxed) as f64
    };
    let threads = medians(|| [threads_at(BATCH), threads_at(100)]);
    let rates = medians(|| {
        let database = backlog(JOBS);
        let tasks = drain(JOBS, |ran| {
            builder(&database.address).async_handler(HANDLER, move |_| {
                let ran = Arc::clone(&ran);
                async move { ran.count() }
            })
        });
        let database = backlog(JOBS);
        [tasks, drain(JOBS, |ran| builder(&database.address).handler(HANDLER, move |_| ran.count()))]
    });
    Table::new("First", "Second")
        .more_is_better("Drain with an async handler, and with a blocking one, jobs a second", rates)
        .less_is_better("Threads with 10,000 async runs at once, and with 100", threads)
}

pub fn commands() -> Table {
    let jobs = JOBS / 2;
    let [whole, applied, put_all] = medians(|| {
        let database = postgres();
        let (node, mut client) = (builder(&database.address), database.client());
        let start = Instant::now();
        for _ in 0..jobs / BATCH {
            let now = Timestamp::now();
            let commands: Vec<_> = (0..BATCH).map(|_| Command::put(once(now)).unwrap()).collect();
            let texts: Vec<_> = commands.iter().map(Command::as_str).collect();
            client.execute("INSERT INTO tickwheel_commands (command) SELECT unnest($1::text[])", &[&texts]).unwrap();
        }
        let inserted = Instant::now();
        // A call comes after the commands that were committed before it.
        node.start().unwrap().job("any").unwrap();
        let rates = [start, inserted].map(|since| per_second(jobs, since));
        assert_eq!(database.count("tickwheel_jobs"), jobs as i64);
        [rates[0], rates[1], put(builder(&postgres().address), jobs, once)]
    });
    Table::new("`Command`", "`put_all`")
        .more_is_better("Turn committed commands into jobs, a second", [applied, put_all])
        .more_is_better("The same, with inserting them in batches", [whole, put_all])
}

pub fn threads() -> Table {
    let mut database = postgres();
    relay::delay(&mut database.address, Duration::from_millis(1));
    let scheduler = builder(&database.address).start().unwrap();
    let rate = |threads: usize| {
        let (start, each) = (Instant::now(), 200);
        thread::scope(|scope| {
            (0..threads).for_each(|_| {
                _ = scope.spawn(|| (0..each).for_each(|_| scheduler.put(once(Timestamp::now())).unwrap()))
            });
        });
        per_second(threads * each, start)
    };
    let rates = medians(|| [rate(32), rate(1)]);
    Table::new("32 threads", "1 thread").more_is_better("Single `put`s a second, 1 ms added to each round trip", rates)
}

pub fn history() -> Table {
    // One run in 400 failed. Running so many jobs would take minutes, so the records are made in the database.
    let start = |records: i64| {
        let (database, now) = (postgres(), Timestamp::now().as_nanosecond());
        let scheduler = builder(&database.address).start().unwrap();
        database.sql(&format!(
            "INSERT INTO tickwheel_history (job_id, shard, number, outcome, ended_at, scheduled_at, attempt, manual)
             SELECT 'job-' || n / 1000, 0, n % 1000 + 1, CASE n % 400 WHEN 0 THEN 'failed' ELSE 'succeeded' END, at, at, 1, 0
             FROM (SELECT generate_series(1, {records}) n) numbers, LATERAL (SELECT {now} - ({records} - n) * 1000000::int8 AS at) times;
             ANALYZE tickwheel_history"
        ));
        (scheduler, database)
    };
    let both = [start(5_000_000), start(50_000)];
    let time = |call: &dyn Fn(&Scheduler)| {
        let sample = |scheduler| {
            let start = Instant::now();
            call(scheduler);
            start.elapsed().as_secs_f64() * 1e3
        };
        medians(|| both.each_ref().map(|(scheduler, _)| median((0..200).map(|_| sample(scheduler)).collect())))
    };
    let page =
        |query: RecordQuery| time(&|scheduler| assert_eq!(scheduler.records(&query).unwrap().records.len(), 100));
    Table::new("5 million records", "50,000 records")
        .less_is_better("`records`, the newest 100, ms", page(RecordQuery::new()))
        .less_is_better(
            "`records`, the newest 100 failures, ms",
            page(RecordQuery::new().outcomes([OutcomeKind::Failed])),
        )
        .less_is_better("`health`, ms", time(&|scheduler| assert!(scheduler.health().is_ok())))
}
