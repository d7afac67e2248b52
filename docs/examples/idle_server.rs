//! A TCP server that closes idle connections with a [`Timer`], beside a million other pending timers.
//!
//! Its own clients drive it on loopback: half stay busy and half go silent. It prints what the timer did, and fails if
//! a busy connection was closed, a silent one was not, or anything fired early.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::{Rejected, Timer};

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const RUN_TIME: Duration = Duration::from_secs(4);
/// Two files each, which stays under the lowest common default limit of 256.
const CONNECTIONS: u32 = 100;
const OTHER_TIMERS: u32 = 1_000_000;

static POSTPONED: AtomicU64 = AtomicU64::new(0);
static EARLY: AtomicU64 = AtomicU64::new(0);
static LATENESS: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

/// Echoes each request, and postpones the connection's timeout for it.
fn serve(socket: TcpStream, timer: &Timer) -> Result<(), Box<dyn Error>> {
    let socket = Arc::new(socket);
    // Only for checking the timer: a real server needs no copy of the deadline.
    let due = Arc::new(Mutex::new(Instant::now() + IDLE_TIMEOUT));
    let close = {
        let (socket, due) = (Arc::clone(&socket), Arc::clone(&due));
        move || {
            record_firing(*due.lock().unwrap());
            _ = socket.shutdown(Shutdown::Both);
        }
    };
    let timeout = timer.guard(timer.schedule(IDLE_TIMEOUT, close)?);

    let mut request = [0];
    while (&*socket).read(&mut request)? > 0 {
        let (mut due, now) = (due.lock().unwrap(), Instant::now());
        if !timeout.reset(IDLE_TIMEOUT) {
            break;
        }
        *due = now + IDLE_TIMEOUT;
        POSTPONED.fetch_add(1, Relaxed);
        (&*socket).write_all(&request)?;
    }
    Ok(())
}

fn record_firing(due: Instant) {
    match Instant::now().checked_duration_since(due) {
        Some(late) => LATENESS.lock().unwrap().push(late),
        None => _ = EARLY.fetch_add(1, Relaxed),
    }
}

/// Spreads the other timers over 100 s from the first second on, so that some fire during the run.
fn schedule_others(timer: &Timer) -> Result<(), Rejected> {
    let first = Instant::now() + Duration::from_secs(1);
    (0..OTHER_TIMERS).map(|number| first + Duration::from_micros(100) * number).try_for_each(|due| {
        timer.schedule(due, move || record_firing(due))?;
        Ok(())
    })
}

fn send_requests(server: SocketAddr, how_long: Duration) -> io::Result<TcpStream> {
    let (mut socket, start) = (TcpStream::connect(server)?, Instant::now());
    socket.set_read_timeout(Some(RUN_TIME))?;
    while start.elapsed() < how_long {
        socket.write_all(b"?")?;
        socket.read_exact(&mut [0])?;
        thread::sleep(Duration::from_millis(10));
    }
    Ok(socket)
}

/// Even clients stay busy. Odd ones fall silent, each at its own time, and wait to be closed.
fn client(number: u32, server: SocketAddr) -> Result<(), String> {
    let busy = number.is_multiple_of(2);
    let talks_for = if busy { RUN_TIME } else { RUN_TIME / 2 * number / CONNECTIONS };
    let mut socket = send_requests(server, talks_for).map_err(|error| format!("closed while busy: {error}"))?;
    match (!busy).then(|| socket.read(&mut [0]).map_err(|error| error.kind())) {
        None | Some(Ok(0) | Err(ErrorKind::ConnectionReset)) => Ok(()),
        Some(_) => Err("not closed while silent".to_owned()),
    }
}

fn print_report(timer: &Timer) {
    let (stats, mut lateness) = (timer.stats(), LATENESS.lock().unwrap());
    lateness.sort();
    println!("scheduled     {:>9}", stats.scheduled);
    println!("postponed     {:>9}", POSTPONED.load(Relaxed));
    println!("cancelled     {:>9}", stats.cancelled);
    println!("fired         {:>9}", stats.fired);
    println!("early         {:>9}", EARLY.load(Relaxed));
    for (name, percent) in [("p50", 50), ("p99", 99), ("max", 100)] {
        let late = lateness.get(lateness.len().saturating_sub(1) * percent / 100).copied().unwrap_or_default();
        println!("lateness {name}  {:>6} us", late.as_micros());
    }
}

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let timer = Timer::new();
    schedule_others(&timer)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;

    let clients: Vec<_> = (0..CONNECTIONS).map(|number| thread::spawn(move || client(number, address))).collect();
    thread::scope(|scope| {
        listener.incoming().take(clients.len()).try_for_each(|socket| {
            let (socket, timer) = (socket?, &timer);
            scope.spawn(move || serve(socket, timer).unwrap_or_else(|error| eprintln!("server: {error}")));
            io::Result::Ok(())
        })
    })?;
    let failures: Vec<_> = clients.into_iter().filter_map(|client| client.join().unwrap().err()).collect();

    timer.shutdown();
    print_report(&timer);
    failures.iter().for_each(|failure| eprintln!("a connection was {failure}"));
    Ok(if failures.is_empty() && EARLY.load(Relaxed) == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
