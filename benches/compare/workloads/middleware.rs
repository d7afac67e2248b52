//! What timeouts add to a read, to a tower call and to a whole HTTP request.

use std::convert::Infallible;
use std::hint::black_box;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tickwheel::Timer;
use tickwheel::time::{IdleTimeout, TimeoutLayer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream, ReadBuf};
use tokio_io_timeout::{TimeoutReader, TimeoutStream};
use tower::{BoxError, Layer, Service, service_fn};

use super::runtimes::{Flavor, Ours, Timeouts, Tokio};
use super::timeouts::{BATCH, TIMEOUT, keep_an_earlier_sleep, with_waker};
use crate::bench::{Bench, Measure};
use crate::suite::{OURS, per_op};

const ADDED: Measure = Measure::Cost("ns added");
const IN_ALL: Measure = Measure::Cost("ns in all");
const CONNECTIONS: usize = 100;
/// Longer than the others, since a stall of this length would close the connections.
const HTTP_TIMEOUT: Duration = Duration::from_millis(400);

/// The time per operation that `limited` adds to `bare`, and all that it takes. Each call does a batch. They
/// alternate for three timeouts, since the difference is small beside the machine's drift.
async fn added<A: Future, B: Future>(
    timeout: Duration,
    mut bare: impl FnMut() -> A,
    mut limited: impl FnMut() -> B,
) -> [f64; 2] {
    let (mut without, mut with, mut ops) = (Duration::ZERO, Duration::ZERO, 0);
    while without + with < 3 * timeout {
        let start = Instant::now();
        bare().await;
        let middle = Instant::now();
        limited().await;
        (without, with, ops) = (without + (middle - start), with + middle.elapsed(), ops + BATCH);
    }
    [per_op(with, ops) - per_op(without, ops), per_op(with, ops)]
}

/// Polls until there is a result, as a task would if it were woken at once.
#[inline(always)]
fn finish<T>(waker: &Waker, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> T {
    loop {
        if let Poll::Ready(output) = poll(&mut Context::from_waker(waker)) {
            return output;
        }
    }
}

/// A socket with a byte for every read, after one `Pending` if it `waits`.
struct Socket {
    waits: bool,
    has_waited: bool,
}

impl AsyncRead for Socket {
    #[inline(never)]
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.has_waited = self.waits && !self.has_waited;
        if self.has_waited {
            return Poll::Pending;
        }
        buffer.put_slice(&[7]);
        Poll::Ready(Ok(()))
    }
}

fn read_batch(sockets: &mut [Pin<Box<impl AsyncRead>>], waker: &Waker) {
    for socket in sockets {
        let mut byte = [0];
        finish(waker, |context| socket.as_mut().poll_read(context, &mut ReadBuf::new(&mut byte))).unwrap();
        assert_eq!(byte, [7]);
    }
}

fn reads<T: Timeouts, S: AsyncRead + Send + 'static>(waits: bool, limit: fn(Socket) -> S) -> [f64; 2] {
    Flavor::Workers(1).run::<T, _>(async move {
        keep_an_earlier_sleep::<T>();
        let sockets = || (0..BATCH).map(|_| Socket { waits, has_waited: false });
        let bare: Vec<_> = sockets().map(Box::pin).collect();
        let limited: Vec<_> = sockets().map(limit).map(Box::pin).collect();
        let (bare, limited) = (Mutex::new(bare), Mutex::new(limited));
        added(
            TIMEOUT,
            || with_waker(|waker| read_batch(&mut bare.lock().unwrap(), waker)),
            || with_waker(|waker| read_batch(&mut limited.lock().unwrap(), waker)),
        )
        .await
    })
}

fn timeout_reader(socket: Socket) -> TimeoutReader<Socket> {
    let mut reader = TimeoutReader::new(socket);
    reader.set_timeout(Some(TIMEOUT));
    reader
}

/// A service that returns its request, after one `Pending` if it `waits`.
#[derive(Clone, Copy)]
struct Echo {
    waits: bool,
}

struct Reply {
    waits: bool,
    number: usize,
}

impl Service<usize> for Echo {
    type Response = usize;
    type Error = Infallible;
    type Future = Reply;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, number: usize) -> Reply {
        Reply { waits: self.waits, number }
    }
}

impl Future for Reply {
    type Output = Result<usize, Infallible>;

    #[inline(never)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Self::Output> {
        if std::mem::take(&mut self.waits) { Poll::Pending } else { Poll::Ready(Ok(self.number)) }
    }
}

fn call_batch(mut service: impl Service<usize, Response = usize>, waker: &Waker) {
    for number in 0..BATCH {
        assert!(finish(waker, |context| service.poll_ready(context)).is_ok());
        let mut reply = pin!(black_box(&mut service).call(number));
        assert_eq!(finish(waker, |context| reply.as_mut().poll(context)).ok(), Some(number));
    }
}

