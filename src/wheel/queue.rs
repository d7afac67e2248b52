//! The life of a timer, whichever way entries are stored: insert, reset, cancel and fire.

use super::entry::{Entries, Entry, Location, PackedLocation};
use super::key::{Key, Sequences};
use super::links::{Head, Links, Step};

/// With at most this many timers, finding the exact next deadline is cheaper than waking a thread for nothing.
#[cfg(feature = "std")]
pub(super) const FEW: usize = 32;

/// A timer whose deadline has passed. Its times are ticks, or `Instant`s if it comes from an `InstantWheel`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expired<T, Time = u64> {
    /// The key that inserting it returned, now spent.
    pub key: Key,
    /// The deadline as it was last set.
    pub deadline: Time,
    /// The value that was inserted.
    pub value: T,
}

/// A timer that was taken, or the key and deadline of one that was left first in line.
#[cfg(feature = "std")]
pub(super) type Due<T> = Result<Expired<T>, (Key, u64)>;

/// All that a [`Wheel`](super::Wheel) and a paged wheel share: they differ only in how they store their entries.
pub(super) struct Queue<E> {
    pub(super) entries: E,
    links: Links,
    sequences: Sequences,
    now: u64,
}

impl<E: Entries> Queue<E> {
    pub(super) fn new(entries: E, now: u64) -> Self {
        Queue { entries, links: Links::new(now), sequences: Sequences::default(), now }
    }

    #[inline(always)]
    pub(super) fn now(&self) -> u64 {
        self.now
    }

    #[inline(always)]
    pub(super) fn set_now(&mut self, now: u64) {
        self.now = self.now.max(now);
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, deadline: u64, value: E::Value) -> Key {
        let sequence = self.sequences.take();
        let not_yet_linked = Location::Cell(0).pack();
        let (index, entry) = self.entries.insert(Entry { sequence, deadline, location: not_yet_linked, value });
        match self.links.try_link(deadline, self.now, index) {
            Some(location) => entry.location = location,
            None => self.links.link(index, deadline, self.now, &mut self.entries),
        }
        Key::from_parts(sequence, index)
    }

    #[inline(always)]
    pub(super) fn cancel(&mut self, key: Key) -> Option<E::Value> {
        let entry = self.entries.remove_if(key.index(), |entry| entry.sequence == key.sequence())?;
        self.links.unlink(entry.location, self.sequences.is_latest(key.sequence()), &mut self.entries);
        Some(entry.value)
    }

