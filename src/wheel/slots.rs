//! The slots: first-in first-out lists of entry indices, kept in chunks from one pool.
//!
//! A list threaded through the entries would cost one dependent cache miss per timer. A chunk names 32 entries at
//! once, so their misses overlap. Removing a timer only clears a bit in its chunk's header.

use alloc::vec::Vec;
use core::iter;

use super::geometry::RING;
use super::occupancy::Occupancy;

pub(super) const CHUNK: usize = u32::BITS as usize;
const NONE: u32 = u32::MAX;

/// Where an entry is filed: a cell of a chunk, or a position in the overflow heap.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Place {
    chunk: u32,
    offset: u32,
}

impl Place {
    /// Stands in until the entry is filed.
    pub(super) const UNFILED: Place = Place::in_heap(0);

    pub(super) const fn in_heap(position: usize) -> Place {
        Place { chunk: NONE, offset: position as u32 }
    }

    #[inline]
    pub(super) fn heap_position(self) -> Option<usize> {
        (self.chunk == NONE).then_some(self.offset as usize)
    }
}

#[derive(Clone, Copy)]
struct List {
    first: u32,
    last: u32,
    chunks: u32,
}

const EMPTY: List = List { first: NONE, last: NONE, chunks: 0 };

/// Kept apart from the cells, so that the headers of a million timers fit in the second-level cache.
#[derive(Clone, Copy)]
struct Header {
    /// One bit for each cell in use. It is zero exactly when the chunk is on the free list.
    live: u32,
    slot: u32,
    previous: u32,
    next: u32,
}

pub(super) struct Slots {
    /// Reaches only as far as the highest level used, so that an empty wheel owns no memory.
    lists: Vec<List>,
    headers: Vec<Header>,
    cells: Vec<[u32; CHUNK]>,
    free: u32,
    in_use: usize,
    /// The chunk that [`Slots::merge_sparse`] looks at next.
    sweep: usize,
    pub(super) occupancy: Occupancy,
}

#[inline]
fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(lowest)
    })
}

impl Slots {
    pub(super) fn new() -> Self {
        let (lists, headers, cells) = Default::default();
        Slots { lists, headers, cells, free: NONE, in_use: 0, sweep: 0, occupancy: Occupancy::default() }
    }

    /// Appends `index` to `slot` if its last chunk has room. There is no room in a slot above the top level.
    #[inline(always)]
    pub(super) fn try_push(&mut self, slot: usize, index: u32) -> Option<Place> {
        let chunk = self.lists.get(slot)?.last;
        let header = self.headers.get_mut(chunk as usize)?;
        // Taking the cell after the last live one reuses at once the cell of a timer that was set and cancelled.
        let offset = header.live.checked_ilog2()? + 1;
        *self.cells[chunk as usize].get_mut(offset as usize)? = index;
        header.live |= 1 << offset;
        Some(Place { chunk, offset })
    }

    /// Appends `index` to `slot` in a new chunk.
    #[inline(always)]
    pub(super) fn push_in_new_chunk(&mut self, slot: usize, index: u32) -> Place {
        if slot >= self.lists.len() || self.free == NONE {
            self.make_room(slot);
        }
        let chunk = self.free;
        let list = &mut self.lists[slot];
        let header = &mut self.headers[chunk as usize];
        self.free = header.next;
        *header = Header { live: 1, slot: slot as u32, previous: list.last, next: NONE };
        self.cells[chunk as usize][0] = index;
        match self.headers.get_mut(list.last as usize) {
            Some(last) => last.next = chunk,
            None => {
                list.first = chunk;
                self.occupancy.set(slot);
            }
        }
        list.last = chunk;
        list.chunks += 1;
        self.in_use += 1;
        Place { chunk, offset: 0 }
    }

    #[cold]
    fn make_room(&mut self, slot: usize) {
        if slot >= self.lists.len() {
            self.lists.resize((slot + 1).next_multiple_of(RING), EMPTY);
        }
        if self.free == NONE {
            if self.headers.len() == self.headers.capacity() {
                self.reserve_chunks(self.headers.len() / 4 + 4);
            }
            self.free = self.headers.len() as u32;
            self.headers.push(Header { live: 0, slot: NONE, previous: NONE, next: NONE });
            self.cells.push([0; CHUNK]);
        }
    }

    pub(super) fn reserve_chunks(&mut self, additional: usize) {
        let missing = (self.in_use + additional).saturating_sub(self.headers.len());
        self.headers.reserve_exact(missing);
        self.cells.reserve_exact(missing);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, place: Place) {
        let header = &mut self.headers[place.chunk as usize];
        header.live &= !(1 << place.offset);
        if header.live == 0 {
            self.release(place.chunk);
        }
    }

