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
            self.items = wheel.nearest().map(|(tick, key)| Reverse((tick, key.sequence(), key.index()))).collect();
            self.end = self.items.iter().map(|&Reverse((tick, ..))| tick).max()?;
        }
        Some(self.first(wheel)?.1)
    }
}
