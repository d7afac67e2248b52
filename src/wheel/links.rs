//! The order of firing: which structure takes a timer, and which gives the next one.
//!
//! | Structure | It takes a timer that is |
//! |---|---|
//! | [`Ring`] | due before anything in the levels or the heap, and within 256 ticks |
//! | [`Tournament`] | due before anything in the levels or the heap, and further off |
//! | [`Levels`] | any other, or one that those two do not take |
//! | [`Overflow`] heap | too far off for the levels, or overdue while they are behind |
//!
//! A small wheel can do with the first two. A larger one uses the levels, and a slot that comes up is emptied into the
//! first two by the same rules.
//!
//! So timers with one tick are in order of age if they are taken from the tree, the ring, the heap's far-off ones,
//! level 0 and the heap's overdue ones, in that order.

use core::hint::cold_path;

use super::entry::{Entries, Location, PackedLocation};
use super::levels::{Levels, NEVER, Relink};
use super::overflow::Overflow;
use super::ring::{self, Ring};
use super::tournament::{self, Tournament};

/// The indices of a wheel's entries, each linked into one structure for one tick.
pub(super) struct Links {
    levels: Levels,
    others: Others,
    /// The next event behind the tree and the ring: the levels' or the heap's. Whatever can change it updates this.
    next_behind: u64,
}

/// The structures other than the levels, which a cascade borrows beside them.
struct Others {
    tree: Tournament,
    ring: Ring,
    heap: Overflow,
    /// Rises with each cancel in the tree, and falls as its timers fire and as small slots come up.
    tree_cancels: usize,
}

/// The tree is the faster for a timer that fires, and a slot for one that is cancelled. So once cancels have got this
/// far ahead, as they do with timeouts, the tree takes no more.
const MOST_TREE_CANCELS: usize = 32;

/// The first timer in line. It is due, unless it has been postponed beyond `tick`.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub(super) index: u32,
    pub(super) tick: u64,
    location: Location,
}

/// What one bounded step found.
pub(super) enum Step {
    Found(Head),
    /// It moved about this many timers instead.
    Moved(usize),
    NothingDue,
}

/// What a step beyond the tree and the ring came to.
enum Advance {
    Moved(usize),
    /// This entry, at the top of the heap.
    Heap(u32),
    /// The last tick of all, with no timer left.
    End,
}

impl Others {
    /// Links a timer that is due before any in the levels or the heap, if the ring or the tree has a place ready.
    #[inline(always)]
    fn try_insert(&mut self, cursor: u64, tick: u64, index: u32) -> Option<Location> {
        if tick - cursor < ring::TICKS as u64 {
            self.ring.try_insert(tick, index).map(Location::Ring)
        } else if self.tree_cancels < MOST_TREE_CANCELS {
            self.tree.try_insert(cursor, tick, index).map(Location::Leaf)
        } else {
            None
        }
    }

    /// Links a timer for `tick` in the ring, the tree or the levels. If it returns `None`, the heap must take it.
    #[inline(always)]
    fn try_link(&mut self, levels: &mut Levels, tick: u64, index: u32, fits_a_slot: bool) -> Option<Location> {
        if tick < levels.next_event().min(self.heap.first_tick()) {
            if tick - levels.cursor() < ring::TICKS as u64 {
                self.ring.make_room_for(tick);
            }
            if let Some(location) = self.try_insert(levels.cursor(), tick, index) {
                return Some(location);
            }
        }
        if fits_a_slot { levels.insert(tick, index).map(Location::Cell) } else { None }
    }
}

impl Relink for Others {
    #[inline(always)]
    fn relink(&mut self, levels: &mut Levels, index: u32, entries: &mut impl Entries) {
        let entry = entries.linked_mut(index);
        match self.try_link(levels, entry.deadline, index, true) {
            Some(location) => entry.location = location.pack(),
            None => self.heap.push(entry.deadline, false, index, entries),
        }
    }

