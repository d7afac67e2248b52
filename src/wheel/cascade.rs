//! Emptying the slots above level 0: into the lineup, down a level at their time, or ahead of it.

use core::hint::black_box;

use super::Wheel;
use super::chores::{self, NEVER, STEP};
use super::filing::by_deadline;
use super::geometry::{self, LEVELS, View};
use super::lineup::{self, Ticket};
use super::slots::{CHUNK, Cells};

/// With more timers than this, entries are likely to be out of cache, and are best fetched a chunk at a time.
pub(super) const FITS_IN_CACHE: usize = 1 << 13;

impl<T> Wheel<T> {
    /// Empties the slots that the cursor has just entered, none of them crowded. Says how many chunks they had.
    #[inline(never)]
    pub(super) fn cascade(&mut self) -> u64 {
        let mut chunks = 0;
        // Lowest first, since of two equal deadlines the older is the lower.
        for level in 1..LEVELS {
            if self.chores.due[level] <= self.cursor {
                let slot = geometry::slot(level, self.cursor);
                chunks += self.slots.chunks(slot);
                if self.can_line_up(level, slot) {
                    self.line_up_slot(level, slot);
                }
                while self.move_chunk(slot, by_deadline) {}
                self.chores.set(level, self.next_chore_on(level));
            }
        }
        chunks
    }

    /// Lining a slot up would put its timers ahead of any on a lower level or in the heap, which may be older.
    fn can_line_up(&self, level: usize, slot: usize) -> bool {
        (1..=lineup::most_chunks(level)).contains(&self.slots.chunks(slot))
            && self.slots.occupancy.is_empty_below(level)
            && self.overflow.first_at > self.cursor + (geometry::width(level) - 1)
    }

    fn line_up_slot(&mut self, level: usize, slot: usize) {
        let (start, width) = (self.cursor, geometry::width(level));
        self.lineup.reopen(start + (width - 1), &self.entries);
        while let Some(cells) = self.slots.first(slot) {
            // Parted without a branch, since there is no predicting which were postponed beyond the slot.
            let (mut due, mut postponed) = ([Ticket::new(0, 0); CHUNK], [0; CHUNK]);
            let (mut due_count, mut postponed_count) = (0, 0);
            for cell in cells {
                let index = self.slots.index(cell);
                let deadline = self.entries[index].deadline;
                (due[due_count % CHUNK], postponed[postponed_count % CHUNK]) = (Ticket::new(deadline, index), index);
                let is_due = deadline - start < width;
                due_count += usize::from(is_due);
                postponed_count += usize::from(!is_due);
            }
            self.lineup.arrivals.extend_from_slice(&due[..due_count]);
            for &index in &postponed[..postponed_count] {
                self.file(index, by_deadline);
            }
            self.slots.release_first(slot);
        }
        self.lineup.admit(width, &mut self.entries);
    }

    /// Moves one step's worth of a crowded slot down a level before its time. Says how many chunks that is, at most.
    #[inline(never)]
    pub(super) fn work_ahead(&mut self) -> u64 {
        // Highest first, so that a level sets its pace after all that it receives on this tick.
        let level = (1..LEVELS).rfind(|&level| self.chores.due[level] <= self.cursor).expect("a chore is due");
        let due = self.next_chore_on(level);
        if due > self.cursor {
            self.chores.set(level, due);
            return 0;
        }

        let start = geometry::slot_start(level, self.cursor) + geometry::width(level);
        let slot = geometry::slot(level, start);
        let ticks_left = start - self.cursor;
        if self.chores.quota[level] == 0 {
            self.chores.quota[level] = self.slots.chunks(slot).div_ceil(ticks_left);
        }
        for _ in 0..STEP {
            // Skipping a level could overtake an older timer that waits there.
            self.move_chunk(slot, |view, deadline| {
                let postponed = geometry::slot_start(level, deadline) != start;
                if postponed { by_deadline(view, deadline) } else { (geometry::slot(level - 1, deadline), deadline) }
            });
        }
        self.chores.quota[level] = self.chores.quota[level].saturating_sub(STEP);
        if self.chores.quota[level] == 0 && ticks_left > 1 {
            self.chores.set(level, self.next_chore_on(level).max(self.cursor + 1));
        }
        STEP
    }

    #[inline]
    fn next_chore_on(&self, level: usize) -> u64 {
        let begins = |start| chores::begins(level, start, self.slots.chunks(geometry::slot(level, start)));
        self.next_occupied(level, self.cursor).map_or(NEVER, begins).max(self.cursor)
    }

    /// Files each timer in the first chunk of `slot` where `target` says. False if the slot is empty.
    #[inline(always)]
    fn move_chunk(&mut self, slot: usize, target: impl Fn(View, u64) -> (usize, u64)) -> bool {
        let Some(cells) = self.slots.first(slot) else { return false };
        if self.entries.len() > FITS_IN_CACHE {
            self.fetch(cells);
        }
        for cell in cells {
            self.file(self.slots.index(cell), &target);
        }
        self.slots.release_first(slot);
        true
    }

    /// Brings a chunk's entries into cache. A loop with nothing else to do has all the misses in flight at once.
    #[inline(never)]
    fn fetch(&self, cells: Cells) {
        black_box(cells.map(|cell| self.entries[self.slots.index(cell)].deadline).fold(0, u64::wrapping_add));
    }
}
