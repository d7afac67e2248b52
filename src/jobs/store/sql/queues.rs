//! Claiming rows from their queues, and finding the rows that have been claimed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::columns::{NO_COMMAND, ROW, int, read_row, text, time};
use super::session::{Columns, Statement, Value};
use super::transaction::Transactor;
use crate::jobs::error::Error;
use crate::jobs::store::connection::{Claim, FRONT, Head, LATER_FRONT, Queue, Taker};
use crate::jobs::store::row::{Address, Key, Lane, NodeId, Row};

const QUEUE: &str = "handler = $1 AND lane = $2";

pub(super) fn claim(
    db: &mut Transactor,
    node: NodeId,
    now: Timestamp,
    claims: &[Claim],
    take: Taker,
) -> Result<(), Error> {
    let dialect = db.dialect();
    let due = format!(
        "handler = $3 AND lane = $4 AND wakes_at BETWEEN $6 AND $2 AND owner IS NULL
         AND (NOT EXISTS (SELECT 1 FROM tickwheel_commands) OR {NO_COMMAND})
         ORDER BY wakes_at LIMIT $5 {}",
        dialect.skipping
    );
    let sql = format!(
        "UPDATE tickwheel_jobs SET owner = $1, claimed_at = $2, revision = (revision & {}) + 1
         WHERE EXISTS (SELECT 1 FROM tickwheel_nodes WHERE id = $1) AND {} RETURNING {ROW}, {}",
        i64::MAX >> 1,
        (dialect.among)("tickwheel_jobs", &due),
        dialect.address,
    );
    let inputs = claims.iter().map(|Claim { queue, from, limit }| {
        [int(node), time(now), text(&queue.handler), int(queue.lane as i64), int(*limit), time(*from)]
    });
    let (claim, after_row) = ([Statement::each(sql, inputs)], ROW.split(',').count());
    let read = |row: &dyn Columns| (read_row(row), Address(row.number(after_row)));
    let mut take = |(row, address)| take(row, address);
    if dialect.has_server {
        db.change(claim, |row| take(read(row))).map(drop)
    } else {
        // Other sessions are waiting for the file.
        db.change(claim, read).map(|rows| rows.into_iter().for_each(take))
    }
}

pub(super) fn heads(
    db: &mut Transactor,
    handlers: Option<&[Arc<str>]>,
    from: Timestamp,
    now: Timestamp,
    count_to: usize,
) -> Result<Vec<Head>, Error> {
    let dialect = db.dialect();
    let Some(handlers) = handlers else {
        let all = queued_handlers(db)?;
        return heads(db, Some(&all), from, now, count_to);
    };
    let waiting = format!("FROM tickwheel_jobs WHERE {QUEUE} AND owner IS NULL AND wakes_at");
    let head = format!(
        "SELECT handler, lane, wakes_at,
             (SELECT count(*) FROM (SELECT 1 {waiting} BETWEEN head.wakes_at AND $4 LIMIT $5) due)
         FROM (SELECT handler, lane, wakes_at {waiting} >= $3 ORDER BY wakes_at LIMIT 1) head"
    );
    let inputs = each_queue(handlers, [time(from), time(now), int(count_to)]);
    db.query([dialect.select(&head, inputs)], |row| Head {
        queue: Queue { handler: row.string(0).into(), lane: row.lane(1) },
        wake_at: row.time(2).unwrap_or_default(),
        due: row.number(3) as usize,
    })
}

pub(super) fn load(
    db: &mut Transactor,
    handlers: &[Arc<str>],
    from: Timestamp,
    now: Timestamp,
) -> Result<Vec<usize>, Error> {
    let dialect = db.dialect();
    let claimed =
        format!("SELECT $1 AS handler, count(owner) FROM tickwheel_jobs WHERE {QUEUE} AND wakes_at BETWEEN $3 AND $4");
    let written = format!(
        "{} SELECT handler, count(*) FROM tickwheel_jobs
         WHERE indexed_owner IS NOT NULL AND indexed_owner IN (SELECT value FROM found) GROUP BY handler",
        distinct("indexed_owner", "indexed_owner IS NOT NULL")
    );
    let both = [dialect.select(&claimed, each_queue(handlers, [time(from), time(now)])), Statement::plain(written)];
    let counts = db.query(both, |row| (row.string(0), row.number(1) as usize))?;
    let load = |handler: &str| counts.iter().filter(|(of, _)| of == handler).map(|(_, count)| count).sum();
    Ok(handlers.iter().map(|handler| load(handler)).collect())
}

