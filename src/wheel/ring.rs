//! A simple timing wheel for the next 256 ticks, with a few cells for each.
//!
//! Level 0 could hold these timers, but it has to find, link and free a chunk for each tick, which is most of the cost
//! of a tick that has only a timer or two. Here every tick's cells are always there.

use alloc::vec::Vec;
use core::num::NonZeroU16;

pub(super) const TICKS: usize = 256;
/// The most cells that a tick has.
const DEPTH: usize = u16::BITS as usize;
const WORDS: usize = TICKS / 64;

pub(super) struct Ring {
    /// The entries: each tick's oldest in the first row, and so on. A row is added when some tick first needs it.
    rows: Vec<[u32; TICKS]>,
    /// For each tick, a bit for each row in which it has a timer.
    in_use: [u16; TICKS],
    /// A bit for each tick that has a timer.
    occupied: [u64; WORDS],
    /// The first tick that has a timer, or `u64::MAX`. A cancel can leave it early.
    first_tick: u64,
}

impl Ring {
    pub(super) fn new() -> Self {
        Ring { rows: Vec::new(), in_use: [0; TICKS], occupied: [0; WORDS], first_tick: u64::MAX }
    }

    #[inline(always)]
    pub(super) fn first_tick(&self) -> u64 {
        self.first_tick
    }

    /// The cell and entry of the oldest timer on the first tick, unless all of that tick's were cancelled.
    #[inline(always)]
    pub(super) fn first(&self) -> Option<(u32, u32)> {
        let column = self.first_tick as usize % TICKS;
        let row = NonZeroU16::new(self.in_use[column])?.trailing_zeros() as usize;
        Some(((row * TICKS + column) as u32, self.rows[row][column]))
    }

    pub(super) fn set_index(&mut self, cell: u32, index: u32) {
        self.rows.as_flattened_mut()[cell as usize] = index;
    }

    /// Adds a timer and returns its cell, if its tick has one left. The caller keeps all ticks within [`TICKS`] of each
    /// other.
    #[inline(always)]
    pub(super) fn try_insert(&mut self, tick: u64, index: u32) -> Option<u32> {
        let column = tick as usize % TICKS;
        let row = self.next_row(tick);
        let cell = row * TICKS + column;
        *self.rows.as_flattened_mut().get_mut(cell)? = index;
        self.in_use[column] |= (1_u32 << row) as u16;
        self.occupied[column / 64] |= 1 << (column % 64);
        self.first_tick = self.first_tick.min(tick);
        Some(cell as u32)
    }

    /// Adds a row, if `tick` needs one and may have it.
    #[inline(always)]
    pub(super) fn make_room_for(&mut self, tick: u64) {
        if self.next_row(tick) == self.rows.len() && self.rows.len() < DEPTH {
            self.grow_to(self.rows.len() + 1);
        }
    }

    /// The row after the last that `tick` uses, so that the order of rows is the order of arrival.
    #[inline(always)]
    fn next_row(&self, tick: u64) -> usize {
        (u32::from(self.in_use[tick as usize % TICKS]) << 1 | 1).ilog2() as usize
    }

    #[cold]
    fn grow_to(&mut self, rows: usize) {
        self.rows.reserve_exact(rows - self.rows.len());
        self.rows.resize(rows, [0; TICKS]);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, cell: u32) {
        let (row, column) = (cell as usize / TICKS, cell as usize % TICKS);
        self.in_use[column] &= !(1_u32 << row) as u16;
        // With no branch on whether that was the tick's last timer, since there is no predicting it.
        self.occupied[column / 64] ^= u64::from(self.in_use[column] == 0) << (column % 64);
    }

    /// Removes the timer that [`first`](Self::first) names.
    #[inline(always)]
    pub(super) fn remove_first(&mut self) {
        let (tick, column) = (self.first_tick, self.first_tick as usize % TICKS);
        let rest = self.in_use[column] & self.in_use[column].wrapping_sub(1);
        self.in_use[column] = rest;
        // The caller's loop has to guess whether more are due. Branching here puts a wrong guess right sooner.
        if rest == 0 {
            self.occupied[column / 64] ^= 1 << (column % 64);
            self.first_tick = self.occupied_from(tick);
        }
    }

    /// Moves the first tick on, if it has no timer left.
    #[inline(always)]
    pub(super) fn skip_empty_ticks(&mut self) {
        self.first_tick = self.occupied_from(self.first_tick);
    }

    /// The first tick from `tick` on that has a timer, going once round the ring, or `u64::MAX`.
    #[inline(always)]
    fn occupied_from(&self, tick: u64) -> u64 {
        let word = tick as usize / 64;
        let ahead = self.occupied[word % WORDS] >> (tick % 64);
        if ahead != 0 {
            return tick + u64::from(ahead.trailing_zeros());
        }
        for further in 1..=WORDS {
            let bits = self.occupied[(word + further) % WORDS];
            if bits != 0 {
                return (tick & !63) + further as u64 * 64 + u64::from(bits.trailing_zeros());
            }
        }
        u64::MAX
    }

    /// The tick, cell and entry of each timer, in the order of firing.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, u32, u32)> {
        let ticks =
            (self.first_tick..self.first_tick.saturating_add(TICKS as u64)).map(|tick| (tick, tick as usize % TICKS));
        ticks.filter(|&(_, column)| self.in_use[column] != 0).flat_map(move |(tick, column)| {
            let rows = (0..self.rows.len()).filter(move |row| self.in_use[column] >> row & 1 == 1);
            rows.map(move |row| (tick, (row * TICKS + column) as u32, self.rows[row][column]))
        })
    }

    /// Allocates the rows that this many timers are likely to need.
    pub(super) fn reserve(&mut self, timers: usize) {
        self.grow_to(timers.min(5 + timers / 2048).clamp(self.rows.len(), DEPTH));
    }

    pub(super) fn shrink_to_fit(&mut self) {
        let rows_in_use = self.in_use.iter().fold(0, |all, rows| all | rows);
        self.rows.truncate(DEPTH - rows_in_use.leading_zeros() as usize);
        self.rows.shrink_to_fit();
    }
}
