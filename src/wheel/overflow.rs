//! A binary heap for the timers that no slot can take. Entries know their position, so cancelling really removes.

use super::blocks::Blocks;
use super::entry::{Entries, Location};

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) tick: u64,
    arrival: u64,
    pub(super) index: u32,
    /// It was set when already due, so it is younger than whatever a slot holds for the same tick. Any other
    /// timer here is older.
    pub(super) was_overdue: bool,
}

impl Node {
    fn precedes(&self, other: &Node) -> bool {
        (self.tick, self.was_overdue, self.arrival) < (other.tick, other.was_overdue, other.arrival)
    }
}

pub(super) struct Overflow {
    nodes: Blocks<Node>,
    arrivals: u64,
    /// The first node's tick, or `u64::MAX`: one comparison tells the hot path that the heap is not involved.
    first_tick: u64,
}

impl Overflow {
    pub(super) fn new() -> Self {
        Overflow { nodes: Blocks::new(), arrivals: 0, first_tick: u64::MAX }
    }

    #[inline(always)]
    pub(super) fn first_tick(&self) -> u64 {
        self.first_tick
    }

    #[inline]
    pub(super) fn first(&self) -> Option<Node> {
        self.nodes.get(0).copied()
    }

    pub(super) fn set_index(&mut self, position: u32, index: u32) {
        self.nodes[position as usize].index = index;
    }

    pub(super) fn shrink_to_fit(&mut self) {
        self.nodes.shrink();
    }

    #[inline(never)]
    pub(super) fn push(&mut self, tick: u64, was_overdue: bool, index: u32, entries: &mut impl Entries) {
        self.arrivals += 1;
        let node = Node { tick, arrival: self.arrivals, index, was_overdue };
        self.nodes.push(node);
        self.sift(self.nodes.len() - 1, node, entries);
    }

    #[inline(never)]
    pub(super) fn remove(&mut self, position: u32, entries: &mut impl Entries) {
        let position = position as usize;
        let last = self.nodes.pop().expect("the position is in the heap");
        if position < self.nodes.len() {
            self.sift(position, last, entries);
        } else if position == 0 {
            self.first_tick = u64::MAX;
        }
    }

    /// The entries that fire by `tick`, in no order. It skips each later subtree, which may be all but a few nodes.
    #[cfg(feature = "std")]
    pub(super) fn due_by(&self, tick: u64) -> impl Iterator<Item = u32> {
        let is_due = move |&position: &usize| self.nodes.get(position).is_some_and(|node| node.tick <= tick);
        let mut pending = alloc::vec::Vec::from_iter(Some(0).filter(is_due));
        core::iter::from_fn(move || {
            let position = pending.pop()?;
            pending.extend([2 * position + 1, 2 * position + 2].into_iter().filter(is_due));
            Some(self.nodes[position].index)
        })
    }

    /// Moves the `hole` up or down to where `node` belongs, and fills it.
    fn sift(&mut self, mut hole: usize, node: Node, entries: &mut impl Entries) {
        while let Some(next) = self.misplaced_neighbour(hole, &node) {
            self.put(hole, self.nodes[next], entries);
            hole = next;
        }
        self.put(hole, node, entries);
        self.first_tick = self.nodes[0].tick;
    }

    fn misplaced_neighbour(&self, hole: usize, node: &Node) -> Option<usize> {
        if hole > 0 && node.precedes(&self.nodes[(hole - 1) / 2]) {
            return Some((hole - 1) / 2);
        }
        let left = self.nodes.get(2 * hole + 1)?;
        let right_first = self.nodes.get(2 * hole + 2).is_some_and(|right| right.precedes(left));
        let child = 2 * hole + 1 + usize::from(right_first);
        self.nodes[child].precedes(node).then_some(child)
    }

    fn put(&mut self, position: usize, node: Node, entries: &mut impl Entries) {
        self.nodes[position] = node;
        entries.set_location(node.index, Location::Heap(position as u32));
    }

    /// Checks every invariant by brute force, and returns the number of timers.
    #[cfg(test)]
    pub(super) fn check(&self, entries: &impl Entries) -> usize {
        for position in 0..self.nodes.len() {
            let node = &self.nodes[position];
            assert_eq!(entries.linked(node.index).location.unpack(), Location::Heap(position as u32));
            assert!(!node.precedes(&self.nodes[position.saturating_sub(1) / 2]));
        }
        assert_eq!(self.first_tick, self.first().map_or(u64::MAX, |node| node.tick));
        self.nodes.len()
    }
}
