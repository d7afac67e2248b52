//! Scheduling and cancelling closures: on two threads, as a broker's purgatory of waiting requests does, and on one.
//!
//! `java/Purgatory.java` is the same purgatory for the Java peers. Change the two together.

use std::hint::black_box;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use scheduled_thread_pool::ScheduledThreadPool;
use tickwheel::Timer;

use super::meter::{Counter, PATIENCE, Stopwatch};
use super::schedulers::{LockedQueue, Scheduler};
use crate::bench::{Bench, Measure, NANOS};
use crate::measure::figures_from;
use crate::suite::{per_op, size_label};

const PURGATORY_TIMEOUT: Duration = Duration::from_millis(200);
const CHURN_TIMEOUT: Duration = Duration::from_millis(100);
/// Tasks between two looks at the clock, and in one message to the cancelling thread.
const BATCH: usize = 1000;

static RAN: Counter = Counter::new();

/// A closure with a capture, as real ones have.
fn task(id: usize) -> impl FnOnce() + Send {
    move || {
        black_box(id);
        RAN.increment();
    }
}

#[derive(Default)]
struct Counts {
    scheduled: usize,
    cancelled: usize,
}

/// Wall and CPU time per task, when `work` goes on for three timeouts after a warm-up of one.
///
/// The clocks stop when one last task has run, so a contender that only marks its cancelled tasks, or lets a backlog
/// grow, pays for clearing them. That task's own delay is left out of the wall time.
fn measure<S: Scheduler>(timeout: Duration, work: impl Fn(&S, Instant) -> Counts) -> [f64; 2] {
    let scheduler = S::start();
    let pass = |length| {
        let (ran_before, stopwatch) = (RAN.get(), Stopwatch::start());
        let Counts { scheduled, cancelled } = work(&scheduler, Instant::now() + length);
        let (send, last_task) = mpsc::channel();
        scheduler.schedule(timeout, move || send.send(()).unwrap());
        last_task.recv_timeout(PATIENCE).unwrap();
        let expected = ran_before + (scheduled - cancelled) as u64;
        RAN.wait_for(expected);
        let figures = [per_op(stopwatch.wall() - timeout, scheduled), per_op(stopwatch.cpu(), scheduled)];

        let allowed = if S::EXACT_CANCEL { 0 } else { cancelled as u64 / 2 };
        assert!(RAN.get() - expected <= allowed, "{} cancelled tasks ran", RAN.get() - expected);
        figures
    };
    pass(timeout);
    pass(3 * timeout)
}

/// One thread schedules, and another cancels one task in every `step`.
fn purgatory<S: Scheduler>(step: usize) -> [f64; 2] {
    measure(PURGATORY_TIMEOUT, |scheduler: &S, end| {
        let (send, receive) = mpsc::sync_channel::<Vec<S::Handle>>(16);
        let cancel =
            |batch: Vec<_>| batch.into_iter().step_by(step).map(|it| scheduler.cancel(it) as usize).sum::<usize>();
        thread::scope(|scope| {
            let canceller = scope.spawn(|| receive.into_iter().map(cancel).sum());
            let mut scheduled = 0;
            while Instant::now() < end {
                send.send((0..BATCH).map(|id| scheduler.schedule(black_box(PURGATORY_TIMEOUT), task(id))).collect())
                    .unwrap();
                scheduled += BATCH;
            }
            drop(send);
            Counts { scheduled, cancelled: canceller.join().unwrap() }
        })
    })
}

/// Which of the live tasks is cancelled.
#[derive(Clone, Copy)]
enum Victim {
    Newest,
    Oldest,
    Random,
}

/// Keeps `live` tasks pending until `end`, cancelling one and scheduling another in its place.
fn churn<S: Scheduler>(scheduler: &S, end: Instant, victim: Victim, live: usize, seed: u64) -> Counts {
    // The first tasks outlast the run, since `Newest` never replaces them.
    let mut handles: Vec<_> = (0..live).map(|id| Some(scheduler.schedule(PATIENCE, task(id)))).collect();
    let (mut random, mut slot) = (fastrand::Rng::with_seed(seed), live - 1);
    let mut counts = Counts { scheduled: live, cancelled: 0 };
    while Instant::now() < end {
        for _ in 0..BATCH {
            slot = match victim {
                Victim::Newest => slot,
                Victim::Oldest if slot + 1 == live => 0,
                Victim::Oldest => slot + 1,
                Victim::Random => random.usize(..live),
            };
            counts.cancelled += scheduler.cancel(handles[slot].take().unwrap()) as usize;
            handles[slot] = Some(scheduler.schedule(black_box(CHURN_TIMEOUT), task(slot)));
        }
        counts.scheduled += BATCH;
    }
    counts.cancelled += handles.into_iter().flatten().map(|it| scheduler.cancel(it) as usize).sum::<usize>();
    counts
}

fn churn_on_threads<S: Scheduler>(threads: usize, victim: Victim, live: usize, seed: u64) -> [f64; 1] {
    let [wall, _cpu] = measure(CHURN_TIMEOUT, |scheduler: &S, end| {
        thread::scope(|scope| {
            let spawn = |_| scope.spawn(|| churn(scheduler, end, victim, live / threads, seed));
            let running: Vec<_> = (0..threads).map(spawn).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).fold(Counts::default(), |a, b| Counts {
                scheduled: a.scheduled + b.scheduled,
                cancelled: a.cancelled + b.cancelled,
            })
        })
    });
    [wall]
}

pub fn purgatory_benches() -> Vec<Bench> {
    let bench = |(name, step): (&str, usize)| {
        let java = |peer: &'static str| {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/java/run");
            move |_| figures_from(Command::new("bash").args([script, peer, &step.to_string()]))
        };
        Bench::new(format!("purgatory/{name}"), &[Measure::Cost("wall ns"), Measure::Cost("CPU ns")])
            .with(Timer::NAME, move |_| purgatory::<Timer>(step))
            .with("Netty", java("netty"))
            .with("JDK executor", java("executor"))
            .with("JDK Timer", java("timer"))
            .with(ScheduledThreadPool::NAME, move |_| purgatory::<ScheduledThreadPool>(step))
            .with(LockedQueue::NAME, move |_| purgatory::<LockedQueue>(step))
    };
    [("all cancelled", 1), ("half fire", 2)].map(bench).into()
}

pub fn cancel_benches() -> Vec<Bench> {
    let bench = |name: String, threads, victim, live| {
        Bench::new(name, NANOS)
            .with(Timer::NAME, move |seed| churn_on_threads::<Timer>(threads, victim, live, seed))
            .with(LockedQueue::NAME, move |seed| churn_on_threads::<LockedQueue>(threads, victim, live, seed))
            .with(ScheduledThreadPool::NAME, move |seed| {
                churn_on_threads::<ScheduledThreadPool>(threads, victim, live, seed)
            })
    };
    let mut benches = Vec::new();
    for (name, victim) in [("newest", Victim::Newest), ("oldest", Victim::Oldest), ("random", Victim::Random)] {
        for live in [1000, 100_000] {
            benches.push(bench(format!("schedule+cancel/{name}/{}", size_label(live)), 1, victim, live));
        }
    }
    for threads in [2, 64] {
        benches.push(bench(format!("schedule+cancel/oldest/1k/{threads} threads"), threads, Victim::Oldest, 1000));
    }
    benches
}
