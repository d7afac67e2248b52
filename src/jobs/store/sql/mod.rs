//! The store's operations in SQL, written once for SQLite and PostgreSQL. Each supplies a `Session` and a `Dialect`.

mod columns;
mod format;
mod queues;
mod session;
mod tables;
mod transaction;
mod writes;

#[cfg(feature = "jobs")]
pub(super) use session::Answer;
#[cfg(feature = "postgres")]
pub(super) use session::Folding;
pub(super) use session::{Columns, Dialect, Purpose, Reader, Request, Session, Statement, Value};
pub(super) use tables::Tables;

use self::transaction::Transactor;
use crate::jobs::error::Error;

/// Refuses tables of a format that cannot be upgraded, without writing anything.
#[cfg(feature = "jobs")]
pub(super) fn check_format(session: impl Session + 'static) -> Result<(), Error> {
    format::version(&mut Transactor::new(Box::new(session))).map(drop)
}

/// Makes the tables or upgrades them, if need be, in one transaction.
pub(super) fn install(session: impl Session + 'static) -> Result<(), Error> {
    format::install(&mut Transactor::new(Box::new(session)))
}
