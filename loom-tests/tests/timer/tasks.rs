//! Scheduling, firing and ending.

use std::sync::mpsc;

use super::*;

#[test]
fn cancel_against_fire() {
    race(4, || {
        let ((timer, driver, clock), ran) = (manual(Timer::builder().max_pending(1)), Count::default());
        let id = timer.schedule(MS, ran.task()).unwrap();
        clock.advance(MS);
        let turn = turn_elsewhere(driver);
        let cancelled = timer.cancel(id);
        let _driver = turn.join().unwrap();
        assert_eq!((ran.get() + usize::from(cancelled), timer.pending()), (1, 0));
        assert!(timer.schedule(MS, || ()).is_ok() && timer.schedule(MS, || ()).is_err());
        cancelled
    });
}

#[test]
fn reset_against_fire() {
    race(4, || {
        let ((timer, driver, clock), ran) = (manual(Timer::builder()), Count::default());
        let id = timer.schedule(MS, ran.task()).unwrap();
        clock.advance(MS);
        let turn = turn_elsewhere(driver);
        let moved = timer.reset(id, MS);
        let mut driver = turn.join().unwrap();
        assert_eq!(ran.get(), usize::from(!moved));
        clock.advance(MS);
        driver.turn();
        assert_eq!(ran.get(), 1);
        moved
    });
}

/// Whatever the driver missed when it chose its time, it must be woken for.
fn inserts_against_going_to_sleep(delays: &'static [u32]) {
    let ((timer, mut driver, clock), woken) = (manual(Timer::builder()), Count::default());
    // The alarm is then set for a time that has come, so it is not enough for an insert to compare with that.
    timer.schedule(Duration::ZERO, || ()).unwrap();
    timer.schedule(HOUR, || ()).unwrap();
    driver.set_waker(woken.waker());
    let insert = |&delay| {
        let timer = timer.clone();
        spawn(move || timer.schedule(MS * delay, || ()).unwrap())
    };
    let inserts: Vec<_> = delays.iter().map(insert).collect();
    let next = driver.turn();
    inserts.into_iter().for_each(|insert| _ = insert.join().unwrap());
    assert!(next == Some(clock.now() + MS) || woken.get() > 0);
}

#[test]
fn an_earlier_insert_against_the_driver_going_to_sleep() {
    model(5, || inserts_against_going_to_sleep(&[1]));
}

#[test]
fn inserts_on_two_shards_against_the_driver_going_to_sleep() {
    model(3, || inserts_against_going_to_sleep(&[2, 1]));
}

#[test]
fn cancel_of_a_repeat_against_its_rearm() {
    model(4, || {
        let ((timer, driver, clock), runs) = (manual(Timer::builder()), Arc::new(Mutex::new(0)));
        // A count that loom sees, so that it tries the cancel between any two runs.
        let counter = Arc::clone(&runs);
        let id = timer.repeat(MS, Cadence::FixedRate(MS), move |_| *counter.lock().unwrap() += 1).unwrap();
        clock.advance(3 * MS);
        let turn = turn_elsewhere(driver);
        assert!(timer.cancel(id));
        let before = *runs.lock().unwrap();
        let mut driver = turn.join().unwrap();
        clock.advance(3 * MS);
        driver.turn();
        assert!(*runs.lock().unwrap() <= before + 1, "only the run under way may finish");
        assert_eq!(timer.pending(), 0);
    });
}

#[test]
fn reset_of_a_repeat_against_its_rearm() {
    model(4, || {
        let ((timer, driver, clock), runs) = (manual(Timer::builder()), Count::default());
        let run = runs.task();
        let id = timer.repeat(MS, Cadence::FixedRate(MS), move |_| run()).unwrap();
        clock.advance(MS);
        let turn = turn_elsewhere(driver);
        assert!(timer.reset(id, 10 * MS));
        let (mut driver, before) = (turn.join().unwrap(), runs.get());
        for (step, more) in [(9, 0), (1, 1)] {
            clock.advance(step * MS);
            driver.turn();
            assert_eq!(runs.get(), before + more);
        }
    });
}

