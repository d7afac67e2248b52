//! The most that one driver can fire: a backlog falls due faster than it can be cleared.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tickwheel::runner::Inline;
use tickwheel::{Builder, Timer};

use super::meter::{Counter, MS};
use crate::bench::{Bench, Measure};
use crate::suite::OURS;

const TIMERS: usize = 1_000_000;
const TIME_TO_ARM: Duration = Duration::from_millis(1500);
/// The deadlines are spread over this, which asks for 100 million firings a second.
const SPREAD: Duration = Duration::from_millis(10);

static FIRED: Counter = Counter::new();

/// Millions of firings a second, from the first deadline until the last timer has fired.
fn drain<T>(seed: u64, mut arm: impl FnMut(Duration) -> T) -> [f64; 1] {
    let (first, mut random) = (Instant::now() + TIME_TO_ARM, fastrand::Rng::with_seed(seed));
    let _armed: Vec<_> = (0..TIMERS).map(|_| arm(first + SPREAD.mul_f64(random.f64()) - Instant::now())).collect();
    thread::sleep(first.checked_duration_since(Instant::now()).expect("all were armed before the first was due"));
    FIRED.wait_for(TIMERS as u64);
    let rate = TIMERS as f64 / first.elapsed().as_secs_f64() / 1e6;
    assert_eq!(FIRED.get(), TIMERS as u64);
    [rate]
}

fn closures(builder: Builder, seed: u64) -> [f64; 1] {
    let timer = builder.start().unwrap();
    drain(seed, |delay| timer.schedule(delay, || FIRED.increment()).unwrap())
}

/// The waker only counts, so this leaves out what an executor adds to each wake.
fn sleeps(seed: u64) -> [f64; 1] {
    struct Count;
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            FIRED.increment();
        }
    }
    drain(seed, |delay| {
        let (mut sleep, waker) = (Box::pin(tickwheel::time::sleep(delay)), Waker::from(Arc::new(Count)));
        assert!(sleep.poll_unpin(&mut Context::from_waker(&waker)).is_pending());
        (sleep, waker)
    })
}

/// Thousands of tasks a second, when a burst that each block for `length` is given to `spawn`.
fn blocking(length: Duration, spawn: impl Fn(Box<dyn FnOnce() + Send>)) -> [f64; 1] {
    const TASKS: u64 = 20_000;
    let start = Instant::now();
    (0..TASKS).for_each(|_| spawn(Box::new(move || (thread::sleep(length), FIRED.increment()).1)));
    FIRED.wait_for(TASKS);
    [TASKS as f64 / start.elapsed().as_secs_f64() / 1e3]
}

fn blocking_bench((name, length): (&str, Duration)) -> Bench {
    Bench::new(format!("firing/closures that block for {name}"), &[Measure::Rate("thousand a second")])
        .with(OURS, move |_| {
            let timer = Timer::new();
            blocking(length, |task| _ = timer.schedule(Duration::ZERO, task).unwrap())
        })
        .with("tokio's blocking pool", move |_| {
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            blocking(length, |task| drop(runtime.spawn_blocking(task)))
        })
}

pub fn benches() -> Vec<Bench> {
    let bench = |name| Bench::new(format!("firing/{name}"), &[Measure::Rate("million firings a second")]);
    let mut benches = vec![
        bench("closures on the default pool").with(OURS, |seed| closures(Timer::builder(), seed)),
        bench("closures on the driver").with(OURS, |seed| closures(Timer::builder().runner(Inline), seed)),
        bench("sleeps").with(OURS, sleeps),
    ];
    benches.extend([("50 µs", Duration::from_micros(50)), ("1 ms", MS)].map(blocking_bench));
    benches
}
