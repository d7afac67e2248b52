//! The promises, as checks on the store and on the handlers that are running.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use super::faults::Trouble;
use super::jobs::{EPOCH, FIXED, FOLLOWER, KILLER, LONGEST_PERIOD, PARENT};
use super::process::{POLL, Process};
use crate::jobs::entry::Entry;
use crate::jobs::node::{Launch, Now};
use crate::jobs::record::{Outcome, Record};
use crate::jobs::schedule::{Schedule, Span, later};
use crate::jobs::store::{Key, Row, Tables};
use crate::jobs::timetable::Timetable;

/// How often each case came up.
pub(super) type Tally = BTreeMap<&'static str, u64>;

#[derive(Default)]
pub(super) struct Promises {
    pub trouble: Trouble,
    pub tally: Tally,
    /// Each row as of the last step, and what it says.
    rows: BTreeMap<Key, (Row, Entry)>,
    /// The jobs that had a pending command then.
    commanded: Vec<String>,
    records: usize,
    launched: BTreeSet<(String, u16, Timestamp, u32)>,
}

impl Promises {
    pub(super) fn new(trouble: Trouble) -> Promises {
        Promises { trouble, ..Promises::default() }
    }

    pub(super) fn count(&mut self, case: &'static str) {
        *self.tally.entry(case).or_default() += 1;
    }

    fn is_calm(&self) -> bool {
        self.trouble == Trouble::default()
    }

    /// Whether a scheduled time comes only once, and a commit stays made.
    fn is_time_linear(&self) -> bool {
        !self.trouble.clock_steps && !self.trouble.failovers
    }

    pub(super) fn after_failover(&mut self) {
        (self.records, self.commanded) = (0, Vec::new());
        self.rows.clear();
    }

    pub(super) fn check_launch(&mut self, launch: &Launch, processes: &[Process], on: usize, now: Now) {
        let Launch { job, shard, scheduled_at, attempt, .. } = launch;
        let busy = processes[on].runs.iter().filter(|run| run.launch.handler == launch.handler).count();
        assert!(busy < processes[on].slots, "{launch:?} has no slot");
        for process in processes.iter().filter(|_| !self.trouble.failovers) {
            for other in process.runs.iter().filter(|run| (&run.launch.job.id, run.launch.shard) == (&job.id, *shard)) {
                let is_told = other.cancelled.is_some() || process.leased_until <= now.real;
                assert!(
                    is_told && (self.trouble.crashes || self.trouble.errors),
                    "{launch:?} overlaps {:?}",
                    other.launch
                );
            }
        }
        if self.is_time_linear() {
            // Triggers that come together are a microsecond apart.
            assert!(*scheduled_at <= later(now.wall, Duration::from_micros(100)), "{launch:?} is early");
            let is_new = self.launched.insert((job.id.clone(), *shard, *scheduled_at, *attempt));
            assert!(is_new || self.has_manual_twin(launch), "{launch:?} has started before");
        }
    }

    /// A trigger may come at the very time of an occurrence.
    fn has_manual_twin(&self, launch: &Launch) -> bool {
        let row = self.rows.get(&Key { id: launch.job.id.as_str().into(), shard: launch.shard });
        row.is_some_and(|(_, entry)| entry.state.triggered_at >= Some(launch.scheduled_at))
    }

    pub(super) fn check_store(&mut self, tables: &Tables) {
        for (key, row) in &tables.rows {
            let before = self.rows.get(key);
            if before.is_some_and(|(old, _)| old.revision == row.revision) {
                continue;
            }
            let entry = Entry::read(row.clone()).expect("every row is readable");
            if let Some((_, old)) = before.filter(|(_, old)| entry.state.starts > old.state.starts) {
                let current = entry.state.current.expect("a start leaves a run under way");
                assert!(
                    !old.state.removed && (!old.state.paused || current.occurrence.manual),
                    "a change lost to {entry:?}"
                );
                assert!(!self.commanded.iter().any(|id| **id == *key.id), "a command lost to {entry:?}");
                if !entry.started_by_claim {
                    self.count("start by a write");
                }
            }
            assert!(entry.state.queued() <= 33, "the queue has no bound in {entry:?}");
            let records: Vec<_> = tables.history.get(key).into_iter().flatten().map(|(_, record)| record).collect();
            if FIXED.contains(&&*key.id) && !self.trouble.clock_steps {
                balance(&entry, &records);
            }
            self.rows.insert(key.clone(), (row.clone(), entry));
        }
        self.commanded =
            tables.commands.values().filter_map(|text| Some(text.split_once('\n')?.1.to_owned())).collect();
        let records = tables.history.values().map(|records| records.len()).sum();
        assert!(records >= std::mem::replace(&mut self.records, records), "history was erased");
    }

    /// A handler that has no reason to stop still has its job.
    pub(super) fn check_runs(&self, processes: &[Process], now: Now) {
        let leased = processes.iter().filter(|process| now.real < process.leased_until && !self.trouble.failovers);
        for run in leased.flat_map(|process| &process.runs).filter(|run| run.cancelled.is_none()) {
            let (_, entry) = &self.rows[&Key { id: run.launch.job.id.as_str().into(), shard: run.launch.shard }];
            assert!(entry.state.running_since().is_some(), "{:?} was ended behind its back: {entry:?}", run.launch);
        }
    }

