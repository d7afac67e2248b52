//! What an operator asks, and does.

use std::sync::mpsc;

use crate::world::*;

on_both_stores!(
    fn the_status_tells_each_state_apart(world: &World) {
        let node = world.node();
        node.put_all([once("running", "held", 1), once("retrying", "fail", 1).retry(1, secs(DAY))]).unwrap();
        node.put_all([every("paused", "quick", 1), every("waiting", "quick", 9.0 * DAY)]).unwrap();
        node.put_all([once("succeeded", "quick", 1), once("failed", "fail", 1)]).unwrap();
        node.pause("paused").unwrap();
        world.run_to(2);
        let finished = |outcome| JobState::Finished { outcome: Some(outcome) };
        let client = world.client();
        for (id, state) in [
            ("running", JobState::Running { since: at(1), node: Some("node 0".to_owned()) }),
            ("retrying", JobState::Retrying { at: at(1.0 + DAY) }),
            ("paused", JobState::Paused),
            ("waiting", JobState::Scheduled),
            ("succeeded", finished(OutcomeKind::Succeeded)),
            ("failed", finished(OutcomeKind::Failed)),
        ] {
            assert_eq!(client.state(id), state, "{id}");
        }
        assert_eq!(client.next("paused"), None);
    }

    fn records_are_found_across_jobs_by_time_and_outcome_in_pages(world: &World) {
        let node = world.node();
        let handler = |n| if n % 3 == 0 { "fail" } else { "quick" };
        node.put_all((0..30).map(|n| every(&format!("{n:02}"), handler(n), 1))).unwrap();
        world.run_to(5);

        let query = RecordQuery::new().since(at(2)).until(at(5)).outcomes([OutcomeKind::Failed, OutcomeKind::TimedOut]);
        let (mut next, mut found) = (Some(query.limit(7)), Vec::new());
        while let Some(query) = next {
            let page = node.records(&query).unwrap();
            assert!(page.records.len() <= 7);
            found.extend(page.records.into_iter().map(|record| (seconds(record.ended_at), record.job_id)));
            next = page.next;
            // New records do not shift the pages.
            world.run_to(world.now() + 1.0);
        }
        let ids = || (0..10).rev().map(|n| format!("{:02}", 3 * n));
        let expected = [4.0, 3.0, 2.0].into_iter().flat_map(|time| ids().map(move |id| (time, id)));
        assert_eq!(found, expected.collect::<Vec<_>>());

        assert_eq!(node.records(&RecordQuery::new()).unwrap().records.len(), 100);
        assert_eq!(node.records(&RecordQuery::new().outcomes([])).unwrap().records, []);
        assert_invalid(node.records(&RecordQuery::new().limit(0)), "page");
        assert_invalid(node.records(&RecordQuery::new().limit(10_001)), "10000");
    }

    fn cancel_run_ends_a_run_or_its_retries_and_leaves_the_schedule(world: &World) {
        let (node, client) = (world.node(), world.client());
        let job = |id, handler| every(id, handler, 10).start_at(at(0)).retry(3, secs(2));
        node.put_all([job("running", "held"), job("retrying", "fail")]).unwrap();
        world.run_to(1);
        assert_eq!(["running", "retrying"].map(|id| client.cancel_run(id).unwrap()), [true; 2]);
        world.run_to(1.5);
        world.release();
        assert_eq!(["running", "retrying"].map(|id| client.cancel_run(id).unwrap()), [false; 2]);
        assert!(matches!(client.cancel_run("none"), Err(Error::NotFound(_))));
        world.run_to(10);
        assert_eq!([world.starts("running"), world.starts("retrying")], [[0.0, 10.0]; 2]);
        world.release();
        assert_eq!(node.story("running"), ["0 cancelled", "10 succeeded"]);
    }

    fn rerun_runs_a_past_occurrence_under_its_own_time(world: &World) {
        let node = world.node();
        node.put_all([once("once", "quick", 1), every("rate", "quick", 8).misfire(Misfire::Skip)]).unwrap();
        world.run_to(20);
        assert!(node.rerun("once", at(1)).unwrap() && node.rerun("rate", at(8)).unwrap());
        assert_invalid(node.rerun("rate", at(24)), "future");
        assert!(matches!(node.rerun("none", at(1)), Err(Error::NotFound(_))));
        world.run_to(24);
        assert_eq!((world.runs("once"), world.runs("rate")), (vec![1.0, 1.0], vec![8.0, 16.0, 8.0, 24.0]));
    }

    fn nodes_are_listed_while_they_hold_a_lease(world: &World) {
        let nodes = [world.node_with(&["quick"], |builder| builder), world.node(), world.node()];
        world.settle();
        nodes[1].shutdown().unwrap();
        world.kill(&nodes[2]);
        let listed: Vec<_> =
            nodes[1].nodes().unwrap().into_iter().map(|n| (n.name, n.handlers, n.started_at)).collect();
        assert_eq!(listed, [("node 0".to_owned(), vec!["quick".to_owned()], at(0))]);
    }

    fn health_shows_lateness_and_handlers_that_no_node_has(world: &World) {
        let node = world.node_with(&["held"], |builder| builder.threads(1));
        node.put_all([once("first", "held", 0), once("later", "renamed", 100), once("paused", "gone", 0)]).unwrap();
        node.pause("paused").unwrap();
        world.run_to(1);
        assert!(node.health().is_ok() && node.health().lateness.is_zero(), "{:?}", node.health());
        node.put(once("second", "held", 2)).unwrap();
        world.run_to(10);
        assert_eq!((node.health().lateness, node.health().unserved_handlers), (secs(8), vec![]));

        world.stride_to(200);
        let health = node.health();
        assert!(health.unserved_handlers == ["renamed"] && !health.is_ok(), "{health:?}");
        assert!(world.log.has(&["WARN", "renamed"]), "{}", world.log);
    }

    fn health_shows_a_database_that_fails_and_a_node_that_has_stopped(world: &World) {
        let node = world.node();
        world.database.sql("ALTER TABLE tickwheel_jobs RENAME TO away");
        assert!(node.health().database.is_err() && !node.health().is_ok());
        world.database.sql("ALTER TABLE away RENAME TO tickwheel_jobs");
        assert!(node.health().is_ok());
        node.shutdown().unwrap();
        assert!(!node.health().running && !node.health().is_ok());
    }

    fn on_record_hears_of_each_record_and_whether_a_retry_follows(world: &World) {
        let (send, heard) = mpsc::channel();
        let listen = move |record: &Record, retries| send.send((record.clone(), retries)).unwrap();
        let node = world.node_with(&["fail"], |builder| builder.on_record(listen));
        node.put(every("job", "fail", 10).start_at(at(-20)).retry(1, secs(1))).unwrap();
        world.run_to(2);
        let (records, retries): (Vec<_>, Vec<_>) = heard.try_iter().unzip();
        assert_eq!(node.story("job"), ["-20..-10 missed", "0 failed: no luck", "0 failed: no luck"]);
        assert_eq!(records, node.history("job").unwrap().into_iter().rev().collect::<Vec<_>>());
        assert_eq!((retries, records[1].node.as_deref()), (vec![false, true, false], Some("node 0")));
    }

    fn on_record_may_make_calls_and_may_panic(world: &World) {
        let client = Scheduler::clone(&world.client());
        let listen = move |record: &Record, _| {
            client.put(manual(&format!("after {}", seconds(record.scheduled_at)), "quick")).unwrap();
            panic!("no luck");
        };
        let node = world.node_with(&["quick"], |builder| builder.on_record(listen));
        node.put(every("job", "quick", 1)).unwrap();
        world.run_to(2);
        assert_eq!(node.story("job"), ["1 succeeded", "2 succeeded"]);
        assert_eq!(node.ids(), ["after 1", "after 2", "job"]);
    }

    fn a_run_has_a_span_with_its_job_time_and_attempt(world: &World) {
        let handler = |_: &Trigger| {
            tracing::info!("from the handler");
            Ok(())
        };
        let node = world.node_with(&[], |builder| builder.handler("talk", handler));
        node.put(once("greeting", "talk", 0)).unwrap();
        world.settle();
        assert!(world.log.has(&["greeting", "2030-01-01T00:00:00Z", "attempt=1", "from the handler"]), "{}", world.log);
    }
);

#[test]
fn a_node_is_named_after_its_host() {
    let node = Scheduler::builder(Store::memory()).start().unwrap();
    assert_eq!(node.nodes().unwrap()[0].name, gethostname::gethostname().to_string_lossy());
}
