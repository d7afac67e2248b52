//! An echo server on mio that closes idle connections, with an `InstantWheel` and no thread of its own.
//!
//! It runs its own clients on loopback: each says a few words and then falls silent. It ends when all are closed.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};
use slab::Slab;
use tickwheel::{InstantWheel, Key};

const CLIENTS: usize = 100;
const IDLE: Duration = Duration::from_millis(500);
const LISTENER: Token = Token(usize::MAX);

struct Connection {
    stream: TcpStream,
    idle_timer: Key,
}

/// Serves until `CLIENTS` connections have been closed.
fn serve(mut listener: TcpListener) -> io::Result<()> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(256));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut connections, mut timers) = (Slab::new(), InstantWheel::new());

    let mut accepted = 0;
    while accepted < CLIENTS || !connections.is_empty() {
        match poll.poll(&mut events, timers.timeout(Instant::now())) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome?,
        }
        for event in &events {
            if event.token() == LISTENER {
                while let Some((mut stream, _)) = unless_blocked(listener.accept())? {
                    let vacant = connections.vacant_entry();
                    poll.registry().register(&mut stream, Token(vacant.key()), Interest::READABLE)?;
                    let idle_timer = timers.insert_after(IDLE, vacant.key());
                    vacant.insert(Connection { stream, idle_timer });
                    accepted += 1;
                }
            } else if let Some(connection) = connections.get_mut(event.token().0) {
                if echo(&mut connection.stream).is_ok() {
                    timers.reset_after(connection.idle_timer, IDLE);
                } else {
                    timers.cancel(connections.remove(event.token().0).idle_timer);
                }
            }
        }
        for timer in timers.expire(Instant::now()) {
            connections.remove(timer.value);
        }
    }
    Ok(())
}

/// Sends back all that has arrived. It fails if the peer has closed, or does not read its replies.
fn echo(stream: &mut TcpStream) -> io::Result<()> {
    let mut buffer = [0; 1024];
    while let Some(length) = unless_blocked(stream.read(&mut buffer))? {
        if length == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        stream.write_all(&buffer[..length])?;
    }
    Ok(())
}

fn unless_blocked<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Sends this many messages, and returns how long after the last the server closed the connection.
fn client(server: SocketAddr, messages: usize) -> io::Result<Duration> {
    let mut last_spoke = Instant::now();
    let mut stream = std::net::TcpStream::connect(server)?;
    stream.set_read_timeout(Some(20 * IDLE))?;
    for _ in 0..messages {
        thread::sleep(IDLE / 10);
        last_spoke = Instant::now();
        stream.write_all(b"ping")?;
        stream.read_exact(&mut [0; 4])?;
    }
    stream.read_to_end(&mut Vec::new())?;
    Ok(last_spoke.elapsed())
}

fn main() -> io::Result<()> {
    let listener = TcpListener::bind(([127, 0, 0, 1], 0).into())?;
    let address = listener.local_addr()?;
    let server = thread::spawn(move || serve(listener));

    let clients: Vec<_> = (0..CLIENTS).map(|number| thread::spawn(move || client(address, number % 15))).collect();
    let outcomes = clients.into_iter().map(|client| client.join().expect("a client does not panic"));
    let mut silences = outcomes.collect::<io::Result<Vec<_>>>()?;
    server.join().expect("the server does not panic")?;

    silences.sort();
    let (shortest, longest) = (silences[0], silences[CLIENTS - 1]);
    println!(
        "{CLIENTS} connections with a timeout of {IDLE:?} were closed after {shortest:.1?} to {longest:.1?} of silence"
    );
    assert!(shortest >= IDLE, "a connection was closed early");
    Ok(())
}
