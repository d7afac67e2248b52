//! Whether a task is due already as it is set, which decides its urgency and how its lateness counts.

use std::time::Duration;

use crate::clock::{Clock, Deadline, When};

/// How a deadline stands to the time at which it is set.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::timer) enum Timing {
    Ahead,
    Now,
    Overdue,
}

impl Timing {
    /// Reads the clock only for a `when` that is not a delay.
    #[inline(always)]
    pub(in crate::timer) fn resolve(clock: &Clock, when: When) -> (Deadline, Timing) {
        let deadline = clock.resolve(when);
        let of_delay = |delay: Duration| if delay.is_zero() { Timing::Now } else { Timing::Ahead };
        (deadline, when.delay().map_or_else(|| Timing::of(clock, &deadline), of_delay))
    }

    #[inline]
    pub(in crate::timer) fn of(clock: &Clock, deadline: &Deadline) -> Timing {
        if clock.has_passed(deadline.at) { Timing::Overdue } else { Timing::Ahead }
    }
}
