//! A service in real processes, which are replaced, die or run short of threads. Each is this test program again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};
use std::{env, thread};

use tempfile::TempDir;
use tickwheel::jiff::Timestamp;

use crate::database;
use crate::world::*;

/// In a process that `Service::start` started, runs a node until its input closes.
fn be_a_node_if_asked() {
    let Ok([address, folder, name, grace]) =
        <[String; 4]>::try_from(env::var("SERVICE").unwrap_or_default().lines().map(String::from).collect::<Vec<_>>())
    else {
        return;
    };
    let (folder, node) = (PathBuf::from(folder), name.clone());
    let log = File::options().append(true).open(folder.join("log")).unwrap();
    let handler = move |trigger: &Trigger| {
        let say = |what| (&log).write_all(format!("{} {what} on {node}\n", trigger.job_id()).as_bytes());
        say("starts")?;
        match trigger.payload() {
            b"waits" => wait_until(|| folder.join("finish").exists() || trigger.is_cancelled()),
            b"deaf" => wait_until(|| folder.join("finish").exists()),
            b"aborts" => process::abort(),
            b"slow" => thread::sleep(secs(0.5)),
            _ => {}
        }
        Ok(say(if trigger.is_cancelled() { "gives up" } else { "finishes" })?)
    };
    let builder = Scheduler::builder(database::open(&address).unwrap()).name(&name).handler("work", handler);
    let builder = match &*name {
        "mortal" => builder.lease(secs(2)),
        "greedy" => builder.threads(10_000).batch(10_000),
        _ => builder,
    };
    let scheduler = builder.start().unwrap();
    io::read_to_string(io::stdin()).unwrap();
    process::exit(scheduler.shutdown_within(secs(grace.parse::<f64>().unwrap())).is_err().into());
}

struct Service<'a> {
    address: &'a str,
    folder: TempDir,
    client: Scheduler,
}

struct Process(Child);

impl Service<'_> {
    fn new(world: &World) -> Service<'_> {
        let folder = TempDir::new().unwrap();
        File::create(folder.path().join("log")).unwrap();
        let client = Scheduler::builder(world.database.store()).start().unwrap();
        Service { address: &world.database.address, folder, client }
    }

    /// `launcher` is the shell code that comes before the name of the program.
    fn start(&self, name: &str, grace: f64, launcher: &str) -> Process {
        let test = "deploy::an_idle_process_does_not_wait_out_its_grace";
        let mut command = process::Command::new("sh");
        command.args(["-c", &format!("ulimit -c 0; {launcher} \"$0\" --exact {test}")]);
        command.arg(env::current_exe().unwrap()).stdin(Stdio::piped()).stdout(Stdio::null());
        command.env("SERVICE", format!("{}\n{}\n{name}\n{grace}", self.address, self.path().display()));
        Process(command.spawn().unwrap())
    }

    fn path(&self) -> &Path {
        self.folder.path()
    }

    fn put(&self, ids: impl IntoIterator<Item = impl ToString>, behaviour: &str) {
        let job = |id: String| Job::new(&id, "work", Schedule::Once(Timestamp::now())).payload(behaviour);
        self.client.put_all(ids.into_iter().map(|id| job(id.to_string()))).unwrap();
    }

    fn said(&self, part: &str) -> Vec<String> {
        let log = fs::read_to_string(self.path().join("log")).unwrap();
        log.lines().filter(|line| line.contains(part)).map(String::from).collect()
    }

    fn let_runs_finish(&self) {
        File::create(self.path().join("finish")).unwrap();
    }

    fn outcomes(&self, id: &str) -> Vec<Outcome> {
        self.client.history(id).unwrap().into_iter().rev().map(|record| record.outcome).collect()
    }

    fn count(&self, outcome: OutcomeKind) -> usize {
        self.client.records(&RecordQuery::new().outcomes([outcome]).limit(1000)).unwrap().records.len()
    }
}

impl Process {
    fn ask_to_stop(&mut self) {
        self.0.stdin = None;
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// The most memory that it has had, in MiB.
    #[cfg(target_os = "linux")]
    fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() / 1024
    }