fn tower_calls<T: Timeouts, L>(waits: bool, layer: L) -> [f64; 2]
where
    L: Layer<Echo, Service: Service<usize, Response = usize>> + Send + Sync + 'static,
{
    Flavor::Workers(1).run::<T, _>(async move {
        keep_an_earlier_sleep::<T>();
        let bare = || with_waker(|waker| call_batch(Echo { waits }, waker));
        added(TIMEOUT, bare, || with_waker(|waker| call_batch(layer.layer(Echo { waits }), waker))).await
    })
}

async fn hello(_: Request<Incoming>) -> Result<Response<String>, Infallible> {
    // Stands for the wait on a database, without which the request's timeout would never be armed.
    tokio::task::yield_now().await;
    Ok(Response::new("hello".to_owned()))
}

fn serve<S>(http: &http1::Builder, socket: impl AsyncRead + AsyncWrite + Send + 'static, service: S)
where
    S: Service<Request<Incoming>, Response = Response<String>, Error: Into<BoxError>, Future: Send>,
    S: Clone + Send + 'static,
{
    tokio::spawn(http.serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(service)));
}

fn serve_bare(socket: DuplexStream) {
    serve(http1::Builder::new().header_read_timeout(None), socket, service_fn(hello));
}

fn serve_with_ours(socket: DuplexStream) {
    serve(
        http1::Builder::new().timer(Timer::global().clone()).header_read_timeout(HTTP_TIMEOUT),
        IdleTimeout::new(socket, HTTP_TIMEOUT),
        TimeoutLayer::new(HTTP_TIMEOUT).layer(service_fn(hello)),
    );
}

fn serve_with_tokios(socket: DuplexStream) {
    let mut socket = TimeoutStream::new(socket);
    socket.set_read_timeout(Some(HTTP_TIMEOUT));
    socket.set_write_timeout(Some(HTTP_TIMEOUT));
    serve(
        http1::Builder::new().timer(TokioTimer::new()).header_read_timeout(HTTP_TIMEOUT),
        socket,
        tower::timeout::TimeoutLayer::new(HTTP_TIMEOUT).layer(service_fn(hello)),
    );
}

/// Makes a batch of requests, shared among the connections.
async fn request_batch(clients: &Mutex<Vec<DuplexStream>>) {
    let requests = |mut client: DuplexStream| async move {
        let mut response = [0; 256];
        for _ in 0..BATCH / CONNECTIONS {
            client.write_all(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n").await.unwrap();
            let length = client.read(&mut response).await.unwrap();
            assert!(response.starts_with(b"HTTP/1.1 200") && response[..length].ends_with(b"hello"));
        }
        client
    };
    let tasks = try_join_all(clients.lock().unwrap().drain(..).map(requests).map(tokio::spawn));
    let done = tasks.await.unwrap();
    *clients.lock().unwrap() = done;
}

fn http<T: Timeouts>(flavor: Flavor, serve_limited: fn(DuplexStream)) -> [f64; 2] {
    flavor.run::<T, _>(async move {
        keep_an_earlier_sleep::<T>();
        let [bare, limited] = [serve_bare, serve_limited].map(|serve| {
            let (clients, sockets): (Vec<_>, Vec<_>) = (0..CONNECTIONS).map(|_| tokio::io::duplex(4096)).unzip();
            sockets.into_iter().for_each(serve);
            Mutex::new(clients)
        });
        added(HTTP_TIMEOUT, || request_batch(&bare), || request_batch(&limited)).await
    })
}

pub fn benches() -> Vec<Bench> {
    let idle_timeout = |socket| IdleTimeout::new(socket, TIMEOUT);
    let bench = |name: &str, measures| Bench::new(format!("middleware/{name}"), measures);
    let mut benches = vec![
        bench("IdleTimeout/read that waits", &[ADDED, IN_ALL])
            .with(OURS, move |_| reads::<Ours, _>(true, idle_timeout))
            .with("tokio-io-timeout", |_| reads::<Tokio, _>(true, timeout_reader)),
        // The peer adds too little here for a ratio of what each adds to mean anything.
        bench("IdleTimeout/read that is ready", &[IN_ALL])
            .with(OURS, move |_| [reads::<Ours, _>(false, idle_timeout)[1]])
            .with("tokio-io-timeout", |_| [reads::<Tokio, _>(false, timeout_reader)[1]]),
    ];
    for (name, waits) in [("call that waits", true), ("call that is ready", false)] {
        benches.push(
            bench(&format!("TimeoutLayer/{name}"), &[ADDED])
                .with(OURS, move |_| [tower_calls::<Ours, _>(waits, TimeoutLayer::new(TIMEOUT))[0]])
                .with(
                    "tower",
                    move |_| [tower_calls::<Tokio, _>(waits, tower::timeout::TimeoutLayer::new(TIMEOUT))[0]],
                ),
        );
    }
    for flavor in [Flavor::Workers(1), Flavor::Workers(2)] {
        benches.push(
            bench(&format!("HTTP request/{}", flavor.label()), &[ADDED, IN_ALL])
                .with(OURS, move |_| http::<Ours>(flavor, serve_with_ours))
                .with(Tokio::NAME, move |_| http::<Tokio>(flavor, serve_with_tokios)),
        );
    }
    benches
}
