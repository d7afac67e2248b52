//! Entries in pages, for a wheel under a lock: it can neither stop to copy a full slab, nor keep a drained one.

use alloc::vec::Vec;
use core::mem;

use super::entry::{Entries, Entry, FULL, MAX_TIMERS};
use super::flat::Flat;
use super::key::Key;
use super::vacancies::Vacancies;

/// The entries in one page, which is as much as one long-lived timer can keep from being freed.
pub(super) const PAGE: usize = 256;
const NO_PAGE: usize = usize::MAX;

pub(super) struct Pages<T> {
    pages: Vec<Flat<T>>,
    len: usize,
    /// The page that takes new entries until it is full.
    filling: usize,
    vacancies: Vacancies,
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
        Pages { pages: Vec::new(), len: 0, filling: NO_PAGE, vacancies: Vacancies::default(), spare: NO_PAGE, kept }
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
        self.vacancies.reserve(number + 1);
        self.note_room_in(number);
    }

    #[inline]
    fn note_room_in(&mut self, number: usize) {
        if self.filling == NO_PAGE { self.filling = number } else { self.vacancies.insert(number) }
    }

    /// To be called once the entry at `index` is removed. If that emptied a page that is not kept, the page becomes
    /// the spare one, the last spare one is freed, and this returns true.
    #[inline(always)]
    pub(super) fn retire_if_empty(&mut self, index: u32) -> bool {
        let (number, _) = page_and_offset(index);
        self.pages[number].len() == 0 && number != self.filling && self.retire(number)
    }

    #[cold]
    fn retire(&mut self, number: usize) -> bool {
        // So that it fills in order again.
        self.pages[number].clear();
        self.vacancies.note_empty(number);
        if number < self.kept || number == self.spare {
            return false;
        }
        if let Some(page) = self.pages.get_mut(mem::replace(&mut self.spare, number))
            && page.len() == 0
        {
            *page = Flat::new();
        }
        true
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
        if self.filling == NO_PAGE {
            self.add_page();
        }
        let page = &mut self.pages[self.filling];
        if page.capacity() == 0 {
            page.reserve(PAGE);
        }
        let first = (self.filling * PAGE) as u32;
        if page.len() == PAGE - 1 {
            self.filling = self.vacancies.pop().unwrap_or(NO_PAGE);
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
