//! The longest waits that housekeeping causes: ten million tasks in one slot are scheduled, cascade, fire and are
//! freed, while the same thread, and so the same shard, times single calls.

use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use tickwheel::Timer;

const TASKS: usize = 10_000_000;
const MS: Duration = Duration::from_millis(1);

static LATENESS: Mutex<Vec<Duration>> = Mutex::new(Vec::new());

fn timed<T>(samples: &mut Vec<Duration>, call: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let output = call();
    samples.push(start.elapsed());
    output
}

fn report(what: &str, samples: &mut Vec<Duration>) {
    samples.sort_unstable();
    let at = |per_mille: usize| samples[(samples.len() - 1) * per_mille / 1000].as_secs_f64() * 1e6;
    let over = samples.iter().filter(|&&sample| sample > MS).count();
    let (p50, p999, max, all) = (at(500), at(999), at(1000), samples.len());
    println!("{what:<36} p50 {p50:>7.2} us   p99.9 {p999:>7.1} us   max {max:>7.0} us   over 1 ms: {over} of {all}");
    samples.clear();
}

/// Times `schedule` about every 100 µs, leaving the cores to the driver and the pool in between.
fn probe(timer: &Timer, samples: &mut Vec<Duration>, until: impl Fn() -> bool) {
    while !until() {
        let due = Instant::now() + 2 * MS;
        timed(samples, || timer.schedule(due, move || LATENESS.lock().unwrap().push(due.elapsed())).unwrap());
        thread::sleep(MS / 20);
    }
}

fn main() {
    let mut samples = vec![MS; TASKS];
    samples.clear();
    for _ in 0..TASKS {
        timed(&mut samples, || std::hint::black_box(Instant::now()));
    }
    report("the machine: reading the clock", &mut samples);

    let timer = Timer::new();
    let quiet_until = Instant::now() + 1000 * MS;
    probe(&timer, &mut samples, || Instant::now() > quiet_until);
    report("schedule, when idle", &mut samples);
    report("lateness, when idle", &mut LATENESS.lock().unwrap());

    let due = Instant::now() + 6000 * MS;
    for _ in 0..TASKS {
        timed(&mut samples, || timer.schedule(due, || ()).unwrap());
    }
    report("schedule, growing to 10M", &mut samples);

    // The slot moves down to level 0 within the last 512 ticks, which this covers even if they are 1 ms long.
    thread::sleep((due - 520 * MS).checked_duration_since(Instant::now()).expect("the filling ended in time"));
    LATENESS.lock().unwrap().clear();
    probe(&timer, &mut samples, || Instant::now() > due - 5 * MS);
    report("schedule, while 10M cascade", &mut samples);
    thread::sleep(due.saturating_duration_since(Instant::now() + MS));
    report("lateness, while 10M cascade", &mut LATENESS.lock().unwrap());

    probe(&timer, &mut samples, || timer.pending() < 100);
    report("schedule, while 10M fire and are freed", &mut samples);
    timer.join();
    println!("the 10M had all run {:.0?} after their deadline", due.elapsed());
    assert_eq!(timer.stats().fired, timer.stats().scheduled);
}
