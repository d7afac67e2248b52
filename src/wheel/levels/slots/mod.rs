//! The slots: first-in first-out lists of entry indices, kept in chunks from one pool.
//!
//! A list threaded through the entries would cost one dependent cache miss per timer. A chunk names 32 entries at
//! once, so their misses overlap. Adding a timer only writes a cell, and removing one only clears a bit.

mod occupancy;
mod pool;

use alloc::vec::Vec;
use core::hint::select_unpredictable;

use super::geometry::SLOTS;
use crate::wheel::blocks::Blocks;
use crate::wheel::entry::prefetch;
use occupancy::Occupancy;

pub(super) const CHUNK: usize = u32::BITS as usize;
const NONE: u32 = u32::MAX;
const NO_SLOT: u16 = u16::MAX;

#[derive(Clone, Copy)]
struct List {
    first_chunk: u32,
    /// The cell written last. `NONE` looks like the end of a chunk, so one test finds both a full and an empty list.
    last_cell: u32,
    chunks: u32,
}

const EMPTY: List = List { first_chunk: NONE, last_cell: NONE, chunks: 0 };

#[derive(Clone, Copy)]
struct Header {
    /// `NO_SLOT` on the free list.
    slot: u16,
    /// The low byte of the tick that every timer here is linked for, if that is known. A list's last chunk has none,
    /// since it may take more timers.
    label: Option<u8>,
    previous: u32,
    next: u32,
}

/// A slot counts as occupied while it has a chunk, though every timer in that may have been cancelled.
pub(super) struct Slots {
    /// Reaches only as far as the highest level used, so that an empty wheel owns no memory.
    lists: Vec<List>,
    headers: Vec<Header>,
    /// For each chunk, a bit for each cell that is in use or, in a list's last chunk, still to be written. A cancel
    /// needs nothing else, and those of a million timers fit in the second-level cache.
    kept: Vec<u32>,
    cells: Blocks<[u32; CHUNK]>,
    /// The chunk that [`Slots::open_first`] found, while it is still the first of its slot.
    open: u32,
    /// The first `pending` are cells whose timers have gone, but which still count as in use.
    removed: [u32; CHUNK],
    pending: usize,
    free: u32,
    in_use: usize,
    /// The chunk that [`Slots::collect_garbage`] looked at last.
    sweep: usize,
    occupancy: Occupancy,
}

#[inline]
fn first_cell(chunk: u32) -> u32 {
    chunk * CHUNK as u32
}

#[inline]
fn chunk_of(cell: u32) -> u32 {
    cell / CHUNK as u32
}

/// The cells in use in one chunk, oldest first.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    chunk: u32,
    live: u32,
}

impl Iterator for Cells {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        let cell = (self.live != 0).then(|| first_cell(self.chunk) + self.live.trailing_zeros())?;
        self.live &= self.live - 1;
        Some(cell)
    }

    #[inline]
    fn count(self) -> usize {
        self.live.count_ones() as usize
    }
}

impl Cells {
    pub(super) const EMPTY: Cells = Cells { chunk: 0, live: 0 };

    #[inline(always)]
    pub(super) fn is_empty(self) -> bool {
        self.live == 0
    }
}

impl Slots {
    pub(super) fn new() -> Self {
        let (lists, headers, kept, occupancy) = Default::default();
        Slots {
            lists,
            headers,
            kept,
            cells: Blocks::new(),
            open: NONE,
            removed: [0; CHUNK],
            pending: 0,
            free: NONE,
            in_use: 0,
            sweep: 0,
            occupancy,
        }
    }

    /// Appends `index` to `slot` and returns its cell, if the last chunk has room. A slot above the top level has none.
    #[inline(always)]
    pub(super) fn try_push(&mut self, slot: usize, index: u32) -> Option<u32> {
        let list = self.lists.get_mut(slot)?;
        let cell = list.last_cell.wrapping_add(1);
        if cell.is_multiple_of(CHUNK as u32) {
            return None;
        }
        list.last_cell = cell;
        self.set_index(cell, index);
        Some(cell)
    }

