//! The hierarchical wheel itself: levels of slots, and the cascades that move timers down them.
//!
//! Equal deadlines keep their order because, of two timers with one deadline, the older is always on a lower level or
//! earlier in the same slot.

mod geometry;
mod pacing;
mod slots;

pub(super) use geometry::NEVER;
use geometry::{LEVELS, SLOTS};
use pacing::{Pacing, STEP};
use slots::{CHUNK, Cells, Slots};

use super::entry::{Entries, Location};

/// With more timers than this, entries are likely to be out of cache.
const FITS_IN_CACHE: usize = 1 << 15;
/// A chunk with this many timers is worth moving as it is.
const WELL_FILLED: usize = CHUNK / 4;
/// A level 1 slot has only 256 ticks in which to cascade. With more chunks than this it could fall behind, so those
/// that hold a single deadline are labelled with it as they fill, and later move without their entries being read.
const LABEL_BEYOND: u64 = if cfg!(test) { 2 } else { 1 << 12 };
/// The most timers that one call of [`Levels::cascade`] moves.
#[cfg(test)]
pub(super) const LONGEST_CASCADE: usize = (LEVELS - 1) * pacing::AT_ONCE as usize * CHUNK;

pub(super) struct Levels {
    slots: Slots,
    pacing: Pacing,
    /// The tick up to which slots have been emptied. It follows the wheel's time as timers are taken.
    cursor: u64,
}

/// Where a cascade sends the timers that may be due before any that stay on the levels.
pub(super) trait Relink {
    /// Links a timer by its deadline, on the `levels` or elsewhere.
    fn relink(&mut self, levels: &mut Levels, index: u32, entries: &mut impl Entries);

    /// Links a timer that is within 256 ticks of the cursor, if it is before `end` and a cell is ready for it.
    fn try_link_near(&mut self, end: u64, index: u32, entries: &mut impl Entries) -> bool;
}

/// The first chunk of a slot that is cascading.
struct Survey {
    /// The timers whose deadlines are still in the slot, and those that were postponed beyond it.
    within: Cells,
    postponed: Cells,
    /// The bits that all deadlines have, and those that any has.
    in_all: u64,
    in_any: u64,
}

impl Levels {
    pub(super) fn new(cursor: u64) -> Self {
        Levels { slots: Slots::new(), pacing: Pacing::new(), cursor }
    }

    #[inline(always)]
    pub(super) fn cursor(&self) -> u64 {
        self.cursor
    }

    /// No later than any timer here, nor than the next cascade.
    #[inline(always)]
    pub(super) fn next_event(&self) -> u64 {
        self.pacing.next()
    }

    #[cfg(feature = "std")]
    #[inline(always)]
    pub(super) fn next_cascade(&self) -> u64 {
        self.pacing.next_cascade()
    }

    /// The slot for a `tick` that is beyond the cursor's level 1 slot. It may be above the top level.
    #[inline(always)]
    fn slot_above_level_zero(&self, tick: u64) -> usize {
        // Level 1 takes more than its natural share, which spares a move to timeouts of up to 2^17 ticks.
        if tick < self.pacing.level_one_end() {
            geometry::slot(1, tick)
        } else {
            geometry::natural_slot(self.cursor, tick)
        }
    }

    /// Adds a timer that is after `now` and returns its cell, if it belongs above level 0 in a slot that has room.
    #[inline(always)]
    pub(super) fn try_insert(&mut self, now: u64, tick: u64, index: u32) -> Option<u32> {
        if tick <= now | (geometry::width(1) - 1) {
            return None;
        }
        self.slots.try_push(self.slot_above_level_zero(tick), index)
    }

    /// Adds a timer and returns its cell, or `None` if `tick` is beyond the top level.
    #[inline(always)]
    pub(super) fn insert(&mut self, tick: u64, index: u32) -> Option<u32> {
        let is_near = tick ^ self.cursor < geometry::width(1);
        let mut slot = if is_near { geometry::slot(0, tick) } else { self.slot_above_level_zero(tick) };
        if slot >= LEVELS * SLOTS {
            slot = geometry::top_slot(self.cursor, tick)?;
        }
        Some(self.push(slot, tick, index))
    }

    #[inline(always)]
    fn push(&mut self, slot: usize, tick: u64, index: u32) -> u32 {
        self.slots.try_push(slot, index).unwrap_or_else(|| self.push_in_new_chunk(slot, tick, index))
    }

