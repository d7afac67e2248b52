//! Settings, and putting a timer together from them.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use super::engine::{Engine, Settings};
use super::{BuildError, Driver, Timer};
use crate::runner::{Inline, Pool, Runner};
use crate::{ManualClock, sync};

/// Configures a [`Timer`]. Settings are checked when it is built.
#[must_use]
pub struct Builder {
    name: String,
    runner: Option<Box<dyn Runner>>,
    pub(super) settings: Settings,
}

impl Builder {
    pub(super) fn new() -> Builder {
        let settings = Settings { tick: Duration::from_millis(1), ..Settings::default() };
        Builder { name: "tickwheel".to_owned(), runner: None, settings }
    }

    /// The resolution, from 1 µs to 1 minute; 1 ms by default. Deadlines round up to a whole tick.
    ///
    /// With a tick of 40 µs or less, the driver thread spins for up to that long before each deadline.
    pub fn tick(mut self, tick: Duration) -> Self {
        self.settings.tick = tick;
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
        self.settings.clock = Some(clock);
        self
    }

    /// Refuses a task while this many are waiting to start. A repeat counts as one for as long as it goes on.
    ///
    /// The limit is exact, so it costs each call a counter that all threads share.
    pub fn max_pending(mut self, tasks: usize) -> Self {
        self.settings.max_pending = Some(tasks);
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
        self.settings.capacity = tasks;
        self
    }

    /// Calls `handler` with the payload of each panic in a task, destructor, waker or runner.
    ///
    /// With or without one, the process's panic hook reports the panic, [`Stats`](crate::Stats) counts it, and the
    /// timer carries on.
    pub fn on_panic(mut self, handler: impl Fn(Box<dyn Any + Send>) + Send + Sync + 'static) -> Self {
        self.settings.on_panic = Some(Box::new(handler));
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

    /// Builds a timer with no thread. Nothing fires until you call [`Driver::turn`].
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or the runner cannot start.
    pub fn manual(self) -> Result<(Timer, Driver), BuildError> {
        self.build(Inline)
    }

    fn build(self, default_runner: impl Runner) -> Result<(Timer, Driver), BuildError> {
        let Builder { name, runner, settings } = self;
        BuildError::check("tick", settings.tick, Duration::from_micros(1)..=Duration::from_secs(60))?;
        BuildError::check("max_pending", settings.max_pending.unwrap_or(1), 1..=usize::MAX)?;
        BuildError::check("capacity", settings.capacity, 0..=1 << 30)?;
        if name.contains('\0') {
            let allowed = "free of NUL characters".to_owned();
            return Err(BuildError::Setting { name: "name", value: format!("{name:?}"), allowed });
        }
        let mut runner = runner.unwrap_or_else(|| Box::new(default_runner));
        runner.start(&name)?;
        let engine = Engine::new(settings);
        Ok((Timer::of(&engine), Driver::new(engine, runner)))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).field("tick", &self.settings.tick).finish_non_exhaustive()
    }
}
