//! The public calls that no peer has a match for, timed alone so that none is out of line with the rest.

use std::hint::black_box;
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};

use tickwheel::time::DelayQueue;
use tickwheel::{Builder, Cadence, Driver, ManualClock, TaskId, Timer, Wheel};

use crate::bench::{Bench, NANOS};
use crate::suite::per_op;

const MS: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);
const OPS: usize = 200_000;

fn each(ops: usize, op: impl FnMut(usize)) -> f64 {
    let start = Instant::now();
    (0..ops).for_each(op);
    per_op(start.elapsed(), ops)
}

/// A timer with `n` tasks spread over its second hour.
fn timer_with(n: usize, builder: Builder) -> (Timer, Driver, Vec<TaskId>) {
    let (timer, driver) = builder.manual().unwrap();
    let ids = (0..n).map(|id| timer.schedule(HOUR + HOUR.mul_f64(id as f64 / n as f64), || ()).unwrap()).collect();
    (timer, driver, ids)
}

fn on_timer(n: usize, builder: Builder, mut op: impl FnMut(&Timer, TaskId)) -> f64 {
    let ((timer, _driver, ids), mut random) = (timer_with(n, builder), fastrand::Rng::with_seed(1));
    each(OPS, |_| op(&timer, ids[random.usize(..n)]))
}

/// Time per timer of one call on a whole wheel.
fn on_wheel(n: usize, call: fn(&mut Wheel<u64>)) -> f64 {
    let fill = |_| {
        let mut wheel = Wheel::new();
        (0..n as u64).for_each(|id| _ = wheel.insert(1 + id * 7919 % 60_000, id));
        wheel
    };
    let mut wheels: Vec<_> = (0..OPS.div_ceil(n)).map(fill).collect();
    each(wheels.len(), |number| call(&mut wheels[number])) / n as f64
}

fn beyond_the_span(n: usize) -> f64 {
    let (mut wheel, mut random) = (Wheel::new(), fastrand::Rng::with_seed(1));
    let mut keys: Vec<_> = (0..n).map(|id| wheel.insert(random.u64(1 << 50..), id)).collect();
    each(OPS, |_| {
        let id = random.usize(..n);
        assert_eq!(wheel.cancel(keys[id]), Some(id));
        keys[id] = wheel.insert(random.u64(1 << 50..), id);
    })
}

fn repeat_runs(n: usize) -> f64 {
    let clock = ManualClock::new();
    let (timer, mut driver) = Timer::builder().clock(clock.clone()).manual().unwrap();
    (0..n as u32).for_each(|id| _ = timer.repeat(MS * (1 + id % 100), Cadence::FixedRate(100 * MS), |_| ()).unwrap());
    let ticks = 100 * OPS.div_ceil(n).max(3);
    let per_tick = each(ticks, |_| {
        clock.advance(MS);
        driver.turn();
    });
    assert_eq!(timer.stats().fired as usize, n * ticks / 100);
    per_tick * 100.0 / n as f64
}

fn shutdown(n: usize) -> f64 {
    let (timer, _driver, _) = timer_with(n, Timer::builder());
    each(1, |_| assert_eq!(timer.shutdown(), n)) / n as f64
}

fn interval_ticks(n: usize) -> f64 {
    ManualClock::new().block_on(async |timer| {
        let _others: Vec<_> = (0..n).map(|_| timer.schedule(HOUR, || ())).collect();
        let (mut interval, start) = (timer.interval(MS), Instant::now());
        for _ in 0..OPS {
            interval.tick().await;
        }
        per_op(start.elapsed(), OPS)
    })
}

fn peek_and_drain(n: usize) -> f64 {
    let clock = ManualClock::new();
    let (timer, _driver) = Timer::builder().clock(clock.clone()).manual().unwrap();
    let mut queue = DelayQueue::with_timer(&timer);
    (0..n as u32).for_each(|id| _ = queue.insert(id, MS * (id.wrapping_mul(7919) % 60_000)));
    clock.advance(HOUR);
    each(n, |_| {
        let next = queue.peek();
        assert_eq!(
            queue.poll_expired(&mut Context::from_waker(Waker::noop())).map(|item| Some(item?.key())),
            next.into()
        );
    })
}

type Operation = fn(usize) -> f64;

const OPERATIONS: [(&str, Operation); 15] = [
    ("Wheel iter", |n| on_wheel(n, |wheel| _ = black_box(wheel.iter().map(|(_, deadline, _)| deadline).max()))),
    ("Wheel retain half", |n| on_wheel(n, |wheel| wheel.retain(|_, _, id| *id % 2 == 0))),
    ("Wheel clear", |n| on_wheel(n, Wheel::clear)),
    ("Wheel cancel+insert beyond the span", beyond_the_span),
    ("Timer reset later", |n| on_timer(n, Timer::builder(), |timer, id| assert!(timer.reset(id, 2 * HOUR)))),
    ("Timer reset anywhere", |n| {
        on_timer(n, Timer::builder(), |timer, id| assert!(timer.reset(id, MS * fastrand::u32(1000..3_600_000))))
    }),
    ("Timer schedule+cancel with max_pending", |n| {
        let limited = Timer::builder().max_pending(n + 1);
        on_timer(n, limited, |timer, _| assert!(timer.cancel(timer.schedule(HOUR, || ()).unwrap())))
    }),
    ("Timer schedule+cancel by wall clock", |n| {
        let when = SystemTime::now() + HOUR;
        on_timer(n, Timer::builder(), |timer, _| assert!(timer.cancel(timer.schedule(when, || ()).unwrap())))
    }),
    ("Timer schedule+guard, 256 B closure", |n| {
        let captured = black_box([1_u64; 32]);
        on_timer(n, Timer::builder(), |timer, _| {
            drop(timer.guard(timer.schedule(HOUR, move || _ = black_box(captured)).unwrap()))
        })
    }),
    ("Timer repeat+cancel", |n| {
        let cadence = Cadence::FixedRate(HOUR);
        on_timer(n, Timer::builder(), |timer, _| assert!(timer.cancel(timer.repeat(HOUR, cadence, |_| ()).unwrap())))
    }),
    ("Timer run of a repeat", repeat_runs),
    ("Timer stats", |n| on_timer(n, Timer::builder(), |timer, _| assert_eq!(timer.stats().pending, n))),
    ("Timer shutdown", shutdown),
    ("Interval tick in virtual time", interval_ticks),
    ("DelayQueue peek+poll", peek_and_drain),
];

/// With no peer to set beside ours, the sizes take the contenders' place.
pub fn benches() -> Vec<Bench> {
    let bench = |(name, operation): (&str, Operation)| {
        let add = |bench: Bench, (size, n)| bench.with(size, move |_| [operation(n)]);
        [("10", 10), ("1k", 1000), ("1M", 1_000_000)]
            .into_iter()
            .fold(Bench::new(format!("operations/{name}"), NANOS), add)
    };
    OPERATIONS.map(bench).into()
}
