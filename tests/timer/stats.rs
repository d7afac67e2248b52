use std::task::{Context, Waker};
use std::time::Duration;

use tickwheel::{Cadence, Timer};

use crate::support::*;

#[test]
fn tasks_that_wait_in_the_runner_show_while_they_wait_and_in_the_lateness() {
    let (mut bench, tasks) = Bench::holding_tasks(Timer::builder());
    (0..1000).for_each(|_| _ = bench.timer.schedule(ms(10), || ()).unwrap());
    bench.jump(10);
    bench.jump(1500);
    let stats = bench.timer.stats();
    assert_eq!((stats.pending, stats.queued, stats.longest_wait, stats.lateness.count()), (0, 1000, ms(1500), 0));

    tasks.try_iter().for_each(|task| task.run());
    let stats = bench.timer.stats();
    assert_eq!((stats.queued, stats.longest_wait, stats.lateness.p50), (0, Duration::ZERO, ms(1500)));
}

#[test]
fn running_tasks_and_the_pools_threads_are_counted() {
    let (timer, seen) = (Timer::new(), Log::new());
    let (same, log) = (timer.clone(), seen.clone());
    timer.schedule(ms(0), move || log.push((same.stats().running, same.stats().threads))).unwrap();
    timer.join();
    assert_eq!((seen.take(), timer.stats().running), (vec![(1, 1)], 0));
}

#[test]
fn a_time_that_had_passed_when_it_was_set_is_not_lateness() {
    let mut bench = Bench::new();
    bench.jump(7_200_000);
    let (timer, hour_ago) = (bench.timer.clone(), bench.start + ms(3_600_000));
    timer.schedule(hour_ago, || ()).unwrap();
    timer.schedule(bench.clock.wall() - ms(3_600_000), || ()).unwrap();
    timer.reset(timer.schedule(ms(5), || ()).unwrap(), hour_ago);
    let mut first = true;
    let again =
        move |run: &mut tickwheel::Run| if std::mem::take(&mut first) { run.again(hour_ago) } else { run.stop() };
    timer.repeat(hour_ago, Cadence::SinceEnd(ms(1)), again).unwrap();
    let mut sleeps = [(); 2].map(|()| Box::pin(timer.sleep(ms(5))));
    for (sleep, later) in sleeps.iter_mut().zip([0, 1000]) {
        assert!(sleep.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        sleep.as_mut().reset((hour_ago + ms(later)).into());
    }
    (0..2).for_each(|_| _ = bench.jump(0));
    assert_eq!((timer.stats().lateness.count(), timer.stats().lateness.max), (7, Duration::ZERO));
}

#[test]
fn two_readings_of_the_lateness_give_a_recent_window() {
    let mut bench = Bench::new();
    let mut late_by = |millis: u64| {
        bench.timer.schedule(ms(1), || ()).unwrap();
        bench.jump(1 + millis);
        bench.timer.stats().lateness
    };
    let (earlier, later) = (late_by(5000), late_by(3));
    let recent = later.since(&earlier);
    assert_eq!((later.count(), later.max, recent.count()), (2, ms(5000), 1));
    assert!((ms(3)..=ms(3) * 5 / 4).contains(&recent.max) && recent.p99 == recent.max);

    let added = later.buckets().zip(earlier.buckets()).filter(|(now, then)| now != then);
    assert_eq!(added.map(|(now, _)| now).collect::<Vec<_>>(), [(recent.max, 1)]);
    assert!(later.buckets().is_sorted_by(|one, next| one.0 < next.0));
}
