//! One scheduler's share of the work.
//!
//! A node holds, under one lease, the jobs that are running or due within its window. Only the holder starts a job's
//! runs, which is what makes the overlap policy hold across nodes.
//!
//! Everything is a task on the timer. Alarms, handlers that end and the poll leave a note in the `Inbox` and ask for
//! a *round*. A round turns all the notes into one commit, and launches the runs that this started. Notes that arrive
//! meanwhile make up the next, so batches grow with the load, and nothing waits for one to fill. On PostgreSQL a
//! busy round commits only the starts, and leaves the rest to the `spare` connection.

mod holdings;
mod lanes;
mod scan;
mod spare;
mod step;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use holdings::Holdings;
use jiff::Timestamp;
use lanes::Lane;

use super::builder::{Handler, Settings};
use super::{Error, Store};
use crate::sync::{Condvar, Mutex};
use crate::{Cadence, Rejected, TaskId, Timer};

pub(super) struct Node {
    pub(super) store: Store,
    pub(super) timer: Timer,
    pub(super) settings: Settings,
    /// In order of name.
    handlers: Vec<(String, Handler)>,
    /// The lease cannot expire before this. Like the database's clock it is real time, whatever the timer's clock is.
    leased_until: Mutex<Instant>,
    stopping: AtomicBool,
    inbox: Mutex<Inbox>,
    handlers_ended: Condvar,
    /// Locked for a whole round, and before `inbox`.
    holdings: Mutex<Holdings>,
}

#[derive(Default)]
struct Inbox {
    notes: Vec<Note>,
    next_round: NextRound,
    handlers_running: usize,
}

#[derive(Default, PartialEq)]
enum NextRound {
    #[default]
    WhenAsked,
    OnTheTimer,
    /// The last one failed.
    AtThePoll,
}

enum Note {
    Alarm(Arc<str>),
    Ended(Arc<str>, Lane),
    Written(spare::Answer),
    Scan,
}

impl Node {
    pub(super) fn start(
        store: Store,
        timer: Timer,
        settings: Settings,
        handlers: Vec<(String, Handler)>,
    ) -> Result<Arc<Node>, Error> {
        let node = Arc::new(Node {
            holdings: Mutex::new(Holdings::new(handlers.len(), settings.threads)),
            store,
            timer,
            settings,
            handlers,
            leased_until: Mutex::new(Instant::now()),
            stopping: AtomicBool::new(false),
            inbox: Mutex::default(),
            handlers_ended: Condvar::default(),
        });
        let mut holdings = node.holdings.lock();
        node.register(&mut holdings)?;
        let polled = Arc::clone(&node);
        let poll = node.timer.repeat(Duration::ZERO, Cadence::SinceEnd(node.settings.poll()), move |_| polled.poll());
        let poll = poll.map_err(|cause| Error::Invalid(format!("the scheduler cannot use its timer: {cause}")))?;
        holdings.poll = Some(node.timer.guard(poll));
        drop(holdings);
        Ok(node)
    }

    pub(super) fn now(&self) -> Timestamp {
        self.timer.clock().moment().wall.try_into().unwrap_or(Timestamp::MAX)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub(super) fn lease_has_lapsed(&self) -> bool {
        *self.leased_until.lock() <= Instant::now()
    }

    /// Looks at the tables now rather than at the next poll.
    pub(super) fn scan_soon(self: &Arc<Self>) {
        if !self.is_stopping() {
            self.tell(Some(Note::Scan));
        }
    }

    fn tell(self: &Arc<Self>, note: Option<Note>) {
        let mut inbox = self.inbox.lock();
        inbox.notes.extend(note);
        if inbox.next_round == NextRound::WhenAsked {
            inbox.next_round = NextRound::OnTheTimer;
            drop(inbox);
            if self.spawn(Node::work).is_none() {
                self.inbox.lock().next_round = NextRound::AtThePoll;
            }
        }
    }

    /// `None` if the timer refused the task.
    fn spawn(self: &Arc<Self>, task: impl FnOnce(&Arc<Node>) + Send + 'static) -> Option<TaskId> {
        let node = Arc::clone(self);
        self.timer.schedule(Duration::ZERO, move || task(&node)).map_err(|cause| self.timer_refused(cause)).ok()
    }

    /// A node that cannot set an alarm must not keep its jobs from the others.
    fn timer_refused(&self, cause: Rejected) {
        if !self.stopping.swap(true, Relaxed) {
            tracing::error!(%cause, "the scheduler is stopping, because its timer refused a task");
        }
    }

    fn poll(self: &Arc<Self>) {
        self.tell(Some(Note::Scan));
        if self.inbox.lock().next_round == NextRound::AtThePoll {
            self.work();
        }
    }

    fn work(self: &Arc<Self>) {
        if let Ok(true) = self.round() {
            self.tell(None);
        }
    }

    /// Says whether there is more to do at once.
    fn round(self: &Arc<Self>) -> Result<bool, Error> {
        let mut holdings = self.holdings.lock();
        if holdings.poll.is_none() {
            return Ok(false);
        }
        let notes = mem::take(&mut self.inbox.lock().notes);
        holdings.take_notes(self, notes);
        let result = self.step(&mut holdings).and_then(|()| self.scan(&mut holdings));
        match &result {
            Err(error) if !holdings.failing => {
                tracing::warn!(%error, "the scheduler cannot use its database; retrying")
            }
            Err(error) => tracing::debug!(%error, "the scheduler still cannot use its database"),
            Ok(()) if holdings.failing => tracing::info!("the scheduler has its database back"),
            Ok(()) => {}
        }
        holdings.failing = result.is_err();
        if holdings.failing && self.is_stopping() && self.lease_has_lapsed() {
            // Whoever next reaches the database will take the jobs.
            holdings.close();
        }
        let more = holdings.has_work();
        let mut inbox = self.inbox.lock();
        inbox.next_round = if holdings.failing { NextRound::AtThePoll } else { NextRound::WhenAsked };
        result.map(|()| more || !inbox.notes.is_empty())
    }

    /// Hands back every job that is not running, and each of the others as its handler ends.
    pub(super) fn stop(self: &Arc<Self>, wait_for_handlers: bool) -> Result<(), Error> {
        let hand_back = || {
            while self.round()? {}
            Ok(())
        };
        self.stopping.store(true, Relaxed);
        // A handler that is still on the timer would wait for a turn that a manual driver may never give.
        for flight in self.holdings.lock().jobs.values().filter_map(|held| held.flight.as_ref()) {
            if let Some(&task) = flight.task.get() {
                self.timer.cancel(task);
            }
        }
        let first = hand_back();
        let mut inbox = self.inbox.lock();
        if !wait_for_handlers || (first.is_err() && inbox.handlers_running == 0) {
            return first;
        }
        while inbox.handlers_running > 0 {
            self.handlers_ended.wait(&mut inbox);
        }
        drop(inbox);
        hand_back()?;
        match self.holdings.lock().failing {
            true => first.and(Err(Error::Database("the lease ran out before the jobs were handed back".to_owned()))),
            false => Ok(()),
        }
    }
}
