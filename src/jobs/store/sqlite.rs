//! SQLite. A call costs no round trip here, so a statement runs in a loop over its inputs.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use parking_lot::{Condvar, Mutex};
use rusqlite::ErrorCode;
use rusqlite::types::ValueRef;

use super::connection::{Backend, Connection};
use super::sql::{self, Answer, Columns, Dialect, Purpose, Reader, Request, Session, Statement, Tables, Value};
use crate::jobs::error::{Cause, Error, Retry};

const DIALECT: Dialect = Dialect {
    for_each: str::to_owned,
    insert: |into, values| format!("INSERT INTO {into} VALUES ({values})"),
    insert_new: |into, values, _| format!("INSERT INTO {into} VALUES ({values}) ON CONFLICT DO NOTHING"),
    update: |table, set, address, check| format!("UPDATE {table} SET {set} WHERE rowid = {address} AND {check}"),
    among: |table, search| format!("rowid IN (SELECT rowid FROM {table} WHERE {search})"),
    address: "rowid",
    now: "(CAST((julianday() - 2440587.5) * 86400000 AS INTEGER) * 1000000)",
    has_server: false,
    locking: "",
    skipping: "",
    take_turn: None,
    notify: None,
    is_installed: "SELECT 1 FROM sqlite_schema WHERE name = 'tickwheel_format'",
    lock_nodes: None,
    format_table: "CREATE TABLE tickwheel_format (version INTEGER NOT NULL) STRICT",
    tables: "
        CREATE TABLE tickwheel_nodes (id INTEGER PRIMARY KEY, expires_at INTEGER NOT NULL, about TEXT NOT NULL) STRICT;
        CREATE TABLE tickwheel_values (name TEXT NOT NULL PRIMARY KEY, value TEXT NOT NULL) STRICT;
        CREATE TABLE tickwheel_commands (
            number INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL,
            job_id TEXT AS (substr(command, instr(command, char(10)) + 1, 255))
        ) STRICT;
        CREATE TABLE tickwheel_refused_commands (
            number INTEGER PRIMARY KEY, command TEXT, refused_at INTEGER NOT NULL, reason TEXT NOT NULL
        ) STRICT;
        CREATE TABLE tickwheel_jobs (
            id TEXT NOT NULL, shard INTEGER NOT NULL, revision INTEGER NOT NULL, owner INTEGER, claimed_at INTEGER,
            lane INTEGER NOT NULL, wakes_at INTEGER, counted_at INTEGER, ended_at INTEGER,
            handler TEXT NOT NULL, job_group TEXT, state TEXT NOT NULL, spec TEXT NOT NULL, payload BLOB NOT NULL,
            indexed_owner INTEGER
                CONSTRAINT tickwheel_format_3 CHECK ((indexed_owner IS NOT NULL) = (owner IS NOT NULL AND wakes_at IS NULL)),
            PRIMARY KEY (id, shard)
        ) STRICT;
        CREATE TABLE tickwheel_history (
            job_id TEXT NOT NULL, shard INTEGER NOT NULL, number INTEGER NOT NULL, outcome TEXT NOT NULL,
            ended_at INTEGER NOT NULL, scheduled_at INTEGER NOT NULL, started_at INTEGER, through INTEGER, far_times TEXT,
            count INTEGER, attempt INTEGER NOT NULL, manual INTEGER NOT NULL, node TEXT, message TEXT
        ) STRICT;
        CREATE INDEX tickwheel_history_key ON tickwheel_history (job_id, shard, number);
        CREATE VIEW tickwheel_all_jobs AS SELECT * FROM tickwheel_jobs",
    changes: "
        ALTER TABLE tickwheel_jobs ADD COLUMN indexed_owner INTEGER
            CONSTRAINT tickwheel_format_3 CHECK ((indexed_owner IS NOT NULL) = (owner IS NOT NULL AND wakes_at IS NULL))",
    copy_grants: None,
    folding: None,
};

/// Commits rewrite the same pages again and again, and a rarer checkpoint copies each of them only once.
/// Without `legacy_alter_table`, users' views would follow the tables that an upgrade renames and then drops.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -65536;
    PRAGMA temp_store = MEMORY;
    PRAGMA legacy_alter_table = ON;
    PRAGMA wal_autocheckpoint = 10000;
    PRAGMA journal_size_limit = 67108864;";

/// How long to wait for another process's write.
const PATIENCE: Duration = Duration::from_secs(5);

/// One handle on the file, which sessions take in turn. With one each, every commit would empty the others' caches.
pub(super) struct Sqlite(Arc<Turns>);

