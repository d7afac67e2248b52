//! The simulation's jobs. What may be done to each depends on its id, so that each promise has jobs to be checked on.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::Cadence;
use crate::cron::Cron;
use crate::jobs::job::{Job, Misfire, Overlap};
use crate::jobs::schedule::{Schedule, later};

pub(super) const EPOCH: Timestamp = Timestamp::constant(1_893_456_000, 0);
pub(super) const HANDLERS: [&str; 2] = ["a", "b"];
pub(super) const LONGEST_PERIOD: Duration = Duration::from_secs(3);

/// Their times never change, so each of their occurrences can be accounted for.
pub(super) const FIXED: [&str; 3] = ["grid 0", "grid 1", "once"];
/// They are put again at will, and removed, by calls, commands and `sync`.
pub(super) const CHANGING: [&str; 2] = ["changing 0", "changing 1"];
/// No call touches these.
pub(super) const PARENT: &str = "parent";
pub(super) const FOLLOWER: &str = "follower";
pub(super) const KILLER: &str = "killer";

pub(super) fn millis(random: &mut Rng, most: u64) -> Duration {
    Duration::from_millis(random.u64(1..=most))
}

pub(super) fn first_jobs(random: &mut Rng, has_killer: bool) -> Vec<Job> {
    let mut jobs: Vec<_> = FIXED.into_iter().chain(CHANGING).map(|id| job(random, id, EPOCH)).collect();
    let once = Schedule::Once(later(EPOCH, millis(random, 2000)));
    jobs.push(
        Job::new(PARENT, "a", once.clone()).shards(random.u16(1..4)).retry(1, millis(random, 300)).then(FOLLOWER),
    );
    jobs.push(Job::new(FOLLOWER, "b", Schedule::Manual));
    jobs.extend(has_killer.then(|| Job::new(KILLER, "a", once).retry(3, Duration::ZERO)));
    jobs
}

pub(super) fn job(random: &mut Rng, id: &str, now: Timestamp) -> Job {
    let period = LONGEST_PERIOD / random.u32(1..=4);
    let schedule = match (id, random.u8(..7)) {
        ("once", _) => Schedule::Once(later(now, millis(random, 3000))),
        ("grid 0", _) | ("grid 1", 0..3) | (_, 0) => Schedule::Every(Cadence::FixedRate(period)),
        ("grid 1", 3) | (_, 1) => Schedule::Every(Cadence::SkipMissed(period)),
        ("grid 1", _) | (_, 2) => Schedule::Cron(Cron::quartz("0/2 * * * * ?").unwrap(), TimeZone::UTC),
        (_, 3) => Schedule::Every(Cadence::SinceStart(period)),
        (_, 4) => Schedule::Every(Cadence::SinceEnd(period)),
        _ => Schedule::Once(later(now, millis(random, 1000))),
    };
    let may_shard = !matches!(schedule.cadence(), Some(Cadence::SinceStart(_) | Cadence::SinceEnd(_)));
    let job = Job::new(id, HANDLERS[random.usize(..2)], schedule);
    policies(random, job).shards(if may_shard && random.u8(..5) == 0 { 2 } else { 1 })
}

/// The job with other policies and another payload, at the same times.
pub(super) fn policies(random: &mut Rng, mut job: Job) -> Job {
    job.spec.timeout = (random.u8(..4) == 0).then(|| millis(random, 700));
    job.payload([random.u8(..)])
        .misfire([Misfire::FireOnce, Misfire::Skip, Misfire::RunAll][random.usize(..3)])
        .misfire_threshold(millis(random, 2000))
        .overlap([Overlap::Queue(2), Overlap::Skip, Overlap::Replace][random.usize(..3)])
        .retry(random.u32(..3), millis(random, 500))
}
