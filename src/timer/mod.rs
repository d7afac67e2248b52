//! The thread-safe timer: sharded wheels, one driver, a runner.

mod alarm;
mod builder;
mod collect;
mod driver;
mod engine;
mod error;
mod id;
mod lifecycle;
mod limit;
mod repeat;
mod shard;
mod shield;
mod sleeps;
mod stats;
mod task;
mod wall;
mod work;

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

pub use builder::Builder;
pub use driver::Driver;
use engine::Engine;
pub use error::{BuildError, Rejected};
pub use id::{TaskGuard, TaskId};
use lifecycle::Handle;
pub(crate) use repeat::Rhythm;
pub use repeat::Run;
use repeat::{Body, Repeat};
pub(crate) use sleeps::{Binding, Filed};
pub use stats::{Lateness, Stats};
pub use task::Task;
use work::{Closure, Work};

use crate::clock::Clock;
use crate::{Cadence, When};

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
/// - Tasks, their destructors and wakers run under no lock, and may call any method. A panic in one harms nothing else.
///
/// Dropping the last clone does not block. One-shots still run, repeats and never-due tasks are dropped, and then the
/// threads exit. A clone captured by a task counts, so a repeat should use [`Run::timer`].
#[derive(Clone)]
pub struct Timer {
    handle: Arc<Handle>,
}

impl Timer {
    /// Starts a timer with a 1 ms tick that runs tasks on a [`Pool`](crate::runner::Pool).
    ///
    /// # Panics
    ///
    /// If the system will not start a thread. [`Builder::start`] returns that as an error.
    pub fn new() -> Timer {
        Timer::builder().start().expect("a timer with default settings starts")
    }

    /// The process's shared timer, started with default settings on first use. It cannot be shut down.
    ///
    /// # Panics
    ///
    /// As [`Timer::new`] does.
    #[inline]
    pub fn global() -> &'static Timer {
        static GLOBAL: LazyLock<Timer> = LazyLock::new(|| {
            let mut builder = Timer::builder();
            builder.settings.is_global = true;
            builder.start().expect("a timer with default settings starts")
        });
        &GLOBAL
    }

    /// Settings for a new timer.
    pub fn builder() -> Builder {
        Builder::new()
    }

    fn of(engine: &Arc<Engine>) -> Timer {
        Timer { handle: Handle::of(engine) }
    }

    #[inline]
    fn engine(&self) -> &Engine {
        &self.handle.engine
    }

    #[inline]
    pub(crate) fn clock(&self) -> &Clock {
        &self.engine().clock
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
        let deadline = self.clock().resolve(when.into());
        self.engine().add(move || Work::once(Closure::new(task), &deadline), &deadline)
    }

    /// Runs `task` at `first`, and then on a [`Cadence`] until it is cancelled or [stops](Run::stop).
    ///
    /// Runs never overlap, and one that panics does not end the repeat. If `first` is a `SystemTime`, only the first
    /// run follows the wall clock.
    ///
    /// ```
    /// # use {std::time::Duration, tickwheel::{Cadence, Timer}};
    /// let timer = Timer::new();
    /// let mut attempts = 0;
    /// timer.repeat(Duration::ZERO, Cadence::SinceEnd(Duration::from_millis(1)), move |run| {
    ///     attempts += 1;
    ///     if attempts == 3 { run.stop() } else { run.again(Duration::from_millis(1 << attempts)) }
    /// })?;
    /// timer.join();
    /// # assert_eq!(timer.stats().fired, 3);
    /// # Ok::<(), tickwheel::Rejected>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the period is zero, or the timer is shut down or full.
    pub fn repeat(
        &self,
        first: impl Into<When>,
        cadence: Cadence,
        task: impl FnMut(&mut Run) + Send + 'static,
    ) -> Result<TaskId, Rejected> {
        let first = if cadence.period().is_zero() { Err(Rejected::ZeroPeriod) } else { Ok(first.into()) };
        self.add_repeat(first, Rhythm::Cadence(cadence), Box::new(task))
    }

    /// Adds a repeat, or refuses it for the reason that it has no `first` run.
    pub(crate) fn add_repeat(
        &self,
        first: Result<When, Rejected>,
        rhythm: Rhythm,
        task: Box<dyn FnMut(&mut Run) + Send>,
    ) -> Result<TaskId, Rejected> {
        let deadline = match first {
            Ok(first) => self.clock().resolve(first),
            Err(reason) => return Err(self.engine().refuse(task, reason)),
        };
        let repeat = Repeat { body: Some(Body { rhythm, task }), next: Some(deadline), ended_in_turn: 0 };
        self.engine().add(|| Work::Repeat(Box::new(repeat)), &deadline)
    }

    /// Cancels a task, and says whether it was in time.
    ///
    /// After `true`, a one-shot never runs, and of a repeat at most the run already under way finishes. After `false`,
    /// the task had been handed to the runner, or had already ended.
    #[inline]
    pub fn cancel(&self, id: TaskId) -> bool {
        self.engine().cancel(id)
    }

    /// Moves a task, or a repeat's next run, to a new time. The id stays valid. False if [`cancel`](Self::cancel)
    /// would be.
    #[inline]
    pub fn reset(&self, id: TaskId, when: impl Into<When>) -> bool {
        self.engine().reset(id, &self.clock().resolve(when.into()))
    }

    /// Ties a task to a value: when the guard is dropped, the task is cancelled. The guard counts as a clone.
    pub fn guard(&self, id: TaskId) -> TaskGuard {
        TaskGuard { timer: Some(self.clone()), id }
    }

    /// The number of one-shots not yet handed to the runner, and of repeats that have not ended.
    pub fn pending(&self) -> usize {
        self.engine().shards.iter().map(|shard| shard.lock().tasks).sum()
    }

    /// What the timer has done so far.
    pub fn stats(&self) -> Stats {
        self.engine().stats()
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
        if self.engine().is_global { 0 } else { self.engine().shutdown() }
    }

    /// Waits until no task is pending or running, for a `main` that only schedules.
    ///
    /// A repeat keeps it waiting until that ends. Called from a task, destructor or waker, it returns at once.
    pub fn join(&self) {
        self.engine().join();
    }
}

impl Default for Timer {
    fn default() -> Timer {
        Timer::new()
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").field("pending", &self.pending()).finish_non_exhaustive()
    }
}
