//! Keys, and the sequence numbers that make each one unique in the process.

use core::hash::{Hash, Hasher};
use core::num::NonZeroU64;

use crossbeam_utils::atomic::AtomicCell;

/// Names one timer in one [`Wheel`](super::Wheel).
///
/// No two timers in a process ever have equal keys, so a spent key, or another wheel's, finds nothing.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    sequence: NonZeroU64,
    /// Says only where to look. Compacting a wheel changes it, so it takes no part in comparisons.
    index: u32,
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Key) -> bool {
        self.sequence == other.sequence
    }
}

impl Eq for Key {}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.sequence.hash(state);
    }
}

impl Key {
    #[inline]
    pub(crate) fn from_parts(sequence: NonZeroU64, index: u32) -> Key {
        Key { sequence, index }
    }

    /// Unique in the process, and rising within one wheel.
    #[inline]
    pub(crate) fn sequence(self) -> NonZeroU64 {
        self.sequence
    }

    /// Where the entry is stored. Indices are dense, and one is used again once its timer has gone.
    #[inline]
    pub(crate) fn index(self) -> u32 {
        self.index
    }
}

/// Sequence numbers that a wheel takes from the process at a time. Large enough that the shared counter is cold, and
/// small enough that making a wheel every 100 ns takes years to exhaust it.
const BLOCK: u64 = 1 << 14;

static NEXT_BLOCK: AtomicCell<u64> = AtomicCell::new(BLOCK);

/// One wheel's supply of sequence numbers. They rise, and no other wheel is given the same ones.
#[derive(Default)]
pub(super) struct Sequences {
    next: u64,
}

impl Sequences {
    #[inline]
    pub(super) fn take(&mut self) -> NonZeroU64 {
        if self.next.is_multiple_of(BLOCK) {
            core::hint::cold_path();
            self.next = NEXT_BLOCK.fetch_add(BLOCK);
        }
        let sequence = NonZeroU64::new(self.next).expect("blocks start above zero");
        self.next += 1;
        sequence
    }

    #[inline]
    pub(super) fn is_latest(&self, sequence: NonZeroU64) -> bool {
        sequence.get() + 1 == self.next
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn next(&self) -> u64 {
        self.next
    }
}
