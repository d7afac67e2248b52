//! Putting and running many jobs, beside graphile-worker and release 0.1.0.

use std::env;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tickwheel::jiff::Timestamp;

use crate::database::Database;
use crate::table::{Table, median, medians};
use crate::trials::{BATCH, HANDLER, builder, once};

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/jobs-peers");
pub const JOBS: usize = 200_000;
const SAMPLES: usize = 100;

#[derive(Clone, Copy)]
enum Build {
    This,
    Released,
}

const BOTH: [Build; 2] = [Build::This, Build::Released];

fn figures(command: &mut Command, address: &str, trial: &str, size: usize) -> Vec<f64> {
    let output = command.args([address, trial, &size.to_string()]).stderr(Stdio::inherit()).output();
    let output =
        output.ok().filter(|output| output.status.success()).expect("a trial failed; has benches/jobs/peers run?");
    String::from_utf8(output.stdout).unwrap().split_whitespace().map(|figure| figure.parse().unwrap()).collect()
}

impl Build {
    fn run(self, database: &Database, trial: &str, jobs: usize) -> Vec<f64> {
        let program = match self {
            Build::This => env::current_exe().unwrap(),
            Build::Released => format!("{PEERS}/release/trials").into(),
        };
        figures(&mut Command::new(program), &database.address, trial, jobs)
    }

    /// Jobs put a second, and then run a second.
    fn backlog(self, database: Database, [put, drain]: [&str; 2], jobs: usize) -> [f64; 2] {
        let put = self.run(&database, put, jobs)[0];
        analyze(&database);
        let drain = self.run(&database, drain, jobs)[0];
        assert_eq!(database.count("tickwheel_history"), jobs as i64);
        [put, drain]
    }
}

/// With a checkpoint, so that no trial pays for the one before.
pub fn postgres() -> Database {
    let database = Database::postgres();
    database.sql("CHECKPOINT");
    database
}

/// As autovacuum would have while a backlog grew.
pub fn analyze(database: &Database) {
    if database.address.contains("://") {
        database.sql("VACUUM ANALYZE tickwheel_jobs");
    }
}

fn graphile(trial: &str, size: usize) -> Vec<f64> {
    let mut node = Command::new("node");
    node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/jobs/graphile.cjs"))
        .env("NODE_PATH", format!("{PEERS}/node_modules"));
    figures(&mut node, &postgres().address, trial, size)
}

/// Milliseconds from a `put` on one node to the start of the run on another.
fn put_to_start() -> f64 {
    let (database, (started, starts)) = (postgres(), mpsc::channel());
    let _worker =
        builder(&database.address).handler(HANDLER, move |_| Ok(started.send(Instant::now())?)).start().unwrap();
    let client = builder(&database.address).start().unwrap();
    std::thread::sleep(Duration::from_millis(500));
    let sample = |_| {
        std::thread::sleep(Duration::from_millis(10));
        let before = Instant::now();
        client.put(once(Timestamp::now())).unwrap();
        (starts.recv_timeout(Duration::from_secs(10)).unwrap() - before).as_secs_f64() * 1e3
    };
    median((0..SAMPLES).map(sample).collect())
}

pub fn against_graphile() -> Table {
    let [put, drain, batched, spread, their_put, their_drain] = medians(|| {
        let [ours, batched, spread] = [["put", "drain"], ["put", "drain-batched"], ["put-spread", "drain"]]
            .map(|trials| Build::This.backlog(postgres(), trials, JOBS));
        let theirs = graphile("backlog", JOBS);
        [ours[0], ours[1], batched[1], spread[1], theirs[0], theirs[1]]
    });
    Table::new("tickwheel", "graphile-worker")
        .more_is_better("Drain a backlog, jobs a second", [drain, their_drain])
        .more_is_better("The same, with our `threads` and `batch` at 2,000", [batched, their_drain])
        .more_is_better("The same, by default, each of our jobs with a time of its own", [spread, their_drain])
        .more_is_better("Put in batches of 10,000, jobs a second", [put, their_put])
}

pub fn latency() -> Table {
    let latencies = medians(|| [put_to_start(), graphile("latency", SAMPLES)[0]]);
    Table::new("tickwheel", "graphile-worker")
        .less_is_better("From `put` to the start on another node, median ms", latencies)
}

