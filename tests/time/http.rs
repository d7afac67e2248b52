//! hyper with our timer, over loopback sockets.

use std::convert::Infallible;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use crate::support::*;

#[test]
fn hyper_closes_a_client_that_stalls_in_its_headers_on_time_and_keeps_a_busy_one() {
    let mut bench = Bench::new();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_io().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, timer, (report, closings)) = (listener.local_addr().unwrap(), bench.timer.clone(), mpsc::channel());
    runtime.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = service_fn(async |_| Ok::<_, Infallible>(hyper::Response::new(String::new())));
            let mut http = http1::Builder::new();
            http.timer(timer.clone()).header_read_timeout(ms(1000));
            let (connection, report) = (http.serve_connection(TokioIo::new(socket), service), report.clone());
            tokio::spawn(async move { report.send(connection.await.is_err_and(|error| error.is_timeout())) });
        }
    });

    let mut stalled = TcpStream::connect(address).unwrap();
    stalled.write_all(b"GET / HTTP/1.1\r\nHost: loc").unwrap();
    eventually(|| bench.jump(0) == Some(1000));
    let mut busy = BufReader::new(TcpStream::connect(address).unwrap());
    let mut request = || {
        busy.get_mut().write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        let head: Vec<_> = busy.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
        assert_eq!(head[0], "HTTP/1.1 200 OK");
    };
    for _ in 0..3 {
        bench.jump(333);
        request();
    }
    assert!(closings.recv_timeout(ms(50)).is_err(), "closed at 999 ms");
    bench.jump(1);
    assert_eq!(closings.recv_timeout(PATIENCE), Ok(true));
    assert_eq!(stalled.read(&mut [0]).unwrap_or(0), 0);
    for _ in 0..10 {
        bench.jump(333);
        request();
    }
    assert!(closings.try_recv().is_err());
}

#[test]
fn hypers_reset_moves_a_sleep_either_way_without_another_poll() {
    use hyper::rt::Timer;

    for moves in [[30, 50], [50, 30], [30, 5]] {
        let (mut bench, probe) = (Bench::new(), Probe::new());
        let mut sleep = Timer::sleep_until(&bench.timer, bench.start + ms(10));
        assert!(probe.poll(&mut sleep).is_pending());
        moves.iter().for_each(|&millis| Timer::reset(&bench.timer, &mut sleep, bench.start + ms(millis)));
        let ended = (1..100).find(|_| (bench.jump(1), probe.wakes() > 0 && probe.poll(&mut sleep).is_ready()).1);
        assert_eq!(ended, Some(moves[1]));
    }
}
