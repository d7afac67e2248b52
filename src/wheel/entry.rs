//! A timer as it is stored, and what the wheel needs of the store.

use core::num::NonZeroU64;

use slab::Slab;

use super::key::Key;

pub(super) const MAX_TIMERS: usize = 1 << 30;
pub(super) const FULL: &str = "a wheel holds at most 2^30 timers";
const LINKED: &str = "a linked index has an entry";

/// Where an entry's index is linked, so that a cancel need not search for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Location {
    /// A cell of a slot on one of the levels.
    Cell(u32),
    /// A cell of the ring.
    Ring(u32),
    /// A leaf of the tournament tree.
    Leaf(u32),
    /// A position in the overflow heap.
    Heap(u32),
}

pub(super) struct Entry<T> {
    pub(super) sequence: NonZeroU64,
    /// After a postponement, this is later than the tick that the entry is linked for.
    pub(super) deadline: u64,
    pub(super) location: Location,
    pub(super) value: T,
}

impl<T> Entry<T> {
    #[inline(always)]
    pub(super) fn key(&self, index: u32) -> Key {
        Key::from_parts(self.sequence, index)
    }
}

/// Entries by index: in one slab, which is fastest, or in pages, which grow and shrink without a long pause.
pub(super) trait Entries {
    type Value;

    fn len(&self) -> usize;
    /// The slab that the caller must now insert an entry in, and the index that the entry will have.
    fn claim(&mut self) -> (&mut Slab<Entry<Self::Value>>, u32);
    fn get(&self, index: u32) -> Option<&Entry<Self::Value>>;
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<Self::Value>>;
    /// Removes the entry at `index`, if there is one and it is `wanted`.
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<Self::Value>) -> bool)
    -> Option<Entry<Self::Value>>;

    #[inline(always)]
    fn find(&self, key: Key) -> Option<&Entry<Self::Value>> {
        self.get(key.index()).filter(|entry| entry.sequence == key.sequence())
    }

    #[inline(always)]
    fn find_mut(&mut self, key: Key) -> Option<&mut Entry<Self::Value>> {
        self.get_mut(key.index()).filter(|entry| entry.sequence == key.sequence())
    }

    /// The entry of an index that was read from a cell, a leaf or the heap.
    #[inline(always)]
    fn linked(&self, index: u32) -> &Entry<Self::Value> {
        self.get(index).expect(LINKED)
    }

    #[inline(always)]
    fn linked_mut(&mut self, index: u32) -> &mut Entry<Self::Value> {
        self.get_mut(index).expect(LINKED)
    }
}

impl<T> Entries for Slab<Entry<T>> {
    type Value = T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn claim(&mut self) -> (&mut Self, u32) {
        let index = self.vacant_key();
        assert!(index < MAX_TIMERS, "{FULL}");
        (self, index as u32)
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&Entry<T>> {
        self.get(index as usize)
    }

    #[inline(always)]
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<T>> {
        self.get_mut(index as usize)
    }

    #[inline(always)]
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        if wanted(Slab::get(self, index as usize)?) { self.try_remove(index as usize) } else { None }
    }
}
