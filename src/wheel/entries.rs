//! Where timers live: in one slab, and in pages beyond it if that is given a bound.
//!
//! A plain wheel is fastest with the one slab. A wheel under a lock needs pages, because it can neither stop to copy
//! a slab that has filled up, nor keep it once it has drained.

use alloc::vec::Vec;
use core::mem;
use core::num::NonZeroU64;
use core::ops::{Index, IndexMut};

use slab::Slab;

use super::key::Key;
use super::place::Place;

pub(super) const MAX_TIMERS: usize = 1 << 30;
pub(crate) const PAGE: usize = 4096;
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

pub(super) struct Entries<T> {
    main: Slab<Entry<T>>,
    /// Indices from here up are in pages.
    bound: usize,
    pages: Vec<Page<T>>,
    in_pages: usize,
    /// The page that most recently gained room. Filling that one reuses memory which is still in cache, and leaves
    /// the pages further down the stack to drain after a burst.
    open: usize,
    /// The page that emptied last. Keeping it stops one timer from freeing and allocating a page over and over.
    spare: usize,
    /// The pages that are never freed.
    kept_pages: usize,
}

impl<T> Entries<T> {
    pub(super) fn new(bound: usize, kept: usize) -> Self {
        let kept_pages = kept.saturating_sub(bound).div_ceil(PAGE);
        Entries { main: Slab::new(), bound, pages: Vec::new(), in_pages: 0, open: NO_PAGE, spare: NO_PAGE, kept_pages }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.main.len() + self.in_pages
    }

    /// The slab that the caller must now insert an entry in, and the index that it will have.
    #[inline(always)]
    pub(super) fn claim(&mut self) -> (&mut Slab<Entry<T>>, u32) {
        let (slab, base) = if self.main.len() < self.bound { (&mut self.main, 0) } else { self.claim_room_in_a_page() };
        let index = (base + slab.vacant_key()) as u32;
        (slab, index)
    }

    #[inline(always)]
    fn claim_room_in_a_page(&mut self) -> (&mut Slab<Entry<T>>, usize) {
        if self.open == NO_PAGE {
            self.add_page();
        }
        let (page, base) = (&mut self.pages[self.open], self.bound + self.open * PAGE);
        if page.slab.len() == PAGE - 1 {
            self.open = page.next_open;
        }
        self.in_pages += 1;
        (&mut page.slab, base)
    }

    #[cold]
    fn add_page(&mut self) {
        assert!(self.len() < MAX_TIMERS, "a wheel holds at most 2^30 timers");
        let next_open = mem::replace(&mut self.open, self.pages.len());
        self.pages.push(Page { slab: Slab::with_capacity(PAGE), next_open });
    }

    /// The page and the offset in it, for an index beyond the main slab.
    #[inline(always)]
    fn paged(&self, index: u32) -> Option<(usize, usize)> {
        (index as usize).checked_sub(self.bound).map(|beyond| (beyond / PAGE, beyond % PAGE))
    }

    #[inline(always)]
    fn at(&self, index: u32) -> Option<&Entry<T>> {
        match self.paged(index) {
            None => self.main.get(index as usize),
            Some((page, offset)) => self.pages.get(page)?.slab.get(offset),
        }
    }

    #[inline(always)]
    fn at_mut(&mut self, index: u32) -> Option<&mut Entry<T>> {
        match self.paged(index) {
            None => self.main.get_mut(index as usize),
            Some((page, offset)) => self.pages.get_mut(page)?.slab.get_mut(offset),
        }
    }

    #[inline(always)]
    pub(super) fn get(&self, key: Key) -> Option<&Entry<T>> {
        self.at(key.index).filter(|entry| entry.sequence == key.sequence)
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, key: Key) -> Option<&mut Entry<T>> {
        self.at_mut(key.index).filter(|entry| entry.sequence == key.sequence)
    }

    /// The entry at `index`, if it is still the one that was filed at `place`.
    #[inline(always)]
    pub(super) fn filed_at(&self, index: u32, place: Place) -> Option<&Entry<T>> {
        self.at(index).filter(|entry| entry.place == place)
    }

    /// Removes the entry at `index`, if there is one and it is `wanted`.
    #[inline(always)]
    pub(super) fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        if !wanted(self.at(index)?) {
            return None;
        }
        match self.paged(index) {
            None => self.main.try_remove(index as usize),
            Some((page, offset)) => self.yield_room_in(page).try_remove(offset),
        }
    }

    /// Accounts for an entry that is about to leave page `number`.
    #[inline(always)]
    fn yield_room_in(&mut self, number: usize) -> &mut Slab<Entry<T>> {
        self.in_pages -= 1;
        match self.pages[number].slab.len() {
            PAGE => self.pages[number].next_open = mem::replace(&mut self.open, number),
            1 if number != self.spare && number >= self.kept_pages => self.replace_spare(number),
            _ => {}
        }
        &mut self.pages[number].slab
    }

    #[cold]
    fn replace_spare(&mut self, number: usize) {
        if let Some(page) = self.pages.get_mut(mem::replace(&mut self.spare, number))
            && page.slab.is_empty()
        {
            page.slab = Slab::new();
        }
    }

    /// Whether the entry that was at `index` was the last in its page.
    #[cfg(feature = "std")]
    #[inline(always)]
    pub(super) fn emptied_a_page(&self, index: u32) -> bool {
        self.paged(index).is_some_and(|(page, _)| self.pages[page].slab.is_empty())
    }

    /// The main slab and the pages.
    pub(super) fn parts(&self) -> usize {
        1 + self.pages.len()
    }

    pub(super) fn part(&self, number: usize) -> impl Iterator<Item = (Key, &Entry<T>)> {
        let (slab, base) = match number.checked_sub(1) {
            None => (&self.main, 0),
            Some(page) => (&self.pages[page].slab, self.bound + page * PAGE),
        };
        slab.iter().map(move |(offset, entry)| (Key { sequence: entry.sequence, index: (base + offset) as u32 }, entry))
    }

    /// For shrinking, which pages do by themselves.
    pub(super) fn main(&mut self) -> &mut Slab<Entry<T>> {
        &mut self.main
    }

    pub(super) fn capacity(&self) -> usize {
        self.main.capacity() + self.kept_pages * PAGE
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        self.main.reserve(additional.min(self.bound - self.main.len()));
        (self.pages.len()..self.kept_pages).for_each(|_| self.add_page());
    }
}

impl<T> Index<u32> for Entries<T> {
    type Output = Entry<T>;

    #[inline(always)]
    fn index(&self, index: u32) -> &Entry<T> {
        self.at(index).expect("a filed index has an entry")
    }
}

impl<T> IndexMut<u32> for Entries<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut Entry<T> {
        self.at_mut(index).expect("a filed index has an entry")
    }
}
