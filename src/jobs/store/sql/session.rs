//! What a SQL database supplies: a way to run statements, and the SQL in which it differs from the other.

use std::borrow::Cow;

use crate::jobs::error::Error;
use crate::jobs::store::row::Address;

/// A parameter. Nothing that a user wrote reaches the database in any other way.
#[derive(Clone, PartialEq)]
pub(in crate::jobs::store) enum Value<'a> {
    Int(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<&'a [u8]>),
    Address(Option<Address>),
}

/// SQL that runs for each of some inputs. `$1`, `$2` and so on are the values of one input.
///
/// SQL for more than one input must come from the [`Dialect`].
pub(in crate::jobs::store) struct Statement<'a> {
    pub sql: String,
    pub inputs: usize,
    /// Those of the first input, then those of the second, and so on.
    pub values: Vec<Value<'a>>,
    #[cfg_attr(not(feature = "jobs"), allow(dead_code, reason = "PostgreSQL's SQL gives the places itself"))]
    pub answer: Answer,
}

/// What rows a statement gives.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::jobs::store) enum Answer {
    Rows,
    /// The place, from 0, of each input that changed no row. There is seldom any.
    Unchanged,
}

impl<'a> Statement<'a> {
    pub fn plain(sql: impl Into<String>) -> Self {
        Statement::once(sql, [])
    }

    pub fn once<const N: usize>(sql: impl Into<String>, input: [Value<'a>; N]) -> Self {
        Statement::each(sql, [input])
    }

    pub fn each<I: IntoIterator<Item = Value<'a>>>(
        sql: impl Into<String>,
        inputs: impl IntoIterator<Item = I>,
    ) -> Self {
        let mut statement = Statement { sql: sql.into(), inputs: 0, values: Vec::new(), answer: Answer::Rows };
        for input in inputs {
            statement.values.extend(input);
            statement.inputs += 1;
        }
        statement
    }

    pub fn answering(self, answer: Answer) -> Self {
        Statement { answer, ..self }
    }

    /// How many values an input has.
    pub fn width(&self) -> usize {
        self.values.len() / self.inputs
    }
}

/// One row of an answer. A null is `None`, and so is a value of another type.
pub(in crate::jobs::store) trait Columns {
    fn int(&self, column: usize) -> Option<i64>;
    /// Of text too.
    fn bytes(&self, column: usize) -> Option<&[u8]>;
}

pub(in crate::jobs::store) type Reader<'a> = &'a mut dyn FnMut(&dyn Columns);

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::jobs::store) enum Purpose {
    Read,
    Write,
    /// Making or upgrading the tables, which takes as long as it takes.
    Install,
}

/// What to do in one round trip, in this order.
pub(in crate::jobs::store) struct Request<'a> {
    pub begin: Option<Purpose>,
    /// Each has at least one input.
    pub statements: Vec<Statement<'a>>,
    pub commit: bool,
}

pub(in crate::jobs::store) trait Session: Send {
    fn dialect(&self) -> &'static Dialect;

    /// Whether the database can store text that is not ASCII, whatever its language.
    fn is_unicode(&self) -> bool;

    /// Passes every row of every statement to `read`. After an error, [`roll_back`](Self::roll_back) is called.
    fn run(&mut self, request: Request, read: Reader) -> Result<(), Error>;

    /// Abandons the transaction, if there is one, in a way that cannot leave it open.
    fn roll_back(&mut self);
}

pub(in crate::jobs::store) struct Dialect {
    /// The rows of a `query`, for each input.
    pub for_each: fn(query: &str) -> String,
    /// Adds a row of these `values` for each input.
    pub insert: fn(into: &str, values: &str) -> String,
    /// As `insert`, unless the `key` is taken, which is the table's first two columns. It answers [`Answer::Unchanged`].
    pub insert_new: fn(into: &str, values: &str, key: &str) -> String,
    /// Changes each input's row, which is at the `address`, if it passes the `check`. It answers [`Answer::Unchanged`].
    pub update: fn(table: &str, set: &str, address: &str, check: &str) -> String,
    /// A condition that holds for the rows that any input finds with `SELECT FROM table WHERE search`.
    pub among: fn(table: &str, search: &str) -> String,

    /// The column that has a row's [`Address`].
    pub address: &'static str,
    /// The database's clock, in Unix nanoseconds.
    pub now: &'static str,
    /// Whether that is another machine's clock.
    pub has_server: bool,
    /// Ends a query that locks its rows.
    pub locking: &'static str,
    /// Ends a query that locks its rows, and passes over those that it cannot.
    pub skipping: &'static str,
    /// Waits for other transactions that have asked for a turn at `$1`, unless all writers take turns anyway.
    pub take_turn: Option<&'static str>,
    /// Tells the listeners the time `$1`, if there can be any.
    pub notify: Option<&'static str>,

    /// Gives a row if the table `tickwheel_format` exists.
    pub is_installed: &'static str,
    /// Keeps nodes of an earlier version from taking or renewing a lease.
    pub lock_nodes: Option<&'static str>,
    /// Makes that table, which is the same in every version.
    pub format_table: &'static str,
    /// Makes the other tables and the view `tickwheel_all_jobs`, with semicolons between.
    pub tables: &'static str,
    /// Makes the changes to those tables since version 2.
    pub changes: &'static str,
    /// Gives each role, on the new tables, the rights that it has on both `tickwheel_old_jobs` and `tickwheel_old_history`.
    pub copy_grants: Option<&'static str>,
    pub folding: Option<Folding>,
}

impl Dialect {
    pub(super) fn select<'a>(
        &self,
        query: &str,
        inputs: impl IntoIterator<Item = impl IntoIterator<Item = Value<'a>>>,
    ) -> Statement<'a> {
        Statement::each((self.for_each)(query), inputs)
    }

    pub(super) fn delete(&self, table: &str, search: &str) -> String {
        format!("DELETE FROM {table} WHERE {}", (self.among)(table, search))
    }

    /// The address of the row that has a `key`.
    pub(super) fn address_of(&self, table: &str, key: &str) -> String {
        format!("(SELECT {} FROM {table} WHERE {key} LIMIT 1)", self.address)
    }

    pub(super) fn update_by_key(&self, table: &str, set: &str, key: &str, check: &str) -> String {
        (self.update)(table, set, &self.address_of(table, key), check)
    }

    /// The conditions under which a job's records are found by index. The first is for those that can be trimmed.
    pub(super) fn record_sets(&self) -> &'static [&'static str] {
        if self.folding.is_some() { &["spec IS NULL", "spec IS NOT NULL"] } else { &["TRUE"] }
    }
}

/// Where rewriting a row means adding it to every index again, a job that ends with its first record leaves
/// `tickwheel_jobs` and is *folded* into that record, which then has a `spec`. A job that is changed later is
/// unfolded for good, since it has no other first record.
pub(in crate::jobs::store) struct Folding {
    /// Folds each input's row, which is at the `address`, if it passes the `check`. The record's `columns` get these `values`,
    /// and the job this `revision` and `state`. It answers [`Answer::Unchanged`].
    pub fold: fn(address: &str, check: &str, columns: &str, values: &str, revision_and_state: &str) -> String,
    /// `(id, shard)`: takes back a row that was just added, if that job is there already, folded. It gives the place.
    pub take_back: &'static str,
    /// `(id)`.
    pub unfold: &'static str,
}
