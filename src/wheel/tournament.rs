//! A tournament tree for a few timers that are far apart in time.
//!
//! A slot with only a timer or two costs more to set up and empty than it saves, and a binary heap spends its time on
//! branches that the CPU cannot predict. Here a timer stays on its leaf, and each node above holds the least of its
//! two children. A change replays the path to the root, in a fixed number of steps and with no such branch.
//!
//! Leaves come in groups, and the path above the group that changed last is replayed only when another group changes.
//! So a run of inserts, or a timer that is set and cancelled at once, seldom touches the nodes.

use alloc::vec::Vec;

/// Beyond this size the levels are faster.
pub(super) const CAPACITY: usize = 1 << LEAF_BITS;
const GROUP: usize = 8;

// A *rank* is one word that sorts as a timer fires. From the top it has the tick less `base`, a count of arrivals that
// keeps equal ticks in order, and the leaf.
const LEAF_BITS: u32 = 7;
const TICK_SHIFT: u32 = 22;
const ONE_ARRIVAL: u64 = 1 << LEAF_BITS;
const VACANT: u64 = u64::MAX;
/// A rank has room for ticks that are less than this far after `base`.
const REACH: u64 = VACANT >> TICK_SHIFT;
const NO_LEAF: u32 = u32::MAX;

pub(super) struct Tournament {
    /// The rank on each leaf.
    groups: Vec<[u64; GROUP]>,
    /// The entry on each leaf that has been used or, for a vacant one, the next on the free list.
    indices: Vec<u32>,
    free: u32,
    len: usize,
    /// Node `n` has the children `2n` and `2n + 1`, and the second half stands for the groups. Empty for one group.
    nodes: Vec<u64>,
    /// The group that changed last. The nodes above it are out of date.
    open: usize,
    least_in_open: u64,
    least_elsewhere: u64,
    first_tick: u64,
    base: u64,
    /// Already shifted to its bits of a rank.
    arrivals: u64,
}

#[inline(always)]
fn leaf_of(rank: u64) -> usize {
    rank as usize % CAPACITY
}

#[inline(always)]
fn least(&[a, b, c, d, e, f, g, h]: &[u64; GROUP]) -> u64 {
    // In pairs, so that the comparisons do not wait for each other.
    (a.min(b).min(c.min(d))).min(e.min(f).min(g.min(h)))
}

impl Tournament {
    pub(super) fn new(now: u64) -> Self {
        Tournament {
            groups: Vec::new(),
            indices: Vec::new(),
            free: NO_LEAF,
            len: 0,
            nodes: Vec::new(),
            open: 0,
            least_in_open: VACANT,
            least_elsewhere: VACANT,
            first_tick: u64::MAX,
            base: now,
            arrivals: 0,
        }
    }

    /// The tick of the timer that fires first, or `u64::MAX`.
    #[inline(always)]
    pub(super) fn first_tick(&self) -> u64 {
        self.first_tick
    }

    /// The leaf and the entry of the timer that fires first. There must be one.
    #[inline(always)]
    pub(super) fn first(&self) -> (u32, u32) {
        let leaf = leaf_of(self.least_in_open.min(self.least_elsewhere));
        (leaf as u32, self.indices[leaf])
    }

    #[inline(always)]
    fn tick_of(&self, rank: u64) -> u64 {
        self.base + (rank >> TICK_SHIFT)
    }

    pub(super) fn set_index(&mut self, leaf: u32, index: u32) {
        self.indices[leaf as usize] = index;
    }

    /// Adds a timer and returns its leaf, unless the tree is full or `tick` is out of reach. No timer is or will be
    /// before `cursor`.
    #[inline(always)]
    pub(super) fn try_insert(&mut self, cursor: u64, tick: u64, index: u32) -> Option<u32> {
        if tick - self.base >= REACH || self.arrivals == 1 << TICK_SHIFT {
            // With this margin, time has to move a long way before the ranks are made afresh again.
            if tick - cursor >= REACH / 2 {
                return None;
            }
            self.rank_afresh(cursor);
        }
        let mut leaf = self.free as usize;
        if let Some(vacant) = self.indices.get_mut(leaf) {
            self.free = core::mem::replace(vacant, index);
        } else {
            leaf = self.indices.len();
            if leaf.is_multiple_of(GROUP) && !self.add_group() {
                return None;
            }
            self.indices.push(index);
        }
        let rank = (tick - self.base) << TICK_SHIFT | self.arrivals | leaf as u64;
        self.arrivals += ONE_ARRIVAL;
        self.len += 1;
        if leaf / GROUP != self.open {
            self.replay(leaf / GROUP);
            self.least_in_open = least(&self.groups[self.open]);
        }
        self.groups[leaf / GROUP][leaf % GROUP] = rank;
        self.least_in_open = self.least_in_open.min(rank);
        self.first_tick = self.first_tick.min(tick);
        Some(leaf as u32)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, leaf: u32) {
        self.len -= 1;
        self.indices[leaf as usize] = core::mem::replace(&mut self.free, leaf);
        let group = leaf as usize / GROUP;
        self.groups[group][leaf as usize % GROUP] = VACANT;
        if self.len == 0 {
            return self.clear();
        }
        if group != self.open {
            self.replay(group);
        }
        self.least_in_open = least(&self.groups[group]);
        self.first_tick = self.tick_of(self.least_in_open.min(self.least_elsewhere));
    }

