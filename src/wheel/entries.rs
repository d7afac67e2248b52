//! Where timers live: slabs of a bounded size, so that growing never copies much and a drained page can be freed.

use alloc::vec::Vec;
use core::num::NonZeroU64;
use core::ops::{Index, IndexMut};

use slab::Slab;

use super::key::Key;
use super::slots::Place;

const PAGE: usize = 4096;
const NO_PAGE: usize = usize::MAX;

pub(super) struct Entry<T> {
    /// Also the niche that keeps the slab's tag out of the entry.
    pub(super) sequence: NonZeroU64,
    pub(super) deadline: u64,
    pub(super) place: Place,
    pub(super) value: T,
}

struct Page<T> {
    slab: Slab<Entry<T>>,
    /// The page below this one on the stack of pages with room.
    next_open: usize,
}

/// Inserts go to the page that most recently gained room. That reuses memory which is still in cache, and it leaves
/// the pages further down the stack to drain after a burst.
pub(super) struct Entries<T> {
    pages: Vec<Page<T>>,
    open: usize,
    #[cfg(feature = "std")]
    spare: usize,
    len: usize,
}

#[inline]
fn split(index: u32) -> (usize, usize) {
    (index as usize / PAGE, index as usize % PAGE)
}

#[inline]
fn join(page: usize, offset: usize) -> u32 {
    (page * PAGE + offset) as u32
}

impl<T> Entries<T> {
    pub(super) fn new() -> Self {
        Entries {
            pages: Vec::new(),
            open: NO_PAGE,
            #[cfg(feature = "std")]
            spare: NO_PAGE,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Stores the entry that `make` builds for the index it is given.
    #[inline(always)]
    pub(super) fn insert_with(&mut self, make: impl FnOnce(u32) -> Entry<T>) -> u32 {
        if self.open >= self.pages.len() {
            self.add_page();
        }
        let page = &mut self.pages[self.open];
        let index = join(self.open, page.slab.vacant_key());
        page.slab.insert(make(index));
        if page.slab.len() == PAGE {
            self.open = page.next_open;
        }
        self.len += 1;
        index
    }

    #[cold]
    fn add_page(&mut self) {
        assert!(self.pages.len() < u32::MAX as usize / PAGE, "a wheel holds fewer than 2^32 timers");
        // The first page grows by doubling, to keep a small wheel small.
        let capacity = if self.pages.is_empty() { 0 } else { PAGE };
        self.pages.push(Page { slab: Slab::with_capacity(capacity), next_open: NO_PAGE });
        self.open = self.pages.len() - 1;
    }

    #[inline]
    pub(super) fn get(&self, key: Key) -> Option<&Entry<T>> {
        let (page, offset) = split(key.index);
        self.pages.get(page)?.slab.get(offset).filter(|entry| entry.sequence == key.sequence)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry<T>> {
        let (page, offset) = split(key.index);
        self.pages.get_mut(page)?.slab.get_mut(offset).filter(|entry| entry.sequence == key.sequence)
    }

    /// Removes the entry at `index`, if there is one and it is `wanted`.
    #[inline(always)]
    pub(super) fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let (number, offset) = split(index);
        let page = self.pages.get_mut(number)?;
        if !wanted(page.slab.get(offset)?) {
            return None;
        }
        let entry = page.slab.try_remove(offset)?;
        if page.slab.len() == PAGE - 1 {
            page.next_open = self.open;
            self.open = number;
        }
        self.len -= 1;
        Some(entry)
    }

    pub(super) fn pages(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn page(&self, number: usize) -> impl Iterator<Item = (Key, &Entry<T>)> {
        let entries = self.pages.get(number).into_iter().flat_map(|page| &page.slab);
        entries.map(move |(offset, entry)| (Key { sequence: entry.sequence, index: join(number, offset) }, entry))
    }

    pub(super) fn capacity(&self) -> usize {
        self.pages.iter().map(|page| page.slab.capacity().min(PAGE)).sum()
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        let mut missing = additional;
        for number in 0.. {
            if missing == 0 {
                break;
            }
            if number == self.pages.len() {
                self.add_page();
            }
            let slab = &mut self.pages[number].slab;
            let share = missing.min(PAGE - slab.len());
            // Rounding up keeps repeated small reservations amortised, and later doubling within the page.
            slab.reserve_exact((slab.len() + share).next_power_of_two() - slab.len());
            missing -= share;
        }
        self.restack();
    }

    pub(super) fn shrink_to_fit(&mut self) {
        while self.pages.pop_if(|page| page.slab.is_empty()).is_some() {}
        self.pages.shrink_to_fit();
        self.pages.iter_mut().for_each(|page| page.slab.shrink_to_fit());
        self.restack();
    }

    pub(super) fn clear(&mut self) {
        self.pages.iter_mut().for_each(|page| page.slab.clear());
        self.len = 0;
        self.restack();
    }

    /// Rebuilds the stack of pages with room, the lowest on top.
    fn restack(&mut self) {
        self.open = NO_PAGE;
        for (number, page) in self.pages.iter_mut().enumerate().rev() {
            if page.slab.len() < PAGE {
                page.next_open = self.open;
                self.open = number;
            }
        }
    }

    /// Call after removing `index`. If that emptied a page beyond the first `keep` entries, it becomes the spare and
    /// the last spare is freed. Keeping one stops a single timer from freeing and allocating a page over and over.
    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn retire_page(&mut self, index: u32, keep: usize) -> bool {
        let (number, _) = split(index);
        let retires = number * PAGE >= keep && number != self.spare && self.pages[number].slab.is_empty();
        if retires
            && let Some(page) = self.pages.get_mut(core::mem::replace(&mut self.spare, number))
            && page.slab.is_empty()
        {
            page.slab = Slab::new();
        }
        retires
    }
}

impl<T> Index<u32> for Entries<T> {
    type Output = Entry<T>;

    #[inline]
    fn index(&self, index: u32) -> &Entry<T> {
        let (page, offset) = split(index);
        &self.pages[page].slab[offset]
    }
}

impl<T> IndexMut<u32> for Entries<T> {
    #[inline]
    fn index_mut(&mut self, index: u32) -> &mut Entry<T> {
        let (page, offset) = split(index);
        &mut self.pages[page].slab[offset]
    }
}
