//! The async contenders, and the tokio runtimes that they all run on.

use std::future::pending;
use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use futures::FutureExt;
use tickwheel::Timer;
use tokio::runtime::{Builder, Runtime};

use crate::bench::BARE;
use crate::suite::OURS;

pub trait Timeouts: 'static {
    const NAME: &'static str;
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;
    fn timeout<F: Future + Send>(limit: Duration, future: F) -> impl Future<Output = Option<F::Output>> + Send;

    fn configure(_runtime: &mut Builder) {}
}

macro_rules! timeouts {
    ($type:ident, $name:expr, $sleep:expr, $timeout:expr $(, $configure:item)?) => {
        pub struct $type;

        impl Timeouts for $type {
            const NAME: &'static str = $name;

            #[inline(always)]
            fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
                $sleep(duration)
            }

            #[inline(always)]
            fn timeout<F: Future + Send>(limit: Duration, future: F) -> impl Future<Output = Option<F::Output>> + Send {
                $timeout(limit, future).map(Result::ok)
            }

            $($configure)?
        }
    };
}

timeouts!(Ours, OURS, tickwheel::time::sleep, tickwheel::time::timeout);
timeouts!(Own, OURS, |delay| own_timer().sleep(delay), |limit, future| own_timer().timeout(limit, future));
timeouts!(Tokio, "tokio", tokio::time::sleep, tokio::time::timeout);
timeouts!(Pingora, "pingora-timeout", pingora_timeout::sleep, pingora_timeout::timeout);
timeouts!(AsyncIo, "async-io", async_io_sleep, async_io_timeout);
timeouts!(Bare, BARE, |_| pending(), |_, future: F| future.map(Ok::<_, ()>));
#[cfg(tokio_unstable)]
timeouts!(
    TokioAlt,
    "tokio alt timer",
    tokio::time::sleep,
    tokio::time::timeout,
    fn configure(runtime: &mut Builder) {
        runtime.enable_alt_timer();
    }
);

/// The timer behind [`Own`], for a run that does not use the default settings.
pub static OWN_TIMER: OnceLock<Timer> = OnceLock::new();

fn own_timer() -> &'static Timer {
    OWN_TIMER.get().expect("the run has set its timer")
}

fn async_io_sleep(duration: Duration) -> impl Future<Output = ()> {
    async_io::Timer::after(duration).map(drop)
}

fn async_io_timeout<F: Future>(limit: Duration, future: F) -> impl Future<Output = Result<F::Output, ()>> {
    smol::future::or(future.map(Ok), async_io_sleep(limit).map(Err))
}

#[derive(Clone, Copy)]
pub enum Flavor {
    CurrentThread,
    Workers(usize),
}

impl Flavor {
    pub fn label(self) -> String {
        match self {
            Flavor::CurrentThread => "current thread".to_owned(),
            Flavor::Workers(1) => "1 worker".to_owned(),
            Flavor::Workers(workers) => format!("{workers} workers"),
        }
    }

    /// With I/O enabled, as a server's is.
    pub fn runtime<T: Timeouts>(self) -> Runtime {
        let mut builder = match self {
            Flavor::CurrentThread => Builder::new_current_thread(),
            Flavor::Workers(_) => Builder::new_multi_thread(),
        };
        if let Flavor::Workers(workers) = self {
            T::configure(builder.worker_threads(workers));
        }
        builder.enable_all().build().unwrap()
    }

    /// Runs `future` as a task, and waits for it.
    pub fn run<T: Timeouts, R: Send + 'static>(self, future: impl Future<Output = R> + Send + 'static) -> R {
        let runtime = self.runtime::<T>();
        runtime.block_on(runtime.spawn(future)).unwrap()
    }

    /// Calls `spawn` inside a runtime that goes on until the process ends, leaving this thread free to watch it.
    pub fn serve<T: Timeouts>(self, spawn: impl FnOnce() + Send + 'static) {
        thread::spawn(move || {
            self.runtime::<T>().block_on(async {
                spawn();
                pending::<()>().await;
            });
        });
    }
}

/// Whether tokio was built with `test-util`, which puts a lock in its clock and so would flatter us.
pub fn tokio_has_test_util() -> bool {
    // tokio's own `start_paused` is chosen over this one where it exists.
    #[allow(dead_code, reason = "unused when tokio has the method")]
    trait Absent {
        fn start_paused(&mut self, _: bool) {}
    }
    impl Absent for Builder {}
    size_of_val(&Builder::new_current_thread().start_paused(false)) > 0
}
