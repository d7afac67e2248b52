//! Cancels from a thread whose shard the task is not on. Here a page has two entries, and a batch two keys.

use super::*;

#[test]
fn a_foreign_cancel_against_fire() {
    race(4, || {
        let ((timer, mut driver, clock), ran) = (manual(Timer::builder().max_pending(1)), Count::default());
        let id = timer.schedule(MS, ran.task()).unwrap();
        clock.advance(MS);
        let cancel = elsewhere(&timer, move |timer| timer.cancel(id));
        driver.turn();
        let cancelled = cancel.join().unwrap();
        assert_eq!((ran.get() + usize::from(cancelled), timer.pending()), (1, 0));
        assert!(timer.schedule(MS, || ()).is_ok() && timer.schedule(MS, || ()).is_err());
        cancelled
    });
}

#[test]
fn a_foreign_cancel_against_the_owners_cancel_and_the_entrys_reuse() {
    race(4, || {
        let (timer, _driver, _clock) = manual(Timer::builder().max_pending(1));
        let id = timer.schedule(MS, || ()).unwrap();
        let cancel = elsewhere(&timer, move |timer| timer.cancel(id));
        let ours = timer.cancel(id);
        let next = timer.schedule(MS, || ()).expect("whoever finds a task gone finds its room free");
        assert_ne!(cancel.join().unwrap(), ours);
        assert_eq!((timer.pending(), timer.cancel(next)), (1, true));
        ours
    });
}

#[test]
fn a_foreign_cancel_of_a_repeat_against_its_rearm() {
    race(3, || {
        let ((timer, mut driver, clock), runs) = (manual(Timer::builder()), Count::default());
        let run = runs.task();
        let id = timer.repeat(MS, Cadence::SinceEnd(MS), move |_| run()).unwrap();
        clock.advance(MS);
        let cancel = elsewhere(&timer, move |timer| timer.cancel(id));
        driver.turn();
        assert!(cancel.join().unwrap());
        assert_eq!(Arc::strong_count(&runs.0), 1, "whoever had the closure has dropped it");
        runs.get() == 1
    });
}

#[test]
fn a_batch_of_foreign_cancels_against_the_owner_emptying_its_inbox() {
    model(3, || {
        let (timer, _driver, _clock) = manual(Timer::builder());
        let ids = [(); 3].map(|()| timer.schedule(MS, || ()).unwrap());
        let cancel = elsewhere(&timer, move |timer| {
            assert!(ids.into_iter().all(|id| timer.cancel(id)));
            timer.pending()
        });
        timer.schedule(MS, || ()).unwrap();
        assert!(cancel.join().unwrap() <= 1, "a cancel that has returned is never counted");
        assert_eq!(timer.pending(), 1);
    });
}

fn join_against_the_last_cancel(schedules_there: bool) {
    let (timer, _driver, _clock) = manual(Timer::builder());
    let schedule = |timer: &Timer| timer.schedule(HOUR, || ()).unwrap();
    let here = (!schedules_there).then(|| schedule(&timer));
    let cancel = elsewhere(&timer, move |timer| assert!(timer.cancel(here.unwrap_or_else(|| schedule(timer)))));
    timer.join();
    cancel.join().unwrap();
}

#[test]
fn join_against_the_last_cancel_on_its_own_shard() {
    model(4, || join_against_the_last_cancel(true));
}

#[test]
fn join_against_the_last_cancel_from_another_thread() {
    model(4, || join_against_the_last_cancel(false));
}

#[test]
fn shutdown_against_a_foreign_cancel() {
    race(3, || {
        let (timer, _driver, _clock) = manual(Timer::builder());
        let id = timer.schedule(HOUR, || ()).unwrap();
        let cancel = elsewhere(&timer, move |timer| timer.cancel(id));
        let discarded = timer.shutdown();
        assert_eq!(timer.pending(), 0);
        assert_eq!(discarded + usize::from(cancel.join().unwrap()), 1);
        discarded == 1
    });
}