    fn wait_for_clean_exit(&mut self) {
        wait_until(|| self.has_ended());
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn an_idle_process_does_not_wait_out_its_grace() {
    be_a_node_if_asked();
    let world = World::new(database::Database::sqlite());
    let service = Service::new(&world);
    let mut process = service.start("idle", DAY, "exec");
    process.ask_to_stop();
    process.wait_for_clean_exit();
}

on_both_stores!(
    fn through_a_rolling_deploy_a_long_run_finishes_once(world: &World) {
        let service = Service::new(world);
        let mut old = service.start("old", 60.0, "exec");
        let (first, period) = (Timestamp::now(), secs(0.1));
        let tick = Job::new("tick", "work", Schedule::Every(FixedRate(period))).start_at(first);
        let long = Job::new("long", "work", Schedule::Once(first)).payload("waits").then("child");
        service.client.sync("app", [tick, long, manual("child", "work")]).unwrap();
        wait_until(|| !service.said("long starts").is_empty());

        let mut new = service.start("new", 60.0, "exec");
        wait_until(|| service.client.nodes().unwrap().iter().any(|node| node.name == "new"));
        old.ask_to_stop();
        wait_until(|| service.client.nodes().unwrap().iter().any(|node| node.stopping));
        let ticks = service.said("tick finishes on new").len();
        wait_until(|| service.said("tick finishes on new").len() > ticks + 5);
        assert!(!old.has_ended());
        service.let_runs_finish();
        old.wait_for_clean_exit();

        let last = Timestamp::now();
        wait_until(|| !service.said("child finishes").is_empty());
        wait_until(|| service.client.history("tick").unwrap()[0].scheduled_at > last + 40 * period);
        new.ask_to_stop();
        new.wait_for_clean_exit();
        assert_eq!(service.said("long"), ["long starts on old", "long finishes on old"]);
        assert_eq!(service.said("child"), ["child starts on new", "child finishes on new"]);
        assert_eq!((service.outcomes("long"), service.count(OutcomeKind::Interrupted)), (vec![Outcome::Succeeded], 0));
        assert_eq!(
            crate::ledger::balance(&service.client, "tick", period, first, last),
            service.said("tick starts").len()
        );
    }

    fn runs_that_outlast_the_grace_finish_once_on_the_new_node(world: &World) {
        let service = Service::new(world);
        let mut old = service.start("old", 0.1, "exec");
        service.put(["heeds"], "waits");
        service.put(["ignores"], "deaf");
        wait_until(|| service.said("starts").len() == 2);
        let _new = service.start("new", 0.0, "exec");
        old.ask_to_stop();
        old.wait_for_clean_exit();
        service.let_runs_finish();
        wait_until(|| service.count(OutcomeKind::Succeeded) == 2);
        for id in ["heeds", "ignores"] {
            assert_eq!(service.said(&format!("{id} finishes")), [format!("{id} finishes on new")]);
            assert_eq!(service.outcomes(id), [Outcome::Interrupted, Outcome::Succeeded]);
        }
    }

    fn a_job_that_aborts_its_process_is_given_up_and_the_others_finish(world: &World) {
        let service = Service::new(world);
        service.put(0..10, "slow");
        service.put(["poison"], "aborts");
        service.put(10..20, "slow");
        let (mut process, mut deaths) = (service.start("mortal", 0.0, "exec"), 0);
        wait_until(|| {
            if process.has_ended() {
                (process, deaths) = (service.start("mortal", 0.0, "exec"), deaths + 1);
            }
            service.count(OutcomeKind::Succeeded) + service.count(OutcomeKind::Failed) == 21
        });
        assert!(deaths <= 6, "{deaths} deaths");
        assert_eq!(service.count(OutcomeKind::Succeeded), 20);
        let last = service.outcomes("poison").pop().unwrap();
        assert!(matches!(&last, Outcome::Failed(message) if message.contains("given up")), "{last:?}");
    }

    /// The limit on threads does not bind root, so they are given stacks of 1 GiB in 42 GiB of address space.
    #[cfg(target_os = "linux")]
    fn with_forty_threads_a_hundred_long_jobs_each_start_once(world: &World) {
        let service = Service::new(world);
        let limits = "ulimit -v 44040192; export RUST_MIN_STACK=1073741824 MALLOC_ARENA_MAX=1; exec";
        let _process = service.start("mortal", 0.0, limits);
        service.put(0..100, "waits");
        wait_until(|| service.said("starts").len() >= 10);
        // Twice the lease.
        thread::sleep(secs(4));
        assert!(service.said("starts").len() < 42);
        service.let_runs_finish();
        wait_until(|| service.count(OutcomeKind::Succeeded) == 100);
        assert_eq!([service.said("starts").len(), service.said("finishes").len()], [100; 2]);
    }
);

#[test]
#[cfg(feature = "postgres")]
#[ignore = "needs PostgreSQL"]
fn on_postgres_the_clock_of_the_database_says_what_is_due() {
    for error in ["+1d", "-1d"] {
        let world = World::new(database::Database::postgres());
        let service = Service::new(&world);
        let mut process = service.start("askew", 0.0, &format!("exec faketime --exclude-monotonic -f {error}"));
        let due = Timestamp::now() + secs(0.5);
        let job = |id, time| Job::new(id, "work", Schedule::Once(time));
        service.client.put_all([job("due", due), job("later", due + secs(HOUR))]).unwrap();
        wait_until(|| !service.outcomes("due").is_empty());
        process.ask_to_stop();
        process.wait_for_clean_exit();
        let started = service.client.history("due").unwrap()[0].started_at.unwrap();
        assert!((due..due + PATIENCE).contains(&started), "{started} is not just after {due}");
        assert_eq!(service.said("starts"), ["due starts on askew"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs faketime"]
fn a_step_of_the_machines_clock_is_followed_once_it_has_lasted_two_seconds() {
    let world = World::new(database::Database::sqlite());
    let service = Service::new(&world);
    // It goes on making calls, but is no longer a node with a clock of its own.
    service.client.shutdown().unwrap();
    let (offset, next) = (service.path().join("offset"), service.path().join("next"));
    fs::write(&offset, "+0").unwrap();
    let from_file = format!("env -u FAKETIME FAKETIME_NO_CACHE=1 FAKETIME_TIMESTAMP_FILE='{}'", offset.display());
    let mut process = service.start("stepped", 0.0, &format!("exec faketime -m --exclude-monotonic -f +0 {from_file}"));
    service.client.put(Job::new("later", "work", Schedule::Once(Timestamp::now() + secs(HOUR)))).unwrap();
    service.put(["now"], "");
    wait_until(|| !service.outcomes("now").is_empty());

    fs::write(&next, "+2h").unwrap();
    let stepped = std::time::Instant::now();
    fs::rename(&next, &offset).unwrap();
    wait_until(|| !service.said("later starts").is_empty());
    assert!(stepped.elapsed() >= secs(2), "it started after {:?}", stepped.elapsed());
    process.ask_to_stop();
    process.wait_for_clean_exit();
}

/// Drains 20,000 due jobs of 64 KiB, 1,250 MiB in all, in a process that may claim as many as it likes.
#[cfg(target_os = "linux")]
fn drains_large_jobs_in_bounded_memory(database: database::Database, payload: &str) {
    let world = World::new(database);
    let service = Service::new(&world);
    service.put(0..20_000, "");
    world.database.sql(&format!("UPDATE tickwheel_jobs SET payload = {payload}"));
    let process = service.start("greedy", 0.0, "exec");
    for done in (1000..=20_000).step_by(1000) {
        wait_until(|| service.said("finishes").len() >= done);
    }
    let peak = process.peak_memory();
    assert!((64..512).contains(&peak), "{peak} MiB");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "writes gigabytes"]
fn large_jobs_drain_in_bounded_memory_on_sqlite() {
    drains_large_jobs_in_bounded_memory(database::Database::sqlite(), "zeroblob(65536)");
}

#[test]
#[cfg(all(target_os = "linux", feature = "postgres"))]
#[ignore = "needs PostgreSQL"]
fn large_jobs_drain_in_bounded_memory_on_postgres() {
    drains_large_jobs_in_bounded_memory(database::Database::postgres(), "repeat('x', 65536)::bytea");
}
