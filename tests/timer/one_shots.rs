use std::thread;
use std::time::{Duration, Instant};

use tickwheel::{Cadence, Timer};

use crate::support::*;

#[test]
fn the_default_tick_is_100_microseconds() {
    let mut bench = Bench::new();
    bench.timer.schedule(Duration::from_micros(1001), || ()).unwrap();
    assert_eq!(bench.driver.turn(), Some(bench.start + Duration::from_micros(1100)));
}

#[test]
fn a_deadline_rounds_up_to_a_tick() {
    let (mut bench, log) = (Bench::with(Timer::builder().tick(ms(1))), Log::new());
    bench.timer.schedule(Duration::from_micros(1001), log.task("delay")).unwrap();
    bench.timer.schedule(bench.start + ms(2), log.task("instant")).unwrap();
    assert_eq!((bench.jump(1), log.take()), (Some(2), vec![]));
    assert_eq!((bench.jump(1), log.take()), (None, vec!["delay", "instant"]));
}

#[test]
fn a_zero_delay_or_past_instant_runs_on_the_next_turn() {
    let (mut bench, log) = (Bench::new(), Log::new());
    bench.clock.advance(Duration::from_micros(5500));
    bench.driver.turn();
    bench.timer.schedule(bench.start - ms(1), log.task("past")).unwrap();
    bench.timer.schedule(Duration::ZERO, log.task("zero")).unwrap();
    bench.driver.turn();
    assert_eq!(log.take(), ["past", "zero"]);
}

#[test]
fn cancel_and_reset_work_until_the_task_is_handed_over() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let [cancelled, later, sooner] =
        ["cancelled", "later", "sooner"].map(|name| bench.timer.schedule(ms(10), log.task(name)).unwrap());
    assert!(bench.timer.cancel(cancelled) && bench.timer.reset(later, ms(20)) && bench.timer.reset(sooner, ms(5)));
    assert_eq!(bench.timer.pending(), 2);
    assert_eq!((bench.jump(5), log.take()), (Some(20), vec!["sooner"]));
    assert_eq!((bench.jump(15), log.take()), (None, vec!["later"]));
    assert!([cancelled, later].iter().all(|&id| !bench.timer.cancel(id) && !bench.timer.reset(id, ms(1))));
}

#[test]
fn another_timers_id_finds_nothing() {
    let (ours, theirs) = (Bench::new(), Bench::new());
    ours.timer.schedule(ms(1), || ()).unwrap();
    let foreign = theirs.timer.schedule(ms(1), || ()).unwrap();
    assert!(!ours.timer.cancel(foreign) && !ours.timer.reset(foreign, ms(1)));
    assert_eq!(ours.timer.pending(), 1);
}

#[test]
fn one_turn_hands_tasks_over_by_tick_across_shards_and_in_order_within_one() {
    let (mut bench, log) = (Bench::new(), Log::new());
    thread::scope(|scope| {
        for thread in 0..12 {
            let (timer, log, mut random) = (&bench.timer, &log, fastrand::Rng::with_seed(thread));
            scope.spawn(move || {
                for number in 0..3000 {
                    let tick = random.u64(0..100) * 997;
                    timer.schedule(ms(tick), log.task((tick, thread, number))).unwrap();
                }
            });
        }
    });
    bench.jump(100_000);
    let ran = log.take();
    assert_eq!(ran.len(), 36_000);
    assert!(ran.is_sorted_by_key(|&(tick, ..)| tick));
    assert!((0..12).all(|thread| ran.iter().filter(|task| task.1 == thread).is_sorted()));
}

#[test]
fn a_task_added_during_a_stall_counts_from_when_it_was_added() {
    let (mut bench, log) = (Bench::new(), Log::new());
    bench.clock.advance(ms(500));
    bench.timer.schedule(ms(100), log.task(())).unwrap();
    assert_eq!(bench.jump(0), Some(600));
    assert_eq!((bench.jump(99), log.take().len()), (Some(600), 0));
    assert_eq!((bench.jump(1), log.take().len()), (None, 1));
}

