//! `Command` in the transactions of a service that uses sqlx. `.ci/postgres` starts a server and runs this.

use std::env;
use std::time::Duration;

use sqlx::{AssertSqlSafe, PgPool, PgTransaction};
use tickwheel::jiff::Timestamp;
use tickwheel::jobs::{AsyncScheduler, Command, Job, Schedule, Scheduler, Store, Trigger};
use tokio::sync::mpsc::{self, UnboundedReceiver};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(60);

struct Service {
    pool: PgPool,
    scheduler: AsyncScheduler,
    runs: UnboundedReceiver<String>,
}

impl Service {
    /// In a schema of its own.
    async fn start() -> Service {
        let server = env::var("TICKWHEEL_POSTGRES_URL").expect("this runs under .ci/postgres");
        let schema = format!("test_{}", fastrand::u64(..));
        let url = format!("{server}?sslmode=disable&options=-csearch_path%3D{schema}");
        let pool = PgPool::connect(&url).await.unwrap();
        sqlx::query(AssertSqlSafe(format!("CREATE SCHEMA {schema}"))).execute(&pool).await.unwrap();

        let (send, runs) = mpsc::unbounded_channel();
        let handler = move |trigger: Trigger| {
            let send = send.clone();
            async move { Ok(send.send(trigger.json()?)?) }
        };
        // One at a time, oldest first, so that a later run shows that an earlier one never came.
        let builder = Scheduler::builder(Store::postgres(&url).unwrap()).async_handler("note", handler).threads(1);
        Service { pool, scheduler: builder.start().unwrap().to_async(), runs }
    }

    async fn begin(&self, commands: impl IntoIterator<Item = Command>) -> PgTransaction<'static> {
        let mut transaction = self.pool.begin().await.unwrap();
        for command in commands {
            sqlx::query(Command::SQL).bind(command.as_str()).execute(&mut *transaction).await.unwrap();
        }
        transaction
    }

    async fn commit(&self, commands: impl IntoIterator<Item = Command>) {
        self.begin(commands).await.commit().await.unwrap();
    }

    /// The runs since this was last called, once all that is due has run.
    async fn runs(&mut self) -> Vec<String> {
        self.commit([put("marker", Timestamp::now())]).await;
        let mut runs = Vec::new();
        loop {
            match timeout(PATIENCE, self.runs.recv()).await.unwrap().unwrap() {
                id if id == "marker" => return runs,
                id => runs.push(id),
            }
        }
    }
}

fn put(id: &str, time: Timestamp) -> Command {
    Command::put(Job::new(id, "note", Schedule::Once(time)).json(&id).unwrap()).unwrap()
}

fn due(id: &str) -> Command {
    put(id, Timestamp::now() - Duration::from_secs(1))
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_job_runs_when_its_transaction_commits_and_not_before() {
    let mut service = Service::start().await;
    let transaction = service.begin([due("order '1'")]).await;
    // A command that was sent later, but committed sooner, neither waits for it nor hides it.
    assert_eq!(service.runs().await, [""; 0]);
    transaction.commit().await.unwrap();
    assert_eq!(service.runs().await, ["order '1'"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_undoes_a_put_and_a_remove() {
    let mut service = Service::start().await;
    service.commit([put("kept", Timestamp::now() + Duration::from_secs(3600))]).await;
    service.begin([due("rolled back"), Command::remove("kept").unwrap()]).await.rollback().await.unwrap();
    assert_eq!(service.runs().await, [""; 0]);
    assert!(service.scheduler.job("kept").await.unwrap().is_some());
    assert!(service.scheduler.job("rolled back").await.unwrap().is_none());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_job_that_is_put_and_then_removed_never_runs() {
    let mut service = Service::start().await;
    service.commit([due("together"), Command::remove("together").unwrap()]).await;
    service.commit([put("apart", Timestamp::now() + Duration::from_secs(3600))]).await;
    service.commit([Command::remove("apart").unwrap()]).await;
    assert_eq!(service.runs().await, [""; 0]);
    let jobs = service.scheduler.jobs().await.unwrap();
    assert_eq!(jobs.iter().map(|status| status.job.id()).collect::<Vec<_>>(), ["marker"]);
}
