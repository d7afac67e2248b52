//! Where each kind of handler runs, and how a run is cancelled there.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;

use super::attempt::{Attempt, Blocking};
#[cfg(feature = "tokio")]
use super::tasks::{self, Async, SharedFuture};
use super::threads::{Task, Threads};
use crate::Timer;
use crate::jobs::node::Cancel;
use crate::jobs::trigger::Signal;

pub(in crate::jobs) enum Handler {
    Blocking(Blocking),
    #[cfg(feature = "tokio")]
    Async(Async),
}

pub(super) struct Handlers {
    /// In the order of the node's.
    pub handlers: Vec<Handler>,
    /// If the user gave a timer, blocking handlers are its tasks.
    pub timer: Option<Timer>,
    /// Unless there are no handlers.
    pub threads: Option<Threads>,
    #[cfg(feature = "tokio")]
    pub runtime: Option<tokio::runtime::Handle>,
}

/// An attempt that is ready to be launched.
pub(super) enum Ready {
    Blocking(Arc<Mutex<Option<Attempt>>>, Blocking),
    #[cfg(feature = "tokio")]
    Async(Arc<SharedFuture>, Arc<Signal>),
}

/// The means to cancel an attempt. It does not keep the attempt from being dropped with its task.
#[derive(Clone)]
pub(super) struct Running {
    signal: Arc<Signal>,
    body: Body,
}

#[derive(Clone)]
enum Body {
    Blocking(Weak<Mutex<Option<Attempt>>>),
    #[cfg(feature = "tokio")]
    Async(Weak<SharedFuture>),
}

impl Handlers {
    /// Runs none of the user's code, and so may be called under a lock.
    pub(super) fn prepare(&self, attempt: Attempt) -> (Ready, Running) {
        let signal = Arc::clone(&attempt.trigger.signal);
        match &self.handlers[attempt.handler] {
            Handler::Blocking(handler) => {
                let attempt = Arc::new(Mutex::new(Some(attempt)));
                let body = Body::Blocking(Arc::downgrade(&attempt));
                (Ready::Blocking(attempt, Arc::clone(handler)), Running { signal, body })
            }
            #[cfg(feature = "tokio")]
            Handler::Async(handler) => {
                let future = Arc::new(tasks::future_of(attempt, Arc::clone(handler)));
                let body = Body::Async(Arc::downgrade(&future));
                (Ready::Async(future, Arc::clone(&signal)), Running { signal, body })
            }
        }
    }

    pub(super) fn launch(&self, attempts: Vec<Ready>) {
        let mut for_threads: Vec<Task> = Vec::new();
        #[cfg(feature = "tokio")]
        let mut for_runtime = Vec::new();
        for ready in attempts {
            match ready {
                Ready::Blocking(attempt, handler) => {
                    let task = move || {
                        let attempt = attempt.lock().take();
                        attempt.into_iter().for_each(|attempt| attempt.call(&handler));
                    };
                    match &self.timer {
                        // A refusal drops the attempt, which tells the node.
                        Some(timer) => _ = timer.schedule(Duration::ZERO, task),
                        None => for_threads.push(Box::new(task)),
                    }
                }
                #[cfg(feature = "tokio")]
                Ready::Async(future, signal) => for_runtime.push((future, signal)),
            }
        }
        #[cfg(feature = "tokio")]
        if !for_runtime.is_empty() {
            tasks::spawn_all(self.runtime.as_ref().expect("`start` found a runtime"), for_runtime);
        }
        if let Some(threads) = self.threads.as_ref().filter(|_| !for_threads.is_empty()) {
            threads.run(for_threads);
        }
    }

    /// A shutdown may be holding up the very thread that would see the cancellation, so nothing is left to that.
    #[cfg_attr(not(feature = "tokio"), allow(unused_variables))]
    pub(super) fn cancel(&self, running: Running, why: Cancel, is_stopping: bool) {
        running.signal.cancel(why);
        match running.body {
            Body::Blocking(attempt) => {
                let uncalled = attempt.upgrade().and_then(|attempt| attempt.lock().take());
                drop(uncalled);
            }
            #[cfg(feature = "tokio")]
            Body::Async(future) => {
                if let (true, Some(threads), Some(runtime)) = (is_stopping, &self.threads, self.runtime.clone()) {
                    threads.run(vec![Box::new(move || {
                        let _context = runtime.enter();
                        future.upgrade().inspect(|future| *future.lock() = None);
                    })]);
                }
            }
        }
    }
}
