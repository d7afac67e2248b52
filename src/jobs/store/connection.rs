//! What a database has to supply. A store reads, locks and writes rows; it decides nothing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::row::{Address, Key, Lane, NodeId, Row, Write};
use crate::jobs::error::Error;
use crate::jobs::record::{Cursor, Record, RecordQuery};

/// How many due rows at the front of each queue are searched for claimed ones.
pub(super) const FRONT: usize = 250;
/// And how many of those that are not due. A claimed row is among them only after a step back of the clock, and every
/// node reads them all the time.
pub(super) const LATER_FRONT: usize = 8;

/// Is given the time that was announced.
pub(in crate::jobs) type Listener = Box<dyn Fn(Timestamp) + Send + Sync>;

/// An opened store, whose tables exist and have the present format.
pub(in crate::jobs) trait Backend: Send + Sync {
    /// A connection for one thread. It connects when it is first used, and again after any failure. Connections may
    /// share a session, if each has it to itself from `begin` to the end of the transaction.
    fn connection(&self) -> Box<dyn Connection>;

    /// Calls `wake` soon after another node commits a write that [announces](Connection::announce) itself, until the
    /// backend is dropped. Nodes also poll, so a call may be lost or needless.
    fn listen(&self, _wake: Listener) {}
}

/// Outside a transaction each operation is atomic and durable by itself. Inside one, each sees what others had
/// committed when it began. After an error nothing is known: the operation may have been committed, or may yet be.
///
/// Lists of ids and keys are sorted and have no repeats. They may be empty, or have 50,000 items. A transaction does
/// all its `insert`s of shard 0 before it locks, so two cannot deadlock if each operation goes in the order given.
///
/// A claim changes nothing that is indexed, so a *claimed* row keeps its place in its queue until it is next written.
/// Only then can it be found by its owner wherever it is. Meanwhile `owned` and `stranded` see it if it is among the
/// [`FRONT`] of its queue, which it comes to no later than its turn to run, or if its `counted_at` shows a step back.
pub(in crate::jobs) trait Connection: Send {
    fn begin(&mut self) -> Result<(), Error>;
    fn commit(&mut self) -> Result<(), Error>;
    /// Abandons the transaction, if there is one, in a way that cannot leave it open.
    fn roll_back(&mut self);

    /// Reads the clock and looks for commands. It only reads, and precedes each poll and each batch of calls.
    fn peek(&mut self) -> Result<Peek, Error>;

    /// Adds each row whose key is not taken, even by a row that has ended, and says which those were. Nobody else can
    /// add or change them before the transaction ends. Only called in one. The rows have no owner.
    /// While a server is busy with them, it may call `meanwhile`.
    fn insert(&mut self, rows: &[Row], meanwhile: &mut dyn FnMut()) -> Result<Vec<bool>, Error>;

