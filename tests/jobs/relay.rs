//! Standing between a node and its PostgreSQL server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// What becomes of some bytes from the server.
pub enum Fate {
    ArrivesAfter(Duration),
    /// And the connection stays open.
    Vanishes,
    EndsConnection,
}

/// Points `address` at a new listener, which passes each connection on to the server that it named.
pub fn relay(address: &mut String, fate: impl Fn(&[u8]) -> Fate + Send + Sync + 'static) {
    let server = address.split(['@', '/']).nth(3).unwrap().to_owned();
    let (listener, fate) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(fate));
    *address = address.replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, fate) = (TcpStream::connect(&server).unwrap(), Arc::clone(&fate));
            copy(&client, &server, |_| Fate::ArrivesAfter(Duration::ZERO));
            copy(&server, &client, move |answer| fate(answer));
        }
    });
}

/// Adds to each round trip.
#[allow(dead_code, reason = "the benchmark uses it")]
pub fn delay(address: &mut String, by: Duration) {
    relay(address, move |_| Fate::ArrivesAfter(by));
}

/// One thread reads and another writes, so that bytes on their way do not hold up those behind them.
fn copy(from: &TcpStream, to: &TcpStream, fate: impl Fn(&[u8]) -> Fate + Send + 'static) {
    let ([mut from, mut to], (send, on_the_way)) = ([from, to].map(|end| end.try_clone().unwrap()), mpsc::channel());
    to.set_nodelay(true).unwrap();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            match fate(&buffer[..len]) {
                Fate::ArrivesAfter(delay) => _ = send.send((Instant::now() + delay, buffer[..len].to_vec())),
                Fate::Vanishes => {}
                Fate::EndsConnection => break,
            }
        }
    });
    thread::spawn(move || {
        _ = on_the_way.iter().try_for_each(|(arrival, bytes)| {
            thread::sleep(arrival.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)
        });
        _ = to.shutdown(Shutdown::Both);
    });
}
