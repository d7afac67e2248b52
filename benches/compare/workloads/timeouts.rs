//! Timeouts that never fire, which is what nearly all of a server's do.

use std::future::{pending, poll_fn, ready};
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::mpsc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use super::meter::{Counter, PATIENCE};
use super::runtimes::{AsyncIo, Flavor, Ours, Pingora, Timeouts, Tokio};
use crate::bench::{Bench, NANOS};
use crate::suite::per_op;

pub const TIMEOUT: Duration = Duration::from_millis(100);
/// Timeouts between two yields to the runtime, and in one message to the other worker.
pub const BATCH: usize = 1000;

/// Timeouts that were over at their first poll, which takes a stall of the whole thread.
static EXPIRED: Counter = Counter::new();

#[inline(always)]
fn arm(future: Pin<&mut impl Future>, waker: &Waker) {
    if future.poll(&mut Context::from_waker(waker)).is_ready() {
        EXPIRED.increment();
    }
}

/// Calls `batch` with this task's waker, and then yields so that the runtime can do what was deferred.
pub async fn with_waker(batch: impl FnOnce(&Waker)) {
    let waker = poll_fn(|context| context.waker().clone().into()).await;
    // Once a task has spent its budget, tokio's sleeps return at once without arming.
    tokio::task::unconstrained(async { batch(&waker) }).await;
    tokio::task::yield_now().await;
}

/// Calls `batch` for three timeouts, and says how many operations that was.
async fn batches(mut batch: impl FnMut(&Waker)) -> usize {
    let (start, mut ops) = (Instant::now(), 0);
    while start.elapsed() < 3 * TIMEOUT {
        with_waker(&mut batch).await;
        ops += BATCH;
    }
    assert!(EXPIRED.get() < 100, "timeouts ended early");
    ops
}

/// Keeps a sleep pending that is earlier than those under test, as a server nearly always has. Without one, tokio
/// wakes its driver for every timeout.
pub fn keep_an_earlier_sleep<T: Timeouts>() {
    tokio::spawn(async {
        loop {
            T::sleep(TIMEOUT / 2).await;
        }
    });
}

/// Wall time per `op`, with a task on each worker.
fn on_workers<T: Timeouts>(workers: usize, op: impl Fn(&Waker) + Copy + Send + 'static) -> [f64; 1] {
    Flavor::Workers(workers).run::<T, _>(async move {
        keep_an_earlier_sleep::<T>();
        let start = Instant::now();
        let tasks = (0..workers).map(|_| tokio::spawn(batches(move |waker| (0..BATCH).for_each(|_| op(waker)))));
        let ops = futures::future::try_join_all(tasks).await.unwrap();
        [per_op(start.elapsed(), ops.into_iter().sum())]
    })
}

fn armed_and_dropped<T: Timeouts>(workers: usize) -> [f64; 1] {
    on_workers::<T>(workers, |waker| arm(pin!(T::timeout(black_box(TIMEOUT), pending::<()>())), waker))
}

/// As [`armed_and_dropped`], but no two timeouts in a row are for the same task.
fn for_tasks_in_turn<T: Timeouts>() -> [f64; 1] {
    Flavor::Workers(1).run::<T, _>(async {
        keep_an_earlier_sleep::<T>();
        let tasks = (0..100).map(|_| tokio::spawn(poll_fn(|context| context.waker().clone().into())));
        let wakers: Vec<Waker> = futures::future::try_join_all(tasks).await.unwrap();
        let op = |waker| arm(pin!(T::timeout(black_box(TIMEOUT), pending::<()>())), waker);
        let start = Instant::now();
        let ops = batches(|_| wakers.iter().cycle().take(BATCH).for_each(op)).await;
        [per_op(start.elapsed(), ops)]
    })
}

