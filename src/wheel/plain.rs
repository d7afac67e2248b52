//! [`Wheel`]: the public calls, on entries in one slab.

use core::borrow::Borrow;
use core::{fmt, iter};

use super::entry::{Entries, Entry, MAX_TIMERS};
use super::flat::Flat;
use super::forwarding::Forwarding;
use super::key::Key;
use super::queue::{Expired, Queue, spend};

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
    pub(super) queue: Queue<Flat<T>>,
    forwarding: Forwarding,
}

impl<T> Wheel<T> {
    /// An empty wheel at time 0. It allocates nothing until the first insert.
    pub fn new() -> Self {
        Wheel::starting_at(0)
    }

    /// An empty wheel at time `now`.
    ///
    /// Use it if your time starts far from 0. Otherwise the first call that moves the time has to move every timer too.
    pub fn starting_at(now: u64) -> Self {
        Wheel { queue: Queue::new(Flat::new(), now), forwarding: Forwarding::default() }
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
        self.queue.insert(deadline, value)
    }

    /// Removes a timer and returns its value, or `None` if it has fired or was cancelled.
    #[inline(always)]
    pub fn cancel(&mut self, key: Key) -> Option<T> {
        self.queue.cancel(key).or_else(|| self.cancel_moved(key))
    }

    #[cold]
    fn cancel_moved(&mut self, key: Key) -> Option<T> {
        self.queue.cancel(self.forwarding.follow(key)?)
    }

    /// Gives a timer a new deadline, earlier or later. The key stays valid. False if the key is spent.
    #[inline(always)]
    pub fn reset(&mut self, key: Key, deadline: u64) -> bool {
        self.queue.reset(key, deadline) || self.reset_moved(key, deadline)
    }

    #[cold]
    fn reset_moved(&mut self, key: Key, deadline: u64) -> bool {
        self.forwarding.follow(key).is_some_and(|key| self.queue.reset(key, deadline))
    }

    /// `key`, or its new form if [`shrink_to_fit`](Self::shrink_to_fit) has moved its entry.
    #[inline(always)]
    fn current(&self, key: Key) -> Option<Key> {
        if self.queue.entries.find(key).is_some() { Some(key) } else { self.forwarding.follow(key) }
    }

    #[inline(always)]
    fn entry(&self, key: Key) -> Option<&Entry<T>> {
        self.queue.entries.find(self.current(key)?)
    }

    /// Brings the timers of `keys` into the CPU's cache, ahead of calls on each of them. It changes nothing.
    ///
    /// In a wheel of 100,000 timers or more, a cancel or reset spends most of its time waiting for memory. A loop that
    /// has a batch of events can have those waits overlap instead. A few dozen keys at a time is enough.
    ///
    /// ```
    /// # let mut wheel = tickwheel::Wheel::new();
    /// # let (active, now) = ([wheel.insert(10, ())], 5);
    /// for batch in active.chunks(32) {
    ///     wheel.prefetch(batch);
    ///     for &key in batch {
    ///         wheel.reset(key, now + 30_000);
    ///     }
    /// }
    /// ```
    #[inline]
    pub fn prefetch(&self, keys: impl IntoIterator<Item = impl Borrow<Key>>) {
        self.queue.prefetch(keys.into_iter().map(|key| *key.borrow()));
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
        self.queue.set_now(now);
        iter::from_fn(move || self.queue.pop(self.queue.now(), |_| true))
    }

    /// As [`expire`](Self::expire), but it stops once it has yielded or moved `budget` timers.
    ///
    /// Work is spread over the ticks, so a call after time has jumped has all of theirs to do. This bounds it: the last
    /// step passes the budget by at most 4,096 moves. While work is left, [`next_wake`](Self::next_wake) is the wheel's
    /// time, so a loop comes straight back. Any budget above 0 makes progress.
    #[inline]
    #[must_use = "timers are only taken as the iterator is advanced"]
    pub fn expire_bounded(&mut self, now: u64, mut budget: usize) -> impl Iterator<Item = Expired<T>> {
        self.queue.set_now(now);
        iter::from_fn(move || {
            let timer = if budget == 0 { None } else { self.queue.pop(self.queue.now(), spend(&mut budget)) }?;
            budget -= 1;
            Some(timer)
        })
    }

    /// Takes the first timer that [`expire`](Self::expire) would yield, so that the loop may use the wheel.
    #[inline]
    pub fn pop_expired(&mut self, now: u64) -> Option<Expired<T>> {
        self.queue.set_now(now);
        self.queue.pop(self.queue.now(), |_| true)
    }

