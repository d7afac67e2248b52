//! Applying edits, from calls and commands, to the rows. Any number of them share one transaction.

use std::sync::Arc;

use jiff::Timestamp;

use super::clock::Clock;
use super::command::{self, Edit};
use super::entry::{self, Entry};
use super::error::{Cause, Error, Retry};
use super::job::Job;
use super::record::Outcome;
use super::report::Report;
use super::retention::Retention;
use super::rules::{CLOCK_JITTER, Change};
use super::schedule::{Schedule, earlier, later};
use super::state::State;
use super::store::{Connection, Key, Row, Write};

/// The most commands in one transaction.
const COMMANDS: usize = 1000;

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
    /// A job needs a node soon.
    pub wakes: bool,
    pub adds_commands: bool,
    /// A job that some node holds was changed.
    pub changes_held: bool,
    pub reports: Vec<Report>,
}

impl Effects {
    pub(super) fn add(&mut self, other: Effects) {
        self.wakes |= other.wakes;
        self.adds_commands |= other.adds_commands;
        self.changes_held |= other.changes_held;
        self.reports.extend(other.reports);
    }
}

/// An edit, and the id of its job.
pub(super) type JobEdit<'a> = (&'a str, &'a Edit);
/// What each edit answers: for most, whether there was such a job.
pub(super) type Answers = Vec<Result<bool, Error>>;

#[derive(Clone, Copy)]
pub(super) struct Editor<'a> {
    pub clock: &'a Clock,
    pub retention: Retention,
}

/// One job's edits, in order, each with its place among all.
type Edits<'a> = [(usize, JobEdit<'a>)];

/// What one job's edits come to.
#[derive(Default)]
struct Plan {
    inserts: Vec<Row>,
    writes: Vec<Write>,
    answers: Vec<(usize, Result<bool, Error>)>,
    reports: Vec<Report>,
}

