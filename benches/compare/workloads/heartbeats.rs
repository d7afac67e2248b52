//! Tasks that loop on a sleep, so that every timer fires.

use std::thread;
use std::time::{Duration, Instant};

use tickwheel::{Builder, Timer};

use super::meter::{Counter, MS, Stopwatch};
use super::runtimes::{Flavor, OWN_TIMER, Ours, Own, Timeouts, Tokio};
use crate::bench::{Bench, Measure};
use crate::suite::{OURS, per_op, size_label};

const CPU: Measure = Measure::Cost("CPU ns a wake");
/// Short periods get more than three beats, to fill this.
const SHORTEST_RUN: Duration = Duration::from_millis(600);

static STARTED: Counter = Counter::new();
static WAKES: Counter = Counter::new();
static HAD_ALL_BEATS: Counter = Counter::new();

#[derive(Clone, Copy)]
struct Load {
    tasks: usize,
    period: Duration,
}

const SMALL: Load = Load { tasks: 1000, period: Duration::from_millis(50) };
const MEDIUM: Load = Load { tasks: 100_000, period: Duration::from_millis(400) };
const LARGE: Load = Load { tasks: 1_000_000, period: Duration::from_secs(2) };

async fn heartbeat<T: Timeouts>(phase: Duration, period: Duration, beats: u32) {
    STARTED.increment();
    let (mut delay, mut last) = (phase, Instant::now());
    for beat in 1.. {
        T::sleep(delay).await;
        let now = Instant::now();
        assert!(now - last >= delay, "a sleep ended early");
        (delay, last) = (period, now);
        WAKES.increment();
        if beat == beats {
            HAD_ALL_BEATS.increment();
        }
    }
}

/// Starts the tasks, at random phases, and returns a call that gives the CPU time per wake from then until every task
/// has had its beats. Tasks go on after those, so the load is steady to the end.
fn start<T: Timeouts>(flavor: Flavor, Load { tasks, period }: Load, seed: u64, set_up: fn()) -> impl FnOnce() -> f64 {
    let beats = SHORTEST_RUN.div_duration_f64(period).max(3.0) as u32;
    flavor.serve::<T>(move || {
        set_up();
        let mut random = fastrand::Rng::with_seed(seed);
        (0..tasks).for_each(|_| drop(tokio::spawn(heartbeat::<T>(period.mul_f64(random.f64()), period, beats))));
    });
    STARTED.wait_for(tasks as u64);
    move || {
        let (wakes, stopwatch) = (WAKES.get(), Stopwatch::start());
        thread::sleep(period * beats);
        HAD_ALL_BEATS.wait_for(tasks as u64);
        per_op(stopwatch.cpu(), (WAKES.get() - wakes) as usize)
    }
}

fn drive_from_a_task() {
    let (timer, driver) = Timer::builder().manual().unwrap();
    OWN_TIMER.set(timer).unwrap();
    tokio::spawn(driver.drive(|deadline| tokio::time::sleep_until(deadline.into())));
}

pub fn benches() -> Vec<Bench> {
    let mut benches = Vec::new();
    for flavor in [Flavor::CurrentThread, Flavor::Workers(2)] {
        for load in [SMALL, MEDIUM, LARGE] {
            let bench = Bench::new(format!("heartbeats/{}/{}", flavor.label(), size_label(load.tasks)), &[CPU])
                .with(OURS, move |seed| [start::<Ours>(flavor, load, seed, || ())()])
                .with("tickwheel drive", move |seed| [start::<Own>(flavor, load, seed, drive_from_a_task)()])
                .with(Tokio::NAME, move |seed| [start::<Tokio>(flavor, load, seed, || ())()]);
            benches.push(bench);
        }
    }
    benches
}

/// CPU time per wake, and turns of the driver a second.
fn with_settings(builder: Builder, load: Load, seed: u64) -> [f64; 2] {
    let timer = OWN_TIMER.get_or_init(|| builder.start().unwrap());
    let measure = start::<Own>(Flavor::CurrentThread, load, seed, || ());
    let (wakeups, stopwatch) = (timer.stats().wakeups, Stopwatch::start());
    [measure(), (timer.stats().wakeups - wakeups) as f64 / stopwatch.wall().as_secs_f64()]
}

/// What the default's punctuality costs a busy timer.
pub fn tick_benches() -> Vec<Bench> {
    let bench = |load: Load| {
        Bench::new(format!("tick/{}", size_label(load.tasks)), &[CPU, Measure::Cost("driver wake-ups a second")])
            .with(OURS, move |seed| with_settings(Timer::builder(), load, seed))
            .with("1 ms tick", move |seed| with_settings(Timer::builder().tick(MS), load, seed))
    };
    [Load { tasks: 100, ..SMALL }, SMALL, MEDIUM].map(bench).into()
}
