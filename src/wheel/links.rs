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

use super::entry::{Entries, Location};
use super::levels::{Levels, NEVER};
use super::overflow::Overflow;
use super::ring::{self, Ring};
use super::tournament::{self, Tournament};

/// The indices of a wheel's entries, each linked into one structure for one tick.
pub(super) struct Links {
    front: Front,
    levels: Levels,
    heap: Overflow,
}

/// The timers that are due before any in the levels or the heap.
struct Front {
    tree: Tournament,
    ring: Ring,
    /// Rises with each cancel in the tree, and falls as timers come near their time.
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
}

/// What one bounded step found.
pub(super) enum Step {
    Found(Head),
    /// It moved about this many timers instead.
    Moved(usize),
    NothingDue,
}

impl Front {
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

    /// Links a timer wherever it belongs, for the tick that `tick` makes of its deadline.
    #[inline(always)]
    fn link(
        &mut self,
        (levels, heap): (&mut Levels, &mut Overflow),
        entries: &mut impl Entries,
        index: u32,
        tick: impl FnOnce(u64) -> u64,
        fits_a_slot: bool,
    ) {
        let entry = entries.linked_mut(index);
        let tick = tick(entry.deadline);
        if tick < levels.next_event().min(heap.first_tick())
            && let Some(location) = self.try_insert(levels.cursor(), tick, index)
        {
            entry.location = location;
        } else if fits_a_slot && let Some(cell) = levels.insert(tick, index) {
            entry.location = Location::Cell(cell);
        } else {
            heap.push(tick, !fits_a_slot, index, entries);
        }
    }

    /// How to link a timer again by its deadline, once its slot or its old tick has come up.
    #[inline(always)]
    fn relink<E: Entries>(&mut self, heap: &mut Overflow) -> impl FnMut(&mut Levels, &mut E, u32) {
        #[inline(always)]
        |levels, entries, index| self.link((levels, heap), entries, index, |deadline| deadline, true)
    }
}

impl Links {
    pub(super) fn new(now: u64) -> Self {
        let front = Front { tree: Tournament::new(now), ring: Ring::new(), tree_cancels: 0 };
        Links { front, levels: Levels::new(now), heap: Overflow::new() }
    }

    /// Links a timer whose `deadline` is after the wheel's time, if that can be done without its entry or a new chunk.
    #[inline(always)]
    pub(super) fn try_link(&mut self, deadline: u64, index: u32) -> Option<Location> {
        if deadline >= self.next_beyond_front() {
            self.levels.try_insert(deadline, index).map(Location::Cell)
        } else {
            self.front.try_insert(self.levels.cursor(), deadline, index)
        }
    }

    /// Links a timer whose deadline has just been set, at time `now`.
    #[inline(never)]
    pub(super) fn link(&mut self, index: u32, deadline: u64, now: u64, entries: &mut impl Entries) {
        self.levels.prepare_to_grow(entries);
        // A deadline that has passed sorts as `now`. A cascade would forget that, since it sees only the deadline, and
        // level 0 would put the timer ahead of those that were overdue before it and wait in the heap.
        let fits_a_slot = deadline > now || (self.levels.cursor() == now && self.heap.first_tick() > now);
        self.front.link((&mut self.levels, &mut self.heap), entries, index, |_| deadline.max(now), fits_a_slot);
        self.levels.label_filled_chunk(deadline, entries);
    }

    /// Links a timer again whose old tick has come up.
    #[inline(never)]
    pub(super) fn link_postponed(&mut self, index: u32, entries: &mut impl Entries) {
        self.front.relink(&mut self.heap)(&mut self.levels, entries, index);
    }

    /// It is a little faster if it is told that the timer `is_newest`.
    #[inline(always)]
    pub(super) fn unlink(&mut self, location: Location, is_newest: bool, entries: &mut impl Entries) {
        match location {
            Location::Cell(cell) => self.levels.remove(cell, is_newest),
            Location::Ring(cell) => self.front.ring.remove(cell),
            _ => self.unlink_from_tree_or_heap(location, entries),
        }
    }

