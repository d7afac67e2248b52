//! When each level next needs attention, and how much of it.
//!
//! A slot moves down a level when its time starts. One too crowded for a single step starts ahead of its time, as late
//! as a steady pace allows: until then its timers may yet be cancelled, and afterwards they are still in cache.

use super::geometry::{self, LEVELS, RING};

/// The most chunks that one step moves ahead of time: 256 timers.
pub(super) const STEP: u64 = 8;
/// The most chunks that a slot may have and still be left until its time. With more it is *crowded*.
pub(super) const AT_ONCE: u64 = 32;
/// The pace of a crowded slot that is small enough to keep to it.
const CHUNKS_PER_TICK: u64 = 2;
pub(super) const NEVER: u64 = u64::MAX;

pub(super) struct Chores {
    /// For each level above 0, no later than its next chore. A cancel can leave it early, which is harmless.
    pub(super) due: [u64; LEVELS],
    /// The least of `due`.
    pub(super) next: u64,
    /// For each level, the chunks still to move ahead of time on this tick.
    pub(super) quota: [u64; LEVELS],
    /// The least of `due` above level 1.
    upper: u64,
    /// Level 1 may take any deadline before this: it fits the ring, and overtakes no older timer further up.
    pub(super) horizon: u64,
}

/// When work begins on a slot of `level` that has `chunks` and starts at `start`.
#[inline]
pub(super) fn begins(level: usize, start: u64, chunks: u64) -> u64 {
    if chunks <= AT_ONCE { start } else { start - (chunks / CHUNKS_PER_TICK).min(geometry::width(level)) }
}

impl Chores {
    pub(super) fn new() -> Self {
        Chores { due: [NEVER; LEVELS], next: NEVER, quota: [0; LEVELS], upper: NEVER, horizon: 0 }
    }

    #[inline]
    pub(super) fn slot_grew(&mut self, level: usize, begins: u64) {
        self.due[level] = self.due[level].min(begins);
        self.summarise();
    }

    #[inline]
    pub(super) fn set(&mut self, level: usize, due: u64) {
        self.due[level] = due;
        self.quota[level] = 0;
        self.summarise();
    }

    /// Brings the horizon up to date. One that lags only sends timers by way of level 2.
    #[inline]
    pub(super) fn look_from(&mut self, cursor: u64) {
        let ring_ends = geometry::slot_start(1, cursor).saturating_add(RING as u64 * geometry::width(1));
        self.horizon = ring_ends.min(self.upper);
    }

    #[inline]
    fn summarise(&mut self) {
        self.upper = self.due[2..].iter().copied().fold(NEVER, u64::min);
        self.horizon = self.horizon.min(self.upper);
        self.next = self.due[1].min(self.upper);
    }
}
