//! Keeping jobs in a database. A store reads, locks and writes rows; it decides nothing.
//!
//! `Tables` has the operations, once for both databases. Each database supplies a `Connection` and its `Sql`.

mod connection;
#[cfg(feature = "postgres")]
mod postgres;
mod row;
#[cfg(feature = "jobs")]
mod sqlite;
mod tables;

use std::fmt;
use std::sync::Arc;

use connection::Connection;
pub(super) use row::{NodeId, Row, Write};
pub(super) use tables::Tables;

use super::Error;
use crate::sync::Mutex;

/// The version of the stored format: the tables, and the JSON in them.
pub(super) const VERSION: i64 = 1;

/// Where a [`Scheduler`](super::Scheduler) keeps its jobs.
///
/// Opening one creates four tables named `tickwheel_*` if they are missing. It touches no others.
pub struct Store {
    /// For the scheduler's calls.
    calls: Shared,
    /// For the node, so that it need not wait for them, if the database allows two writers.
    node: Shared,
    /// For a second commit of the node's at the same time. It connects when it is first used.
    spare: Shared,
}

type Shared = Arc<Mutex<Box<dyn Connection>>>;

fn shared(connection: impl Connection + 'static) -> Shared {
    Arc::new(Mutex::new(Box::new(connection)))
}

impl Store {
    /// Opens or creates a SQLite file, and puts it in WAL mode. Processes on one machine may share it.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, is not a database or has a newer format. It is then left as it was.
    #[cfg(feature = "jobs")]
    pub fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Store, Error> {
        let connection = shared(sqlite::Sqlite::open(path.as_ref())?);
        Ok(Store { calls: connection.clone(), node: connection.clone(), spare: connection })
    }

    /// Connects to PostgreSQL 12 or later, with a connection string as `psql` takes it: a URL such as
    /// `postgres://user:password@host/database`, or `key=value` pairs.
    ///
    /// The `PG*` variables supply what it leaves out. The tables go in the first schema of the search path.
    ///
    /// # Errors
    ///
    /// If the URL is wrong, the server cannot be reached or refuses, or the tables have a newer format.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: &str) -> Result<Store, Error> {
        let [mut calls, node, spare] = postgres::Postgres::several(url)?;
        Tables::on(&mut calls).install()?;
        Ok(Store { calls: shared(calls), node: shared(node), spare: shared(spare) })
    }

    pub(super) fn for_call<T>(&self, work: impl FnOnce(&mut Tables) -> Result<T, Error>) -> Result<T, Error> {
        work(&mut Tables::on(&mut **self.calls.lock()))
    }

    pub(super) fn for_node<T>(&self, work: impl FnOnce(&mut Tables) -> Result<T, Error>) -> Result<T, Error> {
        Tables::on(&mut **self.node.lock()).atomically(work)
    }

    pub(super) fn has_spare(&self) -> bool {
        !Arc::ptr_eq(&self.spare, &self.node)
    }

    pub(super) fn for_spare<T>(&self, work: impl FnOnce(&mut Tables) -> Result<T, Error>) -> Result<T, Error> {
        Tables::on(&mut **self.spare.lock()).atomically(work)
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