    /// Out of line, since a match on all four compiles to an indirect jump, which is slower than two branches.
    #[inline(never)]
    fn unlink_from_tree_or_heap(&mut self, location: Location, entries: &mut impl Entries) {
        if let Location::Leaf(leaf) = location {
            self.front.tree_cancels += 1;
            self.front.tree.remove(leaf);
        } else if let Location::Heap(position) = location {
            self.heap.remove(position, entries);
        }
    }

    /// Looks for the first timer that is linked for a tick up to `limit`, and unlinks it if `TAKE` is set.
    #[inline(always)]
    pub(super) fn step<const TAKE: bool>(&mut self, limit: u64, entries: &mut impl Entries) -> Step {
        let beyond_front = self.next_beyond_front();
        let Front { tree, ring, tree_cancels } = &mut self.front;
        // An empty tree or ring gives its first tick as `NEVER`.
        let last = limit.min(beyond_front).min(NEVER - 1);
        if tree.first_tick() <= last && tree.first_tick() <= ring.first_tick() {
            // Two, since a caller that only peeks goes on to cancel it.
            *tree_cancels = tree_cancels.saturating_sub(2);
            Step::Found(Head { tick: tree.first_tick(), index: tree.first::<TAKE>() })
        } else if ring.first_tick() <= last {
            Step::Found(Head { tick: ring.first_tick(), index: ring.first::<TAKE>() })
        } else if beyond_front > limit {
            self.levels.skip_to(limit);
            Step::NothingDue
        } else if self.heap.first_tick() > beyond_front
            && let Some(index) = self.levels.first_due::<TAKE>()
        {
            Step::Found(Head { index, tick: beyond_front })
        } else if beyond_front < self.next_beyond_front() {
            // Level 0 has just found that it is done with this tick.
            Step::Moved(0)
        } else {
            self.advance_to::<TAKE>(beyond_front, entries)
        }
    }

    /// A step that moves the cursor, cascades, or takes from the heap.
    #[inline(never)]
    fn advance_to<const TAKE: bool>(&mut self, tick: u64, entries: &mut impl Entries) -> Step {
        if self.levels.advance_to(tick) {
            return Step::Moved(self.cascade(entries));
        }
        let in_heap = self.heap.first().filter(|node| node.tick <= tick);
        if in_heap.is_none_or(|node| node.was_overdue)
            && let Some(index) = self.levels.first_due::<TAKE>()
        {
            Step::Found(Head { index, tick })
        } else if let Some(node) = in_heap {
            if TAKE {
                self.heap.remove(0, entries);
            }
            Step::Found(Head { index: node.index, tick })
        } else if tick == NEVER {
            Step::NothingDue
        } else {
            Step::Moved(self.cascade_early(entries))
        }
    }

    #[inline(never)]
    fn cascade(&mut self, entries: &mut impl Entries) -> usize {
        let moved = self.levels.cascade(entries, self.front.relink(&mut self.heap));
        self.front.tree_cancels = self.front.tree_cancels.saturating_sub(moved);
        1 + moved
    }

    #[inline(never)]
    fn cascade_early(&mut self, entries: &mut impl Entries) -> usize {
        1 + self.levels.cascade_early(entries, self.front.relink(&mut self.heap))
    }

    #[inline(always)]
    fn next_beyond_front(&self) -> u64 {
        self.levels.next_event().min(self.heap.first_tick())
    }

    /// No later than the first tick on which a step finds something to do.
    #[inline(always)]
    pub(super) fn next_event(&self) -> u64 {
        self.front.tree.first_tick().min(self.front.ring.first_tick()).min(self.next_beyond_front())
    }

    /// Records that the entry which is linked at `location` now has this `index`.
    pub(super) fn set_index(&mut self, location: Location, index: u32) {
        match location {
            Location::Ring(cell) => self.front.ring.set_index(cell, index),
            Location::Leaf(leaf) => self.front.tree.set_index(leaf, index),
            Location::Cell(cell) => self.levels.set_index(cell, index),
            Location::Heap(position) => self.heap.set_index(position, index),
        }
    }

