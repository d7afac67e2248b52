//! Moving held jobs on: one commit ends runs, starts others and hands jobs back.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::holdings::{Held, Holdings, Place};
use super::lanes::Lane;
use super::{Node, Note};
use crate::jobs::rules::Change;
use crate::jobs::schedule::later;
use crate::jobs::store::{NodeId, Tables, Write};
use crate::jobs::{Error, Job, Trigger};

/// The most jobs that one commit writes, besides those that it starts.
const MOST_WRITES: usize = 2000;
/// How long the other nodes have to take a job that this one cannot read.
const SET_ASIDE: Duration = Duration::from_secs(10);

/// The jobs to write, in the order of their locks, and whether there is a thread for each.
type Batch = BTreeMap<Arc<str>, bool>;

pub(super) struct Plan {
    pub(super) id: Arc<str>,
    job: Arc<Job>,
    revision: i64,
    owner: Option<NodeId>,
    change: Change,
}

impl Node {
    pub(super) fn step(self: &Arc<Self>, holdings: &mut Holdings) -> Result<(), Error> {
        let Some(lease) = holdings.lease else { return Ok(()) };
        // Under their locks, so that even a job that is changed all the time moves on.
        let doubtful: Batch = holdings.doubtful.iter().take(MOST_WRITES).map(|id| (Arc::clone(id), false)).collect();
        self.commit(holdings, lease, doubtful, true)?;

        let oldest = holdings.unwritten.drain(..holdings.writable().min(MOST_WRITES));
        let is_unwritten =
            |id: &Arc<str>| holdings.jobs.get(id).is_some_and(|held| matches!(held.place, Place::Unwritten));
        let mut batch: Batch = oldest.filter(is_unwritten).map(|id| (id, false)).collect();
        if holdings.spare.takes(self, batch.len()) {
            let plans = self.plans(holdings, &mem::take(&mut batch), lease);
            holdings.spare.write(self, plans);
        }
        batch.extend(holdings.lanes.startable().map(|id| (Arc::clone(id), true)));
        self.commit(holdings, lease, batch, false)
    }

