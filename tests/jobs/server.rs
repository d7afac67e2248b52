//! PostgreSQL servers that are busy, unusual, pooled or replaced, or that misbehave.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};

use crate::database::Database;
use crate::ledger::balance;
use crate::private::{PrivateServer, free_port, password, program};
use crate::relay::{Fate, relay};
use crate::world::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_another_transaction_has_locked_holds_up_no_claim() {
    let world = World::new(Database::postgres());
    world.client().put_all([once("locked", "quick", 0), once("free", "quick", 1)]).unwrap();
    let mut other = world.database.client();
    other.batch_execute("BEGIN; SELECT FROM tickwheel_jobs WHERE id = 'locked' FOR UPDATE").unwrap();
    let _node = world.node();
    world.run_to(1);
    other.batch_execute("COMMIT").unwrap();
    world.run_to(1.5);
    assert_eq!((world.starts("free"), world.starts("locked")), (vec![1.0], vec![1.5]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_put_that_waits_for_a_lock_schedules_nothing_in_the_time_that_it_waited() {
    let world = World::new(Database::postgres());
    let client = world.client();
    let job = |text| Job::new("job", "quick", Schedule::Cron(Cron::unix(text).unwrap(), TimeZone::UTC));
    client.put(job("* * * * *")).unwrap();
    // As a node does while it starts the run at 60.
    let mut other = world.database.client();
    other.batch_execute("BEGIN; SELECT FROM tickwheel_jobs FOR UPDATE").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| client.put(job("1 * * * *")).unwrap());
        let holder = other.query_one("SELECT pg_backend_pid()", &[]).unwrap().get::<_, i32>(0);
        wait_until(|| {
            world.database.count(&format!("pg_stat_activity WHERE {holder} = ANY (pg_blocking_pids(pid))")) > 0
        });
        world.clock.advance(secs(61));
        other.batch_execute("COMMIT").unwrap();
    });
    assert_eq!(client.next("job"), Some(3660.0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_error_message_that_the_database_cannot_encode_is_kept_and_stalls_nothing() {
    let mut database = Database::postgres();
    let name = format!("latin_{}", fastrand::u64(..));
    database.sql(&format!("CREATE DATABASE {name} ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0"));
    let server = env::var("TICKWHEEL_POSTGRES_URL").unwrap();
    let address = std::mem::replace(&mut database.address, format!("{}/{name}", server.rsplit_once('/').unwrap().0));
    let mut world = World::new(database);
    let node = world.node_with(&["quick"], |builder| builder.handler("bad", |_| Err("任务 → 🙂".into())));
    node.put_all([once("bad", "bad", 1), once("good", "quick", 2)]).unwrap();
    // The commit of its success would have to name the follower.
    let parent = once("parent", "quick", 1).then("任务");
    let (command, mut client) = (Command::put(parent.clone()).unwrap(), world.database.client());
    let refused = (node.put(parent).is_err(), client.execute(Command::SQL, &[&command.as_str()]).is_err());
    world.run_to(3);
    world.database.address = address;
    assert_eq!(refused, (true, true));
    assert_eq!([node.story("bad"), node.story("good")], [["1 failed: 任务 → 🙂"], ["2 succeeded"]]);
}

/// Reroutes `address`. While `lossy` is set, one commit in twelve is made, but the connection drops before its answer.
fn lose_answers(address: &mut String, lossy: Arc<AtomicBool>) {
    let random = Mutex::new(fastrand::Rng::with_seed(1));
    relay(address, move |answer| {
        let is_commit = answer.windows(7).any(|tag| tag == b"COMMIT\0");
        let is_lost = lossy.load(SeqCst) && is_commit && random.lock().unwrap().u8(..12) == 0;
        if is_lost { Fate::EndsConnection } else { Fate::ArrivesAfter(Duration::ZERO) }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commits_whose_answers_are_lost_neither_lose_a_run_nor_repeat_one() {
    let (mut database, lossy) = (Database::postgres(), Arc::new(AtomicBool::new(false)));
    lose_answers(&mut database.address, Arc::clone(&lossy));
    let world = World::new(database);
    let node = world.node();
    let periods = [2, 7, 8, 9];
    node.put_all(periods.map(|n| every(&n.to_string(), "quick", n).misfire(Misfire::RunAll))).unwrap();
    lossy.store(true, SeqCst);
    world.run_to(60);
    lossy.store(false, SeqCst);
    world.run_to(61.5);
    for period in periods {
        let id = period.to_string();
        balance(&node, &id, secs(period), at(period), at(60));
        assert_eq!(world.runs(&id), (1..=60 / period).map(|n| f64::from(n * period)).collect::<Vec<_>>());
    }
    let mut stories = periods.iter().flat_map(|period| node.story(&period.to_string()));
    assert!(stories.any(|record| record.ends_with("interrupted")), "no start went unanswered");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_put_on_one_node_wakes_another_before_its_poll() {
    let world = World::new(Database::postgres());
    let (_node, client) = (world.node(), world.client());
    world.settle();
    // The clock stands still, so there is no poll. The first puts may come before the node is listening.
    let mut ids = 0..;
    wait_until(|| {
        client.put(once(&ids.next().unwrap().to_string(), "quick", 0)).unwrap();
        world.settle();
        !world.all_calls().is_empty()
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_goes_on_after_a_failover_that_loses_the_commit_that_handed_it_back() {
    let primary = PrivateServer::start("");
    let standby = primary.standby();
    let both = primary
        .url()
        .replace(&format!(":{}/", primary.port), &format!(":{},127.0.0.1:{}/", primary.port, standby.port));
    let world = World::new(Database::on(&both));
    let node = world.node();
    node.put(every("job", "held", 10)).unwrap();
    world.run_to(10);
    let mut follower = postgres::Client::connect(
        &world.database.address.replace(&format!("127.0.0.1:{},", primary.port), ""),
        postgres::NoTls,
    )
    .unwrap();
    wait_until(|| {
        follower.query("SELECT FROM tickwheel_jobs WHERE owner IS NOT NULL", &[]).is_ok_and(|rows| rows.len() == 1)
    });
    standby.control(&["stop"]);
    world.release();
    assert_eq!(node.story("job"), ["10 succeeded"]);

    primary.control(&["stop", "--mode=immediate"]);
    standby.control(&["start"]);
    standby.control(&["promote"]);
    assert_eq!(world.database.count("tickwheel_history"), 0, "the commit was not lost");
    for time in [15, 20, 30] {
        world.run_to(time);
        world.release();
    }
    assert_eq!(node.story("job"), ["10 interrupted", "10 succeeded", "20 succeeded", "30 succeeded"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_lists_that_change_one_job_and_add_the_same_new_one_do_not_deadlock() {
    // A call is tried again after a deadlock, so only the server's log would show one.
    let server = PrivateServer::start("fsync = off");
    let world = World::new(Database::on(&server.url()));
    let [long, short] = [world.client(), world.client()];
    long.put(manual("a changed", "quick")).unwrap();
    for round in 0..10_u8 {
        let both = |payload| {
            [manual("a changed", "quick").payload([round, payload]), manual(&format!("z new {round}"), "quick")]
        };
        let many = (0..3000).map(|number| manual(&format!("many {round} {number}"), "quick"));
        thread::scope(|scope| {
            scope.spawn(|| long.put_all(many.chain(both(0))).unwrap());
            thread::sleep(Duration::from_millis(8) * round.into());
            short.put_all(both(1)).unwrap();
        });
    }
    assert_eq!(world.database.count("tickwheel_jobs"), 1 + 10 * 3001);
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

/// A node on the real clock, and the ids of the jobs that it has run.
fn noting(database: &Database) -> (Scheduler, Arc<Mutex<Vec<String>>>) {
    let runs = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&runs);
    let note = move |trigger: &Trigger| {
        noted.lock().unwrap().push(trigger.job_id().to_owned());
        Ok(())
    };
    (Scheduler::builder(database.store()).handler("note", note).start().unwrap(), runs)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn two_nodes_that_return_together_from_an_outage_longer_than_their_leases_do_not_deadlock() {
    // A request is tried again after a deadlock, so only the server's log would show one.
    let server = PrivateServer::start("fsync = off");
    let database = Database::on(&server.url());
    let nodes = ["a", "b"]
        .map(|name| Scheduler::builder(database.store()).lease(secs(1)).handler(name, |_| Ok(())).start().unwrap());
    let mut outage = database.client();
    let now = "extract(epoch FROM clock_timestamp()) * 1e9";
    let both_wait_with_no_lease = format!(
        "SELECT (SELECT count(*) FROM pg_locks WHERE NOT granted) >= 2
             AND NOT EXISTS (SELECT FROM tickwheel_nodes WHERE expires_at > {now})"
    );
    for round in 0..3 {
        // It lets reads through, so that each node stops at the renewal of its lease, and they go on at one moment.
        outage.batch_execute("BEGIN; LOCK TABLE tickwheel_nodes IN EXCLUSIVE MODE").unwrap();
        wait_until(|| outage.query_one(&both_wait_with_no_lease, &[]).unwrap().get(0));
        outage.batch_execute("COMMIT").unwrap();
        for handler in ["a", "b"] {
            let id = format!("{handler} {round}");
            nodes[0].put(Job::new(&id, handler, Schedule::Once(Timestamp::now()))).unwrap();
            wait_until(|| nodes[0].history(&id).unwrap().iter().any(|record| record.outcome == Outcome::Succeeded));
        }
    }
    assert!(!server.log().contains("deadlock"), "{}", server.log());
}

fn due(name: &str, count: usize, at: Timestamp) -> impl Iterator<Item = Job> {
    (0..count).map(move |number| Job::new(&format!("{name} {number}"), "note", Schedule::Once(at)))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_once_that_is_put_again_just_as_it_finishes_runs_once() {
    let database = Database::postgres();
    let ((node, runs), client) = (noting(&database), Scheduler::builder(database.store()).start().unwrap());
    let at = Timestamp::now();
    let mut rounds = 0..;
    wait_until(|| {
        // Every other round changes them all, which takes locks.
        let payload = [rounds.next().unwrap_or(0_u8) / 2];
        client.put_all(due("job", 3000, at).map(|job| job.payload(payload))).unwrap();
        database.count("tickwheel_all_jobs WHERE ended_at IS NOT NULL") == 3000
    });
    node.shutdown().unwrap();
    assert_eq!((runs.lock().unwrap().len(), database.count("tickwheel_all_jobs")), (3000, 3000));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_long_list_with_a_known_job_is_put_after_one_that_had_none() {
    let world = World::new(Database::postgres());
    let client = world.client();
    for list in [0..1000, 1000..2000, 1999..3000] {
        client
            .put_all(list.clone().map(|id| manual(&id.to_string(), "quick").payload(list.start.to_string())))
            .unwrap();
    }
    assert_eq!((client.ids().len(), client.status("1999").job.payload_bytes()), (3000, &b"1999"[..]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn statistics_from_a_nearly_empty_table_lead_to_no_scans_of_a_full_one() {
    let database = Database::postgres();
    let (node, runs) = noting(&database);
    database.sql("ALTER TABLE tickwheel_jobs SET (autovacuum_enabled = off); ALTER TABLE tickwheel_history SET (autovacuum_enabled = off)");
    let mut total = 0;
    // The second time, the table has many pages and no rows, which makes any scan of it look free.
    for (name, count) in [("first", 2), ("second", 5000), ("third", 15_000)] {
        node.put_all(due(name, count, Timestamp::now())).unwrap();
        total += count;
        wait_until(|| runs.lock().unwrap().len() == total);
        database.sql("ANALYZE tickwheel_jobs, tickwheel_history");
    }
    node.shutdown().unwrap();
    drop(node);
    // A session reports its counts when it ends.
    let ours = |view| {
        format!("{view} WHERE schemaname = current_schema() AND relname IN ('tickwheel_jobs', 'tickwheel_history')")
    };
    wait_until(|| database.count(&format!("{} AND n_tup_ins >= {total}", ours("pg_stat_user_tables"))) == 2);
    let sum = |column, view| {
        database
            .client()
            .query_one(&format!("SELECT sum({column})::int8 FROM {}", ours(view)), &[])
            .unwrap()
            .get::<_, i64>(0)
    };
    let read = sum("seq_tup_read", "pg_stat_user_tables") + sum("idx_tup_read", "pg_stat_user_indexes");
    assert!((total as i64..20 * total as i64).contains(&read), "{read} rows were read for {total} jobs");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn calls_to_a_silent_server_fail_together() {
    let (mut database, silent) = (Database::postgres(), Arc::new(AtomicBool::new(false)));
    let swallows = Arc::clone(&silent);
    relay(&mut database.address, move |_| {
        if swallows.load(SeqCst) { Fate::Vanishes } else { Fate::ArrivesAfter(Duration::ZERO) }
    });
    let world = World::new(database);
    let client = world.client();
    client.jobs().unwrap();
    silent.store(true, SeqCst);
    let start = Instant::now();
    thread::scope(|scope| {
        for call in 0..5 {
            let client = &client;
            scope.spawn(move || {
                let error = if call % 2 == 0 { client.jobs().map(drop) } else { client.sync("group", []) }.unwrap_err();
                assert!(error.is_transient() && error.to_string().contains("did not answer within 10s"), "{error}");
            });
        }
    });
    assert!(start.elapsed() < secs(20), "one waited its turn to time out");
    silent.store(false, SeqCst);
    client.jobs().unwrap();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn tables_are_found_behind_a_schema_that_has_appeared_before_them_on_the_search_path() {
    let (mut database, empty) = (Database::postgres(), Database::postgres());
    let client = |database: &Database| Scheduler::builder(database.store()).start().unwrap();
    client(&database).put(manual("job", "quick")).unwrap();
    let first = empty.address.rsplit_once("%3D").unwrap().1;
    database.address = database.address.replace("%3D", &format!("%3D{first},"));
    assert_eq!(client(&database).jobs().unwrap().len(), 1);
    assert_eq!(empty.count("pg_tables WHERE schemaname = current_schema()"), 0);
}

/// Ends a process of the test's own when dropped.
struct Running(std::process::Child);

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_run_through_pgbouncer_in_transaction_mode_and_leave_nothing_in_its_session() {
    let server = PrivateServer::start("fsync = off");
    for ignored in ["", "options"] {
        let (port, settings) = (free_port(), server.data.join("pgbouncer.ini"));
        // With one session, every client is sure to get the one that the node has used.
        let text = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=tickwheel password={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 1\nignore_startup_parameters = {ignored}\n",
            server.port,
            password()
        );
        fs::write(&settings, text).unwrap();
        let _pooler = Running(program("pgbouncer").arg("--quiet").arg(&settings).spawn().unwrap());
        let url = server.url().replace(&format!(":{}/", server.port), &format!(":{port}/"));
        wait_until(|| postgres::Client::connect(&url, postgres::NoTls).is_ok());
        let mut other = postgres::Client::connect(&url, postgres::NoTls).unwrap();
        let mut session = || {
            let sql = "SELECT concat_ws(' ', pg_backend_pid(), (SELECT string_agg(name, ' ') FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')),
                           (SELECT count(*) FROM pg_listening_channels()), (SELECT count(*) FROM pg_prepared_statements),
                           (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'))";
            other.query_typed(sql, &[]).unwrap()[0].get::<_, String>(0)
        };
        let before = session();

        let node = Scheduler::builder(Store::postgres(&url).unwrap()).handler("note", |_| Ok(())).start().unwrap();
        let name = format!("via {ignored}");
        node.sync(&name, due(&name, 100, Timestamp::now())).unwrap();
        wait_until(|| (0..100).all(|number| node.history(&format!("{name} {number}")).unwrap().len() == 1));
        assert_eq!(session(), before);
        node.shutdown().unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_query_of_the_documented_dashboard_finds_its_job() {
    let world = World::new(Database::postgres());
    world.clock.set_wall(std::time::SystemTime::now() - secs(60));
    let (node, now) = (world.node(), world.now());
    node.put_all([once("failed", "fail", now), once("late", "unserved", now), once("running", "held", now)]).unwrap();
    world.run_to(now + 0.5);
    let page = include_str!("../../docs/jobs-storage.md");
    let queries = page.split("```sql").nth(1).unwrap().split("```").next().unwrap().split_terminator(";\n");
    let first_column = |query| world.database.client().query_one(query, &[]).unwrap().get::<_, String>(0);
    assert_eq!(queries.map(first_column).collect::<Vec<_>>(), ["failed", "unserved", "running"]);
}