pub(super) fn owned(
    db: &mut Transactor,
    node: NodeId,
    counted_after: Option<Timestamp>,
) -> Result<Vec<(Key, i64)>, Error> {
    let dialect = db.dialect();
    let select = "SELECT id, shard, revision FROM";
    let handlers = if counted_after.is_some() { queued_handlers(db)? } else { Vec::new() };
    let front = format!("{select} {} WHERE owner = $3", front());
    let ahead = format!("{select} tickwheel_jobs WHERE counted_at > $2 AND owner = $1");
    let searches = [
        dialect.select(&front, each_queue(&handlers, [int(node), time(counted_after)])),
        Statement::each(ahead, counted_after.map(|at| [int(node), time(at)])),
        Statement::once(format!("{select} tickwheel_jobs WHERE indexed_owner = $1"), [int(node)]),
    ];
    let owned = db.query(searches, |row| (row.key(), row.number(2)))?;
    Ok(BTreeMap::from_iter(owned).into_iter().collect())
}

pub(super) fn stranded(db: &mut Transactor, counted_after: Timestamp, limit: usize) -> Result<Vec<Row>, Error> {
    let dialect = db.dialect();
    let (handlers, unregistered) = (queued_handlers(db)?, "NOT IN (SELECT id FROM tickwheel_nodes)");
    let front = format!("SELECT {ROW} FROM {} WHERE owner IS NOT NULL AND owner {unregistered} LIMIT $3", front());
    let ahead = format!(
        "SELECT {ROW} FROM tickwheel_jobs WHERE counted_at > $2 AND (owner IS NULL OR owner {unregistered}) LIMIT $1"
    );
    let written = format!(
        "{} SELECT {ROW} FROM tickwheel_jobs WHERE indexed_owner IS NOT NULL
         AND indexed_owner IN (SELECT value FROM found WHERE value {unregistered}) LIMIT $1",
        distinct("indexed_owner", "indexed_owner IS NOT NULL")
    );
    let searches = [
        dialect.select(&front, each_queue(&handlers, [int(limit), time(counted_after)])),
        Statement::once(ahead, [int(limit), time(counted_after)]),
        Statement::once(written, [int(limit)]),
    ];
    let rows = db.query(searches, read_row)?.into_iter().map(|row| (row.key.clone(), row));
    Ok(BTreeMap::from_iter(rows).into_values().take(limit).collect())
}

/// Those that have a job in a queue.
fn queued_handlers(db: &mut Transactor) -> Result<Vec<Arc<str>>, Error> {
    let sql =
        format!("{} SELECT value FROM found WHERE value IS NOT NULL", distinct("handler", "wakes_at IS NOT NULL"));
    db.query([Statement::plain(sql)], |row| row.string(0).into())
}

/// Starts a query with the table `found`, whose column `value` has each value of an indexed column of `tickwheel_jobs`,
/// and then a null. It steps from each to the next, whatever the number of rows between.
fn distinct(column: &str, indexed: &str) -> String {
    let first = |after: &str| {
        format!("(SELECT {column} FROM tickwheel_jobs WHERE {indexed} {after} ORDER BY {column} LIMIT 1)")
    };
    let (first, next) = (first(""), first(&format!("AND {column} > value")));
    format!(
        "WITH RECURSIVE found (value) AS (SELECT {first} UNION ALL SELECT {next} FROM found WHERE value IS NOT NULL)"
    )
}

/// An input for each of the handlers' queues: what [`QUEUE`] needs, and then the `rest`.
fn each_queue<'a, const N: usize>(
    handlers: &'a [Arc<str>],
    rest: [Value<'a>; N],
) -> impl Iterator<Item = impl Iterator<Item = Value<'a>>> {
    let queues = handlers.iter().flat_map(|handler| Lane::ALL.map(|lane| [text(handler), int(lane as i64)]));
    queues.map(move |queue| queue.into_iter().chain(rest.clone()))
}

/// The [`FRONT`] of a [`QUEUE`] up to the time `$4`, and its [`LATER_FRONT`], as a table.
fn front() -> String {
    let first = |times, rows| {
        let query = format!("SELECT * FROM tickwheel_jobs WHERE {QUEUE} AND {times} ORDER BY wakes_at LIMIT {rows}");
        format!("SELECT * FROM ({query}) part")
    };
    format!("({} UNION ALL {}) front", first("wakes_at <= $4", FRONT), first("wakes_at > $4", LATER_FRONT))
}
