//! Real processes, real signals and the real clock. Each node is this test program, started again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::{self, Child, Command, Stdio};
use std::time::Instant;
use std::{env, thread};

use tempfile::NamedTempFile;
use tickwheel::jiff::Timestamp;

use crate::database::{self, Database};
use crate::world::*;

/// What a handler wrote in the log that the nodes share.
#[derive(Debug)]
struct Event {
    what: String,
    process: u32,
    id: String,
    scheduled: Timestamp,
}

/// In a process started by `Cluster::spawn`, runs a node until its input closes.
fn be_a_node_if_asked() {
    let (Ok(address), Ok(log)) = (env::var("NODE_DATABASE"), env::var("NODE_LOG")) else { return };
    let log = File::options().append(true).open(log).unwrap();
    let handler = move |trigger: &Trigger| {
        let line = |what| format!("{what} {} {} {}\n", process::id(), trigger.job_id(), trigger.scheduled_at());
        (&log).write_all(line("start").as_bytes())?;
        thread::sleep(secs(0.02));
        while trigger.job_id() == "endless" && trigger.attempt() == 1 && !trigger.is_cancelled() {
            thread::sleep(secs(0.02));
        }
        Ok((&log).write_all(line("end").as_bytes())?)
    };
    let mut builder = Scheduler::builder(database::open(&address).unwrap()).handler("log", handler);
    if let Ok(lease) = env::var("NODE_LEASE") {
        builder = builder.lease(secs(lease.parse::<u32>().unwrap())).read_ahead(secs(0.5)).batch(10);
    }
    let scheduler = builder.start().unwrap();
    io::read_to_string(io::stdin()).unwrap();
    process::exit(scheduler.shutdown().is_err().into());
}

struct Cluster {
    nodes: Vec<Child>,
    log: NamedTempFile,
    client: Scheduler,
    database: Database,
}

impl Cluster {
    fn new(database: Database) -> Cluster {
        let client = Scheduler::builder(database.store()).start().unwrap();
        // It goes on making calls, but is no longer one of the nodes.
        client.shutdown().unwrap();
        Cluster { nodes: Vec::new(), log: NamedTempFile::new().unwrap(), client, database }
    }

    fn spawn(&mut self, lease: Option<u32>) {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "processes::a_run_under_way_survives_kill_9_on_sqlite"]);
        command.env("NODE_DATABASE", &self.database.address).env("NODE_LOG", self.log.path());
        command.envs(lease.map(|lease| ("NODE_LEASE", lease.to_string())));
        self.nodes.push(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap());
    }

    fn events(&self, what: &str, id: &str) -> Vec<Event> {
        let parse = |line: &str| {
            let [what, process, id, scheduled] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let (what, id) = (what.to_owned(), id.to_owned());
            Some(Event { what, process: process.parse().ok()?, id, scheduled: scheduled.parse().ok()? })
        };
        let log = fs::read_to_string(&self.log).unwrap();
        log.lines().filter_map(parse).filter(|event| event.what == what && event.id == id).collect()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for node in &mut self.nodes {
            _ = node.kill();
            _ = node.wait();
        }
    }
}

fn signal(name: &str, process: u32) {
    assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {process}")).status().unwrap().success());
}

fn a_run_under_way_survives_kill_9(database: Database) {
    let mut cluster = Cluster::new(database);
    cluster.spawn(None);
    cluster.client.put(Job::new("endless", "log", Schedule::Once(Timestamp::now()))).unwrap();
    wait_until(|| cluster.events("start", "endless").len() == 1);
    let due = Timestamp::now() + secs(5);
    cluster.client.put(Job::new("ahead", "log", Schedule::Once(due))).unwrap();
    signal("KILL", cluster.nodes[0].id());

    cluster.spawn(None);
    let restarted = Instant::now();
    wait_until(|| ["ahead", "endless"].iter().all(|id| cluster.events("end", id).len() == 1));
    assert!(restarted.elapsed() < secs(25), "a default lease is 15 s");
    let ran: Vec<_> = cluster.events("start", "ahead").iter().map(|event| (event.process, event.scheduled)).collect();
    assert_eq!(ran, [(cluster.nodes[1].id(), due)]);
}

#[test]
fn a_run_under_way_survives_kill_9_on_sqlite() {
    be_a_node_if_asked();
    a_run_under_way_survives_kill_9(Database::sqlite());
}

#[cfg(feature = "postgres")]
mod on_postgres {
    use std::collections::HashSet;

    use super::*;
    use crate::ledger::balance;
    use crate::private::PrivateServer;

    const LEASE: u32 = 3;