    #[inline(never)]
    fn push_in_new_chunk(&mut self, slot: usize, tick: u64, index: u32) -> u32 {
        let cell = self.slots.push_in_new_chunk(slot, index);
        self.note_new_chunk(slot, tick);
        cell
    }

    #[inline(always)]
    fn note_new_chunk(&mut self, slot: usize, tick: u64) {
        let level = geometry::level_of(slot);
        let begins = pacing::begins(level, geometry::slot_start(level, tick), self.slots.chunks(slot));
        self.pacing.bring_forward(level, begins.max(self.cursor));
    }

    /// Lets level 1 reach as far as it now may, if a timer for `tick` needs it to.
    #[inline(always)]
    pub(super) fn extend_level_one(&mut self, tick: u64) {
        if tick >= self.pacing.level_one_end() {
            self.pacing.extend_level_one(self.cursor);
        }
    }

    /// The upkeep that is due once a new timer for `tick` has been put in `cell`.
    #[inline(always)]
    pub(super) fn tidy_after(&mut self, cell: u32, tick: u64, entries: &mut impl Entries) {
        if cell.is_multiple_of(CHUNK as u32) {
            self.label_filled_chunk(tick, entries);
            if self.slots.is_wasteful(entries.len()) {
                self.slots.collect_garbage(|index, cell| entries.set_location(index, Location::Cell(cell)));
            }
        }
    }

    /// Call when a timer for `tick` may have begun a chunk. Labels the chunk before, if all its timers are for `tick`.
    #[inline]
    fn label_filled_chunk(&mut self, tick: u64, entries: &impl Entries) {
        let slot = geometry::slot(1, tick);
        // If `tick` has passed or is beyond the level's span, the slot is for other ticks.
        if self.slots.chunks(slot) <= LABEL_BEYOND
            || tick.wrapping_sub(geometry::slot_start(1, self.cursor)) >= geometry::span(1)
        {
            return;
        }
        self.slots.apply_removals();
        if let Some(cells) = self.slots.last_but_one(slot)
            && self.slots.indices(cells).all(|index| entries.linked(index).deadline == tick)
        {
            self.slots.set_label(cells, tick);
        }
    }

    /// Removes the timer in `cell`. If it `is_newest`, its cell can probably be used again at once.
    #[inline(always)]
    pub(super) fn remove(&mut self, cell: u32, is_newest: bool) {
        if !(is_newest && self.slots.try_pop(cell)) {
            self.slots.remove_later(cell);
        }
    }

    /// Removes the timer that [`first_due`](Self::first_due) has named.
    #[inline(always)]
    pub(super) fn take(&mut self, cell: u32) {
        self.slots.remove(cell);
    }

    pub(super) fn set_index(&mut self, cell: u32, index: u32) {
        self.slots.set_index(cell, index);
    }

    /// Moves the cursor to a `tick` that is before the next event.
    #[inline(always)]
    pub(super) fn skip_to(&mut self, tick: u64) {
        self.cursor = self.cursor.max(tick);
    }

    /// Moves the cursor to a `tick` that is not after the next event. If this returns true, the caller must
    /// [`cascade`](Self::cascade) next.
    #[inline(always)]
    pub(super) fn advance_to(&mut self, tick: u64) -> bool {
        self.slots.apply_removals();
        let moved = core::mem::replace(&mut self.cursor, tick) < tick;
        self.pacing.extend_level_one(tick);
        moved && self.pacing.next_cascade() == tick
    }

    /// The cell and entry of the oldest timer on the cursor's tick, if [`open_tick`](Self::open_tick) has found it.
    #[inline(always)]
    pub(super) fn first_due(&mut self) -> Option<(u32, u32)> {
        self.slots.apply_removals();
        self.slots.first_in_open()
    }

    /// Finds the next chunk of timers on the cursor's tick, and says whether there was one.
    #[inline(always)]
    pub(super) fn open_tick(&mut self, entries: &impl Entries) -> bool {
        if self.pacing.due(0) > self.cursor {
            return false;
        }
        let Some(cells) = self.slots.open_first(geometry::slot(0, self.cursor)) else {
            self.pacing.put_off(0, self.next_occupied(0, self.cursor).unwrap_or(NEVER));
            return false;
        };
        self.prefetch(Some(cells), entries);
        true
    }

