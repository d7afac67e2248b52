//! What a job is, and its policies.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use serde::{Deserialize, Serialize};

use super::error::{Cause, Error, Retry};
use super::schedule::Schedule;
use crate::Cadence;

const MAX_EXCEPT: usize = 1000;
const MAX_SPREAD: Duration = Duration::from_secs(366 * 24 * 3600);

/// Something to run, and when. It names its handler, so that it can be stored.
///
/// ```
/// # use {std::time::Duration, tickwheel::{Cadence, jobs::*}};
/// let job = Job::new("sync/acme", "sync", Schedule::Every(Cadence::SinceEnd(Duration::from_secs(60))))
///     .payload("tenant=acme")
///     .timeout(Duration::from_secs(30))
///     .retry(3, Duration::from_secs(1));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Job {
    pub(super) id: String,
    pub(super) handler: String,
    pub(super) payload: Vec<u8>,
    pub(super) spec: Spec,
}

/// A job's schedule and policies.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Spec {
    pub(super) schedule: Schedule,
    pub(super) start_at: Option<Timestamp>,
    pub(super) end_at: Option<Timestamp>,
    /// Sorted, with no repeats.
    pub(super) except: Vec<Date>,
    pub(super) spread: Duration,
    pub(super) misfire: Misfire,
    pub(super) misfire_threshold: Duration,
    pub(super) overlap: Overlap,
    pub(super) timeout: Option<Duration>,
    pub(super) retries: u32,
    pub(super) backoff: Duration,
    pub(super) then: Vec<String>,
    pub(super) shards: u16,
}

impl Spec {
    pub(super) const MISFIRE_THRESHOLD: Duration = Duration::from_secs(5);

    pub(super) fn is_once(&self) -> bool {
        matches!(self.schedule, Schedule::Once(_))
    }

    pub(super) fn recurs(&self) -> bool {
        matches!(self.schedule, Schedule::Every(_) | Schedule::Cron(..))
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        if let Overlap::Queue(bound) = self.overlap {
            Error::check("the overlap queue's bound", bound, 0..=1000)?;
        }
        let cadence = self.schedule.cadence();
        for (name, duration) in [
            ("period", cadence.map(Cadence::period)),
            ("misfire threshold", Some(self.misfire_threshold)),
            ("timeout", self.timeout),
        ] {
            if let Some(short) = duration.filter(|duration| duration.as_millis() == 0) {
                return Err(Error::Invalid(format!("the {name} is {short:?}, but must be at least 1ms")));
            }
        }
        if let Some((start, end)) = self.start_at.zip(self.end_at).filter(|(start, end)| start > end) {
            return Err(Error::Invalid(format!("it ends at {end}, before it starts at {start}")));
        }
        Error::check("the number of dates left out", self.except.len(), 0..=MAX_EXCEPT)?;
        Error::check("the spread", self.spread, Duration::ZERO..=MAX_SPREAD)?;
        Error::check("the number of shards", self.shards, 1..=1000)?;
        Error::check("the number of jobs that follow it", self.then.len(), 0..=16)?;
        let counts_from_runs = matches!(cadence, Some(Cadence::SinceStart(_) | Cadence::SinceEnd(_)));
        if counts_from_runs && self.shards > 1 {
            return Err(Error::Invalid(
                "shards start and end at different times, so they cannot have SinceStart or SinceEnd".to_owned(),
            ));
        }
        self.then.iter().try_for_each(|id| check_name("the id of a job that follows it", id))
    }
}

/// What becomes of a backlog once part of it has gone without a node for longer than the
/// [threshold](Job::misfire_threshold).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Misfire {
    /// The latest of them runs now, and the rest are recorded as missed.
    #[default]
    FireOnce,
    /// All are recorded as missed, but the latest runs if it is still within the threshold.
    Skip,
    /// All run, one after another, oldest first.
    RunAll,
}

