//! Moving the cursor towards the wheel's time, in steps of bounded work.

use core::hint::black_box;
use core::mem;

use super::chores::{self, NEVER, STEP};
use super::filing::by_deadline;
use super::geometry::{self, LEVELS, View};
use super::lineup::Ticket;
use super::slots::{CHUNK, Cells, Place};
use super::{FITS_IN_CACHE, Wheel};

/// What one step found.
pub(super) enum Step {
    /// This ticket is first in line. Its timer is due, unless it was postponed or has left.
    Head(Ticket),
    /// About this many timers moved.
    Worked(usize),
    /// Nothing is due by the limit.
    Idle,
}

impl<T> Wheel<T> {
    /// Moves the cursor no further than `limit`, which is not after the wheel's time.
    #[inline(always)]
    pub(super) fn step(&mut self, limit: u64) -> Step {
        let refill = self.next_refill();
        match self.lineup.first() {
            Some(ticket) if ticket.tick <= limit.min(refill) => Step::Head(ticket),
            _ if refill <= limit => self.advance_to(refill).map_or(Step::Idle, Step::Worked),
            _ => {
                self.cursor = self.cursor.max(limit);
                Step::Idle
            }
        }
    }

    /// A step that has to look beyond the lineup. Says how much it did, or `None` if time itself has run out.
    #[inline(never)]
    fn advance_to(&mut self, tick: u64) -> Option<usize> {
        self.slots.settle();
        let moved = mem::replace(&mut self.cursor, tick) < tick;
        if moved && self.chores.next == tick {
            self.cascade();
        } else if self.line_up_due() {
            return Some(1);
        } else if tick == NEVER {
            return None;
        } else if self.chores.next == tick {
            self.work_ahead();
        }
        Some(2 * CHUNK)
    }

    /// Lines up the oldest timers of the cursor's tick from level 0 or the heap. False if they have none.
    #[inline(always)]
    fn line_up_due(&mut self) -> bool {
        let in_heap = self.overflow.nodes.first().copied().filter(|node| node.at <= self.cursor);
        if in_heap.is_none_or(|node| node.set_overdue) && self.next_tick <= self.cursor && self.line_up_chunk() {
            return true;
        }
        let Some(node) = in_heap else { return false };
        self.overflow.remove(0, &mut self.entries);
        self.lineup.push(Ticket::new(node.at, node.index), &mut self.entries);
        true
    }

    #[inline(always)]
    fn line_up_chunk(&mut self) -> bool {
        let slot = geometry::slot(0, self.cursor);
        let cells = self.slots.first(slot);
        if let Some(cells) = cells {
            for cell in cells.rev() {
                self.lineup.push(Ticket::new(self.cursor, self.slots.index(cell)), &mut self.entries);
            }
            self.slots.release_first(slot);
        }
        self.next_tick = self.next_occupied(0, self.cursor).unwrap_or(NEVER);
        cells.is_some()
    }

    /// Brings a chunk's entries into cache. A loop with nothing else to do has all the misses in flight at once.
    #[inline(never)]
    fn fetch(&self, cells: Cells) {
        black_box(cells.map(|cell| self.entries[self.slots.index(cell)].deadline).fold(0, u64::wrapping_add));
    }

    /// No later than the first tick on which a step finds something to do.
    #[inline]
    pub(super) fn next_event(&self) -> u64 {
        self.lineup.first().map_or(NEVER, |ticket| ticket.tick).min(self.next_refill())
    }

    /// No later than the first tick on which anything outside the lineup needs attention.
    #[inline(always)]
    fn next_refill(&self) -> u64 {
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
        let begins = |start| chores::begins(level, start, self.slots.chunks(geometry::slot(level, start)));
        self.next_occupied(level, self.cursor).map_or(NEVER, begins).max(self.cursor)
    }

    /// Files afresh the timer of a ticket that has been taken, if that was postponed and not cancelled.
    #[inline(always)]
    pub(super) fn refile(&mut self, index: u32, place: Place) {
        if self.entries.filed_at(index, place).is_some() {
            self.file_postponed(index);
        }
    }

    #[inline(never)]
    fn file_postponed(&mut self, index: u32) {
        self.file(index, by_deadline);
    }

    /// Empties the slots that the cursor has just entered. Working ahead has left each at most one step's worth.
    #[inline(never)]
    fn cascade(&mut self) {
        // Lowest first, since of two equal deadlines the older is the lower.
        for level in 1..LEVELS {
            if self.chores.due[level] <= self.cursor {
                let slot = geometry::slot(level, self.cursor);
                if self.can_line_up(level, slot) {
                    self.line_up_slot(level, slot);
                }
                while self.move_chunk(slot, by_deadline) {}
                self.chores.set(level, self.next_chore_on(level));
            }
        }
    }

    /// Sorting a slot puts its timers ahead of any that were moved down early or are in the heap, which are older.
    fn can_line_up(&self, level: usize, slot: usize) -> bool {
        let most = if level == 1 { chores::AT_ONCE } else { 4 };
        (1..=most).contains(&self.slots.chunks(slot))
            && self.slots.occupancy.is_empty_below(level)
            && self.overflow.first_at > self.cursor + (geometry::width(level) - 1)
    }

    fn line_up_slot(&mut self, level: usize, slot: usize) {
        let (start, width) = (self.cursor, geometry::width(level));
        self.lineup.reopen(start + (width - 1), &self.entries);
        while let Some(cells) = self.slots.first(slot) {
            // Without a branch, since there is no telling which were postponed beyond the slot.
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
}
