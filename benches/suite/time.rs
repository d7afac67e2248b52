//! `time` against tokio, pingora-timeout and async-io, all inside a tokio runtime as a server would use them.

use std::future::{pending, poll_fn, ready};
use std::hint::black_box;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use futures::FutureExt;
use tickwheel::Timer;
use tokio::runtime::{Builder, Runtime};

use super::{Case, OURS, Run, per_op, size_label};

/// Under the 15 minutes beyond which pingora-timeout hands over to tokio.
const TIMEOUT: Duration = Duration::from_secs(30);
const OPS: usize = 500_000;

trait Timeouts: 'static {
    const NAME: &'static str;
    fn sleep(duration: Duration) -> impl Future<Output = ()> + Send;
    fn timeout<F: Future + Send>(duration: Duration, future: F) -> impl Future<Output = Option<F::Output>> + Send;

    fn configure(_runtime: &mut Builder) {}
}

macro_rules! timeouts {
    ($type:ident, $name:expr, $sleep:path, $timeout:path $(, $configure:item)?) => {
        struct $type;

        impl Timeouts for $type {
            const NAME: &'static str = $name;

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
timeouts!(Tokio, "tokio", tokio::time::sleep, tokio::time::timeout);
timeouts!(Pingora, "pingora-timeout", pingora_timeout::sleep, pingora_timeout::timeout);
timeouts!(AsyncIo, "async-io", async_io_sleep, async_io_timeout);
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

fn async_io_sleep(duration: Duration) -> impl Future<Output = ()> {
    async_io::Timer::after(duration).map(drop)
}

fn async_io_timeout<F: Future>(limit: Duration, future: F) -> impl Future<Output = Result<F::Output, ()>> {
    smol::future::or(future.map(Ok), async_io_sleep(limit).map(Err))
}

fn runtime<T: Timeouts>(threads: usize) -> Runtime {
    let mut builder = Builder::new_multi_thread();
    T::configure(builder.worker_threads(threads).enable_all());
    builder.build().unwrap()
}

fn in_task<T: Send + 'static>(runtime: &Runtime, future: impl Future<Output = T> + Send + 'static) -> T {
    runtime.block_on(runtime.spawn(future)).unwrap()
}

async fn arm(mut future: impl Future + Unpin) {
    assert!(futures::poll!(&mut future).is_pending());
}

/// Wall time per `op`, with a task on each thread that yields now and then, so that deferred work is paid for.
fn on_workers<T: Timeouts, F>(threads: usize, beside: usize, op: fn() -> F) -> f64
where
    F: Future<Output = ()> + Send + 'static,
{
    const RUN: usize = 100;
    let runtime = runtime::<T>(threads);
    in_task(&runtime, async move {
        // The first is earlier than those under test, which spares tokio waking its driver for each.
        let delays = (0..beside as u32).map(|id| TIMEOUT * 2 / 3 + Duration::from_micros(60) * id);
        let mut others: Vec<_> = delays.map(|delay| Box::pin(T::sleep(delay))).collect();
        for other in &mut others {
            arm(other).await;
        }
        let work = move || async move {
            for _ in 0..OPS / threads / RUN {
                for _ in 0..RUN {
                    op().await;
                }
                tokio::task::consume_budget().await;
            }
        };
        let start = Instant::now();
        futures::future::try_join_all((0..threads).map(|_| tokio::spawn(work()))).await.unwrap();
        per_op(start.elapsed(), OPS / threads / RUN * threads * RUN)
    })
}

fn armed_and_dropped<T: Timeouts>(threads: usize, beside: usize) -> f64 {
    on_workers::<T, _>(threads, beside, || {
        poll_fn(|context| {
            let timeout = pin!(T::timeout(black_box(TIMEOUT), pending::<()>()));
            assert!(timeout.poll(context).is_pending());
            Poll::Ready(())
        })
    })
}

fn around_ready<T: Timeouts>() -> f64 {
    on_workers::<T, _>(1, 0, || {
        poll_fn(|context| {
            let mut timeout = pin!(T::timeout(black_box(TIMEOUT), ready(7)));
            black_box(&mut timeout).as_mut().poll(context).map(|output| assert_eq!(output, Some(7)))
        })
    })
}

/// CPU time per task, over all threads, for 100,000 tasks that each sleep for up to a second.
fn sleeps_that_fire<T: Timeouts>(seed: u64) -> f64 {
    const TASKS: usize = 100_000;
    let runtime = runtime::<T>(2);
    let mut random = fastrand::Rng::with_seed(seed);
    let start = ProcessTime::now();
    in_task(&runtime, async move {
        let delays = (0..TASKS).map(|_| Duration::from_micros(random.u64(..1_000_000)));
        let tasks: Vec<_> = delays.map(|delay| tokio::spawn(async move { T::sleep(delay).await })).collect();
        for task in tasks {
            task.await.unwrap();
        }
    });
    per_op(start.elapsed(), TASKS)
}

/// A percentile of how late a task on an idle runtime resumes, from sleeps of 1 to 3 ms.
fn lateness<T: Timeouts, F>(percent: usize, seed: u64, sleep: impl Fn(Duration) -> F + Send + 'static) -> f64
where
    F: Future<Output = ()> + Send,
{
    const SAMPLES: usize = 300;
    let mut random = fastrand::Rng::with_seed(seed);
    in_task(&runtime::<T>(1), async move {
        let mut late = Vec::new();
        for _ in 0..SAMPLES {
            let (delay, start) = (Duration::from_micros(random.u64(1000..3000)), Instant::now());
            sleep(delay).await;
            late.push(start.elapsed().checked_sub(delay).expect("never early"));
        }
        late.sort();
        per_op(late[SAMPLES * percent / 100], 1)
    })
}

/// Resets 1,000 armed sleeps in turn, as a server does its idle timeouts.
macro_rules! sleep_reset {
    ($time:ident) => {
        Box::new(|_| {
            in_task(&runtime::<Tokio>(1), async {
                let mut sleeps: Vec<_> = (0..1000).map(|_| Box::pin($time::time::sleep(TIMEOUT))).collect();
                for sleep in &mut sleeps {
                    arm(sleep).await;
                }
                let start = Instant::now();
                for id in 0..OPS {
                    sleeps[id % 1000].as_mut().reset($time::time::Instant::now() + TIMEOUT);
                }
                assert!(sleeps.iter().all(|sleep| !sleep.is_elapsed()));
                per_op(start.elapsed(), OPS)
            })
        }) as Run
    };
}

/// `$op` on a random item of a queue that has `$live`.
macro_rules! delay_queues {
    ($name:literal, $live:expr, |$queue:ident, $key:ident, $id:ident| $op:expr) => {
        Case {
            name: format!("time/DelayQueue {}/{}", $name, size_label($live)),
            contenders: vec![
                (OURS, delay_queues!(tickwheel, $live, $queue, $key, $id, $op)),
                ("tokio-util", delay_queues!(tokio_util, $live, $queue, $key, $id, $op)),
            ],
            standard: false,
        }
    };
    ($crate_name:ident, $live:expr, $queue:ident, $key:ident, $id:ident, $op:expr) => {
        Box::new(move |seed| {
            in_task(&runtime::<Tokio>(1), async move {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut $queue = $crate_name::time::DelayQueue::new();
                let mut keys: Vec<_> =
                    (0..$live).map(|id| $queue.insert(id, TIMEOUT - TIMEOUT.mul_f64(random.f64() / 2.0))).collect();
                let start = Instant::now();
                for _ in 0..OPS {
                    let $id = random.usize(..$live);
                    let $key = &mut keys[$id];
                    $op;
                }
                assert_eq!($queue.len(), $live);
                per_op(start.elapsed(), OPS)
            })
        }) as Run
    };
}

macro_rules! every_peer {
    ($name:expr, $run:ident($($argument:expr),*)) => {
        Case {
            name: $name.into(),
            contenders: vec![
                (Ours::NAME, Box::new(move |_| $run::<Ours>($($argument),*)) as Run),
                (Tokio::NAME, Box::new(move |_| $run::<Tokio>($($argument),*))),
                #[cfg(tokio_unstable)]
                (TokioAlt::NAME, Box::new(move |_| $run::<TokioAlt>($($argument),*))),
                (Pingora::NAME, Box::new(move |_| $run::<Pingora>($($argument),*))),
                (AsyncIo::NAME, Box::new(move |_| $run::<AsyncIo>($($argument),*))),
            ],
            standard: false,
        }
    };
}

pub fn cases() -> Vec<Case> {
    let pair = |name: &str, ours: Run, peer: &'static str, theirs: Run| Case {
        name: format!("time/{name}"),
        contenders: vec![(OURS, ours), (peer, theirs)],
        standard: false,
    };
    let mut cases = Vec::new();
    for (beside, threads) in [(0, 1), (1, 1), (1, 2), (1, 8), (1, 64), (1_000_000, 1), (1_000_000, 2), (1_000_000, 8)] {
        let name = format!("time/timeout armed and dropped, {} pending/{threads}", size_label(beside));
        cases.push(every_peer!(name, armed_and_dropped(threads, beside)));
    }
    cases.extend([
        every_peer!("time/timeout around a ready future/1", around_ready()),
        pair("Sleep::reset/1k", sleep_reset!(tickwheel), Tokio::NAME, sleep_reset!(tokio)),
        pair(
            "CPU for sleeps that fire/100k",
            Box::new(sleeps_that_fire::<Ours>),
            Tokio::NAME,
            Box::new(sleeps_that_fire::<Tokio>),
        ),
    ]);
    for live in [1000, 100_000, 1_000_000] {
        cases.push(delay_queues!("remove+insert", live, |queue, key, id| {
            assert_eq!(queue.remove(key).into_inner(), id);
            *key = queue.insert(id, TIMEOUT);
        }));
        cases.push(delay_queues!("reset", live, |queue, key, id| queue.reset(key, TIMEOUT)));
    }
    for percent in [50, 99] {
        let fine = move |seed| {
            let timer = Timer::builder().tick(Duration::from_micros(10)).start().unwrap();
            lateness::<Ours, _>(percent, seed, move |delay| timer.sleep(delay))
        };
        let default = move |seed| lateness::<Ours, _>(percent, seed, Ours::sleep);
        let tokio = move |seed| lateness::<Tokio, _>(percent, seed, Tokio::sleep);
        let async_io = move |seed| lateness::<AsyncIo, _>(percent, seed, AsyncIo::sleep);
        cases.push(pair(&format!("lateness, 1 ms tick/p{percent}"), Box::new(default), Tokio::NAME, Box::new(tokio)));
        cases.push(pair(
            &format!("lateness, 10 us tick/p{percent}"),
            Box::new(fine),
            AsyncIo::NAME,
            Box::new(async_io),
        ));
    }
    cases
}
