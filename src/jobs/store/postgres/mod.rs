//! PostgreSQL. A request is one round trip, whatever its size.
//!
//! No setting or lock outlasts a transaction, so a pooler may hand the session to another client after each. Only with
//! no pooler in between are statements kept prepared, and notifications listened for.

mod conninfo;
mod dialect;
mod link;
mod listen;
mod server;
mod tls;
mod wire;

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::{self, Handle, Runtime};

use self::link::{Link, failed, may_refuse_options};
use self::server::{PATIENCE, Server, silence};
use super::connection::{Backend, Connection, Listener};
use super::sql::{self, Dialect, Purpose, Reader, Request, Session, Statement, Tables};
use crate::jobs::error::{Cause, Error, Retry};

/// The settings keep every statement on its index, although the tables grow faster than their statistics.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL plan_cache_mode = force_generic_plan;
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL enable_hashagg = off; SET LOCAL jit = off;
    SET LOCAL max_parallel_workers_per_gather = 0;";

/// These free the locks of a node that freezes in a transaction, well within its lease.
const TIMEOUTS: &str = "SET LOCAL statement_timeout = '8s'; SET LOCAL idle_in_transaction_session_timeout = '5s'; SET LOCAL tcp_user_timeout = '5s';";

const NO_TIMEOUTS: &str = "SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = '1min';";

/// A pooler gives itself away by refusing or dropping an option of the connection, since it has to share sessions.
const PROBE: &str = "-c tickwheel.direct=on";

/// The first schema on the search path that has our tables, or else the first of all.
const LOCATE: &str = "
    SELECT nspname::text, current_setting('server_encoding'), current_setting('tickwheel.direct', true)
    FROM pg_namespace WHERE nspname = ANY (current_schemas(false))
    ORDER BY NOT EXISTS (SELECT FROM pg_class WHERE relname = 'tickwheel_format' AND relnamespace = pg_namespace.oid),
        array_position(current_schemas(false), nspname)
    LIMIT 1";

type Wakers = Mutex<Vec<Listener>>;

pub(super) struct Postgres {
    database: Database,
    listeners: Arc<Wakers>,
    /// The task that calls them.
    listening: Mutex<Option<tokio::task::JoinHandle<()>>>,
}

/// What each session knows.
#[derive(Clone)]
struct Database {
    server: Arc<Server>,
    reactor: Arc<Reactor>,
    /// Where the tables are, once that is known.
    schema: Option<String>,
    is_unicode: bool,
    /// Whether it is known that each connection has a session to itself.
    is_direct: bool,
}

/// Watches the sockets and keeps time on a thread of its own, so that a session can wait in any runtime or none.
struct Reactor {
    handle: Handle,
    runtime: Option<Runtime>,
}

struct PostgresSession {
    database: Database,
    /// Made when it is needed, and dropped after any error, which also ends the transaction.
    link: Option<Link>,
    /// Of the transaction, if there is one.
    purpose: Option<Purpose>,
    prepared: wire::Prepared,
}

impl Postgres {
    pub(super) fn open(text: &str) -> Result<Postgres, Error> {
        let server = Server::new(text);
        let server =
            server.map_err(|reason| Error::Invalid(format!("the PostgreSQL connection string is wrong: {reason}")))?;
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("tickwheel-postgres")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|cause| Error::Thread(Cause::new(cause, Retry::Later)))?;
        let reactor = Arc::new(Reactor { handle: runtime.handle().clone(), runtime: Some(runtime) });
        let mut session =
            Database { server: Arc::new(server), reactor, schema: None, is_unicode: false, is_direct: false }.session();