/// One row while it is being edited.
struct Draft<'a> {
    /// As it was read, and whether it could be. None for a new row.
    stored: Option<&'a (Entry, Option<String>)>,
    change: Change<'a>,
    group: Option<&'a str>,
    unreadable: Option<&'a str>,
    commands: Vec<String>,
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
            let removals = others.iter().map(|id| (id.as_str(), &Edit::Remove));
            self.apply(store, &edits.iter().copied().chain(removals).collect::<Vec<_>>(), Some(group))
        })
    }

    /// Applies some of the pending commands, and returns the number of the last if there may be more.
    pub(super) fn commit_commands(self, store: &mut dyn Connection) -> Result<(Option<i64>, Effects), Error> {
        atomically(store, |store| {
            let commands = store.commands(COMMANDS)?;
            let (mut applied, mut parsed, mut refused) = (Vec::new(), Vec::new(), Vec::new());
            for (number, text) in &commands {
                match command::parse(text) {
                    Ok(edit) => {
                        applied.push(*number);
                        parsed.push(edit);
                    }
                    Err(reason) => refused.push((*number, reason.escape_default().take(1024).collect())),
                }
            }
            let edits: Vec<_> = parsed.iter().map(|(id, edit)| (id.as_str(), edit)).collect();
            let (answers, mut effects) = self.apply(store, &edits, None)?;
            store.close_commands(&applied, &refused)?;
            // Their jobs could not be claimed meanwhile.
            effects.wakes |= !commands.is_empty();
            let failed = edits
                .iter()
                .zip(answers)
                .filter(|((_, edit), answer)| matches!(edit, Edit::Trigger) && answer.is_err());
            effects.reports.extend(failed.map(|((id, _), _)| Report::NoFollower { id: (*id).to_owned() }));
            effects
                .reports
                .extend(refused.into_iter().map(|(number, reason)| Report::RefusedCommand { number, reason }));
            Ok((commands.get(COMMANDS - 1).map(|(number, _)| *number), effects))
        })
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
        let is_put = |(_, (_, edit)): &(usize, JobEdit)| matches!(edit, Edit::Put(_));
        let (puts, mut to_lock): (Vec<&Edits>, Vec<_>) =
            sorted.chunk_by(|(_, a), (_, b)| a.0 == b.0).partition(|edits| edits.iter().any(is_put));

        // Most jobs that are put are new, and need no more than this. Shard 0 stands for the whole job.
        let now = self.clock.wall();
        let (first_shards, plans): (Vec<_>, Vec<_>) =
            puts.iter().map(|edits| self.plan_as_new(edits, group, now)).unzip();
        let inserted = if puts.is_empty() { Vec::new() } else { store.insert(&first_shards)? };
        let mut all = Plan::default();
        let mut taken = Vec::new();
        for ((plan, edits), is_new) in plans.into_iter().zip(puts).zip(&inserted) {
            match plan.filter(|_| *is_new) {
                Some(plan) => all.add(plan),
                None => taken.push(edits),
            }
        }

        // Most of the rest are unchanged. With no locks, a start-up does not hold up the nodes that run its jobs.
        for (edits, rows) in taken.iter().zip(fetch(&taken, |ids| store.read(ids))?) {
            let plan = self.plan(edits, rows, group, now);
            if plan.inserts.is_empty() && plan.writes.is_empty() { all.add(plan) } else { to_lock.push(edits) }
        }

        to_lock.sort_by_key(|edits| id_of(edits));
        let locked = fetch(&to_lock, |ids| store.lock(ids))?;
        let now = self.clock.wall();
        to_lock.iter().zip(locked).for_each(|(edits, rows)| all.add(self.plan(edits, rows, group, now)));
        all.inserts.sort_by(|a, b| a.key.cmp(&b.key));
        all.writes.sort_by(|a, b| a.key.cmp(&b.key));
        let raced = (!all.inserts.is_empty() && store.insert(&all.inserts)?.contains(&false))
            || (!all.writes.is_empty() && store.write(&all.writes, self.retention.per_job)?.contains(&false));
        if raced {
            return Err(Error::Database(Cause::text("other calls kept changing the same jobs", Retry::AtOnce)));
        }

        let new_rows = first_shards.iter().zip(inserted).filter_map(|(row, is_new)| is_new.then_some(row));
        let mut written =
            new_rows.chain(&all.inserts).map(|row| &row.progress).chain(all.writes.iter().map(|write| &write.progress));
        // Polls find the rest in time.
        let soon = later(now, CLOCK_JITTER);
        let wakes = written.any(|progress| progress.wake_at.is_some_and(|at| at <= soon));
        if wakes {
            store.announce()?;
        }
        let adds_commands = all.writes.iter().any(|write| !write.commands.is_empty());
        let changes_held = all.writes.iter().any(|write| write.held_by.is_some());
        all.answers.sort_by_key(|(place, _)| *place);
        let answers = all.answers.into_iter().map(|(_, answer)| answer).collect();
        Ok((answers, Effects { wakes, adds_commands, changes_held, reports: all.reports }))
    }

    /// Shard 0's row for a job that has none, and the rest of the plan. A job with more shards gets only an empty row,
    /// and no plan yet: its others may be there, if they finished later and have yet to be pruned.
    fn plan_as_new(self, edits: &Edits, group: Option<&str>, now: Timestamp) -> (Row, Option<Plan>) {
        let mut plan = self.plan(edits, Vec::new(), group, now);
        let mut row = plan.inserts.remove(0);
        if plan.inserts.is_empty() {
            return (row, Some(plan));
        }
        let nothing = Job::new("", "", Schedule::Manual);
        row.progress = entry::progress(&Draft::absent(&nothing, now).change, None, true);
        (row, None)
    }

    /// Applies one job's edits to its `rows`, which are in order of shard.
    fn plan(self, edits: &Edits, rows: Vec<Row>, group: Option<&str>, now: Timestamp) -> Plan {
        let id = id_of(edits);
        let read = |row| Entry::read(row).map_or_else(|bad| (bad.entry, Some(bad.cause)), |entry| (entry, None));
        let stored: Vec<_> = rows.into_iter().map(read).collect();
        let nothing = Job::new("", "", Schedule::Manual);
        let mut shards: Vec<(u16, Draft)> = stored.iter().map(|row| (row.0.key.shard, Draft::of(row, now))).collect();
        let mut plan = Plan::default();

        for &(place, (_, edit)) in edits {
            let answer = if let Edit::Put(job) = edit {
                for shard in 0..job.spec.shards {
                    if let Err(at) = shards.binary_search_by_key(&shard, |(shard, _)| *shard) {
                        shards.insert(at, (shard, Draft::absent(&nothing, now)));
                    }
                }
                self.put(&mut shards, job, group, &mut plan.reports);
                Ok(true)
            } else {
                edit_shards(id, &mut shards, edit)
            };
            plan.answers.push((place, answer));
        }

        let id = Arc::<str>::from(id);
        shards.into_iter().for_each(|(shard, draft)| draft.finish(Key { id: Arc::clone(&id), shard }, &mut plan));
        plan
    }

    fn put<'a>(self, shards: &mut [(u16, Draft<'a>)], job: &'a Job, group: Option<&'a str>, reports: &mut Vec<Report>) {
        let [(_, first), rest @ ..] = shards else { return };
        let forgotten_before = earlier(first.change.now, self.retention.age);
        let put = |draft: &mut Draft<'a>, group| {
            draft.change.put(job, forgotten_before);
            (draft.group, draft.unreadable) = (group, None);
        };
        let (group, records) = (group.or(first.group), first.change.records.len());
        put(first, group);
        if first.change.records[records..].iter().any(|new| matches!(new.record.outcome, Outcome::Missed { .. })) {
            reports.push(Report::TooOld { id: job.id.clone() });
        }
        for (shard, draft) in rest {
            let is_absent = draft.change.state.removed;
            if *shard < job.spec.shards {
                put(draft, group);
            } else if !is_absent {
                draft.remove();
            }
            if *shard < job.spec.shards && is_absent {
                // A new shard has the occurrences that the others have yet to come to.
                let (state, model) = (&mut draft.change.state, &first.change.state);
                (state.next, state.late_before, state.paused) = (model.next, model.late_before, model.paused);
            }
        }
    }
}

