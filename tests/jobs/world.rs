//! Schedulers on a manual clock, and a way to wait until they have done all that is due.

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

pub use tickwheel::Cadence::{FixedRate, SinceEnd, SinceStart, SkipMissed};
use tickwheel::cron::Cron;
use tickwheel::jiff::{SignedDuration, Timestamp, tz::TimeZone};
pub use tickwheel::jobs::*;
use tickwheel::{Driver, ManualClock, Task, Timer};

use crate::database::Database;
use crate::log::Log;

pub const HOUR: f64 = 3600.0;
pub const DAY: f64 = 24.0 * HOUR;

/// How long, in real time, a test waits for what should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tests give times in seconds from this: midnight on Tuesday 1 January 2030.
const EPOCH: Timestamp = Timestamp::constant(1_893_456_000, 0);

pub fn at(seconds: impl Into<f64>) -> Timestamp {
    EPOCH + SignedDuration::from_millis((seconds.into() * 1000.0).round() as i64)
}

pub fn seconds(time: Timestamp) -> f64 {
    time.duration_since(EPOCH).as_millis() as f64 / 1000.0
}

pub fn secs(seconds: impl Into<f64>) -> Duration {
    at(seconds).duration_since(EPOCH).unsigned_abs()
}

pub fn every(id: &str, handler: &str, period: impl Into<f64>) -> Job {
    Job::new(id, handler, Schedule::Every(FixedRate(secs(period))))
}

pub fn once(id: &str, handler: &str, time: impl Into<f64>) -> Job {
    Job::new(id, handler, Schedule::Once(at(time)))
}

pub fn manual(id: &str, handler: &str) -> Job {
    Job::new(id, handler, Schedule::Manual)
}

/// In Quartz's dialect and UTC.
pub fn cron(id: &str, handler: &str, text: &str) -> Job {
    Job::new(id, handler, Schedule::Cron(Cron::quartz(text).unwrap(), TimeZone::UTC))
}

/// For what happens on other threads or in other processes, in real time.
#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "not within {PATIENCE:?}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_invalid<T: std::fmt::Debug>(result: Result<T, Error>, reason: &str) {
    assert!(matches!(&result, Err(Error::Invalid(message)) if message.contains(reason)), "{result:?} lacks {reason:?}");
}

/// One call of a handler.
#[derive(Clone, Debug)]
pub struct Call {
    pub node: usize,
    pub id: String,
    pub scheduled: f64,
    pub started: f64,
    pub attempt: u32,
    pub shard: u16,
    pub payload: Vec<u8>,
    /// What `is_cancelled` said when a `held` handler was let go.
    pub cancelled: bool,
}

#[derive(Default)]
struct Activity {
    /// Tasks that are neither finished nor held.
    busy: usize,
    tasks: usize,
    calls: Vec<Call>,
    /// The calls that the `held` handler is keeping from their end.
    held: Vec<usize>,
    /// The nodes that have been dropped.
    dropped: Vec<usize>,
}

#[derive(Default)]
struct Shared(Mutex<Activity>, Condvar);

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut Activity) -> T) -> T {
        let result = change(&mut self.0.lock().unwrap());
        self.1.notify_all();
        result
    }

    fn wait(&self, limit: Duration, done: impl Fn(&Activity) -> bool) {
        let waited = self.1.wait_timeout_while(self.0.lock().unwrap(), limit, |activity| !done(activity)).unwrap().1;
        assert!(!waited.timed_out() || thread::panicking(), "a task is stuck");
    }
}

pub struct World {
    /// Absent while a node is frozen.
    drivers: RefCell<Vec<Option<Driver>>>,
    /// Kept, as dropping a driver would tell its node.
    dead: RefCell<Vec<Driver>>,
    pub clock: ManualClock,
    shared: Arc<Shared>,
    /// What the nodes' tasks have logged.
    pub log: Log,
    pub database: Database,
}

pub struct Node {
    pub number: usize,
    scheduler: Scheduler,
    shared: Arc<Shared>,
}

impl Drop for Node {
    fn drop(&mut self) {
        self.shared.change(|activity| activity.dropped.push(self.number));
    }
}

impl Deref for Node {
    type Target = Scheduler;

