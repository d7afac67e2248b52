//! Moving the cursor towards the wheel's time, in steps of bounded work.

use core::hint::black_box;

use super::Wheel;
use super::chores::{self, NEVER, STEP};
use super::geometry::{self, LEVELS};

/// What one step found.
pub(super) enum Step {
    /// This entry is next in line. It is due, unless it was postponed after it was filed.
    Head(u32),
    /// Some timers moved between levels.
    Worked,
    /// Nothing is due by the limit.
    Idle,
}

impl<T> Wheel<T> {
    /// Moves the cursor no further than `limit`, which is not after the wheel's time.
    #[inline(always)]
    pub(super) fn step(&mut self, limit: u64) -> Step {
        loop {
            let in_slot = self.slots.first(geometry::slot(0, self.cursor));
            if self.overflow.first_at <= self.cursor
                && let Some(node) = self.overflow.nodes.first()
                && (in_slot.is_none() || !node.set_overdue)
            {
                return Step::Head(node.index);
            }
            if let Some(index) = in_slot {
                return Step::Head(index);
            }
            if self.chores.next <= self.cursor && self.chores.next != NEVER {
                self.work_ahead();
                return Step::Worked;
            }
            if self.cursor >= limit {
                return Step::Idle;
            }
            let next = self.next_firing().min(limit);
            if self.chores.next <= next {
                self.cursor = self.chores.next;
                self.cascade();
                return Step::Worked;
            }
            self.cursor = next;
        }
    }

    /// The first tick that has timers on level 0 or in the heap.
    #[inline]
    pub(super) fn next_firing(&self) -> u64 {
        self.next_occupied(0, self.cursor).unwrap_or(NEVER).min(self.overflow.first_at)
    }

    /// The start of the first occupied slot of `level`, going round the ring from the one that holds `tick`.
    #[inline]
    pub(super) fn next_occupied(&self, level: usize, tick: u64) -> Option<u64> {
        let distance = self.slots.occupancy.distance_from(geometry::slot(level, tick))?;
        Some(geometry::slot_start(level, tick).wrapping_add(distance * geometry::width(level)))
    }

    #[inline]
    fn next_chore_on(&self, level: usize) -> u64 {
        self.next_occupied(level, self.cursor)
            .map_or(NEVER, |start| chores::begins(level, start, self.slots.chunks(geometry::slot(level, start))))
    }

    /// Files afresh a timer that came up in its old slot after it was postponed.
    #[inline(never)]
    pub(super) fn refile(&mut self, index: u32) {
        let entry = &self.entries[index];
        let deadline = entry.deadline;
        self.unfile(entry.place);
        self.file(index, deadline);
    }

    /// Empties the slots that the cursor has just entered. Working ahead has left each at most one step's worth.
    #[inline(never)]
    fn cascade(&mut self) {
        // Lowest first, since of two equal deadlines the older is the lower.
        for level in 1..LEVELS {
            if self.chores.due[level] <= self.cursor {
                while self.move_chunk(geometry::slot(level, self.cursor), Self::file) {}
                self.chores.set(level, self.next_chore_on(level));
            }
        }
    }

    /// Moves one step's worth of a crowded slot down a level before its time.
    #[inline(never)]
    fn work_ahead(&mut self) {
        // Highest first, so that a level sets its pace after all that it receives on this tick.
        let level = (1..LEVELS).rfind(|&level| self.chores.due[level] <= self.cursor).expect("a chore is due");
        let due = self.next_chore_on(level);
        if due > self.cursor {
            return self.chores.set(level, due);
        }

        let start = geometry::slot_start(level, self.cursor) + geometry::width(level);
        let slot = geometry::slot(level, start);
        let ticks_left = start - self.cursor;
        if self.chores.quota[level] == 0 {
            self.chores.quota[level] = self.slots.chunks(slot).div_ceil(ticks_left);
        }
        for _ in 0..STEP {
            self.move_chunk(slot, |wheel, index, deadline| {
                // Skipping a level could overtake an older timer that waits there.
                if geometry::slot_start(level, deadline) == start {
                    wheel.file_on_level(level - 1, index, deadline);
                } else {
                    wheel.file(index, deadline);
                }
            });
        }
        self.chores.quota[level] = self.chores.quota[level].saturating_sub(STEP);
        if self.chores.quota[level] == 0 && ticks_left > 1 {
            self.chores.set(level, self.next_chore_on(level).max(self.cursor + 1));
        }
    }

    /// Hands each timer in the first chunk of `slot` to `file`. False if the slot is empty.
    #[inline(always)]
    fn move_chunk(&mut self, slot: usize, file: impl Fn(&mut Self, u32, u64)) -> bool {
        let Some(chunk) = self.slots.first_chunk(slot) else { return false };
        if self.entries.len() > FITS_IN_CACHE {
            // A loop with nothing else to do has all the cache misses in flight at once.
            let deadline = |offset| self.entries[self.slots.cell(chunk, offset)].deadline;
            black_box(self.slots.offsets(chunk).map(deadline).fold(0, u64::wrapping_add));
        }
        for offset in self.slots.offsets(chunk) {
            let index = self.slots.cell(chunk, offset);
            file(self, index, self.entries[index].deadline);
        }
        self.slots.release(chunk);
        true
    }
}

/// Below this many timers, fetching entries ahead costs more than it saves.
const FITS_IN_CACHE: usize = 1 << 14;
