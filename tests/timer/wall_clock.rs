use std::time::{Duration, SystemTime};

use tickwheel::{Cadence, Timer};

use crate::support::*;

const HOUR: u64 = 3_600_000;

#[test]
fn wall_tasks_follow_steps_and_relative_tasks_ignore_them() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let noon = bench.clock.wall();
    bench.timer.schedule(ms(100), log.task("relative, soon")).unwrap();
    bench.timer.schedule(ms(HOUR), log.task("relative, in an hour")).unwrap();
    for (after, name) in
        [(7 * HOUR, "wall, last"), (100, "wall, first"), (HOUR, "wall, second"), (9 * HOUR, "wall, beyond")]
    {
        bench.timer.schedule(noon + ms(after), log.task(name)).unwrap();
    }

    bench.clock.set_wall(noon - ms(HOUR));
    bench.run_for(200);
    assert_eq!(log.take(), ["relative, soon"]);
    bench.clock.set_wall(noon + ms(200));
    bench.jump(0);
    assert_eq!(log.take(), ["wall, first"]);
    bench.clock.set_wall(noon + ms(8 * HOUR));
    assert_eq!((bench.jump(0), log.take()), (Some(HOUR), vec!["wall, second", "wall, last"]));
    bench.jump(HOUR - 1);
    assert_eq!(log.take(), ["relative, in an hour"]);
    assert_eq!((bench.jump(1), log.take()), (None, vec!["wall, beyond"]));
}

#[test]
fn a_step_back_and_forth_between_turns_loses_no_task() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let noon = bench.clock.wall();
    bench.timer.schedule(noon + ms(HOUR), || ()).unwrap();
    bench.jump(0);
    bench.clock.set_wall(noon - ms(HOUR));
    bench.timer.schedule(noon + ms(10), log.task(())).unwrap();
    bench.clock.set_wall(noon);
    bench.run_for(10);
    assert_eq!(log.take().len(), 1);
}

#[test]
fn reset_moves_a_task_between_the_clocks() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let later = bench.clock.wall() + ms(HOUR);
    bench.timer.reset(bench.timer.schedule(ms(HOUR), log.task("now wall")).unwrap(), later);
    bench.timer.reset(bench.timer.schedule(later, log.task("now relative")).unwrap(), ms(HOUR));
    bench.clock.set_wall(later);
    bench.jump(0);
    assert_eq!(log.take(), ["now wall"]);
}

#[test]
fn a_repeat_follows_the_wall_clock_for_the_runs_set_by_it() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let (first, writer) = (bench.clock.wall() + ms(HOUR), log.clone());
    bench.timer.repeat(first, Cadence::SinceEnd(ms(10)), move |run| writer.push(run.scheduled_wall())).unwrap();
    bench.clock.set_wall(first);
    bench.jump(0);
    bench.clock.set_wall(first - ms(HOUR));
    bench.jump(10);
    assert_eq!(log.take(), [first, first - ms(HOUR) + ms(10)]);
}

#[test]
fn the_ends_of_wall_time_are_overdue_and_never() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let ages = Duration::from_secs(1 << 36);
    bench.timer.schedule(SystemTime::UNIX_EPOCH - ages, log.task("long ago")).unwrap();
    bench.timer.schedule(SystemTime::UNIX_EPOCH + ages, log.task("far off")).unwrap();
    assert_eq!((bench.jump(0), log.take()), (None, vec!["long ago"]));
}

#[test]
fn the_system_clock_is_compared_within_a_second_only_while_a_task_follows_it() {
    let (timer, mut driver) = Timer::builder().manual().unwrap();
    let id = timer.schedule(SystemTime::now() + ms(HOUR), || ()).unwrap();
    assert!(driver.turn().unwrap() <= timer.now() + ms(1000));
    timer.cancel(id);
    assert!(driver.turn().is_none_or(|next| next > timer.now() + ms(HOUR / 2)));
}

#[test]
fn a_step_past_a_repeats_first_time_leaves_no_runs_to_make_up() {
    let mut bench = Bench::new();
    bench.timer.repeat(bench.clock.wall() + ms(60_000), Cadence::FixedRate(ms(1000)), |_| ()).unwrap();
    bench.clock.set_wall(bench.clock.wall() + ms(8 * HOUR));
    assert_eq!((bench.jump(0), bench.timer.stats().fired), (Some(1000), 1));
}

#[test]
fn a_task_set_after_a_step_back_in_the_middle_of_a_turn_is_not_early() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let (clock, timer, task) = (bench.clock.clone(), bench.timer.clone(), std::sync::Mutex::new(Some(log.task(()))));
    // Wakers are called after the turn has read the clock, and before it takes any task.
    let step_back = on_wake(move || {
        clock.set_wall(clock.wall() - ms(HOUR));
        timer.schedule(clock.wall() + ms(600_000), task.lock().unwrap().take().unwrap()).unwrap();
    });
    let mut sleep = Box::pin(bench.timer.sleep(ms(1)));
    assert!(sleep.as_mut().poll(&mut std::task::Context::from_waker(&step_back)).is_pending());
    bench.timer.schedule(bench.clock.wall() + ms(1), log.task(())).unwrap();
    bench.run_for(2);
    assert_eq!(log.take().len(), 0);
    bench.jump(600_000);
    assert_eq!(log.take().len(), 1);
}
