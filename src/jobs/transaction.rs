//! Applying edits, from calls and commands, to the rows. Any number of them share one transaction.

use jiff::Timestamp;

use super::clock::Clock;
use super::command::{self, Edit};
use super::error::{Cause, Error, Retry};
use super::plan::{Edits, JobEdit, Plan, Planner, id_of};
use super::report::Report;
use super::retention::{Retention, pruned_at};
use super::rules::CLOCK_JITTER;
use super::schedule::{Schedule, later};
use super::store::{Connection, Row};

/// The most commands in one transaction.
const COMMANDS: usize = 5000;
/// The most new rows that are made at a time. The next are made while a server inserts those.
const INSERTS: usize = 1000;

/// Runs `work` in a transaction, and again if the database rolled that back for another's sake.
pub(super) fn atomically<T>(
    store: &mut dyn Connection,
    mut work: impl FnMut(&mut dyn Connection) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut retries = 0..20;
    loop {
        let result = store.begin().and_then(|()| work(store)).and_then(|value| store.commit().map(|()| value));
        match result.inspect_err(|_| store.roll_back()) {
            Err(Error::Database(cause)) if cause.retry == Retry::AtOnce && retries.next().is_some() => {}
            result => return result,
        }
    }
}

/// What a commit means for this node and its user.
#[derive(Debug, Default)]
pub(super) struct Effects {
    /// Jobs need a node soon, and none before this time.
    pub wakes_at: Option<Timestamp>,
    pub adds_commands: bool,
    /// A job that some node holds was changed.
    pub changes_held: bool,
    pub reports: Vec<Report>,
}

impl Effects {
    pub(super) fn add(&mut self, other: Effects) {
        self.wakes_at = self.wakes_at.into_iter().chain(other.wakes_at).min();
        self.adds_commands |= other.adds_commands;
        self.changes_held |= other.changes_held;
        self.reports.extend(other.reports);
    }
}

/// What each edit answers: for most, whether there was such a job.
pub(super) type Answers = Vec<Result<bool, Error>>;

#[derive(Clone, Copy)]
pub(super) struct Editor<'a> {
    pub clock: &'a Clock,
    pub retention: Retention,
}

