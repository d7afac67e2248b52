//! A `Once` runs once for each time that it is given.

use crate::world::*;

on_both_stores!(
    fn a_finished_once_runs_again_only_if_its_time_changes(world: &World) {
        let node = world.node();
        let job = once("job", "quick", 0);
        for (job, runs) in [
            (job.clone(), 1),
            (job.clone().timeout(secs(1)), 1),
            (job.payload("more"), 1),
            (once("job", "fail", 0), 1),
            (once("job", "quick", -1), 2),
        ] {
            node.put(job).unwrap();
            world.run_to(world.now() + 0.5);
            assert_eq!(world.runs("job").len(), runs);
        }
        assert!(node.remove("job").unwrap());
        node.put(once("job", "quick", -1)).unwrap();
        world.run_to(5);
        assert_eq!(world.runs("job"), [0.0, -1.0]);
    }

    fn a_once_that_was_removed_before_it_ran_can_be_put_back(world: &World) {
        let node = world.node();
        node.put(once("job", "quick", 2)).unwrap();
        node.remove("job").unwrap();
        node.put(once("job", "quick", 2)).unwrap();
        world.run_to(3);
        assert_eq!(world.runs("job"), [2.0]);
    }

    fn a_once_that_is_running_runs_after_it_only_for_a_new_time(world: &World) {
        let node = world.node();
        node.put_all([once("reworded", "held", 0), once("moved", "held", 0)]).unwrap();
        world.settle();
        node.put_all([once("reworded", "held", 0).payload("new"), once("moved", "held", 1)]).unwrap();
        node.put(once("moved", "held", 2)).unwrap();
        world.run_to(10);
        world.release();
        world.release();
        assert_eq!((world.runs("reworded"), world.runs("moved")), (vec![0.0], vec![0.0, 2.0]));
    }

    fn a_once_put_at_thirty_daily_start_ups_runs_once(world: &World) {
        for day in 0..30 {
            world.jump_to(f64::from(day) * DAY);
            let node = world.node();
            node.put(once("job", "quick", 0)).unwrap();
            world.settle();
            // Long enough to prune.
            world.jump_to(world.now() + 2.0 * HOUR);
            world.run_to(world.now() + 1.0);
        }
        assert_eq!(world.runs("job"), [0.0]);
    }

    fn one_from_before_the_retention_is_missed_unless_it_is_to_run_whatever(world: &World) {
        let node = world.node();
        let job = |id, days: f64| once(id, "quick", -days * DAY);
        world.log.capture(|| {
            node.put_all([job("old", 8.0), job("recent", 6.0), job("all", 8.0).misfire(Misfire::RunAll)]).unwrap();
        });
        world.settle();
        assert_eq!(["old", "recent", "all"].map(|id| world.runs(id).len()), [0, 1, 1]);
        assert_eq!(node.state("old"), JobState::Finished { outcome: Some(OutcomeKind::Missed) });
        assert!(world.log.has(&["WARN", "old"]), "{}", world.log);
    }

    fn moving_a_once_calls_off_its_retry(world: &World) {
        let node = world.node();
        let job = |time| once("job", "fail", time).retry(1, secs(2));
        node.put(job(0.0)).unwrap();
        world.run_to(1);
        node.put(job(DAY)).unwrap();
        world.run_to(10);
        world.jump_to(DAY);
        assert_eq!(world.runs("job"), [0.0, DAY]);
    }
);
