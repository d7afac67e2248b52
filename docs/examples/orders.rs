//! An async shop whose unpaid orders expire, with a nightly report and a graceful stop. It plays through a short day,
//! with a restart in it, on a temporary SQLite file.
//!
//! `cargo run --example orders --features jobs`

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, Transaction, TransactionBehavior};
use tickwheel::cron::Cron;
use tickwheel::jiff::{Timestamp, tz::TimeZone};
use tickwheel::jobs::{AsyncScheduler, Command, Job, RecordQuery, Schedule, Scheduler, Store, Trigger};
use tickwheel::time::{sleep, timeout};

type Result<T = ()> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// A real shop would allow half an hour.
const TIME_TO_PAY: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(25);

/// The shop's own tables, in the same database as its jobs.
#[derive(Clone)]
struct Shop(Arc<Mutex<Connection>>);

impl Shop {
    fn open(path: &Path) -> Result<Shop> {
        let connection = Connection::open(path)?;
        connection.execute_batch("CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, status TEXT NOT NULL)")?;
        Ok(Shop(Arc::new(Mutex::new(connection))))
    }

    /// Commits `work` if it succeeds. rusqlite blocks, so this keeps it off the runtime's threads.
    async fn transact<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Transaction) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shop = self.clone();
        let transact = move || {
            let mut connection = shop.0.lock().unwrap();
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        tokio::task::spawn_blocking(transact).await?
    }

    /// The order and its expiry are committed together, or neither is.
    async fn place(&self, order: u32, in_stock: bool) -> Result {
        let expiry = Job::new(&format!("expire/{order}"), "expire", Schedule::Once(Timestamp::now() + TIME_TO_PAY));
        let command = Command::put(expiry.json(&order)?.retry(5, Duration::from_secs(1)))?;
        self.transact(move |transaction| {
            transaction.execute("INSERT INTO orders VALUES ($1, 'unpaid')", [order])?;
            transaction.execute(Command::SQL, [command.as_str()])?;
            if in_stock { Ok(()) } else { Err("out of stock".into()) }
        })
        .await
    }

    async fn pay(&self, order: u32) -> Result {
        let command = Command::remove(&format!("expire/{order}"))?;
        self.transact(move |transaction| {
            if transaction.execute("UPDATE orders SET status = 'paid' WHERE id = $1 AND status = 'unpaid'", [order])?
                == 0
            {
                return Err("the order is not awaiting payment".into());
            }
            transaction.execute(Command::SQL, [command.as_str()])?;
            Ok(())
        })
        .await
    }

    /// After a crash this may run twice, and a payment may come while it runs. The condition makes both harmless.
    async fn expire(self, trigger: Trigger) -> Result {
        let order: u32 = trigger.json()?;
        let expire = "UPDATE orders SET status = 'expired' WHERE id = $1 AND status = 'unpaid'";
        if self.transact(move |transaction| Ok(transaction.execute(expire, [order])?)).await? == 1 {
            println!("  Order {order} was not paid by {:.0}, and has expired.", trigger.scheduled_at());
        }
        Ok(())
    }

    async fn report(self) -> Result {
        let list = "SELECT coalesce(group_concat(id || ' ' || status, ', '), 'none') FROM orders";
        let orders: String =
            self.transact(|transaction| Ok(transaction.query_row(list, [], |row| row.get(0))?)).await?;
        // Stands for sending it somewhere.
        sleep(Duration::from_millis(500)).await;
        println!("  Report: {orders}.");
        Ok(())
    }
}

/// What the service does every time it starts.
async fn start(path: &Path) -> Result<(Shop, AsyncScheduler)> {
    let (store, shop) = (Store::sqlite(path)?, Shop::open(path)?);
    let (for_expiry, for_report) = (shop.clone(), shop.clone());
    let scheduler = Scheduler::builder(store)
        .async_handler("expire", move |trigger| for_expiry.clone().expire(trigger))
        .async_handler("report", move |_| for_report.clone().report())
        .start()?
        .to_async();

    let at_night = Schedule::Cron(Cron::unix("30 2 * * *")?, TimeZone::get("Europe/Berlin")?);
    scheduler.sync("shop", [Job::new("nightly", "report", at_night).retry(3, Duration::from_secs(60))]).await?;
    Ok((shop, scheduler))
}

/// Waits until a job's run has started or ended.
async fn run_of(scheduler: &AsyncScheduler, id: &str) -> Result {
    let poll = async {
        while scheduler.job(id).await?.is_some_and(|job| !job.running) && scheduler.history(id).await?.is_empty() {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    timeout(GRACE, poll).await?
}

#[tokio::main]
async fn main() -> Result {
    // Failed runs, missed runs and trouble with the database are reported through `tracing`.
    tracing_subscriber::fmt().init();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shop.db");

    let (shop, scheduler) = start(&path).await?;
    for (order, in_stock) in [(1, true), (2, true), (3, false)] {
        match shop.place(order, in_stock).await {
            Ok(()) => println!("Order {order} is placed."),
            Err(error) => println!("Order {order} is rolled back: {error}."),
        }
    }
    shop.pay(1).await?;
    println!("Order 1 is paid.");
    for status in scheduler.jobs().await? {
        println!("  The job {} is {:?}.", status.job.id(), status.state);
    }

    println!("Stopping until the time to pay has passed.");
    scheduler.shutdown_within(GRACE).await?;
    sleep(TIME_TO_PAY).await;

    println!("Starting again.");
    let (_shop, scheduler) = start(&path).await?;
    run_of(&scheduler, "expire/2").await?;

    println!("Asking for the report early, and stopping while it runs.");
    scheduler.trigger_now("nightly").await?;
    run_of(&scheduler, "nightly").await?;
    // A real service does this when it gets SIGTERM.
    scheduler.shutdown_within(GRACE).await?;

    for record in scheduler.records(&RecordQuery::new()).await?.records.iter().rev() {
        println!("{}: {:?}", record.job_id, record.outcome);
    }
    if let Some(next) = scheduler.job("nightly").await?.and_then(|status| status.next_at) {
        println!("The next report is at {next}.");
    }
    Ok(())
}
