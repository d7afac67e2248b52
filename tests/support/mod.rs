//! A timer on a manual clock, and ways to see what it does.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use tickwheel::{Builder, Driver, ManualClock, Task, Timer};

/// For waits on real threads. Only a failing test lasts this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub struct Bench {
    pub timer: Timer,
    pub driver: Driver,
    pub clock: ManualClock,
    pub start: Instant,
}

impl Bench {
    pub fn new() -> Bench {
        Bench::with(Timer::builder())
    }

    pub fn with(builder: Builder) -> Bench {
        let clock = ManualClock::new();
        let (timer, driver) = builder.clock(clock.clone()).manual().unwrap();
        Bench { timer, driver, start: clock.now(), clock }
    }

    /// Its tasks are handed to the test to run.
    pub fn holding_tasks(builder: Builder) -> (Bench, mpsc::Receiver<Task>) {
        let (send, receive) = mpsc::channel();
        (Bench::with(builder.runner(move |task| send.send(task).unwrap())), receive)
    }

    /// One jump and one turn. Returns the time of the next turn, in milliseconds from the start.
    pub fn jump(&mut self, millis: u64) -> Option<u64> {
        self.clock.advance(ms(millis));
        self.driver.turn().map(|next| (next - self.start).as_millis() as u64)
    }

    /// A turn every millisecond.
    pub fn run_for(&mut self, millis: u64) {
        (0..millis).for_each(|_| _ = self.jump(1));
    }
}

/// What tasks have recorded, in order.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Send + 'static> Log<T> {
    pub fn new() -> Log<T> {
        Log(Arc::default())
    }

    pub fn push(&self, value: T) {
        self.0.lock().unwrap().push(value);
    }

    /// A task that records `value`.
    pub fn task(&self, value: T) -> impl FnOnce() + Send + use<T> {
        let log = self.clone();
        move || log.push(value)
    }

    pub fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Log(Arc::clone(&self.0))
    }
}

pub struct OnDrop<F: FnOnce()>(Option<F>);

pub fn on_drop<F: FnOnce()>(action: F) -> OnDrop<F> {
    OnDrop(Some(action))
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// A task that does nothing but own `value`.
pub fn owning(value: impl Send) -> impl FnOnce() + Send {
    move || drop(value)
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        self.0();
    }
}

pub fn on_wake(action: impl Fn() + Send + Sync + 'static) -> Waker {
    Arc::new(OnWake(action)).into()
}

/// A waker that counts.
pub struct Probe {
    wakes: Arc<AtomicUsize>,
    pub waker: Waker,
}

impl Probe {
    pub fn new() -> Probe {
        let wakes = Arc::<AtomicUsize>::default();
        Probe { wakes: Arc::clone(&wakes), waker: on_wake(move || _ = wakes.fetch_add(1, SeqCst)) }
    }

    /// Wakes since the last call.
    pub fn wakes(&self) -> usize {
        self.wakes.swap(0, SeqCst)
    }

    pub fn context(&self) -> Context<'_> {
        Context::from_waker(&self.waker)
    }

    pub fn poll<F: Future + Unpin>(&self, future: &mut F) -> Poll<F::Output> {
        std::pin::Pin::new(future).poll(&mut self.context())
    }
}

/// Waits for something that real threads are bringing about.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(ms(1));
    }
}
