//! Making a loop over sleeps that are already due yield now and then.
//!
//! Each thread counts the sleeps that finish without having waited. A sleep notes that count when its deadline is set,
//! and it is the noted count that decides whether it yields. So an endless loop does, whatever its shape, while any
//! number of sleeps that were set beforehand are ready when polled.

use std::cell::Cell;

use crate::sync::per_thread;

/// How many may finish between yields, as in tokio's budget.
const RUN: u64 = 128;

per_thread! {
    static FINISHED_AT_ONCE: Cell<u64> = Cell::new(0);
}
per_thread! {
    static LAST_YIELD: Cell<u64> = Cell::new(0);
}

/// How many sleeps had finished at once on this thread when a deadline was set.
#[derive(Clone, Copy)]
pub(super) struct RunPosition(u64);

impl RunPosition {
    #[inline]
    pub(super) fn current() -> RunPosition {
        RunPosition(FINISHED_AT_ONCE.with(Cell::get))
    }

    /// For a sleep that is due without having waited: whether it must yield first.
    pub(super) fn must_yield(self) -> bool {
        let RunPosition(finished) = RunPosition::current();
        // The deadline may have been set on another thread, with a higher count.
        let yields = self.0.min(finished) >= LAST_YIELD.with(Cell::get) + RUN;
        if yields {
            LAST_YIELD.with(|last| last.set(finished));
        } else {
            FINISHED_AT_ONCE.with(|count| count.set(finished + 1));
        }
        yields
    }
}