#[test]
fn the_longest_durations_mean_never() {
    for forever in [Duration::MAX, Duration::from_secs(u64::MAX / 10)] {
        let (mut bench, log) = (Bench::new(), Log::new());
        let timer = bench.timer.clone();
        timer.schedule(forever, log.task("once")).unwrap();
        timer.repeat(forever, Cadence::FixedRate(ms(1)), |_| panic!()).unwrap();
        timer.reset(timer.schedule(ms(1), log.task("reset")).unwrap(), forever);
        timer.repeat(ms(1), Cadence::FixedRate(ms(1)), move |run| run.again(forever)).unwrap();
        for cadence in [Cadence::FixedRate, Cadence::SkipMissed, Cadence::SinceStart, Cadence::SinceEnd] {
            timer.repeat(ms(1), cadence(forever), |_| ()).unwrap();
        }
        assert_eq!(bench.jump(1), None);
        bench.clock.advance(forever);
        assert_eq!(bench.driver.turn(), None);
        assert_eq!((timer.pending(), timer.stats().fired, timer.stats().panicked), (8, 5, 0));
        assert!(log.take().is_empty());
    }
}

#[test]
fn the_driver_is_woken_only_when_its_time_moves_earlier() {
    let (mut bench, probe) = (Bench::new(), Probe::new());
    bench.driver.set_waker(probe.waker.clone());
    let timer = bench.timer.clone();
    (0..1000).for_each(|_| assert!(timer.cancel(timer.schedule(ms(30_000), || ()).unwrap())));
    assert_eq!(probe.wakes(), 1);

    bench.driver.turn();
    let id = timer.schedule(ms(40_000), || ()).unwrap();
    assert_eq!(probe.wakes(), 0);
    timer.reset(id, ms(10));
    assert_eq!(probe.wakes(), 1);
    timer.cancel(id);
    assert_eq!(bench.jump(10), None, "one wake-up after it empties");
}

#[test]
fn a_lone_far_task_costs_one_wake_up() {
    let mut bench = Bench::new();
    bench.timer.schedule(ms(86_400_123), || ()).unwrap();
    assert_eq!(bench.jump(0), Some(86_400_123));
}

#[test]
fn a_guard_cancels_its_task_unless_detached() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let [dropped, detached] =
        ["dropped", "detached"].map(|name| bench.timer.guard(bench.timer.schedule(ms(50), log.task(name)).unwrap()));
    assert!(detached.reset(ms(5)));
    detached.detach();
    drop(dropped);
    bench.run_for(50);
    assert_eq!(log.take(), ["detached"]);
}

#[test]
fn stats_count_each_outcome_and_the_lateness() {
    let mut bench = Bench::with(Timer::builder().max_pending(102));
    let timer = bench.timer.clone();
    (0..99).for_each(|_| _ = timer.schedule(ms(100), || ()).unwrap());
    timer.schedule(ms(10), || panic!("counted")).unwrap();
    timer.cancel(timer.schedule(ms(10), || ()).unwrap());
    (0..3).for_each(|_| _ = timer.schedule(ms(1000), || ()));
    bench.jump(102);

    let stats = timer.stats();
    assert_eq!((stats.pending, stats.scheduled, stats.fired, stats.cancelled), (2, 103, 100, 1));
    assert_eq!((stats.refused, stats.panicked, stats.wakeups, stats.discarded), (1, 1, 1, 0));
    assert!((ms(2)..=ms(2) * 5 / 4).contains(&stats.lateness.p50) && stats.lateness.p99 == stats.lateness.p50);
    assert_eq!(stats.lateness.max, ms(92));
}

#[test]
fn nothing_is_early_by_the_real_clock_at_any_tick() {
    for tick in [1, 100, 1000].map(Duration::from_micros) {
        let (timer, log) = (Timer::builder().tick(tick).start().unwrap(), Log::new());
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..50_000 {
            let delay = Duration::from_nanos(random.u64(..3_000_000));
            let (due, log) = (Instant::now() + delay, log.clone());
            timer.schedule(delay, move || log.push(Instant::now() >= due)).unwrap();
        }
        timer.join();
        assert_eq!(log.take(), [true; 50_000]);
    }
}

#[test]
fn shards_emptied_by_cancels_cost_one_wake_up_between_them() {
    let mut bench = Bench::new();
    for delay in 1..=6 {
        let timer = bench.timer.clone();
        assert!(thread::spawn(move || timer.cancel(timer.schedule(ms(delay), || ()).unwrap())).join().unwrap());
    }
    assert_eq!((bench.jump(0), bench.jump(1)), (Some(1), None));
}