    /// When to call [`expire`](Self::expire) next, or `None` if the wheel is empty.
    ///
    /// It is never after the earliest deadline, or the wheel's time if that has passed. It may be before, after a
    /// cancel or a postponement, or when timers have to move between levels: that call yields nothing, and this time
    /// moves forward.
    #[inline]
    pub fn next_wake(&self) -> Option<u64> {
        (!self.is_empty()).then(|| self.queue.next_event().max(self.now()))
    }

    /// The wheel's time: the largest `now` it has been given.
    pub fn now(&self) -> u64 {
        self.queue.now()
    }

    /// The number of timers, including any that are due but not yet taken.
    pub fn len(&self) -> usize {
        self.queue.entries.len()
    }

    /// Whether there are no timers.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the timer is still in the wheel.
    #[inline]
    pub fn contains(&self, key: Key) -> bool {
        self.entry(key).is_some()
    }

    /// The timer's value, or `None` if the key is spent.
    #[inline]
    pub fn get(&self, key: Key) -> Option<&T> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// The timer's value, or `None` if the key is spent.
    #[inline]
    pub fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.queue.entries.find_mut(self.current(key)?).map(|entry| &mut entry.value)
    }

    /// The timer's deadline as it was last set, or `None` if the key is spent.
    #[inline]
    pub fn deadline(&self, key: Key) -> Option<u64> {
        self.entry(key).map(|entry| entry.deadline)
    }

    /// Each timer's key, deadline and value, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (Key, u64, &T)> {
        self.queue.entries.iter().map(|(index, entry)| (entry.key(index), entry.deadline, &entry.value))
    }

    /// Cancels each timer for whose key, deadline and value `keep` returns false.
    pub fn retain(&mut self, mut keep: impl FnMut(Key, u64, &mut T) -> bool) {
        let (mut index, mut left) = (0, self.len());
        while left > 0 {
            if let Some(entry) = self.queue.entries.get_mut(index) {
                let key = entry.key(index);
                if !keep(key, entry.deadline, &mut entry.value) {
                    self.queue.cancel(key);
                }
                left -= 1;
            }
            index += 1;
        }
    }

    /// Cancels every timer. The wheel keeps its time and its capacity.
    pub fn clear(&mut self) {
        // One at a time, so that a destructor which panics leaves a sound wheel.
        self.retain(|_, _, _| false);
        self.queue.entries.clear();
        self.forwarding = Forwarding::default();
    }

    /// How many timers the wheel has room for.
    pub fn capacity(&self) -> usize {
        self.queue.entries.capacity()
    }

    /// Makes room for `additional` more timers.
    ///
    /// # Panics
    ///
    /// If that would make 2^30 or more.
    #[track_caller]
    pub fn reserve(&mut self, additional: usize) {
        assert!(self.len().saturating_add(additional) < MAX_TIMERS, "cannot reserve room for 2^30 timers or more");
        self.queue.entries.reserve(additional);
        self.queue.reserve(additional);
    }

    /// Frees the memory that cancelled and expired timers left behind. Keys stay valid.
    ///
    /// If the live timers are thinly scattered it moves them together, and finding one that has moved is O(log n).
    pub fn shrink_to_fit(&mut self) {
        let moved = self.queue.entries.shrink_to_fit();
        for key in &moved {
            self.queue.note_moved(key.index());
        }
        self.forwarding.update(moved, |&key| self.queue.entries.find(key).is_some());
        self.queue.shrink_to_fit();
    }
}

/// What `InstantWheel`, `DelayQueue` and `ExpiringMap` need besides.
#[cfg(feature = "std")]
impl<T> Wheel<T> {
    /// As [`next_wake`](Self::next_wake), but exact if there are few timers, and before the wheel's time if some are
    /// overdue. It is `u64::MAX` for an empty wheel.
    pub(crate) fn next_work(&self) -> u64 {
        self.queue.next_work()
    }

    /// When the wheel needs a call on account of a timer that was just set for `tick`.
    #[inline]
    pub(crate) fn wake_for(&self, tick: u64) -> u64 {
        self.queue.wake_for(tick)
    }

    /// The deadline and key of the earliest timer and some that follow, and of every timer that is not after those.
    /// There is a `None` for each other timer that it had to look at.
    pub(crate) fn nearest(&self) -> impl Iterator<Item = Option<(u64, Key)>> {
        self.queue.nearest()
    }

    /// The value whose key has this index, and that key.
    #[inline(always)]
    pub(crate) fn at_index(&self, index: u32) -> Option<(Key, &T)> {
        self.queue.entries.get(index).map(|entry| (entry.key(index), &entry.value))
    }

    /// Keys made so far have a sequence below this, and later ones do not.
    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.queue.next_sequence()
    }
}

impl<T> Default for Wheel<T> {
    fn default() -> Self {
        Wheel::new()
    }
}

impl<T> fmt::Debug for Wheel<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wheel").field("now", &self.now()).field("len", &self.len()).finish_non_exhaustive()
    }
}