    /// Starts again from one group, so that the tree is no taller than its next timers need.
    #[inline(always)]
    fn clear(&mut self) {
        (self.least_in_open, self.first_tick, self.arrivals) = (VACANT, u64::MAX, 0);
        if self.groups.len() > 1 {
            self.groups.clear();
            self.indices.clear();
            self.nodes.clear();
            (self.free, self.open, self.least_elsewhere) = (NO_LEAF, 0, VACANT);
        }
    }

    /// Brings the nodes above the open group up to date, and opens `group` in its place.
    #[inline(always)]
    fn replay(&mut self, group: usize) {
        let nodes = &mut self.nodes[..];
        let Some(mask) = nodes.len().checked_sub(1) else { return };
        let (mut closing, mut opening) = (nodes.len() / 2 + self.open, nodes.len() / 2 + group);
        let (mut winner, mut elsewhere) = (self.least_in_open, VACANT);
        while closing > 1 {
            // The mask changes nothing, but spares a bounds check.
            nodes[closing & mask] = winner;
            winner = winner.min(nodes[(closing ^ 1) & mask]);
            elsewhere = elsewhere.min(nodes[(opening ^ 1) & mask]);
            (closing, opening) = (closing / 2, opening / 2);
        }
        (self.open, self.least_elsewhere) = (group, elsewhere);
    }

    /// False if the tree is full.
    #[inline]
    fn add_group(&mut self) -> bool {
        let groups = self.groups.len();
        if groups == CAPACITY / GROUP {
            return false;
        }
        self.groups.push([VACANT; GROUP]);
        if groups.is_power_of_two() {
            self.rebuild_nodes();
        }
        true
    }

    #[inline(never)]
    fn rebuild_nodes(&mut self) {
        let width = self.groups.len().next_power_of_two();
        self.nodes.clear();
        self.nodes.resize(2 * width, VACANT);
        self.nodes[width..].iter_mut().zip(&self.groups).for_each(|(node, group)| *node = least(group));
        for node in (2..width).rev() {
            self.nodes[node] = self.nodes[2 * node].min(self.nodes[2 * node + 1]);
        }
        self.least_in_open = self.nodes[width + self.open];
        self.replay(self.open);
    }

    /// Counts ticks from `base` and arrivals from zero, keeping each timer's order and leaf.
    #[cold]
    fn rank_afresh(&mut self, base: u64) {
        // Sorted in place, so as not to allocate. Each rank names the leaf that it then goes back to.
        let ranks = self.groups.as_flattened_mut();
        ranks.sort_unstable();
        self.arrivals = 0;
        for rank in &mut ranks[..self.len] {
            *rank = ((*rank >> TICK_SHIFT) - (base - self.base)) << TICK_SHIFT | self.arrivals | leaf_of(*rank) as u64;
            self.arrivals += ONE_ARRIVAL;
        }
        for leaf in 0..self.len {
            while ranks[leaf] != VACANT && leaf_of(ranks[leaf]) != leaf {
                ranks.swap(leaf, leaf_of(ranks[leaf]));
            }
        }
        self.base = base;
        if self.len > 0 {
            self.rebuild_nodes();
        }
    }

    /// The tick, leaf and entry of each timer, in no order.
    #[cfg(any(feature = "std", test))]
    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, u32, u32)> {
        let ranks = self.groups.as_flattened().iter().filter(|&&rank| rank != VACANT);
        ranks.map(|&rank| (self.tick_of(rank), leaf_of(rank) as u32, self.indices[leaf_of(rank)]))
    }

    /// Makes room for this many timers in all, as far as [`CAPACITY`] allows.
    pub(super) fn reserve(&mut self, timers: usize) {
        let groups = timers.min(CAPACITY).div_ceil(GROUP);
        self.groups.reserve_exact(groups.saturating_sub(self.groups.len()));
        self.indices.reserve_exact((groups * GROUP).saturating_sub(self.indices.len()));
        if groups > 1 {
            self.nodes.reserve_exact((2 * groups.next_power_of_two()).saturating_sub(self.nodes.len()));
        }
    }

    pub(super) fn shrink_to_fit(&mut self) {
        if self.len == 0 {
            *self = Tournament::new(self.base);
        }
        self.groups.shrink_to_fit();
        self.indices.shrink_to_fit();
        self.nodes.shrink_to_fit();
    }
}
