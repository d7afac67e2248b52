use std::future::{pending, poll_fn, ready};
use std::io;
use std::panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use tickwheel::time::{self, DelayQueue, Duration, FutureExt, Interval, Sleep};
use tickwheel::{Driver, ManualClock, Timer};

use crate::support::*;

const _: () = {
    const fn plain<T: Send + Sync + Unpin>() {}
    plain::<(Sleep, Interval, DelayQueue<std::marker::PhantomPinned>)>();
    const fn unwind_safe<T: UnwindSafe + RefUnwindSafe>() {}
    unwind_safe::<(Sleep, Interval, ManualClock)>();
};

#[test]
fn a_sleep_wakes_its_latest_waker_on_time() {
    let (mut bench, a, b) = (Bench::new(), Probe::new(), Probe::new());
    let mut sleep = bench.timer.sleep(ms(10));
    assert!(a.poll(&mut sleep).is_pending() && b.poll(&mut sleep).is_pending());
    bench.jump(9);
    assert_eq!((b.wakes(), sleep.is_elapsed(), b.poll(&mut sleep)), (0, false, Poll::Pending));
    bench.jump(1);
    assert_eq!((a.wakes(), b.wakes(), b.poll(&mut sleep)), (0, 1, Poll::Ready(())));
    assert_eq!(sleep.deadline().into_std(), bench.start + ms(10));
}

#[test]
fn overdue_sleeps_are_ready_without_the_driver() {
    let (bench, probe) = (Bench::new(), Probe::new());
    let mut sleeps: Vec<_> = (0..1000).map(|_| bench.timer.sleep(ms(10))).collect();
    assert!(probe.poll(&mut sleeps[0]).is_pending());
    bench.clock.advance(ms(10));
    assert!(sleeps.iter_mut().all(|sleep| probe.poll(sleep).is_ready()));
}

#[test]
fn a_reset_moves_the_wake_without_another_poll_and_revives_a_finished_sleep() {
    let (mut bench, probe) = (Bench::new(), Probe::new());
    let mut sleep = bench.timer.sleep(ms(10));
    for (first, then) in [(10, 30), (30, 10)] {
        Pin::new(&mut sleep).reset_after(ms(first));
        assert!(probe.poll(&mut sleep).is_pending());
        Pin::new(&mut sleep).reset((bench.timer.now() + ms(then)).into());
        bench.run_for(then - 1);
        assert_eq!(probe.wakes(), 0);
        bench.run_for(1);
        assert_eq!((probe.wakes(), probe.poll(&mut sleep)), (1, Poll::Ready(())));
    }
}

#[test]
fn a_dropped_sleep_wakes_nobody() {
    let (mut bench, probe) = (Bench::new(), Probe::new());
    assert!(probe.poll(&mut bench.timer.sleep(ms(10))).is_pending());
    assert_eq!((bench.jump(10), probe.wakes()), (None, 0));
}

#[test]
fn no_duration_panics() {
    for forever in [Duration::MAX, Duration::from_secs(u64::MAX / 10)] {
        let (mut bench, probe) = (Bench::new(), Probe::new());
        let (mut sleep, mut interval) = (bench.timer.sleep(forever), bench.timer.interval(forever));
        let mut queue = DelayQueue::with_timer(&bench.timer);
        let key = queue.insert((), forever);
        queue.reset(&key, forever);
        Pin::new(&mut sleep).reset_after(forever);
        assert!(interval.poll_tick(&mut probe.context()).is_ready());
        bench.clock.advance(forever);
        assert!(
            probe.poll(&mut sleep).is_pending()
                && probe.poll(&mut bench.timer.timeout(forever, pending::<()>())).is_pending()
        );
        assert!(
            interval.poll_tick(&mut probe.context()).is_pending()
                && queue.poll_expired(&mut probe.context()).is_pending()
        );
        assert_eq!((bench.driver.turn(), sleep.deadline()), (None, queue.deadline(&key)));
    }
}

#[test]
fn sleeps_are_not_tasks() {
    let (mut bench, probe) = (Bench::with(Timer::builder().max_pending(1)), Probe::new());
    let mut sleeps = [bench.timer.sleep(ms(10)), bench.timer.sleep(ms(10))];
    assert!(probe.poll(&mut sleeps[0]).is_pending());
    bench.timer.schedule(ms(10), || ()).unwrap();
    assert_eq!((bench.timer.pending(), bench.timer.shutdown()), (1, 1));
    assert!(probe.poll(&mut sleeps[1]).is_pending());
    bench.jump(10);
    assert_eq!(probe.wakes(), 2);
}