    #[inline(always)]
    fn try_link_near(&mut self, end: u64, index: u32, entries: &mut impl Entries) -> bool {
        let entry = entries.linked_mut(index);
        let is_first = entry.deadline < end.min(self.heap.first_tick());
        let cell = if is_first { self.ring.try_insert(entry.deadline, index) } else { None };
        cell.map(|cell| entry.location = Location::Ring(cell).pack()).is_some()
    }
}

impl Links {
    pub(super) fn new(now: u64) -> Self {
        let others = Others { tree: Tournament::new(now), ring: Ring::new(), heap: Overflow::new(), tree_cancels: 0 };
        Links { levels: Levels::new(now), others, next_behind: NEVER }
    }

    /// Links a timer at time `now`, if a place is ready for it.
    #[inline(always)]
    pub(super) fn try_link(&mut self, deadline: u64, now: u64, index: u32) -> Option<PackedLocation> {
        if deadline >= self.next_behind {
            self.levels.try_insert(now, deadline, index).map(|cell| Location::Cell(cell).pack())
        } else if deadline > now {
            self.others.try_insert(self.levels.cursor(), deadline, index).map(Location::pack)
        } else {
            None
        }
    }

    /// Links a timer whose deadline has just been set, at time `now`.
    #[inline(never)]
    pub(super) fn link(&mut self, index: u32, deadline: u64, now: u64, entries: &mut impl Entries) {
        let (Links { levels, others, .. }, tick) = (&mut *self, deadline.max(now));
        levels.extend_level_one(tick);
        // A deadline that has passed sorts as `now`. A cascade would forget that, since it sees only the deadline, and
        // level 0 would put the timer ahead of those that were overdue before it and wait in the heap.
        let fits_a_slot = deadline > now || (levels.cursor() == now && others.heap.first_tick() > now);
        if let Some(location) = others.try_link(levels, tick, index, fits_a_slot) {
            entries.set_location(index, location);
            if let Location::Cell(cell) = location {
                levels.tidy_after(cell, deadline, entries);
            }
        } else {
            others.heap.push(tick, !fits_a_slot, index, entries);
        }
        self.update_next_behind();
    }

    /// Links a timer again whose old `tick` has come up.
    #[inline(never)]
    pub(super) fn link_postponed(&mut self, index: u32, tick: u64, entries: &mut impl Entries) {
        let entry = entries.linked_mut(index);
        match self.try_link(entry.deadline, tick, index) {
            Some(location) => entry.location = location,
            None => self.relink(index, entries),
        }
    }

    #[inline(never)]
    fn relink(&mut self, index: u32, entries: &mut impl Entries) {
        self.others.relink(&mut self.levels, index, entries);
        self.update_next_behind();
    }

    /// It is a little faster if it is told that the timer `is_newest`.
    #[inline(always)]
    pub(super) fn unlink(&mut self, location: PackedLocation, is_newest: bool, entries: &mut impl Entries) {
        match location.unpack() {
            Location::Cell(cell) => self.levels.remove(cell, is_newest),
            Location::Ring(cell) => self.others.ring.remove(cell),
            _ => self.unlink_from_tree_or_heap(location, entries),
        }
    }

    #[inline(never)]
    fn unlink_from_tree_or_heap(&mut self, location: PackedLocation, entries: &mut impl Entries) {
        if let Location::Leaf(leaf) = location.unpack() {
            self.others.tree_cancels += 1;
            self.others.tree.remove(leaf);
        } else if let Location::Heap(position) = location.unpack() {
            self.others.heap.remove(position, entries);
            self.update_next_behind();
        }
    }

    /// Unlinks the timer that the last step found.
    #[inline(always)]
    pub(super) fn take(&mut self, head: Head, entries: &mut impl Entries) {
        match head.location {
            Location::Cell(cell) => self.levels.take(cell),
            Location::Ring(_) => self.others.ring.remove_first(),
            Location::Leaf(leaf) => {
                self.others.tree_cancels = self.others.tree_cancels.saturating_sub(2);
                self.others.tree.remove(leaf);
            }
            Location::Heap(_) => self.unlink_from_tree_or_heap(head.location.pack(), entries),
        }
    }