/// What becomes of an occurrence that falls due while the job is running, on any node, or waiting to retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Overlap {
    /// It waits its turn, unless this many already do: then it is recorded as skipped. The default is 32, and the
    /// most 1,000. Triggers from [`then`](Job::then) always wait, and do not count.
    Queue(usize),
    /// It is recorded as skipped.
    Skip,
    /// The old run is [cancelled](super::Trigger::is_cancelled), and the newest occurrence starts when that ends.
    Replace,
}

impl Default for Overlap {
    fn default() -> Overlap {
        Overlap::Queue(32)
    }
}

impl Job {
    /// The longest id or handler name, in bytes.
    pub const MAX_NAME_LEN: usize = 255;
    /// The longest payload, in bytes.
    pub const MAX_PAYLOAD_LEN: usize = 64 * 1024;

    /// A job with no payload, timeout or retries, and the default policies. It is checked when it is put.
    pub fn new(id: &str, handler: &str, schedule: Schedule) -> Job {
        let spec = Spec {
            schedule,
            start_at: None,
            end_at: None,
            except: Vec::new(),
            spread: Duration::ZERO,
            misfire: Misfire::default(),
            misfire_threshold: Spec::MISFIRE_THRESHOLD,
            overlap: Overlap::default(),
            timeout: None,
            retries: 0,
            backoff: Duration::ZERO,
            then: Vec::new(),
            shards: 1,
        };
        Job { id: id.to_owned(), handler: handler.to_owned(), payload: Vec::new(), spec }
    }

    /// Bytes for the handler, which finds them in [`Trigger::payload`](super::Trigger::payload).
    pub fn payload(mut self, payload: impl Into<Vec<u8>>) -> Job {
        self.payload = payload.into();
        self
    }

    /// A payload in JSON, which the handler reads with [`Trigger::json`](super::Trigger::json).
    ///
    /// # Errors
    ///
    /// If JSON cannot hold the value, or it is longer than [`MAX_PAYLOAD_LEN`](Self::MAX_PAYLOAD_LEN).
    pub fn json(self, payload: &impl Serialize) -> Result<Job, Error> {
        let context = || format!("the payload of job {:?} cannot be written as JSON", self.id);
        let json = serde_json::to_vec(payload)
            .map_err(|cause| Error::Json(Cause::new(cause, Retry::Never).context(context())))?;
        let job = self.payload(json);
        job.check_payload().map_err(|reason| job.refused(reason))?;
        Ok(job)
    }

    /// No occurrence is earlier than this, and a cadence's first is exactly then. Occurrences that it puts in the past
    /// are late like any others.
    pub fn start_at(mut self, start: Timestamp) -> Job {
        self.spec.start_at = Some(start);
        self
    }

    /// No occurrence is later than this. The job then finishes.
    pub fn end_at(mut self, end: Timestamp) -> Job {
        self.spec.end_at = Some(end);
        self
    }

    /// Leaves out these dates, at most 1,000 in all. They are dates in a cron schedule's zone, and otherwise in UTC.
    pub fn except(mut self, dates: impl IntoIterator<Item = Date>) -> Job {
        for date in dates {
            if let Err(place) = self.spec.except.binary_search(&date) {
                self.spec.except.insert(place, date);
            }
            if self.spec.except.len() > MAX_EXCEPT {
                break;
            }
        }
        self
    }

    /// Puts every occurrence later by the same share of `window`, at most 366 days, so that jobs on one schedule do
    /// not all start together. The share comes from the id alone, and the scheduled time includes it.
    pub fn spread(mut self, window: Duration) -> Job {
        self.spec.spread = window;
        self
    }

    /// [Triggers](super::Scheduler::trigger_now) the job `id` exactly once for each occurrence that succeeds, on all
    /// its shards. Up to 16 jobs may follow one. If there is then no such job, that is logged.
    pub fn then(mut self, id: &str) -> Job {
        if !self.spec.then.iter().any(|other| other == id) {
            self.spec.then.push(id.to_owned());
        }
        self
    }

    /// Makes each occurrence `count` runs, from 1 to 1,000, which spread over the nodes. Each handler finds its part
    /// in [`Trigger::shard`](super::Trigger::shard). Each shard has its own retries, overlap and records.
    pub fn shards(mut self, count: u16) -> Job {
        self.spec.shards = count;
        self
    }

