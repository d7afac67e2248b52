use std::cell::RefCell;
use std::sync::mpsc;
use std::{mem, thread};

use tickwheel::time::{self, Instant};

use crate::support::*;

#[test]
fn a_future_is_bound_to_the_timer_that_was_entered_when_it_was_made() {
    let (outer, inner) = (Bench::new(), Bench::new());
    let (outer_guard, inner_guard) = (outer.timer.enter(), inner.timer.enter());
    drop(outer_guard);
    let sleep = time::sleep(ms(3_600_000));
    assert_eq!(time::now().into_std(), inner.start);
    drop(inner_guard);
    let global = time::sleep(ms(3_600_000));
    inner.clock.advance(ms(3_600_000));
    assert!(sleep.is_elapsed() && !global.is_elapsed());
}

#[test]
fn a_timer_can_be_entered_in_a_thread_locals_destructor() {
    thread_local! {
        static AT_EXIT: RefCell<Option<Box<dyn Send>>> = const { RefCell::new(None) };
    }
    // Destructors run in the order of first use on some systems, and in reverse on others.
    for enters_first in [true, false] {
        let (bench, (send, receive)) = (Bench::new(), mpsc::channel());
        let timer = bench.timer.clone();
        let body = move || {
            let at_exit = timer.clone();
            enters_first.then(|| drop(timer.enter()));
            AT_EXIT.set(Some(Box::new(on_drop(move || {
                let _entered = at_exit.enter();
                send.send((Instant::now(), time::sleep(ms(5)).deadline())).unwrap();
            }))));
            drop(timer.enter());
        };
        thread::spawn(body).join().unwrap();
        assert_eq!(receive.recv_timeout(PATIENCE), Ok((bench.start.into(), (bench.start + ms(5)).into())));
    }
}

#[test]
fn a_forgotten_guard_lets_go_of_its_timer_when_the_thread_ends() {
    let Bench { timer, driver, .. } = Bench::new();
    thread::spawn(move || mem::forget(timer.enter())).join().unwrap();
    let mut drive = Box::pin(driver.drive(|_| std::future::pending()));
    assert!(Probe::new().poll(&mut drive).is_ready());
}
