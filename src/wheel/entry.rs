//! A timer as it is stored, and what the wheel needs of the store.

use core::num::NonZeroU64;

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

/// A [`Location`] in 32 bits. Each kind has a range of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PackedLocation(u32);

/// The most cells that the levels may have.
pub(super) const MAX_CELLS: u32 = FIRST_IN_RING;
const FIRST_IN_RING: u32 = FIRST_LEAF - (1 << 16);
const FIRST_LEAF: u32 = FIRST_IN_HEAP - (1 << 16);
const FIRST_IN_HEAP: u32 = (MAX_TIMERS as u32).wrapping_neg();

impl Location {
    #[inline(always)]
    pub(super) fn pack(self) -> PackedLocation {
        PackedLocation(match self {
            Location::Cell(cell) => cell,
            Location::Ring(cell) => FIRST_IN_RING + cell,
            Location::Leaf(leaf) => FIRST_LEAF + leaf,
            Location::Heap(position) => FIRST_IN_HEAP + position,
        })
    }
}

impl PackedLocation {
    #[inline(always)]
    pub(super) fn unpack(self) -> Location {
        match self.0 {
            cell @ ..FIRST_IN_RING => Location::Cell(cell),
            cell @ FIRST_IN_RING..FIRST_LEAF => Location::Ring(cell - FIRST_IN_RING),
            leaf @ FIRST_LEAF..FIRST_IN_HEAP => Location::Leaf(leaf - FIRST_LEAF),
            position => Location::Heap(position - FIRST_IN_HEAP),
        }
    }
}

pub(super) struct Entry<T> {
    pub(super) sequence: NonZeroU64,
    /// After a postponement, this is later than the tick that the entry is linked for.
    pub(super) deadline: u64,
    pub(super) location: PackedLocation,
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
    /// Stores `entry`, and returns its index.
    fn insert(&mut self, entry: Entry<Self::Value>) -> (u32, &mut Entry<Self::Value>);
    fn get(&self, index: u32) -> Option<&Entry<Self::Value>>;
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<Self::Value>>;
    /// Removes the entry at `index`, if there is one and it is `wanted`.
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<Self::Value>) -> bool)
    -> Option<Entry<Self::Value>>;
    /// Starts to bring the entry at `index` into cache.
    fn prefetch(&self, index: u32);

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

    #[inline(always)]
    fn set_location(&mut self, index: u32, location: Location) {
        self.linked_mut(index).location = location.pack();
    }
}

/// Starts to bring `address` into cache, if there is `std`. It need not be valid.
#[inline(always)]
pub(super) fn prefetch<T>(_address: *const T) {
    #[cfg(feature = "std")]
    branches::prefetch_read_data::<T, 0>(_address);
}
