//! Each operation of a [`Connection`].
//!
//! Every search names the columns of exactly one index. A queue's size changes far faster than its statistics, so a
//! planner that had a choice would sooner or later choose badly.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::columns::{
    OUTCOMES, RECORD, ROW, definition_values, free_text, insert_records, int, key_values, parameters, progress_values,
    read_record, read_row, record_values, row_values, text, time,
};
use super::session::{Answer, Columns, Dialect, Purpose, Session, Statement, Value};
use super::transaction::Transactor;
use crate::jobs::error::Error;
use crate::jobs::record::{Cursor, Record, RecordQuery};
use crate::jobs::store::connection::{Claim, Connection, FRONT, Head, Peek, Queue, Swap, Taker};
use crate::jobs::store::row::{Address, Key, Lane, NodeId, Row, Write, next_revision};

/// A job's history is cut back to its bound once in this many records.
const TRIM_EVERY: i64 = 64;

/// An insert of this many rows is worth a gamble.
const LARGE_INSERT: usize = 500;

const KEY: &str = "id = $1 AND shard = $2";
const QUEUE: &str = "handler = $1 AND lane = $2";

/// Whether a row of `tickwheel_jobs` has no pending command. As `NOT EXISTS` it could become a scan of all commands.
const NO_COMMAND: &str = "(SELECT 1 FROM tickwheel_commands WHERE job_id = tickwheel_jobs.id LIMIT 1) IS NULL";

pub(in crate::jobs::store) struct Tables {
    db: Transactor,
    dialect: &'static Dialect,
    /// What the transaction is to tell the listeners.
    announces: Option<Timestamp>,
    /// Whether every row of the last large insert was new.
    expects_new: bool,
}

impl Tables {
    pub fn on(session: impl Session + 'static) -> Box<dyn Connection> {
        let db = Transactor::new(Box::new(session));
        Box::new(Tables { dialect: db.dialect(), db, announces: None, expects_new: false })
    }

    fn select<'a>(
        &self,
        query: &str,
        inputs: impl IntoIterator<Item = impl IntoIterator<Item = Value<'a>>>,
    ) -> Statement<'a> {
        Statement::each((self.dialect.select)(query), inputs)
    }

    fn delete(&self, table: &str, search: &str) -> String {
        format!("DELETE FROM {table} WHERE {}", (self.dialect.among)(table, search))
    }

    /// The address of the row that has a `key`.
    fn address_of(&self, table: &str, key: &str) -> String {
        format!("(SELECT {} FROM {table} WHERE {key} LIMIT 1)", self.dialect.address)
    }

    fn update(&self, table: &str, set: &str, key: &str, check: &str) -> String {
        (self.dialect.update)(table, set, &self.address_of(table, key), check)
    }

    /// Those that have a job in a queue.
    fn handlers(&mut self) -> Result<Vec<Arc<str>>, Error> {
        let sql =
            format!("{} SELECT value FROM found WHERE value IS NOT NULL", distinct("handler", "wakes_at IS NOT NULL"));
        self.db.query([Statement::plain(sql)], |row| row.string(0).into())
    }

    fn take_turn(&self, name: String) -> Option<Statement<'static>> {
        self.dialect.take_turn.map(|sql| Statement::once(sql, [Value::Text(Some(name.into()))]))
    }

    /// The conditions under which a job's records are found by index. The first is for those that can be trimmed.
    fn record_sets(&self) -> &'static [&'static str] {
        if self.dialect.folding.is_some() { &["spec IS NULL", "spec IS NOT NULL"] } else { &["TRUE"] }
    }

    /// Changes the rows, and says for which of the `writes` it could.
    fn write_rows(&mut self, writes: &[Write], folds: &[bool]) -> Result<Vec<bool>, Error> {
        let address = format!("coalesce($3, {})", self.address_of("tickwheel_jobs", KEY));
        // Another row may have come to the address. `IS TRUE` keeps the planner from using the key's index for this.
        let check = format!(
            "({KEY}) IS TRUE AND revision = $4 AND coalesce(owner = $5, owner IS NULL AND $5 IS NULL)
             AND ($6 = 0 OR {NO_COMMAND})"
        );
        let condition = |write| {
            let &Write { ref key, address, revision, held_by, starts, .. } = write;
            let rest = [
                Value::Address(address),
                int(revision),
                Value::Int(held_by),
                int(starts),
                int(next_revision(revision)),
            ];
            key_values(key).into_iter().chain(rest)
        };
        let (folded, updated): (Vec<usize>, Vec<usize>) = (0..writes.len()).partition(|&place| folds[place]);
        let mut made = vec![false; writes.len()];
        if !folded.is_empty() && !updated.is_empty() {
            // Two statements would take their locks out of order, and could deadlock with a call.
            let lock = format!(
                "SELECT 1 FROM tickwheel_jobs WHERE {} = {address} {}",
                self.dialect.address, self.dialect.locking
            );
            self.db.execute([self.select(&lock, writes.iter().map(|write| condition(write).take(3)))])?;
        }

        let mut set = "revision = $7, claimed_at = NULL, owner = $8, indexed_owner = $8, state = $9, lane = $10, \
                       wakes_at = $11, counted_at = $12, ended_at = $13"
            .to_owned();
        if writes.iter().any(|write| write.definition.is_some()) {
            set += ", handler = coalesce($14, handler), job_group = CASE WHEN $14 IS NULL THEN job_group ELSE $15 END, \
                    spec = coalesce($16, spec), payload = coalesce($17, payload)";
        }
        let inputs = updated.iter().map(|&place| &writes[place]).map(|write| {
            condition(write).chain(progress_values(&write.progress)).chain(definition_values(write.definition.as_ref()))
        });
        let update = Statement::each((self.dialect.update)("tickwheel_jobs", &set, &address, &check), inputs);
        self.db.change([update.answering(Answer::Changed)], |row| made[updated[place(row)]] = true)?;

        if let Some(folding) = &self.dialect.folding {
            let unicode = self.db.is_unicode();
            let inputs = folded.iter().map(|&place| &writes[place]).map(|write| {
                let (number, record) = &write.records[0];
                // The record starts with the key, which the input has already.
                let record = record_values(&write.key, *number, record, unicode).into_iter().skip(2);
                condition(write).chain([text(&write.progress.state)]).chain(record)
            });
            let values = format!("$1, $2, {}", parameters(RECORD, 7).splitn(3, ", ").last().unwrap_or_default());
            let fold = Statement::each((folding.fold)(&address, &check, RECORD, &values, "$7, $8"), inputs);
            self.db.change([fold.answering(Answer::Changed)], |row| made[folded[place(row)]] = true)?;
        }
        Ok(made)
    }
}

