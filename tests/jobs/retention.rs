//! How long records and finished jobs are kept.

use crate::world::*;

/// Goes to a time, and stays long enough for the nodes to trust their clocks and prune.
fn prune_at(world: &World, time: f64) {
    [2.0 * HOUR, HOUR, 20.0, 0.0].into_iter().for_each(|before| world.jump_to(time - before));
}

on_both_stores!(
    fn history_is_bounded_in_number_and_age_and_finished_jobs_go_with_it(world: &World) {
        let node = world.node_with(&["quick"], |builder| builder.keep_history(secs(1000), 10));
        let busy = every("busy", "quick", 1).misfire(Misfire::RunAll);
        node.put_all([busy, once("once", "quick", 1), manual("manual", "quick")]).unwrap();
        world.jump_to(200);
        assert_eq!(node.story("busy"), (191..=200).map(|n| format!("{n} succeeded")).collect::<Vec<_>>());
        assert!(world.database.count("tickwheel_history WHERE job_id = 'busy'") <= 10 + 64);
        node.remove("busy").unwrap();
        world.settle();
        world.jump_to(1199);
        assert_eq!((node.story("once").len(), node.story("busy").len(), node.jobs().unwrap().len()), (1, 10, 2));
        world.jump_to(1210);
        assert_eq!((world.database.count("tickwheel_history"), world.database.count("tickwheel_jobs")), (0, 1));
    }

    fn the_retention_is_changed_only_by_a_node_that_sets_it(world: &World) {
        let node = world.node_with(&["quick"], |builder| builder.keep_history(secs(90.0 * DAY), 2000));
        node.put_all([once("once", "quick", 0), every("busy", "quick", 1).misfire(Misfire::RunAll).end_at(at(1100))])
            .unwrap();
        world.jump_to(1100);
        drop(node);

        let (client, _node) = (world.client(), world.node());
        prune_at(world, 89.0 * DAY);
        assert_eq!((client.story("once").len(), client.story("busy").len()), (1, 1100));

        let _node = world.node_with(&["quick"], |builder| builder.keep_history(secs(DAY), 1000));
        prune_at(world, 90.0 * DAY - HOUR);
        assert_eq!((client.story("once"), client.ids()), (vec![], vec![]));
    }

    fn a_once_that_has_aged_out_does_not_run_again_when_the_retention_is_raised(world: &World) {
        let node = world.node();
        node.put(once("job", "quick", 0)).unwrap();
        world.settle();
        prune_at(world, 20.0 * DAY);
        drop(node);
        let node = world.node_with(&["quick"], |builder| builder.keep_history(secs(90.0 * DAY), 1000));
        node.put(once("job", "quick", 0)).unwrap();
        world.settle();
        assert_eq!(world.runs("job"), [0.0]);
    }

    fn a_child_follows_a_shard_that_succeeds_after_the_others_have_aged_out(world: &World) {
        let handler = |trigger: &Trigger| match (trigger.shard(), trigger.attempt()) {
            (1, 1) => Err("no luck".into()),
            _ => Ok(()),
        };
        let node = world.node_with(&["quick"], |builder| builder.handler("flaky", handler).keep_history(secs(5), 10));
        let job = once("job", "flaky", 0).shards(3).retry(1, secs(40)).then("child");
        node.put_all([job, manual("child", "quick")]).unwrap();
        world.settle();
        world.stride_to(39);
        assert_eq!(world.database.count("tickwheel_all_jobs WHERE id = 'job'"), 1);
        world.run_to(41);
        assert_eq!(world.runs("child").len(), 1);
    }

    fn by_default_a_week_is_kept(world: &World) {
        let node = world.node();
        node.put(once("job", "quick", 0)).unwrap();
        world.settle();
        prune_at(world, 7.0 * DAY - 1.0);
        assert_eq!(node.story("job"), ["0 succeeded"]);
        prune_at(world, 8.0 * DAY);
        assert_eq!((node.story("job"), node.ids()), (vec![], vec![]));
    }

    fn a_job_in_a_group_never_ages_out(world: &World) {
        let node = world.node();
        let jobs = || [once("job", "quick", 0).misfire(Misfire::RunAll)];
        node.sync("app", jobs()).unwrap();
        world.settle();
        prune_at(world, 30.0 * DAY);
        assert_eq!(node.state("job"), JobState::Finished { outcome: Some(OutcomeKind::Succeeded) });
        node.sync("app", jobs()).unwrap();
        world.run_to(world.now() + 1.0);
        assert_eq!(world.runs("job"), [0.0]);
    }

    fn a_recurring_job_that_has_ended_and_aged_out_does_not_run_again(world: &World) {
        let node = world.node();
        let since_end = Job::new("end", "quick", Schedule::Every(SinceEnd(secs(2))));
        let jobs = [every("rate", "quick", 2), cron("cron", "quick", "0/2 * * * * ?"), since_end];
        let jobs = jobs.map(|job| job.start_at(at(2)).end_at(at(5)));
        node.put_all(jobs.clone()).unwrap();
        world.run_to(6);
        prune_at(world, 8.0 * DAY);
        assert_eq!(node.ids().len(), 0);
        node.put_all(jobs).unwrap();
        node.put(every("unended", "quick", DAY).start_at(at(2))).unwrap();
        world.run_to(world.now() + 1.0);
        assert_eq!(["rate", "cron", "end"].map(|id| world.runs(id)), [[2.0, 4.0]; 3]);
        assert_eq!(node.story("rate"), ["2..4 missed"]);
        assert_eq!(world.runs("unended"), [7.0 * DAY + 2.0]);
    }
);
