//! Choosing each step: a message, a handler's end, a call, a fault, or the passing of time.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::faults::{Faulty, Trouble, outage};
use super::jobs::{self, CHANGING, EPOCH, FIXED, KILLER, millis};
use super::process::{LEASE, Message, Process, Run, machine_clock};
use super::promises::{Promises, Tally};
use crate::ManualClock;
use crate::jobs::clock::{Clock, STEP_WAIT};
use crate::jobs::command::{Command, Edit};
use crate::jobs::job::Job;
use crate::jobs::node::{Action, Cancel, Event, Now};
use crate::jobs::record::Outcome;
use crate::jobs::report::Report;
use crate::jobs::requests::{Commit, Committed, Found};
use crate::jobs::retention::Retention;
use crate::jobs::rules::Ending;
use crate::jobs::store::{Backend, Memory, Tables};
use crate::jobs::transaction::{Editor, Effects};

const TROUBLE_LASTS: Duration = Duration::from_secs(6);

pub(super) struct World {
    random: Rng,
    prints: bool,
    /// What may go wrong from now on.
    trouble: Trouble,
    /// Whether there are still calls, deploys, and handlers that are slow or fail.
    is_lively: bool,
    time: ManualClock,
    clock: Clock,
    /// How far the wall clock is ahead of where it should be.
    clock_error: Duration,
    /// When it was first ahead.
    first_error: Option<Instant>,
    store: Memory,
    standby: Option<Tables>,
    processes: Vec<Process>,
    started: i64,
    /// Requests that their nodes have given up on, and whose first statement may still be made.
    late: Vec<Message>,
    fixed: Vec<Job>,
    promises: Promises,
}

impl World {
    pub(super) fn new(seed: u64, trouble: Trouble, prints: bool) -> World {
        let time = ManualClock::new();
        time.set_wall(EPOCH.try_into().unwrap());
        World {
            random: Rng::with_seed(seed),
            prints,
            trouble: Trouble::default(),
            is_lively: true,
            clock: machine_clock(&time),
            clock_error: Duration::ZERO,
            first_error: None,
            store: Memory::new(Some(time.clone())),
            time,
            standby: None,
            processes: Vec::new(),
            started: 0,
            late: Vec::new(),
            fixed: Vec::new(),
            promises: Promises::new(trouble),
        }
    }

    pub(super) fn run(mut self) -> Tally {
        let trouble = self.promises.trouble;
        let jobs = jobs::first_jobs(&mut self.random, trouble.killer);
        self.fixed = jobs[..FIXED.len()].to_vec();
        self.call(jobs.into_iter().map(|job| (job.id.clone(), Edit::Put(Box::new(job), None))).collect(), None);
        (0..self.random.u8(1..=3)).for_each(|_| self.start_process());
        self.run_for(Duration::ZERO);
        self.trouble = trouble;
        self.run_for(TROUBLE_LASTS);

        (self.trouble, self.is_lively) = (Trouble::default(), false);
        self.correct_clock();
        let is_hurt = trouble != Trouble::default();
        self.run_for(if trouble.killer { 8 * LEASE } else { (2 + 2 * u32::from(is_hurt)) * LEASE });

        let stopped_at = self.now().wall;
        (0..self.processes.len()).for_each(|index| self.send(index, Event::Stop));
        self.run_for(LEASE / 2);
        assert!(self.processes.is_empty(), "a node did not stop");
        self.store.with(|tables| self.promises.check_end(tables, stopped_at));
        self.promises.tally
    }

    fn now(&self) -> Now {
        Now { wall: self.clock.wall(), steady: self.time.now(), real: self.time.now() }
    }

    fn print(&self, step: impl Debug) {
        if self.prints {
            println!("{:.3} {step:?}", self.clock.wall().duration_since(EPOCH).as_secs_f64());
        }
    }

    fn chance(&mut self, one_in: u32) -> bool {
        self.random.u32(..one_in) == 0
    }

