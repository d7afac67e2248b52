//! Guessing whether the next sleep on this thread will be for the task whose sleep was just dropped.
//!
//! A task that loops on a timeout drops one sleep and sets the next with the same waker. While that is usual on a thread,
//! a dropped sleep's entry stays in the wheel for the next to take over. That saves a cancel and an insert, and two
//! atomic operations on the waker.

use std::cell::Cell;
use std::task::Waker;

use crate::sync::per_thread;

/// The score from which entries stay. It rises to twice this.
const THRESHOLD: u8 = 16;

per_thread! {
    static LAST_DROPPED: Cell<WakerId> = Cell::new(WakerId(0, 0));
}
per_thread! {
    /// Rises with each sleep that has the waker of the last one dropped, and falls with each other.
    static SCORE: Cell<u8> = Cell::new(0);
}

/// Tells, without a lock, whether a waker is the one that was registered. That clone keeps the addresses from reuse.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct WakerId(usize, usize);

impl WakerId {
    #[inline]
    pub(super) fn of(waker: &Waker) -> WakerId {
        WakerId(waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
    }
}

/// Notes that a sleep is being dropped. True if its entry should stay, as the shard's spare.
#[inline]
pub(super) fn note_drop(waker: WakerId) -> bool {
    LAST_DROPPED.with(|last| last.set(waker));
    SCORE.with(Cell::get) >= THRESHOLD
}

/// Notes that a sleep is being armed. True if the shard's spare entry is likely to have its waker.
#[inline]
pub(super) fn note_arm(waker: WakerId) -> bool {
    let (follows, before) = (LAST_DROPPED.with(|last| last.replace(WakerId(0, 0))) == waker, SCORE.with(Cell::get));
    SCORE.with(|score| score.set(if follows { (before + 1).min(2 * THRESHOLD) } else { before.saturating_sub(1) }));
    follows && before >= THRESHOLD
}
