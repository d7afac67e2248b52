//! hyper on tokio, with header-read, idle and per-request timeouts.
//!
//! ```text
//! cargo run --release -p tickwheel-examples --features http --example http_server -- [tickwheel|tokio|none] [PORT] [SECONDS]
//! ```
//!
//! It listens on loopback, port 3000 by default, and stops after 60 s. `/slow` outlasts the request timeout. The other
//! two modes are for comparing what timeouts cost.

use std::convert::Infallible;
use std::error::Error;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tickwheel::{Timer, time};
use tokio::net::{TcpListener, TcpStream};

const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// hyper's header timeout does not cover a client that stops reading its response; this does.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Timeouts {
    Tickwheel,
    Tokio,
    None,
}

impl Timeouts {
    async fn limit<F: Future>(self, duration: Duration, future: F) -> Option<F::Output> {
        match self {
            Timeouts::Tickwheel => time::timeout(duration, future).await.ok(),
            Timeouts::Tokio => tokio::time::timeout(duration, future).await.ok(),
            Timeouts::None => Some(future.await),
        }
    }
}

async fn handle(request: Request<Incoming>) -> Response<String> {
    if request.uri().path() == "/slow" {
        time::sleep(2 * REQUEST_TIMEOUT).await;
    }
    // Stands for the wait on a database or another service, without which no timeout would ever be armed.
    tokio::task::yield_now().await;
    Response::new("hello\n".to_owned())
}

fn timed_out() -> Response<String> {
    let mut response = Response::new("the request timed out\n".to_owned());
    *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    response
}

async fn serve(socket: TcpStream, timeouts: Timeouts) {
    let mut http = http1::Builder::new();
    match timeouts {
        Timeouts::Tickwheel => http.timer(Timer::global().clone()).header_read_timeout(HEADER_TIMEOUT),
        Timeouts::Tokio => http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT),
        Timeouts::None => http.header_read_timeout(None),
    };
    let active = AtomicBool::new(false);
    let service = service_fn(|request| {
        active.store(true, Relaxed);
        let response = timeouts.limit(REQUEST_TIMEOUT, handle(request));
        async { Ok::<_, Infallible>(response.await.unwrap_or_else(timed_out)) }
    });

    // Dropping the connection closes it, after a whole period with no request.
    let mut connection = pin!(http.serve_connection(TokioIo::new(socket), service));
    while timeouts.limit(IDLE_TIMEOUT, connection.as_mut()).await.is_none() && active.swap(false, Relaxed) {}
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.trim().to_lowercase());
    let mut next_or = |default: &str| arguments.next().unwrap_or_else(|| default.to_owned());
    let timeouts = match next_or("tickwheel").as_str() {
        "tickwheel" => Timeouts::Tickwheel,
        "tokio" => Timeouts::Tokio,
        "none" => Timeouts::None,
        other => return Err(format!("the mode is `{other}`, but must be tickwheel, tokio or none").into()),
    };
    let port: u16 = next_or("3000").parse().map_err(|error| format!("bad port: {error}"))?;
    let seconds = next_or("60").parse().map_err(|error| format!("bad number of seconds: {error}"))?;

    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("listening on http://{} for {seconds} s", listener.local_addr()?);
    let mut stop = time::sleep(Duration::from_secs(seconds));
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(serve(accepted?.0, timeouts))),
            () = &mut stop => return Ok(()),
        }
    }
}
