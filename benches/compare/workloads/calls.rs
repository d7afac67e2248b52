//! Clients that call backends over channels, with a timeout at each end.
//!
//! A backend answers its oldest request once all its clients are waiting. So nearly every call is in flight, as in a
//! real server, and clients take turns. If all could run, tokio would circle a few hundred and starve the rest.

use std::collections::VecDeque;
use std::thread;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::meter::{Counter, MS, Stopwatch};
use super::runtimes::{Bare, Flavor, Ours, Pingora, Timeouts, Tokio};
use crate::bench::{Bench, Measure};
use crate::suite::size_label;

type Request = (u64, oneshot::Sender<u64>);

const BACKENDS: usize = 100;

static CONNECTED: Counter = Counter::new();
static ANSWERED: Counter = Counter::new();
static TIMED_OUT: Counter = Counter::new();

async fn client<T: Timeouts>(backend: mpsc::UnboundedSender<Request>, timeout: Duration) {
    for number in 0.. {
        let (reply, answer) = oneshot::channel();
        backend.send((number, reply)).unwrap();
        match T::timeout(timeout, answer).await {
            Some(answer) => {
                assert_eq!(answer, Ok(number + 1));
                ANSWERED.increment();
            }
            None => TIMED_OUT.increment(),
        }
        if number == 0 {
            CONNECTED.increment();
        }
    }
}

async fn backend<T: Timeouts>(mut requests: mpsc::UnboundedReceiver<Request>, clients: usize, timeout: Duration) {
    let mut waiting = VecDeque::with_capacity(clients);
    loop {
        match T::timeout(timeout, requests.recv()).await.flatten() {
            Some(request) => waiting.push_back(request),
            None => TIMED_OUT.increment(),
        }
        if waiting.len() == clients {
            let (number, reply) = waiting.pop_front().unwrap();
            // A client that has timed out is no longer listening.
            _ = reply.send(number + 1);
        }
    }
}

/// Millions of calls a second over three timeouts, once every client has made its first.
fn calls<T: Timeouts>(flavor: Flavor, clients: usize, timeout: Duration) -> [f64; 1] {
    flavor.serve::<T>(move || {
        let start_backend = |_| {
            let (send, receive) = mpsc::unbounded_channel();
            tokio::spawn(backend::<T>(receive, clients / BACKENDS, timeout));
            send
        };
        let backends: Vec<_> = (0..BACKENDS).map(start_backend).collect();
        for backend in backends.iter().cycle().take(clients) {
            tokio::spawn(client::<T>(backend.clone(), timeout));
        }
    });
    CONNECTED.wait_for(clients as u64);
    let (answered, timed_out, stopwatch) = (ANSWERED.get(), TIMED_OUT.get(), Stopwatch::start());
    thread::sleep(3 * timeout);
    let (answered, timed_out) = (ANSWERED.get() - answered, TIMED_OUT.get() - timed_out);
    assert!(answered > 10 * timed_out, "{timed_out} timeouts fired in {answered} calls");
    [answered as f64 / stopwatch.wall().as_secs_f64() / 1e6]
}

pub fn benches() -> Vec<Bench> {
    let mut benches = Vec::new();
    for flavor in [Flavor::Workers(1), Flavor::Workers(2)] {
        // A timeout has to outlast a call's wait behind all the other clients.
        for (clients, timeout) in [(200, 200 * MS), (20_000, 200 * MS), (200_000, 700 * MS)] {
            let name = format!("calls/{}/{}", flavor.label(), size_label(clients));
            let bench = Bench::new(name, &[Measure::Rate("million calls a second")])
                .with(Ours::NAME, move |_| calls::<Ours>(flavor, clients, timeout))
                .with(Tokio::NAME, move |_| calls::<Tokio>(flavor, clients, timeout))
                .with(Pingora::NAME, move |_| calls::<Pingora>(flavor, clients, timeout))
                .with(Bare::NAME, move |_| calls::<Bare>(flavor, clients, timeout));
            benches.push(bench);
        }
    }
    benches
}
