//! What a database has to supply.

use crate::jobs::Error;

/// Parameters are `$1`, `$2` and so on. They are the only way in for anything that a user wrote.
#[derive(Clone, Copy)]
pub(super) enum Param<'a> {
    Int(Option<i64>),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl Param<'_> {
    pub(super) fn int(value: i64) -> Self {
        Param::Int(Some(value))
    }
}

/// One row of a result.
pub(super) trait Columns {
    fn int(&self, column: usize) -> Result<Option<i64>, Error>;
    fn text(&self, column: usize) -> Result<&str, Error>;
    fn bytes(&self, column: usize) -> Result<&[u8], Error>;
}

pub(super) type Reader<'a> = &'a mut dyn FnMut(&dyn Columns) -> Result<(), Error>;

pub(super) trait Connection: Send {
    fn sql(&self) -> &'static Sql;

    /// Lets go of a session that the server has closed. Called only between transactions.
    fn refresh(&mut self) {}

    /// Runs statements that have no parameters and no result.
    fn script(&mut self, sql: &str) -> Result<(), Error>;

    /// Abandons the transaction, in a way that cannot leave it open.
    fn roll_back(&mut self);

    /// Returns how many rows it changed.
    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<usize, Error>;

    fn query(&mut self, sql: &str, params: &[Param], read: Reader) -> Result<(), Error>;

    /// Runs a batch statement for each of the `inputs`, of which there is at least one.
    fn query_each(&mut self, sql: &str, inputs: &[&[Param]], read: Reader) -> Result<(), Error>;

    /// As `query_each`, and says for which of the `inputs` it changed a row.
    fn write_each(&mut self, sql: &str, inputs: &[&[Param]]) -> Result<Vec<bool>, Error>;
}

/// The SQL in which the databases differ.
pub(super) struct Sql {
    pub(super) begin: &'static str,
    /// Counts the tables named `tickwheel_format`.
    pub(super) installed: &'static str,
    /// Makes those that install at the same moment take turns.
    pub(super) lock_install: &'static str,
    pub(super) create_tables: &'static str,
    /// The database's clock, in Unix milliseconds.
    pub(super) now: &'static str,
    pub(super) skip_locked: &'static str,
    pub(super) row_address: &'static str,

    // The rest are batch statements, with the parameters of one input. "A row" is what `Row::read` reads.
    /// `(id)`: a row.
    pub(super) read: &'static str,
    /// `(id)`: a row, which it locks.
    pub(super) lock: &'static str,
    /// `(handler, pace, horizon, limit)`: the `wake_at` and `id` of the oldest free jobs, which it locks.
    pub(super) due: &'static str,
    /// `(id, owner)`: a row, as it is once claimed.
    pub(super) claim: &'static str,
    /// `(id, handler, spec, payload, state, wake_at)`, unless the id is taken.
    pub(super) insert: &'static str,
    /// `(id, handler, spec, payload)`.
    pub(super) redefine: &'static str,
    /// `(id, revision, state, pace, owner, wake_at, ended_at)`, if the row still has that revision.
    pub(super) update: &'static str,
    /// `(job_id, number, recorded_at, record)`.
    pub(super) record: &'static str,
    /// `(job_id, number)`: deletes the records up to that one.
    pub(super) trim: &'static str,
}
