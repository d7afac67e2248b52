//! PostgreSQL. A batch is one statement over arrays, so its round trips do not depend on its size.

mod conninfo;
mod server;
mod tls;

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;

use tokio::runtime::{self, Handle, Runtime};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use self::server::PATIENCE;
use super::connection::{Columns, Connection, Param, Reader, Sql};
use crate::jobs::Error;

/// Batch writes that can be refused return the place, from 1, of each input that was not.
const SQL: Sql = Sql {
    begin: "BEGIN ISOLATION LEVEL READ COMMITTED",
    installed: "SELECT count(*) FROM pg_class WHERE relname = 'tickwheel_format'
                AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema())",
    lock_install: "SELECT pg_advisory_xact_lock(hashtext('tickwheel_format'))",
    // Rows of jobs and nodes are rewritten all the time, which is cheap while the new one fits on the same page.
    create_tables: r#"
        CREATE TABLE tickwheel_format (version bigint NOT NULL PRIMARY KEY);
        CREATE TABLE tickwheel_nodes (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, expires_at bigint NOT NULL)
            WITH (fillfactor = 10);
        CREATE TABLE tickwheel_jobs (
            id text COLLATE "C" PRIMARY KEY, revision bigint NOT NULL DEFAULT 0,
            owner bigint, wake_at bigint, ended_at bigint, pace bigint NOT NULL DEFAULT 0,
            handler text COLLATE "C" NOT NULL, state text NOT NULL, spec text NOT NULL, payload bytea NOT NULL
        ) WITH (fillfactor = 40);
        CREATE TABLE tickwheel_history (
            job_id text COLLATE "C" NOT NULL, number bigint NOT NULL, recorded_at bigint NOT NULL, record text NOT NULL
        );
        ALTER TABLE tickwheel_history REPLICA IDENTITY FULL;"#,
    now: "(extract(epoch FROM clock_timestamp()) * 1000)::bigint",
    skip_locked: "FOR UPDATE SKIP LOCKED",
    row_address: "ctid",
    read: "SELECT id, revision, owner, spec, payload, state FROM tickwheel_jobs WHERE id = ANY($1)",
    lock: "SELECT id, revision, owner, spec, payload, state FROM tickwheel_jobs WHERE id = ANY($1)
           ORDER BY id FOR UPDATE",
    due: "SELECT j.* FROM unnest($1::text[], $2::int8[], $3::int8[], $4::int8[]) i(handler, pace, horizon, most), LATERAL (
              SELECT wake_at, id FROM tickwheel_jobs
              WHERE owner IS NULL AND handler = i.handler AND pace = i.pace AND wake_at <= i.horizon
              ORDER BY wake_at LIMIT i.most FOR UPDATE SKIP LOCKED
          ) j",
    claim: "UPDATE tickwheel_jobs j SET owner = i.owner, wake_at = NULL, revision = revision + 1
            FROM unnest($1::text[], $2::int8[]) i(id, owner) WHERE j.id = i.id
            RETURNING j.id, revision, j.owner, spec, payload, state",
    // `IS TRUE` makes it a hashed look-up. As a join it would be a nested loop.
    insert: "WITH new AS (
                 INSERT INTO tickwheel_jobs (id, handler, spec, payload, state, wake_at)
                 SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::bytea[], $5::text[], $6::int8[])
                 ON CONFLICT DO NOTHING RETURNING id
             )
             SELECT place FROM unnest($1::text[]) WITH ORDINALITY i(id, place)
             WHERE (id IN (SELECT id FROM new)) IS TRUE",
    redefine: "UPDATE tickwheel_jobs j SET handler = i.handler, spec = i.spec, payload = i.payload
               FROM unnest($1::text[], $2::text[], $3::text[], $4::bytea[]) i(id, handler, spec, payload)
               WHERE j.id = i.id",
    update: "UPDATE tickwheel_jobs j
             SET revision = i.revision + 1, state = i.state, pace = i.pace,
                 owner = i.owner, wake_at = i.wake_at, ended_at = i.ended_at
             FROM unnest($1::text[], $2::int8[], $3::text[], $4::int8[], $5::int8[], $6::int8[], $7::int8[])
                 WITH ORDINALITY i(id, revision, state, pace, owner, wake_at, ended_at, place)
             WHERE j.id = i.id AND j.revision = i.revision RETURNING place",
    record: "INSERT INTO tickwheel_history SELECT * FROM unnest($1::text[], $2::int8[], $3::int8[], $4::text[])",
    trim: "DELETE FROM tickwheel_history h USING unnest($1::text[], $2::int8[]) i(job_id, number)
           WHERE h.job_id = i.job_id AND h.number <= i.number",
};

/// The timeouts free the locks of a node that freezes in a transaction, well within its lease. The rest keep every
/// statement on its index and in the order of its input, although the tables grow faster than their statistics.
const SETTINGS: &str = "
    SET statement_timeout = '8s';
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_user_timeout = '5s';
    SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off;";

/// A connection that is made again whenever it is needed and has gone.
pub(super) struct Postgres {
    server: Arc<Server>,
    session: Option<Session>,
}

struct Server {
    hosts: server::Server,
    /// Drives the sockets on a thread of its own, so that callers only wait, which they may do in any runtime or none.
    io: Handle,
    runtime: Option<Runtime>,
}

struct Session {
    client: Client,
    statements: HashMap<String, Statement>,
    socket: tokio::task::AbortHandle,
}

