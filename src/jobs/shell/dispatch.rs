//! Feeding the node, and carrying out its actions.
//!
//! Whichever thread has an event takes the one lock, steps the node and queues its requests. The lock is never held
//! across I/O or the user's code. Requests, calls and reports each have threads that handlers cannot take. Under a
//! manual clock the requests and reports are tasks of the user's timer instead, so that a test can tell when all is done.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, mem};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::Dispatch;
use tracing::subscriber::NoSubscriber;

use super::alarms::Alarms;
use super::attempt::{Attempt, Inbox};
use super::callers::Callers;
use super::connection_thread::ConnectionThread;
use super::handlers::{Handler, Handlers, Ready, Running};
use super::role::{ROLE, Role};
use super::threads::Threads;
use super::worker::Worker;
use crate::jobs::calls::{self, Call, Reply, Service, Stop};
use crate::jobs::clock::{Clock, Reading};
use crate::jobs::error::{Cause, Error, Retry};
use crate::jobs::node::{Action, Cancel, Config, Event, Launch, Node, Now};
use crate::jobs::record::Record;
use crate::jobs::report::Report;
use crate::jobs::requests::{Committed, RunId, store_retention};
use crate::jobs::retention::Retention;
use crate::jobs::scheduler::Scheduler;
use crate::jobs::store::Store;
use crate::jobs::transaction::Editor;
use crate::jobs::trigger::{Clocks, Signal, Trigger};
use crate::{Task, Timer};

/// How long handlers have to heed the cancellation at the end of a grace period.
const LAST_CALL: Duration = Duration::from_millis(100);
/// How many reports may wait for a slow `on_record` or subscriber before the node stops claiming.
const MOST_UNREPORTED: usize = 4096;

pub(in crate::jobs) type OnRecord = Box<dyn Fn(&Record, bool) + Send + Sync>;

pub(in crate::jobs) struct Parts {
    pub store: Store,
    pub config: Config,
    pub handlers: Vec<Handler>,
    pub timer: Option<Timer>,
    pub retention: Option<Retention>,
    pub on_record: Option<OnRecord>,
}

pub(in crate::jobs) struct Shell {
    this: Weak<Shell>,
    state: Mutex<State>,
    clocks: Arc<Clocks>,
    searches: ConnectionThread,
    commits: ConnectionThread,
    calls: ConnectionThread,
    callers: Callers,
    reports: Worker,
    unreported: AtomicUsize,
    on_record: Option<OnRecord>,
    /// The subscriber that was current at the start, if any was.
    subscriber: Option<Dispatch>,
    handlers: Handlers,
    /// In real time. Its tasks run on its driver's thread.
    timer: Timer,
    /// It listens for as long as it is kept.
    _store: Store,
}

struct State {
    node: Node,
    running: HashMap<RunId, Running>,
    alarms: Alarms,
    /// The timer with the manual clock, until the node is stopping: a shutdown cannot wait for a test to turn it.
    manual: Option<Timer>,
    retention: Retention,
    waiters: Vec<Waiter>,
    stopped: Option<Result<(), Error>>,
}

/// A shutdown that has yet to return.
struct Waiter {
    reply: Reply<()>,
    waits_for_handlers: bool,
    /// A failed request does not end its wait while there are ends to record: those runs would be repeated.
    is_in_grace: bool,
    /// It stops waiting for either once the runs have been abandoned, at this time or later.
    gives_up_at: Option<Instant>,
}

/// What a step leaves to be done once the lock is released.
#[derive(Default)]
struct Afterwards {
    launches: Vec<Ready>,
    cancels: Vec<(Running, Cancel)>,
    /// Why the node has to stop.
    failure: Option<String>,
}

