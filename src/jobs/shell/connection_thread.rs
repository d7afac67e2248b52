//! A connection and the thread that uses it.

use std::io;
use std::panic::{self, AssertUnwindSafe};

use parking_lot::Mutex;

use super::worker::Worker;
use crate::jobs::error::{Cause, Error, Retry};
use crate::jobs::store::{Connection, Store};

pub(super) struct ConnectionThread {
    pub worker: Worker,
    connection: Mutex<Box<dyn Connection>>,
}

impl ConnectionThread {
    pub(super) fn open(store: &Store, name: &str) -> io::Result<ConnectionThread> {
        Ok(ConnectionThread { worker: Worker::start(name)?, connection: Mutex::new(store.0.connection()) })
    }

    /// A panic, as from a subscriber that a driver logs to, is one more way for a request to fail.
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut dyn Connection) -> T) -> Result<T, Error> {
        let mut connection = self.connection.lock();
        panic::catch_unwind(AssertUnwindSafe(|| work(&mut **connection))).map_err(|_| {
            _ = panic::catch_unwind(AssertUnwindSafe(|| connection.roll_back()));
            Error::Database(Cause::text("a request panicked", Retry::Later))
        })
    }
}
