//! Why a call failed.

use std::fmt::{self, Debug, Display};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::{error, iter};

use crate::BuildError;

/// The version of the stored format: the tables, and the JSON in them.
pub(super) const VERSION: i64 = 3;

/// Why a call to a [`Store`](super::Store) or [`Scheduler`](super::Scheduler) failed. Its text never has a password.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// A job, setting or URL was refused, for this reason. Nothing was changed.
    Invalid(String),
    /// No job has this id.
    NotFound(String),
    /// The database could not be reached or refused. If that happened during the commit, the change may have been made.
    Database(Cause),
    /// The tables have a format that this release does not know. They were not touched.
    Version {
        /// The format's version.
        found: i64,
    },
    /// A stored job cannot be read here, as when this machine lacks its time zone.
    Unreadable {
        /// The job's id.
        id: String,
        /// What is wrong with it.
        cause: String,
    },
    /// A payload could not be written or read as JSON.
    Json(Cause),
    /// The system would not start one of the scheduler's threads.
    Thread(Cause),
}

/// What went wrong beneath an [`Error`], whose [`source`](error::Error::source) is the original error.
#[derive(Clone, Debug)]
pub struct Cause {
    text: String,
    source: Option<Arc<dyn error::Error + Send + Sync>>,
    pub(super) retry: Retry,
}

/// Whether trying again may help.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Retry {
    /// Not until someone mends something, such as a password, a grant or a damaged file.
    Never,
    /// The database is away, busy or full.
    Later,
    /// The transaction was rolled back for another's sake, as in a deadlock.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    AtOnce,
}

impl Cause {
    pub(super) fn new(source: impl error::Error + Send + Sync + 'static, retry: Retry) -> Cause {
        Cause { text: describe(&source), source: Some(Arc::new(source)), retry }
    }

    pub(super) fn text(text: impl Into<String>, retry: Retry) -> Cause {
        Cause { text: text.into(), source: None, retry }
    }

    /// Says what was being done.
    pub(super) fn context(self, context: impl Display) -> Cause {
        Cause { text: format!("{context}: {}", self.text), ..self }
    }
}

impl Error {
    /// Whether the same call may succeed later, as when the database is away or busy.
    pub fn is_transient(&self) -> bool {
        self.cause().is_some_and(|cause| cause.retry != Retry::Never)
    }

    pub(super) fn thread(cause: impl error::Error + Send + Sync + 'static) -> Error {
        Error::Thread(Cause::new(cause, Retry::Later))
    }

    fn cause(&self) -> Option<&Cause> {
        if let Error::Database(cause) | Error::Json(cause) | Error::Thread(cause) = self { Some(cause) } else { None }
    }

    pub(super) fn check<T: Debug + PartialOrd>(
        name: &'static str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<(), Error> {
        BuildError::check(name, value, range).map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// An error with its causes, which its own message may leave out.
pub(super) fn describe(error: &dyn error::Error) -> String {
    let causes = iter::successors(error.source(), |&error| error.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

impl Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Invalid(reason) => f.write_str(reason),
            Error::NotFound(id) => write!(f, "there is no job {id:?}"),
            Error::Database(cause) => write!(f, "the job database failed: {cause}"),
            Error::Version { found } => {
                write!(f, "the job tables have format version {found}, but this release knows only up to {VERSION}")
            }
            Error::Unreadable { id, cause } => write!(f, "the stored job {id:?} cannot be read: {cause}"),
            Error::Json(cause) => Display::fmt(cause, f),
            Error::Thread(cause) => write!(f, "the scheduler cannot start a thread: {cause}"),
        }
    }
}

impl error::Error for Error {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self.cause()?.source.as_deref()?)
    }
}
