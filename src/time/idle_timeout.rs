//! A stream that fails once it has been idle for too long.
//!
//! Moving bytes only notes a new deadline. The sleeps stay where they are, and one that ends before that deadline is
//! set again, so a busy connection touches the timer once for each timeout period.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::instant::Instant;
use super::sleep::{Sleep, sleep};
use crate::clock::Nanos;

pin_project_lite::pin_project! {
    /// Wraps a stream, whose reads and writes then fail with [`TimedOut`](io::ErrorKind::TimedOut) once no byte has
    /// moved in either direction for a set time.
    ///
    /// Only a call that has to wait can fail, so data that has arrived is always delivered, and the stream can be
    /// used again after the error. Its halves may wait in different tasks. Put it under TLS or buffering, where it sees
    /// each byte that reaches the socket.
    ///
    /// ```
    /// # use std::{io::ErrorKind, time::Duration};
    /// use tokio::io::AsyncReadExt;
    ///
    /// # tickwheel::ManualClock::new().block_on(async |_| {
    /// let (socket, _silent_peer) = tokio::io::duplex(64);
    /// let mut socket = tickwheel::time::IdleTimeout::new(socket, Duration::from_secs(60));
    /// assert_eq!(socket.read_u8().await.unwrap_err().kind(), ErrorKind::TimedOut);
    /// # });
    /// ```
    #[derive(Debug)]
    pub struct IdleTimeout<S> {
        #[pin]
        stream: S,
        idle: Idle,
    }
}

#[derive(Debug)]
struct Idle {
    timeout: Duration,
    /// By the clock of `read`. Neither sleep ends after it.
    deadline: Nanos,
    read: Sleep,
    /// A second sleep, since the writer may be another task.
    write: Sleep,
}

impl<S> IdleTimeout<S> {
    /// Allows `stream` to be idle for `timeout`, counted from now, on the [current](crate::Timer::enter) timer.
    pub fn new(stream: S, timeout: Duration) -> Self {
        let (write, read) = (sleep(timeout), sleep(timeout));
        IdleTimeout { stream, idle: Idle { timeout, deadline: read.at(), read, write } }
    }

    /// How long the stream may be idle.
    pub fn timeout(&self) -> Duration {
        self.idle.timeout
    }

    /// Changes how long the stream may be idle, and counts from now.
    pub fn set_timeout(&mut self, timeout: Duration) {
        let idle = &mut self.idle;
        idle.timeout = timeout;
        idle.restart();
        let deadline = idle.deadline();
        Pin::new(&mut idle.read).reset(deadline);
        Pin::new(&mut idle.write).reset(deadline);
    }

    /// The stream inside.
    pub fn get_ref(&self) -> &S {
        &self.stream
    }

    /// The stream inside. Bytes that move through this reference do not count as activity.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.stream
    }

    /// The stream inside, with no timeout any more.
    pub fn into_inner(self) -> S {
        self.stream
    }
}

impl Idle {
    #[inline]
    fn restart(&mut self) {
        self.deadline = self.read.clock().after(self.timeout);
    }

    fn deadline(&self) -> Instant {
        self.read.clock().instant(self.deadline).into()
    }

    /// Passes on the outcome of a call on the stream, unless it has to wait and the time is up.
    #[inline]
    fn limit<T>(
        &mut self,
        waiter: fn(&mut Idle) -> &mut Sleep,
        outcome: Poll<io::Result<T>>,
        context: &mut Context<'_>,
    ) -> Poll<io::Result<T>> {
        if outcome.is_ready() {
            return outcome;
        }
        // In paused time each sleep's clock has its own origin.
        let (scale, deadline) = (self.read.clock().scale(), self.deadline);
        ready!(waiter(self).poll_postponed(|clock| clock.nanos_at(scale.instant(deadline)), context));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the stream was idle for too long")))
    }

    #[inline]
    fn limit_write(&mut self, outcome: Poll<io::Result<usize>>, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if matches!(outcome, Poll::Ready(Ok(1..))) {
            self.restart();
        }
        self.limit(|idle| &mut idle.write, outcome, context)
    }
}

impl<S: AsyncRead> AsyncRead for IdleTimeout<S> {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, filled) = (self.project(), buffer.filled().len());
        let outcome = this.stream.poll_read(context, buffer);
        if buffer.filled().len() > filled {
            this.idle.restart();
        }
        this.idle.limit(|idle| &mut idle.read, outcome, context)
    }
}

impl<S: AsyncWrite> AsyncWrite for IdleTimeout<S> {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.project();
        this.idle.limit_write(this.stream.poll_write(context, bytes), context)
    }

    #[inline]
    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let this = self.project();
        this.idle.limit_write(this.stream.poll_write_vectored(context, slices), context)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    #[inline]
    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.project();
        this.idle.limit(|idle| &mut idle.write, this.stream.poll_flush(context), context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let this = self.project();
        this.idle.limit(|idle| &mut idle.write, this.stream.poll_shutdown(context), context)
    }
}
