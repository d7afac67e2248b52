//! The pool's hand-overs, in every interleaving up to a bound on preemptions.
//!
//! A lost wake-up shows as a deadlock, or as a watcher that looks for ever and so exceeds the bound on branches.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use loom::sync::{Condvar, Mutex};
use tickwheel_loom::runner::Pool;
use tickwheel_loom::{ManualClock, Runner, Task, Timer};

fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    // The model's own thread has a small stack.
    builder.check(move || loom::thread::Builder::new().stack_size(1 << 14).spawn(body).unwrap().join().unwrap());
}

/// Counts tasks that have started.
#[derive(Clone, Default)]
struct Started(Arc<(Mutex<usize>, Condvar)>);

impl Started {
    /// A task that counts itself, and then blocks until this many have started.
    fn task(&self, blocks_until: usize) -> impl FnOnce() + Send + use<> {
        let started = self.clone();
        move || {
            *started.0.0.lock().unwrap() += 1;
            started.0.1.notify_all();
            started.wait_for(blocks_until);
        }
    }

    /// Such tasks, as a runner is given them.
    fn tasks<const N: usize>(&self, blocks_until: [usize; N]) -> [Task; N] {
        let (send, due) = mpsc::channel();
        let builder = Timer::builder().clock(ManualClock::new()).runner(move |task| send.send(task).unwrap());
        let (timer, mut driver) = builder.manual().unwrap();
        blocks_until.map(|count| {
            timer.schedule(Duration::ZERO, self.task(count)).unwrap();
            driver.turn();
            due.try_recv().unwrap()
        })
    }

    fn wait_for(&self, count: usize) {
        let mut started = self.0.0.lock().unwrap();
        while *started < count {
            started = self.0.1.wait(started).unwrap();
        }
    }
}

#[test]
fn a_hand_over_against_the_worker_going_idle() {
    model(2, || {
        let started = Started::default();
        let (tasks, mut pool) = (started.tasks([0, 0]), Pool::new(1));
        for (earlier, task) in tasks.into_iter().enumerate() {
            pool.run(task);
            started.wait_for(earlier + 1);
        }
    });
}

#[test]
fn closing_against_a_hand_over_runs_the_task_and_ends_every_thread() {
    model(3, || {
        let started = Started::default();
        let [task] = started.tasks([0]);
        Pool::new(1).run(task);
        started.wait_for(1);
    });
}

#[test]
fn a_task_behind_a_blocked_one_gets_a_worker_whether_or_not_the_pool_closes() {
    fn hand_over(started: &Started) -> Pool {
        let (tasks, mut pool) = (started.tasks([2, 0]), Pool::new(2));
        tasks.into_iter().for_each(|task| pool.run(task));
        pool
    }
    model(2, || {
        let started = Started::default();
        let _open = hand_over(&started);
        started.wait_for(2);
    });
    model(2, || {
        let started = Started::default();
        drop(hand_over(&started));
        started.wait_for(2);
    });
}

#[test]
fn a_task_behind_a_blocked_one_in_the_same_batch_gets_a_worker_and_each_runs_once() {
    model(2, || {
        let started = Started::default();
        let (timer, mut driver) = Timer::builder().clock(ManualClock::new()).runner(Pool::new(2)).manual().unwrap();
        for blocks_until in [2, 0] {
            timer.schedule(Duration::ZERO, started.task(blocks_until)).unwrap();
        }
        driver.turn();
        timer.join();
        assert_eq!(*started.0.0.lock().unwrap(), 2);
    });
}
