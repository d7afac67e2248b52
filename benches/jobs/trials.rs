//! Trials that each get a process of their own, and print their figures. `peers` builds this file on release 0.1.0 too.
//!
//! The arguments are a database's path or URL, a trial and a number of jobs.

use std::error::Error;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tickwheel::Cadence::FixedRate;
use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{Job, Schedule, Scheduler, SchedulerBuilder, Store};

pub const HANDLER: &str = "nothing";
pub const BATCH: usize = 10_000;
const STEADY_SECONDS: u32 = 10;

pub fn main() {
    let [address, trial, jobs] = &env::args().skip(1).collect::<Vec<_>>()[..] else { panic!("ADDRESS TRIAL JOBS") };
    let (builder, jobs) = (builder(address), jobs.parse().unwrap());
    let builder = if trial == "drain-batched" { builder.threads(2000).batch(2000) } else { builder };
    let hourly = Schedule::Every(FixedRate(Duration::from_secs(3600)));
    let figures = match trial.as_str() {
        "put" => vec![put(builder, jobs, once)],
        "put-spread" => vec![put(builder, jobs, |_| once(Timestamp::now()))],
        "put-recurring" => vec![put(builder, jobs, |now| Job::new(&id(), HANDLER, hourly.clone()).start_at(now))],
        "drain" | "drain-batched" => {
            vec![drain(jobs, |ran| builder.handler(HANDLER, move |_| ran.count())), peak_mebibytes()]
        }
        "steady" => steady(builder, jobs).to_vec(),
        _ => panic!("there is no trial {trial}"),
    };
    println!("{}", figures.iter().map(f64::to_string).collect::<Vec<_>>().join(" "));
}

pub fn builder(address: &str) -> SchedulerBuilder {
    Scheduler::builder(if address.contains("://") { Store::postgres(address) } else { Store::sqlite(address) }.unwrap())
}

/// As long and as random as a UUID.
fn id() -> String {
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

pub fn once(at: Timestamp) -> Job {
    Job::new(&id(), HANDLER, Schedule::Once(at))
}

pub fn per_second(count: usize, since: Instant) -> f64 {
    count as f64 / since.elapsed().as_secs_f64()
}

/// Jobs put a second. Each `job` is given the time of its batch.
pub fn put(builder: SchedulerBuilder, jobs: usize, job: impl Fn(Timestamp) -> Job) -> f64 {
    let (scheduler, start) = (builder.start().unwrap(), Instant::now());
    for _ in 0..jobs / BATCH {
        let now = Timestamp::now();
        scheduler.put_all((0..BATCH).map(|_| job(now))).unwrap();
    }
    let rate = per_second(jobs, start);
    scheduler.shutdown().unwrap();
    rate
}

/// Counts runs, and says when there have been enough.
pub struct Runs(AtomicUsize, usize, mpsc::Sender<()>);

impl Runs {
    pub fn count(&self) -> Result<(), Box<dyn Error + Send + Sync>> {
        if self.0.fetch_add(1, Relaxed) + 1 == self.1 {
            self.2.send(())?;
        }
        Ok(())
    }
}

/// Runs a second, until so many have ended and been recorded.
pub fn drain(jobs: usize, builder: impl FnOnce(Arc<Runs>) -> SchedulerBuilder) -> f64 {
    let (enough, wait) = mpsc::channel();
    let builder = builder(Arc::new(Runs(AtomicUsize::new(0), jobs, enough)));
    let start = Instant::now();
    let scheduler = builder.start().unwrap();
    wait.recv_timeout(Duration::from_secs(120)).expect("every job runs");
    scheduler.shutdown().unwrap();
    per_second(jobs, start)
}

/// Runs jobs every second, each at a phase of its own. Gives the 99th percentile of their lateness in milliseconds, and
/// the percentage of the machine that was busy.
fn steady(builder: SchedulerBuilder, jobs: usize) -> [f64; 2] {
    let second = Duration::from_secs(1);
    let first = Timestamp::now() + second;
    let measured = first + second..first + (1 + STEADY_SECONDS) * second;
    let (lateness, start, end) = (Arc::new(Mutex::new(Vec::new())), measured.start, measured.end);
    let noted = Arc::clone(&lateness);
    let builder = builder.handler(HANDLER, move |trigger| {
        if measured.contains(&trigger.scheduled_at()) {
            noted.lock().unwrap().push(Timestamp::now().duration_since(trigger.scheduled_at()));
        }
        Ok(())
    });
    let scheduler = builder.start().unwrap();
    let job = |place| {
        Job::new(&id(), HANDLER, Schedule::Every(FixedRate(second))).start_at(first + second * place / jobs as u32)
    };
    scheduler.put_all((0..jobs as u32).map(job)).unwrap();
    let [before, after] = [start, end].map(|time| {
        thread::sleep(time.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        busy_and_idle()
    });
    let [busy, idle] = [0, 1].map(|place| after[place] - before[place]);
    thread::sleep(second / 2);
    scheduler.shutdown().unwrap();
    let mut lateness = lateness.lock().unwrap();
    lateness.sort();
    let late = lateness.get(STEADY_SECONDS as usize * jobs * 99 / 100);
    [late.map_or(f64::INFINITY, |late| late.as_secs_f64() * 1e3), 100.0 * busy / (busy + idle)]
}

/// The ticks that all the cores have spent at work, and idle or waiting for the disk.
fn busy_and_idle() -> [f64; 2] {
    let stat = fs::read_to_string("/proc/stat").unwrap();
    let ticks: Vec<f64> = stat.split_whitespace().skip(1).take(7).map(|ticks| ticks.parse().unwrap()).collect();
    let idle = ticks[3] + ticks[4];
    [ticks.iter().sum::<f64>() - idle, idle]
}

/// A number from the kernel's account of this process.
pub fn status(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok()).unwrap()
}

fn peak_mebibytes() -> f64 {
    status("VmHWM:") / 1024.0
}