#[test]
fn a_sleep_keeps_the_driver_going_after_the_last_handle() {
    let (clock, probe) = (ManualClock::new(), Probe::new());
    let mut sleep = Timer::builder().clock(clock.clone()).start().unwrap().sleep(ms(10));
    assert!(probe.poll(&mut sleep).is_pending());
    clock.advance(ms(10));
    eventually(|| probe.wakes() == 1);
}

#[test]
fn without_a_driver_a_sleep_neither_hangs_nor_ends_early() {
    let (Bench { timer, driver, clock, .. }, probe) = (Bench::new(), Probe::new());
    let (mut soon, mut late) = (timer.sleep(ms(5)), timer.sleep(ms(10)));
    assert!(probe.poll(&mut soon).is_pending() && probe.poll(&mut late).is_pending());
    clock.advance(ms(5));
    drop(driver);
    assert_eq!((probe.wakes(), probe.poll(&mut soon)), (2, Poll::Ready(())));
    let panic = catch_unwind(AssertUnwindSafe(|| probe.poll(&mut late))).unwrap_err();
    assert!(panic.downcast_ref::<String>().unwrap().contains("driver was dropped"));
}

#[test]
fn a_timeout_gives_the_output_or_elapsed() {
    ManualClock::new().block_on(async |timer| {
        assert_eq!(time::timeout(ms(10), time::sleep(ms(9))).await, Ok(()));
        assert_eq!(time::timeout_at(time::now() - ms(1), ready(7)).await, Ok(7), "a ready future wins when late");
        let elapsed = timer.timeout(ms(10), time::sleep(ms(11))).await.unwrap_err();
        assert_eq!(elapsed.to_string(), "deadline has elapsed");
        assert_eq!(io::Error::from(elapsed).kind(), io::ErrorKind::TimedOut);
    });
}

#[test]
fn every_future_has_the_timeout_methods() {
    ManualClock::new().block_on(async |_| {
        let start = time::now();
        assert_eq!(ready(7).timeout(ms(10)).await, Ok(7));
        assert!(pending::<()>().timeout(ms(10)).await.is_err());
        assert!(pending::<()>().timeout_at(start + ms(25)).await.is_err());
        assert_eq!(start.elapsed(), ms(25));
    });
}

#[test]
fn a_timeout_expires_around_a_future_that_always_wakes_itself() {
    let (bench, probe) = (Bench::new(), Probe::new());
    let restless = poll_fn(|context| (context.waker().wake_by_ref(), Poll::<()>::Pending).1);
    let mut timeout = bench.timer.timeout(ms(10), restless);
    let poll_and_advance = |_: &u32| (probe.poll(&mut timeout).is_ready(), bench.clock.advance(ms(1))).0;
    assert_eq!((0..100).find(poll_and_advance), Some(10));
}

#[test]
fn virtual_time_steps_through_sleeps_and_tasks_and_waits_for_other_threads() {
    let (clock, log) = (ManualClock::new(), Log::new());
    let start = clock.now();
    clock.block_on(async |timer| {
        timer.schedule(ms(86_400_000), log.task("task")).unwrap();
        time::sleep(ms(2 * 86_400_000)).await;
        let (send, receive) = futures::channel::oneshot::channel();
        std::thread::spawn(|| send.send("thread"));
        log.push(receive.await.unwrap());
    });
    assert_eq!((log.take(), clock.now() - start), (vec!["task", "thread"], ms(2 * 86_400_000)));
}

#[test]
fn in_virtual_time_a_join_that_would_hang_panics_and_any_other_returns() {
    let (send, outcome) = std::sync::mpsc::channel();
    let main = async move |timer: &Timer| {
        timer.join();
        timer.schedule(ms(10), || ()).unwrap();
        let panic = catch_unwind(|| timer.join()).unwrap_err();
        let ((joined, on_join), other) = (futures::channel::oneshot::channel(), timer.clone());
        std::thread::spawn(move || (other.join(), joined.send(())).1);
        on_join.await.unwrap();
        send.send(panic).unwrap();
    };
    std::thread::spawn(|| ManualClock::new().block_on(main));
    assert!(outcome.recv_timeout(PATIENCE).unwrap().downcast_ref::<&str>().unwrap().contains("await a sleep"));
}

#[test]
fn a_loop_over_one_finished_sleep_yields() {
    let (mut sleep, probe) = (Bench::new().timer.sleep(Duration::ZERO), Probe::new());
    assert!((0..200).any(|_| probe.poll(&mut sleep).is_pending()));
    assert_eq!((probe.wakes(), probe.poll(&mut sleep)), (1, Poll::Ready(())));
}