impl Postgres {
    pub(super) fn several<const N: usize>(url: &str) -> Result<[Postgres; N], Error> {
        let hosts = server::Server::new(url);
        let hosts =
            hosts.map_err(|reason| Error::Invalid(format!("the PostgreSQL connection string is wrong: {reason}")))?;
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).thread_name("tickwheel-postgres").enable_all().build();
        let runtime = runtime.map_err(Error::database)?;
        let server = Arc::new(Server { hosts, io: runtime.handle().clone(), runtime: Some(runtime) });
        Ok([(); N].map(|()| Postgres { server: Arc::clone(&server), session: None }))
    }

    /// Any error ends the session, and with it the transaction.
    fn with<T>(
        &mut self,
        work: impl AsyncFnOnce(&mut Session) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Error> {
        let _context = self.server.io.enter();
        let mut session = match self.session.take() {
            Some(session) => session,
            None => pollster::block_on(tokio::task::unconstrained(self.server.connect()))?,
        };
        let request = tokio::time::timeout(PATIENCE, async { work(&mut session).await.map(|value| (session, value)) });
        // Inside a task, tokio would otherwise make the timeout wait for a yield that never comes.
        let answer = pollster::block_on(tokio::task::unconstrained(request));
        let answer = answer.map_err(|_| Error::Database(format!("the server did not answer within {PATIENCE:?}")))?;
        let (session, value) = answer.map_err(Error::database)?;
        self.session = Some(session);
        Ok(value)
    }

    fn rows(&mut self, sql: &str, params: Vec<Box<dyn ToSql + Sync + '_>>) -> Result<Vec<Row>, Error> {
        self.with(async |session| {
            let statement = session.prepare(sql).await?;
            session.client.query(&statement, &params.iter().map(Box::as_ref).collect::<Vec<_>>()).await
        })
    }
}

impl Server {
    async fn connect(&self) -> Result<Session, Error> {
        let (client, mut socket) = self.hosts.connect(None).await.map_err(Error::database)?;
        let socket =
            self.io.spawn(async move { while let Some(Ok(_)) = poll_fn(|cx| socket.poll_message(cx)).await {} });
        let session = Session { client, statements: HashMap::new(), socket: socket.abort_handle() };
        let set = tokio::time::timeout(PATIENCE, session.client.batch_execute(SETTINGS)).await;
        set.map_err(|_| Error::database(server::silence(PATIENCE)))?.map_err(Error::database)?;
        Ok(session)
    }
}

impl Session {
    async fn prepare(&mut self, sql: &str) -> Result<Statement, tokio_postgres::Error> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql.to_owned(), self.client.prepare(sql).await?);
        }
        Ok(self.statements[sql].clone())
    }
}

impl Connection for Postgres {
    fn sql(&self) -> &'static Sql {
        &SQL
    }

    fn refresh(&mut self) {
        self.session.take_if(|session| session.client.is_closed());
    }

    fn script(&mut self, sql: &str) -> Result<(), Error> {
        self.with(async |session| session.client.batch_execute(sql).await)
    }

    fn roll_back(&mut self) {
        if self.session.is_some() {
            _ = self.script("ROLLBACK");
        }
    }

    fn execute(&mut self, sql: &str, params: &[Param]) -> Result<usize, Error> {
        self.with(async |session| {
            let statement = session.prepare(sql).await?;
            Ok(session.client.execute_raw(&statement, scalars(params).iter().map(Box::as_ref)).await? as usize)
        })
    }

    fn query(&mut self, sql: &str, params: &[Param], read: Reader) -> Result<(), Error> {
        self.rows(sql, scalars(params))?.iter().try_for_each(|row| read(row))
    }

    fn query_each(&mut self, sql: &str, inputs: &[&[Param]], read: Reader) -> Result<(), Error> {
        self.rows(sql, arrays(inputs))?.iter().try_for_each(|row| read(row))
    }

    fn write_each(&mut self, sql: &str, inputs: &[&[Param]]) -> Result<Vec<bool>, Error> {
        let mut changed = vec![false; inputs.len()];
        for row in self.rows(sql, arrays(inputs))? {
            changed[row.try_get::<_, i64>(0).map_err(Error::database)? as usize - 1] = true;
        }
        Ok(changed)
    }
}

fn scalars<'a>(params: &[Param<'a>]) -> Vec<Box<dyn ToSql + Sync + 'a>> {
    let boxed = |param: &Param<'a>| -> Box<dyn ToSql + Sync + 'a> {
        match *param {
            Param::Int(value) => Box::new(value),
            Param::Text(text) => Box::new(text),
            Param::Bytes(bytes) => Box::new(bytes),
        }
    };
    params.iter().map(boxed).collect()
}

/// Turns rows of parameters into an array for each column.
fn arrays<'a>(inputs: &[&[Param<'a>]]) -> Vec<Box<dyn ToSql + Sync + 'a>> {
    let array = |column: usize| -> Box<dyn ToSql + Sync + 'a> {
        let (mut ints, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        for input in inputs {
            match input[column] {
                Param::Int(value) => ints.push(value),
                Param::Text(text) => texts.push(text),
                Param::Bytes(bytes) => blobs.push(bytes),
            }
        }
        match inputs[0][column] {
            Param::Int(_) => Box::new(ints),
            Param::Text(_) => Box::new(texts),
            Param::Bytes(_) => Box::new(blobs),
        }
    };
    (0..inputs[0].len()).map(array).collect()
}

impl Columns for Row {
    fn int(&self, column: usize) -> Result<Option<i64>, Error> {
        self.try_get(column).map_err(Error::database)
    }

    fn text(&self, column: usize) -> Result<&str, Error> {
        self.try_get(column).map_err(Error::database)
    }

    fn bytes(&self, column: usize) -> Result<&[u8], Error> {
        self.try_get(column).map_err(Error::database)
    }
}

/// Left alone, the socket would wait for the answer that timed out.
impl Drop for Session {
    fn drop(&mut self) {
        self.socket.abort();
    }
}

/// Plainly dropping a runtime panics inside a task.
impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