    /// Empties the slots that the cursor has just entered, none of them crowded, and has `others` find each timer a new
    /// location. Returns about how many there were.
    #[inline(always)]
    pub(super) fn cascade(&mut self, entries: &mut impl Entries, others: &mut impl Relink) -> usize {
        let mut moved = 0;
        // Lowest first, since of two equal deadlines the older is the lower.
        for level in 1..LEVELS {
            let slot = geometry::slot(level, self.cursor);
            if self.pacing.due(level) > self.cursor || self.slots.chunks(slot) == 0 {
                continue;
            }
            // First, so that `others` sees when the next event is apart from this one.
            let next = self.occupied_slots(level).nth(1).map_or(NEVER, |start| self.begins(level, start));
            self.pacing.put_off(level, next);
            self.prefetch(self.slots.first(slot), entries);
            while let Some(cells) = self.slots.first(slot) {
                moved += cells.count();
                self.prefetch(self.slots.after(cells), entries);
                if level == 1 {
                    self.cascade_from_level_one(slot, cells, entries, others);
                } else {
                    cells.for_each(|cell| others.relink(self, self.slots.index(cell), entries));
                    self.slots.release_first(slot);
                }
            }
        }
        moved
    }

    /// Moves the first chunk of the level 1 `slot` that the cursor has entered.
    #[inline(always)]
    fn cascade_from_level_one(
        &mut self,
        slot: usize,
        cells: Cells,
        entries: &mut impl Entries,
        others: &mut impl Relink,
    ) {
        // Unless some were postponed or a tick is crowded, this takes them all.
        let left = self.link_near(cells, entries, others);
        if !left.is_empty() {
            let survey = self.survey(1, self.cursor, left, entries);
            if self.move_whole_chunk(1, slot, &survey) {
                return;
            }
            for cell in self.link_near(survey.within, entries, others) {
                others.relink(self, self.slots.index(cell), entries);
            }
            self.relink_postponed(survey.postponed, entries, others);
        }
        self.slots.release_first(slot);
    }

    /// Gives `others` the timers in `cells` until it refuses one or one is not due within the cursor's level 1 slot, and
    /// returns the rest. Out of line and with no calls, so that the loop keeps its state in registers.
    #[inline(never)]
    fn link_near(&self, cells: Cells, entries: &mut impl Entries, others: &mut impl Relink) -> Cells {
        let end = self.next_event().min(self.cursor.saturating_add(geometry::width(1)));
        self.slots.skip_while(cells, |index| others.try_link_near(end, index, entries))
    }

    #[inline(always)]
    fn relink_postponed(&mut self, cells: Cells, entries: &mut impl Entries, others: &mut impl Relink) {
        for cell in cells {
            let index = self.slots.index(cell);
            let entry = entries.linked_mut(index);
            match self.slots.try_push(self.slot_above_level_zero(entry.deadline), index) {
                Some(cell) => entry.location = Location::Cell(cell).pack(),
                None => others.relink(self, index, entries),
            }
        }
    }

    /// Does one step of a crowded slot's cascade before its time, if one is due. It has `others` find a new location
    /// for each timer that was postponed. Returns the most timers that it can have moved.
    #[inline(always)]
    pub(super) fn cascade_early(&mut self, entries: &mut impl Entries, others: &mut impl Relink) -> usize {
        // Highest first, so that a level sets its pace after all that it receives on this tick.
        let Some(level) = (1..LEVELS).rfind(|&level| self.pacing.due(level) <= self.cursor) else { return 0 };
        let due = self.next_cascade_on(level);
        if due > self.cursor {
            self.pacing.put_off(level, due);
            return 0;
        }

        let start = geometry::slot_start(level, self.cursor) + geometry::width(level);
        let slot = geometry::slot(level, start);
        let share_is_done = self.pacing.count_step(level, self.slots.chunks(slot), start - self.cursor);
        // Postponed timers that reach level 0 all move on one tick, so check a sample before going by labels.
        let trusts_labels = self.survey_by_label(level, start).is_some_and(|mut survey| {
            survey.within.next().is_some_and(|cell| entries.linked(self.slots.index(cell)).deadline == survey.in_all)
        });
        for _ in 0..STEP {
            let cells = self.slots.first(slot).expect("a crowded slot has more chunks than a step moves");
            let survey = trusts_labels.then(|| self.survey_by_label(level, start)).flatten().unwrap_or_else(|| {
                self.prefetch(self.slots.after(cells), entries);
                self.survey(level, start, cells, entries)
            });
            if self.move_whole_chunk(level, slot, &survey) {
                if level == 2 {
                    self.label_filled_chunk(survey.in_all, entries);
                }
                continue;
            }
            // They go down one level only, since skipping one could overtake an older timer that waits there.
            for cell in survey.within {
                let index = self.slots.index(cell);
                let entry = entries.linked_mut(index);
                entry.location =
                    Location::Cell(self.push(geometry::slot(level - 1, entry.deadline), entry.deadline, index)).pack();
            }
            self.relink_postponed(survey.postponed, entries, others);
            self.slots.release_first(slot);
        }
        if share_is_done {
            self.pacing.put_off(level, self.next_cascade_on(level).max(self.cursor + 1));
        }
        STEP as usize * CHUNK
    }

