//! Async handlers, each run as a tokio task.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tracing::Instrument;

use super::attempt::{Attempt, HandlerResult, as_handler};
use crate::jobs::error::describe;
use crate::jobs::trigger::{Listener, Signal, Trigger};

pub(in crate::jobs) type Async =
    Arc<dyn Fn(Trigger) -> Pin<Box<dyn Future<Output = HandlerResult> + Send>> + Send + Sync>;

/// Beside its task, so that a shutdown can drop it even while it blocks the runtime's only thread.
pub(super) type SharedFuture = Mutex<Option<Pin<Box<dyn Future<Output = ()> + Send>>>>;

pub(super) fn future_of(attempt: Attempt, handler: Async) -> SharedFuture {
    Mutex::new(Some(Box::pin(async move {
        // Declared first, so dropped last: the run has not ended until the handler's destructors have.
        let mut attempt = attempt;
        let (span, trigger) = (attempt.begin(), attempt.trigger.clone());
        let result = {
            let mut run = pin!(async { handler(trigger).await.map_err(|error| describe(&*error)) }.instrument(span));
            poll_fn(|context| match as_handler(|| run.as_mut().poll(context)) {
                Ok(poll) => poll.map(Ok),
                Err(panic) => Poll::Ready(Err(panic)),
            })
            .await
        };
        if !matches!(result, Ok(Ok(()))) {
            // A runtime that is stopping makes its timers and sockets fail. It will not poll this again, so then the
            // run counts as interrupted.
            tokio::task::yield_now().await;
        }
        attempt.finish(result);
    })))
}

/// One task spawns them all. From outside the runtime, each spawn would take its shared queue and might wake a worker.
pub(super) fn spawn_all(runtime: &Handle, runs: Vec<(Arc<SharedFuture>, Arc<Signal>)>) {
    runtime.spawn(async move { runs.into_iter().for_each(|(future, signal)| spawn(future, signal)) });
}

fn spawn(future: Arc<SharedFuture>, signal: Arc<Signal>) {
    let mut listener = Listener::new(&signal);
    tokio::spawn(poll_fn(move |context| {
        let mut future = future.lock();
        if let Some(run) = future.as_mut().filter(|_| !signal.notice())
            && run.as_mut().poll(context).is_pending()
        {
            listener.wake_on_cancel(context.waker());
            if !signal.notice() {
                return Poll::Pending;
            }
        }
        *future = None;
        Poll::Ready(())
    }));
}