    /// Called when every node has done all that it can at this time.
    pub(super) fn check_at_rest(&self, processes: &[Process], now: Now) {
        for run in processes.iter().flat_map(|process| &process.runs).filter(|_| self.is_calm()) {
            let is_overdue = run.launch.job.spec.timeout.is_some_and(|timeout| run.began + timeout <= now.steady);
            let (_, entry) = &self.rows[&Key { id: run.launch.job.id.as_str().into(), shard: run.launch.shard }];
            let current = entry.state.current.expect("a handler runs only while its job says so");
            assert_eq!(
                (current.timed_out, is_overdue),
                (is_overdue, is_overdue && run.cancelled.is_some()),
                "{entry:?}"
            );
        }
    }

    /// Called once the trouble has been over for long enough, and the nodes have stopped.
    pub(super) fn check_end(&mut self, tables: &Tables, stopped_at: Timestamp) {
        for (row, Entry { job, state, .. }) in self.rows.values() {
            assert_eq!(row.progress.owner, None, "{row:?} was not handed back");
            let is_idle = state.removed || state.paused || matches!(job.spec.schedule, Schedule::Manual);
            if job.spec.is_once() && !is_idle && !self.trouble.clock_steps {
                assert!(state.has_ended(&job.spec), "{row:?} has not finished");
            } else if job.spec.recurs() && !is_idle {
                let wait = state.next.map(|next| next.duration_since(stopped_at).abs().unsigned_abs());
                let is_going = wait.map_or(state.has_scheduled_work(), |wait| wait <= LONGEST_PERIOD + 3 * POLL);
                assert!(is_going, "{row:?} has stalled at {stopped_at}");
            }
        }

        let records = || tables.history.values().flatten().map(|(_, record)| record);
        let of = |id: &'static str| records().filter(move |record| record.job_id == id);
        let shards = self.rows.keys().filter(|key| &*key.id == PARENT).count();
        let has_succeeded = of(PARENT).filter(|record| record.outcome == Outcome::Succeeded).count() == shards;
        let followers: BTreeSet<_> = of(FOLLOWER).map(|record| record.scheduled_at).collect();
        assert_eq!(followers.len(), usize::from(has_succeeded), "a job follows each success once");
        followers.iter().for_each(|_| self.count("follower"));
        for record in records() {
            let is_given_up = matches!(&record.outcome, Outcome::Failed(why) if why.starts_with("given up"));
            assert!(
                !self.trouble.killer || is_given_up == (record.job_id == KILLER && record.attempt == 5),
                "{record:?}"
            );
            self.count(match record.outcome {
                _ if is_given_up => "given up",
                Outcome::Interrupted if self.is_calm() => panic!("nothing broke, but {record:?}"),
                // The others may skip by their cadence, or be late through a pause.
                Outcome::Missed { .. } if self.is_calm() && record.job_id == "grid 0" => {
                    panic!("there was always a node, but {record:?}")
                }
                Outcome::Succeeded => "Succeeded",
                Outcome::Failed(_) => "Failed",
                Outcome::TimedOut => "TimedOut",
                Outcome::Cancelled => "Cancelled",
                Outcome::Interrupted => "Interrupted",
                Outcome::Missed { .. } => "Missed",
                Outcome::Skipped { .. } => "Skipped",
            });
        }
        assert_eq!(of(KILLER).count(), if self.trouble.killer { 5 } else { 0 });
    }
}

/// Checks that each occurrence, from the first to the job's `next`, is in exactly one place, and ended only once.
fn balance(entry: &Entry, records: &[&Record]) {
    let (timetable, state) = (Timetable::of(&entry.job), &entry.state);
    let current = state.current.filter(|current| !current.occurrence.manual).map(|current| current.occurrence.at);
    let mut places: Vec<_> =
        state.waiting.iter().filter(|waiting| waiting.is_scheduled()).map(|waiting| waiting.span()).collect();
    places.extend(current.map(Span::single));
    let scheduled: Vec<_> = records.iter().filter(|record| !record.manual).collect();
    for (place, record) in scheduled.iter().enumerate() {
        let first = record.scheduled_at;
        let has_sequel =
            current == Some(first) || scheduled[place + 1..].iter().any(|later| later.scheduled_at == first);
        match record.outcome {
            Outcome::Missed { through: last, count } | Outcome::Skipped { through: last, count } => {
                assert_eq!(count, timetable.count(Span { first, last }));
                places.push(Span { first, last });
            }
            Outcome::Failed(_) | Outcome::TimedOut | Outcome::Interrupted if has_sequel => {}
            Outcome::Interrupted => panic!("{record:?} was not run again: {entry:?}"),
            _ => places.push(Span::single(first)),
        }
    }
    places.sort_by_key(|span| span.first);
    let mut expected = timetable.first(EPOCH);
    for span in places {
        assert_eq!(Some(span.first), expected, "an occurrence was lost or settled twice: {entry:?} {records:#?}");
        expected = timetable.after(span.last);
    }
    assert_eq!(state.next, expected, "an occurrence was lost: {entry:?} {records:#?}");
}