    /// Takes `chunk` out of its list and frees it, whatever it holds.
    #[inline]
    pub(super) fn release(&mut self, chunk: u32) {
        let header = &mut self.headers[chunk as usize];
        let Header { slot, previous, next, .. } = *header;
        header.live = 0;
        header.next = self.free;
        if let Some(top) = self.headers.get_mut(self.free as usize) {
            top.previous = chunk;
        }
        self.free = chunk;
        self.in_use -= 1;

        let list = &mut self.lists[slot as usize];
        list.chunks -= 1;
        if list.chunks == 0 {
            *list = EMPTY;
            self.occupancy.unset(slot as usize);
        } else {
            self.relink(slot, (previous, next), (previous, next));
        }
    }

    /// Points `previous` forward to `after`, and `next` back to `before`; the list's ends stand in for `NONE`.
    fn relink(&mut self, slot: u32, (previous, next): (u32, u32), (before, after): (u32, u32)) {
        let list = &mut self.lists[slot as usize];
        *self.headers.get_mut(previous as usize).map_or(&mut list.first, |header| &mut header.next) = after;
        *self.headers.get_mut(next as usize).map_or(&mut list.last, |header| &mut header.previous) = before;
    }

    /// The oldest entry of `slot`.
    #[inline(always)]
    pub(super) fn first(&self, slot: usize) -> Option<u32> {
        let chunk = self.lists.get(slot)?.first as usize;
        let offset = self.headers.get(chunk)?.live.trailing_zeros() as usize;
        Some(self.cells[chunk][offset % CHUNK])
    }

    #[inline]
    pub(super) fn first_chunk(&self, slot: usize) -> Option<u32> {
        self.lists.get(slot).map(|list| list.first).filter(|&chunk| chunk != NONE)
    }

    #[inline]
    pub(super) fn chunks(&self, slot: usize) -> u64 {
        self.lists.get(slot).map_or(0, |list| list.chunks.into())
    }

    /// The cells in use in `chunk`, oldest first.
    #[inline]
    pub(super) fn offsets(&self, chunk: u32) -> impl Iterator<Item = usize> + use<> {
        set_bits(self.headers[chunk as usize].live)
    }

    #[inline]
    pub(super) fn cell(&self, chunk: u32, offset: usize) -> u32 {
        self.cells[chunk as usize][offset % CHUNK]
    }

    /// The entries of `slot`, oldest first.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter(&self, slot: usize) -> impl Iterator<Item = (Place, u32)> {
        let next = |&chunk: &u32| Some(self.headers[chunk as usize].next).filter(|&next| next != NONE);
        iter::successors(self.first_chunk(slot), next).flat_map(move |chunk| {
            let filed = move |offset| (Place { chunk, offset: offset as u32 }, self.cell(chunk, offset));
            self.offsets(chunk).map(filed)
        })
    }

    /// Whether the pool is about to grow although `timers` would fit in half of it.
    #[inline]
    pub(super) fn is_wasteful(&self, timers: usize) -> bool {
        self.free == NONE && self.in_use > 2 * timers / CHUNK + 64
    }

    /// Looks at a few chunks for one that can take in its successor. In a wasteful pool many can, so calling this
    /// before each growth keeps the pool proportional to the live timers.
    pub(super) fn merge_sparse(&mut self, mut moved: impl FnMut(u32, Place)) {
        for _ in 0..8 {
            self.sweep = (self.sweep + 1) % self.headers.len();
            let Header { live, next, .. } = self.headers[self.sweep];
            let fits = |successor: &Header| (live.count_ones() + successor.live.count_ones()) as usize <= CHUNK;
            if live != 0 && self.headers.get(next as usize).is_some_and(fits) {
                self.pack(&[self.sweep as u32, next], self.sweep as u32, &mut moved);
                return self.release(next);
            }
        }
    }

    /// Writes the entries of `sources`, in order, to the front of `chunk`.
    fn pack(&mut self, sources: &[u32], chunk: u32, moved: &mut impl FnMut(u32, Place)) {
        let mut offset = 0;
        for &source in sources {
            for from in self.offsets(source) {
                let index = self.cell(source, from);
                self.cells[chunk as usize][offset as usize] = index;
                moved(index, Place { chunk, offset });
                offset += 1;
            }
        }
        self.headers[chunk as usize].live = u32::MAX >> (u32::BITS - offset);
    }

    pub(super) fn spare_chunks(&self) -> usize {
        self.headers.len() - self.in_use
    }

    /// Takes `chunks` spare chunks out of the pool, moving those in use down from its end.
    pub(super) fn shrink_by(&mut self, chunks: usize, mut moved: impl FnMut(u32, Place)) {
        for _ in 0..chunks {
            let last = self.headers.len() as u32 - 1;
            let header = self.headers[last as usize];
            if header.live == 0 {
                self.take_off_free_list(last);
            } else {
                let spare = self.free;
                self.take_off_free_list(spare);
                self.headers[spare as usize] = header;
                self.pack(&[last], spare, &mut moved);
                self.relink(header.slot, (header.previous, header.next), (spare, spare));
            }
            self.headers.pop();
            self.cells.pop();
        }
        super::give_back(&mut self.headers);
        super::give_back(&mut self.cells);
    }

    /// The top of the free list has no valid `previous`, which spares allocation a store.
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