    fn run_for(&mut self, span: Duration) {
        let end = self.time.now() + span;
        for _ in 0..100_000 {
            self.processes.retain(|process| !process.is_gone);
            if self.is_lively && !span.is_zero() && self.chance(12) {
                self.disturb();
            } else if !self.step_a_process() {
                let now = self.now();
                self.promises.check_at_rest(&self.processes, now);
                if now.steady >= end {
                    return;
                }
                let next = self.processes.iter().filter_map(|process| process.wakes_at(now)).fold(end, Instant::min);
                self.time.advance(next - now.steady);
            }
        }
        panic!("the nodes never come to rest");
    }

    fn check_store(&mut self) {
        self.store.with(|tables| self.promises.check_store(tables));
        self.promises.check_runs(&self.processes, self.now());
    }

    /// Says whether any had something to do.
    fn step_a_process(&mut self) -> bool {
        let now = self.now();
        let is_ready = |process: &Process| {
            process.frozen_until <= now.steady
                && (!process.ready_messages(now).is_empty() || process.wakes_at(now).is_some_and(|at| at <= now.steady))
        };
        let ready: Vec<_> = (0..self.processes.len()).filter(|&index| is_ready(&self.processes[index])).collect();
        let Some(index) = self.random.choice(ready) else { return false };
        let process = &mut self.processes[index];
        let is_woken = process.wakes_at(now).is_some_and(|at| at <= now.steady);
        let messages = process.ready_messages(now);
        if let Some(&place) = messages.get(self.random.usize(..messages.len() + usize::from(is_woken))) {
            match process.messages.remove(place) {
                Message::Event(event) => self.send(index, event),
                request => self.perform(index, request),
            }
        } else if let Some(place) = process.runs.iter().position(|run| run.ends <= now.steady) {
            let run = process.runs.remove(place);
            self.end(index, run);
        } else {
            self.send(index, Event::Alarm);
        }
        true
    }

    fn connection(&mut self) -> Faulty {
        let good = if self.trouble.errors && self.chance(12) { self.random.usize(..5) } else { usize::MAX };
        Faulty { inner: self.store.connection(), good, is_made: self.random.bool() }
    }

    fn perform(&mut self, index: usize, request: Message) {
        self.print((index, &request));
        let mut store = self.connection();
        let is_severed =
            std::mem::take(&mut self.processes[index].severed[usize::from(matches!(request, Message::Commit(_)))]);
        if is_severed {
            (store.good, store.is_made) = (0, false);
        }
        let is_late = self.trouble.errors && !is_severed && self.chance(40);
        let answer = match request {
            Message::Search(_) if is_late => {
                self.late.push(request);
                Event::Found(Err(outage()))
            }
            Message::Commit(_) if is_late => {
                self.late.push(request);
                Event::Committed(Committed::Failed(outage()))
            }
            request => request.answer(&mut store, &self.clock),
        };
        drop(store);
        self.check_claim(index, &answer);
        self.processes[index].messages.push(Message::Event(answer));
        self.check_store();
    }

    /// A node that was up before the clock went wrong starts nothing by the wrong time until that has lasted.
    fn check_claim(&mut self, index: usize, answer: &Event) {
        let is_fresh = |since: Instant| self.processes[index].started < since && self.time.now() < since + STEP_WAIT;
        if let Event::Found(Ok(Found::Claimed(claimed))) = answer
            && self.first_error.is_some_and(is_fresh)
            && !self.clock_error.is_zero()
        {
            let halfway = self.clock.wall() - self.clock_error / 2;
            for entry in claimed.entries.iter().map(|(entry, _)| entry).filter(|entry| entry.started_by_claim) {
                assert!(entry.state.running_since() < Some(halfway), "{entry:?} started by the wrong clock");
            }
            self.promises.count("claim across a step");
        }
    }

