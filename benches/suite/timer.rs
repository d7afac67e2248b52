//! `Timer` against a wheel in a mutex, and a scheduled thread pool.

use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use scheduled_thread_pool::{JobHandle, OnPoolDropBehavior, ScheduledThreadPool};
use tickwheel::{TaskId, Timer};
use timer_queue::TimerQueue;

use super::threads::across_threads;
use super::{Case, OURS, Run, per_op, size_label};

const TIMEOUT: Duration = Duration::from_secs(30);
const OPS: usize = 1_000_000;

trait Scheduler: Sync {
    type Handle: Send;
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle;
    fn cancel(&self, handle: Self::Handle);
}

/// Shuts down when dropped, so that one run's tasks do not outlive it.
struct Ours(Timer);

fn ours(tick: Duration) -> Ours {
    Ours(Timer::builder().tick(tick).start().unwrap())
}

impl Scheduler for Ours {
    type Handle = TaskId;

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> TaskId {
        self.0.schedule(delay, task).unwrap()
    }

    #[inline]
    fn cancel(&self, id: TaskId) {
        assert!(self.0.cancel(id));
    }
}

impl Drop for Ours {
    fn drop(&mut self) {
        self.0.shutdown();
    }
}

/// It has no driver, and so pays nothing for waking one or sharing the lock with one.
struct LockedQueue {
    origin: Instant,
    queue: Mutex<TimerQueue<Box<dyn FnOnce() + Send>>>,
}

fn locked_queue() -> LockedQueue {
    LockedQueue { origin: Instant::now(), queue: Mutex::default() }
}

impl Scheduler for LockedQueue {
    type Handle = timer_queue::Timer;

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        let (tick, task) = ((self.origin.elapsed() + delay).as_millis() as u64 + 1, Box::new(task));
        self.queue.lock().unwrap().insert(tick, task)
    }

    #[inline]
    fn cancel(&self, timer: Self::Handle) {
        let _task = self.queue.lock().unwrap().remove(timer);
    }
}

/// One thread is its cheapest setting.
fn pool() -> ScheduledThreadPool {
    ScheduledThreadPool::builder().num_threads(1).on_drop_behavior(OnPoolDropBehavior::DiscardPendingScheduled).build()
}

impl Scheduler for ScheduledThreadPool {
    type Handle = JobHandle;

    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> JobHandle {
        self.execute_after(delay, task)
    }

    fn cancel(&self, job: JobHandle) {
        job.cancel();
    }
}

/// A closure with a capture, as real ones have, that must not run.
fn doomed(id: usize) -> impl FnOnce() + Send {
    move || panic!("task {id} ran")
}

fn schedule_cancel(scheduler: &impl Scheduler, threads: usize, pending: usize) -> f64 {
    for id in 0..pending {
        scheduler.schedule(10 * TIMEOUT + Duration::from_micros(60 * id as u64), doomed(id));
    }
    across_threads(threads, OPS, |ops| {
        (0..ops).for_each(|id| scheduler.cancel(black_box(scheduler.schedule(black_box(TIMEOUT), doomed(id)))));
    })
}

fn cancel_elsewhere<S: Scheduler>(scheduler: &S) -> f64 {
    const PARCEL: usize = 1000;
    let (send, receive) = mpsc::sync_channel::<Vec<S::Handle>>(16);
    let start = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(|| receive.into_iter().flatten().for_each(|handle| scheduler.cancel(handle)));
        for _ in 0..OPS / PARCEL {
            send.send((0..PARCEL).map(|id| scheduler.schedule(TIMEOUT, doomed(id))).collect()).unwrap();
        }
        drop(send);
    });
    per_op(start.elapsed(), OPS)
}

/// CPU time per task, over all threads, to schedule and run tasks that are due within a second.
fn fire(scheduler: &impl Scheduler) -> f64 {
    let (send, receive) = mpsc::channel();
    let books: &(AtomicUsize, _) = Box::leak(Box::new((AtomicUsize::new(OPS), send)));
    let mut random = fastrand::Rng::with_seed(1);
    let start = ProcessTime::now();
    for _ in 0..OPS {
        scheduler.schedule(Duration::from_micros(random.u64(..1_000_000)), move || {
            if books.0.fetch_sub(1, Relaxed) == 1 {
                books.1.send(()).unwrap();
            }
        });
    }
    receive.recv().unwrap();
    per_op(start.elapsed(), OPS)
}

const MS: Duration = Duration::from_millis(1);

macro_rules! all_three {
    ($name:expr, $standard:expr, $tick:expr, |$scheduler:ident| $run:expr) => {
        Case {
            name: $name.into(),
            contenders: vec![
                (OURS, all_three!(ours($tick), $scheduler, $run)),
                ("Mutex<timer-queue>", all_three!(locked_queue(), $scheduler, $run)),
                ("scheduled-thread-pool", all_three!(pool(), $scheduler, $run)),
            ],
            standard: $standard,
        }
    };
    ($make:expr, $scheduler:ident, $run:expr) => {
        Box::new(move |_| {
            let $scheduler = &$make;
            $run
        }) as Run
    };
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for pending in [0, 1_000_000] {
        for threads in [1, 2, 8, 64] {
            let name = format!("timer/schedule+cancel, {} pending/{threads}", size_label(pending));
            cases.push(all_three!(name, threads <= 8, MS, |timer| schedule_cancel(timer, threads, pending)));
        }
    }
    cases.extend([
        all_three!("timer/schedule+cancel, 10M pending/1", false, MS, |timer| schedule_cancel(timer, 1, 10_000_000)),
        all_three!("timer/schedule+cancel, 1 us tick/1", false, MS / 1000, |timer| schedule_cancel(timer, 1, 0)),
        all_three!("timer/schedule+cancel, 1 s tick/1", false, MS * 1000, |timer| schedule_cancel(timer, 1, 0)),
        all_three!("timer/cancel from another thread/2", false, MS, |timer| cancel_elsewhere(timer)),
        Case {
            name: "timer/CPU to fire/1M".into(),
            contenders: vec![
                (OURS, all_three!(ours(MS), timer, fire(timer))),
                ("scheduled-thread-pool", all_three!(pool(), timer, fire(timer))),
            ],
            standard: false,
        },
    ]);
    cases
}
