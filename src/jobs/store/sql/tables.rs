//! Each operation of a [`Connection`].
//!
//! Every search names the columns of exactly one index. A queue's size changes far faster than its statistics, so a
//! planner that had a choice would sooner or later choose badly.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::columns::{
    OUTCOMES, RECORD, ROW, free_text, int, key_values, parameters, read_record, read_row, row_values, text, time,
};
use super::session::{Answer, Dialect, Purpose, Session, Statement, Value};
use super::transaction::Transactor;
use super::{queues, writes};
use crate::jobs::error::Error;
use crate::jobs::record::{Cursor, Record, RecordQuery};
use crate::jobs::store::connection::{Claim, Connection, Head, Peek, Swap, Taker};
use crate::jobs::store::row::{Key, NodeId, Row, Write};

/// An insert of this many rows is worth a gamble.
const LARGE_INSERT: usize = 500;

/// No more commands are read once they come to this much.
const COMMAND_BYTES: usize = 16 << 20;

pub(in crate::jobs::store) struct Tables {
    db: Transactor,
    dialect: &'static Dialect,
    /// What the transaction is to tell the listeners.
    announces: Option<Timestamp>,
    /// Whether every row of the last large insert was new.
    found_new: bool,
    /// The same, as of the last commit, so that a transaction's second try does not gamble again.
    expects_new: bool,
    /// How many to ask for, if the next are as large as the last.
    commands_that_fit: usize,
}

impl Tables {
    pub fn on(session: impl Session + 'static) -> Box<dyn Connection> {
        let db = Transactor::new(Box::new(session));
        Box::new(Tables {
            dialect: db.dialect(),
            db,
            announces: None,
            found_new: false,
            expects_new: false,
            commands_that_fit: usize::MAX,
        })
    }

