//! Properties of the rules over random jobs and random events, and the cases that were once wrong.

use std::collections::BTreeSet;
use std::iter;
use std::time::Duration;

use jiff::civil::date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{Change, Ending, shard_succeeded, started_by_claim};
use crate::Cadence;
use crate::cron::Cron;
use crate::jobs::format::{StoredSpec, decode, encode};
use crate::jobs::job::{Job, Misfire, Overlap};
use crate::jobs::record::{Outcome, Record};
use crate::jobs::schedule::{Schedule, Span, earlier};
use crate::jobs::state::State;
use crate::jobs::timetable::Timetable;

const HOUR: Duration = Duration::from_secs(3600);

/// Minutes from the start of 2030.
fn at(minutes: i64) -> Timestamp {
    Timestamp::constant(1_893_456_000, 0) + SignedDuration::from_mins(minutes)
}

fn cron(text: &str, zone: TimeZone) -> Job {
    Job::new("job", "handler", Schedule::Cron(Cron::unix(text).unwrap(), zone))
}

/// One job's row and history.
struct Books {
    job: Job,
    state: State,
    records: Vec<Record>,
    now: Timestamp,
}

impl Books {
    fn new(job: &Job, now: Timestamp) -> Books {
        let state = State { removed: true, ..State::default() };
        let mut books = Books { job: Job::new("", "", Schedule::Manual), state, records: Vec::new(), now };
        books.put(job);
        books
    }

    fn put(&mut self, job: &Job) {
        let mut change = Change::new(&self.job, self.state.clone(), self.now);
        change.put(job, self.now, Timestamp::MIN);
        self.records.extend(change.records.into_iter().map(|new| new.record));
        (self.state, self.job) = (change.state, job.clone());
    }

    fn change(&mut self, work: impl FnOnce(&mut Change)) {
        let mut change = Change::new(&self.job, self.state.clone(), self.now);
        work(&mut change);
        self.records.extend(change.records.into_iter().map(|new| new.record));
        self.state = decode(&encode(&change.state)).unwrap();
        assert_eq!(self.state, change.state);
    }

    /// What a node does with a job that it has claimed, after time with or without one.
    fn claim(&mut self, was_unattended: bool) {
        self.change(|change| {
            change.misfire(if was_unattended {
                earlier(change.now, change.job.spec.misfire_threshold)
            } else {
                Timestamp::MIN
            });
            change.admit(change.now);
            change.start();
        });
    }

    fn end(&mut self, outcome: Outcome) {
        self.change(|change| change.end(Ending { outcome, at: change.now }));
    }

    /// Runs all that is due, and returns the scheduled times.
    fn drain(&mut self, was_unattended: bool) -> Vec<Timestamp> {
        let run = || {
            self.claim(was_unattended);
            let current = self.state.current.filter(|_| self.state.running_since().is_some())?;
            self.end(Outcome::Succeeded);
            Some(current.occurrence.at)
        };
        iter::from_fn(run).collect()
    }
}

/// Each occurrence up to `until`, from the schedule alone.
fn brute_force(job: &Job, until: Timestamp) -> Vec<Timestamp> {
    let plain = Job::new("job", "handler", Schedule::Once(at(0))).spread(job.spec.spread);
    let shift = Timetable::of(&plain).first(at(0)).unwrap().duration_since(at(0));
    let (schedule, zone) = match &job.spec.schedule {
        schedule @ Schedule::Cron(_, zone) => (schedule, zone.clone()),
        schedule => (schedule, TimeZone::UTC),
    };
    let first = schedule.first(None, if schedule.cadence().is_some() { at(0) } else { at(0) - shift });
    iter::successors(first, |&time| schedule.after(time))
        .take_while(|&time| time + shift <= until.min(job.spec.end_at.unwrap_or(until)))
        .filter(|&time| !job.spec.except.contains(&zone.to_datetime(time).date()))
        .map(|time| time + shift)
        .collect()
}

