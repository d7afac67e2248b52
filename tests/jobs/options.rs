//! `end_at`, `except`, `spread`, `then`, `shards` and JSON payloads.

use std::collections::{BTreeMap, HashSet};
use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use tickwheel::cron::Cron;
use tickwheel::jiff::{civil::date, tz::TimeZone};

use crate::world::*;

/// Its handler `flaky` fails for shard 1 until the flag is cleared.
fn node_with_a_broken_shard(world: &World) -> (Node, Arc<AtomicBool>) {
    let is_broken = Arc::new(AtomicBool::new(true));
    let broken = Arc::clone(&is_broken);
    let handler = move |trigger: &Trigger| {
        if trigger.shard() == 1 && broken.load(SeqCst) { Err("no luck".into()) } else { Ok(()) }
    };
    (world.node_with(&["quick"], |builder| builder.handler("flaky", handler)), is_broken)
}

on_both_stores!(
    fn a_job_comes_back_with_every_setting(world: &World) {
        let schedule = Schedule::Cron(Cron::spring("0 0 9 * * 1").unwrap(), TimeZone::get("Asia/Tokyo").unwrap());
        let job = Job::new("job", "quick", schedule).payload("data").start_at(at(1)).end_at(at(1e9));
        let job = job.misfire(Misfire::Skip).misfire_threshold(secs(7)).overlap(Overlap::Replace).timeout(secs(8));
        let job = job.retry(2, secs(9)).except([date(2030, 1, 7)]).spread(secs(10)).then("a").then("b").shards(3);
        let node = world.client();
        node.put(job.clone()).unwrap();
        assert_eq!(node.jobs().unwrap().into_iter().map(|status| status.job).collect::<Vec<_>>(), [job]);
    }

    fn nothing_runs_after_the_end(world: &World) {
        let node = world.node();
        let since_end = Job::new("end", "quick", Schedule::Every(SinceEnd(secs(2))));
        let jobs = [every("rate", "quick", 2), cron("cron", "quick", "0/2 * * * * ?"), since_end];
        node.put_all(jobs.clone().map(|job| job.end_at(at(4)))).unwrap();
        node.put_all([once("once", "quick", 5).end_at(at(4)), every("behind", "quick", 5).end_at(at(22))]).unwrap();
        world.run_to(9);
        for id in ["rate", "cron", "end"] {
            assert_eq!(world.runs(id), [2.0, 4.0]);
            assert_eq!(node.state(id), JobState::Finished { outcome: Some(OutcomeKind::Succeeded) });
        }
        world.jump_to(100);
        assert_eq!((world.runs("once"), world.runs("behind")), (vec![], vec![5.0, 20.0]));

        // A later end takes a finished job up again.
        node.put_all(jobs.map(|job| job.end_at(at(102)))).unwrap();
        world.run_to(106);
        assert_eq!(["rate", "cron", "end"].map(|id| world.runs(id).pop()), [Some(102.0); 3]);
    }

    fn dates_are_left_out_in_the_zone_of_the_job(world: &World) {
        let node = world.node();
        // 01:00 in Tokyo is 16:00 UTC on the day before.
        let tokyo = Schedule::Cron(Cron::unix("0 1 * * *").unwrap(), TimeZone::get("Asia/Tokyo").unwrap());
        let daily = every("rate", "quick", DAY).start_at(at(16.0 * HOUR));
        node.put_all([Job::new("cron", "quick", tokyo), daily].map(|job| job.except([date(2030, 1, 3)]))).unwrap();
        let days = [0.0, 1.0, 2.0, 3.0].map(|day| day * DAY + 16.0 * HOUR);
        days.iter().for_each(|&time| world.jump_to(time));
        assert_eq!(world.runs("cron"), [days[0], days[2], days[3]]);
        assert_eq!(world.runs("rate"), [days[0], days[1], days[3]]);
        assert_eq!(node.history("cron").unwrap().len(), 3, "a date left out is not a miss");
    }

    fn a_date_left_out_is_neither_run_late_nor_counted(world: &World) {
        let node = world.node();
        let job = cron("job", "quick", "* * * * * ?").except([date(2030, 1, 2), date(2030, 1, 4)]);
        node.put(job).unwrap();
        world.jump_to(3.5 * DAY);
        assert_eq!((world.runs("job"), node.next("job")), (vec![3.0 * DAY - 1.0], Some(4.0 * DAY)));
        let missed = node.history("job").unwrap().pop().unwrap().outcome;
        assert_eq!(missed, Outcome::Missed { through: at(3.0 * DAY - 2.0), count: Some(2 * 86_400 - 2) });
    }

    fn a_change_of_the_dates_left_out_moves_the_next_run(world: &World) {
        let node = world.node();
        let job = cron("job", "quick", "0 0 12 * * ?");
        node.put(job.clone()).unwrap();
        node.put(job.clone().except([date(2030, 1, 1)])).unwrap();
        assert_eq!(node.next("job"), Some(1.5 * DAY));
        node.put(job).unwrap();
        assert_eq!(node.next("job"), Some(0.5 * DAY));
    }

    fn spread_shifts_each_job_by_its_own_fixed_share(world: &World) {
        let node = world.node();
        let ids: Vec<_> = (0..200).map(|n| format!("tenant {n}")).collect();
        let jobs = || ids.iter().map(|id| cron(id, "quick", "0 0 1 * * ?").spread(secs(600)));
        node.put_all(jobs()).unwrap();
        let shifts: Vec<_> = ids.iter().map(|id| node.status(id).next_at.unwrap().duration_since(at(HOUR))).collect();
        let minutes: HashSet<_> = shifts.iter().map(|shift| shift.as_millis().div_euclid(60_000)).collect();
        assert_eq!(minutes, (0..10).collect());

        // A start-up in the middle of the window neither repeats nor loses any.
        world.jump_to(HOUR + 300.0);
        node.put_all(jobs()).unwrap();
        world.jump_to(HOUR + 600.0);
        for (id, shift) in ids.iter().zip(shifts) {
            let ran: Vec<_> = node.history(id).unwrap().iter().map(|record| record.scheduled_at).collect();
            assert_eq!((ran, node.status(id).next_at), (vec![at(HOUR) + shift], Some(at(DAY + HOUR) + shift)));
        }
    }

    fn then_triggers_each_child_once_for_each_success(world: &World) {
        let node = world.node();
        node.put_all(["child", "twin", "grandchild", "orphan"].map(|id| manual(id, "quick"))).unwrap();
        node.put(manual("child", "quick").then("grandchild")).unwrap();
        node.put(every("parent", "quick", 2).then("child").then("missing").then("twin")).unwrap();
        node.put(every("failing", "fail", 2).retry(1, secs(0)).then("orphan")).unwrap();
        world.run_to(5);
        assert_eq!(["child", "twin", "grandchild", "orphan"].map(|id| world.runs(id).len()), [2, 2, 2, 0]);
        assert!(world.log.has(&["missing"]), "{}", world.log);
    }

    fn triggers_that_come_together_have_different_scheduled_times(world: &World) {
        let node = world.node();
        let parents = (0..10).map(|n| once(&n.to_string(), "quick", 1).then("child"));
        node.put_all(parents.chain([manual("child", "quick")])).unwrap();
        world.run_to(2);
        let times: HashSet<_> = node.history("child").unwrap().iter().map(|record| record.scheduled_at).collect();
        assert_eq!(times.len(), 10, "an idempotent handler would take the others for repeats");
    }

    fn a_parent_that_is_interrupted_and_runs_again_triggers_its_child_once(world: &World) {
        let node = world.node();
        node.put_all([once("parent", "held", 0).then("child"), manual("child", "quick")]).unwrap();
        world.settle();
        let _other = world.node();
        world.freeze(&node, || {
            world.expire_lease(&node);
            world.run_to(2);
        });
        // The first run returns `Ok` too, having lost its lease.
        world.release();
        world.run_to(4);
        assert_eq!((world.runs("parent").len(), world.runs("child").len()), (2, 1));
    }

    fn shards_spread_over_the_nodes_and_the_child_follows_them_all(world: &World) {
        let nodes = [world.node(), world.node(), world.node()];
        nodes[0].put_all([every("job", "held", 4).shards(6).then("child"), manual("child", "quick")]).unwrap();
        for (time, children) in [(4.0, 0), (8.0, 1)] {
            world.run_to(time + 1.0);
            let held = world.held();
            let shards: BTreeMap<_, _> = held.iter().map(|call| (call.shard, call.scheduled)).collect();
            assert_eq!((held.len(), shards), (6, (0..6).map(|shard| (shard, time)).collect()));
            assert_eq!(held.iter().map(|call| call.node).collect::<HashSet<_>>().len(), 3);
            assert_eq!(world.runs("child").len(), children);
            world.release();
        }
        world.run_to(10);
        assert_eq!((world.runs("child").len(), nodes[0].history("job").unwrap().len()), (2, 12));
        assert_eq!(nodes[0].ids(), ["child", "job"]);
    }

    fn a_shard_that_fails_is_retried_alone_and_holds_the_child_back(world: &World) {
        let handler = |trigger: &Trigger| match (trigger.shard(), trigger.shards(), trigger.attempt()) {
            (1, 3, 1) => Err("no luck".into()),
            _ => Ok(()),
        };
        let node = world.node_with(&["quick"], |builder| builder.handler("flaky", handler));
        let job = |id, child| once(id, "flaky", 0).shards(3).then(child);
        node.put_all([job("retried", "child").retry(1, secs(2)), job("failed", "orphan")]).unwrap();
        node.put_all([manual("child", "quick"), manual("orphan", "quick")]).unwrap();
        world.run_to(1);
        assert_eq!((node.state("retried"), world.runs("child")), (JobState::Retrying { at: at(2) }, vec![]));
        world.run_to(4);
        let mut attempts: Vec<_> = node.history("retried").unwrap().iter().map(|r| (r.shard, r.attempt)).collect();
        attempts.sort();
        assert_eq!(attempts, [(0, 1), (1, 1), (1, 2), (2, 1)]);
        assert_eq!(["child", "orphan"].map(|id| world.runs(id).len()), [1, 0]);
        assert_eq!(node.state("failed"), JobState::Finished { outcome: Some(OutcomeKind::Failed) });
    }

    fn a_new_job_with_shards_has_its_occurrences_from_a_start_in_the_past(world: &World) {
        let node = world.node();
        node.put(every("job", "quick", 10).start_at(at(-25)).shards(2)).unwrap();
        world.settle();
        assert_eq!(world.runs("job"), [-5.0; 2]);
        assert_eq!(node.story("job").iter().filter(|record| *record == "-25..-15 missed").count(), 2);
    }

    fn a_child_follows_every_occurrence_however_far_one_shard_falls_behind(world: &World) {
        let (node, is_broken) = node_with_a_broken_shard(world);
        let parents = (0..100).map(|n| once(&n.to_string(), "quick", 0).then("job"));
        let job = manual("job", "flaky").shards(2).retry(1, secs(2)).then("child");
        node.put_all(parents.chain([job, manual("child", "quick")])).unwrap();
        world.run_to(1);
        assert_eq!((node.history("job").unwrap().len(), world.runs("child").len()), (101, 0));
        is_broken.store(false, SeqCst);
        world.run_to(3);
        assert_eq!(world.runs("child").len(), 100);
    }

    fn the_state_does_not_grow_with_the_lag_of_a_shard(world: &World) {
        let (node, is_broken) = node_with_a_broken_shard(world);
        let lagging = |job: Job, child| job.shards(3).retry(1, secs(76)).then(child);
        let backlog = every("backlog", "flaky", 1).start_at(at(-149)).end_at(at(0)).misfire(Misfire::RunAll);
        let parent = every("parent", "quick", 0.5).end_at(at(75)).then("triggered");
        node.put_all([parent, lagging(manual("triggered", "flaky"), "a"), lagging(backlog, "b")]).unwrap();
        node.put_all(["a", "b"].map(|id| manual(id, "quick"))).unwrap();
        world.run_to(75);
        assert_eq!(world.database.count("tickwheel_jobs WHERE length(state) > 4000"), 0);
        assert_eq!(["a", "b"].map(|id| world.runs(id).len()), [0; 2]);
        is_broken.store(false, SeqCst);
        world.run_to(77);
        assert_eq!(["a", "b"].map(|id| world.runs(id).len()), [150; 2]);
    }

    fn occurrences_of_which_a_shard_failed_do_not_pile_up_in_the_state(world: &World) {
        let handler = |trigger: &Trigger| if trigger.shard() == 1 { Err("no luck".into()) } else { Ok(()) };
        let node = world.node_with(&["quick"], |builder| builder.handler("flaky", handler));
        let job = every("job", "flaky", 1).start_at(at(-199)).misfire(Misfire::RunAll);
        node.put_all([job.shards(2).then("child"), manual("child", "quick")]).unwrap();
        world.run_to(1);
        assert_eq!((node.history("job").unwrap().len(), world.runs("child").len()), (402, 0));
        assert_eq!(world.database.count("tickwheel_jobs WHERE length(state) > 4000"), 0);
    }

    fn every_call_applies_to_all_shards_and_their_number_can_change(world: &World) {
        let node = world.node();
        let job = |shards| every("job", "quick", 2).shards(shards);
        node.put(job(2)).unwrap();
        world.run_to(3);
        node.put(job(3)).unwrap();
        world.run_to(5);
        node.pause("job").unwrap();
        assert!(node.trigger_now("job").unwrap());
        world.run_to(7);
        node.resume("job").unwrap();
        node.put(job(1)).unwrap();
        world.run_to(9);
        node.put(job(2)).unwrap();
        world.run_to(11);
        node.remove("job").unwrap();
        world.run_to(13);
        assert_eq!(world.runs("job"), [2.0, 2.0, 4.0, 4.0, 4.0, 5.0, 5.0, 5.0, 8.0, 10.0, 10.0]);
    }

    fn a_child_follows_each_of_many_parents_that_succeed_together(world: &World) {
        let node = world.node();
        let parents = (0..100).map(|n| once(&n.to_string(), "quick", 1).then("child"));
        node.put_all(parents.chain([manual("child", "quick").shards(2)])).unwrap();
        world.run_to(2);
        let history = node.history("child").unwrap();
        let times: HashSet<_> = history.iter().map(|record| record.scheduled_at).collect();
        assert_eq!((world.runs("child").len(), history.len(), times.len()), (200, 200, 100));
    }

    fn followers_that_pile_up_take_little_room_and_none_of_the_queue(world: &World) {
        let node = world.node();
        let child = manual("child", "later").overlap(Overlap::Queue(1));
        node.put_all([every("parent", "quick", 0.5).end_at(at(60)).then("child"), child]).unwrap();
        let mut kept = 0;
        for step in 1..=120 {
            world.run_to(f64::from(step) / 2.0);
            kept += usize::from(node.trigger_now("child").unwrap());
        }
        assert_eq!((kept, node.status("child").queued), (1, 121));
        assert_eq!(world.database.count("tickwheel_jobs WHERE length(state) > 4000"), 0);
        let _other = world.node_with(&["later"], |builder| builder);
        world.run_to(61);
        let ran = node.history("child").unwrap().into_iter().filter(|record| record.outcome == Outcome::Succeeded);
        let times: HashSet<_> = ran.map(|record| record.scheduled_at).collect();
        assert_eq!((world.runs("child").len(), times.len()), (121, 121));
    }

    fn removing_a_child_counts_the_followers_that_waited(world: &World) {
        let node = world.node();
        let parents = (0..40).map(|n| once(&n.to_string(), "quick", 1).then("child"));
        node.put_all(parents.chain([manual("child", "unserved")])).unwrap();
        world.run_to(2);
        node.remove("child").unwrap();
        let history = node.history("child").unwrap();
        assert!(
            history.len() == 1 && matches!(history[0].outcome, Outcome::Skipped { count: Some(40), .. }),
            "{history:?}"
        );
    }

    fn a_follower_replaces_the_run_of_a_child_that_says_so(world: &World) {
        let node = world.node();
        let parents = [1, 2].map(|time| once(&time.to_string(), "quick", time).then("child"));
        node.put_all(parents.into_iter().chain([manual("child", "held").overlap(Overlap::Replace)])).unwrap();
        world.run_to(3);
        (0..2).for_each(|_| world.release());
        assert_eq!(node.story("child"), ["1 cancelled", "2 succeeded"]);
    }

    fn a_child_that_its_overlap_policy_skips_is_logged(world: &World) {
        let node = world.node();
        let parents = ["a", "b"].map(|id| once(id, "quick", 1).then("child"));
        node.put_all(parents.into_iter().chain([manual("child", "held").overlap(Overlap::Skip)])).unwrap();
        world.run_to(2);
        assert_eq!((world.runs("child").len(), node.story("child")), (1, vec!["1..1 skipped".to_owned()]));
        assert!(world.log.has(&["WARN", "child", "overlap"]), "{}", world.log);
    }
);

