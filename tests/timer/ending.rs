use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use tickwheel::{Cadence, ManualClock, Rejected, Task, Timer};

use crate::support::*;

#[test]
fn shutdown_drops_what_is_pending_and_refuses_more() {
    let (mut bench, dropped) = (Bench::new(), Log::new());
    let id = bench.timer.schedule(ms(1), owning(on_drop(dropped.task("pending")))).unwrap();
    bench.timer.repeat(ms(1), Cadence::FixedRate(ms(1)), |_| ()).unwrap();
    assert_eq!((bench.timer.shutdown(), bench.timer.shutdown()), (2, 0));
    assert_eq!(bench.timer.schedule(ms(1), owning(on_drop(dropped.task("refused")))), Err(Rejected::ShutDown));
    assert_eq!(dropped.take(), ["pending", "refused"]);
    bench.jump(5);
    assert_eq!((bench.timer.cancel(id), bench.timer.stats().fired, bench.timer.stats().discarded), (false, 0, 2));
}

#[test]
fn shutdown_waits_for_tasks_already_handed_over() {
    let ((mut bench, tasks), log) = (Bench::holding_tasks(Timer::builder()), Log::new());
    bench.timer.schedule(ms(1), log.task("task")).unwrap();
    bench.jump(1);
    thread::scope(|scope| {
        scope.spawn(|| {
            bench.timer.shutdown();
            log.push("shut down");
        });
        eventually(|| bench.timer.schedule(ms(1), || ()).is_err());
        tasks.recv().unwrap().run();
    });
    assert_eq!(log.take(), ["task", "shut down"]);
}

#[test]
fn shutdown_and_join_do_not_wait_in_a_task_destructor_or_waker() {
    let ((mut bench, tasks), log) = (Bench::holding_tasks(Timer::builder()), Log::new());
    let stop = |name| {
        let (timer, log) = (bench.timer.clone(), log.clone());
        move || {
            timer.join();
            timer.shutdown();
            log.push(name);
        }
    };
    let mut sleep = Box::pin(bench.timer.sleep(ms(2)));
    assert!(sleep.as_mut().poll(&mut std::task::Context::from_waker(&on_wake(stop("waker")))).is_pending());
    bench.timer.schedule(ms(1), stop("task")).unwrap();
    let id = bench.timer.schedule(ms(9), owning(on_drop(stop("destructor")))).unwrap();
    bench.jump(1);
    bench.timer.cancel(id);
    bench.jump(1);
    tasks.recv().unwrap().run();
    assert_eq!(log.take(), ["destructor", "waker", "task"]);
}

#[test]
fn the_global_timer_ignores_shutdown() {
    let (send, receive) = mpsc::channel();
    Timer::global().schedule(ms(1), move || send.send(()).unwrap()).unwrap();
    assert_eq!(Timer::global().shutdown(), 0);
    receive.recv_timeout(PATIENCE).unwrap();
}

#[test]
fn join_waits_for_tasks_that_tasks_schedule() {
    fn chain(timer: Timer, log: Log<u32>, left: u32) {
        log.push(left);
        if left > 0 {
            timer.clone().schedule(ms(0), move || chain(timer, log, left - 1)).unwrap();
        }
    }
    let (timer, log) = (Timer::new(), Log::new());
    chain(timer.clone(), log.clone(), 200);
    timer.join();
    assert_eq!(log.take().len(), 201);
}

#[test]
fn join_returns_when_the_last_task_is_cancelled() {
    let timer = Timer::new();
    let id = timer.schedule(Duration::MAX, || ()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            timer.join();
            assert_eq!(timer.pending(), 0);
        });
        timer.cancel(id);
    });
}