prop_compose! {
    fn jobs()(
        kind in 0..4, hours in 1..9u32, spread in 0..3u32, end in prop::option::of(0..9000i64),
        except in prop::collection::vec(1..7i8, 0..3), misfire in 0..3usize, overlap in 0..3usize, retries in 0..3u32,
    ) -> Job {
        let mut job = match kind {
            0 => Job::new("job", "handler", Schedule::Every(Cadence::FixedRate(HOUR * hours))),
            1 => Job::new("job", "handler", Schedule::Every(Cadence::SkipMissed(HOUR * hours))),
            2 => Job::new("job", "handler", Schedule::Once(at(i64::from(hours) * 60))),
            _ => cron(&format!("30 */{hours} * * *"), TimeZone::posix("JST-9").unwrap()),
        };
        job.spec.end_at = end.map(at);
        job.spread(HOUR * spread * 5)
            .except(except.into_iter().map(|day| date(2030, 1, day)))
            .misfire([Misfire::FireOnce, Misfire::Skip, Misfire::RunAll][misfire])
            .misfire_threshold(HOUR)
            .overlap([Overlap::Queue(2), Overlap::Skip, Overlap::Replace][overlap])
            .retry(retries, HOUR)
    }
}

fn events() -> impl Strategy<Value = Vec<(u8, i64)>> {
    prop::collection::vec((0..13u8, prop_oneof![Just(0), 0..90i64, 0..1500i64]), 0..40)
}

fn play(books: &mut Books, (event, minutes): (u8, i64)) {
    books.now += SignedDuration::from_mins(minutes);
    match event {
        0..3 => books.claim(false),
        3 => books.claim(true),
        4..6 => books.end(Outcome::Succeeded),
        6 => books.end(Outcome::Failed(String::new())),
        7 => books.change(|change| change.crash()),
        8 => books.change(|change| change.pause()),
        9 => books.change(|change| change.resume()),
        10 => books.change(|change| _ = change.trigger(change.trigger_time())),
        11 => books.change(|change| _ = change.supersede()),
        _ => books.put(&books.job.clone().payload([event])),
    }
}

