//! Putting an entry where its deadline belongs, and taking it out again.
//!
//! Equal deadlines keep their order because, of two timers with one deadline, the older is always on a lower level,
//! or earlier in the same slot.

use super::Wheel;
use super::geometry;
use super::slots::Place;

impl<T> Wheel<T> {
    /// Files a timer whose deadline the caller has just set.
    #[inline(never)]
    pub(super) fn file_new(&mut self, index: u32, deadline: u64) {
        if self.slots.is_wasteful(self.entries.len()) {
            self.slots.merge_sparse(|index, place| self.entries[index].place = place);
        }
        if deadline > self.now {
            self.file(index, deadline);
        } else if self.cursor == self.now && self.overflow.first_at > self.now {
            self.file_on_level(0, index, self.now);
        } else {
            // It sorts as the wheel's time, which the cursor has yet to reach. A cascade would forget that time,
            // since it sees only the deadline; the heap remembers it.
            self.overflow.push(self.now, true, index, &mut self.entries);
        }
    }

    /// Files a timer for a `deadline` that is not before the cursor.
    #[inline(always)]
    pub(super) fn file(&mut self, index: u32, deadline: u64) {
        match geometry::level(self.cursor, deadline) {
            Some(level) => self.file_on_level(level, index, deadline),
            None => self.overflow.push(deadline, false, index, &mut self.entries),
        }
    }

    #[inline(always)]
    pub(super) fn file_on_level(&mut self, level: usize, index: u32, tick: u64) {
        let slot = geometry::slot(level, tick);
        self.entries[index].place = self.slots.try_push(slot, index).unwrap_or_else(|| {
            let place = self.slots.push_in_new_chunk(slot, index);
            if level > 0 {
                self.chores.slot_grew(level, geometry::slot_start(level, tick), self.slots.chunks(slot));
            }
            place
        });
    }

    #[inline(always)]
    pub(super) fn unfile(&mut self, place: Place) {
        match place.heap_position() {
            Some(position) => self.overflow.remove(position, &mut self.entries),
            None => self.slots.remove(place),
        }
    }
}