    fn send(&mut self, index: usize, event: Event) {
        self.print((index, &event));
        let now = self.now();
        for action in self.processes[index].node.handle(event, now) {
            let process = &mut self.processes[index];
            match action {
                Action::Search(search) => process.messages.push(Message::Search(search)),
                Action::Commit(commit) => {
                    if matches!(&commit, Commit::Updates(updates) if !updates.strays.is_empty()) {
                        self.promises.count("stray");
                        // While a slow commit waits, the next audit lists the same rows. By the time that those are
                        // handed back a second time, the node may have claimed them again.
                        if self.trouble.errors && self.random.bool() {
                            process.blocked_until = now.steady + millis(&mut self.random, 1500);
                        }
                    }
                    process.messages.push(Message::Commit(commit));
                }
                Action::Launch(launch) => {
                    self.promises.check_launch(&launch, &self.processes, index, now);
                    let longest = if self.is_lively { [1, 100, 2500][self.random.usize(..3)] } else { 20 };
                    let (process, ends) = (&mut self.processes[index], now.steady + millis(&mut self.random, longest));
                    let began = launch.job.spec.timeout.map(|timeout| Event::Began(launch.run, now.steady + timeout));
                    process.messages.extend(began.map(Message::Event));
                    process.runs.push(Run { launch, began: now.steady, ends, cancelled: None });
                }
                Action::Cancel(id, why) => {
                    process
                        .runs
                        .iter_mut()
                        .filter(|run| run.launch.run == id)
                        .for_each(|run| run.cancelled = Some(why));
                }
                Action::Leased(until) => process.leased_until = until,
                Action::Report(Report::LeaseLost) => self.promises.count("lost lease"),
                Action::Stopped(_) => {
                    assert!(process.runs.is_empty(), "it stopped with handlers running");
                    process.is_gone = true;
                }
                Action::Retain(_) | Action::Report(_) | Action::CannotStop(_) => {}
            }
        }
        let process = &mut self.processes[index];
        process.alarm = process.node.alarm(now);
    }

    fn end(&mut self, index: usize, run: Run) {
        if run.launch.job.id == KILLER {
            return self.crash(index);
        }
        let outcome = match run.cancelled {
            Some(Cancel::Unwanted) if self.random.bool() => Outcome::Interrupted,
            Some(Cancel::TimedOut) => Outcome::TimedOut,
            _ if self.is_lively && self.chance(4) => Outcome::Failed("no luck".to_owned()),
            _ => Outcome::Succeeded,
        };
        self.send(index, Event::Ended(run.launch.run, Ending { outcome, at: self.clock.wall() }));
    }

    fn start_process(&mut self) {
        self.started += 1;
        let process = Process::start(self.started, self.random.usize(1..=4), self.random.usize(1..=8), self.now());
        self.processes.push(process);
    }

    fn crash(&mut self, index: usize) {
        self.print((index, "crashes"));
        if self.processes.remove(index).node.is_running() {
            self.start_process();
        }
    }

    fn disturb(&mut self) {
        let (index, trouble) = (self.random.usize(..self.processes.len()), self.trouble);
        let is_settled = self.processes.iter().all(|process| process.leased_until > self.time.now());
        match self.random.u8(..40) {
            0..12 => self.random_call(),
            12 if is_settled && self.processes[index].node.is_running() => {
                // A rolling deploy: the old node stops once the new one has joined.
                self.start_process();
                let new = self.processes.len() - 1;
                let first_look = self.processes[new].messages.remove(0);
                self.perform(new, first_look);
                self.send(index, if trouble.crashes && self.started % 2 == 0 { Event::Abandon } else { Event::Stop });
            }
            // Messages take time.
            13..20 => self.time.advance(millis(&mut self.random, 20)),
            20 if trouble.crashes => self.crash(index),
            21 if trouble.crashes => {
                self.print((index, "freezes"));
                self.processes[index].frozen_until =
                    self.time.now() + millis(&mut self.random, 2 * LEASE.as_millis() as u64);
            }
            22..28 if !self.late.is_empty() => {
                let request = self.late.swap_remove(self.random.usize(..self.late.len()));
                self.print(("late", &request));
                request.answer(&mut Faulty { inner: self.store.connection(), good: 0, is_made: true }, &self.clock);
                self.promises.count("late commit");
                self.check_store();
            }
            32..34 if trouble.errors => {
                self.processes[index].blocked_until = self.time.now() + millis(&mut self.random, 2000)
            }
            28 if trouble.clock_steps => self.step_clock(),
            29..32 if trouble.failovers => match self.standby.take() {
                None => self.standby = Some(self.store.with(|tables| tables.clone())),
                Some(standby) => {
                    self.print("failover");
                    self.store.with(|tables| *tables = standby);
                    self.late.clear();
                    self.processes.iter_mut().for_each(|process| process.severed = [true; 2]);
                    self.promises.count("failover");
                    self.promises.after_failover();
                    self.check_store();
                }
            },
            _ => {}
        }
    }

