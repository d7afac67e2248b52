//! The operations on the tables. Those that wait for row locks take them in order of id, so they cannot deadlock.

use std::time::Duration;

use jiff::Timestamp;

use super::VERSION;
use super::connection::Param::{self, Bytes, Int, Text};
use super::connection::{Columns, Connection, Sql};
use super::row::{CHANGED, NodeId, Row, Write, decode, encode};
use crate::jobs::state::{Pace, State};
use crate::jobs::{Error, Job, Record};

/// A job's history is cut back to its bound once in this many records.
const TRIM_EVERY: i64 = 64;

const CREATE_INDEXES: &str = "
    CREATE INDEX tickwheel_jobs_due ON tickwheel_jobs (handler, pace, wake_at)
        WHERE owner IS NULL AND wake_at IS NOT NULL;
    CREATE INDEX tickwheel_jobs_held ON tickwheel_jobs (owner, wake_at) WHERE owner IS NOT NULL;
    CREATE INDEX tickwheel_jobs_ended ON tickwheel_jobs (ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX tickwheel_history_job ON tickwheel_history (job_id, number);
    CREATE INDEX tickwheel_history_age ON tickwheel_history (recorded_at);";

pub(in crate::jobs) struct Tables<'a>(&'a mut dyn Connection);

/// Transactions, and the format.
impl<'a> Tables<'a> {
    pub(super) fn on(connection: &'a mut dyn Connection) -> Self {
        connection.refresh();
        Tables(connection)
    }

    pub(in crate::jobs) fn atomically<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let begin = self.0.sql().begin;
        let result = self.0.script(begin).and_then(|()| work(self));
        result.and_then(|value| self.0.script("COMMIT").map(|()| value)).inspect_err(|_| self.0.roll_back())
    }

    /// Whether the tables exist. It only reads, so that a newer format is refused untouched.
    pub(super) fn is_installed(&mut self) -> Result<bool, Error> {
        if self.ints(self.0.sql().installed, &[])? == [0] {
            return Ok(false);
        }
        match self.ints("SELECT version FROM tickwheel_format", &[])?.into_iter().max().unwrap_or(0) {
            VERSION => Ok(true),
            found => Err(Error::Version { found }),
        }
    }

    pub(super) fn install(&mut self) -> Result<(), Error> {
        if self.is_installed()? {
            return Ok(());
        }
        let Sql { lock_install, create_tables, .. } = self.0.sql();
        self.atomically(|tables| {
            tables.0.script(lock_install)?;
            if !tables.is_installed()? {
                tables.0.script(&format!("{create_tables} {CREATE_INDEXES}"))?;
                tables.0.execute("INSERT INTO tickwheel_format VALUES ($1)", &[Param::int(VERSION)])?;
            }
            Ok(())
        })
    }

    fn query<T>(&mut self, sql: &str, params: &[Param], read: impl Read<T>) -> Result<Vec<T>, Error> {
        let mut found = Vec::new();
        self.0.query(sql, params, &mut |columns| read(columns).map(|value| found.push(value)))?;
        Ok(found)
    }

    fn ints(&mut self, sql: &str, params: &[Param]) -> Result<Vec<i64>, Error> {
        self.query(sql, params, |columns: &dyn Columns| Ok(columns.int(0)?.unwrap_or_default()))
    }

    fn query_each<'p, const N: usize, T>(
        &mut self,
        sql: &str,
        inputs: impl Iterator<Item = [Param<'p>; N]>,
        read: impl Read<T>,
    ) -> Result<Vec<T>, Error> {
        batch(inputs, |inputs| {
            let mut found = Vec::new();
            self.0.query_each(sql, inputs, &mut |columns| read(columns).map(|value| found.push(value)))?;
            Ok(found)
        })
    }

    fn write_each<'p, const N: usize>(
        &mut self,
        sql: &str,
        inputs: impl Iterator<Item = [Param<'p>; N]>,
    ) -> Result<Vec<bool>, Error> {
        batch(inputs, |inputs| self.0.write_each(sql, inputs))
    }
}

trait Read<T>: Fn(&dyn Columns) -> Result<T, Error> {}
impl<T, F: Fn(&dyn Columns) -> Result<T, Error>> Read<T> for F {}

fn batch<'p, const N: usize, T>(
    inputs: impl Iterator<Item = [Param<'p>; N]>,
    run: impl FnOnce(&[&[Param]]) -> Result<Vec<T>, Error>,
) -> Result<Vec<T>, Error> {
    let inputs: Vec<_> = inputs.collect();
    if inputs.is_empty() { Ok(Vec::new()) } else { run(&inputs.iter().map(|input| &input[..]).collect::<Vec<_>>()) }
}

