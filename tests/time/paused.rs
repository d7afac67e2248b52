//! The feature `test-util`: each item of `time` under tokio's paused clock.

use std::future::{pending, poll_fn};
use std::io::ErrorKind;
use std::pin::Pin;
use std::thread;

use tickwheel::time::{self, DelayQueue, Duration, FutureExt, IdleTimeout, Instant, MissedTickBehavior};
use tickwheel::{ManualClock, Timer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

/// Fails a future that virtual time leaves waiting. The limit is tokio's, so it cannot share a fault of ours.
async fn within_a_year<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(365 * 24 * HOUR, future).await.expect("it is woken in virtual time")
}

fn paused_runtime() -> Runtime {
    Builder::new_current_thread().enable_time().start_paused(true).build().unwrap()
}

fn paused(test: impl Future<Output = ()>) {
    paused_runtime().block_on(within_a_year(test));
}

#[test]
fn sleeps_take_exactly_their_time_and_instant_is_tokios() {
    paused(async {
        let start = Instant::now();
        time::sleep(HOUR).await;
        time::sleep_until(start + 2 * HOUR).await;
        assert_eq!(start.elapsed(), 2 * HOUR);
        assert_eq!((time::now(), Instant::now().into()), (start + 2 * HOUR, tokio::time::Instant::now()));
    });
}

#[test]
fn advance_wakes_a_sleep_at_its_deadline_and_not_before() {
    paused(async {
        let (start, mut sleep, probe) = (Instant::now(), time::sleep(ms(10)), Probe::new());
        assert_eq!((probe.poll(&mut sleep).is_ready(), sleep.deadline()), (false, start + ms(10)));
        time::advance(ms(9)).await;
        assert_eq!((probe.wakes(), sleep.is_elapsed()), (0, false));
        time::advance(ms(1)).await;
        assert_eq!((probe.wakes(), sleep.is_elapsed()), (1, true));
    });
}

#[test]
fn real_time_does_not_end_a_sleep() {
    paused(async {
        let (mut sleep, probe) = (time::sleep(ms(1)), Probe::new());
        assert!(probe.poll(&mut sleep).is_pending());
        thread::sleep(ms(10));
        assert_eq!((probe.wakes(), probe.poll(&mut sleep).is_ready()), (0, false));
    });
}

#[test]
fn a_reset_moves_the_wake_without_another_poll_even_from_never() {
    paused(async {
        let (mut sleep, probe) = (time::sleep(Duration::MAX), Probe::new());
        assert!(probe.poll(&mut sleep).is_pending());
        Pin::new(&mut sleep).reset(Instant::now() + ms(5));
        Pin::new(&mut sleep).reset_after(ms(20));
        time::advance(ms(19)).await;
        assert_eq!(probe.wakes(), 0);
        time::advance(ms(1)).await;
        assert_eq!(probe.wakes(), 1);
    });
}

#[test]
fn spawned_tasks_on_both_kinds_of_timer_wake_in_order() {
    paused(async {
        let (start, log) = (Instant::now(), Log::new());
        for hours in [4, 1, 3, 2] {
            let log = log.clone();
            tokio::spawn(async move {
                if hours % 2 == 0 {
                    time::sleep(hours * HOUR).await
                } else {
                    tokio::time::sleep(hours * HOUR).await
                }
                log.push(start.elapsed());
            });
        }
        time::sleep(5 * HOUR).await;
        assert_eq!(log.take(), [1, 2, 3, 4].map(|hours| hours * HOUR));
    });
}

#[test]
fn a_timeout_of_either_kind_is_right_around_a_sleep_of_the_other() {
    paused(async {
        let start = Instant::now();
        assert!(tokio::time::timeout(ms(30_000), time::sleep(ms(50))).await.is_ok());
        assert!(tokio::time::timeout(ms(50), time::sleep(ms(51))).await.is_err());
        assert!(time::timeout(ms(51), tokio::time::sleep(ms(50))).await.is_ok());
        assert!(time::timeout_at(start + ms(200), tokio::time::sleep(ms(51))).await.is_err());
        assert!(pending::<()>().timeout(ms(50)).await.is_err());
        assert!(pending::<()>().timeout_at(start + ms(300)).await.is_err());
        assert_eq!(start.elapsed(), ms(300));
    });
}

