//! A binary heap for the timers that no slot can take. Entries know their position, so cancelling really removes.

use alloc::vec::Vec;

use super::entries::Entries;
use super::place::Place;

#[derive(Clone, Copy)]
pub(super) struct Node {
    /// The tick it fires on.
    pub(super) at: u64,
    arrival: u64,
    pub(super) index: u32,
    /// It was set when already due, so it is younger than whatever a slot holds for the same tick. Any other
    /// timer here is older.
    pub(super) set_overdue: bool,
}

impl Node {
    fn precedes(&self, other: &Node) -> bool {
        (self.at, self.set_overdue, self.arrival) < (other.at, other.set_overdue, other.arrival)
    }
}

pub(super) struct Overflow {
    pub(super) nodes: Vec<Node>,
    arrivals: u64,
    /// The first node's tick, or `u64::MAX`: one comparison tells the hot path that the heap is not involved.
    pub(super) first_at: u64,
}

impl Overflow {
    pub(super) fn new() -> Self {
        Overflow { nodes: Vec::new(), arrivals: 0, first_at: u64::MAX }
    }

    #[inline(never)]
    pub(super) fn push<T>(&mut self, at: u64, set_overdue: bool, index: u32, entries: &mut Entries<T>) {
        self.arrivals += 1;
        let node = Node { at, arrival: self.arrivals, index, set_overdue };
        self.nodes.push(node);
        self.settle(self.nodes.len() - 1, node, entries);
    }

    #[inline(never)]
    pub(super) fn remove<T>(&mut self, position: usize, entries: &mut Entries<T>) {
        let last = self.nodes.pop().expect("the position is in the heap");
        if position < self.nodes.len() {
            self.settle(position, last, entries);
        } else if self.nodes.is_empty() {
            self.first_at = u64::MAX;
        }
    }

    /// The entries that fire by `tick`, in no order. It skips each later subtree, which may be all but a few nodes.
    #[cfg(feature = "std")]
    pub(super) fn due_by(&self, tick: u64) -> impl Iterator<Item = u32> {
        let is_due = move |&position: &usize| self.nodes.get(position).is_some_and(|node| node.at <= tick);
        let mut pending = Vec::from_iter(Some(0).filter(is_due));
        core::iter::from_fn(move || {
            let position = pending.pop()?;
            pending.extend([2 * position + 1, 2 * position + 2].into_iter().filter(is_due));
            Some(self.nodes[position].index)
        })
    }

    /// Moves the `hole` up or down to where `node` belongs, and fills it.
    fn settle<T>(&mut self, mut hole: usize, node: Node, entries: &mut Entries<T>) {
        while let Some(next) = self.misplaced_neighbour(hole, &node) {
            self.put(hole, self.nodes[next], entries);
            hole = next;
        }
        self.put(hole, node, entries);
        self.first_at = self.nodes[0].at;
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

    fn put<T>(&mut self, position: usize, node: Node, entries: &mut Entries<T>) {
        self.nodes[position] = node;
        entries[node.index].place = Place::in_heap(position);
    }
}