    /// Every shard's row of these jobs, ended or not, in any order.
    fn read(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error>;

    /// As `read`, and nobody else can change the rows before the transaction ends. Only called in one.
    fn lock(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error>;

    /// Makes each write whose row still has its `revision` and `held_by`, and says which those were. The row, records
    /// and command of a write go together. The row's revision becomes the [next](super::row::next_revision), and its
    /// `claimed_at` is cleared.
    ///
    /// A row that has ended is only written by a transaction that has locked it. A job need keep only the newest
    /// `kept` records of each shard; up to 64 more may stay.
    fn write(&mut self, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error>;

    /// Tells the other nodes' listeners of jobs that are due `from` a time on, once the transaction commits if there is
    /// one. It need not be durable. A transaction does so at most once.
    fn announce(&mut self, _from: Timestamp) -> Result<(), Error> {
        Ok(())
    }

    /// For each claim, takes the oldest rows that have no owner, a `wake_at` no later than `now` and no pending
    /// command. Rows that others have locked are passed over. It takes nothing unless `node` is registered.
    ///
    /// Each row gets `node` as its owner, `now` as its `claimed_at` and the next revision, and is passed so to `take`, in
    /// any order and perhaps before the commit. For most rows that commit is also the start of a run.
    fn claim(&mut self, node: NodeId, now: Timestamp, claims: &[Claim], take: Taker) -> Result<(), Error>;

    /// Each queue of these handlers, or of all, that has a row with no owner and a `wake_at` of `from` or later. Counts
    /// those that are due by `now`, but no more than `count_to` of each queue, which is often 0.
    fn queues(
        &mut self,
        handlers: Option<&[Arc<str>]>,
        from: Timestamp,
        now: Timestamp,
        count_to: usize,
    ) -> Result<Vec<Head>, Error>;

    /// How many rows of each of these handlers have an owner, in the same order. Of claimed rows it counts only those
    /// whose `wake_at` is in a range, and it may read all the rows there.
    fn load(&mut self, handlers: &[Arc<str>], from: Timestamp, now: Timestamp) -> Result<Vec<usize>, Error>;

    /// The key and revision of each row that `node` owns. A `counted_at` after `counted_after` shows a step back.
    /// With no such time the queues are not searched, so claimed rows are left out.
    fn owned(&mut self, node: NodeId, counted_after: Option<Timestamp>) -> Result<Vec<(Key, i64)>, Error>;

    /// Up to `limit` rows that need repair: those whose owner is not registered, and those with no owner whose
    /// `counted_at` is later than `counted_after`. It only reads, and runs once a second on every node.
    fn stranded(&mut self, counted_after: Timestamp, limit: usize) -> Result<Vec<Row>, Error>;

    /// The rows, ended or not, of the first `limit` ids that sort after `id` as bytes, in order of key.
    fn page(&mut self, id: &str, limit: usize) -> Result<Vec<Row>, Error>;

    /// The ids of a group's jobs. Another transaction that asks for the same group waits for this one to end. Only
    /// called in one, before any `insert`.
    fn members(&mut self, group: &str) -> Result<Vec<String>, Error>;

    /// The oldest `limit` pending commands, by number, or fewer if they are large; and whether there may be more.
    /// Another transaction that asks for commands waits for this one to end. Only called in one, first. Bytes that
    /// are not UTF-8 are replaced.
    fn commands(&mut self, limit: usize) -> Result<(Vec<(i64, String)>, bool), Error>;

    /// Deletes the commands that were `applied`. Those `refused` stay, with the reason, but are no longer pending.
    fn close_commands(&mut self, applied: &[i64], refused: &[(i64, String)]) -> Result<(), Error>;

    /// Adds a node whose lease runs out after `lease`, by the database's clock. The id is random, and never used twice.
    fn register(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<(), Error>;

    /// Sets the node's lease and description anew, even if the lease has run out. False if it is not registered.
    fn renew(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<bool, Error>;

    /// Deletes the nodes whose leases have run out, but for `own` and any that it would have to wait for.
    fn expire(&mut self, own: NodeId) -> Result<(), Error>;

    /// Leaves each of these nodes no more of its lease than that is long. Only a step back of the clock gives it more,
    /// so a store whose leases are on a steady clock has nothing to do.
    fn limit_leases(&mut self, _leases: &[(NodeId, Duration)]) -> Result<(), Error> {
        Ok(())
    }

    /// Deletes a node, if it is there.
    fn deregister(&mut self, node: NodeId) -> Result<(), Error>;

    /// The nodes whose leases have not run out, each with its description.
    fn nodes(&mut self) -> Result<Vec<(NodeId, String)>, Error>;

    /// The value of each name, in the same order.
    fn values(&mut self, names: &[&str]) -> Result<Vec<Option<String>>, Error>;

    /// Sets each name that still has its old value. Those that others are setting may be passed over.
    fn swap(&mut self, swaps: &[Swap]) -> Result<(), Error>;

    /// The newest `limit` records of each of a job's shards, in any order, each with its number.
    fn history(&mut self, id: &str, limit: usize) -> Result<Vec<(i64, Record)>, Error>;

    /// The first `query.limit` records that [match](RecordQuery::matches), in falling order of their [`Cursor`].
    fn records(&mut self, query: &RecordQuery) -> Result<Vec<(Cursor, Record)>, Error>;

    /// Deletes about `limit` of the records and rows whose `ended_at` is `before` a time, and of the commands refused
    /// before it. A row's records go no later than it does. Says whether there may be more.
    fn prune(&mut self, before: Timestamp, limit: usize) -> Result<bool, Error>;
}

pub(in crate::jobs) type Taker<'a> = &'a mut dyn FnMut(Row, Address);

#[derive(Clone, Copy, Debug)]
pub(in crate::jobs) struct Peek {
    /// The server's clock, if the database has a server.
    pub now: Option<Timestamp>,
    /// The highest number of a pending command.
    pub last_command: Option<i64>,
}

/// The jobs of one handler in one lane, in order of `wake_at`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::jobs) struct Queue {
    pub handler: Arc<str>,
    pub lane: Lane,
}

/// Up to `limit` rows of a queue, whose `wake_at` is `from` or later.
///
/// PostgreSQL keeps the index entries of all the jobs that have left a queue until its next vacuum. A search that knows
/// where to start is spared them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::jobs) struct Claim {
    pub queue: Queue,
    pub from: Timestamp,
    pub limit: usize,
}

/// The first job that waits in a queue.
#[derive(Clone, Debug)]
pub(in crate::jobs) struct Head {
    pub queue: Queue,
    pub wake_at: Timestamp,
    pub due: usize,
}

#[derive(Clone, Debug)]
pub(in crate::jobs) struct Swap {
    pub name: String,
    /// `None` if the name must be new.
    pub old: Option<String>,
    pub new: String,
}