#[test]
fn an_interval_keeps_to_its_missed_tick_behavior() {
    use MissedTickBehavior::{Burst, Delay, Skip};

    for (behavior, expected) in [(Burst, [250, 250, 300]), (Delay, [250, 350, 450]), (Skip, [250, 300, 400])] {
        paused(async {
            let (start, mut interval) = (Instant::now(), time::interval(ms(100)));
            interval.set_missed_tick_behavior(behavior);
            assert_eq!(interval.tick().await, start);
            time::advance(ms(250)).await;
            for millis in expected {
                interval.tick().await;
                assert_eq!(start.elapsed(), ms(millis));
            }
            assert_eq!(time::interval_at(start + HOUR, HOUR).tick().await, Instant::now());
        });
    }
}

#[test]
fn a_delay_queues_items_come_out_exactly_on_time() {
    paused(async {
        time::advance(HOUR).await;
        let (start, mut queue) = (Instant::now(), DelayQueue::new());
        let postponed = queue.insert(ms(300), ms(1));
        queue.insert(HOUR, HOUR);
        queue.insert_at(ms(7), start + ms(7));
        queue.reset(&postponed, ms(300));
        for delay in [ms(7), ms(300), HOUR] {
            let item = poll_fn(|context| queue.poll_expired(context)).await.unwrap();
            assert_eq!((start.elapsed(), item.deadline(), item.into_inner()), (delay, start + delay, delay));
        }
    });
}

#[test]
fn an_expiring_map_counts_virtual_time() {
    paused(async {
        let (start, mut sessions) = (Instant::now(), tickwheel::ExpiringMap::new(2 * HOUR));
        sessions.insert("ada", 1);
        time::sleep(HOUR).await;
        assert!(sessions.touch("ada").is_some());
        assert_eq!(poll_fn(|context| sessions.poll_expired(context)).await, Some(("ada", 1)));
        assert_eq!(start.elapsed(), 3 * HOUR);
    });
}

