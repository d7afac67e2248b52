//! An axum service with request, header and idle timeouts, a graceful shutdown, and tests in paused time.
//!
//! ```text
//! cargo run --release -p tickwheel-examples --features http --example http_server -- [PORT] [SECONDS]
//! cargo test -p tickwheel-examples --features http-tests --example http_server
//! ```
//!
//! It listens on loopback, port 3000 by default, and stops on Ctrl-C or after 60 s. `/work/50` answers after 50 ms,
//! and `/work/5000` outlasts the request timeout.

use std::error::Error;
use std::pin::pin;

use axum::error_handling::HandleErrorLayer;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::get;
use axum::serve::Listener;
use axum::{BoxError, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tickwheel::Timer;
use tickwheel::time::{self, Duration, FutureExt, IdleTimeout, TimeoutLayer};
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower::timeout::error::Elapsed;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Closes a client that keeps the connection from going idle by sending its headers a byte at a time.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// Closes a client that stops sending, or stops reading. No byte moves while a handler works, so this is the longer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a shutdown waits for the requests that are under way.
const GRACE: Duration = Duration::from_secs(5);

fn app() -> Router {
    let timeout =
        ServiceBuilder::new().layer(HandleErrorLayer::new(status_of)).layer(TimeoutLayer::new(REQUEST_TIMEOUT));
    Router::new().route("/", get("hello\n")).route("/work/{millis}", get(work)).layer(timeout)
}

async fn work(Path(millis): Path<u64>) -> String {
    time::sleep(Duration::from_millis(millis)).await;
    format!("worked for {millis} ms\n")
}

async fn status_of(error: BoxError) -> StatusCode {
    if error.is::<Elapsed>() { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR }
}

/// Serves until `stop`, and then says whether every connection closed within the grace period.
///
/// `axum::serve` would do, except that it cannot be given a timer for hyper's header timeout.
async fn serve(mut listener: impl Listener, stop: impl Future) -> bool {
    let mut http = http1::Builder::new();
    http.timer(Timer::global().clone()).header_read_timeout(HEADER_TIMEOUT);
    let (service, connections, mut stop) = (TowerToHyperService::new(app()), GracefulShutdown::new(), pin!(stop));
    loop {
        let (socket, _) = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = &mut stop => break,
        };
        let socket = TokioIo::new(IdleTimeout::new(socket, IDLE_TIMEOUT));
        tokio::spawn(connections.watch(http.serve_connection(socket, service.clone())));
    }
    drop(listener);
    connections.shutdown().timeout(GRACE).await.is_ok()
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let mut next_or = |default: &str| arguments.next().as_deref().unwrap_or(default).trim().to_owned();
    let port: u16 = next_or("3000").parse().map_err(|error| format!("bad port: {error}"))?;
    let seconds = next_or("60").parse().map_err(|error| format!("bad number of seconds: {error}"))?;

    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{} for {seconds} s", listener.local_addr()?);
    let stop = tokio::signal::ctrl_c().timeout(Duration::from_secs(seconds));
    if serve(listener, stop).await { Ok(()) } else { Err("some requests outlasted the grace period".into()) }
}

/// The connections are in memory, because paused time does not wait for a socket.
#[cfg(all(test, feature = "http-tests"))]
mod tests {
    use std::future::pending;

    use tickwheel::time::Instant;
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
    use tokio::task::JoinHandle;

    use super::*;

    /// Accepts one connection, and then no more.
    struct OneClient(Option<DuplexStream>);

    impl Listener for OneClient {
        type Io = DuplexStream;
        type Addr = ();

        async fn accept(&mut self) -> (DuplexStream, ()) {
            match self.0.take() {
                Some(socket) => (socket, ()),
                None => pending().await,
            }
        }

        fn local_addr(&self) -> std::io::Result<()> {
            Ok(())
        }
    }

    const HOUR: Duration = Duration::from_secs(3600);

    /// Starts a server that stops after `lifetime`, and sends it `text`. The connection holds less than a response.
    async fn send(text: &str, lifetime: Duration) -> (DuplexStream, JoinHandle<bool>) {
        let (mut client, socket) = tokio::io::duplex(64);
        let server = tokio::spawn(serve(OneClient(Some(socket)), time::sleep(lifetime)));
        client.write_all(text.as_bytes()).await.unwrap();
        (client, server)
    }

    /// All that the server sends until it closes the connection, and how long that takes.
    async fn read_to_close(mut client: impl AsyncReadExt + Unpin) -> (String, Duration) {
        let (start, mut response) = (Instant::now(), String::new());
        client.read_to_string(&mut response).timeout(HOUR).await.unwrap().unwrap();
        (response, start.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_quick_handler_answers_and_a_slow_one_is_cut_off() {
        for (millis, status, expected) in [(50, "200", Duration::from_millis(50)), (5000, "503", REQUEST_TIMEOUT)] {
            let (client, _) = send(&format!("GET /work/{millis} HTTP/1.0\r\n\r\n"), HOUR).await;
            let (response, took) = read_to_close(client).await;
            assert_eq!((response.split(' ').nth(1), took), (Some(status), expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_that_is_kept_alive_but_not_used_is_closed() {
        let (response, took) = read_to_close(send("GET / HTTP/1.1\r\n\r\n", HOUR).await.0).await;
        assert_eq!((response.ends_with("hello\n"), took), (true, IDLE_TIMEOUT));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_stops_reading_is_closed() {
        let (client, _) = send("GET / HTTP/1.1\r\n\r\n", HOUR).await;
        time::sleep(IDLE_TIMEOUT + Duration::from_millis(1)).await;
        let (response, took) = read_to_close(client).await;
        assert_eq!((response.len(), took), (64, Duration::ZERO));
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_trickles_its_headers_is_closed() {
        let (reader, mut writer) = tokio::io::split(send("GET / HTTP/1.1\r\nHost: ", HOUR).await.0);
        tokio::spawn(async move {
            while writer.write_all(b"a").await.is_ok() {
                time::sleep(Duration::from_secs(7)).await;
            }
        });
        assert_eq!(read_to_close(reader).await.1, HEADER_TIMEOUT);
    }

    #[tokio::test(start_paused = true)]
    async fn a_shutdown_lets_a_request_finish() {
        let (client, server) = send("GET /work/1500 HTTP/1.1\r\n\r\n", Duration::from_secs(1)).await;
        let (response, took) = read_to_close(client).await;
        assert_eq!((response.ends_with("worked for 1500 ms\n"), took), (true, Duration::from_millis(1500)));
        assert!(server.await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_shutdown_waits_no_longer_than_the_grace_period() {
        let (start, lifetime) = (Instant::now(), Duration::from_secs(1));
        let (_not_reading, server) = send("GET / HTTP/1.1\r\n\r\n", lifetime).await;
        assert_eq!((server.await.unwrap(), start.elapsed()), (false, lifetime + GRACE));
    }
}