fn edit_shards(id: &str, shards: &mut [(u16, Draft)], edit: &Edit) -> Result<bool, Error> {
    // Any beyond shard 0's count are left from an earlier job with this id.
    let count = shards
        .first()
        .filter(|(_, first)| first.unreadable.is_none())
        .map_or(u16::MAX, |(_, first)| first.change.job.spec.shards);
    let is_live = |(shard, draft): &&mut (u16, Draft)| *shard < count && !draft.change.state.removed;
    let mut live: Vec<_> = shards.iter_mut().filter(is_live).map(|(_, draft)| draft).collect();
    let is_removal = matches!(edit, Edit::Remove);
    if live.is_empty() {
        return if is_removal { Ok(false) } else { Err(Error::NotFound(id.to_owned())) };
    }
    if let Some(cause) = live.iter().find_map(|draft| draft.unreadable).filter(|_| !is_removal) {
        return Err(Error::Unreadable { id: id.to_owned(), cause: cause.to_owned() });
    }
    let (now, trigger_time) = (live[0].change.now, live[0].change.trigger_time());
    let mut any = |edit: &dyn Fn(&mut Draft) -> bool| live.iter_mut().fold(false, |any, draft| edit(draft) | any);
    match *edit {
        Edit::Trigger => return Ok(any(&|draft| draft.change.trigger(trigger_time))),
        Edit::Rerun(at) if at > later(now, CLOCK_JITTER) => {
            return Err(Error::Invalid(format!("job {id:?} cannot be run again for {at}, which is in the future")));
        }
        Edit::Rerun(at) => return Ok(any(&|draft| draft.change.rerun(at))),
        Edit::CancelRun => return Ok(any(&|draft| draft.change.supersede())),
        Edit::Remove => live.iter_mut().for_each(|draft| draft.remove()),
        Edit::Pause => live.iter_mut().for_each(|draft| draft.change.pause()),
        Edit::Resume => live.iter_mut().for_each(|draft| draft.change.resume()),
        Edit::ShardSucceeded(at, shard) => {
            let Draft { change, commands, .. } = &mut *live[0];
            if change.shard_succeeded(at, shard) {
                commands.extend(command::followers(change.job));
            }
        }
        Edit::Put(_) => unreachable!("`plan` makes puts itself"),
    }
    Ok(true)
}

