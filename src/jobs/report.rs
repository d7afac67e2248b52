//! What the scheduler has to tell its user. Reports are values, so that logging is never part of a decision.

use std::sync::Arc;

use jiff::SignedDuration;

use super::error::Error;
use super::record::{Outcome, Record};
use super::rules::Recorded;

#[derive(Debug)]
pub(super) enum Report {
    /// It has been committed.
    Recorded(Box<Recorded>),
    /// A job was put whose last time is further back than the retention.
    TooOld {
        id: String,
    },
    Unreadable {
        id: Arc<str>,
        cause: String,
    },
    RefusedCommand {
        number: i64,
        reason: String,
    },
    NoFollower {
        id: String,
    },
    FollowerSkipped {
        id: String,
    },
    Unserved {
        handler: String,
    },
    ClockStepped {
        by: SignedDuration,
    },
    DatabaseAway(Error),
    DatabaseBack,
    LeaseLapsed {
        runs: usize,
    },
    LeaseLost,
    RuntimeStopped,
    NoThread(String),
    Stopping {
        why: String,
    },
}

impl Report {
    pub(super) fn log(&self) {
        use tracing::{debug, error, info, warn};
        match self {
            Report::Recorded(new) => {
                let Recorded { record, retries } = &**new;
                let Record { job_id: job, shard, scheduled_at, outcome, attempt, .. } = record;
                match outcome {
                    Outcome::Succeeded => {}
                    Outcome::Failed(_) | Outcome::TimedOut => {
                        warn!(job, shard, %scheduled_at, attempt, ?outcome, retries, "a job's attempt failed");
                    }
                    Outcome::Missed { through, count } => {
                        warn!(job, shard, %scheduled_at, %through, count, "a job missed occurrences");
                    }
                    Outcome::Interrupted | Outcome::Cancelled => {
                        info!(job, shard, %scheduled_at, attempt, ?outcome, "a job's attempt was cut short");
                    }
                    Outcome::Skipped { through, count } => {
                        debug!(job, shard, %scheduled_at, %through, count, "a job skipped occurrences");
                    }
                }
            }
            Report::TooOld { id } => warn!(
                job = id,
                "the job's last time is further back than the history, so it may have run and is not run now; \
                 Misfire::RunAll would run it"
            ),
            Report::Unreadable { id, cause } => error!(job = &**id, cause, "the job cannot be read, and is set aside"),
            Report::RefusedCommand { number, reason } => {
                error!(number, reason, "a command cannot be read, and is set aside")
            }
            Report::NoFollower { id } => warn!(job = id, "a job was to follow another, but cannot be found or read"),
            Report::FollowerSkipped { id } => {
                warn!(job = id, "a job was to follow another, but is busy, and its overlap policy skipped that")
            }
            Report::Unserved { handler } => warn!(handler, "jobs are due, but no node has their handler"),
            Report::ClockStepped { by } => {
                warn!(?by, "the clock has stepped; jobs wait a moment to see whether that lasts")
            }
            Report::DatabaseAway(error) => warn!(%error, "the scheduler cannot use its database; retrying"),
            Report::DatabaseBack => info!("the scheduler has its database back"),
            Report::LeaseLapsed { runs } => {
                warn!(runs, "the scheduler could not renew its lease; its runs are cancelled")
            }
            Report::LeaseLost => warn!("the scheduler lost its lease; its jobs are free for any node"),
            Report::RuntimeStopped => warn!("the tokio runtime has stopped; async handlers are left to other nodes"),
            Report::NoThread(cause) => {
                warn!(cause, "the scheduler cannot start another thread; runs wait for those it has")
            }
            Report::Stopping { why } => error!(why, "the scheduler is stopping"),
        }
    }
}
