//! Writing what has become of the jobs that a node holds.
//!
//! Each update is first worked out from the node's copy of the row, and one statement makes all those whose rows are
//! unchanged. The rest are worked out again under their rows' locks, so even a job that is changed all the time moves on.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;

use crate::jobs::attendance::Attendance;
use crate::jobs::clock::Clock;
use crate::jobs::command;
use crate::jobs::entry::{Entry, Unreadable};
use crate::jobs::error::Error;
use crate::jobs::record::Outcome;
use crate::jobs::report::Report;
use crate::jobs::rules::{Change, Ending};
use crate::jobs::store::{Address, Connection, Key, Lane, NodeId, Row, Write, next_revision};
use crate::jobs::transaction::atomically;

/// A node's number for one claim of one row.
pub(in crate::jobs) type RunId = u64;

#[derive(Debug)]
pub(in crate::jobs) struct Updates {
    pub updates: Vec<Update>,
    pub strays: Vec<Stray>,
    /// The owner of the strays.
    pub node: Option<NodeId>,
    pub name: Arc<str>,
    /// Of each handler.
    pub attendance: Arc<Vec<Attendance>>,
    pub kept: usize,
    /// Whether anyone wants to hear of successes.
    pub reports_all: bool,
    /// Whether to tell the other nodes, who are to take the jobs.
    pub announces: bool,
}

#[derive(Debug)]
pub(in crate::jobs) struct Update {
    pub run: RunId,
    pub handler: usize,
    pub entry: Arc<Entry>,
    /// Unless the row has been written since its claim.
    pub address: Option<Address>,
    pub intent: Intent,
    /// The row may differ from `entry`.
    pub is_stale: bool,
}

#[derive(Clone, Debug)]
pub(in crate::jobs) enum Intent {
    /// Start an attempt if one is due, and otherwise hand the job back.
    Start,
    HandBack,
    /// The attempt goes on. Deal with the occurrences that have fallen due meanwhile.
    Continue {
        timed_out_at: Option<Timestamp>,
        abandoned: bool,
    },
    End(Ending),
}

/// A row that the node owns but has no run for, as when a claim went unanswered or a failover lost a commit.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::jobs) struct Stray {
    pub key: Key,
    /// At any other revision it may belong to a new claim.
    pub revision: i64,
}

#[derive(Debug, Default)]
pub(in crate::jobs) struct Updated {
    /// None for a stray.
    pub run: Option<RunId>,
    /// The row as it now is, if the run still holds it.
    pub held: Option<Arc<Entry>>,
    /// Where it now waits, if it was handed back.
    pub queued: Option<(Lane, Timestamp)>,
    pub adds_commands: bool,
    pub reports: Vec<Report>,
}

impl Updates {
    pub(super) fn perform(
        mut self,
        store: &mut dyn Connection,
        clock: &Clock,
        made: &mut Vec<Updated>,
    ) -> Result<(), Error> {
        self.updates.sort_unstable_by(|a, b| a.entry.key.cmp(&b.entry.key));
        // After a failover two runs may be of one row, and a statement can write it only once.
        for place in 1..self.updates.len() {
            self.updates[place].is_stale |= self.updates[place].entry.key == self.updates[place - 1].entry.key;
        }
        let (mut stale, fresh): (Vec<_>, Vec<_>) = self.updates.iter().partition(|update| update.is_stale);
        if !fresh.is_empty() {
            let now = clock.wall();
            made.reserve(fresh.len());
            let plans = fresh.iter().map(|update| {
                let (write, result) = self.plan(update, &update.entry, now);
                (Write { address: update.address, ..write }, result)
            });
            let (writes, results): (Vec<_>, Vec<_>) = plans.unzip();
            for ((update, result), is_made) in fresh.into_iter().zip(results).zip(store.write(&writes, self.kept)?) {
                if is_made { made.push(result) } else { stale.push(update) }
            }
        }
        if !stale.is_empty() || !self.strays.is_empty() {
            made.extend(atomically(store, |store| self.under_locks(store, &stale, clock))?);
        }
        if self.announces { store.announce(Timestamp::MIN) } else { Ok(()) }
    }

    fn under_locks(&self, store: &mut dyn Connection, stale: &[&Update], clock: &Clock) -> Result<Vec<Updated>, Error> {
        let keys = stale.iter().map(|update| &update.entry.key).chain(self.strays.iter().map(|stray| &stray.key));
        let mut ids: Vec<_> = keys.map(|key| &*key.id).collect();
        ids.sort_unstable();
        ids.dedup();
        let mut rows: HashMap<Key, Row> = store.lock(&ids)?.into_iter().map(|row| (row.key.clone(), row)).collect();
        let (now, mut plans, mut results) = (clock.wall(), Vec::new(), Vec::new());
        for update in stale {
            let row = rows.get(&update.entry.key).filter(|row| row.progress.owner == update.entry.owner);
            match row.and_then(|row| self.plan_again(update, row.clone(), now)) {
                Some(plan) => {
                    rows.remove(&update.entry.key);
                    plans.push(plan);
                }
                None => results.push(Updated { run: Some(update.run), ..Updated::default() }),
            }
        }
        for Stray { key, revision } in &self.strays {
            let row = rows.remove(key).filter(|row| (row.revision, row.progress.owner) == (*revision, self.node));
            plans.extend(row.map(|row| hand_back_stray(row, now)));
        }

        plans.sort_unstable_by(|(a, _), (b, _)| a.key.cmp(&b.key));
        let (writes, planned): (Vec<_>, Vec<_>) = plans.into_iter().unzip();
        // None can be refused: the rows are locked, and none of these is a start.
        store.write(&writes, self.kept)?;
        results.extend(planned);
        Ok(results)
    }

