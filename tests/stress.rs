//! Eight real threads mix every call, with tasks that panic and block, and the books must balance.
//!
//! `TICKWHEEL_STRESS=long` makes it 100M operations beside 10M pending tasks.

use std::future::{Pending, pending};
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

use fastrand::Rng;
use tickwheel::time::Timeout;
use tickwheel::{Cadence, TaskId, Timer};

const THREADS: u64 = 8;
const ROUNDS: u64 = 10;
const HOUR: Duration = Duration::from_secs(3600);

static SCHEDULED: AtomicU64 = AtomicU64::new(0);
static RAN: AtomicU64 = AtomicU64::new(0);
static DROPPED_UNRUN: AtomicU64 = AtomicU64::new(0);
static CANCELLED: AtomicU64 = AtomicU64::new(0);
static PANICKED: AtomicU64 = AtomicU64::new(0);
static BROKEN_PROMISE: AtomicBool = AtomicBool::new(false);

/// Owned by one task, and counted exactly once: when that runs to its end, or is dropped before.
struct Ticket {
    not_before: Instant,
}

impl Ticket {
    fn new(delay: Duration) -> Ticket {
        SCHEDULED.fetch_add(1, Relaxed);
        Ticket { not_before: Instant::now() + delay }
    }

    fn due(&self) -> Instant {
        self.not_before
    }

    fn punch(self) {
        BROKEN_PROMISE.fetch_or(Instant::now() < self.not_before, Relaxed);
        RAN.fetch_add(1, Relaxed);
        std::mem::forget(self);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        DROPPED_UNRUN.fetch_add(1, Relaxed);
    }
}

/// Resets are to at least this far ahead, and first deadlines no further, so no reset makes a ticket look early.
const SOON: Duration = Duration::from_millis(20);

fn schedule(timer: &Timer, random: &mut Rng) -> TaskId {
    let delay = SOON.mul_f64(random.f64());
    let ticket = Ticket::new(delay);
    let scheduled = match random.u32(..20_000) {
        0 => timer.schedule(delay, || (ticket.punch(), thread::sleep(SOON)).1),
        1..20 => timer.schedule(delay, || {
            ticket.punch();
            PANICKED.fetch_add(1, Relaxed);
            resume_unwind(Box::new("a panic that prints nothing"));
        }),
        20..1000 => timer.schedule(SystemTime::now() + delay, || ticket.punch()),
        1000..2000 => {
            let mut runs = 0;
            // It stays pending after its last run, until it is cancelled or discarded.
            timer.repeat(delay, Cadence::FixedRate(Duration::from_micros(500)), move |run| {
                runs += 1;
                BROKEN_PROMISE.fetch_or(Instant::now() < run.scheduled_at().max(ticket.due()), Relaxed);
                if runs >= 3 {
                    run.again(HOUR);
                }
            })
        }
        2000..8000 => timer.schedule(ticket.not_before, || ticket.punch()),
        _ => timer.schedule(delay, || ticket.punch()),
    };
    scheduled.unwrap()
}

type WorkingSet = (Vec<TaskId>, Vec<Pin<Box<Timeout<Pending<()>>>>>);

fn working_set(timer: &Timer, random: &mut Rng) -> WorkingSet {
    let ids = (0..4096).map(|_| schedule(timer, random)).collect();
    (ids, (0..64).map(|_| Box::pin(timer.timeout(SOON, pending()))).collect())
}

fn mix_calls(timer: &Timer, exchange: &Mutex<WorkingSet>, mut random: Rng, ops: u64) {
    let cancel = |id| CANCELLED.fetch_add(timer.cancel(id).into(), Relaxed);
    let (mut ids, mut sleeps) = working_set(timer, &mut random);
    for op in 0..ops {
        let (id, sleep) = (&mut ids[random.usize(..4096)], &mut sleeps[random.usize(..64)]);
        match random.u32(..10_000) {
            0 => assert!(timer.pending() as u64 <= timer.stats().scheduled),
            1..1000 => _ = timer.reset(*id, SOON + SOON.mul_f64(random.f64())),
            1000..2000 => {
                sleep.set(timer.timeout(SOON.mul_f64(random.f64()), pending()));
                _ = sleep.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            }
            _ => _ = cancel(std::mem::replace(id, schedule(timer, &mut random))),
        }
        // So that most threads cancel, reset and drop what another has set.
        if op % 4096 == 0 {
            let (their_ids, their_sleeps) = &mut *exchange.lock().unwrap();
            their_ids.swap_with_slice(&mut ids);
            their_sleeps.swap_with_slice(&mut sleeps);
        }
    }
    // From a thread whose shard they are not on.
    thread::scope(|scope| _ = scope.spawn(|| ids.into_iter().for_each(|id| _ = cancel(id))));
}

fn resident_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?.trim().strip_suffix(" kB")?.parse().ok()
}

#[test]
fn the_books_balance_and_memory_stays_flat() {
    let long = env::var("TICKWHEEL_STRESS").is_ok_and(|size| size.trim().eq_ignore_ascii_case("long"));
    let (ops, background) = if long { (100_000_000, 10_000_000) } else { (4_000_000, 200_000) };
    let timer = Timer::builder().on_panic(drop).start().unwrap();
    for number in 0..background {
        let ticket = Ticket::new(HOUR);
        timer.schedule(HOUR + Duration::from_micros(number), || ticket.punch()).unwrap();
    }

    let exchange = Mutex::new(working_set(&timer, &mut Rng::with_seed(u64::MAX)));
    let round = |round| {
        thread::scope(|scope| {
            for seed in round * THREADS..(round + 1) * THREADS {
                let (timer, exchange) = (&timer, &exchange);
                scope.spawn(move || mix_calls(timer, exchange, Rng::with_seed(seed), ops / ROUNDS / THREADS));
            }
        });
        resident_kib().unwrap_or(0)
    };
    let resident: Vec<_> = (0..ROUNDS).map(round).collect();
    let (ids, sleeps) = exchange.into_inner().unwrap();
    CANCELLED.fetch_add(ids.into_iter().filter(|&id| timer.cancel(id)).count() as u64, Relaxed);
    drop(sleeps);
    let discarded = timer.shutdown() as u64;
    let stats = timer.stats();
    println!("{stats:?}\nresident KiB after each round: {resident:?}");

    let [scheduled, ran, dropped, cancelled] = [&SCHEDULED, &RAN, &DROPPED_UNRUN, &CANCELLED].map(|n| n.load(Relaxed));
    assert!(!BROKEN_PROMISE.load(Relaxed), "a task was early");
    assert_eq!((scheduled, dropped), (ran + cancelled + discarded, cancelled + discarded));
    assert_eq!((stats.scheduled, stats.cancelled, stats.discarded), (scheduled, cancelled, background));
    assert_eq!((stats.pending, stats.sleeps, stats.panicked), (0, 0, PANICKED.load(Relaxed)));
    assert!(ran > 0 && cancelled > 0);
    assert!(resident[resident.len() - 1] < resident[1] + 32 * 1024, "memory grew");
}
