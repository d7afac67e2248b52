//! How long records are kept, and by which reading of the clock.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::error::Error;
use super::format::decode;
use super::schedule::{earlier, later};
use super::store::Connection;

/// The name under which the [`PruneClock`] is stored.
pub(super) const PRUNE_CLOCK: &str = "prune_clock";

/// How far the clock may run ahead of the time that has passed without being doubted.
const DRIFT: Duration = Duration::from_secs(60);
/// How long a jump forward must last to be believed.
const PROBATION: Duration = Duration::from_secs(3600);

/// The names of the fields are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Retention {
    #[serde(with = "jiff::fmt::serde::unsigned_duration::required")]
    pub(super) age: Duration,
    pub(super) per_job: usize,
    /// How far a shorter retention may have pruned before this one was set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pruned_before: Option<Timestamp>,
}

impl Retention {
    /// A job that finished before this may have been pruned by `now`.
    pub(super) fn forgotten_before(self, now: Timestamp) -> Timestamp {
        earlier(now, self.age).max(self.pruned_before.unwrap_or(Timestamp::MIN))
    }

    /// This retention in the place of `old`, by which records were pruned until a time, if they ever were.
    pub(super) fn replacing(self, old: Retention, pruned_at: Option<Timestamp>) -> Retention {
        let pruned_before = pruned_at.filter(|_| self.age > old.age).map(|at| old.forgotten_before(at));
        Retention { pruned_before: pruned_before.or(old.pruned_before), ..self }
    }
}

/// The time by which records were last aged, if they ever were.
pub(super) fn pruned_at(store: &mut dyn Connection) -> Result<Option<Timestamp>, Error> {
    let json = store.values(&[PRUNE_CLOCK])?.pop().flatten();
    Ok(json.and_then(|json| decode::<PruneClock>(&json).ok()).map(|clock| clock.trusted))
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { age: Duration::from_secs(7 * 24 * 3600), per_job: 1000, pruned_before: None }
    }
}

/// The time by which records age. What is pruned cannot be had back, so it follows a jump forward of the clock only
/// once that has lasted. The names of the fields are part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct PruneClock {
    pub(super) trusted: Timestamp,
    /// The first reading that was too far ahead.
    doubted: Option<Timestamp>,
}

impl PruneClock {
    pub(super) fn new(now: Timestamp) -> PruneClock {
        PruneClock { trusted: now, doubted: None }
    }

    /// Takes a reading, from a node that has measured `elapsed` since it took its last.
    pub(super) fn read(self, now: Timestamp, elapsed: Duration) -> PruneClock {
        let is_near = |earlier: Timestamp, more: Duration| now <= later(earlier, elapsed + DRIFT + more);
        match self.doubted {
            _ if is_near(self.trusted, Duration::ZERO) => PruneClock::new(now),
            Some(doubted) if now < later(doubted, PROBATION) => PruneClock { doubted: Some(doubted.min(now)), ..self },
            Some(doubted) if is_near(doubted, PROBATION) => PruneClock::new(now),
            // The earlier jump has lasted, but this is another.
            doubted => PruneClock { trusted: doubted.unwrap_or(self.trusted), doubted: Some(now) },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_forward_is_believed_only_after_an_hour() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let (month, pass) = (30 * 86_400, Duration::from_secs(10));
        let ahead = PruneClock::new(at(0)).read(at(month), pass);
        assert_eq!((ahead.trusted, ahead.read(at(20), pass).trusted), (at(0), at(20)));
        let lasting = |passes| (1..=passes).fold(ahead, |clock, n| clock.read(at(month + 10 * n), pass)).trusted;
        assert_eq!((lasting(359), lasting(360)), (at(0), at(month + 3600)));
        // A process that runs for a moment each month still prunes, a month behind.
        assert_eq!(ahead.read(at(2 * month), Duration::ZERO).trusted, at(month));
    }
}
