//! What a job is, and its policies.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Error, Schedule};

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
    pub(super) payload: Vec<u8>,
    pub(super) spec: Spec,
}

/// The part of a job that is stored as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Spec {
    pub(super) handler: String,
    pub(super) schedule: Schedule,
    pub(super) start_at: Option<Timestamp>,
    pub(super) misfire: Misfire,
    #[serde(with = "jiff::fmt::serde::unsigned_duration::required")]
    pub(super) misfire_threshold: Duration,
    pub(super) overlap: Overlap,
    #[serde(with = "jiff::fmt::serde::unsigned_duration::optional")]
    pub(super) timeout: Option<Duration>,
    pub(super) retries: u32,
    #[serde(with = "jiff::fmt::serde::unsigned_duration::required")]
    pub(super) backoff: Duration,
}

/// What becomes of occurrences that could not start within the [threshold](Job::misfire_threshold).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Misfire {
    /// The latest of them runs now, and the rest are recorded as missed.
    #[default]
    FireOnce,
    /// All are recorded as missed.
    Skip,
    /// All run, one after another, oldest first.
    RunAll,
}

/// What becomes of an occurrence that falls due while the job is running, on any node, or waiting to retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Overlap {
    /// It waits its turn, unless this many already do: then it is recorded as skipped. The default is 32, and the
    /// most 1,000.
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
            handler: handler.to_owned(),
            schedule,
            start_at: None,
            misfire: Misfire::default(),
            misfire_threshold: Duration::from_secs(5),
            overlap: Overlap::default(),
            timeout: None,
            retries: 0,
            backoff: Duration::ZERO,
        };
        Job { id: id.to_owned(), payload: Vec::new(), spec }
    }

    /// Bytes for the handler, which finds them in [`Trigger::payload`](super::Trigger::payload).
    pub fn payload(mut self, payload: impl Into<Vec<u8>>) -> Job {
        self.payload = payload.into();
        self
    }

    /// No occurrence is earlier than this, and a cadence's first is exactly then. Occurrences that it puts in the past
    /// are late like any others.
    pub fn start_at(mut self, start: Timestamp) -> Job {
        self.spec.start_at = Some(start);
        self
    }

    /// What becomes of occurrences that are too late.
    pub fn misfire(mut self, policy: Misfire) -> Job {
        self.spec.misfire = policy;
        self
    }

    /// How late is too late: 5 s by default, and at least 1 ms.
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
        &self.spec.handler
    }

    /// Its schedule.
    pub fn schedule(&self) -> &Schedule {
        &self.spec.schedule
    }

    /// Its payload.
    pub fn payload_bytes(&self) -> &[u8] {
        &self.payload
    }

    /// The job as it will be read back, which is the form in which to compare it with a stored one.
    pub(super) fn checked(mut self) -> Result<Job, Error> {
        check_name("a job's id", &self.id)?;
        self.check()
            .and_then(|()| {
                let stored = serde_json::to_string(&self.spec).and_then(|spec| serde_json::from_str(&spec));
                self.spec = stored.map_err(|cause| Error::Invalid(format!("it cannot be stored: {cause}")))?;
                Ok(())
            })
            .map_err(|reason| Error::Invalid(format!("job {:?}: {reason}", self.id)))?;
        Ok(self)
    }

    fn check(&self) -> Result<(), Error> {
        let Spec { handler, schedule, misfire_threshold, overlap, timeout, .. } = &self.spec;
        check_name("the handler's name", handler)?;
        Error::check("the payload's length in bytes", self.payload.len(), 0..=Job::MAX_PAYLOAD_LEN)?;
        if let Overlap::Queue(bound) = *overlap {
            Error::check("the overlap queue's bound", bound, 0..=1000)?;
        }
        let period = schedule.cadence().map(|cadence| cadence.period());
        for (name, duration) in
            [("period", period), ("misfire threshold", Some(*misfire_threshold)), ("timeout", *timeout)]
        {
            if let Some(short) = duration.filter(|duration| duration.as_millis() == 0) {
                return Err(Error::Invalid(format!("the {name} is {short:?}, but must be at least 1ms")));
            }
        }
        Ok(())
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

/// A stored job, and where it stands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job as it was last put.
    pub job: Job,
    /// Its next occurrence. There is none when it has finished, is manual, or counts from the end of a run under way.
    pub next_at: Option<Timestamp>,
    /// Whether it is paused.
    pub paused: bool,
    /// Whether a run has started, on any node, and is not yet recorded as ended.
    pub running: bool,
    /// How many occurrences are in its overlap queue.
    pub queued: usize,
}
