use std::time::Duration;

use tickwheel::{Cadence, Rejected, Run, TaskId, Timer, When};

use crate::support::*;

/// Starts a repeat, and logs when each run was due, in microseconds.
fn logged(
    bench: &Bench,
    first: impl Into<When>,
    cadence: Cadence,
    mut task: impl FnMut(&mut Run) + Send + 'static,
) -> (TaskId, Log<u64>) {
    let (log, start) = (Log::new(), bench.start);
    let writer = log.clone();
    let id = bench.timer.repeat(first, cadence, move |run| {
        writer.push((run.scheduled_at() - start).as_micros() as u64);
        task(run);
    });
    (id.unwrap(), log)
}

const CADENCES: [fn(Duration) -> Cadence; 4] =
    [Cadence::FixedRate, Cadence::SkipMissed, Cadence::SinceStart, Cadence::SinceEnd];

#[test]
fn each_cadence_has_its_own_answer_to_a_stall() {
    for (cadence, expected) in CADENCES.into_iter().zip([(10, 110), (1, 110), (1, 115), (1, 115)]) {
        let mut bench = Bench::new();
        let (_, log) = logged(&bench, ms(10), cadence(ms(10)), |_| ());
        let next = bench.jump(105).unwrap();
        assert_eq!((log.take().len(), next), expected);
    }
}

#[test]
fn only_since_end_counts_the_time_that_a_run_takes() {
    for (cadence, expected) in CADENCES.into_iter().zip([20, 20, 20, 23]) {
        let mut bench = Bench::new();
        let clock = bench.clock.clone();
        logged(&bench, ms(10), cadence(ms(10)), move |_| clock.advance(ms(3)));
        assert_eq!(bench.jump(10), Some(expected));
    }
}

#[test]
fn a_first_time_in_the_past_is_made_up_only_at_a_fixed_rate() {
    for (cadence, runs) in CADENCES.into_iter().zip([11, 1, 1, 1]) {
        let mut bench = Bench::new();
        for first in [When::from(bench.start - ms(105)), When::from(bench.clock.wall() - ms(105))] {
            let (_, log) = logged(&bench, first, cadence(ms(10)), |_| ());
            bench.jump(0);
            assert_eq!(log.take().len(), runs);
        }
    }
}

#[test]
fn a_fixed_rate_does_not_drift_when_its_period_is_not_whole_ticks() {
    for period in [333, 1500] {
        let mut bench = Bench::new();
        let (_, log) = logged(&bench, Duration::ZERO, Cadence::FixedRate(Duration::from_micros(period)), |_| ());
        bench.run_for(3000);
        assert!(log.take().into_iter().eq((0..=3_000_000).step_by(period as usize)));
    }
}

#[test]
fn a_fixed_rate_catches_up_in_one_turn_although_its_runs_schedule_tasks() {
    let mut bench = Bench::new();
    let (_, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |run| _ = run.timer().schedule(ms(0), || ()));
    bench.jump(105);
    assert_eq!((log.take().len(), bench.timer.pending()), (10, 11));
}

#[test]
fn skipping_a_year_of_runs_is_one_run() {
    const YEAR: u64 = 365 * 86_400_000;
    let mut bench = Bench::new();
    let (_, log) = logged(&bench, ms(10), Cadence::SkipMissed(ms(10)), |_| ());
    assert_eq!((bench.jump(YEAR + 3), log.take().len()), (Some(YEAR + 10), 1));
}

#[test]
fn a_zero_period_is_refused() {
    for cadence in CADENCES {
        let refusal = Bench::new().timer.repeat(ms(1), cadence(Duration::ZERO), |_| ()).unwrap_err();
        assert_eq!((refusal, refusal.to_string().contains("period")), (Rejected::ZeroPeriod, true));
    }
}

#[test]
fn again_sets_the_next_run_and_stop_ends_the_repeat() {
    let mut bench = Bench::new();
    let mut runs = 0;
    let (id, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), move |run| {
        runs += 1;
        match runs {
            1 => run.again(ms(3)),
            3 => run.stop(),
            _ => {}
        }
    });
    bench.run_for(100);
    assert_eq!(log.take(), [10_000, 13_000, 23_000]);
    assert_eq!((bench.timer.pending(), bench.timer.cancel(id)), (0, false));
}

#[test]
fn a_repeat_that_is_always_due_runs_once_a_turn() {
    let mut bench = Bench::new();
    let (_, log) = logged(&bench, ms(1), Cadence::FixedRate(ms(10)), |run| run.again(Duration::ZERO));
    assert_eq!((bench.jump(1), bench.jump(0), log.take().len()), (Some(1), Some(1), 2));
}

#[test]
fn a_repeat_cancelled_from_its_own_body_does_not_catch_up() {
    let mut bench = Bench::new();
    let (_, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |run| assert!(run.timer().cancel(run.id())));
    assert_eq!((bench.jump(105), log.take().len(), bench.timer.stats().panicked), (None, 1, 0));
}

#[test]
fn a_repeat_cancelled_from_outside_while_it_runs_never_runs_again() {
    let mut bench = Bench::new();
    let (_, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |run| {
        let (timer, id) = (run.timer(), run.id());
        assert!(std::thread::spawn(move || timer.cancel(id)).join().unwrap());
    });
    bench.run_for(100);
    assert_eq!((log.take().len(), bench.timer.pending(), bench.timer.stats().panicked), (1, 0, 0));
}

#[test]
fn a_run_that_was_handed_over_does_not_start_after_a_cancel() {
    let (mut bench, tasks) = Bench::holding_tasks(Timer::builder());
    let (id, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |_| ());
    bench.jump(10);
    assert!(bench.timer.cancel(id));
    tasks.try_recv().unwrap().run();
    assert!(log.take().is_empty());
}

#[test]
fn runs_never_overlap_and_a_reset_during_one_sets_the_next() {
    let (mut bench, tasks) = Bench::holding_tasks(Timer::builder());
    let (id, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |run| run.again(ms(1)));
    bench.jump(10);
    let first = tasks.try_recv().unwrap();
    assert!(bench.timer.reset(id, ms(45)));
    bench.run_for(100);
    assert!(tasks.try_recv().is_err());
    first.run();
    bench.jump(0);
    tasks.try_recv().unwrap().run();
    assert_eq!(log.take(), [10_000, 55_000]);
}

#[test]
fn a_reset_between_runs_moves_the_grid() {
    let mut bench = Bench::new();
    let (id, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |_| ());
    bench.run_for(12);
    assert!(bench.timer.reset(id, ms(1)));
    bench.run_for(20);
    assert_eq!(log.take(), [10_000, 13_000, 23_000]);
}

#[test]
fn a_repeat_goes_on_after_a_run_is_dropped_or_panics() {
    let (mut bench, tasks) = Bench::holding_tasks(Timer::builder());
    let (_, log) = logged(&bench, ms(10), Cadence::FixedRate(ms(10)), |_| panic!("every time"));
    bench.jump(10);
    drop(tasks.try_recv().unwrap());
    for _ in 0..2 {
        bench.jump(10);
        tasks.try_recv().unwrap().run();
    }
    assert_eq!(log.take(), [20_000, 30_000]);
    assert_eq!((bench.timer.stats().discarded, bench.timer.stats().panicked), (1, 2));
}
