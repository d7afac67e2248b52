//! Hearing of other nodes' changes without waiting for the poll.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tokio_postgres::Notification;

use super::link::failed;
use super::server::{PATIENCE, Server, silence};
use crate::jobs::error::Error;

/// How often an idle connection is tested, and the longest wait before a new one is tried.
const CHECK_EVERY: Duration = Duration::from_secs(30);

/// Calls `wake` for each notification about the `schema`, for as long as the runtime lasts.
pub(super) async fn listen(server: Arc<Server>, schema: String, wake: impl Fn(Timestamp) + Sync) {
    let mut pause = Duration::ZERO;
    loop {
        let Err(error) = listen_once(&server, &schema, &wake, &mut pause).await;
        tracing::debug!(%error, "cannot listen for new jobs; polling still finds them");
        pause = (pause * 2).clamp(Duration::from_millis(250), CHECK_EVERY);
        sleep(pause).await;
    }
}

async fn listen_once(
    server: &Server,
    schema: &str,
    wake: &impl Fn(Timestamp),
    pause: &mut Duration,
) -> Result<Infallible, Error> {
    let mut link = server.connect(None).await.map_err(failed)?;
    let notified = |notification: Notification| {
        if let Some((nanoseconds, _)) = notification.payload().split_once(' ').filter(|(_, about)| *about == schema) {
            let from = nanoseconds.parse::<i64>().ok().and_then(|from| Timestamp::from_nanosecond(from.into()).ok());
            wake(from.unwrap_or(Timestamp::MIN));
        }
    };
    loop {
        // Listening again changes nothing, and shows that the server is still there.
        let listen = link.drive(|client| client.batch_execute("LISTEN tickwheel"), notified);
        timeout(PATIENCE, listen).await.map_err(|_| failed(silence(PATIENCE)))??;
        *pause = Duration::ZERO;
        timeout(CHECK_EVERY, link.drive(|_| std::future::pending::<Result<(), _>>(), notified))
            .await
            .unwrap_or(Ok(()))?;
    }
}
