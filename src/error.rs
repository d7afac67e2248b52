//! Why a timer was not built, or a task not accepted.

use std::fmt::{self, Debug, Display};
use std::ops::RangeInclusive;
use std::{error, io};

/// Why a task was not accepted. It has been dropped without running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejected {
    /// The timer was shut down, or its [`Driver`](crate::Driver) dropped.
    ShutDown,
    /// The timer already has as many tasks as [`max_pending`](crate::Builder::max_pending) allows.
    Full {
        /// That limit.
        max_pending: usize,
    },
    /// A repeat's period was zero.
    ZeroPeriod,
    /// A calendar has no time left in the future.
    NoFutureTime,
}

impl Display for Rejected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Rejected::ShutDown => f.write_str("the timer is shut down"),
            Rejected::Full { max_pending } => write!(f, "the timer is full: max_pending is {max_pending}"),
            Rejected::ZeroPeriod => f.write_str("a repeat's period must be longer than zero"),
            Rejected::NoFutureTime => f.write_str("the calendar matches no time in the future"),
        }
    }
}

impl error::Error for Rejected {}

/// Why a [`Timer`](crate::Timer) was not built.
#[derive(Debug)]
#[non_exhaustive]
pub enum BuildError {
    /// A setting is outside its range.
    Setting {
        /// Which setting.
        name: &'static str,
        /// What it was set to.
        value: String,
        /// What it may be.
        allowed: String,
    },
    /// The system would not start a thread.
    Thread(io::Error),
}

impl BuildError {
    pub(crate) fn check<T: Debug + PartialOrd>(
        name: &'static str,
        value: T,
        range: RangeInclusive<T>,
    ) -> Result<(), BuildError> {
        if range.contains(&value) {
            return Ok(());
        }
        let allowed = format!("from {:?} to {:?}", range.start(), range.end());
        Err(BuildError::Setting { name, value: format!("{value:?}"), allowed })
    }
}

impl Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            BuildError::Setting { name, value, allowed } => write!(f, "{name} is {value}, but must be {allowed}"),
            BuildError::Thread(cause) => write!(f, "could not start a timer thread: {cause}"),
        }
    }
}

impl error::Error for BuildError {}

/// [`Timer::make_global`](crate::Timer::make_global) came too late: the process has its global timer already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GlobalInUse;

impl Display for GlobalInUse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the global timer is already in use: call make_global once, before any sleep or Timer::global")
    }
}

impl error::Error for GlobalInUse {}
