//! A vector that never copies or frees much at once, however long it grows.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

/// The items in a block.
const BLOCK: usize = if cfg!(test) { 8 } else { 512 };

/// The first block is the quickest to reach. It starts small, and is larger than the others only if room was reserved.
pub(super) struct Blocks<T> {
    first: Vec<T>,
    /// None is empty, and all but the last are full.
    rest: Vec<Vec<T>>,
}

impl<T> Blocks<T> {
    pub(super) fn new() -> Self {
        Blocks { first: Vec::new(), rest: Vec::new() }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.first.len() + self.rest.last().map_or(0, |last| (self.rest.len() - 1) * BLOCK + last.len())
    }

    #[inline(always)]
    pub(super) fn get(&self, index: usize) -> Option<&T> {
        match index.checked_sub(self.first.len()) {
            None => Some(&self.first[index]),
            Some(beyond) => self.rest.get(beyond / BLOCK)?.get(beyond % BLOCK),
        }
    }

    #[inline(always)]
    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match index.checked_sub(self.first.len()) {
            None => Some(&mut self.first[index]),
            Some(beyond) => self.rest.get_mut(beyond / BLOCK)?.get_mut(beyond % BLOCK),
        }
    }

    pub(super) fn push(&mut self, item: T) {
        let in_first = self.first.len();
        let block = match self.rest.last_mut() {
            Some(last) if last.len() < BLOCK => last,
            None if in_first < self.first.capacity() => &mut self.first,
            None if in_first < BLOCK => {
                self.first.reserve_exact(in_first / 4 + 4);
                &mut self.first
            }
            _ => self.rest.push_mut(Vec::with_capacity(BLOCK)),
        };
        block.push(item);
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.rest.last_mut().unwrap_or(&mut self.first).pop();
        self.rest.pop_if(|last| last.is_empty());
        item
    }

    /// Makes room in the first block for `additional` items that are about to be pushed, if they are most of the items.
    pub(super) fn reserve(&mut self, additional: usize) {
        if self.rest.is_empty() && additional > self.first.len() {
            self.first.reserve_exact(additional);
        }
    }

    /// Frees the spare room in the first block, once that is a sixteenth of its length.
    pub(super) fn shrink(&mut self) {
        if self.rest.is_empty() && self.first.capacity() - self.first.len() > self.first.len() / 16 {
            self.first.shrink_to_fit();
            self.rest = Vec::new();
        }
    }
}

const IN_RANGE: &str = "the index is in range";

impl<T> Index<usize> for Blocks<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.get(index).expect(IN_RANGE)
    }
}

impl<T> IndexMut<usize> for Blocks<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: usize) -> &mut T {
        self.get_mut(index).expect(IN_RANGE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_behaves_as_a_vector_in_blocks_of_bounded_size() {
        let (mut blocks, mut model, mut random) = (Blocks::new(), Vec::new(), fastrand::Rng::with_seed(1));
        for item in 0..5000 {
            // It grows for a while, and then drains.
            if random.u32(..10) < if item / 500 % 2 == 0 { 8 } else { 1 } {
                blocks.push(item);
                model.push(item);
            } else {
                assert_eq!(blocks.pop(), model.pop());
                blocks.shrink();
            }
            assert_eq!(blocks.len(), model.len());
            assert!((0..=model.len()).all(|index| blocks.get(index) == model.get(index)));
            assert!(blocks.rest.iter().chain([&blocks.first]).all(|block| block.capacity() <= 2 * BLOCK));
        }
    }
}
