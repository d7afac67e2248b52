//! The two binary heaps that the JDK's timers use, written for speed: deadlines sit in the heap's array, and values
//! in a slab.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hint::black_box;

use slab::Slab;

use super::contenders::{Contender, Value};

/// Cancels by flag, as `java.util.Timer` does: the node stays until it reaches the top.
pub struct FlagHeap<V> {
    heap: BinaryHeap<Reverse<(u64, usize)>>,
    values: Slab<Option<V>>,
}

impl<V: Value> Contender for FlagHeap<V> {
    const NAME: &'static str = "flag heap";
    type Value = V;
    type Handle = usize;

    fn new(capacity: usize, _now: u64) -> Self {
        FlagHeap { heap: BinaryHeap::with_capacity(capacity), values: Slab::with_capacity(capacity) }
    }

    #[inline(always)]
    fn read_ahead<'a>(&self, keys: impl Iterator<Item = &'a Self::Handle>) {
        black_box(keys.filter(|&&key| self.values[key].is_some()).count());
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> usize {
        let key = self.values.insert(Some(value));
        self.heap.push(Reverse((deadline, key)));
        key
    }

    #[inline(always)]
    fn cancel(&mut self, key: usize) -> Option<V> {
        self.values[key].take()
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, mut fired: impl FnMut(V)) {
        while let Some(&Reverse((deadline, key))) = self.heap.peek()
            && deadline <= now
        {
            self.heap.pop();
            self.values.remove(key).into_iter().for_each(&mut fired);
        }
    }

    fn next_wake(&mut self) -> Option<u64> {
        self.heap.peek().map(|&Reverse((deadline, _))| deadline)
    }
}

/// Each timer knows its position, as in `ScheduledThreadPoolExecutor`, so cancelling removes it.
pub struct IndexedHeap<V> {
    heap: Vec<(u64, usize)>,
    timers: Slab<(usize, V)>,
}

impl<V> IndexedHeap<V> {
    fn put(&mut self, position: usize, node: (u64, usize)) {
        self.heap[position] = node;
        self.timers[node.1].0 = position;
    }

    fn sift(&mut self, mut hole: usize, node: (u64, usize)) {
        while hole > 0 && node.0 < self.heap[(hole - 1) / 2].0 {
            self.put(hole, self.heap[(hole - 1) / 2]);
            hole = (hole - 1) / 2;
        }
        while let Some(left) = self.heap.get(2 * hole + 1) {
            let child = 2 * hole + 1 + usize::from(self.heap.get(2 * hole + 2).is_some_and(|right| right.0 < left.0));
            if node.0 <= self.heap[child].0 {
                break;
            }
            self.put(hole, self.heap[child]);
            hole = child;
        }
        self.put(hole, node);
    }
}

impl<V: Value> Contender for IndexedHeap<V> {
    const NAME: &'static str = "indexed heap";
    type Value = V;
    type Handle = usize;

    fn new(capacity: usize, _now: u64) -> Self {
        IndexedHeap { heap: Vec::with_capacity(capacity), timers: Slab::with_capacity(capacity) }
    }

    #[inline(always)]
    fn read_ahead<'a>(&self, keys: impl Iterator<Item = &'a Self::Handle>) {
        black_box(keys.fold(0, |sum, &key| sum ^ self.heap[self.timers[key].0].0));
    }

    #[inline(always)]
    fn insert(&mut self, deadline: u64, value: V) -> usize {
        let key = self.timers.insert((0, value));
        self.heap.push((deadline, key));
        self.sift(self.heap.len() - 1, (deadline, key));
        key
    }

    #[inline(always)]
    fn cancel(&mut self, key: usize) -> Option<V> {
        let (position, value) = self.timers.remove(key);
        let last = self.heap.pop()?;
        if position < self.heap.len() {
            self.sift(position, last);
        }
        Some(value)
    }

    #[inline(always)]
    fn reset(&mut self, key: usize, deadline: u64) -> usize {
        self.sift(self.timers[key].0, (deadline, key));
        key
    }

    #[inline(always)]
    fn expire(&mut self, now: u64, mut fired: impl FnMut(V)) {
        while let Some(&(deadline, key)) = self.heap.first()
            && deadline <= now
        {
            self.cancel(key).into_iter().for_each(&mut fired);
        }
    }

    fn next_wake(&mut self) -> Option<u64> {
        self.heap.first().map(|&(deadline, _)| deadline)
    }
}