impl<'a> Draft<'a> {
    fn of(stored: &'a (Entry, Option<String>), now: Timestamp) -> Self {
        let (entry, unreadable) = stored;
        let change = Change::new(&entry.job, entry.state.clone(), now);
        let (group, unreadable) = (entry.group.as_deref(), unreadable.as_deref());
        Draft { stored: Some(stored), change, group, unreadable, commands: Vec::new() }
    }

    /// A row that is not there is like one whose job was removed.
    fn absent(nothing: &'a Job, now: Timestamp) -> Self {
        let change = Change::new(nothing, State { removed: true, ..State::default() }, now);
        Draft { stored: None, change, group: None, unreadable: None, commands: Vec::new() }
    }

    fn remove(&mut self) {
        self.change.remove();
        self.group = None;
    }

    fn finish(self, key: Key, plan: &mut Plan) {
        let Draft { stored, mut change, group, unreadable, commands } = self;
        let (job, group) = (change.job, group.map(str::to_owned));
        let is_eventful = !change.records.is_empty() || !commands.is_empty();
        let write = match stored {
            Some((old, was_unreadable)) => {
                let is_redefined = (job, &group) != (&*old.job, &old.group) || was_unreadable.as_deref() != unreadable;
                if !is_redefined && !is_eventful && change.state == old.state {
                    return;
                }
                let write = Entry { group: group.clone(), ..old.clone() }.write(&mut change, old.owner);
                Write { definition: is_redefined.then(|| entry::definition(job, group)), ..write }
            }
            None => {
                let progress = entry::progress(&change, None, group.is_some());
                let definition = entry::definition(job, group.clone());
                plan.inserts.push(Row { key: key.clone(), revision: 0, claimed_at: None, definition, progress });
                if !is_eventful {
                    return;
                }
                let (job, state) = (Arc::new(job.clone()), State::default());
                Entry { key, revision: 0, owner: None, group, job, state, started_by_claim: false }
                    .write(&mut change, None)
            }
        };
        plan.writes.push(Write { commands, ..write });
        plan.reports.extend(change.records.into_iter().map(Report::Recorded));
    }
}

impl Plan {
    fn add(&mut self, other: Plan) {
        self.inserts.extend(other.inserts);
        self.writes.extend(other.writes);
        self.answers.extend(other.answers);
        self.reports.extend(other.reports);
    }
}

fn id_of<'a>(edits: &Edits<'a>) -> &'a str {
    let (_, (id, _)) = edits[0];
    id
}

/// Each job's rows, in order of shard. The `jobs` are in order of id.
fn fetch(jobs: &[&Edits], read: impl FnOnce(&[&str]) -> Result<Vec<Row>, Error>) -> Result<Vec<Vec<Row>>, Error> {
    let ids: Vec<_> = jobs.iter().map(|edits| id_of(edits)).collect();
    let mut rows = if ids.is_empty() { Vec::new() } else { read(&ids)? };
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let mut rows = rows.into_iter().peekable();
    Ok(ids.iter().map(|&id| std::iter::from_fn(|| rows.next_if(|row| &*row.key.id == id)).collect()).collect())
}
