//! The work that any node does for all: applying commands, repairing stranded jobs and pruning.

use std::time::Duration;

use jiff::Timestamp;

use crate::jobs::clock::Clock;
use crate::jobs::entry::Entry;
use crate::jobs::error::Error;
use crate::jobs::format::{decode, encode};
use crate::jobs::retention::{PRUNE_CLOCK, PruneClock, Retention};
use crate::jobs::rules::{CLOCK_JITTER, Change};
use crate::jobs::schedule::{earlier, later};
use crate::jobs::status;
use crate::jobs::store::{Connection, NodeId, Swap};
use crate::jobs::transaction::{Editor, Effects};

/// The most rows that one commit repairs or prunes.
const ROWS: usize = 1000;

#[derive(Debug)]
pub(in crate::jobs) enum Maintenance {
    Commands(Retention),
    /// With the names of the nodes that were lately alive, and the time that the clock has just gone back to, if it has.
    Repair {
        kept: usize,
        names: Vec<(NodeId, String)>,
        went_back_to: Option<Timestamp>,
    },
    /// With the time that has passed since this node last pruned.
    Prune {
        age: Duration,
        elapsed: Duration,
    },
    FindUnserved,
}

#[derive(Debug, Default)]
pub(in crate::jobs) struct Maintained {
    /// There may be more of the same to do.
    pub more: bool,
    pub effects: Effects,
    pub unserved: Option<Vec<String>>,
}

impl Maintenance {
    pub(super) fn perform(self, store: &mut dyn Connection, clock: &Clock) -> Result<Maintained, Error> {
        match self {
            Maintenance::Commands(retention) => {
                let (reached, effects) = Editor { clock, retention }.commit_commands(store)?;
                Ok(Maintained { more: reached.is_some() || effects.adds_commands, effects, unserved: None })
            }
            Maintenance::Repair { kept, names, went_back_to } => repair(store, clock, kept, &names, went_back_to),
            Maintenance::Prune { age, elapsed } => {
                Ok(Maintained { more: prune(store, clock, age, elapsed)?, ..Maintained::default() })
            }
            Maintenance::FindUnserved => {
                let unserved = Some(status::health(store, clock.wall())?.unserved_handlers);
                Ok(Maintained { unserved, ..Maintained::default() })
            }
        }
    }
}

/// Frees the jobs of dead nodes, and brings back those that a step back of the clock has left in the future.
fn repair(
    store: &mut dyn Connection,
    clock: &Clock,
    kept: usize,
    names: &[(NodeId, String)],
    went_back_to: Option<Timestamp>,
) -> Result<Maintained, Error> {
    let mut rows = store.stranded(later(clock.wall(), CLOCK_JITTER), ROWS)?;
    if rows.is_empty() {
        return Ok(Maintained::default());
    }
    // By a reading from before a slow search, the rows that were written meanwhile would show a step back.
    clock.peek(store)?;
    let now = clock.wall();
    rows.sort_unstable_by(|a, b| a.key.cmp(&b.key));
    let plans = rows.into_iter().map(|row| match Entry::read(row) {
        Ok(entry) => {
            // A period or a retry's wait counts from the step, and not from when the node came to believe it.
            let is_ahead = entry.state.counted_at > Some(later(now, CLOCK_JITTER));
            let now = went_back_to.filter(|_| is_ahead).map_or(now, |time| time.min(now));
            let mut change = Change::new(&entry.job, entry.state.clone(), now);
            change.crash();
            let name = names.iter().find(|(id, _)| Some(*id) == entry.owner).map(|(_, name)| name);
            change.records.iter_mut().for_each(|new| new.record.node = name.cloned());
            entry.write(&mut change, None, true)
        }
        Err(bad) => (bad.set_aside(now), vec![bad.report()]),
    });
    let (writes, reports): (Vec<_>, Vec<Vec<_>>) = plans.unzip();
    let made = store.write(&writes, kept)?;
    let reports = reports.into_iter().zip(&made).filter(|(_, is_made)| **is_made).flat_map(|(reports, _)| reports);
    let effects = Effects { wakes_at: Some(Timestamp::MIN), reports: reports.collect(), ..Effects::default() };
    // Those that have left the front of a queue may have hidden others.
    Ok(Maintained { more: made.contains(&true), effects, unserved: None })
}

fn prune(store: &mut dyn Connection, clock: &Clock, age: Duration, elapsed: Duration) -> Result<bool, Error> {
    let (old, now) = (store.values(&[PRUNE_CLOCK])?.pop().flatten(), clock.wall());
    let stored = old.as_deref().and_then(|json| decode::<PruneClock>(json).ok());
    let new = stored.map_or(PruneClock::new(now), |stored| stored.read(now, elapsed));
    if stored != Some(new) {
        store.swap(&[Swap { name: PRUNE_CLOCK.to_owned(), old, new: encode(&new) }])?;
    }
    // A first reading has nothing to be checked against.
    Ok(stored.is_some() && store.prune(earlier(new.trusted, age), ROWS)?)
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;
    use crate::jobs::command::Edit;
    use crate::jobs::plan::Planner;
    use crate::jobs::{Job, Schedule, Store};
    use crate::{Cadence, ManualClock};

    #[test]
    fn a_slow_search_is_not_taken_for_a_step_back() {
        let (store, manual) = (Store::memory(), ManualClock::new());
        let clock = Clock::new(Some(manual.clone()));
        let (mut caller, mut node) = (store.0.connection(), store.0.connection());
        let hourly = Schedule::Every(Cadence::FixedRate(Duration::from_secs(3600)));
        let put = Edit::Put(Box::new(Job::new("job", "handler", hourly)), None);
        caller.begin().unwrap();
        let row = thread::scope(|scope| {
            scope.spawn(|| repair(&mut *node, &clock, 1, &[], None).unwrap());
            // Time for it to read the clock, and wait for the transaction.
            thread::sleep(Duration::from_millis(100));
            manual.advance(Duration::from_secs(5));
            let planner = Planner { group: None, retention: Retention::default(), now: clock.wall() };
            let (row, _) = planner.plan_as_new(&[(0, ("job", &put))]);
            caller.insert(std::slice::from_ref(&row), &mut || {}).unwrap();
            caller.commit().unwrap();
            row
        });
        assert_eq!(caller.read(&["job"]).unwrap()[0].progress, row.progress);
    }
}
