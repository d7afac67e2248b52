//! One open connection, whose bytes are moved by whoever waits for an answer on it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::{error, io, iter};

use tokio::io::{AsyncRead, AsyncWrite};
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Connection, Notification};

use crate::jobs::error::{Cause, Error, Retry};

pub(super) struct Link {
    client: Client,
    socket: Box<dyn Socket>,
}

/// The driver's half of a connection, with or without TLS.
pub(super) trait Socket: Send {
    fn poll_message(&mut self, cx: &mut Context) -> Poll<Option<Result<AsyncMessage, tokio_postgres::Error>>>;
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send, T: AsyncRead + AsyncWrite + Unpin + Send> Socket for Connection<S, T> {
    fn poll_message(&mut self, cx: &mut Context) -> Poll<Option<Result<AsyncMessage, tokio_postgres::Error>>> {
        Connection::poll_message(self, cx)
    }
}

impl Link {
    pub fn new((client, socket): (Client, impl Socket + 'static)) -> Link {
        Link { client, socket: Box::new(socket) }
    }

    /// Does some `work`, and passes on the notifications that come meanwhile.
    pub async fn drive<'a, T, F: Future<Output = Result<T, tokio_postgres::Error>>>(
        &'a mut self,
        work: impl FnOnce(&'a Client) -> F,
        mut notified: impl FnMut(Notification),
    ) -> Result<T, Error> {
        let mut work = pin!(work(&self.client));
        poll_fn(|cx| {
            let closed = poll_closed(&mut *self.socket, cx, &mut notified);
            // The work may have been told why the server is closing.
            match work.as_mut().poll(cx) {
                Poll::Ready(result) => Poll::Ready(result.map_err(failed)),
                Poll::Pending => closed.map(Err),
            }
        })
        .await
    }

    /// Whether the server has closed it while it was idle.
    pub fn is_closed(&mut self) -> bool {
        poll_closed(&mut *self.socket, &mut Context::from_waker(Waker::noop()), &mut |_| {}).is_ready()
    }

    /// Says goodbye if that takes no waiting, which keeps a complaint out of the server's log.
    pub fn close(self) {
        let Link { client, mut socket } = self;
        drop(client);
        _ = socket.poll_message(&mut Context::from_waker(Waker::noop()));
    }
}

fn poll_closed(socket: &mut dyn Socket, cx: &mut Context, notified: &mut impl FnMut(Notification)) -> Poll<Error> {
    loop {
        match std::task::ready!(socket.poll_message(cx)) {
            Some(Ok(AsyncMessage::Notification(notification))) => notified(notification),
            Some(Ok(_)) => {}
            Some(Err(error)) => return Poll::Ready(failed(error)),
            None => return Poll::Ready(Error::Database(Cause::text("the connection is closed", Retry::Later))),
        }
    }
}

pub(super) fn failed(error: impl error::Error + Send + Sync + 'static) -> Error {
    let mut causes = iter::successors(Some(&error as &(dyn error::Error + 'static)), |&cause| cause.source());
    let retry = causes.find_map(|cause| match cause.downcast_ref::<DbError>() {
        Some(refusal) => Some(retry_after(refusal.code().code())),
        None => {
            let is_closed = cause.downcast_ref().is_some_and(tokio_postgres::Error::is_closed);
            (is_closed || cause.is::<io::Error>()).then_some(Retry::Later)
        }
    });
    Error::Database(Cause::new(error, retry.unwrap_or(Retry::Never)))
}

/// Whether the server answered, and objected to something other than the login, the database's name or the moment.
pub(super) fn may_refuse_options(error: &(dyn error::Error + 'static)) -> bool {
    let refusal =
        iter::successors(Some(error), |&cause| cause.source()).find_map(|cause| cause.downcast_ref::<DbError>());
    refusal
        .is_some_and(|refusal| !["28", "3D", "53", "57"].iter().any(|class| refusal.code().code().starts_with(class)))
}

/// By the codes in appendix A of PostgreSQL's manual.
fn retry_after(code: &str) -> Retry {
    // The connection, a standby, an idle transaction, resources, a lock, a timeout or shutdown, the disk.
    let passing = ["08", "25006", "25P03", "53", "55P03", "57", "58"];
    match code {
        // A key that was taken after all, a failure to serialize, a deadlock.
        "23505" | "40001" | "40P01" => Retry::AtOnce,
        _ if passing.iter().any(|start| code.starts_with(start)) => Retry::Later,
        _ => Retry::Never,
    }
}