impl Shell {
    pub(in crate::jobs) fn start(parts: Parts) -> Result<Arc<Shell>, Error> {
        let Parts { store, mut config, handlers, timer: given, retention, on_record } = parts;
        #[cfg(feature = "tokio")]
        let runtime = tokio::runtime::Handle::try_current().ok();
        #[cfg(feature = "tokio")]
        if runtime.is_none() && handlers.iter().any(|handler| matches!(handler, Handler::Async(_))) {
            return Err(Error::Invalid(
                "a scheduler with async handlers must be started inside a tokio runtime".to_owned(),
            ));
        }
        let manual = given.clone().filter(|timer| timer.clock().manual().is_some());
        let clock = Clock::new(manual.as_ref().and_then(|timer| timer.clock().manual().cloned()));
        let clocks = Arc::new(Clocks { clock, leased_until: Mutex::new(Instant::now()) });
        if manual.is_some() {
            (config.linger, config.gather) = (Duration::ZERO, Duration::ZERO);
        }

        let timer = Timer::builder().name("jobs").runner(|task: Task| task.run()).start();
        let timer = timer.map_err(Error::thread)?;
        let open = |name| ConnectionThread::open(&store, name).map_err(Error::thread);
        let (searches, commits, calls) = (open("search")?, open("commit")?, open("calls")?);
        let reports = Worker::start("reports").map_err(Error::thread)?;
        let subscriber =
            tracing::dispatcher::get_default(|current| (!current.is::<NoSubscriber>()).then(|| current.clone()));
        let logs_to = subscriber.clone();
        let on_refusal = move |cause: io::Error| log(logs_to.as_ref(), &Report::NoThread(cause.to_string()));
        let threads = (!handlers.is_empty()).then(|| Threads::start(on_refusal)).transpose().map_err(Error::thread)?;

        // The first look is made here, so that `start` can fail with its error.
        let alarms =
            Alarms::new(manual.clone().unwrap_or_else(|| timer.clone()), manual.is_some().then_some(config.poll));
        let (node, first_look) = searches.with(|connection| {
            retention.into_iter().try_for_each(|retention| store_retention(connection, retention))?;
            clocks.clock.peek(connection)?;
            let (node, search) = Node::start(config, clocks.clock.step_wait, now(&clocks.clock));
            Ok((node, search.perform(connection, &clocks.clock)?))
        })??;
        let state = State {
            node,
            running: HashMap::new(),
            alarms,
            manual,
            retention: Retention::default(),
            waiters: Vec::new(),
            stopped: None,
        };
        let shell = Arc::new_cyclic(|this| Shell {
            this: this.clone(),
            state: Mutex::new(state),
            clocks,
            searches,
            commits,
            calls,
            callers: Callers::default(),
            reports,
            unreported: AtomicUsize::new(0),
            on_record,
            subscriber,
            handlers: Handlers {
                handlers,
                timer: given,
                threads,
                #[cfg(feature = "tokio")]
                runtime,
            },
            timer,
            _store: store.clone(),
        });
        if !shell.handlers.handlers.is_empty() {
            let this = Weak::clone(&shell.this);
            store.0.listen(Box::new(move |from| this.upgrade().into_iter().for_each(|shell| shell.wake(from))));
        }
        shell.send(Event::Found(Ok(first_look)));
        Ok(shell)
    }

    /// Has the node look now for the jobs that are due `from` a time on.
    pub(in crate::jobs) fn wake(&self, from: Timestamp) {
        self.send(Event::Announced(from));
    }

    fn this(&self) -> Arc<Shell> {
        self.this.upgrade().expect("whoever calls a method holds the shell")
    }

    fn ring(&self) {
        self.step(Event::Alarm, |state| state.alarms.clear());
    }

    fn step(&self, event: Event, first: impl FnOnce(&mut State)) {
        let mut afterwards = Afterwards::default();
        let mut state = self.state.lock();
        first(&mut state);
        state.node.is_behind_with_reports = self.unreported.load(Relaxed) >= MOST_UNREPORTED;
        let now = now(&self.clocks.clock);
        match &event {
            Event::Ended(run, _) => _ = state.running.remove(run),
            Event::Abandon => {
                for waiter in
                    state.waiters.iter_mut().filter(|waiter| waiter.gives_up_at.is_some_and(|at| at <= now.real))
                {
                    (waiter.waits_for_handlers, waiter.is_in_grace) = (false, false);
                }
            }
            _ => {}
        }
        let actions = match (event, &state.stopped) {
            (Event::Called(effects), Some(_)) => effects.reports.into_iter().map(Action::Report).collect(),
            (_, Some(_)) => Vec::new(),
            (event, None) => {
                panic::catch_unwind(AssertUnwindSafe(|| state.node.handle(event, now))).unwrap_or_else(|_| {
                    let why = "its node panicked";
                    let mut actions: Vec<_> =
                        state.running.keys().map(|&run| Action::Cancel(run, Cancel::Unwanted)).collect();
                    actions.push(Action::Report(Report::Stopping { why: why.to_owned() }));
                    actions.push(Action::Stopped(Err(Error::Database(Cause::text(why, Retry::Never)))));
                    actions
                })
            }
        };
        let failed = self.carry_out(actions, &mut state, &mut afterwards);
        self.answer_waiters(&mut state, failed);
        let is_stopping = state.stopped.is_some() || !state.node.is_running();
        if state.stopped.is_some() {
            state.alarms.clear();
        } else {
            let (times, ring) = (state.node.alarm(now), || {
                let shell = self.this();
                move || shell.ring()
            });
            if let Err(cause) = state.alarms.set(times, now, ring) {
                afterwards.failure = Some(format!("its timer refused a task: {cause}"));
            }
        }
        drop(state);

        self.handlers.launch(afterwards.launches);
        afterwards.cancels.into_iter().for_each(|(running, why)| self.handlers.cancel(running, why, is_stopping));
        afterwards.failure.filter(|_| !is_stopping).into_iter().for_each(|why| self.fail(why));
    }

