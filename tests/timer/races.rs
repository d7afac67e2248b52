//! Races on real threads. `loom-tests` covers the same ones exhaustively, at a small size.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use tickwheel::{ManualClock, Timer};

use crate::support::*;

#[test]
fn back_to_back_tasks_never_stall_behind_a_far_one() {
    let clock = ManualClock::new();
    let timer = Timer::builder().clock(clock.clone()).start().unwrap();
    timer.schedule(ms(3_600_000), || ()).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            for round in 0..10_000 {
                let (send, receive) = mpsc::channel();
                let due = timer.now() + ms(1);
                // Half the time only the insert, not the clock, can wake the driver.
                clock.advance(ms(round % 2));
                timer.schedule(due, move || send.send(()).unwrap()).unwrap();
                if round % 2 == 0 {
                    clock.advance(ms(1));
                }
                receive.recv_timeout(PATIENCE).unwrap();
            }
        });
    });
}

#[test]
fn of_a_cancel_and_an_expiry_exactly_one_wins() {
    const RACES: usize = 1_000_000;
    let Bench { timer, mut driver, .. } = Bench::new();
    let outcomes: Arc<[AtomicU8]> = (0..RACES).map(|_| AtomicU8::new(0)).collect();
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !finished.load(SeqCst) {
                driver.turn();
            }
        });
        let _finish = on_drop(|| finished.store(true, SeqCst));
        for race in 0..RACES {
            let shared = Arc::clone(&outcomes);
            let id = timer.schedule(Duration::ZERO, move || _ = shared[race].fetch_add(1, SeqCst)).unwrap();
            (0..race % 16).for_each(|_| std::hint::spin_loop());
            if race % 100_000 == 0 {
                // On a crowded machine, the driver might otherwise never get there first.
                eventually(|| outcomes[race].load(SeqCst) == 1);
            }
            outcomes[race].fetch_add(timer.cancel(id).into(), SeqCst);
        }
    });
    assert!(outcomes.iter().all(|outcome| outcome.load(SeqCst) == 1));
    let stats = timer.stats();
    assert!(stats.pending == 0 && stats.fired > 0 && stats.cancelled > 0, "each side wins some: {stats:?}");
}

#[test]
fn a_task_that_races_shutdown_is_refused_discarded_or_run() {
    let (mut ever_discarded, mut ever_ran) = (false, false);
    for round in 0..100 {
        let (timer, ran) = (Timer::new(), Arc::<AtomicUsize>::default());
        let schedule_until_refused = || {
            let schedule = |number: &u64| {
                let ran = Arc::clone(&ran);
                timer.schedule(ms(number % 2), move || _ = ran.fetch_add(1, SeqCst)).is_ok()
            };
            (0..20_000).take_while(schedule).count()
        };
        thread::scope(|scope| {
            let threads = [(); 3].map(|()| scope.spawn(schedule_until_refused));
            while timer.stats().fired < round * 2 {
                thread::yield_now();
            }
            let (discarded, ran) = (timer.shutdown(), ran.load(SeqCst));
            (ever_discarded, ever_ran) = (ever_discarded || discarded > 0, ever_ran || ran > 0);
            assert_eq!(threads.map(|thread| thread.join().unwrap()).iter().sum::<usize>(), discarded + ran);
        });
    }
    assert!(ever_discarded && ever_ran);
}
