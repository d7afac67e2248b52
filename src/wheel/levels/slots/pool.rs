//! The pool of chunks: growing it, keeping it proportional to the live timers, and shrinking it.

use alloc::vec::Vec;

use super::{CHUNK, Cells, Header, NO_SLOT, NONE, Slots, chunk_of, first_cell};
use crate::wheel::entry::MAX_CELLS;

impl Slots {
    /// The caller overwrites the chunk's header.
    #[inline(always)]
    pub(super) fn take_from_pool(&mut self) -> u32 {
        self.in_use += 1;
        match self.headers.get(self.free as usize) {
            Some(header) => core::mem::replace(&mut self.free, header.next),
            None => self.grow(),
        }
    }

    #[inline(always)]
    pub(super) fn return_to_pool(&mut self, chunk: u32) {
        // The top of the free list has no valid `previous`, which spares taking from it a store.
        if let Some(top) = self.headers.get_mut(self.free as usize) {
            top.previous = chunk;
        }
        let header = &mut self.headers[chunk as usize];
        (header.slot, header.next) = (NO_SLOT, self.free);
        self.free = chunk;
        self.in_use -= 1;
    }

    /// Adds a chunk that is not on the free list.
    #[cold]
    fn grow(&mut self) -> u32 {
        let chunk = self.headers.len();
        self.allocate(1);
        self.headers.push(Header { slot: NO_SLOT, label: None, previous: NONE, next: NONE });
        self.kept.push(0);
        self.cells.push([0; CHUNK]);
        chunk as u32
    }

    /// Makes room for `chunks` more. It grows by a quarter at least, so that small calls do not each copy the pool.
    fn allocate(&mut self, chunks: usize) {
        if chunks <= self.headers.capacity() - self.headers.len() {
            return;
        }
        let chunks = chunks.max(self.headers.len() / 4 + 4);
        assert!(self.headers.len() + chunks < chunk_of(MAX_CELLS) as usize, "the wheel is full");
        self.headers.reserve_exact(chunks);
        self.kept.reserve_exact(chunks);
    }

    /// Puts at least this many chunks on the free list.
    pub(in crate::wheel::levels) fn reserve_chunks(&mut self, chunks: usize) {
        let missing = chunks.saturating_sub(self.spare_chunks());
        self.allocate(missing);
        self.cells.reserve(missing);
        for _ in 0..missing {
            let chunk = self.grow();
            self.in_use += 1;
            self.return_to_pool(chunk);
        }
    }

    /// Whether the pool is about to grow although `timers` would fit in half of it.
    #[inline]
    pub(in crate::wheel::levels) fn is_wasteful(&self, timers: usize) -> bool {
        self.free == NONE && self.in_use > 2 * timers / CHUNK + 64
    }

    /// Looks at a few chunks for one to free: one with no timer, or one that fits into the chunk before it. In a
    /// wasteful pool many are, so calling this before each growth keeps the pool proportional to the live timers.
    /// It tells `moved` the new cell of each entry that it moves.
    #[cold]
    pub(in crate::wheel::levels) fn collect_garbage(&mut self, mut moved: impl FnMut(u32, u32)) {
        self.apply_removals();
        for _ in 0..8 {
            self.sweep = (self.sweep + 1) % self.headers.len();
            let Some(cells) = self.cells_of(self.sweep as u32) else { continue };
            if cells.live == 0 {
                return self.release(cells.chunk);
            }
            if let Some(before) = self.cells_of(self.headers[self.sweep].previous)
                && (before.live.count_ones() + cells.live.count_ones()) as usize <= CHUNK
            {
                self.merge(before, cells, &mut moved);
                return self.release(cells.chunk);
            }
        }
    }

    /// Packs the entries of two neighbouring chunks, in order, into the first.
    fn merge(&mut self, first: Cells, second: Cells, moved: &mut impl FnMut(u32, u32)) {
        let mut kept = 0;
        for (from, to) in first.chain(second).zip(first_cell(first.chunk)..) {
            self.move_cell(from, to, moved);
            kept = kept << 1 | 1;
        }
        self.kept[first.chunk as usize] = kept;
        self.headers[first.chunk as usize].label = None;
    }

    fn move_cell(&mut self, from: u32, to: u32, moved: &mut impl FnMut(u32, u32)) {
        self.set_index(to, self.index(from));
        moved(self.index(to), to);
    }

    pub(in crate::wheel::levels) fn spare_chunks(&self) -> usize {
        self.headers.len() - self.in_use
    }

    /// Takes `chunks` spare chunks out of the pool, moving those in use down from its end.
    pub(in crate::wheel::levels) fn shrink_by(&mut self, chunks: usize, mut moved: impl FnMut(u32, u32)) {
        for _ in 0..chunks {
            let last = self.headers.len() as u32 - 1;
            match self.cells_of(last) {
                Some(cells) => self.move_to_spare_chunk(cells, &mut moved),
                None => self.take_off_free_list(last),
            }
            self.headers.pop();
            self.kept.pop();
            self.cells.pop();
        }
        give_back(&mut self.headers);
        give_back(&mut self.kept);
        self.cells.shrink();
    }

    fn move_to_spare_chunk(&mut self, cells: Cells, moved: &mut impl FnMut(u32, u32)) {
        let spare = self.free;
        self.take_off_free_list(spare);
        let counterpart = |cell| first_cell(spare) + cell % CHUNK as u32;
        cells.for_each(|cell| self.move_cell(cell, counterpart(cell), moved));

        let header = self.headers[cells.chunk as usize];
        self.headers[spare as usize] = header;
        self.kept[spare as usize] = self.kept[cells.chunk as usize];
        self.open = NONE;
        let list = &mut self.lists[header.slot as usize];
        match self.headers.get_mut(header.previous as usize) {
            Some(previous) => previous.next = spare,
            None => list.first_chunk = spare,
        }
        match self.headers.get_mut(header.next as usize) {
            Some(next) => next.previous = spare,
            None => list.last_cell = counterpart(list.last_cell),
        }
    }

    fn take_off_free_list(&mut self, chunk: u32) {
        let Header { previous, next, .. } = self.headers[chunk as usize];
        if chunk == self.free {
            self.free = next;
            return;
        }
        self.headers[previous as usize].next = next;
        if let Some(below) = self.headers.get_mut(next as usize) {
            below.previous = previous;
        }
    }
}

/// Frees a vector's spare capacity once it is a sixteenth of the length: often enough that each release is short.
fn give_back<T>(vector: &mut Vec<T>) {
    if vector.capacity() - vector.len() > vector.len() / 16 {
        vector.shrink_to_fit();
    }
}
