//! Moving the cursor towards the wheel's time, in steps of bounded work.

use core::hint::black_box;

use super::chores::{self, NEVER, STEP};
use super::filing::by_deadline;
use super::geometry::{self, LEVELS};
use super::slots::{CHUNK, Cells};
use super::{FITS_IN_CACHE, Wheel};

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
        self.slots.settle();
        let interruption = self.chores.next.min(self.overflow.first_at);
        loop {
            if self.next_tick.min(interruption) > limit {
                self.cursor = self.cursor.max(limit);
                return Step::Idle;
            }
            if interruption <= self.next_tick {
                return self.interrupted_step(interruption);
            }
            self.cursor = self.next_tick;
            if let Some(index) = self.head_of_slot() {
                return Step::Head(index);
            }
        }
    }

    /// A step on a tick that involves more than level 0.
    #[inline(never)]
    fn interrupted_step(&mut self, tick: u64) -> Step {
        if tick > self.cursor {
            self.cursor = tick;
            if self.chores.next == tick {
                self.cascade();
                return Step::Worked;
            }
        }
        let in_heap = self.overflow.nodes.first().copied().filter(|node| node.at <= self.cursor);
        let first = in_heap.filter(|node| !node.set_overdue).map(|node| node.index);
        let in_slot = || (self.next_tick <= self.cursor).then(|| self.head_of_slot()).flatten();
        if let Some(index) = first.or_else(in_slot).or(in_heap.map(|node| node.index)) {
            return Step::Head(index);
        }
        if self.cursor == NEVER {
            return Step::Idle;
        }
        if self.chores.next <= self.cursor {
            self.work_ahead();
        }
        Step::Worked
    }

    /// The oldest timer on level 0 for the cursor's tick. If there is none, finds the next tick that may have one.
    #[inline(always)]
    fn head_of_slot(&mut self) -> Option<u32> {
        let slot = geometry::slot(0, self.cursor);
        if let Some(cells) = self.slots.first(slot) {
            if let Some(cell) = cells.clone().next() {
                if self.entries.len() > FITS_IN_CACHE && cells.is_untouched() {
                    self.fetch(cells);
                }
                return Some(self.slots.index(cell));
            }
            self.slots.release_first(slot);
        }
        self.next_tick = self.next_occupied(0, self.cursor).unwrap_or(NEVER);
        None
    }

    /// Brings a chunk's entries into cache. A loop with nothing else to do has all the misses in flight at once.
    #[inline(never)]
    fn fetch(&self, cells: Cells) {
        black_box(cells.map(|cell| self.entries[self.slots.index(cell)].deadline).fold(0, u64::wrapping_add));
    }

    /// No later than the first tick on which a step finds something to do.
    #[inline]
    pub(super) fn next_event(&self) -> u64 {
        self.next_tick.min(self.overflow.first_at).min(self.chores.next)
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
        self.unfile(self.entries[index].place);
        self.file(index, by_deadline);
    }

    /// Empties the slots that the cursor has just entered. Working ahead has left each at most one step's worth.
    #[inline(never)]
    fn cascade(&mut self) {
        // Lowest first, since of two equal deadlines the older is the lower.
        for level in 1..LEVELS {
            if self.chores.due[level] <= self.cursor {
                let slot = geometry::slot(level, self.cursor);
                if level > 1 && self.is_sparse(level, slot) {
                    self.move_to_heap(slot);
                }
                while self.move_chunk(slot, by_deadline) {}
                self.chores.set(level, self.next_chore_on(level));
            }
        }
    }

    /// Whether a slot's few timers would each have a slot to themselves on every level below. Sorting those in a small
    /// heap is cheaper, but it would put them ahead of any older ones that were moved down early.
    fn is_sparse(&self, level: usize, slot: usize) -> bool {
        self.slots.chunks(slot) == 1
            && self.overflow.nodes.len() < CHUNK
            && self.chores.moved_ahead[level] != self.cursor
    }

    fn move_to_heap(&mut self, slot: usize) {
        for cell in self.slots.first(slot).into_iter().flatten() {
            let index = self.slots.index(cell);
            self.overflow.push(self.entries[index].deadline, false, index, &mut self.entries);
        }
        self.slots.release_first(slot);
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
        self.chores.moved_ahead[level] = start;
        let ticks_left = start - self.cursor;
        if self.chores.quota[level] == 0 {
            self.chores.quota[level] = self.slots.chunks(slot).div_ceil(ticks_left);
        }
        for _ in 0..STEP {
            // Skipping a level could overtake an older timer that waits there.
            self.move_chunk(slot, |cursor, deadline| {
                let postponed = geometry::slot_start(level, deadline) != start;
                if postponed { by_deadline(cursor, deadline) } else { (geometry::slot(level - 1, deadline), deadline) }
            });
        }
        self.chores.quota[level] = self.chores.quota[level].saturating_sub(STEP);
        if self.chores.quota[level] == 0 && ticks_left > 1 {
            self.chores.set(level, self.next_chore_on(level).max(self.cursor + 1));
        }
    }

    /// Files each timer in the first chunk of `slot` where `target` says. False if the slot is empty.
    #[inline(always)]
    fn move_chunk(&mut self, slot: usize, target: impl Fn(u64, u64) -> (usize, u64)) -> bool {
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
}
