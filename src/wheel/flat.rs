//! Entries in one slab.

use alloc::vec::Vec;
use core::ptr;

use slab::Slab;

use super::entry::{Entries, Entry, FULL, MAX_TIMERS, prefetch};
use super::key::Key;

pub(super) struct Flat<T> {
    slab: Slab<Entry<T>>,
    /// The address of index 0. A slab says where an entry is only by reading it, which a prefetch must not wait for.
    start: usize,
}

impl<T> Flat<T> {
    pub(super) fn new() -> Self {
        Flat { slab: Slab::new(), start: 0 }
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.slab.capacity()
    }

    /// Each entry, with its index.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Entry<T>)> {
        self.slab.iter().map(|(index, entry)| (index as u32, entry))
    }

    pub(super) fn clear(&mut self) {
        self.slab.clear();
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        if additional > self.capacity() - self.len() {
            self.slab.reserve(additional);
            self.find_start();
        }
    }

    /// Frees the room after the last entry. If no more than half of the rest is in use, it moves the entries together,
    /// and returns the new keys of those that moved.
    pub(super) fn shrink_to_fit(&mut self) -> Vec<Key> {
        let mut moved = Vec::new();
        self.slab.shrink_to_fit();
        if self.len() <= self.capacity() / 2 {
            self.slab.compact(|entry, _, index| {
                moved.push(entry.key(index as u32));
                true
            });
        }
        self.find_start();
        moved
    }

    fn find_start(&mut self) {
        self.start = self.slab.iter().next().map_or(0, |(index, entry)| start_of(index, entry));
    }

    /// Where the entry at `index` is, given that a slab marks its vacant places in a niche. It is only a hint.
    #[inline(always)]
    fn address(&self, index: u32) -> *const Entry<T> {
        ptr::without_provenance::<Entry<T>>(self.start).wrapping_add(index as usize)
    }
}

#[inline(always)]
fn start_of<T>(index: usize, entry: &Entry<T>) -> usize {
    ptr::from_ref(entry).wrapping_sub(index).addr()
}

impl<T> Entries for Flat<T> {
    type Value = T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.slab.len()
    }

    #[inline(always)]
    fn insert(&mut self, entry: Entry<T>) -> (u32, &mut Entry<T>) {
        let index = self.slab.vacant_key();
        assert!(index < MAX_TIMERS, "{FULL}");
        // Not `VacantEntry::insert`, which is too large to be inlined everywhere.
        self.slab.insert(entry);
        let entry = &mut self.slab[index];
        self.start = start_of(index, entry);
        (index as u32, entry)
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&Entry<T>> {
        self.slab.get(index as usize)
    }

    #[inline(always)]
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<T>> {
        self.slab.get_mut(index as usize)
    }

    #[inline(always)]
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        if wanted(self.get(index)?) { self.slab.try_remove(index as usize) } else { None }
    }

    #[inline(always)]
    fn prefetch(&self, index: u32) {
        if cfg!(feature = "std") {
            prefetch(self.address(index));
        } else {
            // A few dozen reads in a row overlap too, though the CPU then waits for them.
            core::hint::black_box(self.get(index).is_some());
        }
    }
}

#[cfg(test)]
mod tests {
    use core::num::NonZeroU64;

    use super::*;
    use crate::wheel::entry::Location;

    fn addresses_hold<T: Clone>(value: T) {
        let mut flat = Flat::new();
        let check = |flat: &Flat<T>| assert!(flat.iter().all(|(index, entry)| ptr::eq(entry, flat.address(index))));
        for deadline in 0..100 {
            let location = Location::Cell(0).pack();
            flat.insert(Entry { sequence: NonZeroU64::MIN, deadline, location, value: value.clone() });
            check(&flat);
        }
        (0..90).for_each(|index| _ = flat.remove_if(index, |_| true));
        flat.reserve(100_000);
        check(&flat);
        flat.shrink_to_fit();
        check(&flat);
    }

    #[test]
    fn a_prefetch_finds_its_entry_whatever_the_value_and_wherever_the_slab_has_moved() {
        addresses_hold(());
        addresses_hold([true; 3]);
        addresses_hold(0_u64);
        addresses_hold((0_u128, String::new()));
    }
}
