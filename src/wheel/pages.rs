//! Entries in pages, for a wheel under a lock: it can neither stop to copy a full slab, nor keep a drained one.

use alloc::collections::BinaryHeap;
use alloc::vec::Vec;
use core::cmp::Reverse;
use core::mem;

use super::entry::{Entries, Entry, FULL, MAX_TIMERS};
use super::flat::Flat;
use super::key::Key;

/// The entries in one page, which is as much as one long-lived timer can keep from being freed.
pub(super) const PAGE: usize = 256;
const NO_PAGE: usize = usize::MAX;

/// A new entry takes the lowest page with room. So after a burst, ordinary traffic gathers in the first pages, and
/// each of the others is freed when the last of the burst's timers leaves it.
pub(super) struct Pages<T> {
    pages: Vec<Flat<T>>,
    len: usize,
    /// The lowest page with room, and the others that have some.
    lowest: usize,
    with_room: BinaryHeap<Reverse<usize>>,
    /// The page that emptied last. Keeping it stops one timer from freeing and allocating a page over and over.
    spare: usize,
    /// This many pages are never freed.
    kept: usize,
}

#[inline(always)]
fn page_and_offset(index: u32) -> (usize, u32) {
    (index as usize / PAGE, index % PAGE as u32)
}

impl<T> Pages<T> {
    /// Room for `kept` entries is never freed, nor are the first few pages.
    pub(super) fn new(kept: usize) -> Self {
        let kept = kept.div_ceil(PAGE).max(16);
        Pages { pages: Vec::new(), len: 0, lowest: NO_PAGE, with_room: BinaryHeap::new(), spare: NO_PAGE, kept }
    }

    pub(super) fn count(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn page(&self, number: usize) -> impl Iterator<Item = (Key, &Entry<T>)> {
        let entries = self.pages.get(number).into_iter().flat_map(Flat::iter);
        entries.map(move |(offset, entry)| (entry.key((number * PAGE) as u32 + offset), entry))
    }

    /// The room that is never freed.
    pub(super) fn kept(&self) -> usize {
        self.kept.saturating_mul(PAGE)
    }

    pub(super) fn reserve(&mut self, additional: usize) {
        let entries = self.len.saturating_add(additional);
        while self.pages.len() < entries.div_ceil(PAGE).min(self.kept) {
            self.add_page();
        }
    }

    #[cold]
    fn add_page(&mut self) {
        let number = self.pages.len();
        assert!(number < MAX_TIMERS / PAGE, "{FULL}");
        self.pages.push_mut(Flat::new()).reserve(PAGE);
        self.with_room.reserve(number - self.with_room.len());
        self.note_room_in(number);
    }

    #[inline]
    fn note_room_in(&mut self, number: usize) {
        let higher = self.lowest.max(number);
        self.lowest = self.lowest.min(number);
        if higher != NO_PAGE {
            self.with_room.push(Reverse(higher));
        }
    }

    /// To be called once the entry at `index` is removed. If that emptied its page, the page becomes the spare one,
    /// the last spare one is freed, and this returns true.
    #[inline(always)]
    pub(super) fn retire_if_empty(&mut self, index: u32) -> bool {
        let (number, _) = page_and_offset(index);
        let retires = number >= self.kept && self.pages[number].len() == 0 && number != self.spare;
        if retires {
            self.replace_spare(number);
        }
        retires
    }

    #[cold]
    fn replace_spare(&mut self, number: usize) {
        if let Some(page) = self.pages.get_mut(mem::replace(&mut self.spare, number))
            && page.len() == 0
        {
            *page = Flat::new();
        }
    }
}

impl<T> Entries for Pages<T> {
    type Value = T;

    #[inline(always)]
    fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn insert(&mut self, entry: Entry<T>) -> (u32, &mut Entry<T>) {
        if self.lowest == NO_PAGE {
            self.add_page();
        }
        let page = &mut self.pages[self.lowest];
        if page.capacity() == 0 {
            page.reserve(PAGE);
        }
        let first = (self.lowest * PAGE) as u32;
        if page.len() == PAGE - 1 {
            self.lowest = self.with_room.pop().map_or(NO_PAGE, |Reverse(number)| number);
        }
        self.len += 1;
        let (offset, entry) = page.insert(entry);
        (first + offset, entry)
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&Entry<T>> {
        let (number, offset) = page_and_offset(index);
        self.pages.get(number)?.get(offset)
    }

    #[inline(always)]
    fn get_mut(&mut self, index: u32) -> Option<&mut Entry<T>> {
        let (number, offset) = page_and_offset(index);
        self.pages.get_mut(number)?.get_mut(offset)
    }

    #[inline(always)]
    fn remove_if(&mut self, index: u32, wanted: impl FnOnce(&Entry<T>) -> bool) -> Option<Entry<T>> {
        let (number, offset) = page_and_offset(index);
        let page = self.pages.get_mut(number)?;
        let entry = page.remove_if(offset, wanted)?;
        if page.len() == PAGE - 1 {
            self.note_room_in(number);
        }
        self.len -= 1;
        Some(entry)
    }

    #[inline(always)]
    fn prefetch(&self, index: u32) {
        let (number, offset) = page_and_offset(index);
        if let Some(page) = self.pages.get(number) {
            page.prefetch(offset);
        }
    }
}