    fn deref(&self) -> &Scheduler {
        &self.scheduler
    }
}

impl Node {
    /// A job's history, oldest first, as `scheduled[..through] outcome`.
    pub fn story(&self, id: &str) -> Vec<String> {
        let tell = |record: &Record| match (&record.outcome, seconds(record.scheduled_at)) {
            (Outcome::Missed { through, .. }, first) => format!("{first}..{} missed", seconds(*through)),
            (Outcome::Skipped { through, .. }, first) => format!("{first}..{} skipped", seconds(*through)),
            (Outcome::Failed(message), first) => format!("{first} failed: {message}"),
            (other, first) => format!("{first} {other:?}").to_lowercase(),
        };
        self.history(id).unwrap().iter().rev().map(tell).collect()
    }

    pub fn status(&self, id: &str) -> JobStatus {
        self.job(id).unwrap().unwrap()
    }

    pub fn state(&self, id: &str) -> JobState {
        self.status(id).state
    }

    pub fn ids(&self) -> Vec<String> {
        self.jobs().unwrap().iter().map(|status| status.job.id().to_owned()).collect()
    }

    pub fn next(&self, id: &str) -> Option<f64> {
        self.status(id).next_at.map(seconds)
    }
}

impl World {
    pub fn new(database: Database) -> World {
        let clock = ManualClock::new();
        clock.set_wall(EPOCH.try_into().unwrap());
        World {
            drivers: RefCell::default(),
            dead: RefCell::default(),
            clock,
            shared: Arc::default(),
            log: Log::default(),
            database,
        }
    }

    /// A node with the handlers `quick`, `fail`, `panic` and `held`, which waits for [`World::release`].
    pub fn node(&self) -> Node {
        self.node_with(&["quick", "held", "fail", "panic"], |builder| builder)
    }

    /// A node that only makes calls.
    pub fn client(&self) -> Node {
        self.node_with(&[], |builder| builder)
    }

