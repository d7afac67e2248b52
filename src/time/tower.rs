//! A timeout as tower middleware.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tower::timeout::error::Elapsed;
use tower::{BoxError, Layer, Service};

use super::timeout::{Timeout, timeout};

/// Gives each request a time limit, in place of `tower::timeout::TimeoutLayer`.
///
/// A request that runs out of time fails with tower's own [`Elapsed`] in a [`BoxError`], so error handling stays as
/// it is. Each call uses the timer that is [current](crate::Timer::enter) when it is made.
///
/// ```
/// # use std::{convert::Infallible, future::pending, time::Duration};
/// use tower::{ServiceBuilder, ServiceExt, timeout::error::Elapsed};
///
/// # tickwheel::ManualClock::new().block_on(async |_| {
/// let service = ServiceBuilder::new()
///     .layer(tickwheel::time::TimeoutLayer::new(Duration::from_secs(30)))
///     .service_fn(|_request: &str| pending::<Result<String, Infallible>>());
/// assert!(service.oneshot("ping").await.unwrap_err().is::<Elapsed>());
/// # });
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TimeoutLayer {
    limit: Duration,
}

impl TimeoutLayer {
    /// A layer that allows `timeout` from each call until its response.
    pub const fn new(timeout: Duration) -> TimeoutLayer {
        TimeoutLayer { limit: timeout }
    }
}

impl<S> Layer<S> for TimeoutLayer {
    type Service = TimeoutService<S>;

    fn layer(&self, inner: S) -> TimeoutService<S> {
        TimeoutService::new(inner, self.limit)
    }
}

/// The service that a [`TimeoutLayer`] makes, in place of `tower::timeout::Timeout`.
#[derive(Clone, Copy, Debug)]
pub struct TimeoutService<S> {
    inner: S,
    limit: Duration,
}

impl<S> TimeoutService<S> {
    /// Allows `timeout` from each call of `inner` until its response. Waiting for it to be ready does not count.
    pub const fn new(inner: S, timeout: Duration) -> Self {
        TimeoutService { inner, limit: timeout }
    }

    /// The service inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    /// The service inside.
    pub fn get_mut(&mut self) -> &mut S {
        &mut self.inner
    }

    /// The service inside, with no time limit any more.
    pub fn into_inner(self) -> S {
        self.inner
    }
}

impl<S: Service<Request, Error: Into<BoxError>>, Request> Service<Request> for TimeoutService<S> {
    type Response = S::Response;
    type Error = BoxError;
    type Future = ResponseFuture<S::Future>;

    #[inline]
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(context).map_err(Into::into)
    }

    #[inline]
    fn call(&mut self, request: Request) -> Self::Future {
        ResponseFuture { response: timeout(self.limit, self.inner.call(request)) }
    }
}

pin_project_lite::pin_project! {
    /// The response of a [`TimeoutService`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are awaited or polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        response: Timeout<F>,
    }
}

impl<F: Future<Output = Result<T, E>>, T, E: Into<BoxError>> Future for ResponseFuture<F> {
    type Output = Result<T, BoxError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.project().response.poll(context).map(|outcome| match outcome {
            Ok(response) => response.map_err(Into::into),
            Err(_) => Err(Elapsed::new().into()),
        })
    }
}
