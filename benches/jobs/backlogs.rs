//! Putting and running many jobs, beside graphile-worker and release 0.1.0.

use std::env;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use tickwheel::jiff::Timestamp;

use crate::database::Database;
use crate::table::{Table, median, medians};
use crate::trials::{HANDLER, builder, once};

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
    let lateness =
        |database: fn() -> Database, jobs| medians(|| BOTH.map(|build| build.run(&database(), "steady", jobs)[0]));
    Table::new("This", "0.1.0")
        .less_is_better("PostgreSQL, 20,000 jobs that run every second, p99 lateness in ms", lateness(postgres, 20_000))
        .less_is_better("SQLite, 8,000 such jobs", lateness(Database::sqlite, 8000))
}

pub fn large() -> Table {
    let large = postgres();
    Build::This.run(&large, "put", 10 * JOBS + 2 * JOBS);
    analyze(&large);
    let [rate, small_rate, memory, small_memory] = medians(|| {
        let small = postgres();
        Build::This.run(&small, "put", JOBS);
        analyze(&small);
        let [small, large] = [&small, &large].map(|database| Build::This.run(database, "drain", JOBS));
        [large[0], small[0], large[1], small[1]]
    });
    Table::new("2 million or more waiting", "200,000 waiting")
        .more_is_better("Run 200,000, jobs a second", [rate, small_rate])
        .less_is_better("The node's peak memory, MiB", [memory, small_memory])
}
