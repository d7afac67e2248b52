//! An empty database for one test or benchmark, and a way into it beside the scheduler.

use std::path::PathBuf;

use tempfile::TempDir;
use tickwheel::jobs::{Error, Store};

pub struct Database {
    /// A path, or a URL.
    pub address: String,
    admin: Admin,
}

enum Admin {
    Sqlite {
        file: rusqlite::Connection,
        _folder: TempDir,
    },
    #[cfg(feature = "postgres")]
    Postgres {
        schema: String,
    },
}

pub fn open(address: &str) -> Result<Store, Error> {
    #[cfg(feature = "postgres")]
    if address.starts_with("postgres://") {
        return Store::postgres(address);
    }
    Store::sqlite(address)
}

impl Database {
    pub fn sqlite() -> Database {
        // Not the system's temporary folder, which may be in memory.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let path: PathBuf = folder.path().join("jobs.db");
        let file = rusqlite::Connection::open(&path).unwrap();
        Database { address: path.to_str().unwrap().to_owned(), admin: Admin::Sqlite { file, _folder: folder } }
    }

    /// A schema of its own on the server that `.ci/postgres` starts.
    #[cfg(feature = "postgres")]
    pub fn postgres() -> Database {
        Database::on(&std::env::var("TICKWHEEL_POSTGRES_URL").expect("this runs under .ci/postgres"))
    }

    #[cfg(feature = "postgres")]
    pub fn on(server: &str) -> Database {
        let schema = format!("test_{}", fastrand::u64(..));
        let address = format!("{server}?sslmode=disable&options=-csearch_path%3D{schema}");
        let database = Database { address, admin: Admin::Postgres { schema: schema.clone() } };
        database.sql(&format!("CREATE SCHEMA {schema}"));
        database
    }

    pub fn store(&self) -> Store {
        open(&self.address).unwrap()
    }

    pub fn sql(&self, sql: &str) {
        self.try_sql(sql).unwrap();
    }

    pub fn try_sql(&self, sql: &str) -> Result<(), String> {
        match &self.admin {
            Admin::Sqlite { file, .. } => file.execute_batch(sql).map_err(|error| format!("{error:?}")),
            #[cfg(feature = "postgres")]
            Admin::Postgres { .. } => self.client().batch_execute(sql).map_err(|error| format!("{error:?}")),
        }
    }

    pub fn count(&self, rows: &str) -> i64 {
        let sql = format!("SELECT count(*) FROM {rows}");
        match &self.admin {
            Admin::Sqlite { file, .. } => file.query_row(&sql, [], |row| row.get(0)).unwrap(),
            #[cfg(feature = "postgres")]
            Admin::Postgres { .. } => self.client().query_one(&sql, &[]).unwrap().get(0),
        }
    }

    #[cfg(feature = "postgres")]
    pub fn client(&self) -> postgres::Client {
        postgres::Client::connect(&self.address, postgres::NoTls).unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        #[cfg(feature = "postgres")]
        if let (Admin::Postgres { schema }, false) = (&self.admin, std::thread::panicking()) {
            self.sql(&format!("DROP SCHEMA {schema} CASCADE"));
        }
    }
}
