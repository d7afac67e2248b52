//! When a job's occurrences are.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::Cadence;
use crate::cron::Cron;

/// When a job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Schedule {
    /// At one time.
    Once(Timestamp),
    /// On a cadence of at least 1 ms, from one period after it is first put, or from its
    /// [`start_at`](super::Job::start_at).
    Every(#[serde(with = "StoredCadence")] Cadence),
    /// On a calendar. The zone must be an IANA zone, a fixed offset or a POSIX rule.
    Cron(#[serde(with = "stored_cron")] Cron, #[serde(with = "jiff::fmt::serde::tz::required")] TimeZone),
    /// Only by [`trigger_now`](super::Scheduler::trigger_now).
    Manual,
}

/// Consecutive occurrences, from `first` to `last` inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Span {
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
}

impl Span {
    pub(super) fn single(at: Timestamp) -> Span {
        Span { first: at, last: at }
    }
}

impl Schedule {
    pub(super) fn cadence(&self) -> Option<Cadence> {
        if let Schedule::Every(cadence) = self { Some(*cadence) } else { None }
    }

    /// The period, if occurrences lie on a grid.
    fn grid(&self) -> Option<Duration> {
        let on_grid = |cadence: &Cadence| matches!(cadence, Cadence::FixedRate(_) | Cadence::SkipMissed(_));
        self.cadence().filter(on_grid).map(Cadence::period)
    }

    /// The first occurrence of a job that is put `now`.
    pub(super) fn first(&self, start: Option<Timestamp>, now: Timestamp) -> Option<Timestamp> {
        match self {
            Schedule::Once(at) => Some(start.map_or(*at, |start| start.max(*at))),
            Schedule::Every(cadence) => Some(start.unwrap_or_else(|| next_run(*cadence, now, now))),
            Schedule::Cron(cron, zone) => cron.next_after(start.map_or(now, just_before), zone),
            Schedule::Manual => None,
        }
    }

    /// The occurrence that follows one, if that can be told without running it.
    pub(super) fn after(&self, occurrence: Timestamp) -> Option<Timestamp> {
        match self {
            Schedule::Cron(cron, zone) => cron.next_after(occurrence, zone),
            _ => self.grid().map(|period| next_run(Cadence::FixedRate(period), occurrence, occurrence)),
        }
    }

    /// The occurrences from `first` that are not later than `until`, however many they are, in a bounded time.
    pub(super) fn span(&self, first: Timestamp, until: Timestamp) -> Span {
        if let Some(period) = self.grid() {
            let beyond = Cadence::SkipMissed(period).next_run(first.as_nanosecond(), until.as_nanosecond(), || 0);
            return Span { first, last: timestamp(beyond - period.as_nanos() as i128) };
        }
        let Schedule::Cron(cron, zone) = self else { return Span::single(first) };
        let last = cron.last_before(later(until, Duration::from_nanos(1)), zone);
        Span { first, last: last.map_or(first, |last| last.max(first)) }
    }

    pub(super) fn count(&self, Span { first, last }: Span) -> Option<u64> {
        if let Some(period) = self.grid() {
            return Some((last.duration_since(first).unsigned_abs().as_nanos() / period.as_nanos()) as u64 + 1);
        }
        let Schedule::Cron(cron, zone) = self else { return Some(1) };
        Some(1 + cron.count(later(first, Duration::from_nanos(1))..=last, zone))
    }
}

/// The run after one that was `scheduled`, and that starts or ends `now`.
pub(super) fn next_run(cadence: Cadence, scheduled: Timestamp, now: Timestamp) -> Timestamp {
    timestamp(cadence.next_run(scheduled.as_nanosecond(), now.as_nanosecond(), || now.as_nanosecond()))
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

pub(super) fn earlier(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_sub(by).unwrap_or(Timestamp::MIN)
}

pub(super) fn just_before(time: Timestamp) -> Timestamp {
    earlier(time, Duration::from_nanos(1))
}

/// A time beyond the year 9999 means never.
fn timestamp(nanos: i128) -> Timestamp {
    Timestamp::from_nanosecond(nanos.min(Timestamp::MAX.as_nanosecond())).unwrap_or(Timestamp::MAX)
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Cadence")]
enum StoredCadence {
    FixedRate(#[serde(with = "jiff::fmt::serde::unsigned_duration::required")] Duration),
    SkipMissed(#[serde(with = "jiff::fmt::serde::unsigned_duration::required")] Duration),
    SinceStart(#[serde(with = "jiff::fmt::serde::unsigned_duration::required")] Duration),
    SinceEnd(#[serde(with = "jiff::fmt::serde::unsigned_duration::required")] Duration),
}

mod stored_cron {
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use crate::cron::{Cron, Dialect};

    #[derive(Serialize, Deserialize)]
    enum Text {
        Quartz(String),
        Unix(String),
        Spring(String),
    }

    pub(super) fn serialize<S: Serializer>(cron: &Cron, serializer: S) -> Result<S::Ok, S::Error> {
        let text = match cron.dialect() {
            Dialect::Quartz => Text::Quartz(cron.to_string()),
            Dialect::Unix => Text::Unix(cron.to_string()),
            Dialect::Spring => Text::Spring(cron.to_string()),
        };
        text.serialize(serializer)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Cron, D::Error> {
        let cron = match Text::deserialize(deserializer)? {
            Text::Quartz(text) => Cron::quartz(&text),
            Text::Unix(text) => Cron::unix(&text),
            Text::Spring(text) => Cron::spring(&text),
        };
        cron.map_err(de::Error::custom)
    }
}