    /// Makes room for `additional` timers beside the `present` ones.
    pub(super) fn reserve(&mut self, present: usize, additional: usize) {
        self.front.tree.reserve(present + additional);
        self.front.ring.reserve(present + additional);
        if present + additional > tournament::CAPACITY {
            self.levels.reserve(additional);
        }
    }

    /// Frees all the memory that the present timers do not need.
    pub(super) fn shrink_to_fit(&mut self, entries: &mut impl Entries) {
        self.front.tree.shrink_to_fit();
        self.front.ring.shrink_to_fit();
        self.heap.shrink(0);
        if entries.len() == 0 {
            self.levels = Levels::new(self.levels.cursor());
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
        let Front { tree, ring, .. } = &self.front;
        let true_tick = |tick: u64, index| entries.linked(index).deadline.max(tick);
        let mut earliest = self.heap.first_tick();
        for (tick, _, index) in ring.iter() {
            earliest = earliest.min(true_tick(tick, index));
            if earliest <= tick {
                break;
            }
        }
        if tree.first_tick() < earliest {
            earliest = earliest.min(true_tick(tree.first_tick(), tree.first_leaf().1));
        }
        if tree.first_tick() < earliest {
            earliest = tree.iter().map(|(tick, _, index)| true_tick(tick, index)).fold(earliest, u64::min);
        }
        if self.levels.next_event() < earliest { self.levels.earliest(earliest, entries) } else { earliest }
    }

    /// A tick that is not before `now` or the earliest timer, and entries that include all that are due by then.
    pub(super) fn nearest(&self, now: u64, entries: &impl Entries) -> (u64, impl Iterator<Item = u32>) {
        let last = now.max(self.levels.end_of_slot(self.earliest(entries)));
        let in_front = self.front.tree.iter().chain(self.front.ring.iter());
        let in_front = in_front.filter(move |&(tick, ..)| tick <= last).map(|(.., index)| index);
        (last, in_front.chain(self.levels.starting_by(last)).chain(self.heap.due_by(last)))
    }

    pub(super) fn reserve_every_level(&mut self) {
        self.front.ring.reserve(usize::MAX);
        self.levels.reserve_every_level();
    }

    /// Frees memory beyond what `kept` timers need, but only about `most` timers' worth of it.
    pub(super) fn trim(&mut self, kept: usize, most: usize, entries: &mut impl Entries) {
        self.levels.shrink(kept, most, entries);
        self.heap.shrink(kept);
    }
}

#[cfg(test)]
impl Links {
    /// Checks every invariant by brute force.
    pub(super) fn check(&self, now: u64, entries: &impl Entries) {
        let (Front { tree, ring, .. }, cursor) = (&self.front, self.levels.cursor());
        assert!(cursor <= now);
        assert_eq!(tree.first_tick(), tree.iter().map(|(tick, ..)| tick).min().unwrap_or(NEVER));
        assert_eq!(ring.first_tick(), ring.iter().next().map_or(NEVER, |(tick, ..)| tick));
        assert!(ring.iter().all(|(tick, ..)| tick - cursor < ring::TICKS as u64));
        let in_tree = tree.iter().map(|(tick, leaf, index)| (tick, Location::Leaf(leaf), index));
        let in_ring = ring.iter().map(|(tick, cell, index)| (tick, Location::Ring(cell), index));
        let mut linked = self.levels.check(entries) + self.heap.check(entries);
        for (tick, location, index) in in_tree.chain(in_ring) {
            assert_eq!(entries.linked(index).location, location);
            assert!(tick >= cursor, "the cursor passed a timer");
            assert!(tick <= entries.linked(index).deadline.max(now), "linked too late");
            linked += 1;
        }
        assert_eq!(linked, entries.len());
    }
}
