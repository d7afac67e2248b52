//! Settings, and putting a timer together from them.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use super::common::Common;
use super::driver::Driver;
use super::engine::Engine;
use super::handle::Timer;
use super::sleeps::Sleeps;
use super::tasks::Tasks;
use super::throttle::DEFAULT_TICK;
use super::unwind::PanicHandler;
use crate::clock::{Clock, ManualClock};
use crate::error::BuildError;
use crate::runner::{Inline, Pool, Runner};
use crate::sync;
use crate::task::TaskId;

impl Timer {
    /// Starts a timer with the default [tick](Builder::tick) that runs tasks on a [`Pool`].
    ///
    /// # Panics
    ///
    /// If the system will not start a thread. [`Builder::start`] returns that as an error.
    pub fn new() -> Timer {
        Timer::builder().start().unwrap_or_else(|error| panic!("{error}"))
    }

    /// Settings for a new timer.
    pub fn builder() -> Builder {
        let name = "tickwheel".to_owned();
        Builder { name, runner: None, tick: None, clock: None, max_pending: None, capacity: 0, on_panic: None }
    }
}

impl Default for Timer {
    fn default() -> Timer {
        Timer::new()
    }
}

/// Configures a [`Timer`]. Settings are checked when it is built.
#[must_use]
pub struct Builder {
    name: String,
    runner: Option<Box<dyn Runner>>,
    tick: Option<Duration>,
    clock: Option<ManualClock>,
    max_pending: Option<usize>,
    capacity: usize,
    on_panic: Option<PanicHandler>,
}

impl Builder {
    /// The resolution, from 1 µs to 1 minute. Deadlines round up to a whole tick.
    ///
    /// By default it is 100 µs, and while that would wake the driver more than 1,000 times a second, timers that are
    /// due close together wait up to 1 ms to fire in one turn, and a sleep at worst for one turn more.
    /// A tick that you set is kept exactly.
    ///
    /// With a tick of 40 µs or less, the driver thread spins for up to that long before each deadline.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.tick = Some(tick);
        self
    }

    /// Where due tasks run. By default a [`Pool`] for [`start`](Self::start), and [`Inline`] for
    /// [`manual`](Self::manual).
    pub fn runner(mut self, runner: impl Runner) -> Self {
        self.runner = Some(Box::new(runner));
        self
    }

    /// Uses this clock instead of the system's.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Some(clock);
        self
    }

    /// Refuses a task while this many are waiting to start. A repeat counts as one for as long as it goes on.
    ///
    /// The limit is exact, so it costs each call a counter that all threads share.
    pub fn max_pending(mut self, tasks: usize) -> Self {
        self.max_pending = Some(tasks);
        self
    }

    /// Names the threads `{name}-driver`, `{name}-worker` and `{name}-watch`; `tickwheel` by default.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Allocates room for this many tasks from the calling thread, and lets each thread's shard keep that much after
    /// a burst instead of freeing it. It is not a limit.
    pub fn capacity(mut self, tasks: usize) -> Self {
        self.capacity = tasks;
        self
    }

    /// Calls `handler` with the payload of each panic in a task, destructor, waker or runner.
    ///
    /// [`TaskId::current`] tells the handler which task it was. Without a handler, a line on standard error does.
    /// Either way the process's panic hook reports the panic, [`Stats`](crate::Stats) counts it, and the timer carries
    /// on.
    pub fn on_panic(mut self, handler: impl Fn(Box<dyn Any + Send>) + Send + Sync + 'static) -> Self {
        self.on_panic = Some(Box::new(handler));
        self
    }

    /// Builds a timer with its own driver thread.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or a thread cannot be started.
    pub fn start(self) -> Result<Timer, BuildError> {
        let name = format!("{}-driver", self.name);
        let (timer, driver) = self.build(Pool::default())?;
        sync::spawn(name, move || driver.run()).map_err(BuildError::Thread)?;
        Ok(timer)
    }

    /// Builds a timer with no thread. Nothing fires until you call [`Driver::turn`], or await [`Driver::drive`].
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the runner cannot start.
    pub fn manual(self) -> Result<(Timer, Driver), BuildError> {
        self.build(Inline)
    }

    fn build(self, default_runner: impl Runner) -> Result<(Timer, Driver), BuildError> {
        let Builder { name, runner, tick, clock, max_pending, capacity, on_panic } = self;
        // A manual clock wakes the driver whenever it moves, so there is nothing to save by batching. But a model has no
        // other clock.
        let throttles = tick.is_none() && (clock.is_none() || cfg!(tickwheel_loom));
        let tick = tick.unwrap_or(DEFAULT_TICK);
        BuildError::check("tick", tick, Duration::from_micros(1)..=Duration::from_secs(60))?;
        BuildError::check("max_pending", max_pending.unwrap_or(1), 1..=usize::MAX)?;
        BuildError::check("capacity", capacity, 0..=1 << 30)?;
        if name.contains('\0') {
            let allowed = "free of NUL characters".to_owned();
            return Err(BuildError::Setting { name: "name", value: format!("{name:?}"), allowed });
        }
        let mut runner = runner.unwrap_or_else(|| Box::new(default_runner));
        runner.start(&name)?;
        let on_panic = on_panic.unwrap_or_else(|| Box::new(move |_| name_the_task(&name)));
        let common = Common::new(Clock::new(clock, tick), throttles, on_panic);
        let engine = Engine::new(common, Tasks::new(max_pending, capacity), Sleeps::new(capacity), runner.threads());
        let timer = Timer::of(&engine);
        // Made now, so that no sleep allocates.
        timer.keep_alive_for_sleep();
        Ok((timer, Driver::new(engine, runner)))
    }
}

/// Follows the panic hook's report, which knows only the thread.
fn name_the_task(timer: &str) {
    if let Some(task) = TaskId::current() {
        eprintln!("task {task} of timer '{timer}' panicked");
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).field("tick", &self.tick).finish_non_exhaustive()
    }
}