    /// Looks for the first timer that is linked for a tick up to `limit`.
    #[inline(always)]
    pub(super) fn step(&mut self, limit: u64, entries: &mut impl Entries) -> Step {
        let found = |tick, location, index| Step::Found(Head { index, tick, location });
        let (Others { tree, ring, .. }, next_behind) = (&mut self.others, self.next_behind);
        // An empty tree or ring gives its first tick as `NEVER`. The limit is tested first and alone, so that a call
        // with nothing due makes only three comparisons.
        if ring.first_tick() <= limit {
            if ring.first_tick() < tree.first_tick() && ring.first_tick() <= next_behind {
                let Some((cell, index)) = ring.first() else {
                    ring.skip_empty_ticks();
                    return Step::Moved(0);
                };
                return found(ring.first_tick(), Location::Ring(cell), index);
            }
            cold_path();
        }
        if tree.first_tick() <= limit {
            if tree.first_tick() <= next_behind.min(NEVER - 1) {
                let (leaf, index) = tree.first();
                return found(tree.first_tick(), Location::Leaf(leaf), index);
            }
            cold_path();
        }
        if next_behind > limit {
            self.levels.skip_to(limit);
            Step::NothingDue
        } else if let Some((cell, index)) = self.levels.first_due() {
            found(next_behind, Location::Cell(cell), index)
        } else {
            let advance = self.advance_to(next_behind, entries);
            self.update_next_behind();
            match advance {
                Advance::Moved(timers) => Step::Moved(timers),
                Advance::Heap(index) => found(next_behind, Location::Heap(0), index),
                Advance::End => Step::NothingDue,
            }
        }
    }

    /// A step that moves the cursor, and then cascades, opens a chunk of level 0, or comes to the heap.
    #[inline(never)]
    fn advance_to(&mut self, tick: u64, entries: &mut impl Entries) -> Advance {
        if self.levels.advance_to(tick) {
            return Advance::Moved(self.cascade(entries));
        }
        let in_heap = self.others.heap.first().filter(|node| node.tick <= tick);
        if in_heap.is_none_or(|node| node.was_overdue) && self.levels.open_tick(entries) {
            Advance::Moved(0)
        } else if let Some(node) = in_heap {
            Advance::Heap(node.index)
        } else if tick == NEVER {
            Advance::End
        } else if self.levels.next_event() > tick {
            Advance::Moved(0)
        } else {
            Advance::Moved(self.cascade_early(entries))
        }
    }

    #[inline(never)]
    fn cascade(&mut self, entries: &mut impl Entries) -> usize {
        let moved = self.levels.cascade(entries, &mut self.others);
        if moved <= tournament::CAPACITY {
            self.others.tree_cancels = self.others.tree_cancels.saturating_sub(moved);
        }
        1 + moved
    }

    #[inline(never)]
    fn cascade_early(&mut self, entries: &mut impl Entries) -> usize {
        1 + self.levels.cascade_early(entries, &mut self.others)
    }

    #[inline(always)]
    fn update_next_behind(&mut self) {
        self.next_behind = self.levels.next_event().min(self.others.heap.first_tick());
    }

    /// No later than the first tick on which a step finds something to do.
    #[inline(always)]
    pub(super) fn next_event(&self) -> u64 {
        self.others.tree.first_tick().min(self.others.ring.first_tick()).min(self.next_behind)
    }

    /// Records that the entry which is linked at `location` now has this `index`.
    pub(super) fn set_index(&mut self, location: Location, index: u32) {
        match location {
            Location::Ring(cell) => self.others.ring.set_index(cell, index),
            Location::Leaf(leaf) => self.others.tree.set_index(leaf, index),
            Location::Cell(cell) => self.levels.set_index(cell, index),
            Location::Heap(position) => self.others.heap.set_index(position, index),
        }
    }

    /// Makes room for `additional` timers beside the `present` ones.
    pub(super) fn reserve(&mut self, present: usize, additional: usize) {
        self.others.tree.reserve(present + additional);
        self.others.ring.reserve(present + additional);
        if present + additional > tournament::CAPACITY {
            self.levels.reserve(additional);
            // The tree would only fill up, and is slower to insert in than a slot that many timers share.
            self.others.tree_cancels = MOST_TREE_CANCELS;
        }
    }

