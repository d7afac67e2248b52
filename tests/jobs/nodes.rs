//! Several schedulers on one store: changing each other's work, and losing it.

use tickwheel::Timer;

use crate::world::*;

on_both_stores!(
    fn a_node_claims_only_jobs_whose_handler_it_has(world: &World) {
        let quick = world.node_with(&["quick"], |builder| builder);
        quick.put_all([every("mine", "quick", 1), once("theirs", "fail", 1)]).unwrap();
        world.run_to(2);
        assert!(world.runs("theirs").is_empty());
        let other = world.node_with(&["fail"], |builder| builder);
        other.put(every("mine", "fail", 1)).unwrap();
        world.run_to(4);
        assert_eq!(world.calls("theirs")[0].node, other.number);
        let nodes: Vec<_> = world.calls("mine").iter().map(|call| call.node).collect();
        assert_eq!(nodes, [quick.number, quick.number, other.number, other.number]);
    }

    fn a_change_from_any_node_stops_a_trigger_that_is_about_to_start(world: &World) {
        let (node, other) = (world.node(), world.client());
        for (caller, start) in [(&node, 0.0), (&other, 10.0)] {
            let [paused, removed, moved, reworded] =
                ["paused", "removed", "moved", "reworded"].map(|id| format!("{id} {start}"));
            node.put_all([&paused, &removed, &moved, &reworded].map(|id| once(id, "quick", start + 2.0))).unwrap();
            // So late that the node's alarms come before its next look at the tables.
            world.run_to(start + 1.999);
            caller.pause(&paused).unwrap();
            assert!(caller.remove(&removed).unwrap());
            caller.put(once(&moved, "quick", start + 9.0)).unwrap();
            caller.put(once(&reworded, "quick", start + 2.0).payload("new")).unwrap();
            world.jump_to(start + 2.0);
            world.run_to(start + 10.0);
            assert_eq!([&paused, &removed, &moved].map(|id| world.runs(id)), [vec![], vec![], vec![start + 9.0]]);
            assert_eq!(world.calls(&reworded).iter().map(|call| &*call.payload).collect::<Vec<_>>(), [b"new"]);
            assert!(node.status(&paused).paused);
            assert_eq!(node.job(&removed).unwrap(), None);
        }
    }

    fn the_end_of_a_run_does_not_write_the_old_state_back(world: &World) {
        let (node, other) = (world.node(), world.client());
        node.put_all(["paused", "removed", "moved"].map(|id| every(id, "held", 2))).unwrap();
        world.run_to(3);
        other.pause("paused").unwrap();
        other.remove("removed").unwrap();
        other.put(every("moved", "held", 60)).unwrap();
        world.release();
        world.run_to(10);
        assert_eq!(world.all_calls().len(), 3);
        assert_eq!(
            (node.status("paused").paused, node.job("removed").unwrap(), node.next("moved")),
            (true, None, Some(63.0))
        );
        assert_eq!(node.story("moved"), ["2 succeeded"]);
    }

    fn a_job_removed_and_put_again_waits_for_its_cancelled_run(world: &World) {
        let (node, other) = (world.node(), world.node());
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        other.remove("job").unwrap();
        other.put(once("job", "held", 1)).unwrap();
        world.run_to(2);
        assert_eq!(world.runs("job"), [0.0]);
        world.release();
        assert_eq!((node.story("job"), world.runs("job")), (vec!["0 cancelled".to_owned()], vec![0.0, 1.0]));
    }

    fn the_work_of_a_node_that_lost_its_lease_moves_on(world: &World) {
        let node = world.node();
        let skip = Misfire::Skip;
        node.put_all([once("running", "held", 1).misfire(skip), once("free", "quick", 3).misfire(skip)]).unwrap();
        node.put(every("queued", "held", 1).misfire(skip).overlap(Overlap::Queue(1))).unwrap();
        world.run_to(2);
        let other = world.node();
        world.freeze(&node, || {
            world.run_to(10);
            assert_eq!(world.held().len(), 2, "the lease still stands");
            world.expire_lease(&node);
            // Nodes look for lost leases once a second.
            world.run_to(11);
        });
        world.run_to(11.9);
        world.release();

        let calls: Vec<_> = world
            .calls("running")
            .iter()
            .map(|call| (call.node, call.scheduled, call.attempt, call.cancelled))
            .collect();
        assert_eq!(calls, [(node.number, 1.0, 1, true), (other.number, 1.0, 2, false)]);
        assert_eq!(node.story("running"), ["1 interrupted", "1 succeeded"]);
        assert_eq!(world.starts("free"), [3.0], "a node holds only what it runs");
        // Another node had the handler throughout, so nothing misfired.
        assert_eq!(node.story("queued"), ["1 interrupted", "3..11 skipped", "1 succeeded"]);

        // It comes back under a new lease.
        drop(other);
        node.put(once("after", "quick", 12)).unwrap();
        world.run_to(12);
        assert_eq!(world.calls("after")[0].node, node.number);
    }

    fn a_node_whose_timer_is_full_hands_its_jobs_back(world: &World) {
        let (timer, mut driver) = Timer::builder().clock(world.clock.clone()).max_pending(3).manual().unwrap();
        let full =
            Scheduler::builder(world.database.store()).timer(timer).handler("quick", |_| Ok(())).start().unwrap();
        full.put_all((0..10).map(|n| once(&n.to_string(), "quick", 3))).unwrap();
        for _ in 0..8 {
            driver.turn();
            world.clock.advance(secs(0.25));
        }
        let _other = world.node();
        world.run_to(3);
        assert_eq!(world.all_calls().len(), 10);
    }
);