        session.link = match session.database.reactor.block_on(session.database.server.connect(Some(PROBE))) {
            Err(unreachable) if may_refuse_options(&unreachable) => None,
            link => Some(link.map_err(failed)?),
        };
        let mut found = None;
        let locate = Request { begin: Some(Purpose::Read), statements: vec![Statement::plain(LOCATE)], commit: true };
        session.run(locate, &mut |row| found = Some([0, 1, 2].map(|column| row.string(column))))?;
        let nowhere =
            || Error::Database(Cause::text("no schema on the search path exists and may be used", Retry::Never));
        let [schema, encoding, probe] = found.ok_or_else(nowhere)?;
        (session.database.schema, session.database.is_unicode) = (Some(schema), encoding == "UTF8");
        session.database.is_direct = probe == "on";
        let database = session.database.clone();
        sql::install(session)?;
        Ok(Postgres { database, listeners: Arc::default(), listening: Mutex::default() })
    }
}

impl Backend for Postgres {
    fn connection(&self) -> Box<dyn Connection> {
        Tables::on(self.database.clone().session())
    }

    fn listen(&self, wake: Listener) {
        if !self.database.is_direct {
            return tracing::info!("PostgreSQL is behind a pooler, so other nodes' new jobs are found by polling");
        }
        self.listeners.lock().push(wake);
        self.listening.lock().get_or_insert_with(|| {
            let (Database { server, reactor, schema, .. }, listeners) =
                (self.database.clone(), Arc::clone(&self.listeners));
            let wake_all = move |from| listeners.lock().iter().for_each(|wake| wake(from));
            reactor.handle.spawn(listen::listen(server, schema.unwrap_or_default(), wake_all))
        });
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.listening.lock().iter().for_each(tokio::task::JoinHandle::abort);
    }
}

impl Database {
    fn session(self) -> PostgresSession {
        PostgresSession { database: self, link: None, purpose: None, prepared: wire::Prepared::new() }
    }

    fn begin(&self, purpose: Purpose) -> String {
        let timeouts = if purpose == Purpose::Install { NO_TIMEOUTS } else { TIMEOUTS };
        let path =
            self.schema.as_ref().map(|schema| format!(r#"SET LOCAL search_path = "{}""#, schema.replace('"', r#""""#)));
        format!("{BEGIN} {timeouts} {}", path.unwrap_or_default())
    }
}

impl Reactor {
    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        let _context = self.handle.enter();
        // Inside a task, tokio would otherwise make the future wait for a yield that never comes.
        pollster::block_on(tokio::task::unconstrained(future))
    }
}

/// Plainly dropping a runtime panics inside a task.
impl Drop for Reactor {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Session for PostgresSession {
    fn dialect(&self) -> &'static Dialect {
        &dialect::DIALECT
    }

    fn is_unicode(&self) -> bool {
        self.database.is_unicode
    }

    fn run(&mut self, request: Request, read: Reader) -> Result<(), Error> {
        let purpose = request.begin.or(self.purpose);
        let begin = request.begin.map(|purpose| self.database.begin(purpose));
        let link = self.database.reactor.block_on(async {
            let mut link = match self.link.take().map(|mut link| (begin.is_some() && link.is_closed(), link)) {
                Some((false, link)) => link,
                _ => {
                    self.prepared.clear();
                    self.database.server.connect(None).await.map_err(failed)?
                }
            };
            // Installing needs each statement once, and none before those ahead of it have run.
            let prepared =
                Some(&mut self.prepared).filter(|_| self.database.is_direct && purpose != Some(Purpose::Install));
            let exchange = link.drive(|client| wire::exchange(client, begin, &request, prepared, read), drop);
            match purpose {
                Some(Purpose::Install) => exchange.await?,
                _ => tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| failed(silence(PATIENCE)))??,
            }
            Ok::<_, Error>(link)
        })?;
        (self.link, self.purpose) = (Some(link), purpose.filter(|_| !request.commit));
        Ok(())
    }

    fn roll_back(&mut self) {
        if let (Some(_), Some(link)) = (self.purpose.take(), &mut self.link) {
            let roll_back = link.drive(|client| client.batch_execute("ROLLBACK"), drop);
            if !matches!(
                self.database.reactor.block_on(async { tokio::time::timeout(PATIENCE, roll_back).await }),
                Ok(Ok(()))
            ) {
                self.link = None;
            }
        }
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        if let Some(link) = self.link.take() {
            link.close();
        }
    }
}
