//! Occurrences that fell due while no node had their handler.

use crate::ledger::balance;
use crate::world::*;

on_both_stores!(
    fn past_the_threshold_the_misfire_policy_decides_and_the_phase_is_kept(world: &World) {
        let node = world.node();
        node.put_all([
            every("default", "quick", 10),
            every("skip", "quick", 10).misfire(Misfire::Skip),
            every("all", "quick", 10).misfire(Misfire::RunAll),
            every("patient", "quick", 10).misfire(Misfire::Skip).misfire_threshold(secs(17)),
            cron("cron", "quick", "0/10 * * * * ?"),
            once("once", "quick", 10),
            once("once-skip", "quick", 10).misfire(Misfire::Skip),
            Job::new("end-skip", "quick", Schedule::Every(SinceEnd(secs(10)))).misfire(Misfire::Skip),
        ])
        .unwrap();
        world.jump_to(47);
        assert_eq!(node.story("default"), ["10..30 missed", "40 succeeded"]);
        assert_eq!(node.story("cron"), ["10..30 missed", "40 succeeded"]);
        assert_eq!(node.story("skip"), ["10..40 missed"]);
        assert_eq!(world.runs("all"), [10.0, 20.0, 30.0, 40.0]);
        assert_eq!(node.story("patient"), ["10..30 missed", "40 succeeded"]);
        assert_eq!(node.story("once"), ["10 succeeded"]);
        assert_eq!(node.story("once-skip"), ["10..10 missed"]);
        assert_eq!(node.next("end-skip"), Some(57.0));
        assert_eq!(["default", "skip", "all", "cron"].map(|id| node.next(id)), [Some(50.0); 4]);
    }

    fn a_year_of_misses_is_one_record(world: &World) {
        let node = world.node();
        let year = 365.0 * 86_400.0;
        let jobs = [
            every("rate", "quick", 0.001),
            cron("cron", "quick", "* * * * * ?"),
            cron("daily", "quick", "0 0 12 * * ?"),
        ];
        node.put_all(jobs.map(|job| job.misfire(Misfire::Skip).misfire_threshold(secs(0.001)))).unwrap();
        world.jump_to(year + 0.5);
        let oldest = |id| node.history(id).unwrap().pop().unwrap().outcome;
        assert_eq!(oldest("rate"), Outcome::Missed { through: at(year + 0.499), count: Some(31_536_000_499) });
        assert_eq!(oldest("cron"), Outcome::Missed { through: at(year), count: Some(31_536_000) });
        assert_eq!(oldest("daily"), Outcome::Missed { through: at(year - 43_200.0), count: Some(365) });
    }

    fn catching_up_is_serial_and_outside_the_queue_bound(world: &World) {
        let node = world.node();
        node.put(every("job", "held", 1).misfire(Misfire::RunAll).overlap(Overlap::Queue(1))).unwrap();
        world.jump_to(20);
        // Each run takes half a period, so new occurrences arrive all through the catch-up.
        for run in 1..=36 {
            assert_eq!(world.runs("job"), (1..=run).map(f64::from).collect::<Vec<_>>());
            world.run_to(world.now() + 0.5);
            world.release();
        }
    }

    fn waiting_for_a_thread_on_a_live_node_is_no_misfire(world: &World) {
        let node = world.node_with(&["held"], |builder| builder.threads(10));
        node.put_all((0..5000).map(|n| once(&n.to_string(), "held", 0).misfire(Misfire::Skip))).unwrap();
        world.settle();
        for _ in 0..500 {
            world.clock.advance(secs(0.05));
            world.release();
        }
        let missed = node.records(&RecordQuery::new().outcomes([OutcomeKind::Missed])).unwrap().records;
        assert_eq!((world.all_calls().len(), missed), (5000, vec![]));
    }

    fn a_backlog_survives_a_rolling_deploy(world: &World) {
        let mut node = world.node_with(&["held"], |builder| builder.threads(1));
        node.put(once("first", "held", 0)).unwrap();
        node.put(once("waiting", "held", 1).misfire(Misfire::Skip)).unwrap();
        world.run_to(20);
        drop(std::mem::replace(&mut node, world.node_with(&["held"], |builder| builder.threads(1))));
        for _ in 0..3 {
            world.release();
            world.run_to(world.now() + 1.0);
        }
        assert_eq!(node.story("waiting"), ["1 succeeded"]);
    }

    fn a_node_without_the_handler_prevents_no_misfire(world: &World) {
        let node = world.node_with(&["fail"], |builder| builder);
        node.put(once("job", "quick", 1).misfire(Misfire::Skip)).unwrap();
        world.run_to(10);
        let _node = world.node();
        world.settle();
        assert_eq!(node.story("job"), ["1..1 missed"]);
        assert!(world.log.has(&["WARN", "job", "miss"]), "{}", world.log);
    }

    fn after_an_outage_only_the_latest_occurrence_runs(world: &World) {
        let node = world.node();
        node.put_all([every("once", "quick", 1), every("skip", "quick", 1).misfire(Misfire::Skip)]).unwrap();
        world.run_to(1);
        drop(node);
        world.jump_to(603);
        let node = world.node();
        world.settle();
        for id in ["once", "skip"] {
            assert_eq!(node.story(id), ["1 succeeded", "2..602 missed", "603 succeeded"]);
        }
    }

    fn what_was_queued_at_a_stop_misfires_too(world: &World) {
        for (start, is_clean) in [(0.0, true), (3.0 * DAY, false)] {
            world.jump_to(start);
            let node = world.node();
            let [skip, latest] = ["skip", "latest"].map(|id| format!("{id} {start}"));
            let job = |id| every(id, "held", 1).end_at(at(start + 21.0));
            node.put_all([job(&skip).misfire(Misfire::Skip), job(&latest)]).unwrap();
            world.run_to(start + 21.0);
            assert_eq!(node.status(&skip).queued, 20);
            if is_clean {
                drop(node);
            } else {
                world.kill(&node);
                std::mem::forget(node);
            }
            world.release();
            world.jump_to(start + 2.0 * DAY);

            let _node = world.node();
            world.run_to(world.now() + 2.0);
            (0..3).for_each(|_| world.release());
            // The run that was interrupted is not part of the backlog.
            assert_eq!(world.runs(&skip), [start + 1.0; 2]);
            assert_eq!(world.runs(&latest), [start + 1.0, start + 1.0, start + 21.0]);
        }
    }

    fn a_retry_or_a_trigger_does_not_cut_a_catch_up_short(world: &World) {
        let first_fails = |trigger: &Trigger| match (seconds(trigger.scheduled_at()), trigger.attempt()) {
            (20.0, 1) => Err("no luck".into()),
            _ => Ok(()),
        };
        let client = world.client();
        let job = |id, handler| every(id, handler, 10).misfire(Misfire::RunAll).retry(1, secs(15));
        client.put_all([job("retried", "flaky"), job("triggered", "held")]).unwrap();
        world.jump_to(HOUR);
        let node = world.node_with(&["held"], |builder| builder.handler("flaky", first_fails));
        world.settle();
        assert!(node.trigger_now("triggered").unwrap());
        while !world.held().is_empty() {
            world.clock.advance(secs(1.25));
            world.release();
        }
        let (last, count) = (at(world.now()), (world.now() / 10.0) as usize);
        assert_eq!(balance(&node, "triggered", secs(10), at(10), last), count);
        assert_eq!(world.runs("triggered").len(), count + 1);
        let succeeded = node.story("retried").into_iter().filter(|record| record.ends_with("succeeded"));
        assert_eq!(succeeded.count(), count);
    }

    fn a_hundred_sparse_cron_jobs_a_month_behind_fire_once_each(world: &World) {
        let node = world.node();
        node.put_all((0..100).map(|n| cron(&n.to_string(), "quick", "0 * * L-1 * ? 2030-2031"))).unwrap();
        world.jump_to(40.0 * DAY);
        assert_eq!(world.all_calls().iter().map(|call| call.scheduled).collect::<Vec<_>>(), [30.0 * DAY - 60.0; 100]);
        let missed = node.history("0").unwrap().pop().unwrap().outcome;
        assert_eq!(missed, Outcome::Missed { through: at(30.0 * DAY - 120.0), count: Some(1439) });
    }
);