#[test]
fn dropping_the_last_handle_keeps_one_shots_drops_the_rest_and_ends_the_driver() {
    let (clock, (send, events)) = (ManualClock::new(), mpsc::channel());
    let report = |event| {
        let send = send.clone();
        move || send.send(event).unwrap()
    };
    let (runner_gone, repeat_gone) = (on_drop(report("runner dropped")), on_drop(report("repeat dropped")));
    let runner = move |task: Task| (&runner_gone, task.run()).1;
    let timer = Timer::builder().clock(clock.clone()).runner(runner).start().unwrap();
    timer.repeat(ms(5), Cadence::FixedRate(ms(5)), move |_| _ = &repeat_gone).unwrap();
    timer.schedule(Duration::MAX, owning(on_drop(report("never-due dropped")))).unwrap();
    timer.schedule(ms(10), report("one-shot ran")).unwrap();
    drop(timer);

    let next = || events.recv_timeout(PATIENCE).unwrap();
    assert_eq!([next(), next()], ["repeat dropped", "never-due dropped"]);
    clock.advance(ms(10));
    assert_eq!([next(), next()], ["one-shot ran", "runner dropped"]);
}

#[test]
fn a_running_repeat_can_still_schedule_after_the_last_handle_has_gone() {
    let ((send, receive), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let timer = Timer::new();
    let task = move |run: &mut tickwheel::Run| {
        let send = send.clone();
        send.send("started").unwrap();
        _ = released.recv();
        run.timer().schedule(ms(1), move || send.send("scheduled late").unwrap()).unwrap();
    };
    timer.repeat(ms(0), Cadence::SinceEnd(PATIENCE), task).unwrap();
    assert_eq!(receive.recv_timeout(PATIENCE), Ok("started"));
    drop((timer, release));
    assert_eq!(receive.recv_timeout(PATIENCE), Ok("scheduled late"));
}

#[test]
fn dropping_a_manual_driver_shuts_the_timer_down() {
    let (Bench { timer, driver, .. }, dropped) = (Bench::new(), Log::new());
    timer.schedule(ms(1), owning(on_drop(dropped.task(())))).unwrap();
    drop(driver);
    assert_eq!((dropped.take().len(), timer.schedule(ms(1), || ())), (1, Err(Rejected::ShutDown)));
}

#[test]
fn a_handle_taken_by_a_running_repeat_keeps_the_timer_whole() {
    let ((mut bench, tasks), handles) = (Bench::holding_tasks(Timer::builder()), Log::new());
    let keeper = handles.clone();
    bench.timer.repeat(ms(1), Cadence::FixedRate(ms(1000)), move |run| keeper.push(run.timer())).unwrap();
    bench.jump(1);
    drop(bench.timer);
    tasks.recv().unwrap().run();
    let timer = handles.take().pop().unwrap();
    timer.schedule(Duration::MAX, || ()).unwrap();
    bench.driver.turn();
    assert_eq!(timer.pending(), 2);
}

#[test]
fn shutdown_now_returns_the_one_shots_that_had_not_started_and_does_not_wait() {
    let ((mut bench, tasks), log) = (Bench::holding_tasks(Timer::builder()), Log::new());
    let timer = bench.timer.clone();
    let [later, started, queued] = [(9, "later"), (1, "started"), (2, "queued")]
        .map(|(delay, name)| (timer.schedule(ms(delay), log.task(name)).unwrap(), bench.start + ms(delay)));
    timer.repeat(ms(2), Cadence::FixedRate(ms(1)), |_| panic!("a repeat ran")).unwrap();
    bench.jump(2);
    let first = tasks.recv().unwrap();
    assert_eq!((first.id(), first.deadline()), started);
    first.run();

    let returned = timer.shutdown_now();
    assert_eq!(returned.iter().map(|task| (task.id(), task.deadline())).collect::<Vec<_>>(), [queued, later]);
    tasks.try_iter().for_each(Task::run);
    timer.join();
    assert_eq!((log.take(), timer.schedule(ms(1), || ())), (vec!["started"], Err(Rejected::ShutDown)));
    returned.into_iter().for_each(Task::run);
    assert_eq!((log.take(), timer.stats().discarded, timer.stats().panicked), (vec!["queued", "later"], 3, 0));
}
