//! PostgreSQL servers that are busy, unusual or misbehave.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, thread};

use tickwheel::cron::Cron;
use tickwheel::jiff::tz::TimeZone;

use crate::database::Database;
use crate::ledger::balance;
use crate::relay::{intercept, relay};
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
        while world.database.count("pg_locks WHERE NOT granted") == 0 {
            thread::yield_now();
        }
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
    world.run_to(3);
    world.database.address = address;
    assert_eq!([node.story("bad"), node.story("good")], [["1 failed: 任务 → 🙂"], ["2 succeeded"]]);
}

/// Reroutes `address`. While `lossy` is set, one commit in four is made, but the connection drops before its answer.
fn lose_answers(address: &mut String, lossy: Arc<AtomicBool>) {
    let (listener, server) = intercept(address);
    thread::spawn(move || {
        for (client, seed) in listener.incoming().flatten().zip(0..) {
            let (lossy, mut random) = (Arc::clone(&lossy), fastrand::Rng::with_seed(seed));
            let is_commit = |answer: &[u8]| answer.windows(7).any(|tag| tag == b"COMMIT\0");
            relay(client, &server, move |answer| !(lossy.load(SeqCst) && is_commit(answer) && random.u8(..4) == 0));
        }
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn commits_whose_answers_are_lost_neither_lose_a_run_nor_repeat_one() {
    let (mut database, lossy) = (Database::postgres(), Arc::new(AtomicBool::new(false)));
    lose_answers(&mut database.address, Arc::clone(&lossy));
    let world = World::new(database);
    let node = world.node();
    // One is held throughout, and the others are claimed for each run.
    let periods = [2, 7, 8, 9];
    node.put_all(periods.map(|n| every(&n.to_string(), "quick", n).misfire(Misfire::RunAll))).unwrap();
    lossy.store(true, SeqCst);
    world.run_to(60);
    lossy.store(false, SeqCst);
    world.run_to(61);
    for period in periods {
        let id = period.to_string();
        balance(&node, &id, secs(period), at(period), at(60));
        assert_eq!(world.runs(&id), (1..=60 / period).map(|n| f64::from(n * period)).collect::<Vec<_>>());
    }
    assert!(node.story("2").iter().any(|record| record.ends_with("interrupted")), "no start went unanswered");
}
