//! The Rust contenders that run a closure after a delay.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use scheduled_thread_pool::{JobHandle, ScheduledThreadPool};
use tickwheel::{TaskId, Timer};
use timer_queue::TimerQueue;

use super::meter::MS;
use crate::suite::OURS;

pub trait Scheduler: Sync {
    const NAME: &'static str;
    /// Whether `cancel` knows if it was in time. If not, it returns true.
    const EXACT_CANCEL: bool = true;
    type Handle: Send;

    fn start() -> Self;
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle;
    fn cancel(&self, handle: Self::Handle) -> bool;
}

impl Scheduler for Timer {
    const NAME: &'static str = OURS;
    type Handle = TaskId;

    fn start() -> Timer {
        Timer::new()
    }

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> TaskId {
        Timer::schedule(self, delay, task).unwrap()
    }

    #[inline]
    fn cancel(&self, id: TaskId) -> bool {
        Timer::cancel(self, id)
    }
}

/// timer-queue in a mutex, with a thread that polls it each millisecond, so that scheduling never has to wake it.
pub struct LockedQueue {
    origin: Instant,
    state: Arc<Mutex<QueueState>>,
}

#[derive(Default)]
struct QueueState {
    queue: TimerQueue<Box<dyn FnOnce() + Send>>,
    /// Every task up to this tick has left the queue. timer-queue reuses keys, and cannot tell a stale one itself.
    polled: u64,
}

impl Scheduler for LockedQueue {
    const NAME: &'static str = "locked timer-queue";
    type Handle = (timer_queue::Timer, u64);

    fn start() -> LockedQueue {
        let (origin, state) = (Instant::now(), Arc::new(Mutex::new(QueueState::default())));
        let shared = Arc::clone(&state);
        thread::spawn(move || {
            let mut due = Vec::new();
            loop {
                thread::sleep(MS);
                let now = origin.elapsed().as_millis() as u64;
                let mut state = shared.lock().unwrap();
                state.polled = now;
                due.extend(std::iter::from_fn(|| state.queue.poll(now)));
                drop(state);
                due.drain(..).for_each(|task| task());
            }
        });
        LockedQueue { origin, state }
    }

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> Self::Handle {
        let (tick, task) = ((self.origin.elapsed() + delay).as_millis() as u64, Box::new(task));
        let mut state = self.state.lock().unwrap();
        let tick = tick.max(state.polled) + 1;
        (state.queue.insert(tick, task), tick)
    }

    #[inline]
    fn cancel(&self, (key, tick): Self::Handle) -> bool {
        let mut state = self.state.lock().unwrap();
        let task = (tick > state.polled).then(|| state.queue.remove(key));
        drop(state);
        task.is_some()
    }
}

impl Scheduler for ScheduledThreadPool {
    const NAME: &'static str = "scheduled-thread-pool";
    const EXACT_CANCEL: bool = false;
    type Handle = JobHandle;

    /// One thread is its cheapest setting.
    fn start() -> ScheduledThreadPool {
        ScheduledThreadPool::new(1)
    }

    #[inline]
    fn schedule(&self, delay: Duration, task: impl FnOnce() + Send + 'static) -> JobHandle {
        self.execute_after(delay, task)
    }

    #[inline]
    fn cancel(&self, job: JobHandle) -> bool {
        job.cancel();
        true
    }
}