struct Turns {
    line: Mutex<Line>,
    moved: Condvar,
    /// The `schema_version` at which the handle was last rid of statistics, or -1.
    clean_at: AtomicI64,
}

/// First come, first served, so that a busy session cannot keep another from renewing the lease.
struct Line {
    /// Absent during a transaction.
    file: Option<rusqlite::Connection>,
    arrived: u64,
    served: u64,
}

struct SqliteSession {
    turns: Arc<Turns>,
    /// Present during a transaction.
    file: Option<rusqlite::Connection>,
}

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Sqlite, Error> {
        // SQLite would take the first for a temporary database, and overwrite the second as if it were empty.
        if path.as_os_str().is_empty() {
            return Err(Error::Invalid("the SQLite path is empty".to_owned()));
        }
        let opened = match fs::metadata(path) {
            Ok(file) if file.len() == 1 => Err(Error::Database(Cause::text("file is not a database", Retry::Never))),
            _ => Sqlite::set_up(path),
        };
        opened.map_err(|error| match error {
            Error::Database(cause) => Error::Database(cause.context(format_args!("cannot open {}", path.display()))),
            other => other,
        })
    }

    fn set_up(path: &Path) -> Result<Sqlite, Error> {
        let file = rusqlite::Connection::open(path).map_err(failed)?;
        file.busy_timeout(PATIENCE).map_err(failed)?;
        file.set_prepared_statement_cache_capacity(64);
        let line = Mutex::new(Line { file: Some(file), arrived: 0, served: 0 });
        let sqlite = Sqlite(Arc::new(Turns { line, moved: Condvar::new(), clean_at: AtomicI64::new(-1) }));
        sql::check_format(sqlite.session())?;
        // Of two that switch a file to WAL at once, one is refused without waiting.
        let mut tries = 1..100;
        while let Err(error) = sqlite.session().file().execute_batch(SETTINGS).map_err(failed) {
            if !error.is_transient() || tries.next().is_none() {
                return Err(error);
            }
            thread::sleep(Duration::from_millis(10));
        }
        sql::install(sqlite.session())?;
        Ok(sqlite)
    }

    fn session(&self) -> SqliteSession {
        SqliteSession { turns: Arc::clone(&self.0), file: None }
    }
}

impl Backend for Sqlite {
    fn connection(&self) -> Box<dyn Connection> {
        Tables::on(self.session())
    }
}

impl SqliteSession {
    /// Waits for its turn, unless it has it.
    fn file(&mut self) -> &rusqlite::Connection {
        self.file.get_or_insert_with(|| {
            let mut line = self.turns.line.lock();
            let place = line.arrived;
            line.arrived += 1;
            self.turns.moved.wait_while(&mut line, |line| line.served < place);
            line.file.take().expect("the session before has put it back")
        })
    }

    /// A user's `ANALYZE` or `PRAGMA optimize` may have found a few dozen jobs, and by that count every claim would scan the
    /// table, however large it has become. A handle reads the statistics only when the schema has changed.
    fn forget_statistics(&mut self) -> rusqlite::Result<()> {
        let version = self.file().prepare_cached("PRAGMA schema_version")?.query_row([], |row| row.get(0))?;
        if self.turns.clean_at.swap(version, Relaxed) == version {
            return Ok(());
        }
        let file = self.file();
        for table in ["sqlite_stat1", "sqlite_stat4"] {
            if file.prepare("SELECT 1 FROM sqlite_schema WHERE name = ?")?.exists([table])? {
                // This `ANALYZE` gathers nothing, and reads what is left.
                file.execute_batch(&format!(
                    "DELETE FROM {table} WHERE tbl GLOB 'tickwheel_*'; ANALYZE sqlite_schema"
                ))?;
            }
        }
        Ok(())
    }

    fn end_turn(&mut self) {
        if let Some(file) = self.file.take() {
            let mut line = self.turns.line.lock();
            line.file = Some(file);
            line.served += 1;
            self.turns.moved.notify_all();
        }
    }
}

impl Session for SqliteSession {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn is_unicode(&self) -> bool {
        true
    }

    fn run(&mut self, request: Request, read: Reader) -> Result<(), Error> {
        let begin = request.begin.map(|purpose| if purpose == Purpose::Read { "BEGIN" } else { "BEGIN IMMEDIATE" });
        let (begin, commit) = (begin.map(Statement::plain), request.commit.then(|| Statement::plain("COMMIT")));
        begin.iter().try_for_each(|begin| run(self.file(), begin, read)).map_err(failed)?;
        if request.begin == Some(Purpose::Write) {
            self.forget_statistics().map_err(failed)?;
        }
        let file = self.file();
        for statement in request.statements.iter().chain(&commit) {
            run(file, statement, read).map_err(failed)?;
        }
        if request.commit {
            self.end_turn();
        }
        Ok(())
    }

