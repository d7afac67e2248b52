//! When each level next needs attention, and how much of it.
//!
//! A slot cascades, which moves its timers down, when its time starts. One too crowded for a single step starts early,
//! as late as a steady pace allows: until then its timers may yet be cancelled, and afterwards they are still in cache.

use super::geometry::{self, LEVELS, NEVER};

/// The most chunks that one step cascades early: 256 timers.
pub(super) const STEP: u64 = 8;
/// The most chunks that a slot may have and still be left until its time. With more it is *crowded*.
pub(super) const AT_ONCE: u64 = 32;
/// The pace of a crowded slot that is small enough to keep to it.
const CHUNKS_PER_TICK: u64 = 2;

/// A cancel can leave any of these ticks early, which only costs a step that finds nothing to do.
pub(super) struct Pacing {
    /// For level 0 its first occupied tick, and for each of the others its next cascade.
    due: [u64; LEVELS],
    /// The least of `due`, over all levels and from level 1 up.
    next: u64,
    next_cascade: u64,
    /// Level 1 may take any deadline before this: it fits its slots, and overtakes no older timer further up.
    level_one_end: u64,
    /// For each level, the chunks still to cascade early on this tick.
    quota: [u64; LEVELS],
}

/// When work begins on a slot of `level` that has `chunks` and starts at `start`.
#[inline]
pub(super) fn begins(level: usize, start: u64, chunks: u64) -> u64 {
    if level == 0 || chunks <= AT_ONCE { start } else { start - (chunks / CHUNKS_PER_TICK).min(geometry::width(level)) }
}

impl Pacing {
    pub(super) fn new() -> Self {
        Pacing { due: [NEVER; LEVELS], next: NEVER, next_cascade: NEVER, level_one_end: 0, quota: [0; LEVELS] }
    }

    #[inline(always)]
    pub(super) fn due(&self, level: usize) -> u64 {
        self.due[level]
    }

    #[inline(always)]
    pub(super) fn next(&self) -> u64 {
        self.next
    }

    #[inline(always)]
    pub(super) fn next_cascade(&self) -> u64 {
        self.next_cascade
    }

    #[inline(always)]
    pub(super) fn level_one_end(&self) -> u64 {
        self.level_one_end
    }

    /// Makes sure that `level` has attention by `tick`.
    #[inline(always)]
    pub(super) fn bring_forward(&mut self, level: usize, tick: u64) {
        self.due[level] = self.due[level].min(tick);
        self.next = self.next.min(tick);
        if level > 0 {
            self.next_cascade = self.next_cascade.min(tick);
        }
        if level > 1 {
            self.level_one_end = self.level_one_end.min(tick);
        }
    }

    /// Says when `level` needs attention again, now that it has had some.
    #[inline(always)]
    pub(super) fn put_off(&mut self, level: usize, tick: u64) {
        self.due[level] = tick;
        if level > 0 {
            self.quota[level] = 0;
            self.next_cascade = self.due[1].min(self.above_level_one());
        }
        self.next = self.due[0].min(self.next_cascade);
    }

    /// Counts one step of an early cascade that has `chunks` to move in `ticks`. True if this tick's share is done.
    #[inline]
    pub(super) fn count_step(&mut self, level: usize, chunks: u64, ticks: u64) -> bool {
        let quota = &mut self.quota[level];
        *quota = if *quota == 0 { chunks.div_ceil(ticks) } else { *quota }.saturating_sub(STEP);
        // The last tick's share is whatever is left, and more may yet arrive.
        *quota == 0 && ticks > 1
    }

    /// Lets level 1 reach as far as it now may. Until this is called, later deadlines go by way of level 2.
    #[inline]
    pub(super) fn extend_level_one(&mut self, cursor: u64) {
        let last_slot_ends = geometry::slot_start(1, cursor).saturating_add(geometry::span(1));
        self.level_one_end = last_slot_ends.min(self.above_level_one());
    }

    #[inline(always)]
    fn above_level_one(&self) -> u64 {
        self.due[2..].iter().copied().fold(NEVER, u64::min)
    }
}
