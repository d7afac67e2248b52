//! The nearest items of a `DelayQueue`, in order, for `peek`.
//!
//! A wheel does not know the order within a slot until its time comes, and finding it out for each `peek` would be
//! quadratic. An item that was reset also has no fixed place among its equals, so polling follows this list.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::num::NonZeroU64;

use crate::wheel::{Key, Wheel};

/// Holds every item due before `end`, and some that have since gone or moved. Empty until the first `peek`.
#[derive(Default)]
pub(super) struct Shortlist {
    items: BinaryHeap<Reverse<(u64, NonZeroU64, u32)>>,
    end: u64,
}

impl Shortlist {
    /// Call whenever an item's deadline is set.
    #[inline]
    pub(super) fn note<T>(&mut self, wheel: &Wheel<T>, key: Key, tick: u64) {
        if tick < self.end {
            self.items.push(Reverse((tick, key.sequence(), key.index())));
            if self.items.len() > 2 * wheel.len() {
                *self = Shortlist::default();
            }
        }
    }

    /// The first item on the list, and its tick.
    #[inline]
    pub(super) fn first<T>(&mut self, wheel: &Wheel<T>) -> Option<(u64, Key)> {
        while let Some(&Reverse((tick, sequence, index))) = self.items.peek() {
            let key = Key::from_parts(sequence, index);
            if wheel.deadline(key) == Some(tick) {
                return Some((tick, key));
            }
            self.items.pop();
        }
        self.end = 0;
        None
    }

    /// The first item of the queue.
    pub(super) fn peek<T>(&mut self, wheel: &Wheel<T>) -> Option<Key> {
        if self.first(wheel).is_none() {
            let item = |(tick, key): (u64, Key)| Reverse((tick, key.sequence(), key.index()));
            let mut looked_at = 0;
            self.items = wheel.nearest().inspect(|_| looked_at += 1).flatten().map(item).collect();
            // Postponed items stay where they were, so each short list would look through them all again. A list of
            // everything lasts long enough to pay for itself.
            if looked_at > 4 * self.items.len() + 64 {
                self.items = wheel.iter().map(|(key, tick, _)| item((tick, key))).collect();
            }
            self.end = self.items.iter().map(|&Reverse((tick, ..))| tick).max()?;
        }
        Some(self.first(wheel)?.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn postponed_items_are_not_looked_through_for_each_peek() {
        let (mut wheel, mut list) = (Wheel::new(), Shortlist::default());
        for key in Vec::from_iter((0..1000).map(|_| wheel.insert(30_000, ()))) {
            wheel.reset(key, 3_600_000);
        }
        for tick in 60_000..60_500 {
            let key = wheel.insert(tick, ());
            list.note(&wheel, key, tick);
            assert_eq!(list.peek(&wheel), Some(key));
            wheel.cancel(key);
            assert!(list.first(&wheel).is_some(), "the next peek would have to make a new list");
        }
    }
}