proptest! {
    #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_job_is_read_back_as_it_was_stored(job in jobs()) {
        prop_assert_eq!(decode::<StoredSpec>(&encode(&StoredSpec::of(&job.spec))).unwrap().read().unwrap(), job.spec);
    }

    #[test]
    fn the_timetable_agrees_with_counting_one_by_one(job in jobs(), minutes in 0..10_000i64) {
        let (timetable, all) = (Timetable::of(&job), brute_force(&job, at(minutes)));
        let walked = iter::successors(timetable.first(at(0)), |&time| timetable.after(time));
        prop_assert_eq!(&walked.take_while(|&time| time <= at(minutes)).collect::<Vec<_>>(), &all);
        if let (Some(&first), Some(&last)) = (all.first(), all.last()) {
            prop_assert_eq!(timetable.span(first, at(minutes)), Span { first, last });
            prop_assert_eq!(timetable.count(Span { first, last }), Some(all.len() as u64));
        }
    }

    #[test]
    fn whatever_happens_each_occurrence_is_settled_and_succeeds_at_most_once(job in jobs(), events in events()) {
        let mut books = Books::new(&job, at(0));
        events.into_iter().for_each(|event| play(&mut books, event));
        books.change(|change| change.resume());
        books.now += SignedDuration::from_hours(2);
        books.end(Outcome::Succeeded);
        books.drain(false);

        let all = brute_force(&job, books.now);
        let (mut settled, mut tried) = (Vec::new(), BTreeSet::new());
        for record in books.records.iter().filter(|record| !record.manual) {
            match record.outcome {
                Outcome::Missed { through, .. } | Outcome::Skipped { through, .. } => {
                    settled.extend(all.iter().copied().filter(|time| (record.scheduled_at..=through).contains(time)));
                }
                Outcome::Succeeded | Outcome::Cancelled => settled.push(record.scheduled_at),
                Outcome::Failed(_) => _ = tried.insert(record.scheduled_at),
                _ => {}
            }
        }
        settled.iter().for_each(|time| _ = tried.remove(time));
        settled.extend(tried);
        settled.sort();
        prop_assert_eq!(settled, all);
    }

    #[test]
    fn a_claim_that_starts_a_first_attempt_starts_the_one_that_a_write_would(job in jobs(), events in events(), unattended: bool) {
        let mut books = Books::new(&job, at(0));
        for event in events {
            play(&mut books, event);
            if let Some(started) = started_by_claim(&books.job, &books.state, books.now).filter(|_| books.state.current.is_none()) {
                books.claim(unattended);
                prop_assert_eq!(started.current.map(|run| run.occurrence), books.state.current.map(|run| run.occurrence));
            }
        }
    }

    #[test]
    fn a_backlog_that_has_misfired_runs_at_most_once_unless_all_is_to_run(job in jobs(), events in events()) {
        let mut books = Books::new(&job, at(0));
        events.into_iter().filter(|(event, _)| ![8, 10].contains(event)).for_each(|event| play(&mut books, event));
        books.change(|change| _ = change.supersede());
        books.end(Outcome::Succeeded);
        books.now += SignedDuration::from_hours(72);
        let (records, ran) = (books.records.len(), books.drain(true));
        match job.spec.misfire {
            Misfire::RunAll if job.spec.schedule.cadence().is_some_and(|cadence| matches!(cadence, Cadence::SkipMissed(_))) => {}
            Misfire::RunAll => prop_assert_eq!(books.records.len() - records, ran.len()),
            Misfire::FireOnce => prop_assert!(ran.len() <= 1),
            Misfire::Skip => prop_assert!(ran.len() <= 1 && ran.iter().all(|&time| time >= earlier(books.now, HOUR))),
        }
    }

    #[test]
    fn after_a_step_back_a_cadence_waits_no_longer_than_its_period(kind in 0..4usize, ran in 0..300i64, back in 1..3000i64) {
        let cadence = [Cadence::FixedRate, Cadence::SkipMissed, Cadence::SinceStart, Cadence::SinceEnd][kind](HOUR);
        let mut books = Books::new(&Job::new("job", "handler", Schedule::Every(cadence)), at(0));
        books.now = at(ran);
        books.drain(false);
        books.now = at(ran - back);
        books.change(|_| {});
        prop_assert!(books.state.next.is_some_and(|next| books.now < next && next <= books.now + HOUR));
    }
}

#[test]
fn a_step_back_repeats_a_cron_run_only_if_it_is_over_three_hours() {
    for (back, next) in [(170, 1440 + 720), (190, 720)] {
        let mut books = Books::new(&cron("0 12 * * *", TimeZone::UTC), at(0));
        books.now = at(720);
        assert_eq!(books.drain(false), [at(720)]);
        books.now = at(720 - back);
        books.change(|_| {});
        assert_eq!(books.state.next, Some(at(next)));
    }
}

#[test]
fn a_slow_claim_is_not_taken_for_a_step_back() {
    let job = Job::new("job", "handler", Schedule::Every(Cadence::FixedRate(HOUR))).misfire(Misfire::RunAll);
    let mut books = Books::new(&job, at(0));
    books.now = at(180);
    books.claim(false);
    books.end(Outcome::Succeeded);
    assert_eq!(started_by_claim(&books.job, &books.state, at(179)), None);
    assert_eq!(started_by_claim(&books.job, &books.state, at(180)).unwrap().next, Some(at(240)));
}

#[test]
fn a_caller_whose_clock_lags_does_not_bring_noon_round_again() {
    let mut books = Books::new(&cron("0 12 * * *", TimeZone::UTC), at(0));
    books.now = at(720);
    books.drain(false);
    books.now -= SignedDuration::from_millis(100);
    books.put(&cron("0 12,18 * * *", TimeZone::UTC));
    assert_eq!(books.state.next, Some(at(1080)));
}

