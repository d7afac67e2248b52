//! A scheduler's handlers and settings.

use std::time::Duration;
use std::{error, fmt};

use super::job::check_name;
use super::node::Node;
use super::state::Pace;
use super::{Error, Scheduler, Store, Trigger};
use crate::Timer;
use crate::runner::Pool;

type Failure = Box<dyn error::Error + Send + Sync>;
pub(super) type Handler = Box<dyn Fn(&Trigger) -> Result<(), Failure> + Send + Sync>;

/// Configures a [`Scheduler`]. Settings are checked when it starts.
#[must_use]
pub struct SchedulerBuilder {
    store: Store,
    handlers: Vec<(String, Handler)>,
    timer: Option<Timer>,
    settings: Settings,
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) read_ahead: Duration,
    pub(super) batch: usize,
    pub(super) lease: Duration,
    pub(super) threads: usize,
    pub(super) history_age: Duration,
    pub(super) history_per_job: usize,
}

impl Settings {
    /// How often to look at the tables.
    pub(super) fn poll(&self) -> Duration {
        Duration::from_millis(250).min(self.read_ahead / 4).min(self.lease / 10)
    }
}

impl SchedulerBuilder {
    pub(super) fn new(store: Store) -> SchedulerBuilder {
        let settings = Settings {
            read_ahead: Duration::from_secs(5),
            batch: 500,
            lease: Duration::from_secs(15),
            threads: 256,
            history_age: Duration::from_secs(7 * 24 * 3600),
            history_per_job: 1000,
        };
        SchedulerBuilder { store, handlers: Vec::new(), timer: None, settings }
    }

    /// Runs the jobs that name this handler. A scheduler leaves other jobs to other nodes, and one with no handlers
    /// only manages them.
    ///
    /// `run` is called on a plain thread and may block. An error or a panic is a failed attempt.
    pub fn handler(
        mut self,
        name: &str,
        run: impl Fn(&Trigger) -> Result<(), Box<dyn error::Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.handlers.push((name.to_owned(), Box::new(run)));
        self
    }

    /// How long before it is due a job is claimed: from 20 ms to 1 hour; 5 s by default.
    pub fn read_ahead(mut self, window: Duration) -> Self {
        self.settings.read_ahead = window;
        self
    }

    /// The most jobs claimed in one transaction: from 1 to 10,000; 500 by default.
    pub fn batch(mut self, jobs: usize) -> Self {
        self.settings.batch = jobs;
        self
    }

    /// How long this node may be silent before others take its jobs: from 1 s to 1 day; 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// Each handler runs at most this many jobs at once of each of three kinds: those whose last attempt took under
    /// 500 ms, those whose took longer, and new ones. From 1 to 10,000; 256 by default. Threads start as needed.
    pub fn threads(mut self, per_handler: usize) -> Self {
        self.settings.threads = per_handler;
        self
    }

    /// Keeps records, and jobs that have finished, for this long; and of each job's records only the newest `per_job`,
    /// from 1 to 1,000,000. By default 7 days and 1,000. Give every node the same.
    pub fn keep_history(mut self, age: Duration, per_job: usize) -> Self {
        (self.settings.history_age, self.settings.history_per_job) = (age, per_job);
        self
    }

    /// Runs on this timer instead of one of its own, as a test with a [`ManualClock`](crate::ManualClock) will want.
    ///
    /// Handlers and database calls block on its runner, which must run every task and have threads to spare. If the
    /// timer refuses a task, the scheduler stops. Leases are still measured in real time.
    pub fn timer(mut self, timer: Timer) -> Self {
        self.timer = Some(timer);
        self
    }

    /// Joins the nodes that share the store, and starts running jobs.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, two handlers share a name, a thread cannot start or the database fails.
    pub fn start(self) -> Result<Scheduler, Error> {
        let SchedulerBuilder { store, mut handlers, timer, settings } = self;
        Error::check("read_ahead", settings.read_ahead, Duration::from_millis(20)..=Duration::from_secs(3600))?;
        Error::check("batch", settings.batch, 1..=10_000)?;
        Error::check("lease", settings.lease, Duration::from_secs(1)..=Duration::from_secs(24 * 3600))?;
        Error::check("threads", settings.threads, 1..=10_000)?;
        Error::check("the history kept per job", settings.history_per_job, 1..=1_000_000)?;
        handlers.iter().try_for_each(|(name, _)| check_name("a handler's name", name))?;
        handlers.sort_by(|(a, _), (b, _)| a.cmp(b));
        if let Some(twins) = handlers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::Invalid(format!("two handlers are named {:?}", twins[0].0)));
        }
        // Even with every lane full there are threads for the poll, a round, its spare connection and the alarms.
        let pool = Pool::new(Pace::ALL.len() * handlers.len() * settings.threads + 5);
        let timer = timer.map_or_else(|| Timer::builder().name("jobs").runner(pool).start(), Ok);
        Node::start(store, timer.map_err(Error::Timer)?, settings, handlers).map(Scheduler::owning)
    }
}

impl fmt::Debug for SchedulerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SchedulerBuilder")
            .field("handlers", &self.handlers.iter().map(|(name, _)| name).collect::<Vec<_>>())
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}