impl Editor<'_> {
    /// Commits the edits. With a `group`, the jobs that they put join it, and its other jobs are removed.
    pub(super) fn commit(
        self,
        store: &mut dyn Connection,
        edits: &[JobEdit],
        group: Option<&str>,
    ) -> Result<(Answers, Effects), Error> {
        atomically(store, |store| {
            let Some(group) = group else { return self.apply(store, edits, None) };
            let (mut others, mut kept) = (store.members(group)?, edits.to_vec());
            kept.sort_by_key(|&(id, _)| id);
            others.retain(|other| kept.binary_search_by_key(&other.as_str(), |&(id, _)| id).is_err());
            let removals = others.iter().map(|id| (id.as_str(), &Edit::Remove(None)));
            self.apply(store, &edits.iter().copied().chain(removals).collect::<Vec<_>>(), Some(group))
        })
    }

    /// Applies some of the pending commands, and returns the number of the last if there may be more.
    pub(super) fn commit_commands(self, store: &mut dyn Connection) -> Result<(Option<i64>, Effects), Error> {
        let began = self.clock.wall();
        let (reached, effects) = atomically(store, |store| {
            let (earliest, (commands, has_more)) = (self.clock.earliest_commit(), store.commands(COMMANDS)?);
            let (mut applied, mut parsed, mut refused) = (Vec::new(), Vec::new(), Vec::new());
            for (number, text) in &commands {
                match command::parse(text, earliest) {
                    Ok(edit) => {
                        applied.push(*number);
                        parsed.push(edit);
                    }
                    Err(reason) => refused.push((*number, reason.escape_default().take(1024).collect())),
                }
            }
            let edits: Vec<_> = parsed.iter().map(|(id, edit)| (id.as_str(), edit)).collect();
            let (answers, mut effects) = self.allowing_for_wait(store, &edits)?.apply(store, &edits, None)?;
            store.close_commands(&applied, &refused)?;
            // Their jobs could not be claimed meanwhile.
            effects.wakes_at = (!commands.is_empty()).then_some(Timestamp::MIN);
            effects.reports.extend(edits.iter().zip(answers).filter_map(|(&(id, edit), answer)| {
                match (edit, answer) {
                    (Edit::Follow, Ok(false)) => Some(Report::FollowerSkipped { id: id.to_owned() }),
                    (Edit::Follow, Err(_)) => Some(Report::NoFollower { id: id.to_owned() }),
                    _ => None,
                }
            }));
            effects
                .reports
                .extend(refused.into_iter().map(|(number, reason)| Report::RefusedCommand { number, reason }));
            Ok((commands.last().filter(|_| has_more).map(|(number, _)| *number), effects))
        })?;
        if reached.is_none() {
            self.clock.applied_commands_until(began);
        }
        Ok((reached, effects))
    }

    /// A command may have waited for a node for longer than the retention. Nothing was pruned meanwhile, so that time
    /// does not make its job too old.
    fn allowing_for_wait(mut self, store: &mut dyn Connection, edits: &[JobEdit]) -> Result<Self, Error> {
        let now = self.clock.wall();
        let forgotten_before = self.retention.forgotten_before(now);
        let is_old = |(_, edit): &JobEdit| {
            let Edit::Put(job, committed_at) = edit else { return false };
            let first = if let Schedule::Once(at) = *job.schedule() { Some(at) } else { *committed_at };
            first.is_some_and(|at| at < forgotten_before)
        };
        if edits.iter().any(is_old) {
            let unpruned = now.duration_since(pruned_at(store)?.unwrap_or(Timestamp::MIN).min(now));
            self.retention.age = self.retention.age.saturating_add(unpruned.unsigned_abs());
        }
        Ok(self)
    }

    /// Applies the commands that have been committed, so that what the caller does next comes after them.
    pub(super) fn catch_up(self, store: &mut dyn Connection, effects: &mut Effects) -> Result<(), Error> {
        let mut pending = self.clock.peek(store)?;
        while let Some(last) = pending {
            let (reached, more) = self.commit_commands(store)?;
            effects.add(more);
            pending = reached.filter(|&reached| reached < last).and(pending);
        }
        Ok(())
    }

    fn apply(
        self,
        store: &mut dyn Connection,
        edits: &[JobEdit],
        group: Option<&str>,
    ) -> Result<(Answers, Effects), Error> {
        let mut sorted: Vec<_> = edits.iter().copied().enumerate().collect();
        sorted.sort_by_key(|&(_, (id, _))| id);
        let is_put = |(_, (_, edit)): &(usize, JobEdit)| matches!(edit, Edit::Put(..));
        let (puts, mut to_lock): (Vec<&Edits>, Vec<_>) =
            sorted.chunk_by(|(_, a), (_, b)| a.0 == b.0).partition(|edits| edits.iter().any(is_put));

        // Most jobs that are put are new, and need no more than this. Shard 0 stands for the whole job.
        let planner = Planner { group, retention: self.retention, now: self.clock.wall() };
        let (mut all, mut taken, mut first_new) = (Plan::default(), Vec::new(), None);
        let plan_all =
            |puts: &[&Edits]| -> (Vec<_>, Vec<_>) { puts.iter().map(|edits| planner.plan_as_new(edits)).unzip() };
        let mut batches = puts.chunks(INSERTS).map(|puts| (puts, plan_all(puts))).peekable();
        while let Some((puts, (rows, plans))) = batches.next() {
            let added = store.insert(&rows, &mut || _ = batches.peek())?;
            for (((plan, &edits), row), is_new) in plans.into_iter().zip(puts).zip(&rows).zip(added) {
                first_new = first_new.into_iter().chain(row.progress.wake_at.filter(|_| is_new)).min();
                match plan.filter(|_| is_new) {
                    Some(plan) => all.add(plan),
                    None => taken.push(edits),
                }
            }
        }

        // Most of the rest are unchanged. With no locks, a start-up does not hold up the nodes that run its jobs.
        for (edits, rows) in taken.iter().zip(fetch(&taken, |ids| store.read(ids))?) {
            let plan = planner.plan(edits, rows);
            if plan.inserts.is_empty() && plan.writes.is_empty() { all.add(plan) } else { to_lock.push(edits) }
        }

        to_lock.sort_by_key(|edits| id_of(edits));
        let locked = fetch(&to_lock, |ids| store.lock(ids))?;
        let planner = Planner { group, retention: self.retention, now: self.clock.wall() };
        to_lock.iter().zip(locked).for_each(|(edits, rows)| all.add(planner.plan(edits, rows)));
        all.inserts.sort_by(|a, b| a.key.cmp(&b.key));
        all.writes.sort_by(|a, b| a.key.cmp(&b.key));
        let raced = (!all.inserts.is_empty() && store.insert(&all.inserts, &mut || {})?.contains(&false))
            || (!all.writes.is_empty() && store.write(&all.writes, self.retention.per_job)?.contains(&false));
        if raced {
            return Err(Error::Database(Cause::text("other calls kept changing the same jobs", Retry::AtOnce)));
        }

        let written = all.inserts.iter().map(|row| &row.progress).chain(all.writes.iter().map(|write| &write.progress));
        // Polls find the rest in time.
        let soon = later(planner.now, CLOCK_JITTER);
        let wakes_at = written.filter_map(|progress| progress.wake_at).chain(first_new).min().filter(|&at| at <= soon);
        if let Some(from) = wakes_at {
            store.announce(from)?;
        }
        let adds_commands = all.writes.iter().any(|write| !write.commands.is_empty());
        let changes_held = all.writes.iter().any(|write| write.held_by.is_some());
        all.answers.sort_by_key(|(place, _)| *place);
        let answers = all.answers.into_iter().map(|(_, answer)| answer).collect();
        Ok((answers, Effects { wakes_at, adds_commands, changes_held, reports: all.reports }))
    }
}

/// Each job's rows, in order of shard. The `jobs` are in order of id.
fn fetch(jobs: &[&Edits], read: impl FnOnce(&[&str]) -> Result<Vec<Row>, Error>) -> Result<Vec<Vec<Row>>, Error> {
    let ids: Vec<_> = jobs.iter().map(|edits| id_of(edits)).collect();
    let mut rows = if ids.is_empty() { Vec::new() } else { read(&ids)? };
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let mut rows = rows.into_iter().peekable();
    Ok(ids.iter().map(|&id| std::iter::from_fn(|| rows.next_if(|row| &*row.key.id == id)).collect()).collect())
}
