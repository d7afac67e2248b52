//! [`Timer`], and its calls on tasks.

use std::sync::{Arc, OnceLock};
use std::time::Instant;
use std::{fmt, thread};

use crossbeam_utils::CachePadded;

use super::engine::{Engine, KeepAlive};
use super::handover::HandedBack;
use super::stats::Stats;
use super::tasks::{Closure, Timing, Work};
use super::unwind::in_user_code;
use crate::clock::{Clock, When};
use crate::error::Rejected;
use crate::task::{Task, TaskId};

/// Runs closures at a later time, once or repeatedly. Clones share one timer.
///
/// ```
/// use std::time::Duration;
/// use tickwheel::Timer;
///
/// let timer = Timer::new();
/// let timeout = timer.schedule(Duration::from_secs(30), || println!("timed out"))?;
/// timer.schedule(Duration::from_millis(10), || println!("ten milliseconds later"))?;
///
/// assert!(timer.cancel(timeout));
/// timer.join();
/// # Ok::<(), tickwheel::Rejected>(())
/// ```
///
/// - **Never early**, by [`Instant`]. Deadlines round up to a tick.
/// - **Exactly once.** A one-shot task is either cancelled, and [`cancel`](Self::cancel) says so, or handed to the
///   runner once.
/// - Tasks reach the runner in order of their tick, and those of one tick from one thread in the order scheduled.
/// - Tasks, their destructors and wakers run under none of its locks, and may call any method. A panic in one harms
///   nothing else.
///
/// Dropping the last clone does not block. One-shots still run, repeats and never-due tasks are dropped, and then the
/// threads exit. A clone captured by a task counts, so a repeat should use [`Run::timer`](crate::Run::timer).
#[derive(Clone)]
pub struct Timer(Arc<Handle>);

/// A [`KeepAlive`] for the sleeps of one shard. With its own reference count, threads that make sleeps share no line.
pub(super) type SleepKeepAlive = Arc<CachePadded<KeepAlive>>;

struct Handle {
    engine: KeepAlive,
    for_sleeps: OnceLock<Box<[SleepKeepAlive]>>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.engine.remove_handle();
    }
}

impl Timer {
    pub(super) fn of(engine: &Arc<Engine>) -> Timer {
        engine.add_handle();
        Timer(Arc::new(Handle { engine: KeepAlive::new(engine), for_sleeps: OnceLock::new() }))
    }

    #[inline(always)]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    #[inline]
    pub(super) fn keep_alive_for_sleep(&self) -> SleepKeepAlive {
        let shards = &self.engine().sleeps.shards;
        let each = || shards.iter().map(|_| Arc::new(KeepAlive::new(self.engine()).into())).collect();
        Arc::clone(&self.0.for_sleeps.get_or_init(each)[shards.home()])
    }

    /// Lets [`join`](Self::join) refuse to block this thread.
    pub(crate) fn mark_turned_by_this_thread(&self) {
        self.engine().turned_by.get_or_init(|| thread::current().id());
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.engine().common.clock
    }

    /// Runs `task` once, at `when`: after a `Duration`, or at an `Instant` or a `SystemTime`.
    ///
    /// A time that has passed means as soon as possible, and `Duration::MAX` means never. A closure that captures
    /// at most two words is stored without allocating.
    ///
    /// # Errors
    ///
    /// If the timer is shut down or full.
    #[inline]
    pub fn schedule(&self, when: impl Into<When>, task: impl FnOnce() + Send + 'static) -> Result<TaskId, Rejected> {
        let Engine { common, tasks, .. } = &**self.engine();
        let (deadline, timing) = Timing::resolve(&common.clock, when.into());
        tasks.add(common, (&deadline, timing), false, move || Work::once(Closure::new(task), &deadline))
    }

    /// Cancels a task, and says whether it was in time. The task is dropped before this returns.
    ///
    /// After `true`, a one-shot never runs, and of a repeat at most the run already under way finishes. After `false`,
    /// the task had been handed to the runner, or had already ended.
    #[inline]
    pub fn cancel(&self, id: TaskId) -> bool {
        self.engine().tasks.cancel(&self.engine().common, id)
    }

    /// Moves a task, or a repeat's next run, to a new time. The id stays valid. False if [`cancel`](Self::cancel)
    /// would be.
    #[inline]
    pub fn reset(&self, id: TaskId, when: impl Into<When>) -> bool {
        let (deadline, timing) = Timing::resolve(self.clock(), when.into());
        self.engine().tasks.reset(&self.engine().common, id, deadline, timing)
    }

    /// The number of one-shots not yet handed to the runner, and of repeats that have not ended.
    pub fn pending(&self) -> usize {
        self.engine().tasks.pending(&self.engine().common)
    }

    /// What the timer is doing, and has done so far.
    pub fn stats(&self) -> Stats {
        Stats::of(self.engine())
    }

    /// The time by this timer's clock.
    #[inline]
    pub fn now(&self) -> Instant {
        self.clock().now_instant()
    }

    /// Refuses new tasks, drops those pending, and waits for those already handed to the runner. Returns how many it
    /// dropped.
    ///
    /// It does not wait when called from a task, destructor or waker. Sleeps are not affected. On the
    /// [`global`](Self::global) timer it does nothing.
    pub fn shutdown(&self) -> usize {
        if self.engine().is_global() {
            return 0;
        }
        let dropped = self.engine().close();
        if !in_user_code() {
            self.engine().tasks.wait_for_runner();
        }
        dropped
    }

    /// Refuses new tasks, ends the repeats, and returns the one-shots that had not started, in order of deadline. It
    /// does not wait for those that are running.
    ///
    /// That includes one-shots which wait in the runner: its [`Task`] for each then does nothing. All count as
    /// discarded, whether or not you run them. Sleeps are not affected. On the [`global`](Self::global) timer it does
    /// nothing.
    ///
    /// ```
    /// # use {std::time::Duration, tickwheel::Timer};
    /// let timer = Timer::new();
    /// let flush = timer.schedule(Duration::from_secs(60), || println!("flushed"))?;
    /// for task in timer.shutdown_now() {
    ///     assert_eq!(task.id(), flush);
    ///     task.run();
    /// }
    /// # Ok::<(), tickwheel::Rejected>(())
    /// ```
    pub fn shutdown_now(&self) -> Vec<Task> {
        if self.engine().is_global() { Vec::new() } else { HandedBack::tasks(self.engine()) }
    }

    /// Waits until no task is pending or running, for a `main` that only schedules.
    ///
    /// A repeat keeps it waiting until that ends. Called from a task, destructor or waker, it returns at once.
    ///
    /// # Panics
    ///
    /// Inside [`ManualClock::block_on`](crate::ManualClock::block_on), if a task is pending: it would wait for ever.
    #[track_caller]
    pub fn join(&self) {
        if !in_user_code() {
            assert!(
                self.engine().turned_by.get().is_none_or(|&id| id != thread::current().id() || self.pending() == 0),
                "`Timer::join` would block `ManualClock::block_on`, which runs the tasks: await a sleep instead"
            );
            self.engine().tasks.join(&self.engine().common);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
