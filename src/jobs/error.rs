//! Why a call failed.

use std::fmt::{self, Debug, Display};
use std::ops::RangeInclusive;
use std::{error, iter};

use super::store::VERSION;
use crate::BuildError;

/// Why a call to a [`Store`](super::Store) or [`Scheduler`](super::Scheduler) failed. Its text never has a password.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// A job, setting or URL was refused, for this reason. Nothing was changed.
    Invalid(String),
    /// No job has this id.
    NotFound(String),
    /// The database could not be reached or refused, for this cause. If that happened during the commit, the change
    /// may have been made.
    Database(String),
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
    /// The scheduler's timer could not be started.
    Timer(BuildError),
}

impl Error {
    pub(super) fn database(cause: impl error::Error) -> Error {
        Error::Database(describe(&cause))
    }

    pub(super) fn check<T: Debug + PartialOrd>(
        name: &'static str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<(), Error> {
        BuildError::check(name, value, range).map_err(|error| Error::Invalid(error.to_string()))
    }
}

/// An error with its causes, which its own message leaves out.
pub(super) fn describe(error: &dyn error::Error) -> String {
    iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::Invalid(reason) => f.write_str(reason),
            Error::NotFound(id) => write!(f, "there is no job {id:?}"),
            Error::Database(cause) => write!(f, "the job database failed: {cause}"),
            Error::Version { found } => {
                write!(f, "the job tables have format version {found}, but this release knows only version {VERSION}")
            }
            Error::Unreadable { id, cause } => write!(f, "the stored job {id:?} cannot be read: {cause}"),
            Error::Timer(cause) => Display::fmt(cause, f),
        }
    }
}

impl error::Error for Error {}
