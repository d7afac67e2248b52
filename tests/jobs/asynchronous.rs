//! Async handlers and calls, on the real clock.

use std::collections::HashSet;
use std::future;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Wake};
use std::thread;

use tickwheel::jiff::Timestamp;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Barrier, mpsc};
use tokio::time::{sleep, timeout};

use crate::world::*;

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// On one thread, so that a call which blocked would stop the handlers.
fn run<T>(test: impl Future<Output = T>) -> T {
    runtime().block_on(async { timeout(PATIENCE, test).await.expect("the test is stuck") })
}

fn now(id: &str, handler: &str) -> Job {
    Job::new(id, handler, Schedule::Once(Timestamp::now()))
}

/// The outcomes of a job, oldest first, once there are `count`.
async fn outcomes(scheduler: &AsyncScheduler, id: &str, count: usize) -> Vec<Outcome> {
    loop {
        let history = scheduler.history(id).await.unwrap();
        if history.len() >= count {
            return history.into_iter().rev().map(|record| record.outcome).collect();
        }
        sleep(secs(0.01)).await;
    }
}

struct SayDropped(mpsc::UnboundedSender<&'static str>);

impl Drop for SayDropped {
    fn drop(&mut self) {
        _ = self.0.send("dropped");
    }
}

/// A node whose handler `endless` says when it has started, and when its future is dropped.
fn endless(world: &World) -> (AsyncScheduler, mpsc::UnboundedReceiver<&'static str>) {
    let (say, said) = mpsc::unbounded_channel();
    let handler = move |_| {
        let guard = SayDropped(say.clone());
        async move {
            guard.0.send("started")?;
            future::pending().await
        }
    };
    (Scheduler::builder(world.database.store()).async_handler("endless", handler).start().unwrap().to_async(), said)
}

on_both_stores!(
    fn an_async_handler_succeeds_fails_and_panics_as_a_blocking_one_does(world: &World) {
        let handler = |trigger: Trigger| async move {
            sleep(secs(0.001)).await;
            match trigger.attempt() {
                1 => Err("no luck".into()),
                2 => panic!("no luck"),
                _ => Ok(trigger.scheduler().to_async().put(manual("next", "none")).await?),
            }
        };
        run(async {
            let builder = Scheduler::builder(world.database.store()).async_handler("flaky", handler);
            let builder = builder.async_handler("eager", |_| -> future::Ready<_> { panic!("at once") });
            let scheduler = builder.start().unwrap().to_async();
            scheduler.put_all([now("job", "flaky").retry(2, secs(0)), now("eager", "eager")]).await.unwrap();
            let failed = |message: &str| Outcome::Failed(message.to_owned());
            let expected = [failed("no luck"), failed("panicked: no luck"), Outcome::Succeeded];
            assert_eq!(outcomes(&scheduler, "job", 3).await, expected);
            assert_eq!(outcomes(&scheduler, "eager", 1).await, [failed("panicked: at once")]);
            assert!(scheduler.job("next").await.unwrap().is_some());
            scheduler.shutdown().await.unwrap();
        });
    }

    fn a_timeout_or_a_cancellation_drops_the_future(world: &World) {
        run(async {
            let (scheduler, mut said) = endless(world);
            for (id, outcome) in [
                ("timed", Outcome::TimedOut),
                ("cancelled", Outcome::Cancelled),
                ("removed", Outcome::Cancelled),
                ("stopped", Outcome::Interrupted),
            ] {
                let job = now(id, "endless");
                scheduler.put(if id == "timed" { job.timeout(secs(1)) } else { job }).await.unwrap();
                assert_eq!(said.recv().await, Some("started"));
                match id {
                    "cancelled" => assert!(scheduler.cancel_run(id).await.unwrap()),
                    "removed" => assert!(scheduler.remove(id).await.unwrap()),
                    "stopped" => scheduler.shutdown_within(secs(0.01)).await.unwrap(),
                    _ => {}
                }
                assert_eq!((said.recv().await, outcomes(&scheduler, id, 1).await), (Some("dropped"), vec![outcome]));
            }
        });
    }

    fn a_run_whose_runtime_stops_was_interrupted(world: &World) {
        let (scheduler, _said) = run(async {
            let (scheduler, mut said) = endless(world);
            scheduler.put(now("job", "endless")).await.unwrap();
            said.recv().await;
            (scheduler, said)
        });
        assert_eq!(run(outcomes(&scheduler, "job", 1)), [Outcome::Interrupted]);

        // It is left for a node that can run it.
        run(async {
            let (_other, mut said) = endless(world);
            assert_eq!(said.recv().await, Some("started"));
            assert_eq!(outcomes(&scheduler, "job", 1).await, [Outcome::Interrupted]);
        });
    }

    fn a_run_finishes_within_the_grace_on_the_thread_that_awaits_it(world: &World) {
        run(async {
            let (say, mut said) = mpsc::unbounded_channel();
            let handler = move |_| {
                _ = say.send(());
                async {
                    sleep(secs(0.3)).await;
                    Ok(())
                }
            };
            let scheduler = Scheduler::builder(world.database.store()).async_handler("slow", handler).start().unwrap();
            scheduler.to_async().put(now("job", "slow")).await.unwrap();
            said.recv().await;
            scheduler.to_async().shutdown_within(PATIENCE).await.unwrap();
            assert_eq!(scheduler.history("job").unwrap()[0].outcome, Outcome::Succeeded);
        });
    }

    fn a_blocking_shutdown_returns_on_the_only_thread_of_the_runtime(world: &World) {
        let (done, is_done) = std::sync::mpsc::channel();
        let runtime = runtime();
        let (scheduler, mut said) = runtime.block_on(async { endless(world) });
        thread::spawn(move || {
            runtime.block_on(async {
                scheduler.put(now("job", "endless")).await.unwrap();
                said.recv().await;
                done.send(scheduler.to_blocking().shutdown()).unwrap();
            });
        });
        is_done.recv_timeout(PATIENCE).unwrap().unwrap();
    }

    fn ten_thousand_runs_at_once_share_one_thread(world: &World) {
        const RUNS: usize = 10_000;
        let (all_started, threads) = (Arc::new(Barrier::new(RUNS + 1)), Arc::new(Mutex::new(HashSet::new())));
        let (barrier, seen) = (Arc::clone(&all_started), Arc::clone(&threads));
        let handler = move |_| {
            let (barrier, seen) = (Arc::clone(&barrier), Arc::clone(&seen));
            async move {
                seen.lock().unwrap().insert(thread::current().id());
                barrier.wait().await;
                Ok(())
            }
        };
        run(async {
            let builder = Scheduler::builder(world.database.store()).async_handler("wait", handler);
            let scheduler = builder.concurrency("wait", RUNS).start().unwrap().to_async();
            scheduler.put_all((0..RUNS).map(|n| now(&n.to_string(), "wait"))).await.unwrap();
            all_started.wait().await;
            scheduler.shutdown_within(PATIENCE).await.unwrap();
        });
        assert_eq!(*threads.lock().unwrap(), HashSet::from([thread::current().id()]));
        assert_eq!(world.database.count("tickwheel_history"), RUNS as i64);
    }

    fn every_call_can_be_awaited_on_any_executor(world: &World) {
        let scheduler = world.client().to_async();
        let calls = async move {
            scheduler.sync("app", [manual("a", "none"), manual("b", "none")]).await?;
            scheduler.pause("a").await?;
            scheduler.resume("a").await?;
            assert!(scheduler.trigger_now("a").await? && scheduler.rerun("b", at(0)).await?);
            assert!(scheduler.remove("b").await?);
            assert_eq!((scheduler.jobs().await?.len(), scheduler.jobs_after("a", 9).await?.len()), (1, 0));
            assert_eq!(scheduler.records(&RecordQuery::new()).await?.records, scheduler.history("b").await?);
            assert!(scheduler.nodes().await?.iter().all(|node| node.handlers.is_empty()));
            assert_eq!(scheduler.health().await.unserved_handlers, ["none"]);
            Ok::<_, Error>(())
        };
        smol::block_on(smol::spawn(calls)).unwrap();
    }

    fn an_async_handler_needs_a_runtime(world: &World) {
        let builder = Scheduler::builder(world.database.store()).async_handler("job", |_| async { Ok(()) });
        assert_invalid(builder.start(), "runtime");
    }
);

#[test]
fn cancelled_wakes_a_task_that_the_handler_started() {
    let trigger = Trigger::for_test(&manual("job", "none"), at(0));
    run(async {
        let waiting = trigger.clone();
        let task = tokio::spawn(async move { waiting.cancelled().await });
        tokio::task::yield_now().await;
        assert!(!task.is_finished());
        trigger.cancel();
        task.await.unwrap();
    });
}

#[test]
fn a_wait_for_cancellation_that_is_dropped_keeps_nothing_of_its_task() {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
    let (trigger, task) = (Trigger::for_test(&manual("job", "none"), at(0)), Arc::new(Task));
    assert!(pin!(trigger.cancelled()).poll(&mut Context::from_waker(&Arc::clone(&task).into())).is_pending());
    assert_eq!(Arc::strong_count(&task), 1);
}
