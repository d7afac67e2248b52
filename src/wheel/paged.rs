//! The wheel that a `Timer` keeps under a lock: no call does unbounded work, and memory goes back by itself.
#![allow(dead_code)]

use super::embedding::Due;
pub(crate) use super::entries::PAGE;
use super::{Expired, Key, Wheel};

/// A wheel whose entries are in pages of [`PAGE`]. The entry with a key is in page `key.index() / PAGE`.
pub(crate) struct PagedWheel<T>(Wheel<T>);

impl<T> PagedWheel<T> {
    /// An empty wheel at time 0. It frees pages as they empty, except for room for `kept` timers.
    pub(crate) fn new(kept: usize) -> Self {
        PagedWheel(Wheel::paged(kept))
    }

    /// Allocates room for `additional` more timers, as far as the kept pages go.
    pub(crate) fn reserve(&mut self, additional: usize) {
        self.0.reserve(additional);
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn capacity(&self) -> usize {
        self.0.capacity()
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, tick: u64, value: T) -> Key {
        self.0.insert(tick, value)
    }

    #[inline(always)]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<T> {
        self.0.cancel_and_trim(key)
    }

    #[inline(always)]
    pub(crate) fn reset(&mut self, key: Key, tick: u64) -> bool {
        self.0.reset(key, tick)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.0.get_mut(key)
    }

    /// Brings the entries of `keys` into cache.
    pub(crate) fn prefetch(&self, keys: impl IntoIterator<Item = Key>) {
        core::hint::black_box(keys.into_iter().filter(|&key| self.0.contains(key)).count());
    }

    /// Moves the wheel's time without taking any timer.
    pub(crate) fn set_now(&mut self, now: u64) {
        self.0.set_now(now);
    }

    /// Keys made so far have a sequence below this, and later ones do not.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.0.watermark()
    }

    /// The key and tick of the first timer due by `limit`, which is not after the wheel's time.
    ///
    /// `None` if there is none, or `budget` is 0. Each timer that is moved within the wheel takes one from `budget`.
    /// The timer that is returned takes nothing.
    #[inline]
    pub(crate) fn peek_due(&mut self, limit: u64, budget: &mut usize) -> Option<(Key, u64)> {
        while *budget > 0 {
            match self.0.next_due(limit) {
                Due::Timer(key) => return Some((key, self.0.due_entry(key).0)),
                Due::Busy(work) => *budget = budget.saturating_sub(work),
                Due::Nothing => break,
            }
        }
        None
    }

    /// Removes the timer that [`peek_due`](Self::peek_due) would name.
    #[inline]
    pub(crate) fn take_due(&mut self, limit: u64, budget: &mut usize) -> Option<Expired<T>> {
        let (key, deadline) = self.peek_due(limit, budget)?;
        Some(Expired { key, deadline, value: self.cancel(key)? })
    }

    /// When the wheel needs a call on account of a timer that was just set for `tick`.
    #[inline]
    pub(crate) fn wake_for(&self, tick: u64) -> u64 {
        self.0.wake_for(tick)
    }

    /// When the wheel next needs a call: before its time if timers are overdue, and `u64::MAX` if it has none.
    pub(crate) fn next_work(&self) -> u64 {
        self.0.next_work()
    }

    pub(crate) fn pages(&self) -> usize {
        self.0.parts()
    }

    /// The key, tick and value of each timer in one page.
    pub(crate) fn page(&self, number: usize) -> impl Iterator<Item = (Key, u64, &T)> {
        self.0.part(number)
    }
}