    /// Frees all the memory that the present timers do not need.
    pub(super) fn shrink_to_fit(&mut self, entries: &mut impl Entries) {
        self.others.tree.shrink_to_fit();
        self.others.ring.shrink_to_fit();
        self.others.heap.shrink_to_fit();
        if entries.len() == 0 {
            self.levels = Levels::new(self.levels.cursor());
            self.update_next_behind();
        } else {
            self.levels.shrink(0, usize::MAX, entries);
        }
    }
}

/// What only a paged wheel and `DelayQueue` need.
#[cfg(feature = "std")]
impl Links {
    #[inline(always)]
    pub(super) fn next_cascade(&self) -> u64 {
        self.levels.next_cascade()
    }

    /// The tick of the timer that will come out first, or `u64::MAX`. Unlike [`next_event`](Self::next_event) it sees
    /// past postponements and into slots, so it may look through many timers.
    pub(super) fn earliest(&self, entries: &impl Entries) -> u64 {
        let Others { tree, ring, .. } = &self.others;
        let true_tick = |tick: u64, index| entries.linked(index).deadline.max(tick);
        let mut earliest = self.others.heap.first_tick();
        for (tick, _, index) in ring.iter() {
            earliest = earliest.min(true_tick(tick, index));
            if earliest <= tick {
                break;
            }
        }
        if tree.first_tick() < earliest {
            earliest = earliest.min(true_tick(tree.first_tick(), tree.first().1));
        }
        if tree.first_tick() < earliest {
            earliest = tree.iter().map(|(tick, _, index)| true_tick(tick, index)).fold(earliest, u64::min);
        }
        if self.levels.next_event() < earliest { self.levels.earliest(earliest, entries) } else { earliest }
    }

    /// A tick that is not before `now` or the earliest timer, and entries that include all that are due by then.
    pub(super) fn nearest(&self, now: u64, entries: &impl Entries) -> (u64, impl Iterator<Item = u32>) {
        let last = now.max(self.levels.end_of_slot(self.earliest(entries)));
        let in_tree_or_ring = self.others.tree.iter().chain(self.others.ring.iter());
        let in_tree_or_ring = in_tree_or_ring.filter(move |&(tick, ..)| tick <= last).map(|(.., index)| index);
        (last, in_tree_or_ring.chain(self.levels.starting_by(last)).chain(self.others.heap.due_by(last)))
    }

    pub(super) fn reserve_every_level(&mut self) {
        self.others.ring.reserve(usize::MAX);
        self.levels.reserve_every_level();
    }

    /// Frees memory beyond what `kept` timers need, but only about `most` timers' worth of it.
    pub(super) fn trim(&mut self, kept: usize, most: usize, entries: &mut impl Entries) {
        self.levels.shrink(kept, most, entries);
    }
}

#[cfg(test)]
impl Links {
    /// Checks every invariant by brute force.
    pub(super) fn check(&self, now: u64, entries: &impl Entries) {
        let (Others { tree, ring, .. }, cursor) = (&self.others, self.levels.cursor());
        assert!(cursor <= now);
        assert_eq!(self.next_behind, self.levels.next_event().min(self.others.heap.first_tick()));
        assert_eq!(tree.first_tick(), tree.iter().map(|(tick, ..)| tick).min().unwrap_or(NEVER));
        assert!(ring.first_tick() >= cursor);
        assert!(ring.iter().all(|(tick, ..)| tick - cursor < ring::TICKS as u64));
        let in_tree = tree.iter().map(|(tick, leaf, index)| (tick, Location::Leaf(leaf), index));
        let in_ring = ring.iter().map(|(tick, cell, index)| (tick, Location::Ring(cell), index));
        let mut linked = self.levels.check(entries) + self.others.heap.check(entries);
        for (tick, location, index) in in_tree.chain(in_ring) {
            assert_eq!(entries.linked(index).location.unpack(), location);
            assert!(tick >= cursor, "the cursor passed a timer");
            assert!(tick <= entries.linked(index).deadline.max(now), "linked too late");
            linked += 1;
        }
        assert_eq!(linked, entries.len());
    }
}
