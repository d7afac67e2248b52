//! A pool that is one thread while tasks are quick, and grows when they are not.
//!
//! Workers take one task at a time from one queue, so a task that blocks holds nothing but its own thread. Whenever a
//! task may have to wait, a *watcher* thread looks again after a moment and calls for more workers if the queue is slow.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::vec::Drain;
use std::{fmt, io, iter};

use super::Runner;
use crate::sync::{self, Condvar, Mutex, MutexGuard};
use crate::{BuildError, Task};

/// How long the watcher lets tasks wait before it judges the queue.
const PATIENCE: Duration = Duration::from_micros(500);
/// Tasks that take longer than this on average are taken to block, and get up to every thread.
const BLOCKING: Duration = Duration::from_micros(100);
/// Tasks that take longer than this get up to a thread for each core. Quicker ones would only fight over the queue.
const COMPUTING: Duration = Duration::from_micros(2);
/// Idle workers but one retire when the pool has not needed more for this long.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const QUEUE_KEPT: usize = 4096;

/// The default runner: threads that are added when tasks block or pile up, and retired after 2 s without need.
///
/// A task that is held up by others gets a thread within about a millisecond, until the pool reaches its bound. Tasks
/// may start in any order.
pub struct Pool {
    max_threads: usize,
    shared: Option<Arc<Shared>>,
}

struct Shared {
    name: String,
    max_threads: usize,
    state: Mutex<State>,
    work: Condvar,
    watch: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Task>,
    taken: usize,
    workers: usize,
    idle: usize,
    /// Workers that the watcher has called for, which have yet to look at the queue.
    summoned: usize,
    last_summons: Option<Instant>,
    watching: bool,
    closed: bool,
}

impl Pool {
    /// The bound of [`Pool::default`].
    pub const DEFAULT_MAX_THREADS: usize = 512;

    /// A pool that runs at most `max_threads` tasks at once. Zero is refused when the timer is built.
    pub fn new(max_threads: usize) -> Pool {
        Pool { max_threads, shared: None }
    }

    fn push(&self, tasks: impl Iterator<Item = Task>) {
        let shared = self.shared.as_ref().expect("`Runner::start` is called before any task is handed over");
        let mut state = shared.state.lock();
        // If tasks are already waiting, a worker is on its way or the watcher knows.
        let wake_worker = state.queue.is_empty() && state.idle > 0;
        state.queue.extend(tasks);
        let wake_watcher = state.queue.len() > usize::from(wake_worker) && !state.watching;
        state.watching |= wake_watcher;
        drop(state);
        if wake_worker {
            shared.work.notify_one();
        }
        if wake_watcher {
            shared.watch.notify_one();
        }
    }
}

impl Runner for Pool {
    fn run(&mut self, task: Task) {
        self.push(iter::once(task));
    }

    fn run_all(&mut self, tasks: &mut Drain<'_, Task>) {
        self.push(tasks);
    }

    fn start(&mut self, timer_name: &str) -> Result<(), BuildError> {
        BuildError::check("the pool's max_threads", self.max_threads, 1..=usize::MAX)?;
        let shared = self.shared.insert(Arc::new(Shared {
            name: timer_name.to_owned(),
            max_threads: self.max_threads,
            state: Mutex::new(State { workers: 1, ..State::default() }),
            work: Condvar::default(),
            watch: Condvar::default(),
        }));
        shared.spawn("worker", Shared::work).map_err(BuildError::Thread)?;
        shared.spawn("watch", Shared::watch).map_err(BuildError::Thread)
    }
}

impl Shared {
    fn spawn(self: &Arc<Self>, role: &str, body: fn(&Arc<Shared>)) -> io::Result<()> {
        let shared = Arc::clone(self);
        sync::spawn(format!("{}-{role}", self.name), move || body(&shared))
    }

    fn work(self: &Arc<Self>) {
        let mut state = self.state.lock();
        loop {
            state.summoned = state.summoned.saturating_sub(1);
            while let Some(task) = state.queue.pop_front() {
                state.taken = state.taken.wrapping_add(1);
                drop(state);
                task.run();
                state = self.state.lock();
            }
            state.queue.shrink_to(QUEUE_KEPT);
            if state.closed || (state.idle > 0 && state.last_summons.is_none_or(|at| at.elapsed() >= KEEP_ALIVE)) {
                state.workers -= 1;
                drop(state);
                self.watch.notify_one();
                return;
            }
            state.idle += 1;
            if state.workers > 1 {
                self.work.wait_for(&mut state, KEEP_ALIVE);
            } else {
                self.work.wait(&mut state);
            }
            state.idle -= 1;
        }
    }

    fn watch(self: &Arc<Self>) {
        let mut state = self.state.lock();
        while !(state.closed && state.queue.is_empty()) {
            state.watching = !state.queue.is_empty();
            if !state.watching {
                self.watch.wait(&mut state);
                continue;
            }
            let (waiting, taken) = (state.queue.len(), state.taken);
            self.watch.wait_for(&mut state, PATIENCE);
            let progress = state.taken.wrapping_sub(taken);
            // Until earlier recruits have had a turn on a core, a slow queue says nothing about its tasks.
            if progress < waiting && state.summoned == 0 {
                state = self.recruit(state, progress);
            }
        }
    }

    /// Up to doubles the busy workers, who got through `progress` tasks in the last [`PATIENCE`].
    fn recruit<'a>(self: &'a Arc<Self>, mut state: MutexGuard<'a, State>, progress: usize) -> MutexGuard<'a, State> {
        let busy = state.workers - state.idle;
        let slower_than = |each: Duration| each.as_nanos() * progress as u128 <= PATIENCE.as_nanos() * busy as u128;
        let bound = match () {
            () if slower_than(BLOCKING) => self.max_threads,
            () if slower_than(COMPUTING) => self.max_threads.min(sync::cores()),
            () => return state,
        };
        let wanted = busy.max(1).min(state.queue.len()).min(bound.saturating_sub(busy));
        let new = wanted.saturating_sub(state.idle);
        state.summoned = wanted;
        state.workers += new;
        state.last_summons = Some(Instant::now());
        drop(state);

        for _ in new..wanted {
            self.work.notify_one();
        }
        // If the system has no more threads to give, the queue waits for those it has, and the watcher tries again.
        let failed = (0..new).filter(|_| self.spawn("worker", Shared::work).is_err()).count();
        let mut state = self.state.lock();
        state.workers -= failed;
        state.summoned = state.summoned.saturating_sub(failed);
        state
    }
}

impl Default for Pool {
    fn default() -> Pool {
        Pool::new(Pool::DEFAULT_MAX_THREADS)
    }
}

/// The threads finish the queue, then exit.
impl Drop for Pool {
    fn drop(&mut self) {
        if let Some(shared) = &self.shared {
            shared.state.lock().closed = true;
            shared.work.notify_all();
            shared.watch.notify_all();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("max_threads", &self.max_threads).finish_non_exhaustive()
    }
}