    fn commit(
        self: &Arc<Self>,
        holdings: &mut Holdings,
        lease: NodeId,
        mut batch: Batch,
        reload: bool,
    ) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let asked = Instant::now();
        let committed = self.store.for_node(|tables| {
            if !tables.renew(lease, self.settings.lease)? {
                return Ok(None);
            }
            if reload {
                self.reload(holdings, tables, lease, &mut batch)?;
            }
            let plans = self.plans(holdings, &batch, lease);
            let made = self.write(tables, &plans)?;
            Ok(Some(plans.into_iter().zip(made)))
        });
        let committed = committed.inspect_err(|_| holdings.doubtful.extend(batch.keys().cloned()))?;
        self.after_renewal(holdings, asked, committed.is_some());
        if reload {
            batch.keys().for_each(|id| _ = holdings.doubtful.remove(id));
        }
        self.settle(holdings, committed.into_iter().flatten());
        Ok(())
    }

    pub(super) fn write(&self, tables: &mut Tables, plans: &[Plan]) -> Result<Vec<bool>, Error> {
        let writes = plans.iter().map(|plan| Write::by_owner(&plan.job, plan.revision, plan.owner, &plan.change));
        tables.write(&writes.collect::<Vec<_>>(), self.settings.history_per_job)
    }

    /// Takes the plans of a commit, each with whether it was made, and launches the runs that they started.
    pub(super) fn settle(self: &Arc<Self>, holdings: &mut Holdings, committed: impl Iterator<Item = (Plan, bool)>) {
        let mut started = Vec::new();
        for (plan, made) in committed {
            if made {
                started.extend(self.apply(holdings, plan));
            } else {
                holdings.doubtful.insert(plan.id);
            }
        }
        started.sort_by_key(|(.., trigger)| trigger.scheduled_at());
        started.into_iter().for_each(|(id, lane, trigger)| self.launch(id, lane, trigger));
    }

    fn reload(
        self: &Arc<Self>,
        holdings: &mut Holdings,
        tables: &mut Tables,
        lease: NodeId,
        batch: &mut Batch,
    ) -> Result<(), Error> {
        let mut rows = tables.lock(batch.keys().map(|id| &**id))?;
        rows.retain(|row| row.owner == Some(lease));
        let now = self.now();
        let mut gone = batch.clone();
        for row in &rows {
            match holdings.adopt(self, row, now) {
                Ok(()) => _ = gone.remove(&*row.id),
                Err(error) => {
                    tracing::error!(%error, "the job is left to other nodes");
                    tables.write(&[Write::set_aside(row, later(now, SET_ASIDE))], self.settings.history_per_job)?;
                }
            }
        }
        gone.keys().for_each(|id| holdings.forget(id));
        for id in holdings.lanes.startable() {
            batch.entry(Arc::clone(id)).and_modify(|has_thread| *has_thread = true);
        }
        Ok(())
    }

    fn plans(&self, holdings: &Holdings, batch: &Batch, lease: NodeId) -> Vec<Plan> {
        let held = batch.iter().filter_map(|(id, &has_thread)| Some((id, holdings.jobs.get(id)?, has_thread)));
        held.map(|(id, held, has_thread)| self.plan(id, held, has_thread, lease)).collect()
    }

    fn plan(&self, id: &Arc<str>, held: &Held, has_thread: bool, lease: NodeId) -> Plan {
        let (spec, now) = (&held.job.spec, self.now());
        let mut change = Change::new(held.state.clone(), now);
        match held.flight.as_ref().map(|flight| flight.ending.get()) {
            Some(None) => {}
            ending => change.end(spec, ending.flatten().cloned()),
        }
        if has_thread || change.state.current.is_some() {
            change.admit(spec, now);
        }
        if has_thread {
            change.start(spec);
        }
        let hand_back = held.is_unwanted(self, &change.state, now) || held.may_move(self, &change.state, now);
        let (id, job) = (Arc::clone(id), Arc::clone(&held.job));
        Plan { id, job, revision: held.revision, owner: (!hand_back).then_some(lease), change }
    }

    /// Brings the copy up to a committed plan, and returns the run that it started.
    fn apply(self: &Arc<Self>, holdings: &mut Holdings, plan: Plan) -> Option<(Arc<str>, Lane, Trigger)> {
        let Plan { id, job, revision, owner, change: Change { state, now, .. } } = plan;
        // The row may have been read again while the spare connection's answer was on its way.
        let held = holdings.jobs.get_mut(&id).filter(|held| held.revision == revision)?;
        held.flight.take_if(|_| state.running_since().is_none());
        if owner.is_none() {
            holdings.forget(&id);
            return None;
        }
        let started = match (&held.place, state.current) {
            (&Place::Ready(lane, _), Some(current)) if state.starts > held.state.starts => {
                let trigger = Trigger::new(Arc::clone(self), job, current, state.starts);
                held.flight = Some(trigger.flight());
                holdings.lanes.line(lane).free_threads -= 1;
                Some((Arc::clone(&id), lane, trigger))
            }
            _ => None,
        };
        held.displace(&id, &mut holdings.lanes);
        (held.state, held.revision) = (state, held.revision + 1);
        holdings.review(self, &id, now);
        started
    }

    fn launch(self: &Arc<Self>, id: Arc<str>, lane: Lane, trigger: Trigger) {
        self.inbox.lock().handlers_running += 1;
        let landing = Landing { node: Arc::clone(self), id, lane };
        let flight = trigger.flight();
        let task = self.spawn(move |node| {
            trigger.run(&node.handlers[lane.handler].1);
            drop(landing);
        });
        task.inspect(|&task| _ = flight.task.set(task));
    }
}

/// Tells the node that a handler has ended, or that the timer dropped it.
struct Landing {
    node: Arc<Node>,
    id: Arc<str>,
    lane: Lane,
}

impl Drop for Landing {
    fn drop(&mut self) {
        self.node.tell(Some(Note::Ended(Arc::clone(&self.id), self.lane)));
        let mut inbox = self.node.inbox.lock();
        inbox.handlers_running -= 1;
        if inbox.handlers_running == 0 && self.node.is_stopping() {
            self.node.handlers_ended.notify_all();
        }
    }
}