fn around_ready<T: Timeouts>() -> [f64; 1] {
    on_workers::<T>(1, |waker| {
        let mut timeout = pin!(T::timeout(black_box(TIMEOUT), ready(7)));
        assert_eq!(black_box(&mut timeout).as_mut().poll(&mut Context::from_waker(waker)), Some(7).into());
    })
}

/// The boxes that hold the timeouts go round between the workers, so that the allocator is not what is timed.
fn dropped_elsewhere<T: Timeouts>() -> [f64; 1] {
    let (send_armed, armed) = mpsc::channel::<Vec<Pin<Box<Option<_>>>>>();
    let (send_empty, empty) = mpsc::channel::<Vec<_>>();
    (0..8).for_each(|_| send_empty.send((0..BATCH).map(|_| Box::pin(None)).collect()).unwrap());

    let runtime = Flavor::Workers(2).runtime::<T>();
    // It never yields, so it keeps one worker to itself and every other task runs on the second.
    let dropper = runtime.spawn(async move {
        for mut batch in armed {
            batch.iter_mut().for_each(|slot| slot.set(None));
            // The other task stops listening when it has finished.
            _ = send_empty.send(batch);
        }
    });
    let start = Instant::now();
    let armer = runtime.spawn(async move {
        keep_an_earlier_sleep::<T>();
        let arm_batch = move |waker: &Waker| {
            let mut batch = empty.recv_timeout(PATIENCE).unwrap();
            for slot in &mut batch {
                slot.set(Some(T::timeout(black_box(TIMEOUT), pending::<()>())));
                arm(slot.as_mut().as_pin_mut().unwrap(), waker);
            }
            send_armed.send(batch).unwrap();
        };
        batches(arm_batch).await
    });
    let (ops, ()) = runtime.block_on(futures::future::try_join(armer, dropper)).unwrap();
    [per_op(start.elapsed(), ops)]
}

/// Postpones each of a thousand armed sleeps in turn, as a server does its idle timeouts.
macro_rules! postpone {
    ($library:ident) => {
        |_| {
            Flavor::Workers(1).run::<Tokio, _>(async {
                let mut sleeps: Vec<_> = (0..BATCH).map(|_| Box::pin($library::time::sleep(TIMEOUT))).collect();
                let start = Instant::now();
                let ops = batches(|waker| {
                    for sleep in &mut sleeps {
                        sleep.as_mut().reset($library::time::Instant::now() + TIMEOUT);
                        arm(sleep.as_mut(), waker);
                    }
                });
                let ops = ops.await;
                [per_op(start.elapsed(), ops)]
            })
        }
    };
}

macro_rules! every_peer {
    ($name:expr, $run:ident($($argument:expr),*)) => {{
        let bench = Bench::new(format!("timeouts/{}", $name), NANOS)
            .with(Ours::NAME, move |_| $run::<Ours>($($argument),*))
            .with(Tokio::NAME, move |_| $run::<Tokio>($($argument),*))
            .with(Pingora::NAME, move |_| $run::<Pingora>($($argument),*))
            .with(AsyncIo::NAME, move |_| $run::<AsyncIo>($($argument),*));
        #[cfg(tokio_unstable)]
        let bench = bench.with(super::runtimes::TokioAlt::NAME, move |_| $run::<super::runtimes::TokioAlt>($($argument),*));
        bench
    }};
}

pub fn benches() -> Vec<Bench> {
    let armed = |workers| {
        every_peer!(format!("armed and dropped/{}", Flavor::Workers(workers).label()), armed_and_dropped(workers))
    };
    vec![
        armed(1),
        armed(2),
        armed(8),
        every_peer!("armed and dropped/tasks in turn", for_tasks_in_turn()),
        every_peer!("dropped on another worker", dropped_elsewhere()),
        every_peer!("around a ready future", around_ready()),
        Bench::new("timeouts/sleep reset and polled", NANOS)
            .with(Ours::NAME, postpone!(tickwheel))
            .with(Tokio::NAME, postpone!(tokio)),
    ]
}
