//! A pool that is one thread while tasks are quick, a thread for each core while they compute, and more while they block.
//!
//! Workers take one task at a time from one queue, so a task that blocks holds nothing but its own thread. Whenever a
//! task may have to wait, a *watcher* thread looks again after a moment. If the queue is slow it asks which workers are
//! blocked (`activity`), and changes how many may be busy (`sizing`).

#[cfg_attr(tickwheel_loom, path = "../../../loom-tests/activity.rs")]
mod activity;
mod queue;
mod sizing;
mod workers;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::vec::Drain;
use std::{fmt, io, iter, mem};

use activity::Meter;
use queue::{Item, Queue};
use sizing::{Change, Load, Sizing};
use workers::Workers;

use super::{Runner, Threads};
use crate::error::BuildError;
use crate::sync::{self, Condvar, Mutex, MutexGuard};
use crate::task::{Batch, Task};

/// A worker that has been idle for this long retires, unless it is the last.
const KEEP_ALIVE: Duration = Duration::from_secs(2);

/// The default runner. Tasks that compute get about a thread for each core, and tasks that block get more, up to a
/// bound. A thread that has been idle for 2 s retires.
///
/// A task that is held up by blocked ones gets a thread within about a millisecond on Linux, and some tens elsewhere.
/// One that is held up by long computations on every core gets one after about 100 ms. Tasks may start in any order.
///
/// A pool can also be called from another runner, and then starts with its first task:
///
/// ```
/// # use tickwheel::{Runner, Task, Timer, runner::Pool};
/// let mut pool = Pool::default();
/// let timer = Timer::builder().runner(move |task: Task| {
///     println!("{task:?} is due");
///     pool.run(task);
/// }).start()?;
/// # Ok::<(), tickwheel::BuildError>(())
/// ```
pub struct Pool {
    shared: Arc<Shared>,
    has_worker: bool,
    has_watcher: bool,
}

struct Shared {
    max_threads: usize,
    threads: Threads,
    state: Mutex<State>,
    wake_watcher: Condvar,
}

/// While the queue has tasks, at least one worker is busy. If that one may not get to them all at once, `watching` is
/// set as well.
#[derive(Default)]
struct State {
    name: String,
    queue: Queue,
    workers: Workers,
    watching: bool,
    closed: bool,
}

impl Pool {
    /// The bound of [`Pool::default`].
    pub const DEFAULT_MAX_THREADS: usize = 512;

    /// A pool that runs at most `max_threads` tasks at once. Zero is refused when the timer is built; inside another
    /// runner, where it cannot be, it means one.
    pub fn new(max_threads: usize) -> Pool {
        let state = Mutex::new(State { name: "tickwheel".to_owned(), ..State::default() });
        let shared = Shared { max_threads, threads: Threads::default(), state, wake_watcher: Condvar::default() };
        Pool { shared: Arc::new(shared), has_worker: false, has_watcher: false }
    }

    /// Starts the first worker and the watcher, unless that has been done.
    fn start_threads(&mut self) -> io::Result<()> {
        if !self.has_worker {
            self.shared.start_worker()?;
            self.has_worker = true;
        }
        if !self.has_watcher {
            let (shared, name) = (Arc::clone(&self.shared), format!("{}-watch", self.shared.state.lock().name));
            self.shared.threads.spawn_helper(name, move || shared.watch())?;
            self.has_watcher = true;
        }
        Ok(())
    }

    fn push(&mut self, items: impl Iterator<Item = Item>) {
        // Inside another runner there is nobody to report to. The failure is counted, and the next task tries again.
        if self.start_threads().is_err() && !self.has_worker {
            return items.for_each(|item| item.run(true, || ()));
        }
        let mut state = self.shared.state.lock();
        // If tasks are already waiting, a worker is on its way or the watcher knows.
        let worker = if state.queue.is_empty() { state.workers.call_idle() } else { None };
        state.queue.extend(items);
        let wakes_watcher =
            state.queue.len() > usize::from(worker.is_some()) && !mem::replace(&mut state.watching, true);
        drop(state);
        if let Some(worker) = worker {
            worker.notify_one();
        }
        if wakes_watcher {
            self.shared.wake_watcher.notify_one();
        }
    }
}

impl Runner for Pool {
    fn run(&mut self, task: Task) {
        self.push(iter::once(Item::Task(task)));
    }

    fn run_all(&mut self, tasks: &mut Drain<'_, Task>) {
        self.push(tasks.map(Item::Task));
    }