#[test]
fn a_time_that_older_zone_data_placed_moves_to_where_it_now_is() {
    let job = cron("0 9 1 * *", TimeZone::get("Asia/Almaty").unwrap());
    let time = |text: &str| text.parse::<Timestamp>().unwrap();
    for stored in ["2024-04-01T03:00Z", "2024-04-01T05:00Z"] {
        let mut books = Books::new(&job, time("2024-03-20T00:00Z"));
        (books.state.next, books.now) = (Some(time(stored)), time("2024-04-01T03:00Z"));
        assert_eq!(books.drain(false), []);
        books.now = time("2024-04-02T00:00Z");
        assert_eq!(books.drain(false), [time("2024-04-01T04:00Z")]);
    }
}

#[test]
fn spread_gives_like_ids_shares_from_all_over_the_window_and_never_changes() {
    let share = |id: &str| {
        let job = Job::new(id, "handler", Schedule::Once(at(0))).spread(HOUR * 10);
        Timetable::of(&job).first(at(0)).unwrap().duration_since(at(0))
    };
    let mut hours = [0; 10];
    (0..1000).for_each(|tenant| hours[share(&format!("tenant/{tenant}")).as_hours() as usize] += 1);
    assert!(hours.iter().all(|jobs| (70..130).contains(jobs)), "{hours:?}");
    assert_eq!(share("job").as_millis(), 18_299_751);
}

#[test]
fn an_occurrence_is_remembered_between_its_last_shards_end_and_the_news_of_it() {
    let job = cron("* * * * *", TimeZone::UTC).shards(2);
    let [mut quick, mut slow] = [0, 1].map(|_| Change::new(&job, State::default(), at(1000)));
    slow.rerun(at(0));
    // The slow shard skips all but the first.
    for minute in (0..400).step_by(2) {
        assert!(!shard_succeeded(&mut [&mut quick, &mut slow], at(minute), 0));
    }
    slow.state.waiting.clear();
    assert!(!shard_succeeded(&mut [&mut quick, &mut slow], at(400), 0));
    assert!(shard_succeeded(&mut [&mut quick, &mut slow], at(0), 1));
}

#[test]
fn an_occurrence_is_complete_at_the_last_of_its_shards_successes_in_any_order() {
    let job = cron("0-9,30 * * * *", TimeZone::UTC).shards(3);
    let scheduled = iter::successors(Some(at(0)), |&time| Timetable::of(&job).after(time)).take(25);
    let triggers = (1..15).map(|micros| at(3) + Duration::from_micros(micros));
    let times: Vec<_> = scheduled.chain(triggers).collect();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut successes: Vec<_> = (0..3).flat_map(|shard| times.iter().map(move |&time| (time, shard))).collect();
        // From one shard after another, to no order at all.
        for _ in 0..4 * seed {
            successes.swap(random.usize(..3 * times.len()), random.usize(..3 * times.len()));
        }
        let mut changes = [0; 3].map(|_| Change::new(&job, State::default(), at(0)));
        for (place, &(time, shard)) in successes.iter().enumerate() {
            let is_last = successes[place + 1..].iter().all(|&(other, _)| other != time);
            assert_eq!(shard_succeeded(&mut changes.each_mut(), time, shard), is_last, "seed {seed}");
            changes[0].state = decode(&encode(&changes[0].state)).unwrap();
        }
        assert_eq!(changes[0].state.succeeded, []);
    }
}

#[test]
fn successes_that_version_2_stored_still_count() {
    let job = cron("* * * * *", TimeZone::UTC).shards(3);
    let stored = decode(r#"{"succeeded":[["2030-01-01T00:00:00Z",[2,0]]]}"#).unwrap();
    let mut changes = [stored, State::default(), State::default()].map(|state| Change::new(&job, state, at(1)));
    assert!(shard_succeeded(&mut changes.each_mut(), at(0), 1));
}
