//! The node's copies of the jobs that it holds, and what each is waiting for.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::hash::BuildHasher;
use std::mem;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;

use super::lanes::{Lane, Lanes};
use super::scan::Scans;
use super::spare::Spare;
use super::{Node, Note};
use crate::TaskGuard;
use crate::jobs::schedule::later;
use crate::jobs::state::State;
use crate::jobs::store::{NodeId, Row};
use crate::jobs::trigger::Flight;
use crate::jobs::{Error, Job};

pub(super) struct Holdings {
    pub(super) lease: Option<NodeId>,
    pub(super) jobs: HashMap<Arc<str>, Held>,
    pub(super) lanes: Lanes,
    /// Jobs whose place is, or was, `Unwritten`.
    pub(super) unwritten: VecDeque<Arc<str>>,
    /// Jobs whose rows may differ from the copies: a call changed them, or a commit was not answered.
    pub(super) doubtful: BTreeSet<Arc<str>>,
    pub(super) spare: Spare,
    pub(super) scans: Scans,
    /// Absent once the node has stopped.
    pub(super) poll: Option<TaskGuard>,
    pub(super) failing: bool,
}

/// A job as it was last committed.
pub(super) struct Held {
    pub(super) job: Arc<Job>,
    pub(super) state: State,
    pub(super) revision: i64,
    /// Absent if the job was changed to a handler that this node lacks.
    pub(super) handler: Option<usize>,
    /// The call of the handler that `state` says is running. Without it, that run was interrupted.
    pub(super) flight: Option<Arc<Flight>>,
    pub(super) place: Place,
    /// A job that is always due within the window is offered to the other nodes after this, so that they get a share.
    tenure_ends: Timestamp,
}

/// What will next bring a job to the node's attention, besides the end of its handler.
pub(super) enum Place {
    Nowhere,
    Alarm { _cancels_on_drop: TaskGuard },
    Ready(Lane, Timestamp),
    Unwritten,
}

impl Holdings {
    pub(super) fn new(handlers: usize, threads: usize) -> Holdings {
        Holdings {
            lease: None,
            jobs: HashMap::new(),
            lanes: Lanes::new(handlers, threads),
            unwritten: VecDeque::new(),
            doubtful: BTreeSet::new(),
            spare: Spare::new(),
            scans: Scans::default(),
            poll: None,
            failing: false,
        }
    }

    pub(super) fn has_work(&self) -> bool {
        let steps = self.writable() > 0 || !self.doubtful.is_empty() || self.lanes.startable().next().is_some();
        self.poll.is_some() && (steps || self.scans.has_work())
    }

    /// How many of the `unwritten` can be written now.
    pub(super) fn writable(&self) -> usize {
        if self.spare.is_writing() { 0 } else { self.unwritten.len() }
    }

    pub(super) fn take_notes(&mut self, node: &Arc<Node>, notes: Vec<Note>) {
        let now = node.now();
        for note in notes {
            match note {
                Note::Alarm(id) => self.review(node, &id, now),
                Note::Ended(id, lane) => {
                    self.lanes.line(lane).free_threads += 1;
                    self.review(node, &id, now);
                }
                Note::Written(answer) => self.take_answer(node, answer),
                Note::Scan => self.scans.wanted = true,
            }
        }
        self.relieve_spare(node);
        if node.is_stopping() {
            self.ids().iter().for_each(|id| self.review(node, id, now));
        }
    }

    /// Takes a row that this node owns as the truth.
    pub(super) fn adopt(&mut self, node: &Arc<Node>, row: &Row, now: Timestamp) -> Result<(), Error> {
        let (job, state, id) = (Arc::new(row.job()?), row.state()?, Arc::<str>::from(&*row.id));
        let is_current = |flight: &Arc<Flight>| flight.start == state.starts && state.running_since().is_some();
        let flight = self.jobs.get_mut(&id).and_then(|old| old.flight.take_if(|flight| is_current(flight)));
        self.forget(&id);
        let handler = node.handlers.binary_search_by(|(name, _)| name.as_str().cmp(job.handler())).ok();
        // From one lease to three, or all that were claimed together would move together.
        let spread = (self.jobs.hasher().hash_one(&id) % 1024) as u32;
        let tenure_ends = later(now, node.settings.lease + node.settings.lease * spread / 512);
        let held = Held { job, state, revision: row.revision, handler, flight, place: Place::Nowhere, tenure_ends };
        self.jobs.insert(Arc::clone(&id), held);
        self.review(node, &id, now);
        Ok(())
    }

