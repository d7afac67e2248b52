//! Between a row and the rules: reading one, and turning a change into a write.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::format::{StoredSpec, decode, encode, encode_with_names};
use super::job::Job;
use super::record::Outcome;
use super::report::Report;
use super::rules::{Change, SUSPECT_AFTER, started_by_claim};
use super::schedule::{Schedule, later};
use super::state::{Pace, State};
use super::store::{Definition, Key, Lane, NodeId, Progress, Row, Write};

/// How long the other nodes have to take a job that this one cannot read.
const SET_ASIDE: Duration = Duration::from_secs(10);

/// A row that has been read.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: Key,
    pub revision: i64,
    pub owner: Option<NodeId>,
    pub group: Option<String>,
    pub job: Arc<Job>,
    pub state: State,
    /// Whether its claim started the attempt that `state` says is running.
    pub started_by_claim: bool,
}

/// A row that cannot be read here.
#[derive(Debug)]
pub(super) struct Unreadable {
    pub cause: String,
    /// What could be read: the job is manual, and the state may be the default.
    pub entry: Entry,
    state: String,
}

impl Entry {
    pub(super) fn read(row: Row) -> Result<Entry, Box<Unreadable>> {
        let Row { key, revision, claimed_at, definition, progress } = row;
        let Definition { handler, group, spec, payload } = definition;
        let (spec, state) = (decode(&spec).and_then(StoredSpec::read), decode::<State>(&progress.state));
        let entry = |spec, state| {
            let job = Arc::new(Job { id: key.id.as_ref().to_owned(), handler, payload, spec });
            Entry { key, revision, owner: progress.owner, group, job, state, started_by_claim: false }
        };
        let (cause, state) = match (spec, state) {
            (Ok(spec), Ok(state)) => {
                let mut entry = entry(spec, state);
                let claimed_at = claimed_at.filter(|_| entry.owner.is_some());
                if let Some(started) = claimed_at.and_then(|at| started_by_claim(&entry.job, &entry.state, at)) {
                    (entry.state, entry.started_by_claim) = (started, true);
                }
                return Ok(entry);
            }
            (Err(cause), state) => (cause, state.unwrap_or_default()),
            (_, Err(cause)) => (cause, State::default()),
        };
        let entry = entry(Job::new("", "", Schedule::Manual).spec, state);
        Err(Box::new(Unreadable { cause, entry, state: progress.state }))
    }

    /// The write of a change, after which the row has this `owner`, and what to report once it is made. It takes the
    /// change's records. Successes are left out of the reports unless it `reports_all`.
    pub(super) fn write(&self, change: &mut Change, owner: Option<NodeId>, reports_all: bool) -> (Write, Vec<Report>) {
        let mut number = change.state.records.wrapping_sub(change.records.len() as i64);
        let mut reports = Vec::new();
        let numbered = mem::take(&mut change.records).into_iter().map(|mut new| {
            (new.record.shard, number) = (self.key.shard, number.wrapping_add(1));
            if reports_all || new.record.outcome != Outcome::Succeeded {
                reports.push(Report::Recorded(Box::new(new.clone())));
            }
            (number, new.record)
        });
        let records = numbered.collect();
        (Write { records, ..self.write_of(progress(change, owner, self.group.is_some())) }, reports)
    }

    fn write_of(&self, progress: Progress) -> Write {
        Write {
            key: self.key.clone(),
            revision: self.revision,
            held_by: self.owner,
            address: None,
            starts: false,
            definition: None,
            progress,
            records: Vec::new(),
            commands: Vec::new(),
        }
    }
}

impl Unreadable {
    pub(super) fn report(&self) -> Report {
        Report::Unreadable { id: Arc::clone(&self.entry.key.id), cause: self.cause.clone() }
    }

    /// Hands the row back as it is, for another node to try.
    pub(super) fn set_aside(&self, now: Timestamp) -> Write {
        let (state, wake_at) = (self.state.clone(), Some(later(now, SET_ASIDE)));
        self.entry.write_of(Progress { owner: None, state, lane: Lane::New, wake_at, counted_at: None, ended_at: None })
    }
}

pub(super) fn definition(job: &Job, group: Option<String>) -> Definition {
    let spec = encode_with_names(&StoredSpec::of(&job.spec));
    Definition { handler: job.handler.clone(), group, spec, payload: job.payload.clone() }
}

pub(super) fn progress(change: &Change, owner: Option<NodeId>, in_group: bool) -> Progress {
    let Change { job, state, now, .. } = change;
    let (is_free, has_ended) = (owner.is_none(), state.has_ended(&job.spec));
    let counts = state.current.is_some() || !state.waiting.is_empty() || (job.spec.recurs() && !state.removed);
    Progress {
        owner,
        state: encode(state),
        lane: lane(state),
        wake_at: state.wake_at().filter(|_| is_free),
        counted_at: state.counted_at.filter(|_| counts),
        ended_at: (is_free && has_ended && !in_group).then_some(*now),
    }
}

pub(super) fn lane(state: &State) -> Lane {
    match state.pace {
        _ if state.current.is_some_and(|current| current.crashes >= SUSPECT_AFTER) => Lane::Suspect,
        Pace::Untried => Lane::New,
        Pace::Quick => Lane::Quick,
        Pace::Slow => Lane::Slow,
    }
}
