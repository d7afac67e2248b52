//! Keeping jobs in a database. `connection` says what each backend does.

mod connection;
mod memory;
mod row;

use std::fmt;
use std::sync::Arc;

pub(super) use connection::{Backend, Connection, Head, Peek, Queue, Swap};
#[cfg(test)]
pub(super) use memory::Memory;
pub(super) use row::{Definition, Key, Lane, NodeId, Progress, Row, Write, next_revision};

/// Where a [`Scheduler`](super::Scheduler) keeps its jobs. Clones are the same store, for another scheduler.
///
/// Opening a database creates tables named `tickwheel_*` if they are missing. It touches no others.
#[derive(Clone)]
pub struct Store(pub(super) Arc<dyn Backend>);

impl Store {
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
