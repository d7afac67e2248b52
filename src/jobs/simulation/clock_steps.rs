//! Set cases of the wait after a step of the clock, with no faults and nothing left to chance.

use std::mem;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::jobs::{EPOCH, HANDLERS};
use super::process::{Message, Process, machine_clock};
use crate::cron::Cron;
use crate::jobs::clock::Clock;
use crate::jobs::command::Edit;
use crate::jobs::node::{Action, Event, Now};
use crate::jobs::record::Outcome;
use crate::jobs::retention::Retention;
use crate::jobs::rules::Ending;
use crate::jobs::store::{Backend, Memory};
use crate::jobs::transaction::Editor;
use crate::jobs::{Job, Overlap, Schedule};
use crate::{Cadence, ManualClock};

const HOUR: f64 = 3600.0;
const DAY: f64 = 24.0 * HOUR;

fn at(seconds: f64) -> Timestamp {
    EPOCH + SignedDuration::from_secs_f64(seconds)
}

fn seconds(time: Timestamp) -> f64 {
    time.duration_since(EPOCH).as_secs_f64()
}

fn once(id: &str, time: f64) -> Job {
    Job::new(id, HANDLERS[0], Schedule::Once(at(time)))
}

fn every(id: &str, period: f64) -> Job {
    Job::new(id, HANDLERS[0], Schedule::Every(Cadence::FixedRate(Duration::from_secs_f64(period))))
}

fn cron(text: &str) -> Job {
    Job::new("cron", HANDLERS[0], Schedule::Cron(Cron::quartz(text).unwrap(), TimeZone::UTC))
}

/// The job "endless" never ends, "failing" fails, and the others succeed at once.
struct Cluster {
    time: ManualClock,
    clock: Clock,
    store: Memory,
    /// In the order in which they take their turns.
    processes: Vec<Process>,
    starts: Vec<(String, f64)>,
    cancels: usize,
}

impl Cluster {
    /// One node, a second after the jobs were put.
    fn with(jobs: impl IntoIterator<Item = Job>) -> Cluster {
        let time = ManualClock::new();
        time.set_wall(EPOCH.try_into().unwrap());
        let (clock, store) = (machine_clock(&time), Memory::new(Some(time.clone())));
        for job in jobs {
            let (id, put) = (job.id.clone(), Edit::Put(Box::new(job), None));
            let editor = Editor { clock: &clock, retention: Retention::default() };
            editor.commit(&mut *store.connection(), &[(&id, &put)], None).unwrap();
        }
        let mut cluster = Cluster { time, clock, store, processes: Vec::new(), starts: Vec::new(), cancels: 0 };
        cluster.add_node_in_front();
        cluster.run_for(1.0);
        cluster
    }

    fn now(&self) -> Now {
        Now { wall: self.clock.wall(), steady: self.time.now(), real: self.time.now() }
    }

    fn add_node_in_front(&mut self) {
        self.processes.insert(0, Process::start(self.processes.len() as i64 + 1, 4, 4, self.now()));
        self.settle();
    }

    fn settle(&mut self) {
        let (now, mut store) = (self.now(), self.store.connection());
        for process in &mut self.processes {
            process.messages.push(Message::Event(Event::Alarm));
            while !process.messages.is_empty() {
                for message in mem::take(&mut process.messages) {
                    for action in process.node.handle(message.answer(&mut *store, &self.clock), now) {
                        match action {
                            Action::Search(search) => process.messages.push(Message::Search(search)),
                            Action::Commit(commit) => process.messages.push(Message::Commit(commit)),
                            Action::Launch(launch) => {
                                self.starts.push((launch.job.id.clone(), seconds(now.wall)));
                                let outcome = match launch.job.id() {
                                    "endless" => continue,
                                    "failing" => Outcome::Failed(String::new()),
                                    _ => Outcome::Succeeded,
                                };
                                let ending = Ending { outcome, at: now.wall };
                                process.messages.push(Message::Event(Event::Ended(launch.run, ending)));
                            }
                            Action::Cancel(..) => self.cancels += 1,
                            _ => {}
                        }
                    }
                }
            }
        }
    }

    fn run_for(&mut self, seconds: f64) {
        for _ in 0..(2.0 * seconds) as u32 {
            self.time.advance(Duration::from_millis(500));
            self.settle();
        }
    }

