//! The slots: first-in first-out lists of entry indices, kept in chunks from one pool.
//!
//! A list threaded through the entries would cost one dependent cache miss per timer. A chunk names 32 entries at
//! once, so their misses overlap. Adding a timer only writes a cell, and removing one only clears a bit.

mod occupancy;
mod pool;

use alloc::vec::Vec;

use super::geometry::RING;
use super::place::Place;
use occupancy::Occupancy;

pub(super) const CHUNK: usize = u32::BITS as usize;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy)]
struct List {
    first_chunk: u32,
    /// The cell written last. `NONE` looks like the end of a chunk, so one test finds both a full and an empty list.
    last_cell: u32,
    chunks: u32,
}

const EMPTY: List = List { first_chunk: NONE, last_cell: NONE, chunks: 0 };

/// Kept apart from the cells, so that the headers of a million timers fit in the second-level cache.
#[derive(Clone, Copy)]
struct Header {
    /// One bit for each cell that is in use or, in a list's last chunk, still to be written.
    kept: u32,
    /// `NONE` on the free list.
    slot: u32,
    previous: u32,
    next: u32,
}

/// A slot counts as occupied while it has a chunk, though every timer in that may have been cancelled.
pub(super) struct Slots {
    /// Reaches only as far as the highest level used, so that an empty wheel owns no memory.
    lists: Vec<List>,
    headers: Vec<Header>,
    cells: Vec<u32>,
    /// The first `unsettled` are cells that still count as in use.
    removed: [u32; CHUNK],
    unsettled: usize,
    free: u32,
    in_use: usize,
    /// The chunk that [`Slots::collect_garbage`] looked at last.
    sweep: usize,
    pub(super) occupancy: Occupancy,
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
    pub(super) chunk: u32,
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
}

impl DoubleEndedIterator for Cells {
    #[inline]
    fn next_back(&mut self) -> Option<u32> {
        let last = self.live.checked_ilog2()?;
        self.live ^= 1 << last;
        Some(first_cell(self.chunk) + last)
    }
}

impl Slots {
    pub(super) fn new() -> Self {
        let (lists, headers, cells, occupancy) = Default::default();
        Slots { lists, headers, cells, removed: [0; CHUNK], unsettled: 0, free: NONE, in_use: 0, sweep: 0, occupancy }
    }

    /// Appends `index` to `slot` if its last chunk has room. There is no room in a slot above the top level.
    #[inline(always)]
    pub(super) fn try_push(&mut self, slot: usize, index: u32) -> Option<Place> {
        let list = self.lists.get_mut(slot)?;
        let cell = list.last_cell.wrapping_add(1);
        if cell.is_multiple_of(CHUNK as u32) {
            return None;
        }
        list.last_cell = cell;
        self.cells[cell as usize] = index;
        Some(Place::in_cell(cell))
    }

    /// Appends `index` to `slot` in a new chunk, and says how many chunks that makes.
    #[inline(always)]
    pub(super) fn push_in_new_chunk(&mut self, slot: usize, index: u32) -> (Place, u64) {
        if slot >= self.lists.len() {
            self.add_levels(slot);
        }
        let chunk = self.take_from_pool();
        let list = &mut self.lists[slot];
        let previous = if list.chunks == 0 {
            list.first_chunk = chunk;
            self.occupancy.set(slot);
            NONE
        } else {
            self.headers[chunk_of(list.last_cell) as usize].next = chunk;
            chunk_of(list.last_cell)
        };
        self.headers[chunk as usize] = Header { kept: u32::MAX, slot: slot as u32, previous, next: NONE };
        self.cells[first_cell(chunk) as usize] = index;
        list.last_cell = first_cell(chunk);
        list.chunks += 1;
        (Place::in_cell(first_cell(chunk)), list.chunks.into())
    }

    #[cold]
    pub(super) fn add_levels(&mut self, up_to_slot: usize) {
        let slots = (up_to_slot + 1).next_multiple_of(RING).max(self.lists.len());
        self.lists.reserve_exact(slots - self.lists.len());
        self.lists.resize(slots, EMPTY);
    }

