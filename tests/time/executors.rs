//! The same behaviour on each executor, with the real clock.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll};
use std::thread;

use futures::FutureExt;
use futures::future::BoxFuture;
use futures::task::SpawnExt;
use tickwheel::Timer;
use tickwheel::time::{self, DelayQueue, Duration, Instant};

use crate::support::{PATIENCE, ms, on_wake};

async fn keeps_time() {
    let start = Instant::now();
    time::sleep(ms(5)).await;
    assert!(time::timeout(ms(5), pending::<()>()).await.is_err());
    let mut interval = time::interval(ms(5));
    assert_eq!(interval.tick().await + ms(5), interval.tick().await);
    let mut queue = DelayQueue::new();
    queue.insert("item", ms(5));
    assert_eq!(poll_fn(|context| queue.poll_expired(context)).await.unwrap().into_inner(), "item");
    assert!(start.elapsed() >= ms(20));
}

async fn behaves(spawn: impl Fn(BoxFuture<'static, ()>)) {
    let start = Instant::now();
    keeps_time().await;

    // On one thread, these loops end only if they let the other task run.
    let other_task = || {
        let ran = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&ran);
        spawn(async move { flag.store(true, SeqCst) }.boxed());
        move || ran.load(SeqCst)
    };
    let has_run = other_task();
    assert!(loops_until(has_run, async || time::sleep(Duration::ZERO).await).await);
    let (has_run, mut overdue) = (other_task(), time::interval_at(start, Duration::from_nanos(1)));
    assert!(loops_until(has_run, async || _ = overdue.tick().await).await);
}

async fn loops_until(done: impl Fn() -> bool, mut step: impl AsyncFnMut()) -> bool {
    let start = Instant::now();
    while !done() && start.elapsed() < PATIENCE {
        step().await;
    }
    done()
}

#[test]
fn on_both_of_tokios_schedulers_without_its_timer() {
    for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()] {
        builder.build().unwrap().block_on(behaves(|task| drop(tokio::spawn(task))));
    }
}

#[test]
fn on_smol() {
    let executor = smol::LocalExecutor::new();
    smol::block_on(executor.run(behaves(|task| executor.spawn(task).detach())));
}

#[test]
fn on_the_futures_executor() {
    let mut pool = futures::executor::LocalPool::new();
    let spawner = pool.spawner();
    pool.run_until(behaves(|task| spawner.spawn(task).unwrap()));
}

/// Like monoio, this executor has a timer of its own, and loses a wake that comes from another thread.
#[test]
fn under_drive_on_an_executor_whose_wakers_stay_on_its_thread() {
    let (timer, driver) = Timer::builder().manual().unwrap();
    let alarm = &Cell::new(None);
    let executors_sleep = |deadline| {
        poll_fn(move |_| {
            alarm.set(Some(deadline));
            Poll::Pending
        })
    };
    let main = async move {
        let _entered = timer.enter();
        keeps_time().await;
        let (send, receive) = futures::channel::oneshot::channel();
        timer.schedule(ms(2), move || send.send(()).unwrap()).unwrap();
        receive.await.unwrap();
    };

    let (home, start) = (thread::current().id(), std::time::Instant::now());
    let mut tasks = [driver.drive(executors_sleep).boxed_local(), main.boxed_local()].map(Some);
    let woken = [(); 2].map(|()| Arc::new(AtomicBool::new(true)));
    let wakers = woken.clone().map(|woken| on_wake(move || _ = woken.fetch_or(thread::current().id() == home, SeqCst)));
    while tasks.iter().any(Option::is_some) {
        assert!(start.elapsed() < PATIENCE);
        if let Some(next) = woken.iter().position(|woken| woken.swap(false, SeqCst)) {
            tasks[next].take_if(|task| task.as_mut().poll(&mut Context::from_waker(&wakers[next])).is_ready());
        } else {
            let deadline: std::time::Instant = alarm.take().expect("a wake was lost");
            thread::sleep(deadline.saturating_duration_since(std::time::Instant::now()));
            wakers[0].wake_by_ref();
        }
    }
}
