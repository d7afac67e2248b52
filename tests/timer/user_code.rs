use std::sync::{Arc, OnceLock};
use std::task::Context;

use tickwheel::{Task, TaskId, Timer};

use crate::support::*;

#[test]
fn tasks_and_their_destructors_may_call_the_timer() {
    let (mut bench, log) = (Bench::new(), Log::new());
    let ids = Arc::new(OnceLock::<[TaskId; 2]>::new());
    let rivals = [("a", 1), ("b", 0)].map(|(name, other)| {
        let (timer, log, ids) = (bench.timer.clone(), log.clone(), Arc::clone(&ids));
        let task = move || {
            log.push(name);
            if timer.cancel(ids.get().unwrap()[other]) {
                log.push("cancelled the other");
            }
            if name == "a" {
                timer.schedule(ms(1), log.task("c")).unwrap();
            }
        };
        bench.timer.schedule(ms(1), task).unwrap()
    });
    ids.set(rivals).unwrap();
    let (timer, d) = (bench.timer.clone(), log.task("d"));
    bench.timer.cancel(bench.timer.schedule(ms(1), owning(on_drop(move || _ = timer.schedule(ms(3), d)))).unwrap());

    bench.run_for(3);
    assert_eq!(log.take(), ["a", "b", "c", "d"]);
}

#[test]
fn a_task_that_schedules_itself_cannot_keep_a_turn_going() {
    fn respawn(timer: Timer) {
        timer.clone().schedule(ms(0), || respawn(timer)).unwrap();
    }
    let mut bench = Bench::new();
    (0..1000).for_each(|_| respawn(bench.timer.clone()));
    for turns in 1..=3 {
        assert_eq!((bench.jump(0), bench.timer.stats().fired), (Some(0), 1000 * turns));
    }
}

#[test]
fn a_postponed_task_is_not_left_behind_one_scheduled_during_the_turn() {
    let (mut bench, log) = (Bench::new(), Log::new());
    for _ in 0..1000 {
        let timer = bench.timer.clone();
        bench.timer.schedule(ms(10), move || _ = timer.schedule(ms(0), || ())).unwrap();
    }
    bench.timer.reset(bench.timer.schedule(ms(20), log.task(())).unwrap(), ms(50));
    bench.jump(50);
    assert_eq!(log.take().len(), 1);
}

#[test]
fn later_tasks_fire_after_a_panic_in_any_user_code() {
    let (reports, log) = (Log::new(), Log::new());
    let reporter = reports.clone();
    let mut handed_over = 0;
    let builder = Timer::builder().on_panic(move |payload| {
        reporter.push(*payload.downcast::<&str>().unwrap());
        panic!("handler");
    });
    let mut bench = Bench::with(builder.runner(move |task: Task| {
        handed_over += 1;
        assert!(handed_over != 2, "runner");
        task.run();
    }));
    let timer = bench.timer.clone();

    timer.cancel(timer.schedule(ms(1), owning(on_drop(|| panic!("destructor")))).unwrap());
    let mut sleep = Box::pin(timer.sleep(ms(1)));
    assert!(sleep.as_mut().poll(&mut Context::from_waker(&on_wake(|| panic!("waker")))).is_pending());
    timer.schedule(ms(1), || panic!("task")).unwrap();
    timer.schedule(ms(1), owning(on_drop(|| panic!("destructor while unwinding")))).unwrap();
    timer.schedule(ms(1), log.task("same tick")).unwrap();
    timer.schedule(ms(2), log.task("later")).unwrap();
    bench.run_for(2);
    bench.driver.set_waker(on_wake(|| panic!("driver's waker")));
    timer.schedule(ms(0), log.task("last")).unwrap();
    bench.driver.turn();

    assert_eq!(log.take(), ["same tick", "later", "last"]);
    assert_eq!(
        reports.take(),
        ["destructor", "waker", "task", "destructor while unwinding", "runner", "driver's waker"]
    );
    assert_eq!((timer.stats().panicked, timer.stats().discarded), (12, 1));
}

#[test]
fn a_payload_that_panics_when_dropped_harms_nothing() {
    let (mut bench, log) = (Bench::new(), Log::new());
    bench.timer.schedule(ms(1), || std::panic::panic_any(on_drop(|| panic!("payload")))).unwrap();
    bench.timer.schedule(ms(1), log.task(())).unwrap();
    bench.jump(1);
    assert_eq!(log.take().len(), 1);
}

#[test]
fn the_driver_thread_runs_a_task_that_was_due_when_its_last_turn_ended() {
    let builder = Timer::builder().clock(tickwheel::ManualClock::new()).runner(tickwheel::runner::Inline);
    let (timer, (send, receive)) = (builder.start().unwrap(), std::sync::mpsc::channel());
    let (clone, child) = (timer.clone(), move || send.send(()).unwrap());
    timer.schedule(ms(0), move || _ = clone.schedule(ms(0), child)).unwrap();
    receive.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn a_panic_names_its_task() {
    let named = Log::new();
    let log = named.clone();
    let mut bench = Bench::with(Timer::builder().on_panic(move |_| log.push(TaskId::current())));
    let timer = bench.timer.clone();
    let destructor = timer.schedule(ms(9), owning(on_drop(|| panic!("destructor")))).unwrap();
    let cancelling = bench.timer.schedule(ms(1), move || assert!(!timer.cancel(destructor))).unwrap();
    let repeat = |run: &mut tickwheel::Run| assert_ne!(TaskId::current(), Some(run.id()));
    let repeat = bench.timer.repeat(ms(2), tickwheel::Cadence::FixedRate(ms(9)), repeat).unwrap();
    bench.jump(2);
    assert_eq!((named.take(), TaskId::current()), ([destructor, cancelling, repeat].map(Some).into(), None));
}