#[test]
fn an_idle_timeout_counts_virtual_time() {
    paused(async {
        let (start, (stream, mut peer)) = (Instant::now(), tokio::io::duplex(8));
        let mut stream = IdleTimeout::new(stream, 2 * HOUR);
        time::sleep(HOUR).await;
        peer.write_u8(1).await.unwrap();
        assert_eq!(stream.read_u16().await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(start.elapsed(), 3 * HOUR);
    });
}

#[cfg(feature = "tower")]
#[test]
fn the_timeout_layer_counts_virtual_time() {
    use tower::{Layer, ServiceExt};

    paused(async {
        let work = tower::service_fn(async |length| Ok::<_, std::io::Error>((tokio::time::sleep(length).await, 1).1));
        let (start, service) = (Instant::now(), time::TimeoutLayer::new(HOUR).layer(work));
        assert!(service.oneshot(ms(50)).await.is_ok() && service.oneshot(2 * HOUR).await.is_err());
        assert_eq!(start.elapsed(), HOUR + ms(50));
    });
}

#[cfg(feature = "hyper")]
#[test]
fn hypers_timer_counts_virtual_time() {
    use hyper::rt::Timer as HyperTimer;

    paused(async {
        time::advance(HOUR).await;
        let (start, timer) = (Instant::now(), Timer::global());
        HyperTimer::sleep_until(timer, HyperTimer::now(timer) + HOUR).await;
        assert_eq!(start.elapsed(), HOUR);
    });
}

#[test]
fn a_timer_of_your_own_follows_too_unless_it_has_a_manual_clock() {
    paused(async {
        let (start, manual) = (Instant::now(), Bench::new());
        let on_manual_clock = manual.timer.sleep(ms(1));
        Timer::new().sleep(HOUR).await;
        assert_eq!((start.elapsed(), on_manual_clock.is_elapsed()), (HOUR, false));
        ManualClock::new().block_on(async |_| time::sleep(HOUR).await);
        assert_eq!(start.elapsed(), HOUR);
    });
}

#[test]
fn a_task_that_has_spent_its_budget_still_sets_its_timer() {
    paused(async {
        let (mut sleep, probe) = (time::sleep(ms(5)), Probe::new());
        while tokio::task::coop::has_budget_remaining() {
            tokio::task::coop::consume_budget().await;
        }
        assert!(probe.poll(&mut sleep).is_pending());
        yield_now().await;
        assert_eq!(probe.wakes(), 0);
        time::advance(ms(5)).await;
        assert_eq!(probe.wakes(), 1);
    });
}

#[tokio::test]
async fn sleeps_that_were_waiting_before_the_pause_follow_it() {
    let (start, mut queue) = (Instant::now(), DelayQueue::new());
    queue.insert((), 2 * HOUR);
    let sleeper = tokio::spawn(async move { (time::sleep(HOUR).await, start.elapsed()).1 });
    let consumer =
        tokio::spawn(async move { (poll_fn(|context| queue.poll_expired(context)).await, start.elapsed()).1 });
    let not_polled = time::sleep(3 * HOUR);
    yield_now().await;
    tokio::time::pause();
    for (task, hours) in [(sleeper, 1), (consumer, 2)] {
        let took = within_a_year(task).await.unwrap();
        assert!((hours * HOUR..hours * HOUR + PATIENCE).contains(&took), "{took:?}");
    }
    within_a_year(not_polled).await;
    assert!((3 * HOUR..3 * HOUR + PATIENCE).contains(&start.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn after_resume_time_goes_on_from_where_it_was() {
    let (start, sleep) = (Instant::now(), time::sleep(HOUR + ms(10)));
    time::advance(HOUR).await;
    time::resume();
    let resumed = std::time::Instant::now();
    tokio::time::timeout(PATIENCE, sleep).await.unwrap();
    tokio::time::timeout(PATIENCE, time::sleep(ms(10))).await.unwrap();
    assert!(start.elapsed() >= HOUR + ms(20) && resumed.elapsed() >= ms(10));
}

#[test]
fn runtimes_keep_their_own_time_on_parallel_threads_and_in_turn_on_one() {
    thread::scope(|scope| {
        for hours in 1..=4 {
            let test = async move || {
                let start = Instant::now();
                for _ in 0..100 {
                    time::sleep(hours * HOUR).await;
                }
                assert_eq!(start.elapsed(), 100 * hours * HOUR);
            };
            scope.spawn(move || (0..3).for_each(|_| paused(test())));
        }
    });
}

#[test]
fn a_runtime_that_is_not_paused_or_has_no_time_driver_keeps_real_time() {
    paused(time::advance(HOUR));
    let (single, multi) = (Builder::new_current_thread, Builder::new_multi_thread);
    for builder in [single().enable_time(), &mut single(), single().start_paused(true), multi().enable_time()] {
        builder.build().unwrap().block_on(async {
            let start = std::time::Instant::now();
            time::sleep(ms(10)).await;
            assert!((start + ms(10)..=std::time::Instant::now() + HOUR / 2).contains(&Instant::now().into_std()));
            assert!(start.elapsed() >= ms(10));
        });
    }
}

#[tokio::test]
async fn until_a_pause_only_its_own_timer_wakes_a_sleep() {
    let ((timer, mut driver), probe) = (Timer::builder().manual().unwrap(), Probe::new());
    let mut sleep = timer.sleep(ms(20));
    if probe.poll(&mut sleep).is_pending() {
        tokio::time::sleep(ms(30)).await;
        assert_eq!(probe.wakes(), 0);
        driver.turn();
        assert_eq!(probe.wakes(), 1);
    }
}

#[test]
fn a_sleep_outlives_a_runtime_that_was_never_paused() {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let (start, sleep) = (std::time::Instant::now(), (runtime.enter(), time::sleep(ms(20))).1);
    drop(runtime);
    futures::executor::block_on(sleep);
    assert!(start.elapsed() >= ms(20));
}
