//! The wheel that a `Timer` keeps under a lock: no call does unbounded work, and memory goes back by itself.

use super::entry::Entries;
use super::key::Key;
use super::pages::{PAGE, Pages};
use super::queue::{Due, Expired, Queue, spend};

/// A wheel whose entries are in [`Pages`]. Their indices are dense, and new ones are as low as the pages allow.
pub(crate) struct PagedWheel<T> {
    pub(super) queue: Queue<Pages<T>>,
}

impl<T> PagedWheel<T> {
    /// An empty wheel at time 0. It frees pages as they empty, except for room for `kept` timers.
    pub(crate) fn new(kept: usize) -> Self {
        PagedWheel { queue: Queue::new(Pages::new(kept), 0) }
    }

    /// Allocates room for `additional` more timers, whatever their ticks. It should be within what is kept.
    pub(crate) fn reserve(&mut self, additional: usize) {
        self.queue.entries.reserve(additional);
        self.queue.reserve(additional);
        if additional > 0 {
            self.queue.reserve_every_level();
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.queue.entries.len()
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, tick: u64, value: T) -> Key {
        self.queue.insert(tick, value)
    }

    #[inline(always)]
    pub(crate) fn cancel(&mut self, key: Key) -> Option<T> {
        let value = self.queue.cancel(key)?;
        self.free_memory_after(key);
        Some(value)
    }

    #[inline(always)]
    fn free_memory_after(&mut self, removed: Key) {
        if self.queue.entries.retire_if_empty(removed.index()) {
            self.trim();
        }
    }

    /// Runs once for each page that empties, so it must free the links of more timers than a page has.
    #[inline(never)]
    fn trim(&mut self) {
        const SLACK: usize = 1 << 14;
        // Freeing links moves those of live timers, so it waits until three quarters are spare.
        self.queue.trim(self.queue.entries.kept().saturating_add(SLACK + 3 * self.len()), 8 * PAGE);
    }

    #[inline(always)]
    pub(crate) fn reset(&mut self, key: Key, tick: u64) -> bool {
        self.queue.reset(key, tick)
    }

    #[inline(always)]
    pub(crate) fn get_mut(&mut self, key: Key) -> Option<&mut T> {
        self.queue.entries.find_mut(key).map(|entry| &mut entry.value)
    }

    /// Brings the entries of `keys` into cache.
    #[inline]
    pub(crate) fn prefetch(&self, keys: impl IntoIterator<Item = Key>) {
        self.queue.prefetch(keys);
    }

    /// Moves the wheel's time without taking any timer.
    #[inline]
    pub(crate) fn set_now(&mut self, now: u64) {
        self.queue.set_now(now);
    }

    /// Keys made so far have a sequence below this, and later ones do not.
    #[inline]
    pub(crate) fn next_sequence(&self) -> u64 {
        self.queue.next_sequence()
    }

    /// As [`take_due`](Self::take_due), but a timer that is not `wanted` stays first, and the error has its key and tick.
    #[inline]
    pub(crate) fn take_due_if(
        &mut self,
        limit: u64,
        budget: &mut usize,
        wanted: impl FnMut(Key, &T) -> bool,
    ) -> Option<Due<T>> {
        let found = if *budget == 0 { None } else { self.queue.pop_if(limit, spend(budget), wanted) }?;
        Some(found.inspect(|timer| self.free_memory_after(timer.key)))
    }

    /// Removes the first timer due by `limit`, which is not after the wheel's time.
    ///
    /// `None` if there is none, or `budget` is 0. Each timer that is moved within the wheel takes one from `budget`.
    /// The timer that is returned takes nothing.
    #[inline]
    pub(crate) fn take_due(&mut self, limit: u64, budget: &mut usize) -> Option<Expired<T>> {
        let timer = if *budget == 0 { None } else { self.queue.pop(limit, spend(budget)) }?;
        self.free_memory_after(timer.key);
        Some(timer)
    }

    /// When the wheel needs a call on account of a timer that was just set for `tick`.
    #[inline]
    pub(crate) fn wake_for(&self, tick: u64) -> u64 {
        self.queue.wake_for(tick)
    }

    /// When the wheel next needs a call: before its time if timers are overdue, and `u64::MAX` if it has none.
    pub(crate) fn next_work(&self) -> u64 {
        self.queue.next_work()
    }

    pub(crate) fn pages(&self) -> usize {
        self.queue.entries.count()
    }

    /// The key, tick and value of each timer in one page.
    pub(crate) fn page(&self, number: usize) -> impl Iterator<Item = (Key, u64, &T)> {
        self.queue.entries.page(number).map(|(key, entry)| (key, entry.deadline, &entry.value))
    }
}