fn place(answer: &dyn Columns) -> usize {
    answer.number(0) as usize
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

/// The [`FRONT`] of a [`QUEUE`], as a table.
fn front() -> String {
    format!(
        "(SELECT * FROM tickwheel_jobs WHERE {QUEUE} AND wakes_at IS NOT NULL ORDER BY wakes_at LIMIT {FRONT}) front"
    )
}

fn lease_values(node: NodeId, about: &str, lease: Duration) -> [Value<'_>; 3] {
    [int(node), text(about), int(lease.as_nanos())]
}

impl Connection for Tables {
    fn begin(&mut self) -> Result<(), Error> {
        self.announces = None;
        self.db.begin(Purpose::Write);
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.db.commit(self.dialect.notify.zip(self.announces).map(|(sql, from)| Statement::once(sql, [time(from)])))
    }

    fn roll_back(&mut self) {
        self.db.roll_back();
    }

    fn peek(&mut self) -> Result<Peek, Error> {
        let now = if self.dialect.has_server { self.dialect.now } else { "NULL" };
        let sql = format!("SELECT {now}, (SELECT number FROM tickwheel_commands ORDER BY number DESC LIMIT 1)");
        let peeks =
            self.db.query([Statement::plain(sql)], |row| Peek { now: row.time(0), last_command: row.int(1) })?;
        Ok(peeks[0])
    }

    fn insert(&mut self, rows: &[Row]) -> Result<Vec<bool>, Error> {
        // Looking for each key first costs a server a third more. If one is taken after all, the transaction fails
        // with `Retry::AtOnce`, and its next try looks.
        let is_large = rows.len() >= LARGE_INSERT && self.dialect.has_server;
        let (into, values) = (format!("tickwheel_jobs ({ROW})"), parameters(ROW, 1));
        let sql = if is_large && mem::take(&mut self.expects_new) {
            (self.dialect.insert)(&into, &values)
        } else {
            (self.dialect.insert_new)(&into, &values, "id, shard")
        };
        let insert = Statement::each(sql, rows.iter().map(row_values)).answering(Answer::Unchanged);
        // Afterwards, because the insert may have waited for the very transaction that folded the job.
        let keys = rows.iter().map(|row| key_values(&row.key));
        let take_back = self.dialect.folding.as_ref().map(|folding| Statement::each(folding.take_back, keys));
        let mut added = vec![true; rows.len()];
        self.db.change([insert].into_iter().chain(take_back), |row| added[place(row)] = false)?;
        self.expects_new |= is_large && !added.contains(&false);
        Ok(added)
    }

    fn read(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        let query = format!("SELECT {ROW} FROM tickwheel_all_jobs WHERE id = $1");
        self.db.query([self.select(&query, ids.iter().map(|id| [text(id)]))], read_row)
    }

    fn lock(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        let inputs = || ids.iter().map(|id| [text(id)]);
        let lock = |columns| {
            format!("SELECT {columns} FROM tickwheel_jobs WHERE id = $1 ORDER BY shard {}", self.dialect.locking)
        };
        let mut statements = Vec::new();
        if let Some(folding) = &self.dialect.folding {
            // Once those that are not folded are locked, none can become so.
            statements = vec![self.select(&lock("NULL::text"), inputs()), Statement::each(folding.unfold, inputs())];
        }
        statements.push(self.select(&lock(ROW), inputs()));
        let rows = self.db.change(statements, |row| row.bytes(0).is_some().then(|| read_row(row)))?;
        Ok(rows.into_iter().flatten().collect())
    }

    fn write(&mut self, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error> {
        let alone = !self.db.is_inside();
        // A transaction might write the row again.
        let can_fold = alone && self.dialect.folding.is_some();
        // An end that rests on a reading of the clock stays where `stranded` can find it.
        let ends_at_once = |Write { progress, records, .. }: &Write| {
            progress.ended_at.is_some() && progress.counted_at.is_none() && matches!(records[..], [(1, _)])
        };
        let folds: Vec<_> = writes.iter().map(|write| can_fold && ends_at_once(write)).collect();
        // One statement is a transaction by itself, and that saves a round trip.
        let only_folds = !folds.contains(&false) && writes.iter().all(|write| write.commands.is_empty());
        if alone && !only_folds {
            self.db.begin(Purpose::Write);
        }
        let made = self.write_rows(writes, &folds)?;

        let (mut records, mut full, mut commands) = (Vec::new(), Vec::new(), Vec::new());
        let (kept, unicode) = (kept as i64, self.db.is_unicode());
        for ((write, _), folded) in writes.iter().zip(&made).zip(folds).filter(|((_, made), _)| **made) {
            for &(number, ref record) in write.records.iter().filter(|_| !folded) {
                records.push(record_values(&write.key, number, record, unicode));
                if number % TRIM_EVERY == 0 && number > kept {
                    full.push([text(&write.key.id), int(write.key.shard), int(number - kept)]);
                }
            }
            commands.extend(write.commands.iter().map(|command| [text(command)]));
        }
        let surplus = format!("job_id = $1 AND shard = $2 AND number <= $3 AND {}", self.record_sets()[0]);
        let rest = [
            Statement::each(insert_records(self.dialect), records),
            Statement::each(self.delete("tickwheel_history", &surplus), full),
            Statement::each((self.dialect.insert)("tickwheel_commands (command)", "$1"), commands),
        ];
        if alone { self.db.commit(rest) } else { self.db.execute(rest) }?;
        Ok(made)
    }

    fn announce(&mut self, from: Timestamp) -> Result<(), Error> {
        self.announces = Some(from);
        if self.db.is_inside() { Ok(()) } else { self.commit() }
    }

    fn claim(&mut self, node: NodeId, now: Timestamp, claims: &[Claim], take: Taker) -> Result<(), Error> {
        let due = format!(
            "handler = $3 AND lane = $4 AND wakes_at BETWEEN $6 AND $2 AND owner IS NULL
             AND (NOT EXISTS (SELECT 1 FROM tickwheel_commands) OR {NO_COMMAND})
             ORDER BY wakes_at LIMIT $5 {}",
            self.dialect.skipping
        );
        let sql = format!(
            "UPDATE tickwheel_jobs SET owner = $1, claimed_at = $2, revision = (revision & {}) + 1
             WHERE EXISTS (SELECT 1 FROM tickwheel_nodes WHERE id = $1) AND {} RETURNING {ROW}, {}",
            i64::MAX >> 1,
            (self.dialect.among)("tickwheel_jobs", &due),
            self.dialect.address,
        );
        let inputs = claims.iter().map(|Claim { queue, from, limit }| {
            [int(node), time(now), text(&queue.handler), int(queue.lane as i64), int(*limit), time(*from)]
        });
        let after_row = ROW.split(',').count();
        self.db
            .change([Statement::each(sql, inputs)], |row| take(read_row(row), Address(row.number(after_row))))
            .map(drop)
    }

    fn queues(
        &mut self,
        handlers: Option<&[Arc<str>]>,
        from: Timestamp,
        now: Timestamp,
        count_to: usize,
    ) -> Result<Vec<Head>, Error> {
        let Some(handlers) = handlers else {
            let all = self.handlers()?;
            return self.queues(Some(&all), from, now, count_to);
        };
        let waiting = format!("FROM tickwheel_jobs WHERE {QUEUE} AND owner IS NULL AND wakes_at");
        let head = format!(
            "SELECT handler, lane, wakes_at,
                 (SELECT count(*) FROM (SELECT 1 {waiting} BETWEEN head.wakes_at AND $4 LIMIT $5) due)
             FROM (SELECT handler, lane, wakes_at {waiting} >= $3 ORDER BY wakes_at LIMIT 1) head"
        );
        let inputs = each_queue(handlers, [time(from), time(now), int(count_to)]);
        self.db.query([self.select(&head, inputs)], |row| Head {
            queue: Queue { handler: row.string(0).into(), lane: row.lane(1) },
            wake_at: row.time(2).unwrap_or_default(),
            due: row.number(3) as usize,
        })
    }

    fn load(&mut self, handlers: &[Arc<str>], now: Timestamp) -> Result<Vec<usize>, Error> {
        let claimed =
            format!("SELECT $1 AS handler, count(owner) FROM tickwheel_jobs WHERE {QUEUE} AND wakes_at <= $3");
        let written = format!(
            "{} SELECT handler, count(*) FROM tickwheel_jobs
             WHERE indexed_owner IS NOT NULL AND indexed_owner IN (SELECT value FROM found) GROUP BY handler",
            distinct("indexed_owner", "indexed_owner IS NOT NULL")
        );
        let both = [self.select(&claimed, each_queue(handlers, [time(now)])), Statement::plain(written)];
        let counts = self.db.query(both, |row| (row.string(0), row.number(1) as usize))?;
        let load = |handler: &str| counts.iter().filter(|(of, _)| of == handler).map(|(_, count)| count).sum();
        Ok(handlers.iter().map(|handler| load(handler)).collect())
    }

    fn owned(&mut self, node: NodeId, counted_after: Timestamp) -> Result<Vec<(Key, i64)>, Error> {
        let (handlers, select) = (self.handlers()?, "SELECT id, shard, revision FROM");
        let front = format!("{select} {} WHERE owner = $3", front());
        let searches = [
            self.select(&front, each_queue(&handlers, [int(node)])),
            Statement::once(
                format!("{select} tickwheel_jobs WHERE counted_at > $2 AND owner = $1"),
                [int(node), time(counted_after)],
            ),
            Statement::once(format!("{select} tickwheel_jobs WHERE indexed_owner = $1"), [int(node)]),
        ];
        let owned = self.db.query(searches, |row| (row.key(), row.number(2)))?;
        Ok(BTreeMap::from_iter(owned).into_iter().collect())
    }

    fn stranded(&mut self, counted_after: Timestamp, limit: usize) -> Result<Vec<Row>, Error> {
        let (handlers, unregistered) = (self.handlers()?, "NOT IN (SELECT id FROM tickwheel_nodes)");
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
            self.select(&front, each_queue(&handlers, [int(limit)])),
            Statement::once(ahead, [int(limit), time(counted_after)]),
            Statement::once(written, [int(limit)]),
        ];
        let rows = self.db.query(searches, read_row)?.into_iter().map(|row| (row.key.clone(), row));
        Ok(BTreeMap::from_iter(rows).into_values().take(limit).collect())
    }

    fn page(&mut self, id: &str, limit: usize) -> Result<Vec<Row>, Error> {
        let ids = "SELECT DISTINCT id FROM tickwheel_all_jobs WHERE id > $1 ORDER BY id LIMIT $2";
        let sql = format!(
            "SELECT {ROW} FROM tickwheel_all_jobs WHERE id > $1 AND id <= (SELECT max(id) FROM ({ids}) page) ORDER BY id, shard"
        );
        self.db.query([Statement::once(sql, [text(id), int(limit)])], read_row)
    }

    fn members(&mut self, group: &str) -> Result<Vec<String>, Error> {
        self.db.execute(self.take_turn(format!("group {group}")))?;
        let sql = "SELECT id FROM tickwheel_jobs WHERE job_group = $1";
        let mut ids = self.db.query([Statement::once(sql, [text(group)])], |row| row.string(0))?;
        ids.sort_unstable();
        ids.dedup();
        Ok(ids)
    }

    fn commands(&mut self, limit: usize) -> Result<Vec<(i64, String)>, Error> {
        self.db.execute(self.take_turn("commands".to_owned()))?;
        let sql = "SELECT number, command FROM tickwheel_commands ORDER BY number LIMIT $1";
        self.db.query([Statement::once(sql, [int(limit)])], |row| (row.number(0), row.string(1)))
    }

    fn close_commands(&mut self, applied: &[i64], refused: &[(i64, String)]) -> Result<(), Error> {
        let command = "(SELECT command FROM tickwheel_commands WHERE number = $1)";
        let keep =
            (self.dialect.insert)("tickwheel_refused_commands", &format!("$1, {command}, {}, $2", self.dialect.now));
        let unicode = self.db.is_unicode();
        let closed: Vec<_> = applied.iter().chain(refused.iter().map(|(number, _)| number)).collect();
        // A gap may be a command that has yet to commit.
        let ranges = closed.chunk_by(|a, b| a.checked_add(1) == Some(**b));
        let ranges = ranges.map(|numbers| [int(*numbers[0]), int(*numbers[numbers.len() - 1])]);
        self.db.execute([
            Statement::each(
                keep,
                refused.iter().map(|(number, reason)| [int(*number), free_text(Some(reason), unicode)]),
            ),
            Statement::each(self.delete("tickwheel_commands", "number BETWEEN $1 AND $2"), ranges),
        ])
    }

    fn register(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<(), Error> {
        let sql =
            format!("INSERT INTO tickwheel_nodes (id, about, expires_at) VALUES ($1, $2, {} + $3)", self.dialect.now);
        self.db.execute([Statement::once(sql, lease_values(node, about, lease))])
    }

    fn renew(&mut self, node: NodeId, about: &str, lease: Duration) -> Result<bool, Error> {
        let now = self.dialect.now;
        let sql = format!("UPDATE tickwheel_nodes SET about = $2, expires_at = {now} + $3 WHERE id = $1 RETURNING id");
        Ok(!self.db.change([Statement::once(sql, lease_values(node, about, lease))], |_| ())?.is_empty())
    }

    fn expire(&mut self, own: NodeId) -> Result<(), Error> {
        let expired = format!("id <> $1 AND expires_at < {} {}", self.dialect.now, self.dialect.skipping);
        self.db.execute([Statement::once(self.delete("tickwheel_nodes", &expired), [int(own)])])
    }

    fn limit_leases(&mut self, leases: &[(NodeId, Duration)]) -> Result<(), Error> {
        let latest = format!("{} + $2", self.dialect.now);
        let (set, check) = (format!("expires_at = {latest}"), format!("expires_at > {latest}"));
        let inputs = leases.iter().map(|(node, lease)| [int(*node), int(lease.as_nanos())]);
        self.db.execute([Statement::each(self.update("tickwheel_nodes", &set, "id = $1", &check), inputs)])
    }

    fn deregister(&mut self, node: NodeId) -> Result<(), Error> {
        self.db.execute([Statement::once("DELETE FROM tickwheel_nodes WHERE id = $1", [int(node)])])
    }

    fn nodes(&mut self) -> Result<Vec<(NodeId, String)>, Error> {
        let sql = format!("SELECT id, about FROM tickwheel_nodes WHERE expires_at >= {} ORDER BY id", self.dialect.now);
        self.db.query([Statement::plain(sql)], |row| (row.number(0), row.string(1)))
    }

    fn values(&mut self, names: &[&str]) -> Result<Vec<Option<String>>, Error> {
        let query = "SELECT $2 AS place, value FROM tickwheel_values WHERE name = $1";
        let query = self.select(query, names.iter().zip(0..).map(|(name, place)| [text(name), int(place)]));
        let mut values = vec![None; names.len()];
        self.db.query([query], |row| values[place(row)] = Some(row.string(1)))?;
        Ok(values)
    }

    fn swap(&mut self, swaps: &[Swap]) -> Result<(), Error> {
        // In order, and in two transactions, so that two nodes cannot wait for each other.
        let mut swaps: Vec<_> = swaps.iter().collect();
        swaps.sort_by_key(|swap| &swap.name);
        let add = (self.dialect.insert)("tickwheel_values", "$1, $2") + " ON CONFLICT DO NOTHING";
        let new = swaps.iter().filter(|swap| swap.old.is_none()).map(|swap| [text(&swap.name), text(&swap.new)]);
        self.db.execute([Statement::each(add, new)])?;
        let set = self.update("tickwheel_values", "value = $2", "name = $1", "value = $3");
        let changed =
            swaps.iter().filter_map(|swap| Some([text(&swap.name), text(&swap.new), text(swap.old.as_ref()?)]));
        self.db.execute([Statement::each(set, changed)])
    }

    fn history(&mut self, id: &str, limit: usize) -> Result<Vec<(i64, Record)>, Error> {
        let set = |condition| format!("SELECT {RECORD} FROM tickwheel_history WHERE job_id = $1 AND {condition}");
        let all = self.record_sets().iter().map(set).collect::<Vec<_>>().join(" UNION ALL ");
        let aged = format!(
            "SELECT *, row_number() OVER (PARTITION BY shard ORDER BY number DESC) AS age FROM ({all}) records"
        );
        let sql = format!("SELECT {RECORD} FROM ({aged}) aged WHERE age <= $2");
        let records = self.db.query([Statement::once(sql, [text(id), int(limit)])], read_record)?;
        Ok(records.into_iter().map(|(place, record)| (place.number, record)).collect())
    }

    fn records(&mut self, query: &RecordQuery) -> Result<Vec<(Cursor, Record)>, Error> {
        // No id is empty, so every record of that time is after this place.
        let until =
            Cursor { ended_at: query.until.unwrap_or(Timestamp::MAX), job_id: String::new(), shard: 0, number: 0 };
        let before = query.before.as_ref().map_or(&until, |before| before.min(&until));
        let newest = format!(
            "SELECT {RECORD} FROM tickwheel_history
             WHERE outcome = $1 AND ended_at BETWEEN $2 AND $3 AND (ended_at < $3 OR (job_id, shard, number) < ($4, $5, $6))
             ORDER BY ended_at DESC, job_id DESC, shard DESC, number DESC LIMIT $7"
        );
        let wanted =
            OUTCOMES.iter().filter(|(kind, _)| query.outcomes.as_ref().is_none_or(|kinds| kinds.contains(kind)));
        let inputs = wanted.map(|(_, outcome)| {
            let (since, Cursor { ended_at, job_id, shard, number }) = (query.since.unwrap_or(Timestamp::MIN), before);
            [text(outcome), time(since), time(*ended_at), text(job_id), int(*shard), int(*number), int(query.limit)]
        });
        let mut records = self.db.query([self.select(&newest, inputs)], read_record)?;
        records.sort_by(|(a, _), (b, _)| b.cmp(a));
        records.truncate(query.limit);
        Ok(records)
    }

    fn prune(&mut self, before: Timestamp, limit: usize) -> Result<bool, Error> {
        // In this order, so that a job's records do not outlive it.
        for (table, old) in [
            ("tickwheel_history", "outcome = $3 AND ended_at < $1"),
            ("tickwheel_jobs", "ended_at < $1"),
            ("tickwheel_refused_commands", "refused_at < $1"),
        ] {
            let sql = self.delete(table, &format!("{old} LIMIT $2 {}", self.dialect.skipping)) + " RETURNING 1";
            let outcomes = if old.contains("outcome") { &OUTCOMES[..] } else { &OUTCOMES[..1] };
            let inputs = outcomes.iter().map(|(_, outcome)| [time(before), int(limit), text(outcome)]);
            if self.db.change([Statement::each(sql, inputs)], |_| ())?.len() >= limit {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
