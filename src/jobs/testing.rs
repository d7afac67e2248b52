//! What users test their schedules and handlers with.

use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};
use std::{panic, thread};

use jiff::Timestamp;

use super::builder::SchedulerBuilder;
use super::calls::Service;
use super::error::Error;
use super::job::Job;
use super::record::Record;
use super::schedule::later;
use super::scheduler::Scheduler;
use super::store::Store;
use super::trigger::Trigger;
use crate::{ManualClock, Task, Timer};

impl SchedulerBuilder {
    /// Puts the jobs at the time `from`, runs them through `span` of virtual time, and returns every record, oldest
    /// first. It jumps from one due time to the next, so a week takes moments.
    ///
    /// The handlers are really called, one at a time, and take no virtual time; async ones run on a runtime of its own.
    /// It uses a new store in memory, and leaves this builder's store and timer alone.
    ///
    /// ```
    /// # use {std::time::Duration, tickwheel::{cron::Cron, jiff::tz::TimeZone, jobs::*}};
    /// let weekdays = Schedule::Cron(Cron::unix("0 9 * * mon-fri")?, TimeZone::get("Europe/Berlin")?);
    /// let week = Duration::from_secs(7 * 24 * 3600);
    /// let records = Scheduler::builder(Store::memory())
    ///     .handler("report", |_| Ok(()))
    ///     .simulate([Job::new("sales", "report", weekdays)], "2030-01-07T00:00Z".parse()?, week)?;
    ///
    /// assert_eq!(records.len(), 5);
    /// assert_eq!(records[0].scheduled_at, "2030-01-07T08:00Z".parse()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start) and [`Scheduler::put_all`], if a job names a handler that is not here, or if `span`
    /// is over 100 years.
    pub fn simulate(
        self,
        jobs: impl IntoIterator<Item = Job>,
        from: Timestamp,
        span: Duration,
    ) -> Result<Vec<Record>, Error> {
        Error::check("the span", span, Duration::ZERO..=Duration::from_secs(100 * 366 * 24 * 3600))?;
        let jobs: Vec<_> = jobs.into_iter().take(Scheduler::MAX_PUT + 1).collect();
        if let Some(job) = jobs.iter().find(|job| !self.handlers.iter().any(|(name, _)| *name == job.handler)) {
            return Err(job.refused(format!("no handler is named {:?}", job.handler)));
        }
        // The caller may be inside a runtime, where another cannot block.
        let thread =
            thread::Builder::new().name("jobs-simulate".to_owned()).spawn(move || self.run_through(jobs, from, span));
        thread.map_err(Error::thread)?.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    }

    fn run_through(mut self, jobs: Vec<Job>, from: Timestamp, span: Duration) -> Result<Vec<Record>, Error> {
        #[cfg(feature = "tokio")]
        self.block_on_async_handlers()?;
        let clock = ManualClock::new();
        clock.set_wall(SystemTime::try_from(from).map_err(|cause| Error::Invalid(cause.to_string()))?);
        let (timer, mut driver) =
            Timer::builder().clock(clock.clone()).runner(|task: Task| task.run()).manual().map_err(Error::thread)?;
        let (send, records) = mpsc::channel();
        let on_record = self.on_record.take();
        let handlers: Vec<_> = self.handlers.iter().map(|(name, _)| Arc::from(name.as_str())).collect();
        (self.store, self.skips_idle_time) = (Store::memory(), true);
        let mut store = self.store.0.connection();
        let builder =
            self.timer(timer.clone()).lease(Duration::from_secs(24 * 3600)).on_record(move |record, retries| {
                _ = send.send(record.clone());
                on_record.iter().for_each(|on_record| on_record(record, retries));
            });
        let shell = builder.start_shell()?;
        let scheduler = Scheduler::owning(Arc::clone(&shell) as _);
        scheduler.put_all(jobs)?;

        let (mut now, end) = (from, later(from, span));
        while shell.is_running() {
            shell.wake(Timestamp::MIN);
            let mut fired = None;
            while fired.replace(timer.stats().fired) != Some(timer.stats().fired) {
                driver.turn();
            }
            let next =
                store.queues(Some(&handlers), Timestamp::MIN, now, 0)?.into_iter().map(|head| head.wake_at).min();
            let next = next.map(|next| if next > now { next } else { later(now, Duration::from_millis(1)) });
            let Some(next) = next.filter(|&next| now < next && next <= end) else { break };
            clock.advance(next.duration_since(now).unsigned_abs());
            now = next;
        }
        scheduler.shutdown()?;
        Ok(records.try_iter().collect())
    }

    #[cfg(feature = "tokio")]
    fn block_on_async_handlers(&mut self) -> Result<(), Error> {
        use super::shell::Handler;

        let runtime =
            Arc::new(tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::thread)?);
        for (_, handler) in &mut self.handlers {
            if let Handler::Async(run) = handler {
                let (run, runtime) = (Arc::clone(run), Arc::clone(&runtime));
                *handler =
                    Handler::Blocking(Arc::new(move |trigger| runtime.block_on(async { run(trigger.clone()).await })));
            }
        }
        Ok(())
    }
}

impl Trigger {
    /// The first attempt at an occurrence of `job`, with which a test can call a handler itself.
    ///
    /// Its [`scheduler`](Self::scheduler) has an empty store in memory and no handlers, so the test can see what the
    /// handler put there.
    ///
    /// ```
    /// # use tickwheel::{jiff::Timestamp, jobs::*};
    /// let job = Job::new("order/42", "expire", Schedule::Manual).json(&42)?;
    /// let trigger = Trigger::for_test(&job, Timestamp::now()).with_attempt(3);
    /// assert_eq!((trigger.json::<u32>()?, trigger.attempt()), (42, 3));
    /// trigger.cancel();
    /// assert!(trigger.is_cancelled());
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Panics
    ///
    /// If the system will not start that scheduler's threads.
    pub fn for_test(job: &Job, scheduled_at: Timestamp) -> Trigger {
        let scheduler = Scheduler::builder(Store::memory()).start().expect("a scheduler in memory starts");
        Trigger { scheduler, job: Arc::new(job.clone()), scheduled_at, attempt: 1, shard: 0, signal: Arc::default() }
    }
}
