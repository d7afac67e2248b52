//! Making the tables, and bringing those of earlier versions up to date.

use jiff::Timestamp;
use serde::Deserialize;

use super::columns::{insert_records, int, record_values, text};
use super::session::{Columns, Dialect, Purpose, Statement};
use super::transaction::Transactor;
use crate::jobs::error::{Cause, Error, Retry, VERSION};
use crate::jobs::record::{Outcome, Record};
use crate::jobs::store::row::Key;

/// Nearly all are partial, so that a waiting one-off job is in only one of them.
const INDEXES: &str = "
    CREATE INDEX tickwheel_jobs_waiting ON tickwheel_jobs (handler, lane, wakes_at) WHERE wakes_at IS NOT NULL;
    CREATE INDEX tickwheel_jobs_counted ON tickwheel_jobs (counted_at) WHERE counted_at IS NOT NULL;
    CREATE INDEX tickwheel_jobs_grouped ON tickwheel_jobs (job_group) WHERE job_group IS NOT NULL;
    CREATE INDEX tickwheel_jobs_ended ON tickwheel_jobs (ended_at) WHERE ended_at IS NOT NULL;
    CREATE INDEX tickwheel_history_outcome ON tickwheel_history (outcome, ended_at);
    CREATE INDEX tickwheel_commands_job ON tickwheel_commands (job_id);
    CREATE INDEX tickwheel_refused_commands_age ON tickwheel_refused_commands (refused_at)";

/// An index that named `owner` would make every claim add its row to all the indexes again.
const OWNERS: &str =
    "CREATE INDEX tickwheel_jobs_owned ON tickwheel_jobs (indexed_owner) WHERE indexed_owner IS NOT NULL";

/// How many of version 1's records are in memory at a time.
const PAGE: usize = 10_000;

/// The stored version, if the tables exist and can be used or upgraded now. It only reads.
pub(super) fn version(db: &mut Transactor) -> Result<Option<i64>, Error> {
    if db.query([Statement::plain(db.dialect().is_installed)], |_| ())?.is_empty() {
        return Ok(None);
    }
    let versions = db.query([Statement::plain("SELECT version FROM tickwheel_format")], |row| row.number(0))?;
    match versions.into_iter().max().unwrap_or(0) {
        found @ 1..=VERSION => Ok(Some(found)),
        found => Err(Error::Version { found }),
    }
}

pub(super) fn install(db: &mut Transactor) -> Result<(), Error> {
    if version(db)? == Some(VERSION) {
        return Ok(());
    }
    let dialect = db.dialect();
    db.begin(Purpose::Install);
    db.execute(dialect.take_turn.map(|sql| Statement::once(sql, [text("format")])))?;
    match version(db)? {
        None => {
            db.execute(script(dialect.format_table).chain(script(dialect.tables)).chain(indexes()))?;
            db.commit([Statement::once("INSERT INTO tickwheel_format VALUES ($1)", [int(VERSION)])])
        }
        Some(VERSION) => db.commit([]),
        Some(found) => {
            refuse_live_nodes(db, dialect, found)?;
            if found == 1 { upgrade_from_1(db, dialect) } else { upgrade_from_2(db, dialect) }?;
            db.commit([Statement::once("UPDATE tickwheel_format SET version = $1", [int(VERSION)])])
        }
    }
}

fn script(sql: &str) -> impl Iterator<Item = Statement<'static>> {
    sql.split(';').map(Statement::plain)
}

fn indexes() -> impl Iterator<Item = Statement<'static>> {
    script(OWNERS).chain(script(INDEXES))
}

fn refuse_live_nodes(db: &mut Transactor, dialect: &Dialect, version: i64) -> Result<(), Error> {
    db.execute(dialect.lock_nodes.map(Statement::plain))?;
    let unit = if version == 1 { 1_000_000 } else { 1 };
    let leases = format!("SELECT id FROM tickwheel_nodes WHERE expires_at > {} / {unit}", dialect.now);
    if let nodes @ 1.. = db.query([Statement::plain(leases)], |_| ())?.len() {
        let reason = format!(
            "the job tables have format version {version}, which cannot be upgraded while a node of that version holds a \
             lease ({nodes} found); shut them all down, or wait for the lease of one that died to run out"
        );
        return Err(Error::Database(Cause::text(reason, Retry::Later)));
    }
    Ok(())
}

