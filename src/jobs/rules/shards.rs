//! Telling when all of a job's shards have succeeded in an occurrence, so that its followers are triggered once.

use std::mem;

use jiff::Timestamp;

use super::change::Change;
use crate::jobs::schedule::{Span, earlier, later};
use crate::jobs::state::{Succeeded, TRIGGER_STEP};
use crate::jobs::timetable::Timetable;

/// How many entries are kept for occurrences in which a shard has ended without success, in case a rerun makes up for that.
const MOST_INCOMPLETE: usize = 64;

/// Notes that one of the `shards` has succeeded in the occurrence `at` a time, and says whether it was the last to.
pub(in crate::jobs) fn shard_succeeded(shards: &mut [&mut Change], at: Timestamp, shard: u16) -> bool {
    let count = shards[0].spec().shards;
    let lists = shards.iter_mut().map(|shard| mem::take(&mut shard.state.succeeded));
    let mut all = lists.reduce(|first, copy| if first.is_empty() { copy } else { first }).unwrap_or_default();

    let mut done = take(&mut all, at, shard).unwrap_or_default();
    done.push(shard);
    done.sort_unstable();
    let is_complete = done.iter().filter(|&&done| done < count).count() == usize::from(count);
    if !is_complete {
        add(&mut all, at, done, shards[0].timetable);
    }

    // An occurrence that the other shards have yet to run stays, however far behind they are. The others go in the order
    // in which they lost that hope, because a shard's success is heard of only a moment after its run has ended.
    let (mut all, hopeful): (Vec<_>, Vec<_>) = all.into_iter().partition(|entry| {
        let to_come = shards.iter().filter(|shard| shard.state.has_yet_to_end(entry.span())).count();
        entry.shards.len() + to_come < usize::from(count)
    });
    all.drain(..all.len().saturating_sub(MOST_INCOMPLETE));
    all.extend(hopeful);

    // The row of a shard that has finished may age out before the others finish, so one of those keeps a copy.
    if let Some(unfinished @ 1..) = shards.iter().position(|shard| !shard.state.has_ended(shard.spec())) {
        shards[unfinished].state.succeeded.clone_from(&all);
    }
    shards[0].state.succeeded = all;
    is_complete
}

/// Takes out an occurrence that lacks a `shard`, and returns those that it has. After a rerun there may be two.
fn take(all: &mut Vec<Succeeded>, at: Timestamp, shard: u16) -> Option<Vec<u16>> {
    let lacking = all.iter().enumerate().filter(|(_, entry)| entry.contains(at) && !entry.shards.contains(&shard));
    let (place, _) = lacking.max_by_key(|(_, entry)| entry.shards.len())?;
    let Succeeded { first, shards, rest } = all.remove(place);
    if let Some((step, last)) = rest {
        let gap = step.unsigned_abs();
        let ends = [(first < at).then(|| (first, earlier(at, gap))), (at < last).then(|| (later(at, gap), last))];
        let part =
            |(first, last)| Succeeded { first, shards: shards.clone(), rest: (first < last).then_some((step, last)) };
        all.splice(place..place, ends.into_iter().flatten().map(part));
    }
    Some(shards)
}

/// Adds an occurrence, to the entry of the one before it if it can, so that the list does not grow with a shard's lag.
fn add(all: &mut Vec<Succeeded>, at: Timestamp, shards: Vec<u16>, timetable: Timetable) {
    for entry in all.iter_mut().filter(|entry| entry.shards == shards) {
        let last = entry.span().last;
        let step = at.duration_since(last);
        // Any two times are evenly spaced, but a trigger that was paired with a scheduled time could not join the others.
        let is_next = || at == later(last, TRIGGER_STEP) || timetable.after(last) == Some(at);
        if step.is_positive() && entry.rest.is_none_or(|(usual, _)| usual == step) && is_next() {
            entry.rest = Some((step, at));
            return;
        }
    }
    all.push(Succeeded { first: at, shards, rest: None });
}

impl Succeeded {
    fn span(&self) -> Span {
        Span { first: self.first, last: self.rest.map_or(self.first, |(_, last)| last) }
    }

    fn contains(&self, at: Timestamp) -> bool {
        let Some((step, last)) = self.rest else { return at == self.first };
        (self.first..=last).contains(&at)
            && at.duration_since(self.first).as_nanos().checked_rem(step.as_nanos()) == Some(0)
    }
}