/// Jobs and their history.
impl Tables<'_> {
    pub(in crate::jobs) fn read<'i>(&mut self, ids: impl Iterator<Item = &'i str>) -> Result<Vec<Row>, Error> {
        self.query_each(self.0.sql().read, ids.map(|id| [Text(id)]), Row::read)
    }

    pub(in crate::jobs) fn lock<'i>(&mut self, ids: impl Iterator<Item = &'i str>) -> Result<Vec<Row>, Error> {
        self.query_each(self.0.sql().lock, ids.map(|id| [Text(id)]), Row::read)
    }

    pub(in crate::jobs) fn page(&mut self, after: &str, limit: usize) -> Result<Vec<Row>, Error> {
        let sql =
            "SELECT id, revision, owner, spec, payload, state FROM tickwheel_jobs WHERE id > $1 ORDER BY id LIMIT $2";
        self.query(sql, &[Text(after), Param::int(limit as i64)], Row::read)
    }

    /// Says for each job whether it was new.
    pub(in crate::jobs) fn insert(&mut self, jobs: &[(&Job, State)]) -> Result<Vec<bool>, Error> {
        let texts: Vec<_> = jobs.iter().map(|(job, state)| (encode(&job.spec), encode(state))).collect();
        let inputs = jobs.iter().zip(&texts).map(|((job, state), (spec, state_text))| {
            let wake_at = Int(state.wake_at().map(Timestamp::as_millisecond));
            [Text(&job.id), Text(job.handler()), Text(spec), Bytes(&job.payload), Text(state_text), wake_at]
        });
        self.write_each(self.0.sql().insert, inputs)
    }

    /// The rows must be locked, and [written](Self::write) in the same transaction.
    pub(in crate::jobs) fn redefine(&mut self, jobs: &[&Job]) -> Result<(), Error> {
        let specs: Vec<_> = jobs.iter().map(|job| encode(&job.spec)).collect();
        let inputs = jobs.iter().zip(&specs);
        let inputs = inputs.map(|(job, spec)| [Text(&job.id), Text(job.handler()), Text(spec), Bytes(&job.payload)]);
        self.write_each(self.0.sql().redefine, inputs).map(drop)
    }

    /// Makes each write whose row still has its revision, and says which those were. A job keeps `kept` records.
    pub(in crate::jobs) fn write(&mut self, writes: &[Write], kept: usize) -> Result<Vec<bool>, Error> {
        let Sql { update, record, trim, .. } = self.0.sql();
        let rows = writes.iter().map(|Write { id, revision, state, pace, owner, wake_at, ended_at, .. }| {
            [
                Text(id),
                Param::int(*revision),
                Text(state),
                Param::int(*pace as i64),
                Int(*owner),
                Int(*wake_at),
                Int(*ended_at),
            ]
        });
        let made = self.write_each(update, rows)?;

        let mut records = Vec::new();
        for (write, _) in writes.iter().zip(&made).filter(|(_, made)| **made) {
            let numbers = write.last_record + 1 - write.records.len() as i64..;
            records.extend(numbers.zip(write.records).map(|(number, record)| (write, number, encode(record))));
        }
        let new = records
            .iter()
            .map(|(write, number, json)| [Text(write.id), Param::int(*number), Param::int(write.now), Text(json)]);
        self.write_each(record, new)?;
        let full = records.iter().filter(|(_, number, _)| number % TRIM_EVERY == 0 && *number > kept as i64);
        self.write_each(trim, full.map(|(write, number, _)| [Text(write.id), Param::int(number - kept as i64)]))?;
        Ok(made)
    }

    pub(in crate::jobs) fn history(&mut self, id: &str, limit: usize) -> Result<Vec<Record>, Error> {
        let sql = "SELECT record FROM tickwheel_history WHERE job_id = $1 ORDER BY number DESC LIMIT $2";
        self.query(sql, &[Text(id), Param::int(limit as i64)], |columns: &dyn Columns| decode(id, columns.text(0)?))
    }

    /// Deletes some of the records and ended jobs from `before` a time, and says whether there may be more.
    pub(in crate::jobs) fn prune(&mut self, before: Timestamp, limit: usize) -> Result<bool, Error> {
        let Sql { row_address, skip_locked, .. } = self.0.sql();
        // In this order, so that a job's records do not outlive it.
        for (table, time) in [("tickwheel_history", "recorded_at"), ("tickwheel_jobs", "ended_at")] {
            let old = format!("SELECT {row_address} FROM {table} WHERE {time} < $1 LIMIT $2 {skip_locked}");
            let sql = format!("DELETE FROM {table} WHERE {row_address} IN ({old})");
            if self.0.execute(&sql, &[Param::int(before.as_millisecond()), Param::int(limit as i64)])? == limit {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Leases. A node's row is its lease on every job that it owns; an `expires_at` of zero has been revoked for good.
impl Tables<'_> {
    pub(in crate::jobs) fn register(&mut self, lease: Duration) -> Result<NodeId, Error> {
        let sql = format!("INSERT INTO tickwheel_nodes (expires_at) VALUES ({} + $1) RETURNING id", self.0.sql().now);
        let id = self.ints(&sql, &[Param::int(lease.as_millis() as i64)])?.pop();
        id.ok_or_else(|| Error::Database("tickwheel_nodes took no row".to_owned()))
    }

    /// Says whether the lease still stood. If so, nobody can revoke it before this transaction ends.
    pub(in crate::jobs) fn renew(&mut self, node: NodeId, lease: Duration) -> Result<bool, Error> {
        let now = self.0.sql().now;
        let sql = format!("UPDATE tickwheel_nodes SET expires_at = {now} + $2 WHERE id = $1 AND expires_at > 0");
        Ok(self.0.execute(&sql, &[Param::int(node), Param::int(lease.as_millis() as i64)])? == 1)
    }

    /// Revokes the other nodes' expired leases, and says whether they may still have jobs.
    pub(in crate::jobs) fn revoke_expired(&mut self, own: NodeId, limit: usize) -> Result<bool, Error> {
        let Sql { now, skip_locked, .. } = self.0.sql();
        let sql = format!("SELECT id FROM tickwheel_nodes WHERE expires_at < {now} AND id <> $1 {skip_locked}");
        let expired = self.ints(&sql, &[Param::int(own)])?;
        expired.into_iter().try_fold(false, |more, node| Ok(self.revoke(node, limit)? || more))
    }

    /// Revokes a lease and frees some of its jobs. Says whether there may be more.
    pub(in crate::jobs) fn revoke(&mut self, node: NodeId, limit: usize) -> Result<bool, Error> {
        let node = Param::int(node);
        self.0.execute("UPDATE tickwheel_nodes SET expires_at = 0 WHERE id = $1", &[node])?;
        let held = "SELECT id FROM tickwheel_jobs WHERE owner = $1";
        let free = format!(
            "UPDATE tickwheel_jobs SET owner = NULL, wake_at = 0, revision = revision + 1
             WHERE id IN ({held} LIMIT $2 {})",
            self.0.sql().skip_locked
        );
        let freed = self.0.execute(&free, &[node, Param::int(limit as i64)])?;
        self.0.execute(&format!("DELETE FROM tickwheel_nodes WHERE id = $1 AND NOT EXISTS ({held})"), &[node])?;
        Ok(freed == limit)
    }

    /// Locks the oldest free jobs of these handlers and paces that need a node by `horizon`, and returns their ids.
    pub(in crate::jobs) fn due(
        &mut self,
        lanes: &[(&str, Pace)],
        horizon: Timestamp,
        limit: usize,
    ) -> Result<Vec<String>, Error> {
        let (horizon, most) = (Param::int(horizon.as_millisecond()), Param::int(limit as i64));
        let inputs = lanes.iter().map(|&(handler, pace)| [Text(handler), Param::int(pace as i64), horizon, most]);
        let read = |columns: &dyn Columns| Ok((columns.int(0)?, columns.text(1)?.to_owned()));
        let mut due = self.query_each(self.0.sql().due, inputs, read)?;
        due.sort_unstable();
        Ok(due.into_iter().take(limit).map(|(_, id)| id).collect())
    }

    /// Takes jobs that [`due`](Self::due) has locked.
    pub(in crate::jobs) fn claim(&mut self, node: NodeId, ids: &[String]) -> Result<Vec<Row>, Error> {
        self.query_each(self.0.sql().claim, ids.iter().map(|id| [Text(id), Param::int(node)]), Row::read)
    }

    /// The node's jobs that a call has changed since the node last wrote them.
    pub(in crate::jobs) fn changed(&mut self, node: NodeId, limit: usize) -> Result<Vec<String>, Error> {
        let sql = "SELECT id FROM tickwheel_jobs WHERE owner = $1 AND wake_at = $2 LIMIT $3";
        let params = [node, CHANGED, limit as i64].map(Param::int);
        self.query(sql, &params, |columns: &dyn Columns| columns.text(0).map(str::to_owned))
    }
}
