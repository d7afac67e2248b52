//! The third connection, which a busy node opens to PostgreSQL.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Job, Schedule, Scheduler};

use crate::database::{self, Database};

const JOBS: usize = 2000;

fn relay(client: TcpStream, server: &str) {
    let (client, server) = (Arc::new(client), Arc::new(TcpStream::connect(server).unwrap()));
    for (from, to) in [(Arc::clone(&client), Arc::clone(&server)), (server, client)] {
        to.set_nodelay(true).unwrap();
        thread::spawn(move || {
            _ = io::copy(&mut &*from, &mut &*to);
            _ = to.shutdown(Shutdown::Both);
        });
    }
}

/// Runs a burst of jobs, with `third` in charge of that connection, and checks that each ran and was recorded once.
fn burst(third: fn(TcpStream, &str) -> Option<TcpStream>) {
    let database = Database::postgres();
    let server = database.address.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = database.address.replace(&server, &listener.local_addr().unwrap().to_string());
    let proxy = thread::spawn(move || {
        let mut clients = listener.incoming().flatten();
        clients.by_ref().take(2).for_each(|client| relay(client, &server));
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
        relay(client, server);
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