#[test]
fn schedule_against_shutdown() {
    race(3, || {
        let ((timer, driver, _clock), ran) = (manual(Timer::builder()), Count::default());
        let (other, task) = (timer.clone(), ran.task());
        let schedule = spawn(move || other.schedule(Duration::ZERO, task).is_ok());
        let turn = turn_elsewhere(driver);
        let settled = timer.shutdown() + ran.get();
        assert_eq!(usize::from(schedule.join().unwrap()), settled);
        turn.join().unwrap();
        settled == 1
    });
}

#[test]
fn join_against_a_task_that_schedules_on_another_shard() {
    model(5, || {
        let ((timer, mut driver, _clock), ran) = (manual(Timer::builder()), Count::default());
        let (other, second) = (timer.clone(), ran.task());
        timer.schedule(Duration::ZERO, move || _ = other.schedule(Duration::ZERO, second)).unwrap();
        let turns = spawn(move || {
            driver.turn();
            driver.turn();
            driver
        });
        timer.join();
        assert_eq!(ran.get(), 1);
        turns.join().unwrap();
    });
}

#[test]
fn the_last_handles_drop_against_the_driver_thread() {
    model(3, || {
        let (ran, driver_ended) = (Count::default(), Event::default());
        let ended = SetOnDrop(driver_ended.clone());
        let runner = move |task: Task| {
            let _dropped_with_the_driver = &ended;
            task.run();
        };
        let timer = Timer::builder().tick(MS).clock(ManualClock::new()).runner(runner).start().unwrap();
        timer.repeat(HOUR, Cadence::FixedRate(HOUR), |_| ()).unwrap();
        timer.schedule(Duration::ZERO, ran.task()).unwrap();
        drop(timer);
        driver_ended.wait();
        assert_eq!(ran.get(), 1);
    });
}

/// A timer with one task due, whose runner only passes it on.
fn one_task_due(ran: &Count) -> (Timer, Driver, mpsc::Receiver<Task>) {
    let (send, receive) = mpsc::channel();
    let (timer, driver, _clock) = manual(Timer::builder().runner(move |task| send.send(task).unwrap()));
    timer.schedule(Duration::ZERO, ran.task()).unwrap();
    (timer, driver, receive)
}

#[test]
fn shutdown_now_against_a_task_being_handed_over() {
    model(4, || {
        let (timer, driver, _with_the_runner) = one_task_due(&Count::default());
        let turn = turn_elsewhere(driver);
        assert_eq!(timer.shutdown_now().len(), 1);
        turn.join().unwrap();
    });
}

#[test]
fn shutdown_now_against_a_task_starting() {
    race(4, || {
        let ran = Count::default();
        let (timer, mut driver, with_the_runner) = one_task_due(&ran);
        driver.turn();
        let task = with_the_runner.recv().unwrap();
        let run = spawn(move || task.run());
        let returned = timer.shutdown_now().len();
        run.join().unwrap();
        assert_eq!(returned + ran.get(), 1);
        returned == 1
    });
}

fn zero_delay_against_a_busy_driver(follows_another: bool) {
    let (clock, woken, ran) = (ManualClock::new(), Count::default(), Count::default());
    let (timer, mut driver) = Timer::builder().clock(clock.clone()).manual().unwrap();
    // With one due now and one soon after, the driver is busy.
    timer.schedule(MS, || ()).unwrap();
    timer.schedule(MS + MS / 10, || ()).unwrap();
    clock.advance(MS);
    driver.turn();
    timer.schedule(MS / 5, || ()).unwrap();
    clock.advance(MS / 10);
    if follows_another {
        timer.schedule(Duration::ZERO, || ()).unwrap();
    }
    driver.set_waker(woken.waker());
    let task = ran.task();
    let schedule = elsewhere(&timer, |timer| timer.schedule(Duration::ZERO, task).unwrap());
    let mut next = driver.turn().unwrap();
    schedule.join().unwrap();
    if woken.get() > 0 || next <= clock.now() {
        next = driver.turn().unwrap();
    }
    assert!(ran.get() == 1 && next > clock.now());
}

#[test]
fn a_zero_delay_against_a_busy_driver_putting_off_its_next_turn() {
    model(4, || zero_delay_against_a_busy_driver(false));
}

#[test]
fn a_second_zero_delay_against_the_same() {
    model(4, || zero_delay_against_a_busy_driver(true));
}
