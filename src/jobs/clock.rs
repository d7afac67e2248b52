//! The clock that says what is due: a manual one, else the database server's, else this machine's.

use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::error::Error;
use super::schedule::later;
use super::store::Connection;
use crate::ManualClock;

pub(super) struct Clock {
    manual: Option<ManualClock>,
    /// A time that the server's clock had reached by an instant.
    server: Mutex<Option<(Timestamp, Instant)>>,
}

impl Clock {
    pub(super) fn new(manual: Option<ManualClock>) -> Clock {
        Clock { manual, server: Mutex::new(None) }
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

    /// Sets this clock by the server's, and returns the number of the last pending command.
    pub(super) fn peek(&self, store: &mut dyn Connection) -> Result<Option<i64>, Error> {
        let asked = Instant::now();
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
        Ok(peek.last_command)
    }
}