    fn step(&mut self, by: f64) {
        self.time.set_wall(at(seconds(self.clock.wall()) + by).try_into().unwrap());
        self.settle();
    }

    /// Takes a second and a half.
    fn passing_error(&mut self, ahead: f64) {
        self.step(ahead);
        self.run_for(1.5);
        self.step(-ahead);
    }

    /// As a database sees them once its clock has gone forward. Those in memory are on the steady clock.
    fn end_leases(&self) {
        let past = self.time.now() - Duration::from_millis(1);
        self.store.with(|tables| tables.nodes.values_mut().for_each(|(until, _)| *until = past));
    }

    fn starts(&self, id: &str) -> Vec<f64> {
        self.starts.iter().filter(|(of, _)| of == id).map(|&(_, time)| time).collect()
    }

    /// The scheduled time of each of a job's records.
    fn records(&self, id: &str) -> Vec<f64> {
        let history = self.store.connection().history(id, 100).unwrap();
        history.iter().rev().map(|(_, record)| seconds(record.scheduled_at)).collect()
    }
}

#[test]
fn a_step_forward_that_is_soon_undone_starts_nothing_and_records_nothing() {
    let endless = every("endless", 21.0).start_at(EPOCH).overlap(Overlap::Replace);
    let failing = once("failing", 0.0).retry(1, Duration::from_secs(20));
    let mut cluster = Cluster::with([once("once", 20.0), cron("0/20 * * * * ?"), endless, failing]);
    [30.0 * DAY, HOUR, 19.0].into_iter().for_each(|ahead| cluster.passing_error(ahead));
    cluster.run_for(14.5);
    assert_eq!(["once", "cron"].map(|id| cluster.starts(id)), [[20.0]; 2]);
    assert_eq!(["once", "cron"].map(|id| cluster.records(id)), [[20.0]; 2]);
    assert_eq!(cluster.starts("failing"), [0.0, 20.0]);
    assert_eq!((cluster.records("endless"), cluster.cancels), (vec![], 0));
}

#[test]
fn a_step_back_that_is_soon_undone_repeats_nothing_and_brings_nothing_forward() {
    let failing = once("failing", 10.0).retry(1, Duration::from_secs(10));
    let mut cluster = Cluster::with([cron("0/10 * * * * ?"), every("rate", 10.0), failing]);
    cluster.run_for(10.0);
    for behind in [30.0 * DAY, HOUR] {
        cluster.passing_error(-behind);
        cluster.run_for(3.0);
    }
    assert_eq!(["cron", "rate", "failing"].map(|id| cluster.starts(id)), [[10.0, 20.0]; 3]);
    assert_eq!(["cron", "rate"].map(|id| cluster.records(id)), [[10.0, 20.0]; 2]);
}

/// As after a correction, or a resume from suspend.
#[test]
fn a_step_forward_that_lasts_is_followed_after_two_seconds() {
    let mut cluster = Cluster::with([once("once", HOUR), every("rate", HOUR)]);
    cluster.step(3.5 * HOUR - 1.0);
    cluster.run_for(3.0);
    assert_eq!(["once", "rate"].map(|id| cluster.starts(id)), [[3.5 * HOUR + 2.0]; 2]);
    assert_eq!(cluster.records("rate"), [HOUR, 3.0 * HOUR], "a miss, and then the latest");
}

#[test]
fn after_a_step_back_that_lasts_a_period_counts_from_the_step() {
    let mut cluster = Cluster::with([every("rate", 10.0)]);
    cluster.step(-HOUR);
    cluster.run_for(15.0);
    assert_eq!(cluster.starts("rate"), [11.0 - HOUR]);
}

#[test]
fn no_step_costs_a_node_its_lease() {
    let mut cluster = Cluster::with([once("endless", 0.0)]);
    cluster.add_node_in_front();
    cluster.end_leases();
    cluster.step(HOUR);
    cluster.run_for(4.0);

    cluster.step(-DAY);
    cluster.run_for(0.5);
    // They were renewed by the wrong clock.
    cluster.end_leases();
    cluster.step(DAY);
    cluster.run_for(4.0);
    assert_eq!((cluster.starts("endless"), cluster.records("endless"), cluster.cancels), (vec![0.0], vec![], 0));
}
