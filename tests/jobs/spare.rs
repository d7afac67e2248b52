//! The third connection, which a busy node opens to PostgreSQL.

use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Job, Schedule, Scheduler};

use crate::database::{self, Database};
use crate::relay::{intercept, relay};

const JOBS: usize = 2000;

/// Runs a burst of jobs, with `third` in charge of that connection, and checks that each ran and was recorded once.
fn burst(third: fn(TcpStream, &str) -> Option<TcpStream>) {
    let database = Database::postgres();
    let mut address = database.address.clone();
    let (listener, server) = intercept(&mut address);
    let proxy = thread::spawn(move || {
        let mut clients = listener.incoming().flatten();
        clients.by_ref().take(2).for_each(|client| relay(client, &server, |_| true));
        third(clients.next().unwrap(), &server)
    });
    let (send, runs) = mpsc::channel();
    let builder = Scheduler::builder(database::open(&address).unwrap());
    let node = builder.handler("note", move |_| Ok(send.send(())?)).start().unwrap();
    let due = Schedule::Once(Timestamp::now() + Duration::from_secs(1));
    node.put_all((0..JOBS).map(|number| Job::new(&number.to_string(), "note", due.clone()))).unwrap();
    assert_eq!(runs.iter().take(JOBS).count(), JOBS);
    node.shutdown().unwrap();

    assert!(proxy.is_finished(), "the node was never busy");
    assert_eq!(runs.try_iter().count(), 0);
    assert_eq!(database.count("tickwheel_history"), JOBS as i64);
    assert_eq!(database.count("tickwheel_history WHERE record LIKE '%Succeeded%'"), JOBS as i64);
    assert_eq!(database.count("tickwheel_jobs WHERE owner IS NOT NULL OR ended_at IS NULL"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_busy_node_records_every_run_once() {
    burst(|client, server| {
        relay(client, server, |_| true);
        None
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_does_without_a_third_connection_that_is_refused() {
    burst(|_, _| None);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_node_does_without_a_third_connection_that_says_nothing() {
    burst(|client, _| Some(client));
}
