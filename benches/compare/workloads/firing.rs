//! The most that one driver can fire: a backlog falls due faster than it can be cleared.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use tickwheel::runner::Inline;
use tickwheel::{Builder, Timer};

use super::meter::Counter;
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

pub fn benches() -> Vec<Bench> {
    let bench = |name| Bench::new(format!("firing/{name}"), &[Measure::Rate("million firings a second")]);
    vec![
        bench("closures on the default pool").with(OURS, |seed| closures(Timer::builder(), seed)),
        bench("closures on the driver").with(OURS, |seed| closures(Timer::builder().runner(Inline), seed)),
        bench("sleeps").with(OURS, sleeps),
    ]
}
