//! The `max_pending` limit.

use crossbeam_utils::CachePadded;

use crate::error::Rejected;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A timer without a limit never touches the counter.
pub(super) struct Limit {
    max_pending: Option<usize>,
    taken: CachePadded<AtomicUsize>,
}

impl Limit {
    pub(super) fn new(max_pending: Option<usize>) -> Limit {
        Limit { max_pending, taken: CachePadded::new(AtomicUsize::new(0)) }
    }

    #[inline]
    pub(super) fn acquire(&self) -> Result<(), Rejected> {
        let Some(max_pending) = self.max_pending else { return Ok(()) };
        // Adding first and taking it back on failure would refuse others while there is room.
        let add_one = |taken| (taken < max_pending).then(|| taken + 1);
        self.taken.fetch_update(Relaxed, Relaxed, add_one).map(drop).map_err(|_| Rejected::Full { max_pending })
    }

    #[inline]
    pub(super) fn release(&self) {
        if self.max_pending.is_some() {
            self.taken.fetch_sub(1, Relaxed);
        }
    }
}