    /// Runs three nodes under load through a `fault`, which is given the process that is running the endless job.
    /// Then checks the history against the schedules, and against what the handlers say that they did.
    fn the_books_balance(database: Database, lease: u32, fault: impl FnOnce(&Cluster, u32)) -> (Cluster, usize) {
        let mut cluster = Cluster::new(database);
        (0..3).for_each(|_| cluster.spawn(Some(lease)));
        wait_until(|| cluster.database.count("tickwheel_nodes") == 3);
        let first = Timestamp::now() + secs(1);
        let jobs: Vec<_> = (0..120).map(|n| (format!("job-{n}"), secs([0.2, 0.7, 1.1][n % 3]))).collect();
        let job = |(id, period): &(String, _)| Job::new(id, "log", Schedule::Every(FixedRate(*period))).start_at(first);
        let endless = Job::new("endless", "log", Schedule::Once(first + secs(2)));
        cluster.client.put_all(jobs.iter().map(job).chain([endless])).unwrap();
        wait_until(|| cluster.events("start", "endless").len() == 1);

        fault(&cluster, cluster.events("start", "endless")[0].process);

        let last = Timestamp::now() + secs(2);
        let ran_after = |record: &Record| record.scheduled_at > last && record.outcome == Outcome::Succeeded;
        wait_until(|| jobs.iter().all(|(id, _)| cluster.client.history(id).is_ok_and(|all| all.iter().any(ran_after))));
        for node in &mut cluster.nodes {
            drop(node.stdin.take());
            wait_until(|| node.try_wait().unwrap().is_some());
        }

        let (mut interruptions, mut processes) = (0, HashSet::new());
        for (id, period) in &jobs {
            balance(&cluster.client, id, *period, first, last);
            let history = cluster.client.history(id).unwrap();
            let (starts, ends) = (cluster.events("start", id), cluster.events("end", id));
            let recorded =
                |time, outcome| history.iter().filter(|r| (r.scheduled_at, &r.outcome) == (time, &outcome)).count();
            for start in starts.iter().filter(|start| start.scheduled <= last) {
                let calls = starts.iter().filter(|other| other.scheduled == start.scheduled).count();
                assert_eq!(recorded(start.scheduled, Outcome::Succeeded), 1, "{start:?} did not finish");
                assert!(
                    calls <= 1 + recorded(start.scheduled, Outcome::Interrupted),
                    "{start:?} ran twice for no reason"
                );
                processes.insert(start.process);
            }
            for record in history.iter().filter(|record| record.outcome == Outcome::Succeeded) {
                assert!(ends.iter().any(|end| end.scheduled == record.scheduled_at), "{id} never ran {record:?}");
            }
            // The shutdown interrupts later ones that were claimed but not yet called.
            let under_load = history.iter().filter(|record| record.scheduled_at <= last);
            interruptions += under_load.filter(|record| record.outcome == Outcome::Interrupted).count();
        }
        assert!(processes.len() > 1, "one node did everything");
        (cluster, interruptions)
    }

    /// The processes that started the endless job, once it is known to have had one scheduled time.
    fn endless_runs(cluster: &Cluster) -> Vec<u32> {
        let starts = cluster.events("start", "endless");
        assert!(starts.iter().all(|start| start.scheduled == starts[0].scheduled));
        starts.iter().map(|start| start.process).collect()
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_run_under_way_survives_kill_9() {
        super::a_run_under_way_survives_kill_9(Database::postgres());
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn through_a_stall_within_the_lease_each_occurrence_starts_exactly_once() {
        let (_, interruptions) = the_books_balance(Database::postgres(), 60, |cluster, _| {
            cluster.database.sql("BEGIN; LOCK TABLE tickwheel_jobs; SELECT pg_sleep(3); COMMIT");
        });
        assert_eq!(interruptions, 0);
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn the_books_balance_after_kill_9() {
        let (cluster, _) = the_books_balance(Database::postgres(), LEASE, |cluster, victim| {
            signal("KILL", victim);
            wait_until(|| cluster.events("end", "endless").len() == 1);
        });
        assert!(matches!(endless_runs(&cluster)[..], [victim, heir] if victim != heir));
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn the_books_balance_after_sigstop_past_the_lease() {
        let (cluster, _) = the_books_balance(Database::postgres(), LEASE, |cluster, victim| {
            signal("STOP", victim);
            wait_until(|| cluster.events("end", "endless").len() == 1);
            signal("CONT", victim);
            // The old handler ends only by seeing that it is cancelled.
            wait_until(|| cluster.events("end", "endless").len() == 2);
            wait_until(|| cluster.database.count("tickwheel_nodes") == 3);
        });
        assert!(matches!(endless_runs(&cluster)[..], [victim, heir] if victim != heir));
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn the_books_balance_after_the_database_crashes_and_restarts() {
        let server = PrivateServer::start("");
        let (cluster, _) = the_books_balance(Database::on(&server.url()), LEASE, |cluster, _| {
            server.control(&["stop", "--mode=immediate"]);
            let refusal = cluster.client.jobs();
            // Past the lease and the misfire threshold.
            thread::sleep(secs(6));
            let cancelled_alone = cluster.events("end", "endless").len();
            server.control(&["start"]);
            assert!(matches!(refusal, Err(Error::Database(_))));
            assert_eq!(cancelled_alone, 1, "a handler is cancelled when the lease cannot be renewed");
        });
        assert_eq!(endless_runs(&cluster).len(), 2);
        assert!(!server.log().contains("deadlock"), "the nodes came back together, each with its lease run out");
    }
}
