//! Handlers that fail, and a database that does.

use std::error::Error as _;

use crate::ledger::balance;
use crate::world::*;

/// Starts a node, and so many times kills it and starts another. Returns them all.
fn crash(world: &World, times: usize) -> Vec<Node> {
    let mut nodes = vec![world.node()];
    world.settle();
    for last in 0..times {
        world.kill(&nodes[last]);
        nodes.push(world.node());
        world.run_to(world.now() + 2.0);
    }
    nodes
}

on_both_stores!(
    fn a_failure_is_retried_with_doubling_backoff(world: &World) {
        let node = world.node();
        node.put(once("job", "fail", 1).retry(3, secs(2))).unwrap();
        world.run_to(35);
        let calls: Vec<_> =
            world.calls("job").iter().map(|call| (call.scheduled, call.started, call.attempt)).collect();
        assert_eq!(calls, [(1.0, 1.0, 1), (1.0, 3.0, 2), (1.0, 7.0, 3), (1.0, 15.0, 4)]);
        assert_eq!(node.story("job"), ["1 failed: no luck"; 4]);
    }

    fn a_retry_survives_a_restart(world: &World) {
        let node = world.node();
        node.put(once("job", "fail", 1).retry(1, secs(3))).unwrap();
        world.run_to(2);
        drop(node);
        let _node = world.node();
        world.run_to(10);
        assert_eq!(world.starts("job"), [1.0, 4.0]);
    }

    fn a_panic_is_a_failed_attempt_and_the_schedule_goes_on(world: &World) {
        let node = world.node();
        node.put(every("job", "panic", 2).retry(1, secs(0))).unwrap();
        world.run_to(4);
        assert_eq!(world.runs("job"), [2.0, 2.0, 4.0, 4.0]);
        assert_eq!(node.story("job")[0], "2 failed: panicked: no luck");
    }

    fn a_long_error_is_cut_and_any_character_is_stored(world: &World) {
        let node =
            world.node_with(&[], |builder| builder.handler("odd", |_| Err(format!("\0{}", "é".repeat(9999)).into())));
        node.put(once("job", "odd", 0)).unwrap();
        world.settle();
        assert_eq!(node.history("job").unwrap()[0].outcome, Outcome::Failed(format!("\0{}", "é".repeat(511))));
    }

    fn a_timeout_cancels_the_attempt_and_counts_as_a_failure(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 1).timeout(secs(2)).retry(1, secs(0))).unwrap();
        world.run_to(3);
        world.release();
        world.run_to(4.999);
        world.release();
        assert_eq!(world.calls("job").iter().map(|call| call.cancelled).collect::<Vec<_>>(), [true, false]);
        assert_eq!(node.story("job"), ["1 timedout", "1 succeeded"]);
    }

    fn since_end_waits_for_the_last_retry(world: &World) {
        let node = world.node();
        node.put(Job::new("job", "fail", Schedule::Every(SinceEnd(secs(1)))).retry(1, secs(3))).unwrap();
        world.run_to(5);
        assert_eq!((world.starts("job"), world.runs("job")), (vec![1.0, 4.0, 5.0], vec![1.0, 1.0, 5.0]));
    }

    fn three_hundred_jobs_a_second_outlast_a_database_that_is_away_for_3_and_50_seconds(world: &World) {
        let node = world.node();
        let ids: Vec<_> = (0..300).map(|n| n.to_string()).collect();
        node.put_all(ids.iter().map(|id| every(id, "quick", 1))).unwrap();
        for (from, to) in [(1, 4), (5, 55)] {
            world.run_to(from);
            let calls = world.all_calls().len();
            world.database.sql("ALTER TABLE tickwheel_jobs RENAME TO away");
            (from + 1..=to).for_each(|second| world.jump_to(second));
            assert!(node.pause("0").unwrap_err().to_string().contains("tickwheel_jobs"));
            assert_eq!(world.all_calls().len(), calls, "nothing starts without a commit");
            world.database.sql("ALTER TABLE away RENAME TO tickwheel_jobs");
        }
        world.run_to(57);
        for id in &ids {
            balance(&node, id, secs(1), at(1), at(57));
            assert_eq!(world.runs(id), (1..=5).chain(55..=57).map(f64::from).collect::<Vec<_>>());
        }
    }

    fn an_end_that_could_not_be_committed_is_kept_and_not_run_again(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        world.database.sql("ALTER TABLE tickwheel_history RENAME TO away");
        world.release();
        world.run_to(2);
        world.database.sql("ALTER TABLE away RENAME TO tickwheel_history");
        world.run_to(3);
        assert_eq!((node.story("job"), world.runs("job")), (vec!["0 succeeded".to_owned()], vec![0.0]));
    }

    fn an_outage_is_reported_through_tracing_and_by_shutdown(world: &World) {
        let node = world.node();
        world.settle();
        world.database.sql("ALTER TABLE tickwheel_nodes RENAME TO away");
        node.put(once("job", "quick", 0)).unwrap();
        world.run_to(1);
        assert!(world.log.has(&["WARN", "tickwheel_nodes"]), "{}", world.log);
        let error = node.shutdown().unwrap_err();
        assert!(matches!(&error, Error::Database(cause) if cause.to_string().contains("tickwheel_nodes")), "{error}");
    }

    fn an_error_keeps_its_cause_and_says_whether_to_try_again(world: &World) {
        let node = world.client();
        assert!(!node.pause("job").unwrap_err().is_transient());
        assert!(!node.put(every("", "quick", 1)).unwrap_err().is_transient());
        world.database.sql("ALTER TABLE tickwheel_jobs RENAME TO away");
        let error = node.pause("job").unwrap_err();
        let source = error.source().unwrap();
        assert!(source.is::<rusqlite::Error>() || source.is::<postgres::Error>(), "{source:?}");
    }

    fn a_timeout_is_recorded_while_the_handler_still_blocks(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 0).timeout(secs(10)).retry(1, secs(1))).unwrap();
        world.run_to(9.999);
        assert_eq!(node.history("job").unwrap(), []);
        world.run_to(10);
        assert_eq!(node.story("job"), ["0 timedout"]);
        assert_eq!(node.history("job").unwrap()[0].ended_at, at(10));
        assert!(world.log.has(&["WARN", "job"]), "{}", world.log);

        // The retry does not run beside it.
        world.jump_to(DAY);
        assert_eq!(world.starts("job"), [0.0]);
        world.release();
        world.run_to(DAY + 1.0);
        world.release();
        assert_eq!(node.story("job"), ["0 timedout", "0 succeeded"]);
    }

    fn a_node_goes_on_after_a_panic_in_its_log(world: &World) {
        let node = world.node();
        node.put_all([every("job", "quick", 1), once("late", "quick", -60).misfire(Misfire::Skip)]).unwrap();
        node.put_all([once("failing", "fail", 2), once("timed", "held", 1).timeout(secs(2))]).unwrap();
        world.log.panic_on_warnings(true);
        world.run_to(4);
        world.log.panic_on_warnings(false);
        assert!(world.log.has(&["WARN"]));
        world.release();
        world.run_to(8);
        balance(&node, "job", secs(1), at(1), at(8));
        assert!(node.health().is_ok() && world.runs("job").ends_with(&[6.0, 7.0, 8.0]), "{:?}", node.story("job"));
    }

    /// Otherwise the one at fault would take the success of the one before it down too.
    fn of_runs_that_crashed_together_none_starts_until_the_last_is_recorded(world: &World) {
        world.client().put_all(["first", "second"].map(|id| once(id, "held", 0))).unwrap();
        let _nodes = crash(world, 3);
        assert_eq!(world.all_calls().len(), 2 * 3 + 1);
        world.database.sql("ALTER TABLE tickwheel_history RENAME TO away");
        world.release();
        world.run_to(world.now() + 1.0);
        assert_eq!(world.all_calls().len(), 2 * 3 + 1);
        world.database.sql("ALTER TABLE away RENAME TO tickwheel_history");
        world.run_to(world.now() + 1.0);
        assert_eq!(world.all_calls().len(), 2 * 3 + 2);
    }

    fn a_run_that_keeps_losing_its_node_is_given_up(world: &World) {
        world.client().put(every("job", "held", 100).start_at(at(0)).retry(9, secs(1))).unwrap();
        let nodes = crash(world, 5);
        let node = &nodes[5];
        assert!(world.starts("job")[1] <= 1.0, "the first rerun is not delayed: {:?}", world.starts("job"));
        let story = node.story("job");
        assert_eq!((world.runs("job"), &story[..4]), (vec![0.0; 5], &["0 interrupted"; 4].map(String::from)[..]));
        assert!(story.len() == 5 && story[4].starts_with("0 failed: given up"), "{story:?}");
        world.stride_to(100);
        assert_eq!(world.runs("job")[5..], [100.0]);
    }
);

#[test]
fn the_backoff_doubles_up_to_an_hour_but_a_longer_one_is_kept() {
    for (backoff, expected) in [(1000, [0, 1000, 3000, 6600, 10_200]), (5000, [0, 5000, 10_000, 15_000, 20_000])] {
        let builder = Scheduler::builder(Store::memory()).handler("fail", |_| Err("no luck".into()));
        let records = builder.simulate([once("job", "fail", 0).retry(4, secs(backoff))], at(0), secs(DAY)).unwrap();
        assert_eq!(records.iter().map(|record| record.started_at.unwrap()).collect::<Vec<_>>(), expected.map(at));
    }
}
