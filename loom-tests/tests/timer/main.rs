//! Each race in the design, in every interleaving up to a bound on preemptions. See `docs/concurrency.md`.

mod cancels;
mod sleeps;
mod tasks;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use loom::thread::{self, JoinHandle};
use tickwheel_loom::runner::Inline;
use tickwheel_loom::time::Sleep;
use tickwheel_loom::{Builder, Cadence, Driver, ManualClock, Task, Timer};

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::Builder::new().stack_size(1 << 14).spawn(body).unwrap()
}

fn model(preemptions: usize, body: impl Fn() + Clone + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    // The model's own thread has a small stack.
    builder.check(move || spawn(body.clone()).join().unwrap());
}

/// A model of a race, whose body says which side won. Each must win in some interleaving.
fn race(preemptions: usize, body: fn() -> bool) {
    let won: Arc<[AtomicUsize; 2]> = Arc::default();
    let count = Arc::clone(&won);
    model(preemptions, move || _ = count[usize::from(body())].fetch_add(1, Relaxed));
    assert!(won.iter().all(|side| side.load(Relaxed) > 0), "one side never won");
}

/// Runs `body` on a thread whose shard is not this one's. That holds for the first such thread of a model.
fn elsewhere<T: Send + 'static>(timer: &Timer, body: impl FnOnce(&Timer) -> T + Send + 'static) -> JoinHandle<T> {
    let timer = timer.clone();
    spawn(move || body(&timer))
}

fn manual(builder: Builder) -> (Timer, Driver, ManualClock) {
    let clock = ManualClock::new();
    let (timer, driver) = builder.tick(MS).clock(clock.clone()).manual().unwrap();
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
        self.0.set();
    }
}

impl Wake for Event {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}

impl Event {
    /// Not inlined, so that all these wakers have one table of functions.
    #[inline(never)]
    fn waker(&self) -> Waker {
        Arc::new(self.clone()).into()
    }

    fn set(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }

    fn wait(&self) {
        let mut happened = self.0.0.lock().unwrap();
        while !*happened {
            happened = self.0.1.wait(happened).unwrap();
        }
    }
}
