//! `shutdown` and `shutdown_within`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use tickwheel::Timer;
use tickwheel::jiff::Timestamp;
use tickwheel::runner::Pool;

use crate::world::*;

type Ending = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// A handler that ignores cancellation, the channel on which it says that it has started, and the one that ends it.
fn deaf_handler() -> (impl Fn(&Trigger) -> Ending + Send + Sync, mpsc::Receiver<()>, mpsc::Sender<()>) {
    let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let may_finish = Mutex::new(may_finish);
    let handler = move |_: &Trigger| -> Ending {
        started.send(())?;
        Ok(may_finish.lock().unwrap().recv_timeout(PATIENCE)?)
    };
    (handler, has_started, finish)
}

on_both_stores!(
    fn shutdown_hands_back_at_once(world: &World) {
        let node = world.node();
        node.put(every("job", "quick", 1)).unwrap();
        world.run_to(1);
        let other = world.node();
        node.shutdown_within(Duration::MAX).unwrap();
        node.shutdown().unwrap();
        assert_eq!(world.database.count("tickwheel_nodes"), 1);
        world.run_to(2);
        let calls: Vec<_> = world.calls("job").iter().map(|call| (call.node, call.started)).collect();
        assert_eq!(calls, [(node.number, 1.0), (other.number, 2.0)]);
    }

    fn a_run_that_shutdown_cancels_is_run_again_once_it_has_ended(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        let other = world.node();
        drop(node);
        world.run_to(1);
        assert_eq!(world.runs("job"), [0.0]);
        world.release();
        world.run_to(2);
        world.release();
        assert_eq!(other.story("job"), ["0 interrupted", "0 succeeded"]);
    }

    fn shutdown_waits_for_a_handler_and_records_its_end(world: &World) {
        let (started, has_started) = mpsc::channel();
        let handler = move |trigger: &Trigger| {
            started.send(())?;
            while !trigger.is_cancelled() {
                thread::sleep(secs(0.001));
            }
            Ok(())
        };
        let scheduler = Scheduler::builder(world.database.store()).handler("long", handler).start().unwrap();
        scheduler.put(Job::new("job", "long", Schedule::Once(Timestamp::now()))).unwrap();
        has_started.recv_timeout(PATIENCE).unwrap();
        scheduler.shutdown().unwrap();
        assert_eq!(scheduler.history("job").unwrap()[0].outcome, Outcome::Interrupted);
        assert_eq!(world.database.count("tickwheel_jobs WHERE owner IS NULL"), 1);
    }

    fn shutdown_needs_no_further_turn_of_a_manual_timer(world: &World) {
        for turns in 0..6 {
            let (timer, mut driver) = Timer::builder().clock(world.clock.clone()).manual().unwrap();
            let node =
                Scheduler::builder(world.database.store()).timer(timer).handler("quick", |_| Ok(())).start().unwrap();
            node.put(once(&turns.to_string(), "quick", 0)).unwrap();
            (0..turns).for_each(|_| _ = driver.turn());
            node.shutdown().unwrap();
        }
        let node = world.node();
        world.settle();
        for id in 0..6 {
            assert_eq!(node.story(&id.to_string()).iter().filter(|record| *record == "0 succeeded").count(), 1);
        }
    }

    fn a_handler_may_make_any_call_and_shut_its_scheduler_down(world: &World) {
        let handler = |trigger: &Trigger| {
            let scheduler = trigger.scheduler();
            scheduler.put(once("next", "quick", 1))?;
            scheduler.remove(trigger.job_id())?;
            Ok(scheduler.shutdown()?)
        };
        let node = world.node_with(&["quick"], |builder| builder.handler("last", handler));
        node.put(once("job", "last", 0)).unwrap();
        world.run_to(2);
        // A stopping node writes on its own threads, which the world does not wait for.
        wait_until(|| world.database.count("tickwheel_nodes") == 0);
        assert_eq!((node.story("job"), node.next("next")), (vec!["0 succeeded".to_owned()], Some(1.0)));
    }

    fn within_the_grace_a_run_finishes_and_nothing_more_starts(world: &World) {
        let node = world.node();
        node.put_all([once("long", "held", 0), every("other", "quick", 1)]).unwrap();
        world.settle();
        let (other, scheduler) = (world.node(), Scheduler::clone(&node));
        let stopping = thread::spawn(move || scheduler.shutdown_within(PATIENCE));
        wait_until(|| {
            world.settle();
            other.nodes().unwrap().iter().any(|node| node.stopping)
        });
        world.run_to(3);
        assert!(!stopping.is_finished());
        world.release();
        stopping.join().unwrap().unwrap();
        world.run_to(4);
        assert_eq!((other.story("long"), world.runs("long")), (vec!["0 succeeded".to_owned()], vec![0.0]));
        let calls: Vec<_> = world.calls("other").iter().map(|call| (call.node, call.started)).collect();
        assert_eq!(calls, [1.0, 2.0, 3.0, 4.0].map(|time| (other.number, time)));
    }

    fn a_run_that_outlasts_the_grace_is_cancelled_and_left_behind(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        let other = world.node();
        node.shutdown_within(secs(0.01)).unwrap();
        world.run_to(1);
        assert_eq!(world.held().len(), 1, "it does not run beside itself");
        world.release();
        world.wait_until_gone(node.number);
        world.run_to(2);
        world.release();
        assert!(world.calls("job")[0].cancelled);
        assert_eq!(other.story("job"), ["0 interrupted", "0 succeeded"]);
    }

    /// That, and the second between another node's heartbeats, is how long the job waits if the process exits.
    fn a_run_that_is_left_behind_keeps_its_job_by_a_lease_of_three_seconds(world: &World) {
        let node = world.node();
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        node.shutdown_within(secs(0.01)).unwrap();
        wait_until(|| {
            let latest = (tickwheel::jiff::Timestamp::now() + secs(3)).as_nanosecond();
            world.database.count(&format!("tickwheel_nodes WHERE expires_at <= {latest}")) == 1
        });
    }

    fn work_that_finishes_after_the_grace_is_not_run_again(world: &World) {
        let (handler, has_started, finish) = deaf_handler();
        let scheduler = Scheduler::builder(world.database.store()).handler("deaf", handler).start().unwrap();
        scheduler.put(Job::new("job", "deaf", Schedule::Once(Timestamp::now()))).unwrap();
        has_started.recv_timeout(PATIENCE).unwrap();
        scheduler.shutdown_within(secs(0)).unwrap();
        finish.send(()).unwrap();
        wait_until(|| !scheduler.history("job").unwrap().is_empty());
        let state = scheduler.job("job").unwrap().unwrap().state;
        assert_eq!(state, JobState::Finished { outcome: Some(OutcomeKind::Succeeded) });
    }

    fn clean_stops_are_not_crashes(world: &World) {
        world.client().put(once("job", "held", 0)).unwrap();
        for _ in 0..8 {
            let node = world.node();
            world.settle();
            drop(node);
            world.release();
        }
        let node = world.node();
        world.settle();
        world.release();
        assert_eq!(node.story("job"), [&["0 interrupted"; 8][..], &["0 succeeded"]].concat());
    }

    fn shutdown_returns_in_a_timer_task_that_a_handler_is_queued_behind(world: &World) {
        let timer = Timer::builder().runner(Pool::new(1)).start().unwrap();
        let builder = Scheduler::builder(world.database.store()).timer(timer.clone());
        let scheduler = builder.handler("quick", |_| Ok(())).start().unwrap();
        let (done, is_done) = mpsc::channel();
        let task = move || {
            scheduler.put(Job::new("job", "quick", Schedule::Once(Timestamp::now()))).unwrap();
            wait_until(|| scheduler.job("job").unwrap().unwrap().running);
            done.send(scheduler.shutdown()).unwrap();
        };
        timer.schedule(secs(0), task).unwrap();
        is_done.recv_timeout(PATIENCE).unwrap().unwrap();
    }

    fn the_grace_is_used_to_record_a_run_that_ended_while_the_database_failed(world: &World) {
        let (node, client) = (world.node(), world.client());
        node.put(once("job", "held", 0)).unwrap();
        world.settle();
        world.database.sql("ALTER TABLE tickwheel_history RENAME TO away");
        world.release();
        let scheduler = Scheduler::clone(&node);
        let stopping = thread::spawn(move || scheduler.shutdown_within(PATIENCE));
        wait_until(|| client.nodes().unwrap().iter().any(|node| node.stopping));
        world.run_to(2);
        world.database.sql("ALTER TABLE away RENAME TO tickwheel_history");
        wait_until(|| {
            world.run_to(world.now() + 0.5);
            stopping.is_finished()
        });
        stopping.join().unwrap().unwrap();
        assert_eq!(client.story("job"), ["0 succeeded"]);
    }

    fn a_stopping_node_that_cannot_commit_lets_its_lease_run_out(world: &World) {
        let (handler, has_started, finish) = deaf_handler();
        // In real time, as leases are.
        let builder = || Scheduler::builder(world.database.store());
        let scheduler = builder().handler("work", handler).name("node 0").lease(secs(2)).start().unwrap();
        let _other = builder().start().unwrap();
        scheduler.put(Job::new("job", "work", Schedule::Once(Timestamp::now()))).unwrap();
        has_started.recv_timeout(PATIENCE).unwrap();
        world.database.sql("ALTER TABLE tickwheel_history RENAME TO away");
        finish.send(()).unwrap();
        assert!(scheduler.shutdown().is_err());
        world.wait_until_gone(0);
    }

    fn a_stuck_on_record_holds_up_new_runs_but_not_the_end_of_the_grace(world: &World) {
        const JOBS: usize = 8000;
        let (runs, records) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let (ran, recorded) = (Arc::clone(&runs), Arc::clone(&records));
        let (allow, allowed) = mpsc::channel();
        let allowed = Mutex::new(allowed);
        let scheduler = Scheduler::builder(world.database.store())
            .handler("quick", move |_| {
                ran.fetch_add(1, SeqCst);
                Ok(())
            })
            .on_record(move |_, _| {
                _ = allowed.lock().unwrap().recv_timeout(2 * PATIENCE);
                recorded.fetch_add(1, SeqCst);
            })
            .start()
            .unwrap();
        let now = Schedule::Once(Timestamp::now());
        scheduler.put_all((0..JOBS).map(|n| Job::new(&n.to_string(), "quick", now.clone()))).unwrap();
        wait_until(|| {
            let before = runs.load(SeqCst);
            thread::sleep(secs(0.5));
            before >= 4096 && runs.load(SeqCst) == before
        });
        let held_at = runs.load(SeqCst);

        (1..JOBS).for_each(|_| allow.send(()).unwrap());
        wait_until(|| (runs.load(SeqCst), records.load(SeqCst)) == (JOBS, JOBS - 1));
        let stopping = thread::spawn(move || scheduler.shutdown_within(secs(0.1)));
        wait_until(|| stopping.is_finished());
        stopping.join().unwrap().unwrap();
        assert!(held_at < JOBS);
    }

    fn a_database_that_keeps_failing_is_reported_when_the_grace_ends(world: &World) {
        let (started, has_started) = mpsc::channel();
        let handler = move |trigger: &Trigger| {
            started.send(())?;
            wait_until(|| trigger.is_cancelled());
            Ok(())
        };
        let builder = Scheduler::builder(world.database.store()).handler("long", handler).lease(secs(600));
        let scheduler = builder.start().unwrap();
        scheduler.put(Job::new("job", "long", Schedule::Once(Timestamp::now()))).unwrap();
        has_started.recv_timeout(PATIENCE).unwrap();
        world.database.sql("ALTER TABLE tickwheel_nodes RENAME TO away");
        let stopping = thread::spawn(move || scheduler.shutdown_within(secs(0.3)));
        wait_until(|| stopping.is_finished());
        assert!(stopping.join().unwrap().unwrap_err().to_string().contains("tickwheel_nodes"));
    }
);
