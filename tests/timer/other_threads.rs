//! Cancels and drops on a thread other than the one that set the timer.

use std::sync::Arc;
use std::task::{Context, Wake};
use std::thread;
use std::time::Duration;

use tickwheel::{Cadence, Timer};

use crate::support::*;

/// Runs `body` on eight threads in turn, so that some are on other shards than this one.
fn on_other_threads(body: impl Fn(usize) + Sync) {
    (0..8).for_each(|number| thread::scope(|scope| _ = scope.spawn(|| body(number))));
}

#[test]
fn a_cancel_gives_the_exact_answer_and_drops_the_closure_before_it_returns() {
    let (mut bench, token) = (Bench::with(Timer::builder().max_pending(8000)), Arc::new(()));
    let timer = bench.timer.clone();
    let ids: Vec<_> = (0..8000).map(|n| timer.schedule(ms(1 + n % 2), owning(Arc::clone(&token))).unwrap()).collect();
    bench.jump(1);
    on_other_threads(|number| {
        for (n, &id) in ids.iter().enumerate().skip(1000 * number).take(1000) {
            let before = Arc::strong_count(&token);
            assert_eq!(timer.cancel(id), n % 2 == 1);
            assert_eq!(Arc::strong_count(&token), before - n % 2);
            assert!(!timer.cancel(id) && !timer.reset(id, ms(1)));
        }
    });
    assert!((0..8000).all(|_| timer.schedule(ms(1000), || ()).is_ok()), "their room is free");
    bench.jump(1);
    let stats = timer.stats();
    assert_eq!((stats.pending, stats.fired, stats.cancelled), (8000, 4000, 4000));
}

#[test]
fn cancels_find_their_tasks_while_pages_come_and_go() {
    let (bench, mut random) = (Bench::new(), fastrand::Rng::with_seed(5));
    let (send, receive) = std::sync::mpsc::sync_channel::<Vec<_>>(1);
    thread::scope(|scope| {
        scope.spawn(|| assert!(receive.into_iter().flatten().all(|id| bench.timer.cancel(id))));
        for _ in 0..100 {
            let mut ids: Vec<_> = (0..random.usize(..10_000)).map(|_| bench.timer.schedule(ms(9), || ())).collect();
            random.shuffle(&mut ids);
            send.send(ids.into_iter().map(Result::unwrap).collect()).unwrap();
        }
        drop(send);
    });
    assert_eq!(bench.timer.pending(), 0);
}

#[test]
fn a_cancel_ends_a_repeat_and_the_watch_on_the_wall_clock() {
    let (timer, mut driver) = Timer::builder().manual().unwrap();
    let hour = Duration::from_secs(3600);
    let first = std::time::SystemTime::now() + hour;
    let ids: Vec<_> = (0..8).map(|_| timer.repeat(first, Cadence::FixedRate(hour), |_| ()).unwrap()).collect();
    on_other_threads(|number| assert!(timer.cancel(ids[number])));
    // It has one more turn to make within two seconds, to see to any cancel that follows.
    eventually(|| driver.turn().is_none_or(|next| next > timer.now() + hour / 2));
}

#[test]
fn a_dropped_sleep_is_not_woken_and_the_driver_lets_its_waker_go() {
    struct Unwanted;
    impl Wake for Unwanted {
        fn wake(self: Arc<Self>) {
            panic!("woken");
        }
    }
    let (timer, waker) = (Timer::new(), Arc::new(Unwanted));
    let arm = |_| {
        let mut sleep = Box::pin(timer.sleep(Duration::from_secs(3600)));
        assert!(sleep.as_mut().poll(&mut Context::from_waker(&Arc::clone(&waker).into())).is_pending());
        sleep
    };
    let sleeps = std::sync::Mutex::new((0..8).map(arm).collect::<Vec<_>>());
    assert_eq!(timer.stats().sleeps, 8);
    on_other_threads(|_| drop(sleeps.lock().unwrap().pop()));
    eventually(|| Arc::strong_count(&waker) == 1);
    assert_eq!((timer.stats().sleeps, timer.stats().panicked), (0, 0));
}
