//! The shape of the levels: which slot holds which deadlines.
//!
//! A server sets far more timeouts than ever fire, most of them seconds away. Wide levels keep such a timer to one or
//! two moves, and five of them reach past any cache lifetime:
//!
//! | Level | A slot spans | At a 1 ms tick | The level reaches |
//! |---|---|---|---|
//! | 0 | 1 tick | 1 ms | 256 ms |
//! | 1 | 2^8 ticks | 256 ms | 65 to 131 s |
//! | 2 | 2^16 ticks | 65 s | 4.7 h |
//! | 3 | 2^24 ticks | 4.7 h | 50 days |
//! | 4 | 2^32 ticks | 50 days | 70 years |
//!
//! One slot divides into 256 of the level below, but each level has 512, used in a circle. The spare half is room for
//! the *next* parent slot, so that a crowded one can be moved down a little at a time before it is due.

pub(in crate::wheel) const NEVER: u64 = u64::MAX;
pub(super) const LEVELS: usize = 5;
/// The slots of one level.
pub(super) const SLOTS: usize = 512;
const LEVEL_BITS: usize = 8;
const TOP: usize = LEVELS - 1;

/// The ticks in one slot of `level`.
#[inline]
pub(super) fn width(level: usize) -> u64 {
    1 << (level * LEVEL_BITS)
}

/// The ticks in all the slots of `level`.
#[inline]
pub(super) fn span(level: usize) -> u64 {
    SLOTS as u64 * width(level)
}

/// The first tick of the slot of `level` that holds `tick`.
#[inline]
pub(super) fn slot_start(level: usize, tick: u64) -> u64 {
    tick & !(width(level) - 1)
}

/// The slot of `level` that holds `tick`, numbered across all levels.
#[inline]
pub(super) fn slot(level: usize, tick: u64) -> usize {
    swap_lowest(level) * SLOTS + (tick >> (level * LEVEL_BITS)) as usize % SLOTS
}

#[inline]
pub(super) fn level_of(slot: usize) -> usize {
    swap_lowest(slot / SLOTS)
}

/// Slots are allocated in order of number, as far as the highest used. Level 1 is numbered before level 0 because most
/// small wheels need no other.
#[inline]
fn swap_lowest(level: usize) -> usize {
    level ^ usize::from(level < 2)
}

/// The slot for a `deadline` that is not before `cursor`: it is on the lowest level where they share a parent slot.
/// That may be above the top level.
#[inline]
pub(super) fn natural_slot(cursor: u64, deadline: u64) -> usize {
    slot(((cursor ^ deadline) | 1).ilog2() as usize / LEVEL_BITS, deadline)
}

/// The slot for a `deadline` whose natural one is above the top level, or `None` if it is beyond the span.
#[cold]
pub(super) fn top_slot(cursor: u64, deadline: u64) -> Option<usize> {
    // The top level has no parent, so it takes whatever fits its slots.
    (deadline - slot_start(TOP, cursor) < span(TOP)).then(|| slot(TOP, deadline))
}