    pub fn node_with(&self, handlers: &[&'static str], set: impl FnOnce(SchedulerBuilder) -> SchedulerBuilder) -> Node {
        let (shared, log) = (Arc::clone(&self.shared), self.log.clone());
        let runner = move |task: Task| {
            shared.change(|activity| (activity.busy, activity.tasks) = (activity.busy + 1, activity.tasks + 1));
            let (shared, log) = (Arc::clone(&shared), log.clone());
            thread::spawn(move || {
                log.capture(|| task.run());
                shared.change(|activity| activity.busy -= 1);
            });
        };
        let (timer, driver) = Timer::builder().clock(self.clock.clone()).runner(runner).manual().unwrap();
        let number = self.drivers.borrow().len();
        self.drivers.borrow_mut().push(Some(driver));
        // Leases run in real time, so this one ends only when a test says so.
        let mut builder =
            Scheduler::builder(self.database.store()).timer(timer).lease(secs(600)).name(&format!("node {number}"));
        for &name in handlers {
            let (shared, clock) = (Arc::clone(&self.shared), self.clock.clone());
            builder = builder.handler(name, move |trigger| handle(name, number, trigger, &shared, &clock));
        }
        Node { number, scheduler: set(builder).start().unwrap(), shared: Arc::clone(&self.shared) }
    }

    /// Returns once every node has done all that it can at this time.
    pub fn settle(&self) {
        for _ in 0..100_000 {
            let before = self.shared.change(|activity| activity.tasks);
            for driver in self.drivers.borrow_mut().iter_mut().flatten() {
                driver.turn();
                self.shared.wait(PATIENCE, |activity| activity.busy == 0);
            }
            if self.shared.change(|activity| activity.tasks) == before {
                return;
            }
        }
        panic!("the nodes never come to rest");
    }

    pub fn now(&self) -> f64 {
        seconds(self.clock.wall().try_into().unwrap())
    }

    /// Goes to a time in one jump, as after a stall.
    pub fn jump_to(&self, time: impl Into<f64>) {
        self.clock.advance(secs(time.into() - self.now()));
        self.settle();
    }

    /// Goes to a time half a second at a time.
    pub fn run_to(&self, time: impl Into<f64>) {
        let time = time.into();
        self.settle();
        while self.now() < time {
            self.jump_to(time.min(self.now() + 0.5));
        }
    }

    /// Goes to a time in steps that are too short for a node to seem to have been away.
    pub fn stride_to(&self, time: impl Into<f64>) {
        let time = time.into();
        while self.now() < time {
            self.jump_to(time.min(self.now() + 2.0));
        }
    }

    /// Sets the wall clock, while no time passes.
    pub fn set_clock(&self, time: impl Into<f64>) {
        self.clock.set_wall(at(time).try_into().unwrap());
        self.settle();
    }

    /// The calls that the `held` handler is keeping from their end.
    pub fn held(&self) -> Vec<Call> {
        self.shared.change(|activity| activity.held.iter().map(|&number| activity.calls[number].clone()).collect())
    }

    /// Lets every handler that is held now return.
    pub fn release(&self) {
        let (held, dropped) = (self.held(), self.shared.change(|activity| activity.dropped.clone()));
        self.let_go();
        held.iter().filter(|call| dropped.contains(&call.node)).for_each(|call| self.wait_until_gone(call.node));
        self.settle();
    }

    fn let_go(&self) {
        self.shared.change(|activity| activity.busy += std::mem::take(&mut activity.held).len());
        self.shared.wait(PATIENCE, |activity| activity.busy == 0);
    }

    /// A node that is stopping works on its own threads, which `settle` cannot see.
    pub fn wait_until_gone(&self, node: usize) {
        wait_until(|| self.database.count(&format!("tickwheel_nodes WHERE {}", is_node(node))) == 0);
    }

    /// Stops a node in its tracks for as long as `meanwhile` takes.
    pub fn freeze<T>(&self, node: &Node, meanwhile: impl FnOnce() -> T) -> T {
        let driver = self.drivers.borrow_mut()[node.number].take();
        let result = meanwhile();
        self.drivers.borrow_mut()[node.number] = driver;
        result
    }

    /// Ends a node's lease.
    pub fn expire_lease(&self, node: &Node) {
        self.database.sql(&format!("UPDATE tickwheel_nodes SET expires_at = 1 WHERE {}", is_node(node.number)));
    }

    /// Stops a node for good, and ends its lease.
    pub fn kill(&self, node: &Node) {
        self.dead.borrow_mut().extend(self.drivers.borrow_mut()[node.number].take());
        self.expire_lease(node);
    }

    pub fn all_calls(&self) -> Vec<Call> {
        self.shared.change(|activity| activity.calls.clone())
    }

    pub fn calls(&self, id: &str) -> Vec<Call> {
        self.all_calls().into_iter().filter(|call| call.id == id).collect()
    }

    /// The scheduled time of each call for a job.
    pub fn runs(&self, id: &str) -> Vec<f64> {
        self.calls(id).iter().map(|call| call.scheduled).collect()
    }

    /// The time at which each call for a job started.
    pub fn starts(&self, id: &str) -> Vec<f64> {
        self.calls(id).iter().map(|call| call.started).collect()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.let_go();
    }
}

fn is_node(number: usize) -> String {
    format!("about LIKE '%\"node {number}\"%'")
}

fn handle(
    name: &str,
    node: usize,
    trigger: &Trigger,
    shared: &Shared,
    clock: &ManualClock,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let call = Call {
        node,
        id: trigger.job_id().to_owned(),
        scheduled: seconds(trigger.scheduled_at()),
        started: seconds(clock.wall().try_into()?),
        attempt: trigger.attempt(),
        shard: trigger.shard(),
        payload: trigger.payload().to_vec(),
        cancelled: false,
    };
    let number = shared.change(|activity| {
        activity.calls.push(call);
        activity.calls.len() - 1
    });
    match name {
        "fail" => return Err("no luck".into()),
        "panic" => panic!("no luck"),
        "held" => {
            shared.change(|activity| {
                activity.held.push(number);
                activity.busy -= 1;
            });
            shared.wait(10 * PATIENCE, |activity| !activity.held.contains(&number));
            let cancelled = trigger.is_cancelled();
            shared.change(|activity| activity.calls[number].cancelled = cancelled);
        }
        _ => {}
    }
    Ok(())
}