#[test]
fn a_json_payload_comes_back_or_says_why_not() {
    let job = manual("job", "quick").json(&("order", 7)).unwrap();
    let trigger = Trigger::for_test(&job, at(0));
    assert_eq!(trigger.json::<(String, u32)>().unwrap(), ("order".to_owned(), 7));
    let error = trigger.json::<u32>().unwrap_err();
    assert!(error.to_string().contains("expected u32") && error.source().is_some() && !error.is_transient(), "{error}");
    assert!(job.json(&BTreeMap::from([((1, 2), 3)])).unwrap_err().to_string().contains("key must be a string"));
}

#[test]
fn a_week_is_simulated_in_one_call() {
    let builder =
        Scheduler::builder(Store::memory()).handler("quick", |_| Ok(())).handler("fail", |_| Err("no".into()));
    let jobs = [
        cron("daily", "quick", "0 30 2 * * ?").misfire(Misfire::Skip).then("child"),
        manual("child", "quick"),
        every("minutely", "quick", 60),
        once("retried", "fail", DAY).retry(2, secs(60)),
    ];
    let records = builder.simulate(jobs, at(0), secs(7.0 * DAY - 1.0)).unwrap();
    let starts = |id: &str| -> Vec<_> {
        records.iter().filter(|record| record.job_id == id).map(|record| seconds(record.started_at.unwrap())).collect()
    };
    assert_eq!(starts("daily"), (0..7).map(|day| f64::from(day) * DAY + 2.5 * HOUR).collect::<Vec<_>>());
    assert_eq!((starts("child"), starts("minutely").len()), (starts("daily"), 7 * 1440 - 1));
    assert_eq!(starts("retried"), [DAY, DAY + 60.0, DAY + 180.0]);
}

#[test]
fn the_time_that_a_simulation_jumps_over_is_not_time_with_no_node() {
    let flaky = |trigger: &Trigger| match (seconds(trigger.scheduled_at()), trigger.attempt()) {
        (600.0, 1) => Err("no luck".into()),
        _ => Ok(()),
    };
    let builder = Scheduler::builder(Store::memory()).handler("flaky", flaky);
    let records = builder.simulate([every("job", "flaky", 600).retry(1, secs(2000))], at(0), secs(2900)).unwrap();
    let runs: Vec<_> = records.iter().map(|record| (seconds(record.scheduled_at), record.attempt)).collect();
    assert_eq!(runs, [(600.0, 1), (600.0, 2), (1200.0, 1), (1800.0, 1), (2400.0, 1)]);
}

#[test]
fn a_simulation_refuses_an_unknown_handler_and_a_span_of_centuries() {
    let builder = || Scheduler::builder(Store::memory()).handler("quick", |_| Ok(()));
    assert_invalid(builder().simulate([once("job", "other", 0)], at(0), secs(1)), "no handler is named \"other\"");
    assert_invalid(builder().simulate([], at(0), secs(101.0 * 366.0 * DAY)), "span");
}