    fn roll_back(&mut self) {
        if let Some(file) = &self.file {
            // This fails if an error has already ended the transaction.
            _ = file.execute_batch("ROLLBACK");
            self.turns.clean_at.store(-1, Relaxed);
        }
        self.end_turn();
    }
}

impl Drop for SqliteSession {
    fn drop(&mut self) {
        self.roll_back();
    }
}

fn run(file: &rusqlite::Connection, statement: &Statement, read: Reader) -> rusqlite::Result<()> {
    // To SQLite `$2` is a name, numbered by where it first appears.
    let mut prepared = file.prepare_cached(&statement.sql.replace('$', "?"))?;
    let (width, used) = (statement.width(), prepared.parameter_count());
    for place in 0..statement.inputs {
        for (value, number) in statement.values[place * width..][..used].iter().zip(1_usize..) {
            match value {
                Value::Int(value) => prepared.raw_bind_parameter(number, value),
                Value::Text(text) => prepared.raw_bind_parameter(number, text.as_deref()),
                Value::Bytes(bytes) => prepared.raw_bind_parameter(number, bytes),
                Value::Address(address) => prepared.raw_bind_parameter(number, address.map(|address| address.0)),
            }?;
        }
        if statement.answer == Answer::Rows {
            let mut rows = prepared.raw_query();
            while let Some(row) = rows.next()? {
                read(row);
            }
        } else if prepared.raw_execute()? == 0 {
            read(&Place(place));
        }
    }
    Ok(())
}

impl Columns for rusqlite::Row<'_> {
    fn int(&self, column: usize) -> Option<i64> {
        if let Ok(ValueRef::Integer(value)) = self.get_ref(column) { Some(value) } else { None }
    }

    fn bytes(&self, column: usize) -> Option<&[u8]> {
        if let Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) = self.get_ref(column) { Some(bytes) } else { None }
    }
}

/// An input's place, as a row. `RETURNING` would cost a temporary table for each.
struct Place(usize);

impl Columns for Place {
    fn int(&self, _: usize) -> Option<i64> {
        Some(self.0 as i64)
    }

    fn bytes(&self, _: usize) -> Option<&[u8]> {
        None
    }
}

fn failed(error: rusqlite::Error) -> Error {
    use ErrorCode::{DatabaseBusy, DatabaseLocked, DiskFull, OutOfMemory, SystemIoFailure};
    let passing = [DatabaseBusy, DatabaseLocked, DiskFull, OutOfMemory, SystemIoFailure];
    let passes = matches!(&error, rusqlite::Error::SqliteFailure(cause, _) if passing.contains(&cause.code));
    Error::Database(Cause::new(error, if passes { Retry::Later } else { Retry::Never }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_from_a_nearly_empty_table_lead_to_no_scans() {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("jobs.db");
        let (sqlite, user) = (Sqlite::open(&path).unwrap(), rusqlite::Connection::open(&path).unwrap());
        let write = || sqlite.connection().deregister(1).unwrap();
        let claim_scans = || {
            let rows = (DIALECT.among)("tickwheel_jobs", "handler = 'a' AND lane = 0 AND wakes_at < 9");
            let (mut session, sql) =
                (sqlite.session(), format!("EXPLAIN QUERY PLAN DELETE FROM tickwheel_jobs WHERE {rows}"));
            let mut plan = session.file().prepare(&sql).unwrap();
            let mut steps = plan.query_map([], |step| step.get::<_, String>(3)).unwrap();
            steps.any(|step| step.unwrap().starts_with("SCAN tickwheel_jobs"))
        };
        write();
        user.execute_batch(
            "WITH RECURSIVE n (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM n WHERE n < 10)
             INSERT INTO tickwheel_jobs (id, shard, revision, lane, wakes_at, handler, state, spec, payload)
                 SELECT n, 0, 0, 0, n, 'a', '', '', x'' FROM n;
             CREATE TABLE orders AS SELECT 1 AS id;
             ANALYZE",
        )
        .unwrap();
        sqlite.connection().peek().unwrap();
        assert!(claim_scans(), "this version of SQLite is not misled");
        write();
        assert!(!claim_scans());
        let kept = user.query_row("SELECT group_concat(tbl) FROM sqlite_stat1", [], |row| row.get::<_, String>(0));
        assert_eq!(kept.unwrap(), "orders");
    }
}