/// A timer on the system's clock, on which `probe`'s task has just dropped the last of a loop of timeouts.
fn after_a_loop_of_timeouts(probe: &Probe, limit: Duration) -> (Timer, Driver) {
    let (timer, driver) = Timer::builder().manual().unwrap();
    (0..100).for_each(|_| _ = probe.poll(&mut timer.timeout(limit, pending::<()>())));
    (timer, driver)
}

#[test]
fn the_timeout_after_a_loop_has_its_own_deadline_and_waker_whether_sooner_or_later() {
    for (in_loop, same_task) in [(ms(20), true), (PATIENCE * 9, true), (ms(20), false), (PATIENCE * 9, false)] {
        let (looper, other) = (Probe::new(), Probe::new());
        let (timer, mut driver) = after_a_loop_of_timeouts(&looper, in_loop);
        let (probe, mut sleep) = (if same_task { &looper } else { &other }, timer.sleep(ms(50)));
        let waits = probe.poll(&mut sleep).is_pending();
        eventually(|| (driver.turn(), !waits || probe.wakes() > 0).1);
        assert!(sleep.is_elapsed());
        assert_eq!((looper.wakes(), timer.stats().sleeps), (0, 0));
    }
}

#[test]
fn a_loop_of_timeouts_leaves_no_waker_behind() {
    let let_go: [fn(&Timer, &mut Driver); 2] =
        [|_, driver| _ = driver.turn(), |timer, _| assert_eq!(timer.stats().sleeps, 0)];
    for let_go in let_go {
        let (task, mut probe) = (Arc::new(()), Probe::new());
        let held = Arc::clone(&task);
        probe.waker = on_wake(move || panic!("{held:?} was woken"));
        let (timer, mut driver) = after_a_loop_of_timeouts(&probe, PATIENCE * 9);
        drop(probe);
        let_go(&timer, &mut driver);
        assert_eq!((Arc::strong_count(&task), timer.stats().panicked), (1, 0));
    }
}

#[test]
fn the_driver_is_asked_to_let_a_loops_last_waker_go_within_a_second() {
    let ((timer, mut driver), [alarm, task]) = (Timer::builder().manual().unwrap(), [Probe::new(), Probe::new()]);
    let mut earlier = timer.sleep(PATIENCE);
    assert!(task.poll(&mut earlier).is_pending());
    driver.set_waker(alarm.waker.clone());
    driver.turn();
    (0..100).for_each(|_| _ = task.poll(&mut timer.sleep(PATIENCE * 9)));
    assert_eq!(alarm.wakes(), 1);
    assert!(driver.turn().unwrap() <= std::time::Instant::now() + ms(1001));
}

#[test]
fn timeouts_dropped_one_after_another_at_the_end_of_a_loop_all_leave_the_timer() {
    let probe = Probe::new();
    let (timer, _driver) = after_a_loop_of_timeouts(&probe, PATIENCE * 9);
    let mut sleeps = [(); 3].map(|()| timer.sleep(PATIENCE * 9));
    assert!(sleeps.iter_mut().all(|sleep| probe.poll(sleep).is_pending()));
    drop(sleeps);
    assert_eq!(timer.stats().sleeps, 0);
}

#[test]
fn a_loop_on_one_timer_does_not_take_over_another_tasks_entry_on_a_second() {
    let (looper, other) = (Probe::new(), Probe::new());
    let (timer, mut driver) = after_a_loop_of_timeouts(&other, PATIENCE * 9);
    let _elsewhere = after_a_loop_of_timeouts(&looper, PATIENCE * 9);
    let mut sleep = timer.sleep(ms(20));
    let waits = looper.poll(&mut sleep).is_pending();
    eventually(|| (driver.turn(), !waits || timer.stats().sleeps == 0).1);
    assert_eq!((looper.wakes(), other.wakes()), (usize::from(waits), 0));
}

#[test]
#[should_panic = "driver was dropped"]
fn a_loop_does_not_take_over_an_entry_that_has_been_woken() {
    let probe = Probe::new();
    let (timer, driver) = after_a_loop_of_timeouts(&probe, PATIENCE * 9);
    let mut sleep = timer.sleep(PATIENCE * 9);
    assert!(probe.poll(&mut sleep).is_pending());
    drop((driver, sleep));
    _ = probe.poll(&mut timer.sleep(PATIENCE * 9));
}