    /// What becomes of occurrences that are too late.
    pub fn misfire(mut self, policy: Misfire) -> Job {
        self.spec.misfire = policy;
        self
    }

    /// How long an occurrence may go with no node for its handler: 5 s by default, and at least 1 ms.
    pub fn misfire_threshold(mut self, threshold: Duration) -> Job {
        self.spec.misfire_threshold = threshold;
        self
    }

    /// What becomes of occurrences that find the job busy.
    pub fn overlap(mut self, policy: Overlap) -> Job {
        self.spec.overlap = policy;
        self
    }

    /// An attempt that takes this long, at least 1 ms, is [cancelled](super::Trigger::is_cancelled) and has failed.
    pub fn timeout(mut self, timeout: Duration) -> Job {
        self.spec.timeout = Some(timeout);
        self
    }

    /// Tries a failed occurrence up to `times` more, first after `backoff`. The wait doubles until it is an hour.
    pub fn retry(mut self, times: u32, backoff: Duration) -> Job {
        (self.spec.retries, self.spec.backoff) = (times, backoff);
        self
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The name of its handler.
    pub fn handler(&self) -> &str {
        &self.handler
    }

    /// Its schedule.
    pub fn schedule(&self) -> &Schedule {
        &self.spec.schedule
    }

    /// Its payload.
    pub fn payload_bytes(&self) -> &[u8] {
        &self.payload
    }

    /// What [`start_at`](Self::start_at) set.
    pub fn get_start_at(&self) -> Option<Timestamp> {
        self.spec.start_at
    }

    /// What [`end_at`](Self::end_at) set.
    pub fn get_end_at(&self) -> Option<Timestamp> {
        self.spec.end_at
    }

    /// What [`except`](Self::except) set.
    pub fn get_except(&self) -> &[Date] {
        &self.spec.except
    }

    /// What [`spread`](Self::spread) set.
    pub fn get_spread(&self) -> Duration {
        self.spec.spread
    }

    /// What [`misfire`](Self::misfire) set.
    pub fn get_misfire(&self) -> Misfire {
        self.spec.misfire
    }

    /// What [`misfire_threshold`](Self::misfire_threshold) set.
    pub fn get_misfire_threshold(&self) -> Duration {
        self.spec.misfire_threshold
    }

    /// What [`overlap`](Self::overlap) set.
    pub fn get_overlap(&self) -> Overlap {
        self.spec.overlap
    }

    /// What [`timeout`](Self::timeout) set.
    pub fn get_timeout(&self) -> Option<Duration> {
        self.spec.timeout
    }

    /// What [`retry`](Self::retry) set.
    pub fn get_retry(&self) -> (u32, Duration) {
        (self.spec.retries, self.spec.backoff)
    }

    /// What [`then`](Self::then) set.
    pub fn get_then(&self) -> &[String] {
        &self.spec.then
    }

    /// What [`shards`](Self::shards) set.
    pub fn get_shards(&self) -> u16 {
        self.spec.shards
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        check_name("a job's id", &self.id)?;
        if self.spec.then.contains(&self.id) {
            return Err(self.refused("it cannot follow itself"));
        }
        let checked = check_name("the handler's name", &self.handler).and(self.check_payload()).and(self.spec.check());
        checked.map_err(|reason| self.refused(reason))
    }

    fn check_payload(&self) -> Result<(), Error> {
        Error::check("the payload's length in bytes", self.payload.len(), 0..=Job::MAX_PAYLOAD_LEN)
    }

    pub(super) fn refused(&self, reason: impl std::fmt::Display) -> Error {
        Error::Invalid(format!("job {:?}: {reason}", self.id))
    }
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let fault = match name.len() {
        1..=Job::MAX_NAME_LEN if !name.contains('\0') => return Ok(()),
        1..=Job::MAX_NAME_LEN => "has a NUL character".to_owned(),
        len => format!("is {len} bytes long"),
    };
    Err(Error::Invalid(format!("{what} {fault}, but must be 1 to {} bytes with no NUL", Job::MAX_NAME_LEN)))
}