    /// Lets go of a job. If its handler is running, that is no longer the job's run, and is cancelled.
    pub(super) fn forget(&mut self, id: &Arc<str>) {
        if let Some(mut held) = self.jobs.remove(id) {
            held.displace(id, &mut self.lanes);
            held.flight.inspect(|flight| flight.cancel());
        }
    }

    pub(super) fn forget_all(&mut self) {
        self.ids().iter().for_each(|id| self.forget(id));
        self.unwritten.clear();
        self.doubtful.clear();
        self.lease = None;
    }

    pub(super) fn close(&mut self) {
        self.forget_all();
        self.poll = None;
    }

    fn ids(&self) -> Vec<Arc<str>> {
        self.jobs.keys().cloned().collect()
    }

    /// Puts a job in the place that its state calls for.
    pub(super) fn review(&mut self, node: &Arc<Node>, id: &Arc<str>, now: Timestamp) {
        let Some(held) = self.jobs.get_mut(id) else { return };
        if let Some(flight) = held.flight.as_ref().filter(|_| held.state.current.is_some_and(|run| run.superseded)) {
            flight.cancel();
        }
        if matches!(held.place, Place::Unwritten) {
            return;
        }
        held.displace(id, &mut self.lanes);
        let (start_at, due_at) = (held.state.start_at(), held.state.due_at());
        let has_ended = held.flight.as_ref().is_none_or(|flight| flight.ending.get().is_some());
        let must_write =
            (held.state.running_since().is_some() && has_ended) || held.is_unwanted(node, &held.state, now);
        held.place = match (start_at.filter(|&at| at <= now), held.handler) {
            _ if must_write => Place::Unwritten,
            (Some(since), Some(handler)) => Place::Ready(Lane { handler, pace: held.state.pace }, since),
            _ => match start_at.into_iter().chain(due_at).min() {
                Some(at) if at <= now => Place::Unwritten,
                Some(at) => alarm(node, id, at),
                None => Place::Nowhere,
            },
        };
        match held.place {
            Place::Unwritten => self.unwritten.push_back(Arc::clone(id)),
            Place::Ready(lane, since) => _ = self.lanes.line(lane).ready.insert((since, Arc::clone(id))),
            Place::Nowhere | Place::Alarm { .. } => {}
        }
    }
}

fn alarm(node: &Arc<Node>, id: &Arc<str>, at: Timestamp) -> Place {
    let Ok(at) = SystemTime::try_from(at) else { return Place::Nowhere };
    let (told, id) = (Arc::clone(node), Arc::clone(id));
    match node.timer.schedule(at, move || told.tell(Some(Note::Alarm(id)))) {
        Ok(task) => Place::Alarm { _cancels_on_drop: node.timer.guard(task) },
        Err(cause) => {
            node.timer_refused(cause);
            Place::Nowhere
        }
    }
}

impl Held {
    pub(super) fn displace(&mut self, id: &Arc<str>, lanes: &mut Lanes) {
        if let Place::Ready(lane, since) = mem::replace(&mut self.place, Place::Nowhere) {
            lanes.line(lane).ready.remove(&(since, Arc::clone(id)));
        }
    }

    /// Whether the job, in this state, has to be handed back.
    pub(super) fn is_unwanted(&self, node: &Node, state: &State, now: Timestamp) -> bool {
        // In the unit of the claim, or a job could be claimed and handed back for ever.
        let is_far = |at: Timestamp| at.as_millisecond() > later(now, node.settings.read_ahead).as_millisecond();
        state.running_since().is_none()
            && (node.is_stopping() || self.handler.is_none() || state.wake_at().is_none_or(is_far))
    }

    /// Whether its tenure is over, and some node is sure to claim it in time.
    pub(super) fn may_move(&self, node: &Node, state: &State, now: Timestamp) -> bool {
        self.tenure_ends <= now && state.wake_at() > Some(later(now, 2 * node.settings.poll()))
    }
}
