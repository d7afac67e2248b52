//! What goes into a node, and what comes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::jobs::clock::Reading;
use crate::jobs::error::Error;
use crate::jobs::job::Job;
use crate::jobs::report::Report;
use crate::jobs::requests::{Commit, Committed, Found, RunId, Search};
use crate::jobs::retention::Retention;
use crate::jobs::rules::Ending;
use crate::jobs::store::NodeId;
use crate::jobs::transaction::Effects;

#[derive(Clone, Debug)]
pub(in crate::jobs) struct Config {
    pub name: Arc<str>,
    /// Each with how many runs it may have at once, in order of name.
    pub handlers: Vec<(Arc<str>, usize)>,
    pub batch: usize,
    pub lease: Duration,
    pub poll: Duration,
    /// How long to wait for the rest of a large claim's runs to end, so that their slots are refilled together.
    pub linger: Duration,
    /// How long to wait between claims while jobs fall due faster than a claim can be made for each.
    pub gather: Duration,
    /// Whether to report successes too.
    pub reports_all: bool,
    /// Its clock jumps from one due time to the next, and the time between is not time with no node.
    pub skips_idle_time: bool,
    /// The id of its first lease. Later ones count up from it.
    pub first_id: NodeId,
}

#[derive(Clone, Copy, Debug)]
pub(in crate::jobs) struct Now {
    /// Says what is due.
    pub wall: Timestamp,
    /// Measures waits and timeouts.
    pub steady: Instant,
    /// Measures the lease, as the database does. It differs from `steady` only under a manual clock.
    pub real: Instant,
}

impl Now {
    pub(super) fn reading(self) -> Reading {
        Reading { wall: self.wall, steady: self.steady }
    }
}

#[derive(Debug)]
pub(in crate::jobs) enum Event {
    /// Time has passed.
    Alarm,
    /// Another node has announced jobs, of which the first is due at this time.
    Announced(Timestamp),
    /// This node's calls have committed something.
    Called(Effects),
    Found(Result<Found, Error>),
    Committed(Committed),
    /// The handler of a job with a timeout has been called, and must return by then.
    Began(RunId, Instant),
    /// Each launch has exactly one.
    Ended(RunId, Ending),
    /// These handlers can run nothing more.
    #[cfg_attr(not(feature = "tokio"), allow(dead_code))]
    Retired(Vec<usize>),
    /// Start nothing more, and leave once the runs have ended.
    Stop,
    CancelAll,
    /// Nobody waits for the runs any longer, so the process may exit under them.
    Abandon,
}

#[derive(Debug)]
pub(in crate::jobs) enum Action {
    Search(Search),
    Commit(Commit),
    Launch(Launch),
    Cancel(RunId, Cancel),
    /// The lease cannot run out before this.
    Leased(Instant),
    Retain(Retention),
    Report(Report),
    /// A request failed while the node was stopping. It will try again for as long as its lease lasts.
    CannotStop(Error),
    /// The last action.
    Stopped(Result<(), Error>),
}

#[derive(Debug)]
pub(in crate::jobs) struct Launch {
    pub run: RunId,
    pub handler: usize,
    pub job: Arc<Job>,
    pub shard: u16,
    pub scheduled_at: Timestamp,
    pub attempt: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::jobs) enum Cancel {
    TimedOut,
    /// It was superseded, or the node is stopping or has lost the job.
    Unwanted,
}
