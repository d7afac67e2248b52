//! Putting an entry where its deadline belongs, and taking it out again.
//!
//! Equal deadlines keep their order because, of two timers with one deadline, the older is always nearer the way out:
//! in the lineup, on a lower level, or earlier in the same slot. The heap comes after the lineup and before the slots,
//! except that a timer which was set overdue comes last.

use super::Wheel;
use super::chores;
use super::geometry::{self, LEVELS, RING, View};
use super::place::Place;

impl<T> Wheel<T> {
    #[inline(always)]
    fn view(&self) -> View {
        View { cursor: self.cursor, horizon: self.chores.horizon }
    }

    /// Out of line, so that postponing is small enough to be inlined.
    #[inline(never)]
    pub(super) fn move_from(&mut self, place: Place, index: u32, deadline: u64) {
        self.unfile(place);
        self.file_new(index, deadline);
    }

    /// Files a timer whose deadline the caller has just set.
    #[inline(never)]
    pub(super) fn file_new(&mut self, index: u32, deadline: u64) {
        self.chores.look_from(self.cursor);
        if self.slots.is_wasteful(self.entries.len()) {
            self.slots.collect_garbage(|index, place| self.entries[index].place = place);
        }
        if deadline > self.now || (self.cursor == self.now && self.overflow.first_at > self.now) {
            let tick = deadline.max(self.now);
            self.file(index, |view, _| by_deadline(view, tick));
        } else {
            // It sorts as the wheel's time. A cascade would forget that time, since it sees only the deadline, and
            // level 0 would put it ahead of those that were set overdue before it and wait in the heap.
            self.overflow.push(self.now, true, index, &mut self.entries);
        }
    }

    /// Files a timer in the slot and for the tick that `target` chooses, given the timer's deadline.
    #[inline(always)]
    pub(super) fn file(&mut self, index: u32, target: impl FnOnce(View, u64) -> (usize, u64)) {
        let view = self.view();
        let entry = &mut self.entries[index];
        let (mut slot, tick) = target(view, entry.deadline);
        if slot >= LEVELS * RING {
            match geometry::top_slot(self.cursor, tick) {
                Some(on_top) => slot = on_top,
                None => return self.overflow.push(tick, false, index, &mut self.entries),
            }
        }
        if let Some(place) = self.slots.try_push(slot, index) {
            entry.place = place;
            return;
        }
        let (place, chunks) = self.slots.push_in_new_chunk(slot, index);
        entry.place = place;
        match slot / RING {
            0 => self.next_tick = self.next_tick.min(tick),
            level => {
                let begins = chores::begins(level, geometry::slot_start(level, tick), chunks);
                self.chores.slot_grew(level, begins.max(self.cursor));
            }
        }
    }

    /// Files afresh a timer whose ticket came up before its deadline.
    #[inline(never)]
    pub(super) fn file_postponed(&mut self, index: u32) {
        self.file(index, by_deadline);
    }

    /// A ticket needs nothing done: it is void once its entry no longer names it.
    #[inline(always)]
    pub(super) fn unfile(&mut self, place: Place) {
        if place.is_in_heap() {
            self.overflow.remove(place.number() as usize, &mut self.entries);
        } else {
            self.slots.remove_soon(place);
        }
    }
}

/// Where a timer belongs whose `deadline` is not before the cursor.
#[inline(always)]
pub(super) fn by_deadline(view: View, deadline: u64) -> (usize, u64) {
    (view.slot_for(deadline), deadline)
}
