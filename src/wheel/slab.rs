//! Entries in one vector, with the vacant places on a free list.
//!
//! The `slab` crate cannot say where an entry is without reading it, so it has no way to prefetch one.

use alloc::vec::Vec;
use core::mem;

use super::entry::{Entries, Entry, FULL, MAX_TIMERS};
use super::key::Key;

enum Place<T> {
    Occupied(Entry<T>),
    Vacant { next: u32 },
}

pub(super) struct Slab<T> {
    places: Vec<Place<T>>,
    /// The place that was vacated last. The free list ends with the index after the last place.
    free: u32,
    len: u32,
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Slab { places: Vec::new(), free: 0, len: 0 }
    }

    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.places.capacity()
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        self.places.reserve((self.len() + additional).saturating_sub(self.places.len()));
    }

    /// Each entry, with its index.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Entry<T>)> {
        self.places.iter().enumerate().filter_map(|(index, place)| match place {
            Place::Occupied(entry) => Some((index as u32, entry)),
            Place::Vacant { .. } => None,
        })
    }

    /// Drops every entry, and starts again from index 0.
    pub(super) fn clear(&mut self) {
        (self.free, self.len) = (0, 0);
        self.places.clear();
    }

    /// Frees the places after the last entry. If no more than half of the rest are in use, it first moves the last
    /// entries into the gaps. Returns their new keys.
    pub(super) fn shrink_to_fit(&mut self) -> Vec<Key> {
        let is_occupied = |place: &Place<T>| matches!(place, Place::Occupied(_));
        let (mut end, mut moved) = (self.places.iter().rposition(is_occupied).map_or(0, |last| last + 1), Vec::new());
        if self.len() <= end / 2 {
            end = self.len();
            let (kept, rest) = self.places.split_at_mut(end);
            let gaps = (0..).zip(kept).filter(|(_, place)| !is_occupied(place));
            for ((index, gap), place) in gaps.zip(rest.iter_mut().filter(|place| is_occupied(place))) {
                mem::swap(gap, place);
                if let Place::Occupied(entry) = gap {
                    moved.push(entry.key(index));
                }
            }
        }
        self.places.truncate(end);
        self.places.shrink_to_fit();
        self.free = end as u32;
        for (index, place) in self.places.iter_mut().enumerate().rev() {
            if let Place::Vacant { next } = place {
                *next = mem::replace(&mut self.free, index as u32);
            }
        }
        moved
    }
}

impl<T> Entries for Slab<T> {
    type Value = T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.len as usize
    }

    #[inline(always)]
    fn insert(&mut self, entry: Entry<T>) -> (u32, &mut Entry<T>) {
        let index = self.free;
        let place = if (index as usize) < self.places.len() {
            let place = &mut self.places[index as usize];
            let Place::Vacant { next } = *place else { unreachable!("the free list has only vacant places") };
            self.free = next;
            *place = Place::Occupied(entry);
            place
        } else {
            assert!((index as usize) < MAX_TIMERS, "{FULL}");
            self.free = index + 1;
            self.places.push_mut(Place::Occupied(entry))
        };
        self.len += 1;
        let Place::Occupied(entry) = place else { unreachable!() };
        (index, entry)
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&Entry<T>> {
        if let Place::Occupied(entry) = self.places.get(index as usize)? { Some(entry) } else { None }
    }

    #[inline(always)]
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<T>> {
        if let Place::Occupied(entry) = self.places.get_mut(index as usize)? { Some(entry) } else { None }
    }

    #[inline(always)]
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let place = self.places.get_mut(index as usize)?;
        if !matches!(place, Place::Occupied(entry) if wanted(entry)) {
            return None;
        }
        let Place::Occupied(entry) = mem::replace(place, Place::Vacant { next: self.free }) else { unreachable!() };
        self.free = index;
        self.len -= 1;
        Some(entry)
    }

    #[inline(always)]
    fn prefetch(&self, index: u32) {
        branches::prefetch_read_data::<_, 0>(self.places.as_ptr().wrapping_add(index as usize));
    }
}
