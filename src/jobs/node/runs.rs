//! The jobs that a node holds: one status for each, and what has yet to be written about it.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use jiff::Timestamp;

use super::messages::{Action, Cancel, Launch, Now};
use super::queues::{Queues, Slot};
use crate::jobs::entry::Entry;
use crate::jobs::record::Outcome;
use crate::jobs::requests::{Intent, RunId, Stray, Update};
use crate::jobs::rules::Ending;
use crate::jobs::store::{Address, Key, NodeId};

#[derive(Default)]
pub(super) struct Runs {
    runs: BTreeMap<RunId, Run>,
    last_id: RunId,
    /// Those that are `Writing::Queued`, in order.
    unwritten: VecDeque<RunId>,
    /// Those of the commit that is under way.
    in_commit: Vec<RunId>,
    timeouts: BTreeSet<(Instant, RunId)>,
    /// When the next occurrence of each running job is due.
    arrivals: BTreeSet<(Timestamp, RunId)>,
    /// While an audit is under way: the rows let go since it began, which it may still list.
    released: Option<Vec<Key>>,
    /// How many handlers have been launched and have not ended.
    pub handlers: usize,
    pub payload_bytes: usize,
    pub abandoned: bool,
}

struct Run {
    /// The row as it was last committed.
    entry: Arc<Entry>,
    /// Until the first write after the claim.
    address: Option<Address>,
    /// Whether an audit has seen the run before.
    was_audited: bool,
    slot: Slot,
    status: Status,
    writing: Writing,
    /// The row may have changed since.
    is_stale: bool,
}

enum Status {
    /// The claim did not start it, so a write has to. It has a slot.
    Starting,
    /// Its handler has been launched. It has a slot.
    Running(Progress),
    /// The row is no longer this run's, but its handler has yet to return. It has a slot.
    Disowned,
    /// Its end has yet to be written.
    Ended(Ending),
}

#[derive(Default)]
struct Progress {
    times_out: Option<Instant>,
    timed_out_at: Option<Timestamp>,
    is_cancelled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Writing {
    No,
    Queued,
    /// With whether there is already more to write.
    UnderWay(bool),
}

/// What a run's changes of status touch besides.
pub(super) struct Context<'a> {
    pub queues: &'a mut Queues,
    pub actions: &'a mut Vec<Action>,
    pub now: Now,
    /// The lease under which handlers may be launched, if any.
    pub lease: Option<NodeId>,
}

impl Runs {
    pub(super) fn len(&self) -> usize {
        self.runs.len()
    }

    pub(super) fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub(super) fn add(&mut self, entry: Arc<Entry>, address: Address, slot: Slot, context: &mut Context) {
        self.last_id += 1;
        self.payload_bytes += entry.job.payload.len();
        context.queues.take(slot, context.now);
        let (id, has_started) = (self.last_id, entry.started_by_claim);
        self.runs.insert(
            id,
            Run {
                entry,
                address: Some(address),
                was_audited: false,
                slot,
                status: Status::Starting,
                writing: Writing::No,
                is_stale: false,
            },
        );
        if has_started { self.launch(id, context) } else { self.queue(id) }
    }

