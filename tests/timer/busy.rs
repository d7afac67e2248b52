//! The default tick under load. Only the system's clock batches, so these assert what no delay can make untrue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tickwheel::{Builder, Timer};

use crate::support::*;

const TICK: Duration = Duration::from_micros(100);

/// Turns a timer that has a task on each tick for 200 ms, whenever it asks. Returns the turns and the time they took.
fn turns_for_a_task_each_tick(builder: Builder) -> (u32, Duration) {
    let ((timer, mut driver), log) = (builder.manual().unwrap(), Log::new());
    let start = Instant::now() + ms(20);
    (0..2000).rev().for_each(|tick| _ = timer.schedule(start + TICK * tick, log.task(tick)).unwrap());
    let mut turns = 0;
    while let Some(next) = driver.turn() {
        turns += 1;
        while Instant::now() < next {
            std::hint::spin_loop();
        }
    }
    assert!(log.take().into_iter().eq(0..2000), "the order is by the fine tick");
    (turns, start.elapsed())
}

#[test]
fn a_busy_driver_turns_about_a_thousand_times_a_second() {
    let (turns, took) = turns_for_a_task_each_tick(Timer::builder());
    assert!(u128::from(turns) < took.as_millis() + 50, "{turns} turns in {took:?}");
}

#[test]
fn a_tick_that_is_set_is_kept_however_busy_the_driver() {
    let (timer, mut driver) = Timer::builder().tick(TICK).manual().unwrap();
    let start = Instant::now();
    (0..2000).for_each(|tick| _ = timer.schedule(start + TICK * tick, || ()).unwrap());
    while let Some(next) = driver.turn() {
        assert!(next <= Instant::now() + TICK);
    }
}

#[test]
fn one_loop_of_short_delays_is_never_put_off() {
    let (timer, mut driver) = Timer::builder().manual().unwrap();
    for _ in 0..300 {
        let due = Instant::now() + 2 * TICK;
        timer.schedule(due, || ()).unwrap();
        while let Some(next) = driver.turn() {
            assert!(next <= due + TICK);
        }
    }
}

#[test]
fn a_busy_timer_wakes_sleeps_that_nobody_polls() {
    let (timer, woken) = (Timer::new(), Arc::new(AtomicUsize::new(0)));
    let count = Arc::clone(&woken);
    let waker = on_wake(move || _ = count.fetch_add(1, Relaxed));
    let mut sleeps: Vec<_> = (0..20_000).map(|n| Box::pin(timer.sleep(ms(100) + TICK * n / 20))).collect();
    let poll = |sleep: &mut std::pin::Pin<Box<tickwheel::time::Sleep>>| {
        sleep.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending()
    };
    let waiting = sleeps.iter_mut().map(poll).filter(|&pending| pending).count();
    eventually(|| woken.load(Relaxed) >= waiting);
    assert_eq!(timer.stats().sleeps, 0);
}

#[test]
fn a_busy_timer_ends_every_sleep_on_two_runtimes_and_none_early() {
    let timer = Timer::new();
    let sleepers = async |timer: Timer| {
        let sleeper = |seed| {
            let (timer, mut random) = (timer.clone(), fastrand::Rng::with_seed(seed));
            tokio::spawn(async move {
                for _ in 0..10 {
                    let due = Instant::now() + Duration::from_micros(random.u64(..20_000));
                    timer.sleep_until(due).await;
                    assert!(Instant::now() >= due);
                }
            })
        };
        let all = futures::future::try_join_all((0..2000).map(sleeper));
        tokio::time::timeout(PATIENCE, all).await.unwrap().unwrap();
    };
    std::thread::scope(|scope| {
        for mut builder in [tokio::runtime::Builder::new_current_thread(), tokio::runtime::Builder::new_multi_thread()]
        {
            let timer = timer.clone();
            scope.spawn(move || builder.enable_time().build().unwrap().block_on(sleepers(timer)));
        }
    });
    assert_eq!(timer.stats().sleeps, 0);
}

/// A default timer that a quick repeat keeps over its limit of turns.
fn busy_timer() -> Timer {
    let timer = Timer::builder().runner(tickwheel::runner::Inline).start().unwrap();
    timer.repeat(ms(0), tickwheel::Cadence::SkipMissed(2 * TICK), |_| ()).unwrap();
    eventually(|| timer.stats().fired > 50);
    timer
}

#[test]
fn a_sleep_never_calls_another_type_of_waker_from_its_poll() {
    let (timer, threads) = (busy_timer(), Log::new());
    for _ in 0..30 {
        let (due, log) = (Instant::now() + ms(3), threads.clone());
        let (first, mut second) = (timer.sleep_until(due), Box::pin(timer.sleep_until(due)));
        let other = on_wake(move || log.push(std::thread::current().id()));
        let mut waits = None;
        futures::executor::block_on(futures::future::join(first, async {
            waits = Some(second.as_mut().poll(&mut std::task::Context::from_waker(&other)).is_pending());
        }));
        let mut woken_on = Vec::new();
        eventually(|| {
            woken_on = threads.take();
            waits == Some(false) || !woken_on.is_empty()
        });
        assert!(!woken_on.contains(&std::thread::current().id()));
    }
}

#[test]
fn a_sleep_does_not_wait_for_the_task_whose_sleep_woke_it() {
    let (timer, runtime) =
        (busy_timer(), tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap());
    for _ in 0..30 {
        let (due, woken) = (Instant::now() + ms(3), Arc::new(AtomicUsize::new(0)));
        // Each blocks its worker until the other has woken too.
        let tasks = [(); 2].map(|()| {
            let (sleep, woken) = (timer.sleep_until(due), Arc::clone(&woken));
            runtime.spawn(async move {
                sleep.await;
                woken.fetch_add(1, Relaxed);
                eventually(|| woken.load(Relaxed) == 2);
            })
        });
        runtime.block_on(futures::future::try_join_all(tasks)).unwrap();
    }
}

#[cfg(feature = "test-util")]
#[tokio::test(start_paused = true)]
async fn a_driven_timer_lets_paused_time_advance_past_its_own_clock() {
    let (timer, driver) = Timer::builder().manual().unwrap();
    tokio::spawn(driver.drive(|at| tokio::time::sleep_until(at.into())));
    timer.schedule(ms(20_000), || ()).unwrap();
    tokio::time::sleep(ms(3_600_000)).await;
    assert!(timer.stats().wakeups < 50, "{} turns", timer.stats().wakeups);
}
