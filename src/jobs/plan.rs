//! What one job's edits do to its rows, one for each shard. It has no clock or database.

use std::sync::Arc;

use jiff::Timestamp;

use super::command::{self, Edit};
use super::entry::{self, Entry};
use super::error::Error;
use super::job::Job;
use super::record::Outcome;
use super::report::Report;
use super::retention::Retention;
use super::rules::{CLOCK_JITTER, Change, shard_succeeded};
use super::schedule::{Schedule, later};
use super::state::State;
use super::store::{Key, Row, Write};

/// An edit, and the id of its job.
pub(super) type JobEdit<'a> = (&'a str, &'a Edit);
/// One job's edits, in order, each with its place among all.
pub(super) type Edits<'a> = [(usize, JobEdit<'a>)];

/// What one job's edits come to.
#[derive(Default)]
pub(super) struct Plan {
    pub inserts: Vec<Row>,
    pub writes: Vec<Write>,
    pub answers: Vec<(usize, Result<bool, Error>)>,
    pub reports: Vec<Report>,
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

#[derive(Clone, Copy)]
pub(super) struct Planner<'g> {
    /// The group that the jobs that are put join.
    pub group: Option<&'g str>,
    pub retention: Retention,
    pub now: Timestamp,
}

impl Planner<'_> {
    /// Shard 0's row for a job that has none, and the rest of the plan. A job with more shards gets only an empty row,
    /// and no plan yet: its others may be there, if they finished later and have yet to be pruned.
    pub(super) fn plan_as_new(self, edits: &Edits) -> (Row, Option<Plan>) {
        let mut plan = self.plan(edits, Vec::new());
        let mut row = plan.inserts.remove(0);
        if plan.inserts.is_empty() {
            plan.inserts = Vec::new();
            return (row, Some(plan));
        }
        let nothing = Job::new("", "", Schedule::Manual);
        row.definition = entry::definition(&nothing, None);
        row.progress = entry::progress(&Draft::absent(&nothing, self.now).change, None, true);
        (row, None)
    }

    /// Applies one job's edits to its `rows`, which are in order of shard.
    pub(super) fn plan(self, edits: &Edits, rows: Vec<Row>) -> Plan {
        let (id, Planner { group, now, .. }) = (id_of(edits), self);
        let read = |row| Entry::read(row).map_or_else(|bad| (bad.entry, Some(bad.cause)), |entry| (entry, None));
        let stored: Vec<_> = rows.into_iter().map(read).collect();
        let nothing = Job::new("", "", Schedule::Manual);
        let mut shards: Vec<(u16, Draft)> = stored.iter().map(|row| (row.0.key.shard, Draft::of(row, now))).collect();
        // Most jobs have one row and one edit, and a batch may have 50,000 of them.
        let mut plan =
            Plan { inserts: Vec::with_capacity(1), answers: Vec::with_capacity(edits.len()), ..Plan::default() };
        shards.reserve_exact(1);

        for &(place, (_, edit)) in edits {
            let answer = if let Edit::Put(job, at) = edit {
                for shard in 0..job.spec.shards {
                    if let Err(at) = shards.binary_search_by_key(&shard, |(shard, _)| *shard) {
                        shards.insert(at, (shard, Draft::absent(&nothing, now)));
                    }
                }
                self.put(&mut shards, job, as_of(*at, now), group, &mut plan.reports);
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

    fn put<'a>(
        self,
        shards: &mut [(u16, Draft<'a>)],
        job: &'a Job,
        at: Timestamp,
        group: Option<&'a str>,
        reports: &mut Vec<Report>,
    ) {
        let [(_, first), rest @ ..] = shards else { return };
        let forgotten_before = self.retention.forgotten_before(self.now);
        let put = |draft: &mut Draft<'a>, group| {
            draft.change.put(job, at, forgotten_before);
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
                draft.remove(at);
            }
            if *shard < job.spec.shards && is_absent {
                // A new shard has the occurrences that the others have yet to come to.
                let (state, model) = (&mut draft.change.state, &first.change.state);
                (state.next, state.late_before, state.paused) = (model.next, model.late_before, model.paused);
            }
        }
    }
}

/// When an edit takes effect. A command's time is from its caller's clock, which may be ahead.
fn as_of(command: Option<Timestamp>, now: Timestamp) -> Timestamp {
    command.map_or(now, |at| at.min(now))
}

fn edit_shards(id: &str, shards: &mut [(u16, Draft)], edit: &Edit) -> Result<bool, Error> {
    // Any beyond shard 0's count are left from an earlier job with this id.
    let count = shards
        .first()
        .filter(|(_, first)| first.unreadable.is_none())
        .map_or(u16::MAX, |(_, first)| first.change.job.spec.shards);
    let is_live = |(shard, draft): &&mut (u16, Draft)| *shard < count && !draft.change.state.removed;
    let mut live: Vec<_> = shards.iter_mut().filter(is_live).map(|(_, draft)| draft).collect();
    let is_removal = matches!(edit, Edit::Remove(_));
    if live.is_empty() {
        return if is_removal { Ok(false) } else { Err(Error::NotFound(id.to_owned())) };
    }
    if let Some(cause) = live.iter().find_map(|draft| draft.unreadable).filter(|_| !is_removal) {
        return Err(Error::Unreadable { id: id.to_owned(), cause: cause.to_owned() });
    }
    let (now, changes) = (live[0].change.now, live.iter().map(|draft| &draft.change));
    let trigger_time = Change::next_trigger(changes, matches!(edit, Edit::Follow));
    let mut any = |edit: &dyn Fn(&mut Draft) -> bool| live.iter_mut().fold(false, |any, draft| edit(draft) | any);
    match *edit {
        Edit::Trigger => return Ok(any(&|draft| draft.change.trigger(trigger_time))),
        Edit::Follow => return Ok(any(&|draft| draft.change.follow(trigger_time))),
        Edit::Rerun(at) if at > later(now, CLOCK_JITTER) => {
            return Err(Error::Invalid(format!("job {id:?} cannot be run again for {at}, which is in the future")));
        }
        Edit::Rerun(at) => return Ok(any(&|draft| draft.change.rerun(at))),
        Edit::CancelRun => return Ok(any(&|draft| draft.change.supersede())),
        Edit::Remove(at) => live.iter_mut().for_each(|draft| draft.remove(as_of(at, now))),
        Edit::Pause => live.iter_mut().for_each(|draft| draft.change.pause()),
        Edit::Resume => live.iter_mut().for_each(|draft| draft.change.resume()),
        Edit::ShardSucceeded(at, shard) => {
            let mut changes: Vec<_> = live.iter_mut().map(|draft| &mut draft.change).collect();
            if shard_succeeded(&mut changes, at, shard) {
                let Draft { change, commands, .. } = &mut *live[0];
                commands.extend(command::followers(change.job));
            }
        }
        Edit::Put(..) => unreachable!("`plan` makes puts itself"),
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

    fn remove(&mut self, at: Timestamp) {
        self.change.remove(at);
        self.group = None;
    }

    fn finish(self, key: Key, plan: &mut Plan) {
        let Draft { stored, mut change, group, unreadable, commands } = self;
        let (job, group) = (change.job, group.map(str::to_owned));
        let is_eventful = !change.records.is_empty() || !commands.is_empty();
        let (write, reports) = match stored {
            Some((old, was_unreadable)) => {
                let is_redefined = (job, &group) != (&*old.job, &old.group) || was_unreadable.as_deref() != unreadable;
                if !is_redefined && !is_eventful && change.state == old.state {
                    return;
                }
                let (write, reports) =
                    Entry { group: group.clone(), ..old.clone() }.write(&mut change, old.owner, true);
                (Write { definition: is_redefined.then(|| entry::definition(job, group)), ..write }, reports)
            }
            None => {
                let progress = entry::progress(&change, None, group.is_some());
                let definition = entry::definition(job, group.clone());
                plan.inserts.push(Row { key: key.clone(), revision: 0, claimed_at: None, definition, progress });
                if !is_eventful {
                    return;
                }
                let (job, state) = (Arc::new(job.clone()), State::default());
                Entry { key, revision: 0, owner: None, group, job, state, started_by_claim: false }.write(
                    &mut change,
                    None,
                    true,
                )
            }
        };
        plan.writes.push(Write { commands, ..write });
        plan.reports.extend(reports);
    }
}

impl Plan {
    pub(super) fn add(&mut self, other: Plan) {
        self.inserts.extend(other.inserts);
        self.writes.extend(other.writes);
        self.answers.extend(other.answers);
        self.reports.extend(other.reports);
    }
}

pub(super) fn id_of<'a>(edits: &Edits<'a>) -> &'a str {
    let (_, (id, _)) = edits[0];
    id
}
