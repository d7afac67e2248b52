//! A job's row, and a write to it.
//!
//! The times by which rows are found (`wake_at`, `claimed_at`, `counted_at`) must come back exact to the nanosecond
//! between the years 1678 and 2261. Beyond those they may be clamped.

use std::sync::Arc;

use jiff::Timestamp;

use crate::jobs::record::Record;

/// One lease. A node that loses its lease comes back under a new id.
pub(in crate::jobs) type NodeId = i64;

/// Where the database put a row when it was claimed. A write finds it there sooner than by its key.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(in crate::jobs) struct Address(pub i64);

/// A job has a row for each of its shards, and most have only shard 0.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::jobs) struct Key {
    pub id: Arc<str>,
    pub shard: u16,
}

/// Which of its handler's queues a job waits in. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::jobs) enum Lane {
    New = 0,
    Quick = 1,
    Slow = 2,
    /// Its runs keep ending with their node's death.
    Suspect = 3,
}

impl Lane {
    pub const ALL: [Lane; 4] = [Lane::New, Lane::Quick, Lane::Slow, Lane::Suspect];
}

/// Reading a row never fails for what is in it: bytes that are not UTF-8 are replaced, and an unknown lane is `New`.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::jobs) struct Row {
    pub key: Key,
    pub revision: i64,
    /// When its owner claimed it, if it has not been written since.
    pub claimed_at: Option<Timestamp>,
    pub definition: Definition,
    pub progress: Progress,
}

/// What `put` and `sync` set.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::jobs) struct Definition {
    pub handler: String,
    pub group: Option<String>,
    /// JSON.
    pub spec: String,
    pub payload: Vec<u8>,
}

/// What every write sets. The rules use only `owner` and `state`; the rest follow from them, and are there for the
/// store to find rows by.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::jobs) struct Progress {
    pub owner: Option<NodeId>,
    /// JSON, in ASCII.
    pub state: String,
    pub lane: Lane,
    /// When it next needs a node. A write that leaves it an owner gives it none, but a claim leaves it as it was.
    pub wake_at: Option<Timestamp>,
    /// The clock's reading from which `wake_at` was worked out. None for a time that the user gave.
    pub counted_at: Option<Timestamp>,
    /// When it finished or was removed, if it is to age out. It then has no owner, `wake_at` or group.
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub(in crate::jobs) struct Write {
    pub key: Key,
    /// The revision and the owner that the row must still have. After a failover a revision alone may be reused.
    pub revision: i64,
    pub held_by: Option<NodeId>,
    /// From the claim, if this is the first write since. It is refused if the row has moved.
    pub address: Option<Address>,
    /// It starts a run, and so is refused if the job has a pending command.
    pub starts: bool,
    /// Only in a transaction that has locked the row.
    pub definition: Option<Definition>,
    pub progress: Progress,
    /// Each with its number, which rises by one with each record of the row.
    pub records: Vec<(i64, Record)>,
    /// Commands to add, as `Command::SQL` would.
    pub commands: Vec<String>,
}

/// It cannot overflow, whatever is stored.
pub(in crate::jobs) fn next_revision(revision: i64) -> i64 {
    (revision & (i64::MAX >> 1)) + 1
}