    /// Returns the error, if the node is stopping and a request has failed.
    fn carry_out(&self, actions: Vec<Action>, state: &mut State, afterwards: &mut Afterwards) -> Option<Error> {
        let (mut reports, mut failed) = (Vec::new(), None);
        for action in actions {
            match action {
                Action::Search(search) => self.queue(&self.searches.worker, state, afterwards, |shell| {
                    let found = shell.searches.with(|store| search.perform(store, &shell.clocks.clock));
                    shell.send(Event::Found(found.flatten()));
                }),
                Action::Commit(commit) => self.queue(&self.commits.worker, state, afterwards, |shell| {
                    let committed = shell.commits.with(|store| commit.perform(store, &shell.clocks.clock));
                    shell.send(Event::Committed(committed.unwrap_or_else(Committed::Failed)));
                }),
                Action::Launch(launch) => {
                    let run = launch.run;
                    let (ready, running) = self.handlers.prepare(self.attempt(launch));
                    state.running.insert(run, running);
                    afterwards.launches.push(ready);
                }
                Action::Cancel(run, why) => {
                    afterwards.cancels.extend(state.running.get(&run).map(|run| (run.clone(), why)))
                }
                Action::Leased(until) => *self.clocks.leased_until.lock() = until,
                Action::Retain(retention) => state.retention = retention,
                Action::Report(report) => reports.push(report),
                Action::CannotStop(error) => failed = Some(error),
                Action::Stopped(result) => state.stopped = Some(result),
            }
        }
        if !reports.is_empty() {
            self.unreported.fetch_add(reports.len(), Relaxed);
            self.queue(&self.reports, state, afterwards, |shell| {
                for report in reports {
                    shell.report(&report);
                    if shell.unreported.fetch_sub(1, Relaxed) == MOST_UNREPORTED {
                        shell.send(Event::Alarm);
                    }
                }
            });
        }
        failed
    }

    fn queue(
        &self,
        worker: &Worker,
        state: &State,
        afterwards: &mut Afterwards,
        task: impl FnOnce(&Shell) + Send + 'static,
    ) {
        let shell = self.this();
        let queue = Arc::clone(worker.push(move || task(&shell)));
        match state.manual.as_ref().map(|timer| timer.schedule(Duration::ZERO, move || queue.drain())) {
            Some(Ok(_)) => {}
            Some(Err(cause)) => afterwards.failure = Some(format!("its timer refused a task: {cause}")),
            None => worker.wake(),
        }
    }

    fn attempt(&self, Launch { run, handler, job, shard, scheduled_at, attempt }: Launch) -> Attempt {
        let (scheduler, signal) = (Scheduler::borrowing(self.this()), Arc::new(Signal::new(Arc::clone(&self.clocks))));
        let trigger = Trigger { scheduler, job, scheduled_at, attempt, shard, signal };
        Attempt { inbox: self.this(), run, handler, trigger, outcome: None }
    }

    fn report(&self, report: &Report) {
        log(self.subscriber.as_ref(), report);
        if let (Some(on_record), Report::Recorded(new)) = (&self.on_record, report) {
            _ = panic::catch_unwind(AssertUnwindSafe(|| on_record(&new.record, new.retries)));
        }
    }

    fn answer_waiters(&self, state: &mut State, failed: Option<Error>) {
        for waiter in mem::take(&mut state.waiters) {
            let waits = state.node.has_handlers_running() && waiter.waits_for_handlers;
            let handed_back = || state.node.has_handed_back().then_some(Ok(()));
            let failed = failed.clone().filter(|_| !(waiter.is_in_grace && state.node.has_runs()));
            let answer =
                state.stopped.clone().or_else(|| if waits { None } else { failed.map(Err).or_else(handed_back) });
            match answer {
                Some(answer) => self.answer_after_reports(waiter, answer),
                None => state.waiters.push(waiter),
            }
        }
    }

