//! Wakers.

use super::*;

/// A sleep for 1 ms that has been polled once, and a turn that races with whatever comes next.
fn firing_sleep(woken: &Count) -> (Sleep, JoinHandle<Driver>, ManualClock) {
    let (timer, mut driver, clock) = manual(Timer::builder());
    let mut sleep = timer.sleep(MS);
    assert!(!woken.polls_ready(&mut sleep));
    let advanced = clock.clone();
    let turn = spawn(move || {
        advanced.advance(MS);
        driver.turn();
        driver
    });
    (sleep, turn, clock)
}

#[test]
fn first_poll_of_a_sleep_against_its_deadline() {
    model(4, || {
        let (woken, driver_woken) = (Count::default(), Count::default());
        let (timer, mut driver, clock) = manual(Timer::builder());
        let mut sleep = timer.sleep(MS);
        let waker = driver_woken.waker();
        let turn = spawn(move || {
            clock.advance(MS);
            driver.set_waker(waker);
            (driver.turn(), driver)
        });
        let ready = woken.polls_ready(&mut sleep);
        let (next, mut driver) = turn.join().unwrap();
        if next.is_some() || driver_woken.get() > 0 {
            driver.turn();
        }
        assert!(ready || woken.get() == 1);
    });
}

#[test]
fn a_change_of_waker_against_firing() {
    model(4, || {
        let (first, second) = (Count::default(), Count::default());
        let (mut sleep, turn, _) = firing_sleep(&first);
        let ready = second.polls_ready(&mut sleep);
        turn.join().unwrap().turn();
        assert!(ready || second.get() == 1);
    });
}

#[test]
fn reset_of_a_sleep_against_firing() {
    model(4, || {
        let woken = Count::default();
        let (mut sleep, turn, clock) = firing_sleep(&woken);
        let later = sleep.deadline() + MS;
        Pin::new(&mut sleep).reset(later);
        let mut driver = turn.join().unwrap();
        let early_wakes = woken.get();
        assert!(!woken.polls_ready(&mut sleep));
        clock.advance(MS);
        driver.turn();
        assert!(woken.get() == early_wakes + 1 && woken.polls_ready(&mut sleep));
    });
}

#[test]
fn drop_of_a_sleep_against_firing() {
    model(4, || {
        let woken = Count::default();
        let (sleep, turn, clock) = firing_sleep(&woken);
        let deadline = sleep.deadline();
        drop(sleep);
        // Moving the clock by nothing takes its lock, so that the reading below is not stale.
        clock.advance(Duration::ZERO);
        let was_due = clock.now() >= deadline.into();
        let _driver = turn.join().unwrap();
        assert!(woken.get() <= usize::from(was_due), "woken by an entry that outlived its sleep");
        assert_eq!(Arc::strong_count(&woken.0), 1);
    });
}

#[test]
fn a_sleep_against_its_drivers_drop() {
    model(4, || {
        let ((timer, driver, _), woken) = (manual(Timer::builder()), Count::default());
        let mut sleep = timer.sleep(HOUR);
        assert!(!woken.polls_ready(&mut sleep));
        let dropping = spawn(move || drop(driver));
        Pin::new(&mut sleep).reset_after(MS);
        dropping.join().unwrap();
        assert_eq!(woken.get(), 1);
    });
}

#[test]
fn drop_of_a_sleep_on_another_thread_against_a_turn() {
    model(4, || {
        let ((timer, mut driver, _clock), woken, driver_woken) =
            (manual(Timer::builder()), Count::default(), Count::default());
        let mut sleep = timer.sleep(HOUR);
        assert!(!woken.polls_ready(&mut sleep));
        driver.set_waker(driver_woken.waker());
        let dropping = spawn(move || drop(sleep));
        let next = driver.turn();
        dropping.join().unwrap();
        if next.is_some_and(|next| next <= timer.now()) || driver_woken.get() > 0 {
            driver.turn();
        }
        assert_eq!((woken.get(), Arc::strong_count(&woken.0)), (0, 1), "the waker is let go");
    });
}

/// Three sleeps that are due together on a busy driver's thread, which has woken the first and left it the others.
fn delegated_sleeps(then: fn(Sleep, &ManualClock)) {
    let (clock, events) = (ManualClock::new(), [(); 3].map(|()| Event::default()));
    let timer = Timer::builder().clock(clock.clone()).runner(Inline).start().unwrap();
    let [first, _others @ ..] = events.clone().map(|event| {
        let mut sleep = timer.sleep(MS);
        assert!(Pin::new(&mut sleep).poll(&mut Context::from_waker(&event.waker())).is_pending());
        sleep
    });
    clock.advance(MS);
    events[0].wait();
    then(first, &clock);
    events.iter().for_each(Event::wait);
}

#[test]
fn a_sleep_that_finishes_against_the_driver_leaving_it_the_rest() {
    let finish = |mut first: Sleep, _: &ManualClock| {
        let waker = Event::default().waker();
        assert!((0..2).any(|_| Pin::new(&mut first).poll(&mut Context::from_waker(&waker)).is_ready()));
    };
    model(2, move || delegated_sleeps(finish));
}

#[test]
fn a_sleep_that_returns_wakers_of_another_type_against_the_drivers_turn() {
    model(2, || {
        delegated_sleeps(|mut first, clock| {
            let advancing = clock.clone();
            let advance = spawn(move || advancing.advance(MS));
            assert!(Count::default().polls_ready(&mut first));
            advance.join().unwrap();
            // A busy driver may put off its turn, and here only the clock ends that wait.
            clock.advance(MS);
        });
    });
}

#[test]
fn a_sleep_that_is_dropped_instead_against_the_drivers_next_turn() {
    model(2, || {
        delegated_sleeps(|first, clock| {
            drop(first);
            clock.advance(MS);
        });
    });
}