    /// Moves the first chunk of `slot` down a level as it is, if it is well filled and all its timers go to one slot.
    /// That is usual when many timeouts are equal.
    #[inline(always)]
    fn move_whole_chunk(&mut self, level: usize, slot: usize, survey: &Survey) -> bool {
        let moves = survey.in_all ^ survey.in_any < geometry::width(level - 1) && survey.within.count() >= WELL_FILLED;
        if moves {
            let below = geometry::slot(level - 1, survey.in_all);
            self.slots.move_first(slot, below, survey.within);
            self.note_new_chunk(below, survey.in_all);
        }
        moves
    }

    /// Reads the deadlines in `cells`, which are in the slot at `start`.
    #[inline(always)]
    fn survey(&self, level: usize, start: u64, cells: Cells, entries: &impl Entries) -> Survey {
        let (mut in_all, mut in_any, last) = (u64::MAX, 0, start + (geometry::width(level) - 1));
        let (within, postponed) = self.slots.split(cells, |index| {
            let deadline = entries.linked(index).deadline;
            (in_all, in_any) = (in_all & deadline, in_any | deadline);
            deadline <= last
        });
        Survey { within, postponed, in_all, in_any }
    }

    /// As [`survey`](Self::survey), if the chunk has a label and will move whole. It is blind to postponements.
    #[inline(always)]
    fn survey_by_label(&self, level: usize, start: u64) -> Option<Survey> {
        let cells = self.slots.first(geometry::slot(level, start)).filter(|cells| cells.count() >= WELL_FILLED)?;
        let tick = start + u64::from(self.slots.label(cells.take(1).next()?)?);
        Some(Survey { within: cells, postponed: Cells::EMPTY, in_all: tick, in_any: tick })
    }

    #[inline(always)]
    fn prefetch(&self, cells: Option<Cells>, entries: &impl Entries) {
        if entries.len() > FITS_IN_CACHE
            && let Some(cells) = cells
        {
            self.slots.prefetch_after(cells);
            self.slots.indices(cells).for_each(|index| entries.prefetch(index));
        }
    }

    #[inline]
    fn next_cascade_on(&self, level: usize) -> u64 {
        self.next_occupied(level, self.cursor).map_or(NEVER, |start| self.begins(level, start))
    }

    #[inline]
    fn begins(&self, level: usize, start: u64) -> u64 {
        pacing::begins(level, start, self.slots.chunks(geometry::slot(level, start))).max(self.cursor)
    }

    /// The start of the first occupied slot of `level`, going round from the one that holds `tick`.
    #[inline]
    fn next_occupied(&self, level: usize, tick: u64) -> Option<u64> {
        let distance = self.slots.distance_to_occupied(geometry::slot(level, tick))?;
        Some(geometry::slot_start(level, tick).wrapping_add(distance * geometry::width(level)))
    }

    /// The starts of the occupied slots of `level`, in order.
    #[inline]
    fn occupied_slots(&self, level: usize) -> impl Iterator<Item = u64> {
        let mut from = Some(self.cursor);
        core::iter::from_fn(move || {
            let start = self.next_occupied(level, from?)?;
            let distance = start.wrapping_sub(geometry::slot_start(level, self.cursor)) / geometry::width(level);
            // Otherwise the search has come round to a slot that it has already found.
            let is_new = start >= geometry::slot_start(level, from?) && distance < SLOTS as u64;
            from = start.checked_add(geometry::width(level));
            is_new.then_some(start)
        })
    }