    /// The process may exit on the answer, so that waits for the reports, but not much beyond a grace period.
    fn answer_after_reports(&self, waiter: Waiter, answer: Result<(), Error>) {
        let unsent = Arc::new(Mutex::new(Some((waiter.reply, answer))));
        let send = move || unsent.lock().take().into_iter().for_each(|(reply, answer)| _ = reply.send(answer));
        if let Some(at) = waiter.gives_up_at {
            self.run_after(at.saturating_duration_since(Instant::now()).max(LAST_CALL), send.clone());
        }
        self.reports.push(send);
        self.reports.wake();
    }

    /// Steps the node with an event that stops it.
    fn begin_stop(&self, event: Event, waiter: Option<Waiter>) {
        self.step(event, |state| {
            state.waiters.extend(waiter);
            if state.manual.take().is_some() {
                [&self.searches.worker, &self.commits.worker, &self.reports].into_iter().for_each(Worker::wake);
            }
        });
    }

    /// A node that cannot run its jobs must not keep them from the others.
    fn fail(&self, why: String) {
        if self.is_running() {
            self.report(&Report::Stopping { why });
            self.begin_stop(Event::CancelAll, None);
        }
    }

    fn send_after(&self, delay: Duration, event: Event) {
        let this = Weak::clone(&self.this);
        let send = move || this.upgrade().into_iter().zip([event]).for_each(|(shell, event)| shell.send(event));
        self.run_after(delay, send);
    }

    fn run_after(&self, delay: Duration, task: impl FnOnce() + Send + 'static) {
        self.timer.schedule(delay, task).expect("the shell's own timer has no bound, and lives as long as it does");
    }
}

impl Inbox for Shell {
    fn send(&self, event: Event) {
        self.step(event, |_| {});
    }

    fn executor_failed(&self, handler: usize) {
        match self.handlers.handlers[handler] {
            Handler::Blocking(_) => self.fail("its timer dropped a handler's task".to_owned()),
            #[cfg(feature = "tokio")]
            Handler::Async(_) => {
                let handlers = self.handlers.handlers.iter().enumerate();
                let on_runtime = handlers.filter(|(_, handler)| matches!(handler, Handler::Async(_)));
                self.send(Event::Retired(on_runtime.map(|(place, _)| place).collect()));
            }
        }
    }

    fn clocks(&self) -> &Clocks {
        &self.clocks
    }
}

impl Service for Shell {
    fn call(&self, call: Call) {
        self.callers.push(call);
        let shell = self.this();
        self.calls.worker.push(move || {
            shell.callers.serve(|batch, before_answers| {
                let editor = Editor { clock: &shell.clocks.clock, retention: shell.state.lock().retention };
                let tell = |effects| {
                    shell.send(Event::Called(effects));
                    before_answers();
                };
                shell.calls.with(|store| calls::serve(batch, store, editor, &tell)).flatten()
            });
        });
        self.calls.worker.wake();
    }

    fn stop(&self, how: Stop, reply: Reply<()>) {
        let now = Instant::now();
        let (event, gives_up_at) = match how {
            Stop::Waiting => (Event::CancelAll, None),
            Stop::Within(grace) => (Event::Stop, now.checked_add(grace.saturating_add(LAST_CALL))),
            Stop::Now => (Event::Abandon, Some(now)),
        };

        if ROLE.get() == Role::Node {
            self.begin_stop(event, None);
            _ = reply.send(Ok(()));
        } else {
            let (waits_for_handlers, is_in_grace) = (ROLE.get() == Role::Caller, matches!(how, Stop::Within(_)));
            self.begin_stop(event, Some(Waiter { reply, waits_for_handlers, is_in_grace, gives_up_at }));
        }
        if let Stop::Within(grace) = how {
            self.send_after(grace, Event::CancelAll);
            self.send_after(grace.saturating_add(LAST_CALL), Event::Abandon);
        }
    }

    fn is_running(&self) -> bool {
        let state = self.state.lock();
        state.stopped.is_none() && state.node.is_running()
    }
}

fn now(clock: &Clock) -> Now {
    let Reading { wall, steady } = clock.read();
    Now { wall, steady, real: if clock.is_manual() { Instant::now() } else { steady } }
}

/// A subscriber's panic costs only its own line.
fn log(subscriber: Option<&Dispatch>, report: &Report) {
    _ = panic::catch_unwind(AssertUnwindSafe(|| match subscriber {
        Some(subscriber) => tracing::dispatcher::with_default(subscriber, || report.log()),
        None => report.log(),
    }));
}
