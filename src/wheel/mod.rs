//! The timing wheel: no clock, no lock, no thread.
//!
//! Each timer is an *entry* in a slab, and its index is *filed* in one slot of one level, or in the overflow heap.
//! Shortly before it fires it gets a *ticket* in the *lineup*.
//!
//! The *cursor* is the tick up to which slots have been emptied. It follows the wheel's time as timers are taken.

mod advance;
mod cascade;
mod chores;
#[cfg(feature = "std")]
mod embedding;
mod entries;
mod filing;
mod geometry;
mod key;
mod lineup;
mod overflow;
#[cfg(feature = "std")]
mod paged;
mod place;
mod slots;
#[cfg(test)]
mod tests;

use alloc::vec::Vec;
use core::{fmt, iter};

use advance::Step;
use chores::Chores;
use entries::{Entries, Entry, MAX_TIMERS};
use geometry::View;
pub use key::Key;
use key::Sequences;
use lineup::{Lineup, Ticket};
use overflow::Overflow;
#[cfg(feature = "std")]
#[allow(unused_imports)]
pub(crate) use paged::{PAGE, PagedWheel};
use place::Place;
use slots::{CHUNK, Slots};

/// A set of values, each with a deadline, that gives them back as their deadlines pass.
///
/// Time is a `u64` count of ticks in whatever unit you choose, and moves only when you pass a later `now`. Insert,
/// cancel and reset are O(1) amortised for deadlines within 2^40 ticks, and O(log n) for those beyond or already past.
///
/// ```
/// use tickwheel::Wheel;
///
/// let mut wheel = Wheel::new();
/// let request = wheel.insert(30, "request timed out");
/// let idle = wheel.insert(50, "connection idle");
/// wheel.insert(60, "send a heartbeat");
///
/// assert_eq!(wheel.cancel(request), Some("request timed out"));
/// wheel.reset(idle, 90);
///
/// let due: Vec<_> = wheel.expire(100).map(|timer| timer.value).collect();
/// assert_eq!(due, ["send a heartbeat", "connection idle"]);
/// ```
pub struct Wheel<T> {
    entries: Entries<T>,
    slots: Slots,
    lineup: Lineup,
    overflow: Overflow,
    chores: Chores,
    sequences: Sequences,
    cursor: u64,
    /// No later than the first occupied slot of level 0, and not before the cursor.
    next_tick: u64,
    now: u64,
}

/// A timer whose deadline has passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expired<T> {
    /// The key that [`Wheel::insert`] returned, now spent.
    pub key: Key,
    /// The deadline as it was last set.
    pub deadline: u64,
    /// The value that was inserted.
    pub value: T,
}

impl<T> Wheel<T> {
    /// An empty wheel at time 0. It allocates nothing until the first insert.
    ///
    /// If your time starts far from 0, pass it to [`pop_expired`](Self::pop_expired) before you insert. Otherwise the
    /// first call that moves the time has to move every timer too.
    pub fn new() -> Self {
        Wheel {
            entries: Entries::new(MAX_TIMERS, 0),
            slots: Slots::new(),
            lineup: Lineup::default(),
            overflow: Overflow::new(),
            chores: Chores::new(),
            sequences: Sequences::default(),
            cursor: 0,
            next_tick: u64::MAX,
            now: 0,
        }
    }

    /// An empty wheel with room for `timers`.
    ///
    /// # Panics
    ///
    /// As [`reserve`](Self::reserve) does.
    pub fn with_capacity(timers: usize) -> Self {
        let mut wheel = Wheel::new();
        wheel.reserve(timers);
        wheel
    }

    /// Adds a timer. One whose deadline has already passed comes out next, after those that are due now.
    ///
    /// # Panics
    ///
    /// If the wheel is full, at 2^30 timers.
    #[inline(always)]
    pub fn insert(&mut self, deadline: u64, value: T) -> Key {
        self.insert_with(deadline, || value)
    }

    /// A value that is made only now can be written straight into its entry.
    #[inline(always)]
    pub(crate) fn insert_with(&mut self, deadline: u64, value: impl FnOnce() -> T) -> Key {
        let sequence = self.sequences.take();
        // Seen from the wheel's time, so that one test also rules out a deadline that has passed.
        let near = View { cursor: self.now, horizon: self.chores.horizon }.near_slot(deadline);
        let (slab, index) = self.entries.claim();
        let place = match near {
            Some(slot) => self.slots.try_push(slot, index),
            None if deadline > self.now => self.slots.try_push(geometry::natural_slot(self.cursor, deadline), index),
            None => None,
        };
        slab.insert(Entry { sequence, deadline, place: place.unwrap_or(Place::UNFILED), value: value() });
        if place.is_none() {
            self.file_new(index, deadline);
        }
        Key { sequence, index }
    }

