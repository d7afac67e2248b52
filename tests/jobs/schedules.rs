//! When jobs run: on time, and a little late.

use std::time::Duration;

use tickwheel::cron::Cron;
use tickwheel::jiff::Timestamp;
use tickwheel::jiff::tz::{TimeZone, offset};

use crate::ledger::balance;
use crate::world::*;

on_both_stores!(
    fn each_schedule_runs_on_time_and_never_early(world: &World) {
        let node = world.node();
        let manual = Job::new("manual", "quick", Schedule::Manual);
        node.put_all([once("once", "quick", 7.25).payload("hello"), every("rate", "quick", 4), manual]).unwrap();
        node.put_all([cron("cron", "quick", "1/5 * * * * ?"), cron("later", "quick", "1/5 * * * * ?").start_at(at(6))])
            .unwrap();
        node.put(every("anchored", "quick", 7).start_at(at(1))).unwrap();
        world.run_to(7.249);
        assert!(world.runs("once").is_empty());
        world.run_to(7.25);
        assert_eq!(world.calls("once")[0].payload, b"hello");
        world.jump_to(8);
        world.run_to(12);
        assert_eq!(world.starts("once"), [7.25]);
        assert_eq!(world.starts("rate"), [4.0, 8.0, 12.0]);
        assert_eq!(world.starts("cron"), [1.0, 6.0, 11.0]);
        assert_eq!(world.starts("later"), [6.0, 11.0]);
        assert_eq!(world.starts("anchored"), [1.0, 8.0]);
        assert!(world.starts("manual").is_empty());
        assert_eq!((node.story("once"), node.next("once")), (vec!["7.25 succeeded".to_owned()], None));
    }

    fn a_cron_job_keeps_its_zone(world: &World) {
        let node = world.node();
        let zones =
            [TimeZone::get("Asia/Tokyo").unwrap(), TimeZone::fixed(offset(9)), TimeZone::posix("JST-9").unwrap()];
        for zone in zones {
            let job = Job::new("morning", "quick", Schedule::Cron(Cron::unix("1 9 * * *").unwrap(), zone));
            node.put(job.clone()).unwrap();
            assert_eq!((node.status("morning").job, node.next("morning")), (job, Some(60.0)));
        }
        world.jump_to(60);
        assert_eq!((world.runs("morning"), node.next("morning")), (vec![60.0], Some(86_460.0)));
    }

    fn under_the_threshold_the_cadence_decides(world: &World) {
        let node = world.node();
        let cadences = [FixedRate, SkipMissed, SinceStart, SinceEnd].map(|cadence| cadence(secs(1)));
        for (id, cadence) in ["rate", "skip", "start", "end"].into_iter().zip(cadences) {
            node.put(Job::new(id, "quick", Schedule::Every(cadence)).misfire(Misfire::Skip).overlap(Overlap::Skip))
                .unwrap();
        }
        world.settle();
        world.jump_to(3.5);
        assert_eq!((world.runs("rate"), node.next("rate")), (vec![1.0, 2.0, 3.0], Some(4.0)));
        assert_eq!((world.runs("skip"), node.next("skip")), (vec![1.0], Some(4.0)));
        assert_eq!(node.story("skip"), ["2..3 missed", "1 succeeded"]);
        assert_eq!((world.runs("start"), node.next("start")), (vec![1.0], Some(4.5)));
        assert_eq!((world.runs("end"), node.next("end")), (vec![1.0], Some(4.5)));
    }

    fn since_start_and_since_end_count_from_the_run(world: &World) {
        let node = world.node();
        node.put(Job::new("start", "held", Schedule::Every(SinceStart(secs(3))))).unwrap();
        node.put(Job::new("end", "held", Schedule::Every(SinceEnd(secs(3))))).unwrap();
        world.run_to(5);
        assert_eq!((node.next("start"), node.next("end")), (Some(6.0), None));
        world.release();
        world.run_to(10);
        world.release();
        assert_eq!((world.starts("start"), node.next("start")), (vec![3.0, 6.0, 10.0], Some(13.0)));
        assert_eq!((world.starts("end"), node.next("end")), (vec![3.0, 8.0], Some(13.0)));
    }

    fn twice_a_batch_of_due_jobs_all_run_oldest_first(world: &World) {
        let mut jobs: Vec<_> =
            (0..40).map(|n| once(&format!("{}", n * 7 % 40), "quick", f64::from(n) / 10.0)).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut jobs);
        world.client().put_all(jobs).unwrap();
        world.jump_to(4);
        let _node = world.node_with(&["quick"], |builder| builder.batch(20).threads(1));
        world.settle();
        let order: Vec<_> = world.all_calls().iter().map(|call| call.scheduled).collect();
        assert_eq!(order, (0..40).map(|n| f64::from(n) / 10.0).collect::<Vec<_>>());
    }

    fn the_ends_of_time_are_never_or_long_ago(world: &World) {
        let node = world.node();
        let max = Duration::MAX;
        let never = |id, cadence| Job::new(id, "quick", Schedule::Every(cadence)).start_at(at(1));
        node.put_all([never("rate", FixedRate(max)), never("skip", SkipMissed(max)), never("end", SinceEnd(max))])
            .unwrap();
        node.put(once("fail", "fail", 1).retry(u32::MAX, max).timeout(max).misfire_threshold(max)).unwrap();
        node.put(Job::new("last", "quick", Schedule::Once(Timestamp::MAX))).unwrap();
        node.put(Job::new("first", "quick", Schedule::Once(Timestamp::MIN)).misfire(Misfire::RunAll)).unwrap();
        world.run_to(2);
        world.jump_to(1e6);
        assert_eq!(["rate", "skip", "end", "fail", "first", "last"].map(|id| world.runs(id).len()), [1, 1, 1, 1, 1, 0]);
        assert_eq!(node.status("rate").next_at, Some(Timestamp::MAX));
    }

    /// Random policies, stalls, slow runs, pauses, manual triggers and lost leases, on two nodes.
    fn whatever_happens_every_occurrence_is_settled_once(world: &World) {
        let mut random = fastrand::Rng::with_seed(7);
        let nodes = [world.node(), world.node()];
        let mut ids = Vec::new();
        for misfire in [Misfire::FireOnce, Misfire::Skip, Misfire::RunAll] {
            for overlap in [Overlap::Queue(2), Overlap::Skip, Overlap::Replace] {
                for (cadence, handler) in
                    [(FixedRate(secs(2)), "held"), (SkipMissed(secs(2)), "held"), (FixedRate(secs(2)), "quick")]
                {
                    let id = format!("{misfire:?} {overlap:?} {cadence:?} {handler}");
                    nodes[0]
                        .put(Job::new(&id, handler, Schedule::Every(cadence)).misfire(misfire).overlap(overlap))
                        .unwrap();
                    ids.push(id);
                }
            }
        }
        for _ in 0..250 {
            let (node, id) = (&nodes[random.usize(..2)], random.choice(&ids).unwrap());
            match random.u32(..20) {
                0 => world.jump_to(world.now() + f64::from(random.u32(3..15))),
                1 => world.expire_lease(node),
                2 | 3 => node.pause(id).unwrap(),
                4 | 5 => node.resume(id).unwrap(),
                6 | 7 => _ = node.trigger_now(id).unwrap(),
                8..12 => world.release(),
                _ => world.run_to(world.now() + 0.75),
            }
        }
        ids.iter().for_each(|id| nodes[1].resume(id).unwrap());
        world.run_to(world.now() + 1.0);
        let mut calls = 0;
        while std::mem::replace(&mut calls, world.all_calls().len()) < calls {
            world.release();
        }
        for id in &ids {
            balance(&nodes[0], id, secs(2), at(2), at(world.now()));
            let attempts = nodes[0].history(id).unwrap().iter().filter(|record| record.attempt > 0).count();
            assert_eq!(world.calls(id).len(), attempts, "{id}");
        }
    }
);
