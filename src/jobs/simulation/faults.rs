//! What may go wrong, and a connection that fails on cue.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::jobs::error::{Cause, Error, Retry};
use crate::jobs::record::{Cursor, Record, RecordQuery};
use crate::jobs::store::{Claim, Connection, Head, Key, NodeId, Peek, Row, Swap, Taker, Write};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Trouble {
    /// Processes die, freeze, and are shut down with no grace.
    pub crashes: bool,
    /// Statements fail before they are made, or after, or are made long after their caller gave up.
    pub errors: bool,
    pub clock_steps: bool,
    /// The store goes back to how it was a moment ago.
    pub failovers: bool,
    /// One job's handler kills its process.
    pub killer: bool,
}

pub(super) fn outage() -> Error {
    Error::Database(Cause::text("the simulation says no", Retry::Later))
}

pub(super) struct Faulty {
    pub inner: Box<dyn Connection>,
    /// How many operations succeed.
    pub good: usize,
    /// Whether the one that fails is made all the same.
    pub is_made: bool,
}

impl Faulty {
    fn attempt<T>(&mut self, operation: impl FnOnce(&mut dyn Connection) -> Result<T, Error>) -> Result<T, Error> {
        if let Some(good) = self.good.checked_sub(1) {
            self.good = good;
            return operation(&mut *self.inner);
        }
        if std::mem::take(&mut self.is_made) {
            operation(&mut *self.inner)?;
        }
        Err(outage())
    }
}

macro_rules! attempted {
    ($($name:ident($($argument:ident: $type:ty),*) -> $answer:ty;)*) => {
        $(fn $name(&mut self, $($argument: $type),*) -> Result<$answer, Error> {
            self.attempt(|inner| inner.$name($($argument),*))
        })*
    };
}

impl Connection for Faulty {
    fn roll_back(&mut self) {
        self.inner.roll_back();
    }

    attempted! {
        begin() -> ();
        commit() -> ();
        peek() -> Peek;
        insert(rows: &[Row], meanwhile: &mut dyn FnMut()) -> Vec<bool>;
        read(ids: &[&str]) -> Vec<Row>;
        lock(ids: &[&str]) -> Vec<Row>;
        write(writes: &[Write], kept: usize) -> Vec<bool>;
        claim(node: NodeId, now: Timestamp, claims: &[Claim], take: Taker) -> ();
        queues(handlers: Option<&[Arc<str>]>, from: Timestamp, now: Timestamp, count_to: usize) -> Vec<Head>;
        load(handlers: &[Arc<str>], from: Timestamp, now: Timestamp) -> Vec<usize>;
        owned(node: NodeId, counted_after: Option<Timestamp>) -> Vec<(Key, i64)>;
        stranded(counted_after: Timestamp, limit: usize) -> Vec<Row>;
        page(id: &str, limit: usize) -> Vec<Row>;
        members(group: &str) -> Vec<String>;
        commands(limit: usize) -> (Vec<(i64, String)>, bool);
        close_commands(applied: &[i64], refused: &[(i64, String)]) -> ();
        register(node: NodeId, about: &str, lease: Duration) -> ();
        renew(node: NodeId, about: &str, lease: Duration) -> bool;
        expire(own: NodeId) -> ();
        deregister(node: NodeId) -> ();
        nodes() -> Vec<(NodeId, String)>;
        values(names: &[&str]) -> Vec<Option<String>>;
        swap(swaps: &[Swap]) -> ();
        history(id: &str, limit: usize) -> Vec<(i64, Record)>;
        records(query: &RecordQuery) -> Vec<(Cursor, Record)>;
        prune(before: Timestamp, limit: usize) -> bool;
    }
}