    /// Takes back the cell at `place` if it was written last in its slot, and does not begin a chunk.
    #[inline(always)]
    pub(super) fn try_pop(&mut self, place: Place) -> bool {
        let cell = place.number();
        if !place.is_in_cell() || cell.is_multiple_of(CHUNK as u32) {
            return false;
        }
        let list = &mut self.lists[self.headers[chunk_of(cell) as usize].slot as usize];
        let is_last = list.last_cell == cell;
        if is_last {
            list.last_cell = cell - 1;
        }
        is_last
    }

    /// Removes the entry at `place`, if that is a cell, by the next [`settle`](Self::settle). One at a time, each
    /// header would be a load that cannot start until the entry's has ended.
    #[inline(always)]
    pub(super) fn remove_soon(&mut self, place: Place) {
        self.removed[self.unsettled % CHUNK] = place.number();
        self.unsettled += usize::from(place.is_in_cell());
        if self.unsettled == CHUNK {
            self.apply_removals();
        }
    }

    /// Must come before cells are moved or taken.
    #[inline(always)]
    pub(super) fn settle(&mut self) {
        if self.unsettled > 0 {
            self.apply_removals();
        }
    }

    #[inline(never)]
    fn apply_removals(&mut self) {
        for removal in 0..core::mem::take(&mut self.unsettled) {
            let cell = self.removed[removal % CHUNK];
            let header = &mut self.headers[chunk_of(cell) as usize];
            header.kept &= (!1_u32).rotate_left(cell);
            if header.kept == 0 {
                self.release(chunk_of(cell));
            }
        }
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
            None => list.last_cell = first_cell(previous) + (CHUNK as u32 - 1),
        }
        self.return_to_pool(chunk);
    }

    /// Frees the first chunk of `slot`, whatever it holds.
    #[inline(always)]
    pub(super) fn release_first(&mut self, slot: usize) {
        let list = &mut self.lists[slot];
        let chunk = list.first_chunk;
        if list.chunks == 1 {
            *list = EMPTY;
            self.occupancy.unset(slot);
        } else {
            list.chunks -= 1;
            list.first_chunk = self.headers[chunk as usize].next;
            self.headers[list.first_chunk as usize].previous = NONE;
        }
        self.return_to_pool(chunk);
    }

    /// The cells of the first chunk of `slot`, if it has one. There may be none, if it is also the last.
    #[inline(always)]
    pub(super) fn first(&self, slot: usize) -> Option<Cells> {
        let list = self.lists.get(slot)?;
        Some(Self::cells(list, list.first_chunk, self.headers.get(list.first_chunk as usize)?))
    }

    #[inline(always)]
    fn cells(list: &List, chunk: u32, header: &Header) -> Cells {
        let written = if header.next == NONE { u32::MAX >> (!list.last_cell % CHUNK as u32) } else { u32::MAX };
        Cells { chunk, live: header.kept & written }
    }

    /// `None` if `chunk` is in no list.
    fn cells_of(&self, chunk: u32) -> Option<Cells> {
        let header = self.headers.get(chunk as usize)?;
        Some(Self::cells(self.lists.get(header.slot as usize)?, chunk, header))
    }

    /// The entry in `cell`.
    #[inline(always)]
    pub(super) fn index(&self, cell: u32) -> u32 {
        self.cells[cell as usize]
    }

    #[inline]
    pub(super) fn chunks(&self, slot: usize) -> u64 {
        self.lists.get(slot).map_or(0, |list| list.chunks.into())
    }

    /// The entries of `slot`, oldest first.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter(&self, slot: usize) -> impl Iterator<Item = (Place, u32)> {
        let chunks =
            core::iter::successors(self.first(slot), |cells| self.cells_of(self.headers[cells.chunk as usize].next));
        chunks
            .flatten()
            .filter(|cell| !self.removed[..self.unsettled].contains(cell))
            .map(|cell| (Place::in_cell(cell), self.index(cell)))
    }
}