pub fn recurring() -> Table {
    let rates = medians(|| BOTH.map(|build| build.backlog(postgres(), ["put-recurring", "drain"], JOBS / 2)[1]));
    Table::new("This", "0.1.0").more_is_better("PostgreSQL, 100,000 recurring jobs due together, runs a second", rates)
}

pub fn sqlite() -> Table {
    let [put, old_put, once, old_once, recurring, old_recurring] = medians(|| {
        let [[ours, old], [recurring, old_recurring]] = ["put", "put-recurring"]
            .map(|put| BOTH.map(|build| build.backlog(Database::sqlite(), [put, "drain"], JOBS / 4)));
        [ours[0], old[0], ours[1], old[1], recurring[1], old_recurring[1]]
    });
    Table::new("This", "0.1.0")
        .more_is_better("SQLite, put 50,000 in batches, jobs a second", [put, old_put])
        .more_is_better("SQLite, drain them, jobs a second", [once, old_once])
        .more_is_better("SQLite, 50,000 recurring jobs due together, runs a second", [recurring, old_recurring])
}

pub fn steady() -> Table {
    let loads: [(_, fn() -> Database, _); 2] =
        [("PostgreSQL, 20,000", postgres, 20_000), ("SQLite, 8,000", Database::sqlite, 8000)];
    loads.into_iter().fold(Table::new("This", "0.1.0"), |table, (load, database, jobs)| {
        let [late, old_late, busy, old_busy] = medians(|| {
            let [ours, old] = BOTH.map(|build| build.run(&database(), "steady", jobs));
            [ours[0], old[0], ours[1], old[1]]
        });
        table
            .less_is_better(&format!("{load} runs a second, p99 lateness in ms"), [late, old_late])
            .less_is_better("The same, percentage of the cores that is busy", [busy, old_busy])
    })
}

/// What putting `jobs` in batches leaves behind. Putting millions would take minutes, so one batch is copied in the
/// database, with ids that either are random or begin with the number of their batch.
fn copied_backlog(jobs: usize, is_ordered: bool) -> Database {
    let database = postgres();
    Build::This.run(&database, "put", BATCH);
    // Inserts at random places leave an index's pages about 70% full.
    let (id, fill) = if is_ordered {
        ("lpad(to_hex(batch), 12, '0') || substr(md5(id || batch), 13)", 90)
    } else {
        ("md5(id || batch)", 70)
    };
    database.sql(&format!(
        r#"CREATE TEMPORARY TABLE originals AS SELECT * FROM tickwheel_jobs;
           TRUNCATE tickwheel_jobs;
           ALTER TABLE tickwheel_jobs DROP CONSTRAINT tickwheel_jobs_key;
           INSERT INTO tickwheel_jobs (id, shard, revision, lane, wakes_at, handler, state, spec, payload)
               SELECT copies.* FROM generate_series(1, {}) batch, LATERAL (
                   SELECT ({id}) COLLATE "C", shard, revision, lane, wakes_at + batch, handler, state, spec, payload
                   FROM originals ORDER BY 1
               ) copies;
           ALTER TABLE tickwheel_jobs ADD CONSTRAINT tickwheel_jobs_key PRIMARY KEY (id, shard) WITH (fillfactor = {fill})"#,
        jobs / BATCH
    ));
    analyze(&database);
    database
}

pub fn large() -> Table {
    // Each trial runs some, and the last still starts with ten times as many.
    let [random, ordered] = [false, true].map(|is_ordered| copied_backlog(12 * JOBS, is_ordered));
    eprintln!("  filled");
    let drain = |database: &Database| {
        database.sql("CHECKPOINT");
        Build::This.run(database, "drain", JOBS)
    };
    let [rate, small_rate, ordered_rate, small_ordered_rate, memory, small_memory] = medians(|| {
        let [small, small_ordered] = [false, true].map(|is_ordered| drain(&copied_backlog(JOBS, is_ordered)));
        let [ordered, random] = [&ordered, &random].map(drain);
        [random[0], small[0], ordered[0], small_ordered[0], random[1], small[1]]
    });
    Table::new("2 million or more waiting", "200,000 waiting")
        .more_is_better("Run 200,000 with random ids, jobs a second", [rate, small_rate])
        .more_is_better("The same, with ids that begin with their time", [ordered_rate, small_ordered_rate])
        .less_is_better("The node's peak memory, MiB", [memory, small_memory])
}
