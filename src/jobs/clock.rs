//! The clock that says what is due: a manual one, else the database server's, else this machine's.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::error::Error;
use super::rules::CLOCK_JITTER;
use super::schedule::later;
use super::store::Connection;
use crate::ManualClock;

/// Every resume from suspend holds jobs up for this long, and those are far more common than errors. It is time enough
/// for each node to renew its lease by the new clock.
pub(super) const STEP_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Clock {
    manual: Option<ManualClock>,
    /// How long a step has to last before a node acts on it. Zero for a manual clock, which is only set on purpose.
    pub step_wait: Duration,
    /// A time that the server's clock had reached by an instant.
    server: Mutex<Option<(Timestamp, Instant)>>,
    /// Every command that committed before this has been applied.
    applied_until: Mutex<Timestamp>,
}

/// The wall clock and the steady one, at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reading {
    pub wall: Timestamp,
    pub steady: Instant,
}

impl Reading {
    /// How far the wall clock has stepped since an `earlier` reading, if it has. Forward is positive.
    pub(super) fn step_since(self, earlier: Reading) -> Option<SignedDuration> {
        let expected = later(earlier.wall, self.steady.saturating_duration_since(earlier.steady));
        Some(self.wall.duration_since(expected)).filter(|step| step.unsigned_abs() > CLOCK_JITTER)
    }
}

impl Clock {
    pub(super) fn new(manual: Option<ManualClock>) -> Clock {
        let step_wait = if manual.is_some() { Duration::ZERO } else { STEP_WAIT };
        Clock { manual, step_wait, server: Mutex::new(None), applied_until: Mutex::new(Timestamp::MIN) }
    }

    /// It is never ahead of the server's clock, so nothing starts early by that.
    pub(super) fn wall(&self) -> Timestamp {
        if let Some(manual) = &self.manual {
            return manual.wall().try_into().unwrap_or(Timestamp::MAX);
        }
        let server = *self.server.lock();
        server.map_or_else(Timestamp::now, |(time, at)| later(time, at.elapsed()))
    }

    pub(super) fn is_manual(&self) -> bool {
        self.manual.is_some()
    }

    /// The clock for waits and timeouts, which never steps.
    pub(super) fn steady(&self) -> Instant {
        self.manual.as_ref().map_or_else(Instant::now, ManualClock::now)
    }

    pub(super) fn read(&self) -> Reading {
        loop {
            // A pause between the two readings would look like a step.
            let (before, wall, steady) = (self.steady(), self.wall(), self.steady());
            if steady - before < CLOCK_JITTER / 10 {
                return Reading { wall, steady };
            }
        }
    }

    /// The time, unless the clock has stepped since a reading that the node believed, and that calls for a wait.
    pub(super) fn wall_unless_stepped(&self, believed: Reading) -> Option<Timestamp> {
        let now = self.read();
        (self.step_wait.is_zero() || now.step_since(believed).is_none()).then_some(now.wall)
    }

    /// No pending command committed before this, whenever it was made. A command's own time is from the system's
    /// clock, which says nothing of a manual one, so under that all count as new.
    pub(super) fn earliest_commit(&self) -> Timestamp {
        if self.is_manual() { Timestamp::MAX } else { *self.applied_until.lock() }
    }

    pub(super) fn applied_commands_until(&self, time: Timestamp) {
        *self.applied_until.lock() = time;
    }

    /// Sets this clock by the server's, and returns the number of the last pending command.
    pub(super) fn peek(&self, store: &mut dyn Connection) -> Result<Option<i64>, Error> {
        let (asked, before) = (Instant::now(), self.wall());
        let peek = store.peek()?;
        if let Some(read) = peek.now {
            let (answered, mut server) = (Instant::now(), self.server.lock());
            // The server's clock is now between what it read and that plus the round trip. An estimate in that range
            // came from a quicker answer, and is the better one.
            let estimate = server.map(|(time, at)| later(time, answered.saturating_duration_since(at)));
            if estimate.is_none_or(|estimate| estimate < read || estimate > later(read, answered - asked)) {
                *server = Some((read, answered));
            }
        }
        if peek.last_command.is_none() {
            self.applied_commands_until(peek.now.unwrap_or(before));
        }
        Ok(peek.last_command)
    }
}
