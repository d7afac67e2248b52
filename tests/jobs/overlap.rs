//! Occurrences that find their job busy.

use crate::ledger::balance;
use crate::world::*;

on_both_stores!(
    fn a_five_second_handler_on_a_one_second_schedule_has_a_bounded_backlog(world: &World) {
        let (node, _other) = (world.node(), world.node());
        node.put_all([every("default", "held", 1), every("all", "held", 1).misfire(Misfire::RunAll)]).unwrap();
        for round in 1..=12 {
            world.run_to(round * 5);
            assert_eq!(world.runs("default").len(), round as usize);
            assert_eq!(node.status("default").queued, (round as usize * 4).min(32));
            world.release();
        }
        for _ in 0..33 {
            world.release();
        }
        for id in ["default", "all"] {
            assert_eq!(balance(&node, id, secs(1), at(1), at(60)), 12 + 32);
        }
    }

    fn a_queued_occurrence_runs_however_long_it_waited(world: &World) {
        let node = world.node();
        node.put(every("job", "held", 4).overlap(Overlap::Queue(1)).misfire(Misfire::Skip)).unwrap();
        world.run_to(15);
        world.release();
        world.release();
        assert_eq!(node.story("job"), ["12..12 skipped", "4 succeeded", "8 succeeded"]);
    }

    fn an_occurrence_that_is_on_time_does_not_share_the_fate_of_those_that_misfired(world: &World) {
        let node = world.node();
        let job = |id| every(id, "held", 20).misfire(Misfire::Skip);
        node.put_all([job("queue"), job("replace").overlap(Overlap::Replace)]).unwrap();
        world.run_to(20);
        drop(node);
        world.release();
        world.jump_to(50);

        // The interrupted runs start again, and are still going at 60.
        let node = world.node();
        world.run_to(70);
        world.release();
        world.release();
        assert_eq!(node.story("queue"), ["20 interrupted", "40..40 missed", "20 succeeded", "60 succeeded"]);
        assert_eq!(node.story("replace"), ["20 interrupted", "40..40 missed", "20 cancelled", "60 succeeded"]);
    }

    fn skip_drops_what_falls_due_during_a_run_on_any_node(world: &World) {
        let (node, other) = (world.node(), world.node());
        node.put(every("job", "held", 1).overlap(Overlap::Skip)).unwrap();
        world.run_to(2.5);
        assert!(!other.trigger_now("job").unwrap());
        assert!(other.status("job").running);
        world.release();
        world.run_to(3);
        assert_eq!(node.story("job"), ["2..2 skipped", "2.5..2.5 skipped", "1 succeeded"]);
        assert_eq!(world.runs("job"), [1.0, 3.0]);
    }

    fn replace_flags_the_old_run_and_starts_the_newest_when_it_ends(world: &World) {
        let node = world.node();
        node.put(every("job", "held", 1).overlap(Overlap::Replace)).unwrap();
        world.run_to(3.5);
        assert_eq!(world.runs("job"), [1.0]);
        world.release();
        world.release();
        assert_eq!(world.calls("job").iter().map(|call| call.cancelled).collect::<Vec<_>>(), [true, false]);
        assert_eq!(node.story("job"), ["2..2 skipped", "1 cancelled", "3 succeeded"]);
    }

    fn a_trigger_from_another_node_replaces_a_run(world: &World) {
        let (node, other) = (world.node(), world.client());
        node.put(once("job", "held", 0).overlap(Overlap::Replace)).unwrap();
        world.run_to(1);
        assert!(other.trigger_now("job").unwrap());
        world.run_to(1.5);
        world.release();
        assert_eq!((node.story("job"), world.runs("job")), (vec!["0 cancelled".to_owned()], vec![0.0, 1.0]));
    }

    fn a_run_whose_end_is_slow_to_commit_overlaps_nothing(world: &World) {
        let node = world.node();
        node.put(every("job", "held", 1).overlap(Overlap::Skip)).unwrap();
        world.run_to(1.5);
        world.freeze(&node, || {
            world.release();
            world.run_to(3);
        });
        world.settle();
        world.release();
        assert_eq!(world.runs("job"), [1.0, 2.0, 3.0]);
    }
);