    fn step_clock(&mut self) {
        self.promises.count("clock step");
        if !self.clock_error.is_zero() {
            self.correct_clock();
        } else if self.random.bool() {
            self.clock_error = Duration::from_secs(30 * 24 * 3600);
            self.first_error.get_or_insert(self.time.now());
            self.time.set_wall(self.time.wall() + self.clock_error);
        } else {
            self.time.set_wall(self.time.wall() - Duration::from_secs([2, 12 * 3600][self.random.usize(..2)]));
        }
        self.print("the clock has stepped");
    }

    fn correct_clock(&mut self) {
        self.time.set_wall(self.time.wall() - std::mem::take(&mut self.clock_error));
    }

    fn random_call(&mut self) {
        let (now, choice) = (self.clock.wall(), self.random.u8(..12));
        let changing = CHANGING[self.random.usize(..CHANGING.len())];
        let id = self.random.choice(FIXED.into_iter().chain([changing]).collect::<Vec<_>>()).unwrap();
        let new = jobs::job(&mut self.random, changing, now);
        let put = |job: Job| (job.id.clone(), Edit::Put(Box::new(job), None));
        let edit = match choice {
            0 => (id.to_owned(), Edit::Pause),
            1..3 => (id.to_owned(), Edit::Resume),
            3 => (id.to_owned(), Edit::Trigger),
            4 => (id.to_owned(), Edit::CancelRun),
            5 => (changing.to_owned(), Edit::Remove(None)),
            6 => put(new),
            7 => return self.call(vec![put(new)], Some("group")),
            8..10 => {
                let job = self.fixed[self.random.usize(..FIXED.len())].clone();
                put(jobs::policies(&mut self.random, job))
            }
            _ => {
                let command = if choice == 10 { Command::put(new) } else { Command::remove(changing) }.unwrap();
                self.print(&command);
                self.store.with(|tables| tables.add_command(command.as_str().to_owned()));
                return self.check_store();
            }
        };
        self.call(vec![edit], None);
    }

    fn call(&mut self, edits: Vec<(String, Edit)>, group: Option<&str>) {
        self.print((&edits, group));
        let mut store = self.connection();
        let (editor, mut effects) =
            (Editor { clock: &self.clock, retention: Retention::default() }, Effects::default());
        let edits: Vec<_> = edits.iter().map(|(id, edit)| (id.as_str(), edit)).collect();
        if let Ok((_, more)) =
            editor.catch_up(&mut store, &mut effects).and_then(|()| editor.commit(&mut store, &edits, group))
        {
            effects.add(more);
        }
        drop(store);
        self.check_store();
        // Most calls come through a node, and the others hear of some.
        let caller = self.random.usize(..=self.processes.len());
        for process in self.processes.iter_mut().filter(|process| process.leased_until > self.time.now()) {
            let heard = effects.wakes_at.filter(|_| self.random.bool());
            process.messages.extend(heard.map(|from| Message::Event(Event::Announced(from))));
        }
        if let Some(process) = self.processes.get_mut(caller) {
            process.messages.push(Message::Event(Event::Called(effects)));
        }
    }
}