    /// None if the run has no claim to the row as it now is.
    fn plan_again(&self, update: &Update, row: Row, now: Timestamp) -> Option<(Write, Updated)> {
        let is_this_run =
            |entry: &Entry| entry.state.starts == update.entry.state.starts && entry.state.running_since().is_some();
        match (&update.intent, Entry::read(row)) {
            // A change may have given it another handler, or a command may be waiting. The next claim will see to it.
            (Intent::Start | Intent::HandBack, Ok(entry)) => Some(self.plan_as(update, &Intent::HandBack, &entry, now)),
            (_, Ok(entry)) => is_this_run(&entry).then(|| self.plan(update, &entry, now)),
            // Another node has given it a schedule that cannot be read here. The run is settled by the old policies,
            // and the new schedule is left alone.
            (intent @ (Intent::Continue { .. } | Intent::End(_)), Err(bad)) if is_this_run(&bad.entry) => {
                let mut entry = Entry { job: Arc::clone(&update.entry.job), ..bad.entry };
                let next = entry.state.next.take();
                let mut change = Change::new(&entry.job, entry.state.clone(), now);
                change.state.next = None;
                apply(intent, &mut change);
                change.state.next = next.or(change.state.next);
                let (write, mut result) = self.conclude(update, &entry, change);
                if let Some(held) = result.held.as_mut().map(Arc::make_mut) {
                    // So that the next update, too, comes this way.
                    (held.revision, held.state.next) = (entry.revision, None);
                }
                Some((write, result))
            }
            (_, Err(bad)) => Some(set_aside(&bad, Some(update.run), now)),
        }
    }

    fn plan(&self, update: &Update, entry: &Entry, now: Timestamp) -> (Write, Updated) {
        self.plan_as(update, &update.intent, entry, now)
    }

    fn plan_as(&self, update: &Update, intent: &Intent, entry: &Entry, now: Timestamp) -> (Write, Updated) {
        let mut change = Change::new(&entry.job, entry.state.clone(), now);
        if !matches!(intent, Intent::HandBack) {
            change.misfire(self.attendance[update.handler].cutoff(now, entry.job.spec.misfire_threshold));
        }
        apply(intent, &mut change);
        let (write, result) = self.conclude(update, entry, change);
        (Write { starts: matches!(intent, Intent::Start) && result.held.is_some(), ..write }, result)
    }

    fn conclude(&self, update: &Update, entry: &Entry, mut change: Change) -> (Write, Updated) {
        let mut commands = Vec::new();
        let is_own_attempt = matches!(update.intent, Intent::Continue { .. } | Intent::End(_));
        for record in
            change.records.iter_mut().map(|new| &mut new.record).filter(|new| is_own_attempt && new.attempt > 0)
        {
            record.node = Some(self.name.as_ref().to_owned());
            if record.outcome == Outcome::Succeeded {
                commands = command::after_success(&entry.job, record.scheduled_at, entry.key.shard);
            }
        }
        let owner = entry.owner.filter(|_| change.state.running_since().is_some());
        let (write, reports) = entry.write(&mut change, owner, self.reports_all);
        let write = Write { commands, ..write };
        let revision = next_revision(entry.revision);
        let result = Updated {
            run: Some(update.run),
            held: owner.map(|_| Arc::new(Entry { revision, state: change.state, ..entry.clone() })),
            queued: write.progress.wake_at.map(|at| (write.progress.lane, at)),
            adds_commands: !write.commands.is_empty(),
            reports,
        };
        (write, result)
    }
}

fn apply(intent: &Intent, change: &mut Change) {
    match intent {
        // A row is claimed with an attempt under way only if whoever freed it could not read it.
        Intent::HandBack => change.crash(),
        Intent::Start => {
            change.crash();
            change.admit(change.now);
            change.start();
        }
        &Intent::Continue { timed_out_at, abandoned } => {
            change.admit(change.now);
            timed_out_at.into_iter().for_each(|at| change.time_out(at));
            change.state.current.iter_mut().for_each(|current| current.abandoned = abandoned);
        }
        Intent::End(ending) => change.end(ending.clone()),
    }
}

fn hand_back_stray(row: Row, now: Timestamp) -> (Write, Updated) {
    let entry = match Entry::read(row) {
        Ok(entry) => entry,
        Err(bad) => return set_aside(&bad, None, now),
    };
    let mut change = Change::new(&entry.job, entry.state.clone(), now);
    change.interrupt();
    let (write, reports) = entry.write(&mut change, None, true);
    (write, Updated { reports, ..Updated::default() })
}

fn set_aside(bad: &Unreadable, run: Option<RunId>, now: Timestamp) -> (Write, Updated) {
    (bad.set_aside(now), Updated { run, reports: vec![bad.report()], ..Updated::default() })
}