    /// Appends `index` to `slot` in a new chunk, and returns its cell.
    #[inline(always)]
    pub(super) fn push_in_new_chunk(&mut self, slot: usize, index: u32) -> u32 {
        self.add_levels(slot);
        let chunk = self.take_from_pool();
        self.prefetch(self.free);
        self.append(slot, chunk, u32::MAX, first_cell(chunk));
        self.set_index(first_cell(chunk), index);
        first_cell(chunk)
    }

    /// Makes `chunk`, which is in no list, the last of `slot`.
    #[inline(always)]
    fn append(&mut self, slot: usize, chunk: u32, kept: u32, last_cell: u32) {
        let list = &mut self.lists[slot];
        let previous = if list.chunks == 0 {
            list.first_chunk = chunk;
            self.occupancy.set(slot);
            NONE
        } else {
            self.headers[chunk_of(list.last_cell) as usize].next = chunk;
            chunk_of(list.last_cell)
        };
        self.headers[chunk as usize] = Header { slot: slot as u16, label: None, previous, next: NONE };
        self.kept[chunk as usize] = kept;
        list.last_cell = last_cell;
        list.chunks += 1;
    }

    /// Moves the first chunk of slot `from` to the end of `to`, on a lower level. The timers in `cells` stay in it.
    #[inline]
    pub(super) fn move_first(&mut self, from: usize, to: usize, cells: Cells) {
        self.add_levels(to);
        // The chunk that was last takes no more timers, so its unwritten cells must not count as in use.
        if let Some(last) = self.cells_of(chunk_of(self.lists[to].last_cell)) {
            self.kept[last.chunk as usize] = last.live;
            if last.is_empty() {
                self.release(last.chunk);
            }
        }
        self.detach_first(from);
        self.append(to, cells.chunk, cells.live, first_cell(cells.chunk) + (CHUNK as u32 - 1));
    }

    #[inline(always)]
    pub(super) fn add_levels(&mut self, up_to_slot: usize) {
        if up_to_slot >= self.lists.len() {
            self.grow_lists((up_to_slot + 1).next_multiple_of(SLOTS));
        }
    }

    #[cold]
    fn grow_lists(&mut self, slots: usize) {
        self.lists.reserve_exact(slots - self.lists.len());
        self.lists.resize(slots, EMPTY);
    }

    /// Takes back `cell` if it was written last in its slot, and is at neither end of its chunk. A chunk that is
    /// open must go on looking full.
    #[inline(always)]
    pub(super) fn try_pop(&mut self, cell: u32) -> bool {
        if !(1..CHUNK - 1).contains(&(cell as usize % CHUNK)) {
            return false;
        }
        let list = &mut self.lists[self.headers[chunk_of(cell) as usize].slot as usize];
        let is_last = list.last_cell == cell;
        if is_last {
            list.last_cell = cell - 1;
        }
        is_last
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, cell: u32) {
        let kept = &mut self.kept[chunk_of(cell) as usize];
        *kept &= !(1 << (cell % CHUNK as u32));
        if *kept == 0 {
            self.release(chunk_of(cell));
        }
    }

    /// Removes `cell` by the next [`apply_removals`](Self::apply_removals). A cancel learns its cell from an entry that
    /// is often out of cache, and a write to an address that is not yet known holds up the calls that follow.
    #[inline(always)]
    pub(super) fn remove_later(&mut self, cell: u32) {
        self.removed[self.pending % CHUNK] = cell;
        self.pending += 1;
        if self.pending == CHUNK {
            self.remove_pending();
        }
    }

    /// Must come before cells are moved or taken.
    #[inline(always)]
    pub(super) fn apply_removals(&mut self) {
        if self.pending > 0 {
            self.remove_pending();
        }
    }

