//! Keeping jobs in a database. `connection` says what each backend does.

mod connection;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
mod sql;
#[cfg(feature = "jobs")]
mod sqlite;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;

pub(super) use connection::{Backend, Claim, Connection, Head, Queue, Swap};
pub(super) use row::{Address, Definition, Key, Lane, NodeId, Progress, Row, Write, next_revision};
#[cfg(test)]
pub(super) use {connection::Peek, connection::Taker, memory::Memory, memory::Tables};

use super::error::Error;

/// Where a [`Scheduler`](super::Scheduler) keeps its jobs. Clones are the same store, for another scheduler.
///
/// Opening a database creates tables named `tickwheel_*` if they are missing. It touches no others.
#[derive(Clone)]
pub struct Store(pub(super) Arc<dyn Backend>);

impl Store {
    /// Opens or creates a SQLite file, and puts it in WAL mode. Processes on one machine may share it.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, is not a database, has a newer format, or has an older one that a node still uses.
    /// It is then left as it was.
    #[cfg(feature = "jobs")]
    pub fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Store, Error> {
        Ok(Store(Arc::new(sqlite::Sqlite::open(path.as_ref())?)))
    }

    /// Connects to PostgreSQL 12 or later, with a connection string as `psql` takes it: a URL such as
    /// `postgres://user:password@host/database`, or `key=value` pairs. The `PG*` variables supply what it leaves out.
    ///
    /// The tables are looked for along the search path, and made in its first schema if they are in none.
    ///
    /// # Errors
    ///
    /// If the string is wrong, the server cannot be reached or refuses, or the tables have a newer format, or an older
    /// one that a node still uses.
    #[cfg(feature = "postgres")]
    pub fn postgres(connection: &str) -> Result<Store, Error> {
        Ok(Store(Arc::new(postgres::Postgres::open(connection)?)))
    }

    /// An empty store in this process's memory, for tests. It lasts as long as its clones.
    pub fn memory() -> Store {
        Store(Arc::new(memory::Memory::new(None)))
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