    fn take_turn(&self, name: String) -> Option<Statement<'static>> {
        self.dialect.take_turn.map(|sql| Statement::once(sql, [Value::Text(Some(name.into()))]))
    }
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
        self.expects_new = self.found_new;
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

    fn insert(&mut self, rows: &[Row], meanwhile: &mut dyn FnMut()) -> Result<Vec<bool>, Error> {
        // Looking for each key first costs a server a third more. If one is taken after all, the transaction fails
        // with `Retry::AtOnce`, and its next try looks.
        let is_large = rows.len() >= LARGE_INSERT && self.dialect.has_server;
        let (into, values) = (format!("tickwheel_jobs ({ROW})"), parameters(ROW, 1));
        let gambles = is_large && mem::take(&mut self.expects_new);
        let sql = if gambles {
            (self.dialect.insert)(&into, &values)
        } else {
            (self.dialect.insert_new)(&into, &values, "id, shard")
        };
        let insert = Statement::each(sql, rows.iter().map(row_values)).answering(Answer::Unchanged);
        // Afterwards, because the insert may have waited for the very transaction that folded the job.
        let keys = rows.iter().map(|row| key_values(&row.key));
        let take_back = self.dialect.folding.as_ref().map(|folding| Statement::each(folding.take_back, keys));
        let mut added = vec![true; rows.len()];
        // Its answer comes as the server starts on the insert.
        let signal = is_large.then(|| Statement::plain("SELECT NULL::int8"));
        self.db.change(signal.into_iter().chain([insert]).chain(take_back), |row| match row.int(0) {
            Some(place) => added[place as usize] = false,
            None => meanwhile(),
        })?;
        if is_large {
            self.found_new = !added.contains(&false);
            self.expects_new = gambles && self.found_new;
        }
        Ok(added)
    }

    fn read(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        let query = format!("SELECT {ROW} FROM tickwheel_all_jobs WHERE id = $1");
        self.db.query([self.dialect.select(&query, ids.iter().map(|id| [text(id)]))], read_row)
    }

    fn lock(&mut self, ids: &[&str]) -> Result<Vec<Row>, Error> {
        let inputs = || ids.iter().map(|id| [text(id)]);
        let lock = |columns| {
            format!("SELECT {columns} FROM tickwheel_jobs WHERE id = $1 ORDER BY shard {}", self.dialect.locking)
        };
        let mut statements = Vec::new();
        if let Some(folding) = &self.dialect.folding {
            // Once those that are not folded are locked, none can become so.
            statements =
                vec![self.dialect.select(&lock("NULL::text"), inputs()), Statement::each(folding.unfold, inputs())];
        }
        statements.push(self.dialect.select(&lock(ROW), inputs()));
        let rows = self.db.change(statements, |row| row.bytes(0).is_some().then(|| read_row(row)))?;
        Ok(rows.into_iter().flatten().collect())
    }

    fn write(&mut self, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error> {
        writes::write(&mut self.db, writes, kept)
    }

    fn announce(&mut self, from: Timestamp) -> Result<(), Error> {
        self.announces = Some(from);
        if self.db.is_inside() { Ok(()) } else { self.commit() }
    }

    fn claim(&mut self, node: NodeId, now: Timestamp, claims: &[Claim], take: Taker) -> Result<(), Error> {
        queues::claim(&mut self.db, node, now, claims, take)
    }

    fn queues(
        &mut self,
        handlers: Option<&[Arc<str>]>,
        from: Timestamp,
        now: Timestamp,
        count_to: usize,
    ) -> Result<Vec<Head>, Error> {
        queues::heads(&mut self.db, handlers, from, now, count_to)
    }

    fn load(&mut self, handlers: &[Arc<str>], from: Timestamp, now: Timestamp) -> Result<Vec<usize>, Error> {
        queues::load(&mut self.db, handlers, from, now)
    }

    fn owned(&mut self, node: NodeId, counted_after: Option<Timestamp>) -> Result<Vec<(Key, i64)>, Error> {
        queues::owned(&mut self.db, node, counted_after)
    }

    fn stranded(&mut self, counted_after: Timestamp, limit: usize) -> Result<Vec<Row>, Error> {
        queues::stranded(&mut self.db, counted_after, limit)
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

    fn commands(&mut self, limit: usize) -> Result<(Vec<(i64, String)>, bool), Error> {
        self.db.execute(self.take_turn("commands".to_owned()))?;
        let sql = "SELECT number, command FROM tickwheel_commands ORDER BY number LIMIT $1";
        let (limit, mut commands, mut bytes) = (limit.min(self.commands_that_fit), Vec::new(), 0);
        let result = self.db.query([Statement::once(sql, [int(limit)])], |row| {
            if bytes < COMMAND_BYTES {
                bytes += row.bytes(1).map_or(0, <[u8]>::len);
                commands.push((row.number(0), row.string(1)));
            }
        });
        // Even after an error, which may be that there was too much to send in time.
        if let Some(each) = bytes.checked_div(commands.len()) {
            self.commands_that_fit = (COMMAND_BYTES / each.max(1)).max(1);
        }
        result?;
        let has_more = commands.len() >= limit || bytes >= COMMAND_BYTES;
        Ok((commands, has_more))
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
            Statement::each(self.dialect.delete("tickwheel_commands", "number BETWEEN $1 AND $2"), ranges),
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
        self.db.execute([Statement::once(self.dialect.delete("tickwheel_nodes", &expired), [int(own)])])
    }

    fn limit_leases(&mut self, leases: &[(NodeId, Duration)]) -> Result<(), Error> {
        let latest = format!("{} + $2", self.dialect.now);
        let (set, check) = (format!("expires_at = {latest}"), format!("expires_at > {latest}"));
        let inputs = leases.iter().map(|(node, lease)| [int(*node), int(lease.as_nanos())]);
        self.db
            .execute([Statement::each(self.dialect.update_by_key("tickwheel_nodes", &set, "id = $1", &check), inputs)])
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
        let query = self.dialect.select(query, names.iter().zip(0..).map(|(name, place)| [text(name), int(place)]));
        let mut values = vec![None; names.len()];
        self.db.query([query], |row| values[row.place()] = Some(row.string(1)))?;
        Ok(values)
    }

    fn swap(&mut self, swaps: &[Swap]) -> Result<(), Error> {
        // In order, and in two transactions, so that two nodes cannot wait for each other.
        let mut swaps: Vec<_> = swaps.iter().collect();
        swaps.sort_by_key(|swap| &swap.name);
        let add = (self.dialect.insert)("tickwheel_values", "$1, $2") + " ON CONFLICT DO NOTHING";
        let new = swaps.iter().filter(|swap| swap.old.is_none()).map(|swap| [text(&swap.name), text(&swap.new)]);
        self.db.execute([Statement::each(add, new)])?;
        let set = self.dialect.update_by_key("tickwheel_values", "value = $2", "name = $1", "value = $3");
        let changed =
            swaps.iter().filter_map(|swap| Some([text(&swap.name), text(&swap.new), text(swap.old.as_ref()?)]));
        self.db.execute([Statement::each(set, changed)])
    }

    fn history(&mut self, id: &str, limit: usize) -> Result<Vec<(i64, Record)>, Error> {
        let set = |condition| format!("SELECT {RECORD} FROM tickwheel_history WHERE job_id = $1 AND {condition}");
        let all = self.dialect.record_sets().iter().map(set).collect::<Vec<_>>().join(" UNION ALL ");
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
        let mut records = self.db.query([self.dialect.select(&newest, inputs)], read_record)?;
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
            let sql = self.dialect.delete(table, &format!("{old} LIMIT $2 {}", self.dialect.skipping)) + " RETURNING 1";
            let outcomes = if old.contains("outcome") { &OUTCOMES[..] } else { &OUTCOMES[..1] };
            let inputs = outcomes.iter().map(|(_, outcome)| [time(before), int(limit), text(outcome)]);
            if self.db.change([Statement::each(sql, inputs)], |_| ())?.len() >= limit {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