    #[inline(never)]
    fn remove_pending(&mut self) {
        for removal in 0..core::mem::take(&mut self.pending) {
            self.remove(self.removed[removal % CHUNK]);
        }
    }

    /// Readies the first chunk of `slot` to have its timers taken in turn. `None` if the slot has no timer, and then it
    /// is left with no chunk.
    #[inline]
    pub(super) fn open_first(&mut self, slot: usize) -> Option<Cells> {
        let cells = self.first(slot)?;
        if cells.is_empty() {
            self.release_first(slot);
            return None;
        }
        // It takes no more timers, so that its bits are just those in use.
        if self.lists[slot].chunks == 1 {
            self.lists[slot].last_cell |= CHUNK as u32 - 1;
        }
        (self.kept[cells.chunk as usize], self.open) = (cells.live, cells.chunk);
        Some(cells)
    }

    /// The cell and entry of the oldest timer in the open chunk, if one is open.
    #[inline(always)]
    pub(super) fn first_in_open(&self) -> Option<(u32, u32)> {
        let cell = Cells { chunk: self.open, live: *self.kept.get(self.open as usize)? }.next()?;
        Some((cell, self.index(cell)))
    }

    /// Takes `chunk` out of its list and frees it, whatever it holds.
    #[inline(never)]
    fn release(&mut self, chunk: u32) {
        let Header { slot, previous, next, .. } = self.headers[chunk as usize];
        if previous == NONE {
            return self.release_first(slot as usize);
        }
        let list = &mut self.lists[slot as usize];
        list.chunks -= 1;
        self.headers[previous as usize].next = next;
        match self.headers.get_mut(next as usize) {
            Some(next) => next.previous = previous,
            None => {
                list.last_cell = first_cell(previous) + (CHUNK as u32 - 1);
                self.headers[previous as usize].label = None;
            }
        }
        self.return_to_pool(chunk);
    }

    /// Frees the first chunk of `slot`, whatever it holds.
    #[inline(always)]
    pub(super) fn release_first(&mut self, slot: usize) {
        let chunk = self.detach_first(slot);
        self.return_to_pool(chunk);
    }

    #[inline(always)]
    fn detach_first(&mut self, slot: usize) -> u32 {
        let list = &mut self.lists[slot];
        let chunk = list.first_chunk;
        self.open = NONE;
        if list.chunks == 1 {
            *list = EMPTY;
            self.occupancy.unset(slot);
        } else {
            list.chunks -= 1;
            list.first_chunk = self.headers[chunk as usize].next;
            self.headers[list.first_chunk as usize].previous = NONE;
        }
        chunk
    }

    /// The cells of the first chunk of `slot`, if it has one. There may be none, if it is also the last.
    #[inline(always)]
    pub(super) fn first(&self, slot: usize) -> Option<Cells> {
        let list = self.lists.get(slot)?;
        (list.chunks > 0).then(|| self.cells_in(list, list.first_chunk))
    }

    /// The cells of the chunk after that of `cells`, if there is one.
    #[inline(always)]
    pub(super) fn after(&self, cells: Cells) -> Option<Cells> {
        self.cells_of(self.headers[cells.chunk as usize].next)
    }

    /// Starts to bring the chunk after that of `cells` into cache.
    #[inline(always)]
    pub(super) fn prefetch_after(&self, cells: Cells) {
        self.prefetch(self.headers[cells.chunk as usize].next);
    }

    #[inline(always)]
    fn prefetch(&self, chunk: u32) {
        if let Some(cells) = self.cells.get(chunk as usize) {
            // A chunk can lie across three cache lines.
            [0, CHUNK / 2, CHUNK - 1].into_iter().for_each(|cell| prefetch(&cells[cell]));
            prefetch(self.headers.as_ptr().wrapping_add(chunk as usize));
            prefetch(self.kept.as_ptr().wrapping_add(chunk as usize));
        }
    }