    fn launch(&mut self, id: RunId, context: &mut Context) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        let Some(current) = run.entry.state.current.filter(|_| run.entry.owner == context.lease) else {
            context.queues.handler_returned(run.slot);
            run.status = Status::Ended(Ending { outcome: Outcome::Interrupted, at: context.now.wall });
            return self.queue(id);
        };
        run.status = Status::Running(Progress::default());
        self.handlers += 1;
        self.arrivals.extend(run.entry.state.due_at().map(|at| (at, id)));
        context.actions.push(Action::Launch(Launch {
            run: id,
            handler: run.slot.handler,
            job: Arc::clone(&run.entry.job),
            shard: run.entry.key.shard,
            scheduled_at: current.occurrence.at,
            attempt: current.attempt,
        }));
    }

    fn queue(&mut self, id: RunId) {
        let Some(run) = self.runs.get_mut(&id) else { return };
        run.writing = match run.writing {
            Writing::No => {
                self.unwritten.push_back(id);
                Writing::Queued
            }
            Writing::Queued => Writing::Queued,
            Writing::UnderWay(_) => Writing::UnderWay(true),
        };
    }

    fn remove(&mut self, id: RunId, queues: &mut Queues) {
        let Some(run) = self.runs.remove(&id) else { return };
        self.payload_bytes -= run.entry.job.payload.len();
        if !matches!(run.status, Status::Ended(_)) || run.slot.is_kept_until_recorded() {
            queues.release(run.slot);
        }
        self.released.iter_mut().for_each(|released| released.push(run.entry.key.clone()));
    }

    /// Takes a running job's alarms out of their sets.
    fn clear_alarms(&mut self, id: RunId) {
        if let Some(Run { entry, status: Status::Running(progress), .. }) = self.runs.get(&id) {
            entry.state.due_at().inspect(|&at| _ = self.arrivals.remove(&(at, id)));
            progress.times_out.inspect(|&at| _ = self.timeouts.remove(&(at, id)));
        }
    }

    pub(super) fn began(&mut self, id: RunId, times_out: Instant) {
        if let Some(Run { status: Status::Running(progress), .. }) = self.runs.get_mut(&id) {
            progress.times_out = Some(times_out);
            self.timeouts.insert((times_out, id));
        }
    }

    pub(super) fn ended(&mut self, id: RunId, mut ending: Ending, queues: &mut Queues) {
        self.clear_alarms(id);
        let Some(run) = self.runs.get_mut(&id) else { return };
        self.handlers -= 1;
        let Status::Running(progress) = &run.status else { return self.remove(id, queues) };
        if progress.timed_out_at.is_some() {
            ending.outcome = Outcome::TimedOut;
        }
        run.status = Status::Ended(ending);
        queues.handler_returned(run.slot);
        self.queue(id);
    }

    pub(super) fn ring_alarms(&mut self, now: Now, actions: &mut Vec<Action>) {
        while let Some(&(at, id)) = self.timeouts.first().filter(|(at, _)| *at <= now.steady) {
            self.timeouts.pop_first();
            if let Some(Run { status: Status::Running(progress), .. }) = self.runs.get_mut(&id) {
                progress.timed_out_at = Some(now.wall.checked_sub(now.steady - at).unwrap_or(now.wall));
                actions.push(Action::Cancel(id, Cancel::TimedOut));
                self.queue(id);
            }
        }
        while let Some(&(_, id)) = self.arrivals.first().filter(|(at, _)| *at <= now.wall) {
            self.arrivals.pop_first();
            self.queue(id);
        }
    }

    pub(super) fn next_alarms(&self) -> (Option<Instant>, Option<Timestamp>) {
        (self.timeouts.first().map(|&(at, _)| at), self.arrivals.first().map(|&(at, _)| at))
    }

    /// Says how many had not been cancelled yet.
    pub(super) fn cancel_all(&mut self, actions: &mut Vec<Action>) -> usize {
        let before = actions.len();
        self.runs.iter_mut().for_each(|(&id, run)| run.cancel(id, actions));
        actions.len() - before
    }

    pub(super) fn abandon(&mut self) {
        self.abandoned = true;
        let running = self.runs.iter().filter(|(_, run)| matches!(run.status, Status::Running(_)));
        running.map(|(&id, _)| id).collect::<Vec<_>>().into_iter().for_each(|id| self.queue(id));
    }

    /// After a failover a row may have reached the revision of the copy by other writes.
    pub(super) fn distrust_copies(&mut self) {
        self.runs.values_mut().for_each(|run| run.is_stale = true);
    }

    pub(super) fn begin_audit(&mut self) {
        self.released = Some(Vec::new());
    }

    /// Compares the runs with the rows that `node` owns, if those could be read. Returns the rows that have no run.
    ///
    /// A run that lasts from one audit to the next is written, which takes its row out of the way of claims, and makes
    /// sure that the store can find it by its owner.
    pub(super) fn audited(&mut self, node: Option<NodeId>, owned: Option<Vec<(Key, i64)>>) -> Vec<Stray> {
        let (Some(released), Some(owned)) = (self.released.take(), owned) else { return Vec::new() };
        let mut rows: HashMap<&Key, (i64, bool)> =
            owned.iter().map(|(key, revision)| (key, (*revision, false))).collect();
        let mut to_write = Vec::new();
        for (&id, run) in
            self.runs.iter_mut().filter(|(_, run)| run.entry.owner == node && !matches!(run.status, Status::Disowned))
        {
            let revision = rows.get_mut(&run.entry.key).map(|(revision, has_run)| {
                *has_run = true;
                *revision
            });
            let (is_in_queue, has_lasted) = (run.address.is_some(), mem::replace(&mut run.was_audited, true));
            // A write that is on its way will find out for itself.
            if run.writing == Writing::No {
                run.is_stale |= revision.map_or(!is_in_queue, |revision| revision != run.entry.revision);
                if run.is_stale || (is_in_queue && has_lasted) {
                    to_write.push(id);
                }
            }
        }
        to_write.into_iter().for_each(|id| self.queue(id));
        released.iter().for_each(|key| _ = rows.remove(key));
        let strays = owned.iter().filter(|(key, _)| rows.get(key).is_some_and(|(_, has_run)| !has_run));
        strays.map(|(key, revision)| Stray { key: key.clone(), revision: *revision }).collect()
    }

    /// The next commit's updates.
    pub(super) fn take_unwritten(&mut self, most: usize, may_start: bool) -> Vec<Update> {
        let mut updates = Vec::with_capacity(most.min(self.unwritten.len()));
        for id in self.unwritten.drain(..most.min(self.unwritten.len())) {
            let Some(run) = self.runs.get_mut(&id) else { continue };
            let intent = match &run.status {
                Status::Starting if may_start => Intent::Start,
                Status::Starting => Intent::HandBack,
                Status::Running(progress) => {
                    Intent::Continue { timed_out_at: progress.timed_out_at, abandoned: self.abandoned }
                }
                Status::Ended(ending) => Intent::End(ending.clone()),
                Status::Disowned => continue,
            };
            run.writing = Writing::UnderWay(false);
            self.in_commit.push(id);
            let (entry, is_stale) = (Arc::clone(&run.entry), mem::take(&mut run.is_stale));
            updates.push(Update {
                run: id,
                handler: run.slot.handler,
                entry,
                address: run.address.take(),
                intent,
                is_stale,
            });
        }
        updates
    }

    /// Takes the answer to an update: the row, if the run still holds it. Returns its handler.
    pub(super) fn written(&mut self, id: RunId, held: Option<Arc<Entry>>, context: &mut Context) -> Option<usize> {
        let run = self.runs.get_mut(&id)?;
        let (handler, has_more) =
            (run.slot.handler, mem::replace(&mut run.writing, Writing::No) == Writing::UnderWay(true));
        match (held, &run.status) {
            (Some(entry), status) => {
                run.entry.state.due_at().inspect(|&at| _ = self.arrivals.remove(&(at, id)));
                self.payload_bytes = self.payload_bytes - run.entry.job.payload.len() + entry.job.payload.len();
                run.entry = entry;
                match status {
                    Status::Starting => self.launch(id, context),
                    Status::Running(_) => {
                        self.arrivals.extend(run.entry.state.due_at().map(|at| (at, id)));
                        if run.entry.state.current.is_some_and(|current| current.superseded) {
                            run.cancel(id, context.actions);
                        }
                    }
                    Status::Ended(_) | Status::Disowned => {}
                }
                if has_more {
                    self.queue(id);
                }
            }
            (None, Status::Running(_)) => {
                run.cancel(id, context.actions);
                self.clear_alarms(id);
                self.runs.get_mut(&id)?.status = Status::Disowned;
            }
            (None, _) => self.remove(id, context.queues),
        }
        Some(handler)
    }

    /// Ends a commit. Its updates that had no answer may or may not have been made.
    pub(super) fn end_commit(&mut self, queues: &mut Queues) {
        for id in mem::take(&mut self.in_commit) {
            let Some(run) = self.runs.get_mut(&id).filter(|run| matches!(run.writing, Writing::UnderWay(_))) else {
                continue;
            };
            (run.writing, run.is_stale) = (Writing::No, true);
            // If it was handed back and claimed again, its row would look like this run's start. An audit will tell.
            if matches!(run.status, Status::Starting) { self.remove(id, queues) } else { self.queue(id) }
        }
    }
}

impl Run {
    fn cancel(&mut self, id: RunId, actions: &mut Vec<Action>) {
        if let Status::Running(progress) = &mut self.status
            && !mem::replace(&mut progress.is_cancelled, true)
        {
            actions.push(Action::Cancel(id, Cancel::Unwanted));
        }
    }
}