    #[inline(always)]
    pub(super) fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let Some(entry) = self.entries.find_mut(key) else { return false };
        let location = entry.location;
        // A postponed timer stays where it is, and is linked afresh only if its old tick ever comes up.
        let stays =
            deadline >= entry.deadline && deadline > self.now && !matches!(location.unpack(), Location::Heap(_));
        entry.deadline = deadline;
        if !stays {
            self.move_from(location, key.index(), deadline);
        }
        true
    }

    /// Out of line, so that postponing is small enough to be inlined.
    #[inline(never)]
    fn move_from(&mut self, location: PackedLocation, index: u32, deadline: u64) {
        self.links.unlink(location, false, &mut self.entries);
        match self.links.try_link(deadline, self.now, index) {
            Some(location) => self.entries.linked_mut(index).location = location,
            None => self.links.link(index, deadline, self.now, &mut self.entries),
        }
    }

    /// Removes the first timer due by `limit`, which is not after the wheel's time. `may_go_on` is told about how many
    /// timers each step has moved instead, and if it says no, this returns `None`.
    #[inline(always)]
    pub(super) fn pop(&mut self, limit: u64, mut may_go_on: impl FnMut(usize) -> bool) -> Option<Expired<E::Value>> {
        loop {
            let head = self.head(limit, &mut may_go_on)?;
            self.links.take(head, &mut self.entries);
            if let Some(entry) = self.entries.remove_if(head.index, |entry| entry.deadline <= head.tick) {
                return Some(Expired { key: entry.key(head.index), deadline: entry.deadline, value: entry.value });
            }
            self.links.link_postponed(head.index, head.tick, &mut self.entries);
            may_go_on(1).then_some(())?;
        }
    }

    /// As [`pop`](Self::pop), but a timer that is not `wanted` stays.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(super) fn pop_if(
        &mut self,
        limit: u64,
        mut may_go_on: impl FnMut(usize) -> bool,
        mut wanted: impl FnMut(Key, &E::Value) -> bool,
    ) -> Option<Due<E::Value>> {
        loop {
            let head = self.head(limit, &mut may_go_on)?;
            let takes = |entry: &Entry<_>| entry.deadline <= head.tick && wanted(entry.key(head.index), &entry.value);
            if let Some(entry) = self.entries.remove_if(head.index, takes) {
                self.links.take(head, &mut self.entries);
                return Some(Ok(Expired { key: entry.key(head.index), deadline: entry.deadline, value: entry.value }));
            }
            let entry = self.entries.linked(head.index);
            if entry.deadline <= head.tick {
                return Some(Err((entry.key(head.index), entry.deadline)));
            }
            self.links.take(head, &mut self.entries);
            self.links.link_postponed(head.index, head.tick, &mut self.entries);
            may_go_on(1).then_some(())?;
        }
    }

    #[inline(always)]
    fn head(&mut self, limit: u64, mut may_go_on: impl FnMut(usize) -> bool) -> Option<Head> {
        loop {
            match self.links.step(limit, &mut self.entries) {
                Step::Found(head) => return Some(head),
                Step::Moved(timers) if may_go_on(timers) => {}
                Step::Moved(_) | Step::NothingDue => return None,
            }
        }
    }

    /// No later than the first tick on which [`pop`](Self::pop) finds something to do.
    #[inline(always)]
    pub(super) fn next_event(&self) -> u64 {
        self.links.next_event()
    }

    /// Starts to bring the entries of `keys` into cache.
    #[inline]
    pub(super) fn prefetch(&self, keys: impl IntoIterator<Item = Key>) {
        keys.into_iter().for_each(|key| self.entries.prefetch(key.index()));
    }

    /// Makes room to link `additional` more timers.
    pub(super) fn reserve(&mut self, additional: usize) {
        self.links.reserve(self.entries.len(), additional);
    }

    /// To be called once an entry has been moved to `index`.
    pub(super) fn note_moved(&mut self, index: u32) {
        self.links.set_index(self.entries.linked(index).location.unpack(), index);
    }

    /// Frees all the memory for links that the present timers do not need.
    pub(super) fn shrink_to_fit(&mut self) {
        self.links.shrink_to_fit(&mut self.entries);
    }

    /// Checks every invariant by brute force.
    #[cfg(test)]
    pub(super) fn check(&self) {
        self.links.check(self.now, &self.entries);
    }
}

/// What only a paged wheel and `DelayQueue` need.
#[cfg(feature = "std")]
impl<E: Entries> Queue<E> {
    #[inline(always)]
    pub(super) fn next_sequence(&self) -> u64 {
        self.sequences.next()
    }

    /// When the wheel needs a call on account of a timer that was just set for `tick`.
    #[inline(always)]
    pub(super) fn wake_for(&self, tick: u64) -> u64 {
        if self.entries.len() <= FEW { tick } else { tick.min(self.links.next_cascade()) }
    }

    /// As [`next_event`](Self::next_event), but exact if there are few timers.
    pub(super) fn next_work(&self) -> u64 {
        if self.entries.len() <= FEW { self.links.earliest(&self.entries) } else { self.next_event() }
    }

    /// The deadline and key of every timer up to the end of the slot that the earliest belongs in, and a `None` for
    /// each later one that it had to look at.
    pub(super) fn nearest(&self) -> impl Iterator<Item = Option<(u64, Key)>> {
        let (last, indices) = self.links.nearest(self.now, &self.entries);
        let timers = indices.map(|index| (self.entries.linked(index).deadline, self.entries.linked(index).key(index)));
        timers.map(move |(deadline, key)| (deadline <= last).then_some((deadline, key)))
    }

    pub(super) fn reserve_every_level(&mut self) {
        self.links.reserve_every_level();
    }

    /// Frees memory for links beyond what `kept` timers need, but only about `most` timers' worth of it.
    pub(super) fn trim(&mut self, kept: usize, most: usize) {
        self.links.trim(kept, most, &mut self.entries);
    }
}

/// A `may_go_on` for [`Queue::pop`] that takes the work out of `budget`, and says no once that is used up.
#[inline(always)]
pub(super) fn spend(budget: &mut usize) -> impl FnMut(usize) -> bool {
    |work| {
        *budget = budget.saturating_sub(work);
        *budget > 0
    }
}