    /// Removes a timer and returns its value, or `None` if it has fired or was cancelled.
    #[inline(always)]
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        let entry = self.entries.remove_if(key.index, |entry| entry.sequence == key.sequence)?;
        // Only the newest is likely to be the last in its slot, and that test reads nothing that is out of cache.
        if !(self.sequences.is_latest(key.sequence) && self.slots.try_pop(entry.place)) {
            self.unfile(entry.place);
        }
        Some(entry.value)
    }

    /// Gives a timer a new deadline, earlier or later. The key stays valid. False if the key is spent.
    #[inline(always)]
    pub fn reset(&mut self, key: Key, deadline: u64) -> bool {
        let Some(entry) = self.entries.get_mut(key) else { return false };
        let place = entry.place;
        // A postponed timer stays where it is, and is filed afresh only if its old slot ever comes up.
        let stays = deadline >= entry.deadline && deadline > self.now && !place.is_in_heap();
        entry.deadline = deadline;
        if !stays {
            self.move_from(place, key.index, deadline);
        }
        true
    }

    /// Moves the wheel's time to `now` and yields the timers whose deadlines are no later.
    ///
    /// They come in deadline order, and equal deadlines in insertion order. A timer that was reset has any place among
    /// its equals, and one whose deadline had passed when it was set sorts as the wheel's time then.
    ///
    /// A `now` that goes back counts as the largest seen. Timers left in a dropped iterator stay in the wheel.
    #[inline]
    #[must_use = "timers are only taken as the iterator is advanced"]
    pub fn expire(&mut self, now: u64) -> impl Iterator<Item = Expired<T>> {
        self.now = self.now.max(now);
        iter::from_fn(move || self.pop_expired(now))
    }

    /// Takes the first timer that [`expire`](Self::expire) would yield, so that the loop may use the wheel.
    #[inline]
    pub fn pop_expired(&mut self, now: u64) -> Option<Expired<T>> {
        self.now = self.now.max(now);
        loop {
            match self.step(self.now) {
                Step::Head(Ticket { tick, index, .. }) => {
                    let place = self.lineup.pop();
                    match self.entries.remove_if(index, |entry| entry.place == place && entry.deadline <= tick) {
                        Some(Entry { sequence, deadline, value, .. }) => {
                            return Some(Expired { key: Key { sequence, index }, deadline, value });
                        }
                        None if self.entries.filed_at(index, place).is_some() => self.file_postponed(index),
                        None => {}
                    }
                }
                Step::Worked(_) => {}
                Step::Idle => return None,
            }
        }
    }

    /// When to call [`expire`](Self::expire) next, or `None` if the wheel is empty.
    ///
    /// It is never after the earliest deadline, or the wheel's time if that has passed. It may be before, when timers
    /// have to move between levels: that call yields nothing, and this time moves forward.
    #[inline]
    pub fn next_wake(&self) -> Option<u64> {
        (!self.is_empty()).then(|| self.next_event().max(self.now))
    }

    /// The wheel's time: the largest `now` it has been given.
    pub fn now(&self) -> u64 {
        self.now
    }

    /// The number of timers, including any that are due but not yet taken.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no timers.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the timer is still in the wheel.
    pub fn contains(&self, key: Key) -> bool {
        self.entries.get(key).is_some()
    }

    /// The timer's value, or `None` if the key is spent.
    pub fn get(&self, key: Key) -> Option<&T> {
        self.entries.get(key).map(|entry| &entry.value)
    }

    /// The timer's value, or `None` if the key is spent.
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.entries.get_mut(key).map(|entry| &mut entry.value)
    }

    /// The timer's deadline as it was last set, or `None` if the key is spent.
    pub fn deadline(&self, key: Key) -> Option<u64> {
        self.entries.get(key).map(|entry| entry.deadline)
    }

    /// Each timer's key, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64, &T)> {
        (0..self.parts()).flat_map(|part| self.part(part))
    }

    /// The timers come in this many parts, each of a bounded size if the wheel is paged.
    pub(crate) fn parts(&self) -> usize {
        self.entries.parts()
    }

    pub(crate) fn part(&self, part: usize) -> impl Iterator<Item = (Key, u64, &T)> {
        self.entries.part(part).map(|(key, entry)| (key, entry.deadline, &entry.value))
    }

    /// Cancels each timer for whose key, deadline and value `keep` returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(Key, u64, &mut T) -> bool) {
        for part in 0..self.parts() {
            for key in self.part(part).map(|(key, ..)| key).collect::<Vec<_>>() {
                let entry = &mut self.entries[key.index];
                if !keep(key, entry.deadline, &mut entry.value) {
                    self.cancel(key);
                }
            }
        }
    }

    /// Cancels every timer. The wheel keeps its time and its capacity.
    pub fn clear(&mut self) {
        // One at a time, so that a destructor which panics leaves a sound wheel.
        self.retain(|_, _, _| false);
        self.entries.main().clear();
    }

    /// How many timers the wheel has room for.
    pub fn capacity(&self) -> usize {
        self.entries.capacity()
    }

    /// Makes room for `additional` more timers.
    ///
    /// # Panics
    ///
    /// If that would make more than 2^30.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        assert!(self.len().saturating_add(additional) <= MAX_TIMERS, "a wheel holds at most 2^30 timers");
        self.entries.reserve(additional);
        self.lineup.reserve(self.len() + additional);
        if additional > 0 {
            self.slots.add_levels(geometry::slot(1, 0));
        }
        // Each occupied slot has a chunk that is partly filled.
        self.slots.reserve_chunks(additional / CHUNK + additional.min(geometry::RING));
    }

    /// Frees the memory that cancelled and expired timers left behind, as far as the live ones allow.
    pub fn shrink_to_fit(&mut self) {
        self.slots.settle();
        self.entries.main().shrink_to_fit();
        self.overflow.nodes.shrink_to_fit();
        if self.is_empty() {
            (self.slots, self.chores, self.next_tick) = (Slots::new(), Chores::new(), u64::MAX);
            self.lineup = Lineup::default();
        } else {
            self.lineup.shrink_to_fit();
            self.slots.shrink_by(self.slots.spare_chunks(), |index, place| self.entries[index].place = place);
        }
    }
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Wheel::new()
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel").field("now", &self.now).field("len", &self.len()).finish_non_exhaustive()
    }
}