    #[inline(always)]
    fn cells_in(&self, list: &List, chunk: u32) -> Cells {
        let unwritten = if chunk == chunk_of(list.last_cell) { !list.last_cell % CHUNK as u32 } else { 0 };
        Cells { chunk, live: self.kept[chunk as usize] & u32::MAX >> unwritten }
    }

    /// `None` if `chunk` is in no list.
    #[inline]
    fn cells_of(&self, chunk: u32) -> Option<Cells> {
        Some(self.cells_in(self.lists.get(self.headers.get(chunk as usize)?.slot as usize)?, chunk))
    }

    /// The cells of the chunk before the last of `slot`, if it has one.
    pub(super) fn last_but_one(&self, slot: usize) -> Option<Cells> {
        self.cells_of(self.headers.get(chunk_of(self.lists.get(slot)?.last_cell) as usize)?.previous)
    }

    /// The label of the chunk that `cell` is in.
    pub(super) fn label(&self, cell: u32) -> Option<u8> {
        self.headers[chunk_of(cell) as usize].label
    }

    pub(super) fn set_label(&mut self, cells: Cells, tick: u64) {
        self.headers[cells.chunk as usize].label = Some(tick as u8);
    }

    /// The entry in `cell`.
    #[inline(always)]
    pub(super) fn index(&self, cell: u32) -> u32 {
        self.cells[chunk_of(cell) as usize][cell as usize % CHUNK]
    }

    /// The entries in `cells`.
    #[inline(always)]
    pub(super) fn indices(&self, cells: Cells) -> impl Iterator<Item = u32> {
        let chunk = &self.cells[cells.chunk as usize];
        cells.map(|cell| chunk[cell as usize % CHUNK])
    }

    /// The cells whose entries are `chosen`, and the others. It does not branch on the answers, which may be
    /// unpredictable.
    #[inline(always)]
    pub(super) fn split(&self, cells: Cells, mut chosen: impl FnMut(u32) -> bool) -> (Cells, Cells) {
        let (chunk, mut left, mut live) = (&self.cells[cells.chunk as usize], cells.live, 0);
        while left != 0 {
            let rest = left & (left - 1);
            live |= select_unpredictable(chosen(chunk[left.trailing_zeros() as usize]), left ^ rest, 0);
            left = rest;
        }
        (Cells { live, ..cells }, Cells { live: cells.live ^ live, ..cells })
    }

    /// The cells that are left from the first whose entry is not `taken`.
    #[inline(always)]
    pub(super) fn skip_while(&self, mut cells: Cells, mut taken: impl FnMut(u32) -> bool) -> Cells {
        let chunk = &self.cells[cells.chunk as usize];
        while !cells.is_empty() && taken(chunk[cells.live.trailing_zeros() as usize]) {
            cells.next();
        }
        cells
    }

    #[inline(always)]
    pub(super) fn set_index(&mut self, cell: u32, index: u32) {
        self.cells[chunk_of(cell) as usize][cell as usize % CHUNK] = index;
    }

    /// How many slots round its level the first occupied one is from `slot`, which itself counts as 0.
    #[inline]
    pub(super) fn distance_to_occupied(&self, slot: usize) -> Option<u64> {
        self.occupancy.distance_from(slot)
    }

    #[inline]
    pub(super) fn chunks(&self, slot: usize) -> u64 {
        self.lists.get(slot).map_or(0, |list| list.chunks.into())
    }

    /// The cells and entries of `slot`, oldest first.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter(&self, slot: usize) -> impl Iterator<Item = (u32, u32)> {
        let chunks = core::iter::successors(self.first(slot), |&cells| self.after(cells));
        chunks
            .flatten()
            .filter(|cell| !self.removed[..self.pending].contains(cell))
            .map(|cell| (cell, self.index(cell)))
    }
}