/// A node of version 2 that is still there, with no lease, cannot claim: the new column's check refuses that. A row
/// that has an owner goes to the front of its queue, where the claimed rows of dead nodes are looked for.
fn upgrade_from_2(db: &mut Transactor, dialect: &Dialect) -> Result<(), Error> {
    db.execute(script(&format!(
        "DELETE FROM tickwheel_nodes;
         UPDATE tickwheel_jobs SET wakes_at = 0 WHERE owner IS NOT NULL;
         DROP INDEX tickwheel_jobs_owned;
         {};
         {OWNERS}",
        dialect.changes
    )))
}

fn upgrade_from_1(db: &mut Transactor, dialect: &Dialect) -> Result<(), Error> {
    // Version 1 counted milliseconds. A job that had an owner is due at once, so that a node looks at where it stood.
    let nanoseconds = |column| {
        let (most, far) = (i64::MAX / 1_000_000, i64::MAX);
        format!(
            "CASE WHEN {column} > {most} THEN {far} WHEN {column} < -{most} THEN -{far} ELSE {column} * 1000000 END"
        )
    };
    let (wakes_at, ended_at) = (nanoseconds("wake_at"), nanoseconds("ended_at"));
    db.execute(script(&format!(
        "DROP TABLE tickwheel_nodes;
         ALTER TABLE tickwheel_jobs RENAME TO tickwheel_old_jobs;
         ALTER TABLE tickwheel_history RENAME TO tickwheel_old_history;
         {};
         INSERT INTO tickwheel_jobs (id, shard, revision, lane, wakes_at, ended_at, handler, state, spec, payload)
             SELECT id, 0, 0, pace, CASE WHEN owner IS NULL THEN {wakes_at} ELSE 0 END, {ended_at}, handler, state, spec, payload
             FROM tickwheel_old_jobs",
        dialect.tables
    )))?;
    db.execute(dialect.copy_grants.into_iter().chain(["DROP TABLE tickwheel_old_jobs"]).map(Statement::plain))?;

    let page = "SELECT job_id, 0, number, record, recorded_at FROM tickwheel_old_history
                WHERE (job_id, number) > ($1, $2) ORDER BY job_id, number LIMIT $3";
    let (mut id, mut number, unicode) = (String::new(), 0, db.is_unicode());
    loop {
        let records = db.query([Statement::once(page, [text(&id), int(number), int(PAGE)])], read_old_record)?;
        let inputs = records.iter().map(|(key, number, record)| record_values(key, *number, record, unicode));
        db.execute([Statement::each(insert_records(dialect), inputs)])?;
        match records.get(PAGE - 1) {
            Some((key, last, _)) => (id, number) = (key.id.to_string(), *last),
            None => return db.execute(script("DROP TABLE tickwheel_old_history").chain(indexes())),
        }
    }
}

/// The JSON in version 1's history.
#[derive(Deserialize)]
struct OldRecord {
    scheduled_at: Timestamp,
    outcome: OldOutcome,
    attempt: u32,
    started_at: Option<Timestamp>,
    ended_at: Timestamp,
    #[serde(default)]
    manual: bool,
}

#[derive(Deserialize)]
enum OldOutcome {
    Succeeded,
    Failed(String),
    TimedOut,
    Cancelled,
    Interrupted,
    Missed { through: Timestamp, count: Option<u64> },
    Skipped { through: Timestamp, count: Option<u64> },
}

fn read_old_record(columns: &dyn Columns) -> (Key, i64, Record) {
    let json = columns.string(3);
    let OldRecord { scheduled_at, outcome, attempt, started_at, ended_at, manual } = serde_json::from_str(&json)
        .unwrap_or_else(|_| {
            // One damaged record must not keep every job from running, and its text is all that is known of it.
            let at = Timestamp::from_millisecond(columns.number(4)).unwrap_or_default();
            let outcome = OldOutcome::Failed(format!("this record could not be read: {json}"));
            OldRecord { scheduled_at: at, outcome, attempt: 0, started_at: None, ended_at: at, manual: false }
        });
    let outcome = match outcome {
        OldOutcome::Succeeded => Outcome::Succeeded,
        OldOutcome::Failed(message) => Outcome::Failed(message),
        OldOutcome::TimedOut => Outcome::TimedOut,
        OldOutcome::Cancelled => Outcome::Cancelled,
        OldOutcome::Interrupted => Outcome::Interrupted,
        OldOutcome::Missed { through, count } => Outcome::Missed { through, count },
        OldOutcome::Skipped { through, count } => Outcome::Skipped { through, count },
    };
    let job_id = columns.string(0);
    let record = Record { job_id, shard: 0, scheduled_at, outcome, attempt, started_at, ended_at, manual, node: None };
    (columns.key(), columns.number(2), record)
}
