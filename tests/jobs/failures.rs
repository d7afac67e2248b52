//! Handlers that fail, and a database that does.

use std::sync::{Arc, Mutex};
use std::{fmt, io};

use crate::ledger::balance;
use crate::world::*;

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
            assert_eq!(world.runs(id), (1..=5).chain(50..=57).map(f64::from).collect::<Vec<_>>());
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
        let log = Log::default();
        let writer = log.clone();
        let subscriber = tracing_subscriber::fmt().with_writer(move || writer.clone()).finish();
        world.database.sql("ALTER TABLE tickwheel_nodes RENAME TO away");
        let error = tracing::subscriber::with_default(subscriber, || node.shutdown()).unwrap_err();
        assert!(matches!(&error, Error::Database(cause) if cause.contains("tickwheel_nodes")), "{error}");
        assert!(log.to_string().contains("WARN") && log.to_string().contains("tickwheel_nodes"), "{log}");
    }

    fn a_job_that_cannot_be_read_harms_no_other_and_can_be_replaced_or_removed(world: &World) {
        let node = world.node();
        node.put_all(["bad", "worse", "good"].map(|id| every(id, "quick", 1))).unwrap();
        world.database.sql("UPDATE tickwheel_jobs SET spec = '{}' WHERE id <> 'good'");
        world.run_to(2);
        assert!(matches!(node.job("bad"), Err(Error::Unreadable { id, .. }) if id == "bad"));
        node.put(every("bad", "quick", 1)).unwrap();
        assert!(node.remove("worse").unwrap());
        world.run_to(3);
        assert_eq!((world.runs("good"), world.runs("bad")), (vec![1.0, 2.0, 3.0], vec![3.0]));
        assert_eq!(node.jobs().unwrap().len(), 2);
    }

    fn a_job_whose_state_cannot_be_read_starts_afresh_when_it_is_put(world: &World) {
        let node = world.node();
        node.put(every("job", "quick", 10)).unwrap();
        world.database.sql("UPDATE tickwheel_jobs SET state = 'damaged'");
        node.put(every("job", "quick", 10)).unwrap();
        world.run_to(10);
        assert_eq!(world.runs("job"), [10.0]);
    }
);

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0.lock().unwrap()))
    }
}