    fn run_batches(&mut self, batches: &mut Vec<Batch>) {
        self.push(batches.drain(..).map(Item::Batch));
    }

    fn start(&mut self, timer_name: &str) -> Result<(), BuildError> {
        BuildError::check("the pool's max_threads", self.shared.max_threads, 1..=usize::MAX)?;
        self.shared.state.lock().name = timer_name.to_owned();
        self.start_threads().map_err(BuildError::Thread)
    }

    fn threads(&self) -> Option<Threads> {
        Some(self.shared.threads.clone())
    }
}

impl Shared {
    fn start_worker(self: &Arc<Self>) -> io::Result<()> {
        let (shared, mut state) = (Arc::clone(self), self.state.lock());
        let (id, name) = (state.workers.add(), format!("{}-worker", state.name));
        drop(state);
        self.threads.spawn(name, move || shared.work(id)).inspect_err(|_| self.state.lock().workers.remove(id))
    }

    fn work(&self, id: usize) {
        let mut meter = Meter::of_this_thread();
        let mut state = self.state.lock();
        loop {
            state.workers.set_working(id, meter.activity());
            while !state.workers.are_too_many()
                && let Some(item) = state.queue.next()
            {
                // The limit is never lowered below the number of cores. While no more than that are busy, a worker can
                // finish a batch without checking it.
                let stays = state.workers.busy() <= sync::cores();
                drop(state);
                item.run(stays, || meter.task_starts());
                state = self.state.lock();
            }
            if state.queue.is_empty() {
                state.queue.shrink();
                // The room that was made for blocked workers goes as they do, or tasks that compute would fill it.
                let limit = state.workers.busy() - 1 + sync::cores();
                state.workers.limit_to(limit);
            }
            if !wait_for_call(id, &mut state) {
                return state.workers.remove(id);
            }
        }
    }

    fn watch(self: &Arc<Self>) {
        let (mut state, mut sizing) = (self.state.lock(), Sizing::new(sync::cores()));
        while !(state.closed && state.queue.is_empty()) {
            state.watching = !state.queue.is_empty();
            if !state.watching {
                sizing = Sizing::new(sync::cores());
                self.wake_watcher.wait(&mut state);
                continue;
            }
            let (waiting, taken) = (state.queue.len(), state.queue.taken());
            drop(state);
            activity::sleep(sizing.pause());
            state = self.state.lock();
            let progress = state.queue.taken().wrapping_sub(taken);
            if progress >= waiting || sizing.tasks_are_quick(state.workers.busy(), progress) {
                sizing = Sizing::new(sync::cores());
            } else if let Some(working) = state.workers.activities() {
                drop(state);
                let runnable = activity::count_runnable(&working);
                self.resize(&mut sizing, Load { progress, runnable, blocked: working.len() - runnable });
                state = self.state.lock();
            }
        }
    }

    fn resize(self: &Arc<Self>, sizing: &mut Sizing, load: Load) {
        let mut state = self.state.lock();
        let room = state.queue.len().min(self.max_threads.saturating_sub(state.workers.busy()));
        match sizing.decide(load, room) {
            Change::None => {}
            Change::LimitTo(limit) => state.workers.limit_to(limit),
            Change::Add(added) => {
                state.workers.make_room_for(added);
                let called: Vec<_> = iter::from_fn(|| state.workers.call_idle()).take(added).collect();
                drop(state);
                for worker in &called {
                    worker.notify_one();
                }
                // If the system has no more threads, the queue waits for those it has, and a later look tries again.
                if (called.len()..added).any(|_| self.start_worker().is_err()) {
                    sizing.back_off();
                }
            }
        }
    }
}

/// Waits as an idle worker. False if it should retire instead.
fn wait_for_call(id: usize, state: &mut MutexGuard<'_, State>) -> bool {
    let (call, since) = (state.workers.set_idle(id), Instant::now());
    while state.workers.is_idle(id) {
        if state.closed {
            return false;
        } else if state.workers.len() == 1 {
            call.wait(state);
        } else if let Some(left) = KEEP_ALIVE.checked_sub(since.elapsed()) {
            call.wait_for(state, left);
        } else {
            return false;
        }
    }
    true
}

impl Default for Pool {
    fn default() -> Pool {
        Pool::new(Pool::DEFAULT_MAX_THREADS)
    }
}

/// The threads finish the queue, then exit.
impl Drop for Pool {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.closed = true;
        state.workers.wake_idle();
        drop(state);
        self.shared.wake_watcher.notify_one();
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("max_threads", &self.shared.max_threads).finish_non_exhaustive()
    }
}
