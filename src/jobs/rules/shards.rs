//! Telling when all of a job's shards have succeeded in an occurrence, so that its followers are triggered once.

use std::mem;

use jiff::Timestamp;

use super::change::Change;

/// How many occurrences are remembered of which a shard has ended without success, in case a rerun makes up for that.
const MOST_INCOMPLETE: usize = 64;

/// Notes that one of the `shards` has succeeded in the occurrence `at` a time, and says whether it was the last to.
pub(in crate::jobs) fn shard_succeeded(shards: &mut [&mut Change], at: Timestamp, shard: u16) -> bool {
    let count = shards[0].spec().shards;
    let lists = shards.iter_mut().map(|shard| mem::take(&mut shard.state.succeeded));
    let mut all = lists.reduce(|first, copy| if first.is_empty() { copy } else { first }).unwrap_or_default();

    let place = all.iter().position(|(time, done)| *time == at && !done.contains(&shard)).unwrap_or_else(|| {
        all.push((at, Vec::new()));
        all.len() - 1
    });
    all[place].1.push(shard);
    let is_complete = all[place].1.iter().filter(|&&done| done < count).count() == usize::from(count);
    if is_complete {
        all.remove(place);
    }

    // An occurrence that the other shards have yet to run stays, however far behind they are.
    if all.len() > MOST_INCOMPLETE {
        let cannot_complete = |(at, done): &(Timestamp, Vec<u16>)| {
            done.len() + shards.iter().filter(|shard| shard.state.has_yet_to_end(*at)).count() < usize::from(count)
        };
        let surplus =
            all.iter().filter(|occurrence| cannot_complete(occurrence)).count().saturating_sub(MOST_INCOMPLETE);
        all.extract_if(.., |occurrence| cannot_complete(occurrence)).take(surplus).for_each(drop);
    }

    // The row of a shard that has finished may age out before the others finish, so one of those keeps a copy.
    if let Some(unfinished @ 1..) = shards.iter().position(|shard| !shard.state.has_ended(shard.spec())) {
        shards[unfinished].state.succeeded.clone_from(&all);
    }
    shards[0].state.succeeded = all;
    is_complete
}
