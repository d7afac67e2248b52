//! SQLite. A call costs no round trip here, so a batch is a loop inside the transaction.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use rusqlite::{CachedStatement, ErrorCode, ToSql, params_from_iter};

use super::Tables;
use super::connection::{Columns, Connection, Param, Reader, Sql};
use crate::jobs::Error;

const READ: &str = "SELECT id, revision, owner, spec, payload, state FROM tickwheel_jobs WHERE id = $1";

const SQL: Sql = Sql {
    begin: "BEGIN IMMEDIATE",
    installed: "SELECT count(*) FROM sqlite_schema WHERE name = 'tickwheel_format'",
    lock_install: "",
    create_tables: "
        CREATE TABLE tickwheel_format (version INTEGER NOT NULL) STRICT;
        CREATE TABLE tickwheel_nodes (id INTEGER PRIMARY KEY AUTOINCREMENT, expires_at INTEGER NOT NULL) STRICT;
        CREATE TABLE tickwheel_jobs (
            id TEXT NOT NULL PRIMARY KEY, revision INTEGER NOT NULL DEFAULT 0,
            owner INTEGER, wake_at INTEGER, ended_at INTEGER, pace INTEGER NOT NULL DEFAULT 0,
            handler TEXT NOT NULL, state TEXT NOT NULL, spec TEXT NOT NULL, payload BLOB NOT NULL
        ) STRICT;
        CREATE TABLE tickwheel_history (
            job_id TEXT NOT NULL, number INTEGER NOT NULL, recorded_at INTEGER NOT NULL, record TEXT NOT NULL
        ) STRICT;",
    now: "CAST((julianday() - 2440587.5) * 86400000 AS INTEGER)",
    skip_locked: "",
    row_address: "rowid",
    read: READ,
    lock: READ,
    due: "SELECT wake_at, id FROM tickwheel_jobs WHERE owner IS NULL AND handler = $1 AND pace = $2 AND wake_at <= $3
          ORDER BY wake_at LIMIT $4",
    claim: "UPDATE tickwheel_jobs SET owner = $2, wake_at = NULL, revision = revision + 1 WHERE id = $1
            RETURNING id, revision, owner, spec, payload, state",
    insert: "INSERT OR IGNORE INTO tickwheel_jobs (id, handler, spec, payload, state, wake_at)
             VALUES ($1, $2, $3, $4, $5, $6)",
    redefine: "UPDATE tickwheel_jobs SET handler = $2, spec = $3, payload = $4 WHERE id = $1",
    update:
        "UPDATE tickwheel_jobs SET revision = $2 + 1, state = $3, pace = $4, owner = $5, wake_at = $6, ended_at = $7
             WHERE id = $1 AND revision = $2",
    record: "INSERT INTO tickwheel_history VALUES ($1, $2, $3, $4)",
    trim: "DELETE FROM tickwheel_history WHERE job_id = $1 AND number <= $2",
};

/// Commits rewrite the same pages again and again, and a rarer checkpoint copies each of them only once.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA cache_size = -65536;
    PRAGMA temp_store = MEMORY;
    PRAGMA wal_autocheckpoint = 10000;
    PRAGMA journal_size_limit = 67108864;";

/// How long to wait for another process's write.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Sqlite(rusqlite::Connection);

impl Sqlite {
    pub(super) fn open(path: &Path) -> Result<Sqlite, Error> {
        // SQLite would take the first for a temporary database, and overwrite the second as if it were empty.
        if path.as_os_str().is_empty() {
            return Err(Error::Invalid("the SQLite path is empty".to_owned()));
        }
        let opened = match fs::metadata(path) {
            Ok(file) if file.len() == 1 => Err(Error::Database("file is not a database".to_owned())),
            _ => Sqlite::set_up(path),
        };
        opened.map_err(|error| match error {
            Error::Database(cause) => Error::Database(format!("cannot open {}: {cause}", path.display())),
            other => other,
        })
    }

    fn set_up(path: &Path) -> Result<Sqlite, Error> {
        let mut sqlite = Sqlite(rusqlite::Connection::open(path).map_err(failed)?);
        sqlite.0.busy_timeout(PATIENCE).map_err(failed)?;
        sqlite.0.set_prepared_statement_cache_capacity(32);
        Tables::on(&mut sqlite).is_installed()?;
        // Of two that switch a file to WAL at once, one is refused without waiting.
        let mut tries = 1..100;
        while let Err(error) = sqlite.0.execute_batch(SETTINGS) {
            let busy =
                matches!(&error, rusqlite::Error::SqliteFailure(cause, _) if cause.code == ErrorCode::DatabaseBusy);
            if !busy || tries.next().is_none() {
                return Err(failed(error));
            }
            thread::sleep(Duration::from_millis(10));
        }
        Tables::on(&mut sqlite).install()?;
        Ok(sqlite)
    }

    fn prepare(&self, sql: &str) -> Result<CachedStatement<'_>, Error> {
        // To SQLite `$2` is a name, numbered by where it first appears.
        self.0.prepare_cached(&sql.replace('$', "?")).map_err(failed)
    }
}

impl Connection for Sqlite {
    fn sql(&self) -> &'static Sql {
        &SQL
    }

    fn script(&mut self, sql: &str) -> Result<(), Error> {
        self.0.execute_batch(sql).map_err(failed)
    }

    fn roll_back(&mut self) {
        // This fails if the error has already ended the transaction.
        _ = self.script("ROLLBACK");
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<usize, Error> {
        self.prepare(sql)?.execute(bind(params)).map_err(failed)
    }

    fn query(&mut self, sql: &str, params: &[Param], read: Reader) -> Result<(), Error> {
        self.query_each(sql, &[params], read)
    }

    fn query_each(&mut self, sql: &str, inputs: &[&[Param]], read: Reader) -> Result<(), Error> {
        let mut statement = self.prepare(sql)?;
        for input in inputs {
            let mut rows = statement.query(bind(input)).map_err(failed)?;
            while let Some(row) = rows.next().map_err(failed)? {
                read(row)?;
            }
        }
        Ok(())
    }

    fn write_each(&mut self, sql: &str, inputs: &[&[Param]]) -> Result<Vec<bool>, Error> {
        let mut statement = self.prepare(sql)?;
        inputs.iter().map(|input| Ok(statement.execute(bind(input)).map_err(failed)? > 0)).collect()
    }
}

/// `ToSql` itself differs between the versions of rusqlite, so only its own implementations are used.
fn bind<'a>(params: &'a [Param]) -> impl rusqlite::Params + 'a {
    params_from_iter(params.iter().map(|param| -> &dyn ToSql {
        match param {
            Param::Int(value) => value,
            Param::Text(text) => text,
            Param::Bytes(bytes) => bytes,
        }
    }))
}

impl Columns for rusqlite::Row<'_> {
    fn int(&self, column: usize) -> Result<Option<i64>, Error> {
        self.get(column).map_err(failed)
    }

    fn text(&self, column: usize) -> Result<&str, Error> {
        self.get_ref(column).map_err(failed)?.as_str().map_err(Error::database)
    }

    fn bytes(&self, column: usize) -> Result<&[u8], Error> {
        self.get_ref(column).map_err(failed)?.as_blob().map_err(Error::database)
    }
}

/// Its source only repeats the message.
fn failed(error: rusqlite::Error) -> Error {
    Error::Database(error.to_string())
}
