//! A scheduler's handlers and settings.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use jiff::Timestamp;

use super::error::Error;
use super::job::check_name;
use super::node::Config;
use super::record::Record;
use super::retention::Retention;
use super::scheduler::Scheduler;
use super::shell::{Handler, OnRecord, Parts, Shell};
use super::store::Store;
use super::trigger::Trigger;
use crate::Timer;

/// Configures a [`Scheduler`]. Settings are checked when it starts.
#[must_use]
pub struct SchedulerBuilder {
    pub(super) store: Store,
    pub(super) handlers: Vec<(String, Handler)>,
    pub(super) on_record: Option<OnRecord>,
    /// For `simulate`.
    pub(super) skips_idle_time: bool,
    timer: Option<Timer>,
    settings: Settings,
}

#[derive(Debug)]
struct Settings {
    name: Option<String>,
    read_ahead: Duration,
    batch: usize,
    lease: Duration,
    threads: usize,
    concurrency: Vec<(String, usize)>,
    retention: Option<Retention>,
}

impl Scheduler {
    /// Handlers and settings for a scheduler on `store`.
    pub fn builder(store: Store) -> SchedulerBuilder {
        let settings = Settings {
            name: None,
            read_ahead: Duration::from_secs(5),
            batch: 500,
            lease: Duration::from_secs(15),
            threads: 256,
            concurrency: Vec::new(),
            retention: None,
        };
        SchedulerBuilder { store, handlers: Vec::new(), on_record: None, skips_idle_time: false, timer: None, settings }
    }
}

impl SchedulerBuilder {
    /// Runs the jobs that name this handler. A scheduler leaves other jobs to other nodes, and one with no handlers
    /// only manages them.
    ///
    /// `run` is called on a plain thread and may block. An error or a panic is a failed attempt.
    pub fn handler(
        mut self,
        name: &str,
        run: impl Fn(&Trigger) -> Result<(), Box<dyn error::Error + Send + Sync>> + Send + Sync + 'static,
    ) -> Self {
        self.handlers.push((name.to_owned(), Handler::Blocking(Arc::new(run))));
        self
    }

    /// As [`handler`](Self::handler), but each run is a task on the tokio runtime that is current at
    /// [`start`](Self::start).
    ///
    /// A timeout or a cancellation drops the future. If the runtime stops first, the run was interrupted, not failed.
    #[cfg(feature = "tokio")]
    pub fn async_handler<F>(mut self, name: &str, run: impl Fn(Trigger) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), Box<dyn error::Error + Send + Sync>>> + Send + 'static,
    {
        self.handlers.push((name.to_owned(), Handler::Async(Arc::new(move |trigger| Box::pin(run(trigger))))));
        self
    }

