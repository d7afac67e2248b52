//! Reaching PostgreSQL: URLs, TLS, passwords and servers that misbehave.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{env, thread};

use tickwheel::cron::Cron;
use tickwheel::jiff::tz::TimeZone;

use crate::database::Database;
use crate::ledger::balance;
use crate::relay::{intercept, relay};
use crate::world::*;

fn refusal(url: &str) -> String {
    let error = Store::postgres(url).unwrap_err();
    assert!(!format!("{error} {error:?}").contains("hunter2"), "{error:?}");
    error.to_string()
}

/// What connecting says about a server on loopback that does only this.
fn refusal_by(options: &str, serve: impl FnOnce(TcpStream) + Send) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    thread::scope(|scope| {
        scope.spawn(|| serve(listener.accept().unwrap().0));
        refusal(&format!("postgres://user:hunter2@{}/jobs?{options}", listener.local_addr().unwrap()))
    })
}

#[test]
fn a_bad_url_is_refused_with_the_reason_and_never_the_password() {
    for (url, reason) in [
        ("mysql://user:hunter2@localhost/jobs", "must start with postgres://"),
        ("postgres://user:a@b?hunter2=c@localhost/jobs", "%40"),
        ("postgres://user:hunter2/jobs", "port"),
        ("postgres://localhost/jobs?password=a&hunter2=b", "%26"),
        ("postgres://user:hunter2@localhost/jobs?colour=red", "colour"),
        ("postgres://user:hunter2@localhost/jobs?sslmode=sometimes", "verify-full"),
        ("postgres://user:hunter2@localhost/jobs?sslmode=verify-ca&sslrootcert=/missing.pem", "/missing.pem"),
    ] {
        assert!(refusal(url).contains(reason), "{}", refusal(url));
    }
}

#[test]
fn a_mode_that_needs_tls_sends_nothing_to_a_server_without_it() {
    let error = refusal_by("sslmode=require", |mut client| {
        client.read_exact(&mut [0; 8]).unwrap();
        client.write_all(b"N").unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    });
    assert!(error.contains("does not support TLS"), "{error}");
}

#[test]
fn a_server_that_never_answers_is_given_up_on() {
    let error = refusal_by("", |mut client| _ = client.read_to_end(&mut Vec::new()));
    assert!(error.contains("did not answer"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_password_is_named_as_the_cause_but_not_shown() {
    let server = env::var("TICKWHEEL_POSTGRES_URL").unwrap();
    let url = format!("postgres://tickwheel:hunter2@{}", server.split_once('@').unwrap().1);
    assert!(refusal(&url).contains("password authentication failed"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_sslmode_encrypts_and_verifies_what_it_says() {
    let database = Database::postgres();
    let folder = env::var("TICKWHEEL_POSTGRES_DIR").unwrap();
    let (authority, stranger) = (format!("&sslrootcert={folder}/ca.crt"), format!("&sslrootcert={folder}/server.crt"));
    let cases = [
        ("127.0.0.1", "disable", "", Ok(false)),
        ("127.0.0.1", "prefer", "", Ok(true)),
        ("127.0.0.1", "require", "", Ok(true)),
        ("127.0.0.1", "require", &stranger, Err("UnknownIssuer")),
        ("127.0.0.1", "verify-ca", &authority, Ok(true)),
        ("127.0.0.1", "verify-full", &authority, Err("not valid for name")),
        ("localhost", "verify-full", &authority, Ok(true)),
        ("localhost", "verify-full", &stranger, Err("UnknownIssuer")),
        ("localhost", "verify-full", "", Err("certificate")),
    ];
    for (case, (host, mode, roots, expected)) in cases.into_iter().enumerate() {
        let options = format!("sslmode={mode}{roots}&application_name=case{case}");
        let url = database.address.replace("127.0.0.1", host).replace("sslmode=disable", &options);
        match expected {
            Err(reason) => assert!(refusal(&url).contains(reason), "{options}: {}", refusal(&url)),
            Ok(encrypted) => {
                let _store = Store::postgres(&url).unwrap();
                let sessions = "pg_stat_ssl JOIN pg_stat_activity USING (pid)";
                assert_eq!(
                    database.count(&format!("{sessions} WHERE application_name = 'case{case}' AND ssl = {encrypted}")),
                    1
                );
            }
        }
    }
}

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