    /// The tick of the earliest timer here, or `bound` if that is earlier. It looks through every slot that starts
    /// before then: the first of each level, and more if their timers were postponed or cancelled.
    #[cfg(feature = "std")]
    pub(super) fn earliest(&self, mut bound: u64, entries: &impl Entries) -> u64 {
        for level in 0..LEVELS {
            for start in self.occupied_slots(level) {
                if bound <= start {
                    break;
                }
                let timers = self.slots.iter(geometry::slot(level, start));
                bound = timers.map(|(_, index)| entries.linked(index).deadline.max(start)).fold(bound, u64::min);
            }
        }
        bound
    }

    /// The last tick of the slot that `tick` naturally belongs in.
    #[cfg(feature = "std")]
    pub(super) fn end_of_slot(&self, tick: u64) -> u64 {
        tick | (geometry::width(geometry::level_of(geometry::natural_slot(self.cursor, tick))) - 1)
    }

    /// The entries of every slot that starts by `last`.
    #[cfg(feature = "std")]
    pub(super) fn starting_by(&self, last: u64) -> impl Iterator<Item = u32> {
        (0..LEVELS).flat_map(move |level| {
            let starts = self.occupied_slots(level).take_while(move |&start| start <= last);
            starts.flat_map(move |start| self.slots.iter(geometry::slot(level, start))).map(|(_, index)| index)
        })
    }

    /// Makes room for `additional` more timers.
    pub(super) fn reserve(&mut self, additional: usize) {
        self.slots.add_levels(geometry::slot(1, 0));
        // Each occupied slot has a chunk that is partly filled.
        self.slots.reserve_chunks(additional / CHUNK + (additional / 128).min(SLOTS));
    }

    #[cfg(feature = "std")]
    pub(super) fn reserve_every_level(&mut self) {
        (0..LEVELS).for_each(|level| self.slots.add_levels(geometry::slot(level, 0)));
    }

    /// Frees the spare chunks that are not needed for `kept` timers, but only about `most` timers' worth of them.
    pub(super) fn shrink(&mut self, kept: usize, most: usize, entries: &mut impl Entries) {
        self.slots.apply_removals();
        let chunks = self.slots.spare_chunks().saturating_sub(kept / CHUNK).min(most / CHUNK);
        if chunks > 0 {
            self.slots.shrink_by(chunks, |index, cell| entries.set_location(index, Location::Cell(cell)));
        }
    }

    /// Checks every invariant by brute force, and returns the number of timers.
    #[cfg(test)]
    pub(super) fn check(&self, entries: &impl Entries) -> usize {
        let mut timers = 0;
        assert_eq!(Some(self.pacing.next()), (0..LEVELS).map(|level| self.pacing.due(level)).min());
        assert_eq!(Some(self.pacing.next_cascade()), (1..LEVELS).map(|level| self.pacing.due(level)).min());
        for (level, distance) in (0..LEVELS).flat_map(|level| (0..SLOTS).map(move |distance| (level, distance))) {
            let slot = geometry::slot(level, 0) + (geometry::slot(level, self.cursor) + distance) % SLOTS;
            let chunks = self.slots.chunks(slot);
            assert_eq!(self.slots.distance_to_occupied(slot) == Some(0), chunks > 0);
            if chunks == 0 {
                continue;
            }
            let start = geometry::slot_start(level, self.cursor) + distance as u64 * geometry::width(level);
            assert!((self.cursor..=start).contains(&self.pacing.due(level)));
            if level > 0 {
                assert!(distance > 0, "the cursor is inside a slot that it did not empty");
                assert!(level == 1 || self.pacing.level_one_end() <= start, "level 1 could overtake this slot");
                assert!(chunks <= pacing::AT_ONCE || self.pacing.due(level) < start, "it would move in one step");
            }
            for (cell, index) in self.slots.iter(slot) {
                let label = self.slots.label(cell).map_or(0, u64::from);
                assert!(label == 0 || entries.linked(index).deadline >= start + label, "labelled too late");
                assert_eq!(entries.linked(index).location.unpack(), Location::Cell(cell));
                assert!(entries.linked(index).deadline >= start || start == self.cursor, "linked too late");
                timers += 1;
            }
        }
        timers
    }
}
