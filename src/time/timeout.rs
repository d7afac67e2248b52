//! A future with a deadline.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use super::error::Elapsed;
use super::instant::Instant;
use super::sleep::{Sleep, sleep, sleep_until};
use crate::timer::Timer;

/// Gives `future` until `duration` has passed to finish, on the [current](Timer::enter) timer.
#[inline]
pub fn timeout<F: IntoFuture>(duration: Duration, future: F) -> Timeout<F::IntoFuture> {
    Timeout { limit: sleep(duration), future: future.into_future() }
}

/// Gives `future` until `deadline` to finish, on the [current](Timer::enter) timer.
#[inline]
pub fn timeout_at<F: IntoFuture>(deadline: Instant, future: F) -> Timeout<F::IntoFuture> {
    Timeout { limit: sleep_until(deadline), future: future.into_future() }
}

/// [`timeout`] and [`timeout_at`] as methods of every future, in place of tokio-util's `FutureExt`.
pub trait FutureExt: Future {
    /// As [`time::timeout`](timeout).
    #[inline]
    fn timeout(self, duration: Duration) -> Timeout<Self>
    where
        Self: Sized,
    {
        timeout(duration, self)
    }

    /// As [`time::timeout_at`](timeout_at).
    #[inline]
    fn timeout_at(self, deadline: Instant) -> Timeout<Self>
    where
        Self: Sized,
    {
        timeout_at(deadline, self)
    }
}

impl<F: Future + ?Sized> FutureExt for F {}

impl Timer {
    /// As [`time::timeout`](timeout), on this timer.
    #[inline]
    pub fn timeout<F: IntoFuture>(&self, duration: Duration, future: F) -> Timeout<F::IntoFuture> {
        Timeout { limit: self.sleep(duration), future: future.into_future() }
    }

    /// As [`time::timeout_at`](timeout_at), on this timer.
    #[inline]
    pub fn timeout_at<F: IntoFuture>(&self, deadline: impl Into<Instant>, future: F) -> Timeout<F::IntoFuture> {
        Timeout { limit: self.sleep_until(deadline), future: future.into_future() }
    }
}

pin_project_lite::pin_project! {
    /// A future's output, or [`Elapsed`] if its deadline comes first.
    ///
    /// The future is polled before the deadline is looked at, so one that is ready wins even when it is late, and
    /// never touches the timer.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited or polled"]
    pub struct Timeout<T> {
        #[pin]
        future: T,
        limit: Sleep,
    }
}

impl<T> Timeout<T> {
    /// The future inside.
    pub fn get_ref(&self) -> &T {
        &self.future
    }

    /// The future inside.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.future
    }

    /// The future inside, with no deadline any more.
    pub fn into_inner(self) -> T {
        self.future
    }
}

impl<T: Future> Future for Timeout<T> {
    type Output = Result<T::Output, Elapsed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        match this.future.poll(context) {
            Poll::Ready(output) => Poll::Ready(Ok(output)),
            Poll::Pending => Pin::new(this.limit).poll(context).map(|()| Err(Elapsed(()))),
        }
    }
}
