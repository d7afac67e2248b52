//! Each race in the design, in every interleaving up to a bound on preemptions. See `docs/concurrency.md`.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use tickwheel_loom::time::Sleep;
use tickwheel_loom::{Builder, Cadence, Driver, ManualClock, Task, Timer};

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 14).spawn(body).unwrap()
}

fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    // The model's own thread has a small stack.
    builder.check(move || spawn(body).join().unwrap());
}

fn manual(builder: Builder) -> (Timer, Driver, ManualClock) {
    let clock = ManualClock::new();
    let (timer, driver) = builder.clock(clock.clone()).manual().unwrap();
    (timer, driver, clock)
}

/// One turn on another thread. The driver comes back, since dropping it would shut the timer down.
fn turn_elsewhere(mut driver: Driver) -> JoinHandle<Driver> {
    spawn(move || {
        driver.turn();
        driver
    })
}

/// Counts out of loom's sight, so that it adds no ordering for the code under test to lean on.
#[derive(Clone, Default)]
struct Count(Arc<Counter>);

#[derive(Default)]
struct Counter(AtomicUsize);

impl Wake for Counter {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Count {
    fn get(&self) -> usize {
        self.0.0.load(Relaxed)
    }

    fn waker(&self) -> Waker {
        Arc::clone(&self.0).into()
    }

    fn task(&self) -> impl Fn() + Send + use<> {
        let waker = self.waker();
        move || waker.wake_by_ref()
    }

    fn polls_ready(&self, sleep: &mut Sleep) -> bool {
        Pin::new(sleep).poll(&mut Context::from_waker(&self.waker())).is_ready()
    }
}

/// Waiting for something that never happens is a deadlock, which fails the model.
#[derive(Clone, Default)]
struct Event(Arc<(Mutex<bool>, Condvar)>);

struct SetOnDrop(Event);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        *self.0.0.0.lock().unwrap() = true;
        self.0.0.1.notify_all();
    }
}

impl Event {
    fn wait(&self) {
        let mut happened = self.0.0.lock().unwrap();
        while !*happened {
            happened = self.0.1.wait(happened).unwrap();
        }
    }
}

#[test]
fn cancel_against_fire() {
    model(4, || {
        let ((timer, driver, clock), ran) = (manual(Timer::builder().max_pending(1)), Count::default());
        let id = timer.schedule(MS, ran.task()).unwrap();
        clock.advance(MS);
        let turn = turn_elsewhere(driver);
        let cancelled = timer.cancel(id);
        let _driver = turn.join().unwrap();
        assert_eq!((ran.get() + usize::from(cancelled), timer.pending()), (1, 0));
        assert!(timer.schedule(MS, || ()).is_ok() && timer.schedule(MS, || ()).is_err());
    });
}

#[test]
fn reset_against_fire() {
    model(4, || {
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
    model(3, || {
        let ((timer, driver, _clock), ran) = (manual(Timer::builder()), Count::default());
        let (other, task) = (timer.clone(), ran.task());
        let schedule = spawn(move || other.schedule(Duration::ZERO, task).is_ok());
        let turn = turn_elsewhere(driver);
        let settled = timer.shutdown() + ran.get();
        assert_eq!(usize::from(schedule.join().unwrap()), settled);
        turn.join().unwrap();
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
        let timer = Timer::builder().clock(ManualClock::new()).runner(runner).start().unwrap();
        timer.repeat(HOUR, Cadence::FixedRate(HOUR), |_| ()).unwrap();
        timer.schedule(Duration::ZERO, ran.task()).unwrap();
        drop(timer);
        driver_ended.wait();
        assert_eq!(ran.get(), 1);
    });
}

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
        let was_due = clock.now() >= deadline;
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
