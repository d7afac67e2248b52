//! Which page to fill next.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;

/// The pages among which an empty one is preferred. Long-lived timers can be scattered over no more than these.
const LOW: usize = u32::BITS as usize;

/// The pages that have room, other than the one being filled.
///
/// The next is the lowest. So after a burst, ordinary traffic gathers in the first pages, and each of the others is
/// freed when the last of the burst's timers leaves it. But a low page that is empty goes first. Timers that are set
/// together then lie in order and tend to end together, which leaves their page empty again.
#[derive(Default)]
pub(super) struct Vacancies {
    /// A bit for each low page, and for each of those that is empty.
    low: u32,
    empty: u32,
    high: BinaryHeap<Reverse<usize>>,
}

impl Vacancies {
    /// Makes room for this many pages, so that `insert` need not allocate.
    pub(super) fn reserve(&mut self, pages: usize) {
        self.high.reserve(pages.saturating_sub(LOW + self.high.len()));
    }

    #[inline]
    pub(super) fn insert(&mut self, page: usize) {
        if page < LOW { self.low |= 1 << page } else { self.high.push(Reverse(page)) }
    }

    /// Notes that one of these pages is now empty.
    pub(super) fn note_empty(&mut self, page: usize) {
        if page < LOW {
            self.empty |= 1 << page;
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<usize> {
        if self.low == 0 {
            return self.high.pop().map(|Reverse(page)| page);
        }
        let page = if self.empty == 0 { self.low } else { self.empty }.trailing_zeros();
        self.low &= !(1 << page);
        self.empty &= !(1 << page);
        Some(page as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn low_pages_that_are_empty_come_first_and_then_all_by_number() {
        let mut vacancies = Vacancies::default();
        [900, 3, LOW, 7, 0, 5].into_iter().for_each(|page| vacancies.insert(page));
        [900, 7, 5].into_iter().for_each(|page| vacancies.note_empty(page));
        assert!(core::iter::from_fn(|| vacancies.pop()).eq([5, 7, 0, 3, LOW, 900]));
    }
}