    /// What statuses and records call this node: 1 to 255 bytes; the host's name by default.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.name = Some(name.to_owned());
        self
    }

    /// Calls `callback` with each record that this node has committed, and with whether that occurrence will be tried
    /// again. It is the place for metrics and alerts.
    ///
    /// The calls come in turn, on a thread of their own, and a shutdown waits for them, though not beyond its grace
    /// period. While 4,096 wait, the node claims no more jobs. A record whose commit went unanswered is in the history,
    /// but is not passed.
    pub fn on_record(mut self, callback: impl Fn(&Record, bool) + Send + Sync + 'static) -> Self {
        self.on_record = Some(Box::new(callback));
        self
    }

    /// How far ahead the node makes sure that it knows what is due: from 20 ms to 1 hour; 5 s by default. It polls
    /// the tables four times in that window, and at least four times a second.
    pub fn read_ahead(mut self, window: Duration) -> Self {
        self.settings.read_ahead = window;
        self
    }

    /// The most jobs claimed in one commit: from 1 to 10,000; 500 by default.
    pub fn batch(mut self, jobs: usize) -> Self {
        self.settings.batch = jobs;
        self
    }

    /// How long this node may be silent before others take its jobs: from 1 s to 1 day; 15 s by default.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// How many runs each handler has at once on this node: from 1 to 10,000; 256 by default. Threads start as needed.
    ///
    /// Jobs are quick (the last attempt took under 500 ms), new or slow. While a handler has jobs of a quicker kind,
    /// the slower ones leave them an eighth of its runs, and at least one.
    pub fn threads(mut self, per_handler: usize) -> Self {
        self.settings.threads = per_handler;
        self
    }

    /// How many runs one handler has at once on this node, in place of [`threads`](Self::threads): from 1 to 100,000.
    pub fn concurrency(mut self, handler: &str, runs: usize) -> Self {
        self.settings.concurrency.push((handler.to_owned(), runs));
        self
    }

    /// Keeps records, and jobs that have finished, for this long; and of each job's records only the newest `per_job`,
    /// from 1 to 1,000,000. It is stored, and holds for every node until one sets another. At first it is 7 days and
    /// 1,000.
    pub fn keep_history(mut self, age: Duration, per_job: usize) -> Self {
        self.settings.retention = Some(Retention { age, per_job, pruned_before: None });
        self
    }

    /// Runs blocking handlers as tasks of this timer, whose runner must have threads for them. If the timer refuses or
    /// drops a task, the scheduler stops.
    ///
    /// If it has a [`ManualClock`](crate::ManualClock), that says what is due, and all the node's other work is its
    /// tasks too. Leases are still measured in real time. A [`set_wall`](crate::ManualClock::set_wall) is followed
    /// at once. To test a schedule, [`simulate`](Self::simulate) is simpler.
    pub fn timer(mut self, timer: Timer) -> Self {
        self.timer = Some(timer);
        self
    }

    /// Joins the nodes that share the store, and starts running jobs.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, two handlers share a name, there are async handlers but no tokio runtime, a thread
    /// cannot start or the database fails.
    pub fn start(self) -> Result<Scheduler, Error> {
        Ok(Scheduler::owning(self.start_shell()?))
    }

    pub(super) fn start_shell(self) -> Result<Arc<Shell>, Error> {
        let SchedulerBuilder { store, mut handlers, on_record, skips_idle_time, timer, settings } = self;
        handlers.sort_by(|(a, _), (b, _)| a.cmp(b));
        let (names, handlers): (Vec<_>, _) = handlers.into_iter().unzip();
        let config = settings.config(&names, on_record.is_some(), skips_idle_time)?;
        Shell::start(Parts { store, config, handlers, timer, retention: settings.retention, on_record })
    }
}

impl Settings {
    fn config(&self, handlers: &[String], reports_all: bool, skips_idle_time: bool) -> Result<Config, Error> {
        let Settings { read_ahead, batch, lease, threads, .. } = *self;
        Error::check("read_ahead", read_ahead, Duration::from_millis(20)..=Duration::from_secs(3600))?;
        Error::check("batch", batch, 1..=10_000)?;
        Error::check("lease", lease, Duration::from_secs(1)..=Duration::from_secs(24 * 3600))?;
        Error::check("threads", threads, 1..=10_000)?;
        Error::check("the history kept per job", self.retention.unwrap_or_default().per_job, 1..=1_000_000)?;
        self.name.iter().try_for_each(|name| check_name("the node's name", name))?;
        handlers.iter().try_for_each(|name| check_name("a handler's name", name))?;
        if let Some(twins) = handlers.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Error::Invalid(format!("two handlers are named {:?}", twins[0])));
        }
        for (name, runs) in &self.concurrency {
            Error::check("concurrency", *runs, 1..=100_000)?;
            if !handlers.contains(name) {
                return Err(Error::Invalid(format!("concurrency is set for {name:?}, but no handler has that name")));
            }
        }

        let slots =
            |handler: &str| self.concurrency.iter().rfind(|(name, _)| name == handler).map_or(threads, |set| set.1);
        let host = || gethostname::gethostname().to_string_lossy().into_owned();
        // Not from a sequence, whose last numbers a failover could hand out again. Later nodes have higher ids.
        let first_id = (Timestamp::now().as_millisecond() << 20) | (RandomState::new().hash_one(()) >> 44) as i64;
        Ok(Config {
            name: self.name.clone().unwrap_or_else(host).into(),
            handlers: handlers.iter().map(|name| (name.as_str().into(), slots(name))).collect(),
            batch,
            lease,
            poll: Duration::from_millis(250).min(read_ahead / 4).min(lease / 10),
            linger: Duration::from_millis(2),
            gather: Duration::from_millis(3),
            reports_all,
            skips_idle_time,
            first_id,
        })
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
