//! A job's settings as they are stored. No public type's serde form is used, so those can change freely.

use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::serde::{tz, unsigned_duration};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::job::{Job, Misfire, Overlap, Spec};
use super::schedule::Schedule;
use super::state::is_default;
use crate::Cadence;
use crate::cron::{Cron, Dialect};

/// Defaults are left out. Version 1 wrote them all, and the handler's name, and so is read as it is.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredSpec {
    schedule: StoredSchedule,
    #[serde(default, skip_serializing_if = "is_default")]
    start_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    end_at: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    except: Vec<Date>,
    #[serde(default, skip_serializing_if = "is_default")]
    spread: Period,
    #[serde(default, skip_serializing_if = "is_default")]
    misfire: StoredMisfire,
    #[serde(default, skip_serializing_if = "is_default")]
    misfire_threshold: Option<Period>,
    #[serde(default, skip_serializing_if = "is_default")]
    overlap: Option<StoredOverlap>,
    #[serde(default, skip_serializing_if = "is_default")]
    timeout: Option<Period>,
    #[serde(default, skip_serializing_if = "is_default")]
    retries: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    backoff: Period,
    #[serde(default, skip_serializing_if = "is_default")]
    then: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    shards: Option<u16>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Period(#[serde(with = "unsigned_duration::required")] Duration);

#[derive(Serialize, Deserialize)]
enum StoredSchedule {
    Once(Timestamp),
    Every(StoredCadence),
    Cron(StoredCron, #[serde(with = "tz::required")] TimeZone),
    Manual,
}

#[derive(Serialize, Deserialize)]
enum StoredCadence {
    FixedRate(Period),
    SkipMissed(Period),
    SinceStart(Period),
    SinceEnd(Period),
}

#[derive(Serialize, Deserialize)]
enum StoredCron {
    Quartz(String),
    Unix(String),
    Spring(String),
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
enum StoredMisfire {
    #[default]
    FireOnce,
    Skip,
    RunAll,
}

#[derive(PartialEq, Serialize, Deserialize)]
enum StoredOverlap {
    Queue(usize),
    Skip,
    Replace,
}

impl StoredSpec {
    pub(super) fn has_ascii_names(&self) -> bool {
        self.then.iter().all(|id| id.is_ascii())
    }

    pub(super) fn of(spec: &Spec) -> StoredSpec {
        let schedule = match &spec.schedule {
            Schedule::Once(at) => StoredSchedule::Once(*at),
            Schedule::Every(cadence) => StoredSchedule::Every(match *cadence {
                Cadence::FixedRate(period) => StoredCadence::FixedRate(Period(period)),
                Cadence::SkipMissed(period) => StoredCadence::SkipMissed(Period(period)),
                Cadence::SinceStart(period) => StoredCadence::SinceStart(Period(period)),
                Cadence::SinceEnd(period) => StoredCadence::SinceEnd(Period(period)),
            }),
            Schedule::Cron(cron, zone) => {
                let dialect = match cron.dialect() {
                    Dialect::Quartz => StoredCron::Quartz,
                    Dialect::Unix => StoredCron::Unix,
                    Dialect::Spring => StoredCron::Spring,
                };
                StoredSchedule::Cron(dialect(cron.to_string()), zone.clone())
            }
            Schedule::Manual => StoredSchedule::Manual,
        };
        StoredSpec {
            schedule,
            start_at: spec.start_at,
            end_at: spec.end_at,
            except: spec.except.clone(),
            spread: Period(spec.spread),
            misfire: match spec.misfire {
                Misfire::FireOnce => StoredMisfire::FireOnce,
                Misfire::Skip => StoredMisfire::Skip,
                Misfire::RunAll => StoredMisfire::RunAll,
            },
            misfire_threshold: (spec.misfire_threshold != Spec::MISFIRE_THRESHOLD)
                .then_some(Period(spec.misfire_threshold)),
            overlap: (spec.overlap != Overlap::default()).then_some(match spec.overlap {
                Overlap::Queue(bound) => StoredOverlap::Queue(bound),
                Overlap::Skip => StoredOverlap::Skip,
                Overlap::Replace => StoredOverlap::Replace,
            }),
            timeout: spec.timeout.map(Period),
            retries: spec.retries,
            backoff: Period(spec.backoff),
            then: spec.then.clone(),
            shards: (spec.shards != 1).then_some(spec.shards),
        }
    }

    /// Checks it as `put` would, because anything may have written the row.
    pub(super) fn read(mut self) -> Result<Spec, String> {
        let schedule = match self.schedule {
            StoredSchedule::Once(at) => Schedule::Once(at),
            StoredSchedule::Every(cadence) => Schedule::Every(match cadence {
                StoredCadence::FixedRate(Period(period)) => Cadence::FixedRate(period),
                StoredCadence::SkipMissed(Period(period)) => Cadence::SkipMissed(period),
                StoredCadence::SinceStart(Period(period)) => Cadence::SinceStart(period),
                StoredCadence::SinceEnd(Period(period)) => Cadence::SinceEnd(period),
            }),
            StoredSchedule::Cron(cron, zone) => {
                let cron = match cron {
                    StoredCron::Quartz(text) => Cron::quartz(&text),
                    StoredCron::Unix(text) => Cron::unix(&text),
                    StoredCron::Spring(text) => Cron::spring(&text),
                };
                Schedule::Cron(cron.map_err(|cause| cause.to_string())?, zone)
            }
            StoredSchedule::Manual => Schedule::Manual,
        };
        self.except.sort_unstable();
        self.except.dedup();
        let spec = Spec {
            schedule,
            start_at: self.start_at,
            end_at: self.end_at,
            except: self.except,
            spread: self.spread.0,
            misfire: match self.misfire {
                StoredMisfire::FireOnce => Misfire::FireOnce,
                StoredMisfire::Skip => Misfire::Skip,
                StoredMisfire::RunAll => Misfire::RunAll,
            },
            misfire_threshold: self.misfire_threshold.map_or(Spec::MISFIRE_THRESHOLD, |period| period.0),
            overlap: match self.overlap {
                Some(StoredOverlap::Queue(bound)) => Overlap::Queue(bound),
                Some(StoredOverlap::Skip) => Overlap::Skip,
                Some(StoredOverlap::Replace) => Overlap::Replace,
                None => Overlap::default(),
            },
            timeout: self.timeout.map(|period| period.0),
            retries: self.retries,
            backoff: self.backoff.0,
            then: self.then,
            shards: self.shards.unwrap_or(1),
        };
        spec.check().map_err(|reason| reason.to_string())?;
        Ok(spec)
    }
}

/// Checks a job, and returns it as it will be read back, which is the form in which to compare it with a stored one.
pub(super) fn storable(mut job: Job) -> Result<Job, Error> {
    job.check()?;
    if let Schedule::Cron(..) = job.spec.schedule {
        let json = serde_json::to_string(&StoredSpec::of(&job.spec)).map_err(|cause| cause.to_string());
        let read = json.and_then(|json| decode::<StoredSpec>(&json)?.read());
        job.spec = read.map_err(|cause| job.refused(format!("it cannot be stored: {cause}")))?;
    }
    Ok(job)
}

/// In ASCII, because a database whose encoding lacked one of the characters would refuse the whole commit.
pub(super) fn encode(value: &impl Serialize) -> String {
    let json = encode_with_names(value);
    if json.is_ascii() {
        return json;
    }
    json.encode_utf16().fold(String::new(), |mut ascii, unit| {
        _ = if unit < 0x80 { ascii.write_char(char::from(unit as u8)) } else { write!(ascii, "\\u{unit:04x}") };
        ascii
    })
}

/// For what has the ids of other jobs. If the database's encoding cannot hold one, it then refuses the put, and not
/// the commit in which a node triggers that job.
pub(super) fn encode_with_names(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("only a zone can fail to encode, and `storable` refuses those")
}

pub(super) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|cause| cause.to_string())
}
