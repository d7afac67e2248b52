//! The usual design, after XXL-job's: each second, take one lock, read up to 6,000 jobs that are due within 5 s, put
//! their triggers in memory, and move each job's next time with one `UPDATE`.
//!
//! It has an index, prepared statements and the same timer as the scheduler. It keeps no history and records neither
//! starts nor ends, so it writes once for a trigger where the scheduler writes three times.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use tickwheel::Timer;
use tickwheel::jiff::Timestamp;

use crate::database::Database;
use crate::rate::Load;

pub enum Commits {
    /// The lock is held on one connection, and each `UPDATE` commits by itself on another.
    EachRow,
    /// The `UPDATE`s are in the lock's transaction.
    EachScan,
}

pub fn run(database: &Database, load: &Arc<Load>, commits: Commits) {
    let (mut locker, mut other) = (database.client(), database.client());
    let tables = "
        CREATE TABLE schedule_lock AS SELECT 'schedule' AS name;
        CREATE TABLE jobs (id text COLLATE \"C\" PRIMARY KEY, next_at bigint NOT NULL);
        CREATE INDEX ON jobs (next_at);";
    locker.batch_execute(tables).unwrap();
    let (ids, times): (Vec<_>, Vec<_>) = load.jobs().map(|(id, first)| (id, first.as_nanosecond() as i64)).unzip();
    locker.execute("INSERT INTO jobs SELECT * FROM unnest($1::text[], $2::int8[])", &[&ids, &times]).unwrap();
    locker.batch_execute("ANALYZE jobs").unwrap();

    let select =
        locker.prepare("SELECT id, next_at FROM jobs WHERE next_at <= $1 ORDER BY next_at LIMIT 6000").unwrap();
    let update = commits.writer(&mut locker, &mut other).prepare("UPDATE jobs SET next_at = $2 WHERE id = $1").unwrap();
    let timer = Timer::new();
    let mut next_scan = Instant::now();
    while !load.is_over() {
        locker.batch_execute("BEGIN; SELECT FROM schedule_lock FOR UPDATE").unwrap();
        let horizon = (Timestamp::now() + Duration::from_secs(5)).as_nanosecond() as i64;
        let rows = locker.query(&select, &[&horizon]).unwrap();
        let due: Vec<(&str, i64)> = rows.iter().map(|row| (row.get(0), row.get(1))).collect();
        for &(_, at) in &due {
            let (load, at) = (Arc::clone(load), Timestamp::from_nanosecond(at.into()).unwrap());
            timer.schedule(SystemTime::try_from(at).unwrap(), move || load.handle(at)).unwrap();
        }
        for (id, at) in due {
            let next = at + load.period.as_nanos() as i64;
            commits.writer(&mut locker, &mut other).execute(&update, &[&id, &next]).unwrap();
        }
        locker.batch_execute("COMMIT").unwrap();
        next_scan += Duration::from_secs(1);
        thread::sleep(next_scan.saturating_duration_since(Instant::now()));
    }
    timer.shutdown();
}

impl Commits {
    fn writer<T>(&self, locker: T, other: T) -> T {
        match self {
            Commits::EachRow => other,
            Commits::EachScan => locker,
        }
    }
}
