//! Moving the cursor towards the wheel's time, in steps of bounded work.

use core::mem;

use super::Wheel;
use super::chores::NEVER;
use super::geometry;
use super::lineup::Ticket;
use super::slots::CHUNK;

/// What one step found.
pub(super) enum Step {
    /// This ticket is first in line. Its timer is due, unless it was postponed or has left.
    Head(Ticket),
    /// About this many timers moved.
    Worked(#[cfg_attr(not(feature = "std"), expect(dead_code, reason = "only a locked wheel counts"))] usize),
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
        self.chores.look_from(tick);
        let chunks = if moved && self.chores.next == tick {
            self.cascade()
        } else if self.line_up_due() {
            0
        } else if tick == NEVER {
            return None;
        } else if self.chores.next == tick {
            self.work_ahead()
        } else {
            0
        };
        Some(1 + chunks as usize * CHUNK)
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
}
